"""The sweep over all atoms that each step makes: fresh correlations, and the best atom by them.

It is bound by reading the active atoms' rows of the Gram matrix, so all else is fused into it.
"""

from typing import Any

import numpy as np

from fastdl.cpu._active_set import WEIGHT
from fastdl.cpu._coding_state import TILE, Settings, Slot, Tables, tile_less_rows
from fastdl.cpu._jit import inline
from fastdl.cpu._simd import lanes, load, load_wide, prefetch, splat_wide, store
from fastdl.cpu._simd_search import absolute, fill, first_best, if_greater, lane_numbers, like


@inline
def _gain_from_refit(now: Any, spanned: Any, start: int, value: Any, terms: Any) -> Any:
    """How much each atom would lower the squared residual, after a refit.

    That takes its distance from the active span. The last step took one unit vector from the
    residual, so the change in its correlation shows its part along that vector. OMP has no
    penalties, so the bars hold `spanned`, the sum of those parts' squares.
    """
    inverse_fall, least, floor = terms
    zero, one = fill(value, 0), fill(value, 1)
    part = (load_wide(now, start, TILE) - value) * fill(value, inverse_fall)
    store(now, start, value)
    inside = load_wide(spanned, start, TILE) + part * part
    store(spanned, start, inside)
    square = if_greater(value * value, fill(value, least), value * value, zero)
    return if_greater(one - inside, fill(value, floor), square / (one - inside), zero)


@inline
def scan(
    settings: Settings, tables: Tables, slot: Slot, noise: float, barred: bool
) -> tuple[int, float]:
    """Update the correlations. Returns the first best atom, and by how much it clears its bar.

    Unless `barred`, as in `omp_step`, there are no bars.
    """
    now, bars, width = slot.correlations, slot.bars, lanes(slot.bars)
    recursive = settings.order_recursive and not barred
    bare = not (barred or recursive)  # Plain OMP looks at no correlation but the best.
    best = where = splat_wide(like(now, 0), TILE)
    mirror = fill(best, 1 if settings.positive else -1)
    terms = 1 / slot.state.fall, noise * noise, 4 * settings.eps
    first, k = (slot.initial, slot.state.size) if len(tables.gram) else (slot.products, 0)
    if len(tables.squares):
        for start in range(0, len(now), width):
            store(first, start, load(first, start) * load(slot.initial, start))
    weights, newest = slot.table[WEIGHT], slot.support[k - 1] if k else np.uint32(0)
    # Each sweep goes back the way that the last one came, over what is still in the first cache.
    start, stride = (len(now) - TILE * width, -TILE * width) if k & 1 else (0, TILE * width)
    for _ in range(len(now) // (TILE * width)):
        value = tile_less_rows(first, start, tables.gram, slot.support, weights, k)
        for i in range(TILE):  # The newest atom's row is the one that no cache holds yet.
            prefetch(tables.gram, (newest, start + 3 * stride + i * width))
        if bare:
            score = absolute(value)
        elif recursive:
            score = _gain_from_refit(now, bars, start, value, terms)
        else:
            store(now, start, value)
            score = if_greater(value, value * mirror, value, value * mirror)
            score -= load_wide(bars, start, TILE)
        here = fill(where, start)
        # In either direction, a tie goes to the earlier atom.
        where = (
            if_greater(best, score, where, here) if k & 1 else if_greater(score, best, here, where)
        )
        best = if_greater(score, best, score, best)
        start += stride
    atom, excess = first_best(best, where + lane_numbers(where), len(now))
    if bare:
        now[atom] = first[atom]
        for i in range(k):
            now[atom] -= weights[i] * tables.gram[slot.support[i], atom]
    return atom, abs(now[atom]) if recursive and excess > 0 else excess
