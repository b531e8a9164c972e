"""The sweep over all atoms that each step makes: fresh correlations, and the best atom by them.

It is bound by reading the active atoms' rows of the Gram matrix, so all else is fused into it.
"""

from typing import Any

import numpy as np

from fastdl.cpu._active_set import WEIGHT
from fastdl.cpu._coding_state import TILE, Settings, Slot, Tables, tile_less_rows
from fastdl.cpu._jit import inline
from fastdl.cpu._simd import lanes, load, prefetch, splat, store, zeros
from fastdl.cpu._simd_search import absolute, first_best, if_greater, lane_numbers, like


@inline
def _gain_from_refit(now: Any, spanned: Any, start: int, value: Any, terms: Any) -> Any:
    """How much each atom would lower the squared residual, after a refit.

    That takes its distance from the active span. The last step took one unit vector from the
    residual, so the change in its correlation shows its part along that vector. OMP has no
    penalties, so the bars hold `spanned`, the sum of those parts' squares.
    """
    inverse_fall, least, floor = terms
    zero, one = zeros(now), splat(like(now, 1))
    part = (load(now, start) - value) * inverse_fall
    store(now, start, value)
    inside = load(spanned, start) + part * part
    store(spanned, start, inside)
    square = if_greater(value * value, least, value * value, zero)
    return if_greater(one - inside, floor, square / (one - inside), zero)


@inline
def _excess(now: Any, bars: Any, start: int, value: Any, mirror: Any) -> Any:
    """By how much each correlation, or its multiple by `mirror`, clears its bar."""
    store(now, start, value)
    return if_greater(value, value * mirror, value, value * mirror) - load(bars, start)


@inline
def _better(best: Any, where: Any, other: Any, place: Any) -> tuple[Any, Any]:
    """In each lane the greater score and its place. Ties go to the first pair."""
    return if_greater(other, best, other, best), if_greater(other, best, place, where)


@inline
def scan(settings: Settings, tables: Tables, slot: Slot, noise: float) -> tuple[int, float]:
    """Update the correlations. Returns the first best atom, and by how much it clears its bar."""
    now, bars, width = slot.correlations, slot.bars, lanes(slot.bars)
    # Plain OMP has no bars, and looks at no correlation but the best.
    bare = settings.greedy and not (settings.positive or settings.order_recursive)
    mirror = splat(like(now, 1 if settings.positive else -1))
    terms = (
        splat(like(now, 1 / slot.state.fall)),
        splat(like(now, noise * noise)),
        splat(like(now, 4 * settings.eps)),
    )
    first, k = (slot.initial, slot.state.size) if len(tables.gram) else (slot.products, 0)
    if len(tables.squares):
        for start in range(0, len(now), width):
            store(first, start, load(first, start) * load(slot.initial, start))
    weights, newest = slot.table[WEIGHT], slot.support[k - 1] if k else np.uint32(0)
    # Each sweep goes back the way that the last one came, over what is still in the first cache.
    start, stride = (len(now) - TILE * width, -TILE * width) if k & 1 else (0, TILE * width)
    best = where = zeros(now)
    at_a, lane_count = lane_numbers(now), splat(like(now, width))
    at_b = at_a + lane_count
    at_c = at_b + lane_count
    at_d = at_c + lane_count
    for _ in range(len(now) // (TILE * width)):
        a, b, c, d = tile_less_rows(first, start, tables.gram, slot.support, weights, k)
        for i in range(TILE):  # The newest atom's row is the one that no cache holds yet.
            prefetch(tables.gram, (newest, start + 3 * stride + i * width))
        if bare:
            a, b, c, d = absolute(a), absolute(b), absolute(c), absolute(d)
        elif settings.order_recursive:
            a = _gain_from_refit(now, bars, start, a, terms)
            b = _gain_from_refit(now, bars, start + width, b, terms)
            c = _gain_from_refit(now, bars, start + 2 * width, c, terms)
            d = _gain_from_refit(now, bars, start + 3 * width, d, terms)
        else:
            a = _excess(now, bars, start, a, mirror)
            b = _excess(now, bars, start + width, b, mirror)
            c = _excess(now, bars, start + 2 * width, c, mirror)
            d = _excess(now, bars, start + 3 * width, d, mirror)
        (a, left), (c, right) = _better(a, at_a, b, at_b), _better(c, at_c, d, at_d)
        top, place = _better(a, left, c, right)
        place += splat(like(now, start))
        if k & 1:
            best, where = _better(top, place, best, where)
        else:
            best, where = _better(best, where, top, place)
        start += stride
    atom, excess = first_best(now, best, where)
    if bare:
        now[atom] = first[atom]
        for i in range(k):
            now[atom] -= weights[i] * tables.gram[slot.support[i], atom]
    return atom, abs(now[atom]) if settings.order_recursive and excess > 0 else excess
