"""Log-cosh sums on the CPU."""

import math
from functools import partial
from typing import Any

import numpy as np

from fastdl.cpu import _sphere_batch as batch
from fastdl.cpu import _sphere_point as point_kernels
from fastdl.cpu import largest_magnitude
from fastdl.cpu._chunks import read_only, sum_over
from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import blas_scope

# The work of one log cosh, in multiply-adds.
_SCALAR_WORK = 40
# From this many points, matrix products beat a pass a point.
_BATCH = 4


class Passes:
    """See `fastdl._protocols.sphere.Passes`."""

    def __init__(self, samples: Any, *, n_jobs: int | None) -> None:
        self._samples = read_only(samples)
        self._n_jobs = n_jobs
        (self.n_samples, self._n), self._dtype = samples.shape, samples.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled array comes back writable, which the kernels would take for another type.
        return partial(Passes, n_jobs=self._n_jobs), (self._samples,)

    def _sum(self, kernel: Chunked, args: Any, shape: tuple[int, ...], work: float) -> Any:
        return sum_over(kernel, self._dtype, self._samples, args, shape, work, self._n_jobs)

    def _rows(self, points: Any) -> Any:
        return read_only(np.ascontiguousarray(points, self._dtype))

    def _first_order(self, points: Any, vectors: Any, mu: float, job: int) -> Any:
        """For each point, a weighted sum of the samples and then the value: (m, n + 1)."""
        (m, n), rows = points.shape, self._rows(points)
        args = rows, rows if vectors is points else self._rows(vectors), float(mu), job
        work = m * (2 * n + _SCALAR_WORK)
        if m < _BATCH:
            return self._sum(point_kernels.first_order, args, (m, n + 1), work)
        with blas_scope(self.n_samples * work):
            return self._sum(batch.first_order, args, (m, n + 1), work)

    def value(self, points: Any, mu: float) -> Any:
        return self._first_order(points, points, mu, point_kernels.VALUE)[:, -1]

    def value_and_gradient(self, points: Any, mu: float) -> tuple[Any, Any]:
        sums = self._first_order(points, points, mu, point_kernels.GRADIENT)
        return sums[:, -1], sums[:, :-1]

    def hessian_vector(self, points: Any, vectors: Any, mu: float) -> Any:
        return self._first_order(points, vectors, mu, point_kernels.HESSIAN_VECTOR)[:, :-1]

    def hessian(self, point: Any, mu: float, slack: float) -> Any:
        n = self._n
        args, work = (self._rows(point), float(mu), float(slack)), n * (n / 2 + 2) + _SCALAR_WORK
        hessian = self._sum(point_kernels.hessian, args, (n, n), work)
        point_kernels.mirror(hessian)
        return hessian

    def squared_norm(self, scale: float) -> Any:
        return self._sum(point_kernels.squared_norm, (float(scale),), (1,), self._n)[0]

    def moments(self, rows: Any, contrast: int, single: bool) -> tuple[Any, Any, Any]:
        m, n = rows.shape
        # Moving the rows' scale to the samples brings both into the range of float32.
        scale = 2.0 ** (math.frexp(largest_magnitude(rows))[1] - 1)
        rows = np.asarray(rows / scale, np.float32 if single else np.float64, "C")
        work = m * (n + 2 * m + _SCALAR_WORK)
        kind, args, shape = (self._dtype, single), (rows, scale, contrast), (2 * m + 1, m)
        with blas_scope(self.n_samples * work):
            sums = sum_over(batch.moments, kind, self._samples, args, shape, work, self._n_jobs)
        return sums[-1], sums[:m], sums[m:-1]

    def take(self, indices: Any) -> Any:
        return self._samples.take(indices, axis=0)

    def over(self, samples: Any) -> "Passes":
        return Passes(np.ascontiguousarray(samples), n_jobs=self._n_jobs)
