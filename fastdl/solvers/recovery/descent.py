"""All rows at once: a start from fourth moments, then log-cosh descent as μ falls."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastdl._protocols import Array
from fastdl._protocols.sphere import LOG_COSH, QUARTIC
from fastdl.solvers.recovery.geometry import Model, Rotations, Spheres, norms, polar
from fastdl.solvers.recovery.whitening import Whitened

# Ends an iteration, given the stage, the rows and their largest move. False means stop.
Report = Callable[[str, Array, float], bool]

# μ as a share of a row's mean |z|: where it starts, how it falls, and where rounding takes over.
_FIRST_LEVEL, _FALL, LAST_LEVEL = 0.3, 4, 0.005
# Gradients to reach, in standard errors: on the way, and for a result that is not rounded.
_ROUGH, _FINE = 2.0, 0.3
_START_STEPS = 30
_MEMORY = 10
_MAX_STEP = 0.5
_HALVINGS = 30
# A move of this share of μ stays where log cosh is about quadratic, so its outcome is known.
_SHORT = 0.5
# Very sparse rows have corners that no curvature shows. Steps that overshoot them raise a damping,
# from this value and by this factor at most, and full steps halve it.
_FIRST_DAMPING, _DAMPING_GROWTH = 0.05, 8
# So many steps that gain under this share of what sampling leaves uncertain are a minimum too.
_PATIENCE, _NEGLIGIBLE = 20, 0.003


def fourth_moment_start(data: Whitened, rng: np.random.Generator, report: Report) -> Array:
    """Orthonormal rows of high kurtosis, by the fixed point ``Q ← polar(mean(z³ wᵀ) − 3 Q)``."""
    xp, rank = data.xp, len(data.filters)
    rows = polar(xp, data.backend.asarray(rng.standard_normal((rank, rank))))
    dtype, gaussian = data.dtype_for(1e-3), 3 * xp.eye(rank)
    for _ in range(_START_STEPS):
        turn = polar(xp, data.moments(rows, QUARTIC, dtype)[1] - gaussian)
        rows = turn @ rows
        change = math.sqrt(abs(1 - float(abs(turn.diagonal()).min()) ** 2))
        if not report("start", rows, change) or change < 0.1:
            break
    return rows


class _Point(NamedTuple):
    rows: Array
    model: Model
    size: Array
    """Each row's mean |z|, roughly."""
    near: Array
    """The means of ``sech²(zᵢ / μ) zⱼ²``."""

    def mass(self) -> Array:
        """For each row, the share of the samples' energy that lies within about μ of its zero."""
        shares = self.near / (self.rows * self.rows).sum(axis=1)
        return (shares.sum(axis=1) - shares.diagonal()) / (len(shares) - 1)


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
        self.mu = 0.6 * _FIRST_LEVEL * norms(data.xp, rows)
        self._wider_mass = data.xp.zeros(len(rows))
        self.sharp = data.xp.zeros(len(rows), bool)

    def narrow(self, data: Whitened) -> bool:
        """Minimise roughly at each μ in turn. False means that the last of these did not finish."""
        xp = self._xp
        while (point := self._minimize(data, _ROUGH, _SHORT)) is not None:
            mass = self._weigh(point)
            # Any row can be fitted to as many samples as it has entries, so that few prove nothing.
            least = xp.maximum(0.5 * self._wider_mass, 3 * len(mass) / data.n_samples)
            falling = (self._level >= LAST_LEVEL) & (mass > least)
            if not bool(falling.any()):
                return True
            self._wider_mass = xp.where(falling, mass, self._wider_mass)
            self._level = xp.where(falling, self._level / _FALL, self._level)
            self.mu = xp.where(falling, self._level * point.size, self.mu)
        return False

    def finish(self, data: Whitened) -> bool:
        """Minimise finely at the present μ. False means that it did not finish."""
        if (point := self._minimize(data, _FINE, 0.0)) is not None:
            self._weigh(point)
        return point is not None

    def _weigh(self, point: _Point) -> Array:
        """The point's mass, which also decides which rows are sharp."""
        mass = point.mass()
        self.sharp = (self._level < LAST_LEVEL) & (mass > 0.75 * self._wider_mass)
        return mass

    def _evaluate(self, data: Whitened, rows: Array, dtype: Any) -> _Point:
        mu, column = self.mu, self.mu[:, None]
        values, slopes, curvatures = data.moments(rows / column, LOG_COSH, dtype)
        slopes, near = slopes * mu, curvatures * (mu * mu)
        model = self._geometry.model(rows, mu * values, slopes, near / column)
        return _Point(rows, model, slopes.diagonal(), near)

    def _minimize(self, data: Whitened, tolerance: float, short: float) -> _Point | None:
        """L-BFGS over the approximate Hessian, to a gradient of `tolerance` standard errors.

        A step below `short` μ ends it too, and is taken unseen: the point returned is the one
        before. Few samples leave corners in the objective, at which only its value settles.
        """
        goal, level = tolerance / math.sqrt(data.n_samples), float(self._level.min())
        # The curvature, about 1 / level, turns an error in the rows into one in the gradient.
        dtype = data.dtype_for(0.3 * goal * level)
        point, damping = self._evaluate(data, self.rows, dtype), 0.0
        memory: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
        values = deque([point.model.value], maxlen=_PATIENCE + 1)
        negligible = _NEGLIGIBLE * (goal * len(self.rows)) ** 2
        while point.model.slope > goal:
            if len(values) > _PATIENCE and values[0] - values[-1] < negligible * point.model.unit:
                break
            step = -_apply_inverse(point.model, memory, damping)
            reach = norms(self._xp, step) / self.mu
            if len(values) == 1 and level < _FIRST_LEVEL:  # A poor start needs its long steps.
                step = _tempered(self._xp, step, reach)
            length = float(norms(self._xp, step).max())
            if not damping and float(reach.max()) < short:
                self.rows = self._geometry.move(point.rows, step)
                return point if self._report("descent", self.rows, length) else None
            allowed = min(1, _MAX_STEP / length)
            trial, share = self._search(data, point, step, allowed, dtype)
            if trial is None:
                if not memory:
                    return None
                memory.clear()
                continue
            growth = min(allowed / share, _DAMPING_GROWTH)
            damping = max(damping, _FIRST_DAMPING) * growth if growth > 1 else damping / 2
            step, change = share * step, trial.model.gradient - point.model.gradient
            if float(curvature := (step * change).sum()) > 0:
                memory.append((step, change, curvature))
            point, self.rows = trial, trial.rows
            values.append(point.model.value)
            if not self._report("descent", self.rows, share * length):
                return None
        return point

    def _search(
        self, data: Whitened, point: _Point, step: Array, share: float, dtype: Any
    ) -> tuple[_Point | None, float]:
        """Halve the `share` of the step until it leads to a point that is no higher."""
        noise = max(data.resolution(dtype), 1e-14) * math.sqrt(len(step))
        for _ in range(_HALVINGS):
            trial = self._evaluate(data, self._geometry.move(point.rows, share * step), dtype)
            if trial.model.value <= point.model.value + noise:
                return trial, share
            share /= 2
        return None, share


def _tempered(xp: Any, step: Array, reach: Array) -> Array:
    """A first step at a narrower μ, cut to about μ a row: from that far off, Newton's overshoots.

    `reach` is each row's length over its μ. Pairs are cut alike, so that the step still descends.
    """
    shares = (1.0 + reach * reach) ** -0.5
    return step * xp.minimum(shares[:, None], shares)


def _apply_inverse(
    model: Model, memory: deque[tuple[Array, Array, Array]], damping: float
) -> Array:
    """The two-loop recursion of L-BFGS, on the gradient."""
    direction, weights = model.gradient, []
    for step, change, curvature in reversed(memory):
        weights.append((step * direction).sum() / curvature)
        direction = direction - weights[-1] * change
    direction = model.solve(direction, damping)
    for step, change, curvature in memory:
        direction = direction + (weights.pop() - (change * direction).sum() / curvature) * step
    return direction
