"""The trades of `fastdl.solvers.reseeding`, priced by a coder's objective."""

from typing import Any

from fastdl._protocols import Array, Backend
from fastdl._protocols.coding import Lasso
from fastdl._protocols.learning import Fit, Passes
from fastdl.solvers import reseeding
from fastdl.solvers.learning.state import ROUND, Problem, State, draw
from fastdl.solvers.learning.update import unit_rows
from fastdl.solvers.rows import dots

# After this progress a trade must gain ever more, so that trading ends on data of any kind.
_FREE_TRADE = 60


def exchange(
    backend: Backend, batch: Passes, fit: Fit, problem: Problem, state: State, *, whole: bool
) -> int:
    """Make the trades that pay, writing to the state's arrays. Returns how many."""
    xp, rule, size = backend.xp, problem.rule, batch.n_samples
    if size > ROUND * problem.usual_batch:
        size = ROUND * problem.usual_batch
        fit = draw(batch, size, state.generator()).fit(state.dictionary, rule, state.scale)
    # In a small batch, residuals that agree by chance would seem to speak for many samples.
    share = (size if whole else max(size, problem.usual_batch)) / state.round_samples
    energy = state.energy * (share * min(max(state.progress / _FREE_TRADE, 1), 10) ** 2)
    costs = reseeding.removal_costs(xp, state.dictionary, energy, signed=not rule.positive)
    if fit.sums.error <= float(costs.min()):  # Not even a perfect fit would pay.
        return 0
    residuals, samples = fit.worst(reseeding.pool_size(size))
    candidates = _directions(xp, residuals[: reseeding.MAX_CANDIDATES], problem)
    gains = _gains(xp, candidates, residuals, problem, state.scale)
    rows, chosen = reseeding.trades(backend, costs, gains)
    atoms = candidates[chosen]
    if problem.one_atom:
        # A code of one atom has no room for a correction: the new atom must win it outright.
        atoms = unit_rows(xp, _directions(xp, samples[chosen], problem), atoms)
    state.dictionary[rows], state.curvature[rows] = atoms, 0
    return len(rows)


def _directions(xp: Any, residuals: Array, problem: Problem) -> Array:
    """The nearest atoms that the problem allows, or zero where there is none."""
    if problem.positive_atoms:
        if not problem.rule.positive:  # A negative weight can use the negative part.
            residuals = residuals * xp.sign((residuals * xp.abs(residuals)).sum(1, keepdims=True))
        residuals = xp.maximum(residuals, 0)
    return unit_rows(xp, residuals, 0)


def _gains(xp: Any, candidates: Array, residuals: Array, problem: Problem, scale: float) -> Array:
    """The gains of `reseeding`, under the problem's coder."""
    rule, limit = problem.rule, float(xp.finfo(residuals.dtype).max)
    shrink = min(rule.alpha * scale, limit) if isinstance(rule, Lasso) else 0.0
    gains = reseeding.gains(xp, candidates, residuals, shrink, signed=not rule.positive)
    if isinstance(rule, Lasso):
        return gains / (1 + rule.l2)
    if not rule.tol:
        return gains
    squares = dots(residuals, residuals)[:, 0]
    return gains * (squares > min(rule.tol * scale * scale, limit))
