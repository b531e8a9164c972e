"""Trading atoms that do little for directions that the worst residuals share.

Gradient steps cannot free an atom that is dead, repeats another, or sits between two true ones.
Weighing each trade, unlike a fixed rule, spares atoms that are rare or coherent but needed.
"""

from typing import Any

import numpy as np

from fastdl._protocols import Array, Backend
from fastdl._protocols.coding import Lasso
from fastdl._protocols.learning import Fit
from fastdl.solvers.learning.state import Problem
from fastdl.solvers.learning.update import unit_rows

_MAX_CANDIDATES = 256
_BLOCK_ENTRIES = 2**22
# The squared cosine above which a residual would take up a candidate.
_ALIGNED = 0.25
# A candidate fits its own residual perfectly, which says little about other samples.
_OWN_SHARE = 0.1
# What any trade must gain, beside the mean energy of an atom.
_LEAST_GAIN = 1e-4


def exchange(
    backend: Backend,
    fit: Fit,
    problem: Problem,
    atoms: Array,
    energy: Array,
    *,
    n_residuals: int,
    scale: float,
) -> tuple[Array, Array]:
    """Which atoms to replace, and by what.

    `energy` is each atom's sum of squared codes, weighted to compare with the fit's residuals.
    """
    xp = backend.xp
    costs = _removal_costs(xp, atoms, energy, problem.rule.positive) + _LEAST_GAIN * energy.mean()
    costs = backend.to_host(costs)
    residuals = fit.worst(n_residuals)
    candidates = _candidates(xp, residuals[:_MAX_CANDIDATES], problem)
    gains = backend.to_host(_gains(xp, candidates, residuals, problem, scale))
    totals = gains.sum(axis=1)
    weakest, chosen = np.argsort(costs, kind="stable"), []
    for atom in weakest[: len(totals)]:
        best = totals.argmax()
        if totals[best] <= costs[atom]:
            break
        chosen.append(best)
        served = np.flatnonzero(gains[best])
        totals -= gains[:, served].sum(axis=1)
        gains[:, served], totals[best] = 0, 0
    rows = backend.asarray(np.array(chosen, np.intp))
    return backend.asarray(weakest[: len(chosen)]), candidates[rows]


def _removal_costs(xp: Any, atoms: Array, energy: Array, positive: bool) -> Array:
    """The error that each atom's loss would add, if the nearest stronger atom stood in for it."""
    order = xp.argsort(-energy)
    ranked, costs = atoms[order], xp.empty_like(energy)
    step = max(1, _BLOCK_ENTRIES // len(atoms))
    for start in range(0, len(atoms), step):
        cosines = xp.tril(ranked[start : start + step] @ ranked[: start + step].T, start - 1)
        nearest = (cosines if positive else xp.abs(cosines)).max(axis=1)
        costs[order[start : start + step]] = xp.maximum(1 - nearest**2, 0)
    return costs * energy


def _candidates(xp: Any, residuals: Array, problem: Problem) -> Array:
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
