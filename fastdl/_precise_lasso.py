"""The lasso on float32 samples, which turns to float64 where float32 cannot find the optimum."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastdl._protocols import Array, Backend
from fastdl._protocols.coding import Coder, Codes, Lasso, Rule

# A correlation is known to some 1e-6 of the largest term in it, and must resolve 1% of the penalty.
_RESOLUTION = 1e-4
_BLOCK_ENTRIES = 2**20


def precise_coder(
    backend: Any, kind: type[Coder], atoms: Array, rule: Rule, **options: int | None
) -> Coder:
    """The `backend`'s coder of this `kind`, with the turn to float64 if the rule may need it."""
    if isinstance(rule, Lasso) and atoms.dtype == np.float32:
        return PreciseLasso(backend, atoms, rule, partial(kind, rule=rule, **options))
    return kind(atoms, rule, **options)


class PreciseLasso:
    """Codes as `Coder` does. `prepare` makes the backend's coder in the dtype of given atoms."""

    def __init__(
        self, backend: Backend, atoms: Array, rule: Lasso, prepare: Callable[[Array], Coder]
    ) -> None:
        self._backend, self._atoms, self._rule, self._prepare = backend, atoms, rule, prepare
        self._single = prepare(atoms)
        self._square = float(backend.xp.square(atoms.astype(np.float64)).sum(axis=1).max())

    @cached_property
    def _double(self) -> Coder:
        return self._prepare(self._atoms.astype(np.float64))

    def encode(self, samples: Array, mask: Array | None = None) -> Codes:
        codes = self._single.encode(samples, mask)
        weight = self._backend.largest_magnitude(codes.values) if len(codes.values) else 0.0
        penalty = self._rule.alpha + self._rule.l2 * weight
        if not codes.n_inexact and penalty >= _RESOLUTION * weight * self._square:
            return codes
        del codes
        xp, step = self._backend.xp, _BLOCK_ENTRIES // samples.shape[1] + 1
        parts = [
            self._double.encode(
                samples[rows].astype(np.float64), None if mask is None else mask[rows]
            )
            for rows in (slice(start, start + step) for start in range(0, len(samples), step))
        ]
        sizes = [parts[0].indptr[:1], *(part.indptr[1:] - part.indptr[:-1] for part in parts)]
        indptr = xp.cumsum(xp.concatenate(sizes))
        indices, values = (xp.empty(int(indptr[-1]), kind) for kind in (np.int32, np.float32))
        stop = 0
        for part in parts:  # Ctrl-C would have to wait for one concatenation.
            start, stop = stop, stop + len(part.values)
            with np.errstate(over="ignore"):
                indices[start:stop], values[start:stop] = part.indices, part.values
        return Codes(indptr, indices, values, sum(part.n_inexact for part in parts))
