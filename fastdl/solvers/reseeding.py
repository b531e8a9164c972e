"""Finding atoms that are dead or repeat another, and new directions for them."""

from typing import Any

import numpy as np

from fastdl._protocols import Array, Backend

_BLOCK_ENTRIES = 2**22
# An atom is dead if it is used less than this share of the median.
_RARE = 0.6
# Two atoms, or two new directions, count as one above these cosines.
_SAME_ATOM = 0.8
_SAME_DIRECTION = 0.5


def overlap_with_earlier(xp: Any, rows: Array, signed: bool) -> Array:
    """Each unit row's largest cosine with one before it, in magnitude if `signed`; at least 0."""
    step = max(1, _BLOCK_ENTRIES // len(rows))
    nearest = []
    for start in range(0, len(rows), step):
        cosines = xp.tril(rows[start : start + step] @ rows[: start + step].T, start - 1)
        nearest.append((xp.abs(cosines) if signed else cosines).max(axis=1))
    return xp.concatenate(nearest)


def stale_atoms(backend: Backend, atoms: Array, usage: Array, *, signed: bool) -> Any:
    """The atoms that are hardly used, or repeat a more used one: host indices, least used first."""
    usage = backend.to_host(usage)
    order = np.argsort(-usage, kind="stable")
    overlap = overlap_with_earlier(backend.xp, atoms[backend.asarray(order)], signed)
    stale = (backend.to_host(overlap) > _SAME_ATOM) | (usage[order] <= _RARE * np.median(usage))
    return order[stale][::-1]


def new_directions(backend: Backend, residuals: Array, count: int, *, signed: bool) -> Array:
    """At most `count` unit rows, no two alike, along the largest residuals."""
    xp = backend.xp
    norms = xp.sqrt(xp.einsum("ij,ij->i", residuals, residuals))
    worst = xp.argsort(-norms)[: 4 * count]
    worst = worst[norms[worst] > 0]
    directions = residuals[worst] / norms[worst, None]
    if len(directions) == 0:
        return directions
    return directions[overlap_with_earlier(xp, directions, signed) < _SAME_DIRECTION][:count]
