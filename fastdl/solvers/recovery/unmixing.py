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

# So many samples a row, and at least so many.
_SAMPLES = 20, 1000
# A ratio recurs if it spans one of so many quantiles, each of at least so many samples.
_QUANTILES, _LEAST_REPEATS = 16, 4
# Mixing two true rows keeps less than this share of the zeros on the nonzeros of one of them.
_KEPT = 0.65
# A mixture of three rows may first have to get denser. So many such tries may fail in a row.
_DETOURS = 30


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
        """All that rest on a recurring ratio, where row i is not mostly zero on j's nonzeros."""
        nonzero = self.nonzero.astype(np.float32)
        together = nonzero @ nonzero.T
        suspects = 2 * together > together.diagonal()
        np.fill_diagonal(suspects, False)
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
            old, new = (np.sum(abs(z[row] - c * pivot) <= widths[row]) for c in (0, ratio))
            if new > _KEPT * old:
                yield _Shear(int(new - old), others[row], j, ratio)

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
    """Make the sharp rows sparser by one another. Any that stay mixed are no longer sharp.

    Returns whether anything changed, so that the rows need rounding again.
    """
    backend = data.backend
    rows, widths, sharp = map(backend.to_host, (rounding.rows, rounding.threshold, rounding.sharp))
    samples = backend.to_host(data.sample(max(_SAMPLES[0] * len(rows), _SAMPLES[1]), rng))
    basis = _Basis(rows[sharp], rows[sharp] @ samples.T, widths[sharp])
    if not basis.shears:
        return False
    basis, failures = basis.sparsest(), 0
    while basis.shears and failures < _DETOURS:
        trial = basis.sheared(basis.shears[rng.integers(len(basis.shears))]).sparsest()
        better = trial.nonzero.sum() < basis.nonzero.sum()
        basis, failures = (trial, 0) if better else (basis, failures + 1)
    rows, mixed = rows.copy(), np.zeros(len(rows), bool)
    rows[sharp] = basis.rows
    mixed[np.flatnonzero(sharp)[[shear.i for shear in basis.shears]]] = True
    rounding.rows, rounding.sharp = backend.asarray(rows), backend.asarray(sharp & ~mixed)
    return True
