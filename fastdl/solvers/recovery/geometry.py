"""The two sets that all rows are searched in at once.

Rows act on whitened samples, giving ``z = rows @ w``. A step E moves them to about
``(I + E) @ rows``. In that basis the Hessian couples little more than ``E[i, j]`` and ``E[j, i]``.
Both classes take the means ``f = μ log cosh(zᵢ / μ)``, ``slopes = tanh(zᵢ / μ) zⱼ`` and
``curvatures = sech²(zᵢ / μ) zⱼ² / μ``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastdl._protocols import Array
from fastdl._validation import on_host

# The least curvature that a model may claim, so that its step descends and stays short.
_CURVATURE_FLOOR = 0.05


class Model(NamedTuple):
    """An objective near some rows."""

    value: float
    gradient: Array
    solve: Callable[[Array, float], Array]
    """Applies the inverse of the approximate Hessian, with a damping added to the curvatures."""
    slope: float
    """The gradient's largest entry, scaled so that sampling alone moves it by about 1 / √N."""
    unit: float = 1.0
    """What the value gains if a typical row's f grows by its own size."""


def norms(xp: Any, rows: Array) -> Array:
    """The length of each row, in half the time that ``linalg.norm`` takes on a small matrix."""
    return xp.sqrt((rows * rows).sum(axis=1))


def polar(xp: Any, matrix: Array) -> Array:
    """The nearest orthogonal matrix. A GPU would take several times as long as the host."""
    left, _, right = np.linalg.svd(on_host(matrix))
    return xp.asarray(left.dot(right))


class Spheres:
    """Each row on its own sphere, minimising ``Σ log fᵢ − log |det rows|``.

    Where the codes have exact zeros, f has corners that the determinant cannot move a row from.
    On real data it keeps the rows apart, which would otherwise drift to the same minimiser.
    """

    def __init__(self, xp: Any, rank: int) -> None:
        self._xp, self._beside = xp, 1 - xp.eye(rank)

    def nearest(self, rows: Array) -> Array:
        return rows / norms(self._xp, rows)[:, None]

    def move(self, rows: Array, step: Array) -> Array:
        return self.nearest(rows + step.dot(rows))

    def model(self, rows: Array, f: Array, slopes: Array, curvatures: Array) -> Model:
        xp, sizes = self._xp, f[:, None]
        slopes = slopes / sizes
        radial = (1.0 - slopes.diagonal())[:, None]
        gradient = self._beside * (slopes + radial * rows.dot(rows.T))

        def solve(vector: Array, damping: float) -> Array:
            # Each pair has the Hessian [[h[i, j], 1], [1, h[j, i]]].
            h = (curvatures + damping) / sizes + radial
            across = h.T.copy()
            lowest = 0.5 * (h + across - xp.sqrt((h - across) ** 2 + 4.0))
            lift = xp.maximum(_CURVATURE_FLOOR - lowest, 0.0)
            h, across = h + lift, across + lift
            return (across * vector - vector.T) * self._beside / (h * across - 1.0)

        value = float(xp.log(f).sum() - xp.linalg.slogdet(rows)[1])
        return Model(value, gradient, solve, float(abs(gradient).max()))


class Rotations:
    """Rows that are orthonormal in the samples' own space, minimising ``Σ fᵢ``.

    `spreads` holds the size there of each whitened coordinate.
    """

    def __init__(self, xp: Any, spreads: Array) -> None:
        self._xp = xp
        self._spreads = spreads / spreads.mean()

    def nearest(self, rows: Array) -> Array:
        directions = rows / self._spreads
        return polar(self._xp, directions / norms(self._xp, directions)[:, None]) * self._spreads

    def move(self, rows: Array, step: Array) -> Array:
        identity = self._xp.eye(len(rows))
        return self._xp.linalg.solve(identity - step / 2, rows + step @ rows / 2)  # Cayley

    def model(self, rows: Array, f: Array, slopes: Array, curvatures: Array) -> Model:
        xp = self._xp
        # Each angle appears twice in the skew-symmetric step, hence the halves.
        gradient = (slopes - slopes.T) / 2
        sizes = (f[:, None] + f) / 2
        h = curvatures - slopes.diagonal()[:, None]
        h = xp.maximum((h + h.T) / 2, _CURVATURE_FLOOR * sizes)
        slope, unit = float(abs(gradient / sizes).max()), float(xp.median(f))
        return Model(
            float(f.sum()), gradient, lambda g, damping: g / (h + damping * sizes), slope, unit
        )
