"""Trading atoms that do little for directions that the worst residuals share.

Gradient steps cannot free an atom that is dead, repeats another, or sits between two true ones.
Weighing each trade, unlike a fixed rule, spares atoms that are rare or coherent but needed.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastdl._protocols import Array, Backend
from fastdl.solvers.rows import dots

MAX_CANDIDATES = 256
_BLOCK_ENTRIES = 2**22
# The squared cosine above which a residual would take up a candidate.
_ALIGNED = 0.25
# A candidate fits its own residual perfectly, which says little about other samples.
_OWN_SHARE = 0.1
# What any trade must gain, beside the mean energy of an atom.
_LEAST_GAIN = 1e-4
# One atom may hold a large offset. In that mean it counts for at most this many times the rest.
_MOST_EXCESS = 100


def blocks(n_rows: int, n_atoms: int) -> Iterator[slice]:
    """Slices of rows whose products with all the atoms take little memory."""
    step = max(1, _BLOCK_ENTRIES // n_atoms)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def pool_size(n_samples: int) -> int:
    """How many of the worst residuals judge the candidates."""
    return max(n_samples // 10, 128)


def _overlap_with_earlier(xp: Any, rows: Array, signed: bool) -> Array:
    """Each unit row's largest cosine with one before it, in magnitude if `signed`; at least 0."""
    nearest = []
    for part in blocks(len(rows), len(rows)):
        cosines, places = rows[part] @ rows[: part.stop].T, xp.arange(len(rows))
        cosines *= places[: part.stop] < places[part, None]
        nearest.append((xp.abs(cosines) if signed else cosines).max(axis=1))
    return xp.concatenate(nearest)


def removal_costs(xp: Any, atoms: Array, energy: Array, *, signed: bool) -> Array:
    """The error that each atom's loss would add, if the nearest stronger atom stood in for it."""
    order = xp.argsort(-energy)
    costs = xp.empty_like(energy)
    costs[order] = xp.maximum(1 - _overlap_with_earlier(xp, atoms[order], signed) ** 2, 0)
    rest = energy[order[1:]].sum() + _LEAST_GAIN**2 * energy.max()
    usual = _MOST_EXCESS * xp.minimum(energy.mean() / _MOST_EXCESS, rest / len(energy))
    return costs * energy + _LEAST_GAIN * usual


def gains(xp: Any, candidates: Array, residuals: Array, shrink: Any, *, signed: bool) -> Array:
    """How much of each residual's squared norm (columns) each candidate (rows) would remove.

    Candidate i is made from residual i. The coder takes `shrink` off a weight.
    """
    weights = candidates @ residuals.T
    weights = xp.abs(weights) if signed else xp.maximum(weights, 0)
    helped = weights**2 > _ALIGNED * dots(residuals, residuals).T
    removed = xp.maximum(weights - shrink, 0) ** 2 * helped
    own = xp.arange(len(candidates))
    removed[own, own] *= _OWN_SHARE
    return removed


def trades(backend: Backend, costs: Array, gains: Array) -> tuple[Array, Array]:
    """The cheapest atoms, and candidates that gain more, counting each residual only once."""
    costs, gains = backend.to_host(costs), backend.to_host(gains)
    totals, weakest, chosen = gains.sum(axis=1), np.argsort(costs, kind="stable"), []
    for atom in weakest[: len(totals)]:
        best = totals.argmax()
        if gains[best].sum() <= costs[atom]:  # A total that is used up keeps its rounding error.
            break
        chosen.append(best)
        served = np.flatnonzero(gains[best])
        totals -= gains[:, served].sum(axis=1)
        gains[:, served], totals[best] = 0, 0
    return backend.asarray(weakest[: len(chosen)]), backend.asarray(np.array(chosen, np.intp))
