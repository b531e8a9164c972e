"""Preconditioning: coordinates in which the samples have unit covariance."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastdl._protocols import Array, Backend
from fastdl._protocols.sphere import SQUARE, Passes
from fastdl.solvers.recovery.geometry import norms
from fastdl.solvers.trust_region import draw

# Singular values below this share of the largest are rounding error, by the dtype's size.
_RANK_TOLERANCE = {4: 3e-5, 8: 1e-10}


@dataclass(frozen=True)
class Whitened:
    """The samples y seen as ``w = filters @ y / largest``, from which ``y = largest w @ atoms``.

    Nothing is copied: the transform is folded into the rows that each pass multiplies by.
    """

    passes: Passes
    backend: Backend
    filters: Array
    atoms: Array
    largest: float
    condition: float
    """How much the filters can amplify the samples' rounding error."""

    @property
    def xp(self) -> Any:
        return self.backend.xp

    @property
    def n_samples(self) -> int:
        return self.passes.n_samples

    @cached_property
    def _from_samples(self) -> Array:
        return self.filters / self.largest

    def resolution(self, dtype: Any) -> float:
        """How finely a pass in this dtype can tell two rows apart."""
        return float(np.finfo(dtype).eps) * self.condition

    def dtype_for(self, resolution: float) -> Any:
        """The faster dtype, if it resolves this much."""
        return np.float32 if self.resolution(np.float32) < resolution else np.float64

    def moments(self, rows: Array, contrast: int, dtype: Any) -> tuple[Array, Array, Array]:
        """`Passes.moments` of ``rows @ w``, as means."""
        sums = self.passes.moments(rows.dot(self._from_samples), contrast, dtype is np.float32)
        share = 1 / self.n_samples
        return sums[0] * share, sums[1] * share, sums[2] * share

    def subset(self, count: int, rng: np.random.Generator) -> "Whitened":
        """The same view of `count` random samples."""
        return replace(self, passes=self.passes.over(draw(self.passes, count, rng)))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """At most `count` random samples, in whitened coordinates."""
        return draw(self.passes, count, rng) @ self._from_samples.T


def whiten(
    passes: Passes, backend: Backend, n: int, dtype: np.dtype, largest: float, limit: int
) -> Whitened:
    """Whiten the samples' span, or its `limit` leading directions. The atoms are orthogonal.

    The host factorises, so that the axes' signs, and so a seed's start, are the same on a GPU.
    """

    def covariance(rows: Array) -> Array:
        sums = passes.moments(backend.asarray(rows / largest), SQUARE, False)[1]
        return backend.to_host(sums) / passes.n_samples

    # Balanced columns keep the features' units out of the decision on rank.
    gram = covariance(np.eye(n))
    sizes = np.sqrt(gram.diagonal())
    weights = (sizes > 1e-14 * sizes.max()) / np.maximum(sizes, 1e-300)
    squares, axes = np.linalg.eigh(weights[:, None] * gram * weights)
    spreads, axes = np.sqrt(np.maximum(squares, 1e-12 * squares[-1])), axes.T
    if float(squares[0] / squares[-1]) < 1e-8:
        # A covariance resolves only half the digits. A second, of nearly white data, has the rest.
        squares, turn = np.linalg.eigh(covariance(axes * weights / spreads[:, None]))
        root = np.sqrt(np.maximum(squares, 0))[:, None] * turn.T
        _, spreads, axes = np.linalg.svd((root * spreads) @ axes)
    kept = spreads > _RANK_TOLERANCE[dtype.itemsize] * spreads.max()
    spreads, axes = spreads[kept, None], axes[kept]

    atoms = spreads * axes * sizes
    turn = np.linalg.svd(atoms, full_matrices=False)[0].T[:limit]
    filters = turn @ (axes * weights / spreads)
    condition = float(norms(np, filters * sizes).max())
    filters, atoms = backend.asarray(filters), backend.asarray(turn @ atoms)
    return Whitened(passes, backend, filters, atoms, largest, condition)
