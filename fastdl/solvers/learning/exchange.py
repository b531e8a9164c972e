"""Trading atoms that do little for directions that the worst residuals share.

Gradient steps cannot free an atom that is dead, repeats another, or sits between two true ones.
Weighing each trade, unlike a fixed rule, spares atoms that are rare or coherent but needed.
"""

from typing import Any

import numpy as np

from fastdl._protocols import Array, Backend
from fastdl._protocols.coding import Lasso
from fastdl._protocols.learning import Fit, Passes
from fastdl.solvers.learning.state import ROUND, Problem, State, draw
from fastdl.solvers.learning.update import unit_rows
from fastdl.solvers.reseeding import overlap_with_earlier

_MAX_CANDIDATES = 256
# After this progress a trade must gain ever more, so that trading ends on data of any kind.
_FREE_TRADE = 60
# The squared cosine above which a residual would take up a candidate.
_ALIGNED = 0.25
# A candidate fits its own residual perfectly, which says little about other samples.
_OWN_SHARE = 0.1
# What any trade must gain, beside the mean energy of an atom.
_LEAST_GAIN = 1e-4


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
    costs = _removal_costs(xp, state.dictionary, energy, rule.positive)
    costs += _LEAST_GAIN * energy.mean()
    residuals, samples = fit.worst(max(size // 10, 128))
    candidates = _directions(xp, residuals[:_MAX_CANDIDATES], problem)
    gains = _gains(xp, candidates, residuals, problem, state.scale)
    rows, chosen = map(backend.asarray, _choose(backend.to_host(costs), backend.to_host(gains)))
    atoms = candidates[chosen]
    if not isinstance(rule, Lasso) and rule.n_nonzero == 1:
        # A code of one atom has no room for a correction: the new atom must win it outright.
        atoms = unit_rows(xp, _directions(xp, samples[chosen], problem), atoms)
    state.dictionary[rows], state.curvature[rows] = atoms, 0
    return len(rows)


def _choose(costs: Any, gains: Any) -> tuple[Any, Any]:
    """Pair the cheapest atoms with the best candidates, counting each residual only once."""
    totals, weakest, chosen = gains.sum(axis=1), np.argsort(costs, kind="stable"), []
    for atom in weakest[: len(totals)]:
        best = totals.argmax()
        if totals[best] <= costs[atom]:
            break
        chosen.append(best)
        served = np.flatnonzero(gains[best])
        totals -= gains[:, served].sum(axis=1)
        gains[:, served], totals[best] = 0, 0
    return weakest[: len(chosen)], np.array(chosen, np.intp)


def _removal_costs(xp: Any, atoms: Array, energy: Array, positive: bool) -> Array:
    """The error that each atom's loss would add, if the nearest stronger atom stood in for it."""
    order = xp.argsort(-energy)
    costs = xp.empty_like(energy)
    costs[order] = xp.maximum(1 - overlap_with_earlier(xp, atoms[order], not positive) ** 2, 0)
    return costs * energy


def _directions(xp: Any, residuals: Array, problem: Problem) -> Array:
    """The nearest atoms that the problem allows, or zero where there is none."""
    if problem.positive_atoms:
        if not problem.rule.positive:  # A negative weight can use the negative part.
            residuals = residuals * xp.sign((residuals * xp.abs(residuals)).sum(1, keepdims=True))
        residuals = xp.maximum(residuals, 0)
    return unit_rows(xp, residuals, 0)


def _gains(xp: Any, candidates: Array, residuals: Array, problem: Problem, scale: float) -> Array:
    """How much of each residual's squared norm (columns) each candidate (rows) would remove."""
    rule = problem.rule
    weights = candidates @ residuals.T
    weights = xp.maximum(weights, 0) if rule.positive else xp.abs(weights)
    squares = xp.einsum("ij,ij->i", residuals, residuals)
    helped = weights**2 > _ALIGNED * squares
    limit = float(xp.finfo(squares.dtype).max)
    if isinstance(rule, Lasso):
        weights = xp.maximum(weights - min(rule.alpha * scale, limit), 0) / (1 + rule.l2) ** 0.5
    else:
        helped &= squares > min(rule.tol * scale * scale, limit)
    gains = weights**2 * helped
    own = xp.arange(len(candidates))
    gains[own, own] *= _OWN_SHARE
    return gains
