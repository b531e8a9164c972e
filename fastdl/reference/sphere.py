"""Log-cosh sums, written as the formulas read."""

from typing import Any

import numpy as np

from fastdl._protocols.sphere import LOG_COSH, QUARTIC, SQUARE, TRUNCATED


def ratio(z: Any, mu: float) -> Any:
    """``t = z / μ``, cut off where every function of it has long reached its limit."""
    with np.errstate(over="ignore"):
        return np.clip(z / mu, -700, 700)


def log_cosh(z: Any, mu: float = 1) -> Any:
    t = np.abs(ratio(z, mu))
    far = np.abs(z) + mu * (np.log1p(np.exp(-2 * t)) - np.log(2))
    near = mu * np.log1p(2 * np.sinh(np.minimum(t, 1) / 2) ** 2)
    return np.where(t < 1e-9, np.abs(z) * t / 2, np.where(t < 1, near, far))  # t² may underflow.


def sech_squared(z: Any, mu: float = 1) -> Any:
    return (1 / np.cosh(ratio(z, mu))) ** 2


_CONTRASTS: dict[int, Any] = {
    SQUARE: lambda t: (t**2 / 2, t, 0 * t),
    QUARTIC: lambda t: (t**4 / 4, t**3, 0 * t),
    LOG_COSH: lambda t: (log_cosh(t), np.tanh(t), sech_squared(t)),
    TRUNCATED: lambda t: ((abs(t) < 1) * t**2 / 2, (abs(t) < 1) * t, abs(t) < 1),
}


class Passes:
    """See `fastdl._protocols.sphere.Passes`."""

    def __init__(self, samples: Any, *, n_jobs: int | None = None) -> None:
        self._y = np.asarray(samples, np.float64)
        self.n_samples = len(samples)

    def value(self, points: Any, mu: float) -> Any:
        return log_cosh(points @ self._y.T, mu).sum(axis=-1)

    def value_and_gradient(self, points: Any, mu: float) -> tuple[Any, Any]:
        return self.value(points, mu), np.tanh(ratio(points @ self._y.T, mu)) @ self._y

    def hessian(self, point: Any, mu: float, slack: float) -> Any:
        y = self._y
        return (y.T * sech_squared(y @ point, mu) / mu) @ y

    def hessian_vector(self, points: Any, vectors: Any, mu: float) -> Any:
        y = self._y
        return (sech_squared(points @ y.T, mu) / mu * (vectors @ y.T)) @ y

    def squared_norm(self, scale: float) -> Any:
        return ((scale * self._y) ** 2).sum()

    def moments(self, rows: Any, contrast: int, single: bool) -> tuple[Any, Any, Any]:
        t = rows @ self._y.T
        value, slope, curvature = _CONTRASTS[contrast](t)
        return value.sum(axis=1), slope @ t.T, curvature @ t.T**2

    def take(self, indices: Any) -> Any:
        return self._y[indices]

    def over(self, samples: Any) -> "Passes":
        return Passes(samples)
