"""All rows at once: a start from fourth moments, then log-cosh descent as μ falls."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastdl._protocols import Array
from fastdl._protocols.sphere import LOG_COSH, QUARTIC
from fastdl.solvers.recovery.geometry import Model, Rotations, Spheres, polar
from fastdl.solvers.recovery.whitening import Whitened

# Ends an iteration, given the stage, the rows and their largest move. False means stop.
Report = Callable[[str, Array, float], bool]

# μ as a share of a row's mean |z|: where it starts, how it falls, and where rounding takes over.
_FIRST_LEVEL, _FALL, LAST_LEVEL = 0.3, 4, 0.005
_START_STEPS = 30
_MEMORY = 10
_MAX_STEP = 0.5
_HALVINGS = 30
# So many steps that gain under this share of what sampling leaves uncertain are a minimum too.
_PATIENCE, _NEGLIGIBLE = 20, 0.003


def fourth_moment_start(data: Whitened, rng: np.random.Generator, report: Report) -> Array:
    """Orthonormal rows of high kurtosis, by the fixed point ``Q ← polar(mean(z³ wᵀ) − 3 Q)``."""
    xp, rank = data.xp, len(data.filters)
    rows = polar(xp, data.backend.asarray(rng.standard_normal((rank, rank))))
    for _ in range(_START_STEPS):
        turn = polar(xp, data.moments(rows, QUARTIC, data.dtype_for(1e-3))[1] - 3 * xp.eye(rank))
        rows = turn @ rows
        change = float(xp.sqrt(abs(1 - xp.diag(turn) ** 2).max()))
        if not report("start", rows, change) or change < 0.1:
            break
    return rows


class _Point(NamedTuple):
    rows: Array
    model: Model
    size: Array
    """Each row's mean |z|, roughly."""
    mass: Array
    """For each row, the share of the samples' energy that lies within about μ of its zero."""


class Descent:
    """Rows with a μ each, which falls for as long as the row's zeros stay narrower than it.

    Exact zeros keep their mass as μ falls, and a smooth density loses it in proportion. So μ
    stops by itself near the noise level, and rows that reach the last level are `sharp`.
    """

    def __init__(
        self, geometry: Spheres | Rotations, rows: Array, data: Whitened, report: Report
    ) -> None:
        self.rows = rows
        self._geometry, self._report, self._xp = geometry, report, data.xp
        self._level = data.xp.full(len(rows), _FIRST_LEVEL)
        self.mu = 0.6 * _FIRST_LEVEL * data.xp.linalg.norm(rows, axis=1)
        self._wider_mass = data.xp.zeros(len(rows))
        self.sharp = data.xp.zeros(len(rows), bool)

    def narrow(self, data: Whitened, tolerance: float) -> bool:
        """Minimise at each μ in turn. False means that the last minimisation did not finish."""
        xp = self._xp
        while (point := self.minimize(data, tolerance)) is not None:
            last = self._level < LAST_LEVEL
            self.sharp = last & (point.mass > 0.75 * self._wider_mass)
            # Any row can be fitted to as many samples as it has entries, so that few prove nothing.
            plenty = point.mass * data.n_samples > 3 * len(self.rows)
            falling = ~last & plenty & (point.mass > 0.5 * self._wider_mass)
            if not bool(falling.any()):
                return True
            self._wider_mass = xp.where(falling, point.mass, self._wider_mass)
            self._level = xp.where(falling, self._level / _FALL, self._level)
            self.mu = xp.where(falling, self._level * point.size, self.mu)
        return False

    def _evaluate(self, data: Whitened, rows: Array, dtype: Any) -> _Point:
        xp, mu = self._xp, self.mu
        values, slopes, curvatures = data.moments(rows / mu[:, None], LOG_COSH, dtype)
        f, slopes, curvatures = mu * values, slopes * mu, curvatures * mu**2
        model = self._geometry.model(rows, f, slopes, curvatures / mu[:, None])
        shares = curvatures / (rows * rows).sum(axis=1)
        mass = (shares.sum(axis=1) - xp.diag(shares)) / (len(rows) - 1)
        return _Point(rows, model, xp.diag(slopes), mass)

    def minimize(self, data: Whitened, tolerance: float) -> _Point | None:
        """L-BFGS over the approximate Hessian, to a gradient of `tolerance` standard errors.

        Few samples leave corners in the objective, at which only its value settles.
        """
        goal = tolerance / np.sqrt(data.n_samples)
        # The curvature, about 1 / level, turns an error in the rows into one in the gradient.
        dtype = data.dtype_for(0.3 * goal * float(self._level.min()))
        noise = max(data.resolution(dtype), 1e-14) * np.sqrt(len(self.rows))
        point = self._evaluate(data, self.rows, dtype)
        memory: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
        values = deque([point.model.value], maxlen=_PATIENCE + 1)
        negligible = _NEGLIGIBLE * (goal * len(self.rows)) ** 2
        while point.model.slope > goal:
            if len(values) > _PATIENCE and values[0] - values[-1] < negligible * point.model.unit:
                break
            step = -_apply_inverse(point.model, memory)
            length = float(self._xp.linalg.norm(step, axis=1).max())
            for share in min(1, _MAX_STEP / length) * 0.5 ** np.arange(_HALVINGS):
                trial = self._evaluate(
                    data, self._geometry.move(point.rows, float(share) * step), dtype
                )
                if trial.model.value <= point.model.value + noise:
                    break
            else:
                if not memory:
                    return None
                memory.clear()
                continue
            step, change = float(share) * step, trial.model.gradient - point.model.gradient
            if float(curvature := (step * change).sum()) > 0:
                memory.append((step, change, curvature))
            point, self.rows = trial, trial.rows
            values.append(point.model.value)
            if not self._report("descent", self.rows, float(share) * length):
                return None
        return point


def _apply_inverse(model: Model, memory: deque[tuple[Array, Array, Array]]) -> Array:
    """The two-loop recursion of L-BFGS, on the gradient."""
    direction, weights = model.gradient, []
    for step, change, curvature in reversed(memory):
        weights.append((step * direction).sum() / curvature)
        direction = direction - weights[-1] * change
    direction = model.solve(direction)
    for step, change, curvature in memory:
        direction = direction + (weights.pop() - (change * direction).sum() / curvature) * step
    return direction
