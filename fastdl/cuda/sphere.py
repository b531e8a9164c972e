"""Log-cosh sums on a GPU."""

from typing import Any

import numpy as np

from fastdl._protocols.sphere import LOG_COSH, QUARTIC, SQUARE
from fastdl.cuda import _sphere_kernels as kernels
from fastdl.cuda._arrays import asarray, column_sums, largest_magnitude, row_blocks, squared_norm
from fastdl.cuda._errors import explained_memory
from fastdl.cuda._jit import THREADS, WARP, WARPS, blocks_for
from fastdl.cuda._runtime import cupy
from fastdl.cuda._sphere_kernels import GRADIENT, HESSIAN, HESSIAN_VECTOR, VALUE

# From this many points, two matrix products move less memory than a pass a point.
_BATCH = 4
# The samples that a thread should have, to repay its share of a reduction.
_RUN = 8
# Rows of this size or its inverse leave both them and the samples inside float32's range.
_SINGLE_RANGE = 1e20


def _terms(
    z: Any, contrast: int, mu: float, *, slopes: bool = False, curvatures: bool = False
) -> tuple[Any, Any, Any]:
    """The sums of φ along the rows of z, and those of φ' and φ'' that are asked for."""
    m, count = z.shape
    parts = -(-WARPS * blocks_for(z.size, _RUN * THREADS) // m)
    values = cupy.empty((m, min(parts, -(-count // WARP))), z.dtype)
    outputs = [cupy.empty((m * wanted, count), z.dtype) for wanted in (slopes, curvatures)]
    blocks = blocks_for(values.size, WARPS)
    kernels.contrast_terms(blocks, asarray(z), contrast, mu, 1 / mu, values, *outputs)
    return values.sum(axis=1, dtype=np.float64), *outputs


class Passes:
    """See `fastdl._protocols.sphere.Passes`."""

    def __init__(self, samples: Any, *, n_jobs: int | None = None) -> None:
        self._samples = samples
        self.n_samples, self._n = samples.shape
        # None if a row is too long for the registers of a warp.
        self._team = next((each for each in kernels.FUSED if self._n <= each[0] * each[1]), None)

    def _fused(self, point: Any, vector: Any, mu: float, job: int) -> tuple[Any, Any]:
        assert self._team is not None
        dtype = self._samples.dtype
        blocks = blocks_for(self.n_samples, _RUN * THREADS // self._team[0])
        out = cupy.empty((blocks, self._n + 1), dtype)
        each = cupy.empty((2, self.n_samples * (job == HESSIAN)), dtype)
        point = asarray(point)
        vector = asarray(vector) if job == HESSIAN_VECTOR else point
        kernels.FUSED[self._team](blocks, self._samples, point, vector, mu, 1 / mu, job, out, each)
        return out, each

    @explained_memory()
    def _first_order(self, points: Any, vectors: Any, mu: float, job: int) -> Any:
        """For each point, a weighted sum of the samples and then the value: (m, n + 1)."""
        m, n = points.shape
        if self._team and m < _BATCH:
            rows = [column_sums(self._fused(points[i], vectors[i], mu, job)[0]) for i in range(m)]
            return cupy.stack(rows) if m > 1 else rows[0][None]
        sums = cupy.zeros((m, n + 1))
        wanted = {"slopes": job == GRADIENT, "curvatures": job == HESSIAN_VECTOR}
        for rows_in_block in row_blocks(self.n_samples, max(m, n)):
            block = self._samples[rows_in_block]
            values, slopes, curvatures = _terms(points @ block.T, LOG_COSH, mu, **wanted)
            sums[:, n] += values
            if job == GRADIENT:
                sums[:, :n] += slopes @ block
            elif job == HESSIAN_VECTOR:
                curvatures *= vectors @ block.T
                sums[:, :n] += curvatures @ block
        return sums

    def value(self, points: Any, mu: float) -> Any:
        return self._first_order(points, points, mu, VALUE)[:, -1]

    def value_and_gradient(self, points: Any, mu: float) -> tuple[Any, Any]:
        sums = self._first_order(points, points, mu, GRADIENT)
        return sums[:, -1], sums[:, :-1]

    def hessian_vector(self, points: Any, vectors: Any, mu: float) -> Any:
        return self._first_order(points, vectors, mu, HESSIAN_VECTOR)[:, :-1]

    @explained_memory()
    def hessian(self, point: Any, mu: float, slack: float) -> Any:
        n = self._n
        if self._team:
            roots, shares = self._fused(point, point, mu, HESSIAN)[1]
            # At a small μ most samples add less than rounding error, and need not be read again.
            chosen = cupy.flatnonzero(shares >= (shares * (slack / self.n_samples)).sum())
        else:
            blocks = (self._samples[rows] for rows in row_blocks(self.n_samples, n))
            terms = [_terms(point[None] @ y.T, LOG_COSH, mu, curvatures=True) for y in blocks]
            roots = cupy.sqrt(cupy.concatenate([curvatures[0] for _, _, curvatures in terms]))
            chosen = cupy.flatnonzero(roots)
        hessian = cupy.zeros((n, n))
        for part in row_blocks(len(chosen), n):
            scaled = cupy.empty((part.stop - part.start, n), roots.dtype)
            grid = blocks_for(len(scaled), WARPS)
            kernels.scaled_rows(grid, self._samples, asarray(chosen[part]), roots, scaled)
            hessian += scaled.T @ scaled
        return hessian

    @explained_memory()
    def squared_norm(self, scale: float) -> Any:
        return squared_norm(self._samples, scale)

    @explained_memory()
    def moments(self, rows: Any, contrast: int, single: bool) -> tuple[Any, Any, Any]:
        m, n = rows.shape
        single = single and 1 / _SINGLE_RANGE < largest_magnitude(rows) < _SINGLE_RANGE
        rows = asarray(rows, np.float32 if single else np.float64)
        total, first, second = cupy.zeros(m), cupy.zeros((m, m)), cupy.zeros((m, m))
        curved = contrast not in (SQUARE, QUARTIC)
        for part in row_blocks(self.n_samples, max(m, n)):
            t = rows @ asarray(self._samples[part], rows.dtype).T
            values, slopes, curvatures = _terms(t, contrast, 1.0, slopes=True, curvatures=curved)
            total += values
            first += slopes @ t.T
            if curved:
                t *= t
                second += curvatures @ t.T
        return total, first, second

    @explained_memory()
    def take(self, indices: Any) -> Any:
        return self._samples.take(asarray(indices), axis=0)

    def over(self, samples: Any) -> "Passes":
        return Passes(asarray(samples))
