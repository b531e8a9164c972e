"""The log-cosh objective and its derivatives."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._backends import Binding
from fastdl._protocols.sphere import Passes

# The share of the Hessian's trace that a backend may leave out, by the dtype's size.
_SLACK = {4: 1e-6, 8: 1e-13}


def checked_mu(mu: Any, dtype: np.dtype) -> float:
    """`mu`, if both it and its inverse are normal numbers of the dtype."""
    mu = check.number(mu, "mu", above=0)
    tiny = float(np.finfo(dtype).tiny)
    if not tiny <= mu <= 1 / tiny:
        raise ValueError(f"mu is {mu:g}, but {dtype} samples allow only {tiny:g} to {1 / tiny:g}")
    return mu


class LogCosh:
    """``f(q) = mean(μ log cosh(samples @ q / μ))``, a smooth ``mean(|samples @ q|)``.

    Every method takes one point ``(n,)`` or a batch ``(m, n)``, which adds a leading axis to its
    result. Results have the samples' dtype. The Riemannian methods need points of unit norm.

    Parameters
    ----------
    samples : array-like of shape (n_samples, n)
        Validated once. A C-contiguous float array is not copied, so do not change it afterwards.
    mu : float
        The width of the rounded corner, in the samples' units.
    backend : str, optional
    n_jobs : int, optional
        By default every core.

    Examples
    --------
    >>> f = LogCosh([[10.0, 0.0]], mu=0.01)
    >>> value, gradient = f.value_and_gradient([1, 0])
    >>> round(float(value), 5), gradient
    (9.99307, array([10.,  0.]))
    """

    def __init__(
        self,
        samples: ArrayLike,
        mu: float = 0.01,
        *,
        backend: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._binding = Binding(samples, backend, n_jobs)
        self._mu = checked_mu(mu, self._binding.dtype)
        self._passes: Passes = self._binding.passes("sphere")
        self._share = 1 / self._passes.n_samples

    @property
    def mu(self) -> float:
        return self._mu

    def value(self, q: ArrayLike) -> Any:
        """The objective: a scalar."""
        points, batch = self._points(q)
        return self._mean(self._passes.value(points, self._mu), batch)

    def gradient(self, q: ArrayLike) -> Any:
        """The Euclidean gradient: ``(n,)``."""
        return self.value_and_gradient(q)[1]

    def value_and_gradient(self, q: ArrayLike) -> tuple[Any, Any]:
        """Both, for the price of one."""
        points, batch = self._points(q)
        values, gradients = self._passes.value_and_gradient(points, self._mu)
        return self._mean(values, batch), self._mean(gradients, batch)

    def hessian(self, q: ArrayLike) -> Any:
        """The Euclidean Hessian: ``(n, n)``."""
        points, batch = self._points(q)
        return self._mean(self._hessians(points), batch)

    def hessian_vector(self, q: ArrayLike, v: ArrayLike) -> Any:
        """``hessian(q) @ v`` without the Hessian. One of `q` and `v` may be a batch, or both."""
        points, vectors, batch = self._pairs(q, v, unit=False)
        return self._mean(self._passes.hessian_vector(points, vectors, self._mu), batch)

    def riemannian_gradient(self, q: ArrayLike) -> Any:
        """``Π ∇f`` with ``Π = I − q qᵀ``: ``(n,)``."""
        points, batch = self._points(q, unit=True)
        _, gradients = self._passes.value_and_gradient(points, self._mu)
        return self._mean(_tangent(points, gradients), batch)

    def riemannian_hessian(self, q: ArrayLike) -> Any:
        """``Π (∇²f − (q · ∇f) I) Π``: ``(n, n)``."""
        points, batch = self._points(q, unit=True)
        _, gradients = self._passes.value_and_gradient(points, self._mu)
        hessians = self._hessians(points)
        identity = self._binding.backend.xp.eye(points.shape[1])
        hessians -= _dot(points, gradients)[:, None] * identity
        for _ in range(2):
            hessians = _tangent(points[:, None], hessians).swapaxes(1, 2)
        return self._mean(hessians, batch)

    def riemannian_hessian_vector(self, q: ArrayLike, v: ArrayLike) -> Any:
        """``riemannian_hessian(q) @ v`` without the Hessian."""
        points, vectors, batch = self._pairs(q, v, unit=True)
        vectors = _tangent(points, vectors)
        _, gradients = self._passes.value_and_gradient(points, self._mu)
        products = self._passes.hessian_vector(points, vectors, self._mu)
        return self._mean(_tangent(points, products) - _dot(points, gradients) * vectors, batch)

    def _hessians(self, points: Any) -> Any:
        xp, slack = self._binding.backend.xp, _SLACK[points.itemsize]
        hessians = [self._passes.hessian(points[i], self._mu, slack) for i in range(len(points))]
        return xp.stack(hessians) if len(points) > 1 else hessians[0][None]

    def _points(self, q: ArrayLike, name: str = "q", unit: bool = False) -> tuple[Any, bool]:
        """`q` as (m, n), and whether it was a batch."""
        given = self._binding.rows(q, name, (1, 2))
        batch = given.ndim == 2
        points = given if batch else given[None]
        if unit and float(abs(_dot(points, points) - 1).max()) > 1e-4:
            raise ValueError("q must have unit norm: Riemannian derivatives exist only there")
        return points, batch

    def _pairs(self, q: ArrayLike, v: ArrayLike, unit: bool) -> tuple[Any, Any, bool]:
        (points, many_points), (vectors, many_vectors) = (
            self._points(q, unit=unit),
            self._points(v, "v"),
        )
        if many_points and many_vectors and len(points) != len(vectors):
            raise ValueError(f"q has {len(points)} rows, but v has {len(vectors)}")
        if many_points and not many_vectors:
            vectors = vectors.repeat(len(points), axis=0)
        elif many_vectors and not many_points:
            points = points.repeat(len(vectors), axis=0)
        return points, vectors, many_points or many_vectors

    def _mean(self, sums: Any, batch: bool) -> Any:
        means = self._binding.output((sums if batch else sums[0]) * self._share)
        return means if means.ndim else means[()]


def _dot(left: Any, right: Any) -> Any:
    return (left * right).sum(axis=-1, keepdims=True)


def _tangent(points: Any, vectors: Any) -> Any:
    return vectors - _dot(points, vectors) * points
