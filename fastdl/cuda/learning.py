"""The passes of dictionary learning on a GPU, over sparse codes."""

from typing import Any, NamedTuple

import numpy as np

from fastdl import cuda
from fastdl._precise_lasso import precise_coder
from fastdl._protocols.coding import Codes, Lasso, Omp
from fastdl._protocols.learning import Sums
from fastdl.cuda import learning_kernels as kernels
from fastdl.cuda._arrays import asarray, row_blocks, scratch_blocks
from fastdl.cuda._jit import WARP, WARPS, blocks_for
from fastdl.cuda._runtime import cupy
from fastdl.cuda.coding import Coder

# The users of an atom that a warp sums, on average: enough to repay the sum of the parts.
_RUN = 32


class Passes:
    """See `fastdl._protocols.learning.Passes`."""

    def __init__(self, samples: Any, mask: Any = None, *, n_jobs: int | None = None) -> None:
        self._samples, self._mask, self.n_samples = samples, mask, len(samples)

    def batch(self, rows: Any) -> "Passes":
        rows = asarray(rows, np.int64)
        mask = None if self._mask is None else self._mask.take(rows, axis=0)
        return Passes(self._samples.take(rows, axis=0), mask)

    def observed(self) -> Any:
        return self._samples if self._mask is None else cupy.where(self._mask, self._samples, 0)

    def fit(self, dictionary: Any, rule: Omp | Lasso, scale: float) -> "Fit":
        dictionary = asarray(dictionary, self._samples.dtype)
        coder = precise_coder(cuda, Coder, dictionary, rule, n_samples=self.n_samples, n_jobs=None)
        codes = coder.encode(self._samples, self._mask)
        mask = cupy.empty((self.n_samples, 0), bool) if self._mask is None else self._mask
        return Fit(self._samples, mask, codes, dictionary, scale)


class _Columns(NamedTuple):
    """The codes of a block of samples, in CSC form."""

    starts: Any
    users: Any  # Counted from the block's first sample.
    weights: Any


class Fit:
    """See `fastdl._protocols.learning.Fit`."""

    def __init__(self, samples: Any, mask: Any, codes: Codes, atoms: Any, scale: float) -> None:
        (h, n), dtype = atoms.shape, atoms.dtype
        self._samples, self._mask, self._atoms, self._scale = samples, mask, atoms, scale
        self._codes = codes.indptr, codes.indices, codes.values * scale
        self._blocks = [(rows, self._columns(rows)) for rows in row_blocks(len(samples), n)]
        self._errors = cupy.empty(len(samples), dtype)
        usage, totals = cupy.zeros(h, np.int64), cupy.zeros((h, n + 2))
        curvature = cupy.zeros((h, n + 2)) if mask.size else None
        for rows, columns in self._blocks:
            usage += columns.starts[1:] - columns.starts[:-1]
            totals += _sum(columns, self._residuals(rows, atoms, scale, self._errors[rows]))
            if curvature is not None:
                squared = columns._replace(weights=cupy.square(columns.weights))
                curvature += _sum(squared, mask[rows].astype(dtype))
        curvature = totals[:, n + 1 :] if curvature is None else curvature[:, :n]
        arrays = usage, totals[:, n], totals[:, n + 1], curvature, totals[:, :n]
        error = float(self._errors.sum(dtype=np.float64))
        self.sums = Sums(error, *(array.astype(dtype, order="C") for array in arrays))

    def product(self, direction: Any) -> Any:
        direction = asarray(direction, self._atoms.dtype)
        totals = cupy.zeros(direction.shape)
        for rows, columns in self._blocks:
            totals -= _sum(columns, self._residuals(rows, direction, 0, self._errors[:0]))[:, :-2]
        return totals.astype(direction.dtype, copy=False)

    def worst(self, count: int) -> tuple[Any, Any]:
        rows = cupy.argsort(-self._errors, kind="stable")[:count]
        samples = self._samples.take(rows, axis=0)
        if self._mask.size:
            samples = cupy.where(self._mask.take(rows, axis=0), samples, 0)
        residuals = self._residuals(rows, self._atoms, self._scale, self._errors[:0])
        return residuals, samples * self._scale

    def _residuals(self, rows: Any, atoms: Any, scale: float, errors: Any) -> Any:
        """See `kernels.residuals`. `rows` may also be a slice."""
        if isinstance(rows, slice):
            rows = cupy.arange(rows.start, rows.stop, dtype=np.int64)
        out = cupy.empty((len(rows), atoms.shape[1]), atoms.dtype)
        coded = self._samples, self._mask, *self._codes
        kernels.residuals(blocks_for(len(rows), WARPS), *coded, atoms, scale, rows, out, errors)
        return out

    def _columns(self, rows: slice) -> _Columns:
        indptr, indices, values = self._codes
        indptr, h = indptr[rows.start : rows.stop + 1], len(self._atoms)
        whole = len(indptr) > len(self._samples)
        first, last = (0, len(indices)) if whole else (int(indptr[0]), int(indptr[-1]))
        if first == last:
            return _Columns(cupy.zeros(h + 1, np.int64), cupy.empty(0, np.int64), values[:0])
        entries = first + cupy.argsort(indices[first:last], kind="stable")
        starts = cupy.searchsorted(indices.take(entries), cupy.arange(h + 1, dtype=np.int32))
        users = cupy.searchsorted(indptr[1:], entries, side="right")
        return _Columns(starts, users, values.take(entries))


def _sum(columns: _Columns, rows: Any) -> Any:
    """`kernels.sum_by_atom`, with its parts added up in float64."""
    h, n = len(columns.starts) - 1, rows.shape[1]
    parts = scratch_blocks(len(columns.users) // (_RUN * h), h * (n + 2))
    out = cupy.empty((parts, h, n + 2), rows.dtype)
    kernels.sum_by_atom(blocks_for(parts * h * -(-n // WARP), WARPS), *columns, rows, out)
    return out.sum(axis=0, dtype=np.float64)
