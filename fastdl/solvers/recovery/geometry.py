"""The two sets that all rows are searched in at once.

Rows act on whitened samples, giving ``z = rows @ w``. A step E moves them to about
``(I + E) @ rows``. In that basis the Hessian couples little more than ``E[i, j]`` and ``E[j, i]``.
Both classes take the means ``f = μ log cosh(zᵢ / μ)``, ``slopes = tanh(zᵢ / μ) zⱼ`` and
``curvatures = sech²(zᵢ / μ) zⱼ² / μ``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastdl._protocols import Array

# The least curvature that a model may claim, so that its step descends and stays short.
_CURVATURE_FLOOR = 0.05


class Model(NamedTuple):
    """An objective near some rows."""

    value: float
    gradient: Array
    solve: Callable[[Array], Array]
    """Applies the inverse of the approximate Hessian."""
    slope: float
    """The gradient's largest entry, scaled so that sampling alone moves it by about 1 / √N."""
    unit: float = 1.0
    """What the value gains if a typical row's f grows by its own size."""


def polar(xp: Any, matrix: Array) -> Array:
    """The nearest orthogonal matrix."""
    left, _, right = xp.linalg.svd(matrix)
    return left @ right


class Spheres:
    """Each row on its own sphere, minimising ``Σ log fᵢ − log |det rows|``.

    Where the codes have exact zeros, f has corners that the determinant cannot move a row from.
    On real data it keeps the rows apart, which would otherwise drift to the same minimiser.
    """

    def __init__(self, xp: Any) -> None:
        self._xp = xp

    def nearest(self, rows: Array) -> Array:
        return rows / self._xp.linalg.norm(rows, axis=1, keepdims=True)

    def move(self, rows: Array, step: Array) -> Array:
        return self.nearest(rows + step @ rows)

    def model(self, rows: Array, f: Array, slopes: Array, curvatures: Array) -> Model:
        xp = self._xp
        beside = 1 - xp.eye(len(rows))
        radial = (1 - xp.diag(slopes) / f)[:, None]
        gradient = beside * (slopes / f[:, None] + radial * (rows @ rows.T))
        # Each pair has the Hessian [[h[i, j], 1], [1, h[j, i]]].
        h = curvatures / f[:, None] + radial
        lowest = 0.5 * (h + h.T - xp.sqrt((h - h.T) ** 2 + 4))
        h += xp.maximum(_CURVATURE_FLOOR - lowest, 0)
        inverse = beside / (h * h.T - 1)
        value = float(xp.log(f).sum() - xp.linalg.slogdet(rows)[1])
        return Model(
            value, gradient, lambda g: (h.T * g - g.T) * inverse, float(abs(gradient).max())
        )


class Rotations:
    """Rows that are orthonormal in the samples' own space, minimising ``Σ fᵢ``.

    `spreads` holds the size there of each whitened coordinate.
    """

    def __init__(self, xp: Any, spreads: Array) -> None:
        self._xp = xp
        self._spreads = spreads / spreads.mean()

    def nearest(self, rows: Array) -> Array:
        directions = Spheres(self._xp).nearest(rows / self._spreads)
        return polar(self._xp, directions) * self._spreads

    def move(self, rows: Array, step: Array) -> Array:
        identity = self._xp.eye(len(rows))
        return self._xp.linalg.solve(identity - step / 2, rows + step @ rows / 2)  # Cayley

    def model(self, rows: Array, f: Array, slopes: Array, curvatures: Array) -> Model:
        xp = self._xp
        # Each angle appears twice in the skew-symmetric step, hence the halves.
        gradient = (slopes - slopes.T) / 2
        sizes = (f[:, None] + f) / 2
        h = curvatures - xp.diag(slopes)[:, None]
        h = xp.maximum((h + h.T) / 2, _CURVATURE_FLOOR * sizes)
        slope = float(abs(gradient / sizes).max())
        return Model(float(f.sum()), gradient, lambda g: g / h, slope, float(xp.median(f)))
