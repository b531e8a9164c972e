"""The paper's full-batch descent, with its rule for shrinking the step."""

import math
from collections.abc import Callable

from fastdl._protocols import Array, Backend
from fastdl._results import Monitor

_SHRINK = 3


def descend(
    backend: Backend,
    gradient_at: Callable[[Array], Array],
    weights: Array,
    step: float,
    tol: float,
    monitor: Monitor,
) -> tuple[Array, str | None]:
    """The last weights with a finite gradient, and the stop reason unless it is the monitor's."""

    def evaluate(point: Array) -> tuple[Array, float]:
        gradient = gradient_at(point)
        return gradient, math.sqrt(float(backend.xp.vdot(gradient, gradient)))

    gradient, first = evaluate(weights)
    if not math.isfinite(first):
        return weights, "diverged"
    norm, overdue = first, False
    while norm > tol * first:
        if not monitor.running:
            return weights, None
        trial = (weights - step * gradient).astype(weights.dtype, copy=False)
        trial_gradient, trial_norm = evaluate(trial)
        grew = not trial_norm <= norm
        if grew and monitor.n_iter == 0 and step > 0:  # A first step too long is taken back.
            step /= _SHRINK
            continue
        if not math.isfinite(trial_norm):
            return weights, "diverged"
        weights, gradient, norm = trial, trial_gradient, trial_norm
        monitor.record(gradient_norm=norm, step=step)
        # A gradient is applied before its norm is judged, so the step shrinks one update late.
        # Overshooting rows change sign at each update, and table 2 depends on how often they do.
        if overdue:
            step /= _SHRINK
        overdue = grew
    return weights, "gradient"
