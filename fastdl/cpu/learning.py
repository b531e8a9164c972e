"""The passes of dictionary learning on the CPU, over sparse codes: no table is atoms × atoms."""

from typing import Any

import numpy as np

from fastdl import cpu
from fastdl._precise_lasso import precise_coder
from fastdl._protocols.coding import Codes, Lasso, Omp
from fastdl._protocols.learning import Sums
from fastdl.cpu import learning_kernels as kernels
from fastdl.cpu._aligned import aligned_empty
from fastdl.cpu._chunks import chunk_count, launches, read_only
from fastdl.cpu._simd import VECTOR_BYTES
from fastdl.cpu.coding import Coder


class Passes:
    """See `fastdl._protocols.learning.Passes`."""

    def __init__(self, samples: Any, mask: Any = None, *, n_jobs: int | None = None) -> None:
        self._samples, self._mask, self._n_jobs = samples, mask, n_jobs
        self.n_samples = len(samples)

    def batch(self, rows: Any) -> "Passes":
        mask = None if self._mask is None else self._mask.take(rows, axis=0)
        return Passes(self._samples.take(rows, axis=0), mask, n_jobs=self._n_jobs)

    def observed(self) -> Any:
        return self._samples if self._mask is None else np.where(self._mask, self._samples, 0)

    def fit(self, dictionary: Any, rule: Omp | Lasso, scale: float) -> "Fit":
        coder = precise_coder(
            cpu, Coder, dictionary, rule, n_samples=self.n_samples, n_jobs=self._n_jobs
        )
        codes = coder.encode(self._samples, self._mask)
        np.multiply(codes.values, scale, out=codes.values)
        mask = np.empty((self.n_samples, 0), bool) if self._mask is None else self._mask
        return Fit(self._samples, mask, codes, dictionary, scale, self._n_jobs)


class Fit:
    """See `fastdl._protocols.learning.Fit`."""

    def __init__(
        self, samples: Any, mask: Any, codes: Codes, atoms: Any, scale: float, n_jobs: int | None
    ) -> None:
        self._coded = kernels.Coded(read_only(samples), read_only(mask), *codes[:3], float(scale))
        self._atoms, self._n_jobs = _padded(atoms), n_jobs
        self._errors = np.empty(len(samples))
        tables, tallies = self._sum(self._atoms, self._errors)
        tallies = tallies.astype(atoms.dtype, copy=False)
        usage, magnitude, energy = tallies[0], tallies[1], tallies[2]
        curvature = tables[1] if mask.size else energy[:, None]
        self.sums = Sums(float(self._errors.sum()), usage, magnitude, energy, curvature, tables[0])

    def product(self, direction: Any) -> Any:
        return -self._sum(_padded(direction), self._errors[:0])[0][0]

    def worst(self, count: int) -> tuple[Any, Any]:
        count = min(count, len(self._errors))
        rows = np.argpartition(-self._errors, count - 1)[:count]
        rows = rows[np.lexsort((rows, -self._errors[rows]))]
        residuals = np.empty((count, self._atoms.shape[1]), self._atoms.dtype)
        kernels.residuals(self._coded, self._atoms, rows, residuals)
        samples, mask = self._coded.samples[rows], self._coded.mask[rows]
        samples = np.where(mask, samples, 0) if mask.size else samples
        return residuals[:, : samples.shape[1]], samples * self._coded.scale

    def _sum(self, atoms: Any, errors: Any) -> tuple[Any, Any]:
        """The totals of `kernels.accumulate`."""
        coded, (n_rows, n) = self._coded, self._coded.samples.shape
        n_tables = 2 if coded.mask.size and len(errors) else 1
        # Each multiply-add here waits for the cache, and takes as long as several elsewhere.
        row_work = 4 * (len(coded.values) / n_rows + 1) * atoms.shape[1]
        n_chunks = chunk_count(n_rows, row_work, atoms.size // 8)
        tables = aligned_empty((n_chunks, n_tables, *atoms.shape), atoms.dtype)
        tallies = np.zeros((n_chunks, 3, len(atoms)))
        for rows in launches(n_rows, row_work):
            job = kernels.Summing(coded, atoms, rows.start, rows.stop, tables, tallies, errors)
            kernels.accumulate(job, atoms.dtype, n_chunks, self._n_jobs)
        for chunk in range(1, n_chunks):
            tables[0] += tables[chunk]
            tallies[0] += tallies[chunk]
        return tables[0, :, :, :n], tallies[0]


def _padded(atoms: Any) -> Any:
    """A copy whose rows are whole tiles of aligned vectors."""
    (h, n), tile = atoms.shape, kernels.TILE * VECTOR_BYTES // atoms.itemsize
    padded = aligned_empty((h, -(-n // tile) * tile), atoms.dtype)
    padded[:, :n], padded[:, n:] = atoms, 0
    return padded
