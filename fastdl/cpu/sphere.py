"""Log-cosh sums on the CPU."""

from typing import Any

import numpy as np

from fastdl.cpu import _sphere_batch as batch
from fastdl.cpu import _sphere_point as point_kernels
from fastdl.cpu._chunks import read_only, sum_over
from fastdl.cpu._jit import Kernel

# The work of one log cosh, in multiply-adds.
_SCALAR_WORK = 40
# From this many points, matrix products beat a pass a point.
_BATCH = 4


class Passes:
    """See `fastdl._protocols.sphere.Passes`."""

    def __init__(self, samples: Any, *, n_jobs: int | None) -> None:
        self._samples = read_only(samples)
        self._n_jobs = n_jobs
        self.n_samples, self._n = samples.shape

    def _sum(self, kernel: Kernel, *args: Any, shape: tuple[int, ...], work: float) -> Any:
        return sum_over(
            kernel, self._samples, *args, shape=shape, row_work=work, n_jobs=self._n_jobs
        )

    def _first_order(self, points: Any, vectors: Any, mu: float, job: int) -> Any:
        """For each point, a weighted sum of the samples and then the value: (m, n + 1)."""
        m, n = points.shape
        work = 2 * n + _SCALAR_WORK
        points, vectors = read_only(points), read_only(vectors)
        if m >= _BATCH:
            args = points, vectors, mu, job
            return self._sum(batch.first_order, *args, shape=(m, n + 1), work=m * work)
        sums = np.empty((m, n + 1))
        for i in range(m):
            args = points[i], vectors[i], mu, job
            sums[i] = self._sum(point_kernels.first_order, *args, shape=(n + 1,), work=work)
        return sums

    def value(self, points: Any, mu: float) -> Any:
        return self._first_order(points, points, mu, point_kernels.VALUE)[:, -1]

    def value_and_gradient(self, points: Any, mu: float) -> tuple[Any, Any]:
        sums = self._first_order(points, points, mu, point_kernels.GRADIENT)
        return sums[:, -1], sums[:, :-1]

    def hessian_vector(self, points: Any, vectors: Any, mu: float) -> Any:
        return self._first_order(points, vectors, mu, point_kernels.HESSIAN_VECTOR)[:, :-1]

    def hessian(self, point: Any, mu: float, slack: float) -> Any:
        n = self._n
        args, work = (read_only(point), mu, slack), n * (n / 2 + 2) + _SCALAR_WORK
        upper = self._sum(point_kernels.hessian, *args, shape=(n, n), work=work)
        return np.where(np.tri(n, dtype=bool), upper.T, upper)

    def squared_norm(self, scale: float) -> Any:
        return self._sum(point_kernels.squared_norm, scale, shape=(1,), work=self._n)[0]

    def moments(self, rows: Any, contrast: int, single: bool) -> tuple[Any, Any, Any]:
        m, n = rows.shape
        # Moving the rows' scale to the samples brings both into the range of float32.
        scale = 2.0 ** int(np.frexp(np.abs(rows).max())[1] - 1)
        columns = np.array(rows.T / scale, np.float32 if single else np.float64, order="C")
        work = m * (n + 2 * m + _SCALAR_WORK)
        sums = self._sum(batch.moments, columns, scale, contrast, shape=(2 * m + 1, m), work=work)
        return sums[-1], sums[:m], sums[m:-1]

    def take(self, indices: Any) -> Any:
        return self._samples[indices]

    def over(self, samples: Any) -> "Passes":
        return Passes(np.ascontiguousarray(samples), n_jobs=self._n_jobs)
