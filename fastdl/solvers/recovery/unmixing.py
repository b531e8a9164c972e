"""Undoing mixtures of codes that take few values, such as ±1.

The sum or difference of two such codes is zero wherever they cancel, so it too is a minimum with
exact zeros. It gives itself away by a ratio to another row that recurs in many samples.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastdl.solvers.recovery.rounding import Rounding
from fastdl.solvers.recovery.whitening import Whitened

# The samples to search on, and to confirm on: so many a row, and at least so many.
_SAMPLES, _CONFIRMING = (20, 1000), (200, 10_000)
# A ratio recurs if it spans one of so many quantiles, each of at least so many samples.
_QUANTILES, _LEAST_REPEATS = 16, 4
# Mixing two true rows keeps less than this share of the zeros on the nonzeros of one of them.
_KEPT = 0.65
# A mixture of three rows may first have to get denser. So many such tries may fail in a row.
_DETOURS = 30
# Every row is denser than one that is nonzero in under this share of the samples.
_RARE = 0.15
# With fewer rows, one pattern of discrete codes can be most of the samples that share a ratio.
_FEW_ROWS = 5


class _Shear(NamedTuple):
    """Row i minus `ratio` times row j, and how many more zeros that has."""

    gain: int
    i: int
    j: int
    ratio: float


@dataclass
class _Basis:
    """Rows, their codes on some samples, and the width of each row's zeros."""

    rows: Any
    z: Any
    widths: Any

    @cached_property
    def nonzero(self) -> Any:
        return abs(self.z) > self.widths[:, None]

    @cached_property
    def shears(self) -> list[_Shear]:
        """All that rest on a recurring ratio, where row i looks as if it held some of row j."""
        nonzero = self.nonzero.astype(np.float32)
        together = nonzero @ nonzero.T
        suspects = 2 * together > together.diagonal()
        np.fill_diagonal(suspects, False)
        if not suspects.any():
            return []
        # About the most standard errors that chance gives any of so many pairs.
        total, errors = self.z.shape[1], 2 * np.sqrt(np.log(len(together)))
        shares = together.diagonal() / total
        spreads = shares * (1 - shares) / total
        excess, gap = together / total - np.outer(shares, shares), shares[:, None] - shares
        dependent = excess > errors * np.sqrt(total * np.outer(spreads, spreads))
        denser = gap > errors * np.sqrt(spreads[:, None] + spreads)
        suspects &= dependent | (denser & (shares > _RARE))
        return [
            shear
            for j in np.flatnonzero(suspects.any(axis=0)).tolist()
            for shear in self._shears_by(j, np.flatnonzero(suspects[:, j]))
        ]

    def _shears_by(self, j: int, others: Any) -> Iterator[_Shear]:
        pivot, z = self.z[j, self.nonzero[j]], self.z[others][:, self.nonzero[j]]
        widths = self.widths[others, None]
        ratios = np.sort(z / pivot)[:, :: max(len(pivot) // _QUANTILES, _LEAST_REPEATS)]
        size = abs(pivot).mean()
        repeats = (np.diff(ratios) * size < widths) & (abs(ratios[:, 1:]) * size > 4 * widths)
        repeats[:, 1:] &= ~repeats[:, :-1].copy()
        for row, place in zip(*repeats.nonzero(), strict=True):
            ratio = ratios[row, place]
            old, new = (abs(z[row] - c * pivot) <= widths[row] for c in (0, ratio))
            if new.sum() > _KEPT * old.sum() and self._differ(self.nonzero[j].nonzero()[0][new]):
                yield _Shear(int(new.sum() - old.sum()), others[row], j, ratio)

    def _differ(self, samples: Any) -> bool:
        """Whether these are not mostly copies of one, in which every ratio would recur."""
        sizes = abs(self.z[:, samples])
        usual = np.median(sizes, axis=1, keepdims=True)
        copies = (abs(sizes - usual) <= self.widths[:, None]).all(axis=0)
        return len(sizes) < _FEW_ROWS or 4 * int(copies.sum()) < 3 * len(samples)

    def sheared(self, shear: _Shear) -> "_Basis":
        (_, i, j, ratio), rows, z = shear, self.rows.copy(), self.z.copy()
        rows[i] -= ratio * rows[j]
        length = np.linalg.norm(rows[i])
        rows[i], z[i] = rows[i] / length, (z[i] - ratio * z[j]) / length
        return _Basis(rows, z, self.widths)

    def sparsest(self) -> "_Basis":
        """Where the best shear at each turn leads."""
        basis = self
        while basis.shears and (best := max(basis.shears)).gain > 0:
            trial = basis.sheared(best)
            if trial.nonzero.sum() >= basis.nonzero.sum():
                break
            basis = trial
        return basis


def unmix(data: Whitened, rounding: Rounding, rng: np.random.Generator) -> bool:
    """Make the sharp rows sparser by one another, and mark those that stay `mixed`.

    Returns whether any changed, so that they need rounding again.
    """
    backend = data.backend
    rows, widths, sharp = map(backend.to_host, (rounding.rows, rounding.threshold, rounding.sharp))

    def draw(each: int, least: int) -> Any:
        return backend.to_host(data.sample(max(each * len(rows), least), rng)).T

    first = _Basis(rows[sharp], rows[sharp] @ draw(*_SAMPLES), widths[sharp])
    rounding.mixed = rounding.sharp & False
    if not first.shears:
        return False
    found, samples = _searched(first, rng), draw(*_CONFIRMING)
    before, after = (_Basis(each.rows, each.rows @ samples, each.widths) for each in (first, found))
    better = bool(after.nonzero.sum() < before.nonzero.sum())
    basis, rows, mixed = after if better else before, rows.copy(), np.zeros(len(rows), bool)
    rows[sharp] = basis.rows
    mixed[np.flatnonzero(sharp)[[shear.i for shear in basis.shears]]] = True
    rounding.rows, rounding.mixed = backend.asarray(rows), backend.asarray(mixed)
    return better


def _searched(basis: _Basis, rng: np.random.Generator) -> _Basis:
    """The sparsest basis that shears lead to, by random detours where none helps at once."""
    basis, failures = basis.sparsest(), 0
    while basis.shears and failures < _DETOURS:
        trial = basis.sheared(basis.shears[rng.integers(len(basis.shears))]).sparsest()
        better = trial.nonzero.sum() < basis.nonzero.sum()
        basis, failures = (trial, 0) if better else (basis, failures + 1)
    return basis
