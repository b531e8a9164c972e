"""Driving blocks of samples through the steps of a coding method.

With a Gram matrix a sample is coded alone, while its few rows of that matrix stay in cache. Without
one, a block of samples steps together, so that their correlations are one matrix product.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from fastdl.cpu._active_set import GAIN, N_ROWS, WEIGHT, WORK
from fastdl.cpu._aligned import allocate
from fastdl.cpu._chunks import chunk_bounds
from fastdl.cpu._coding_batch import Batch, room
from fastdl.cpu._coding_state import STATE, TILE, Settings, Slot, Tables, update_residual
from fastdl.cpu._coding_steps import CONTINUE, FULL, lars_step, omp_step, signed_step
from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import inline
from fastdl.cpu._panels import ROWS, block_rows, multiply
from fastdl.cpu._references import refer
from fastdl.cpu._simd import lanes, load, load_first, splat, store, total, zeros
from fastdl.cpu._simd_search import absolute, count_greater, fill, if_greater, largest, like, root

OUTGROWN = -1
_STEPS_AN_ATOM = 200  # A guard against cycling. Two is usual.
_MOST_LENIENCY = 1000  # Beyond it, rounding error may have left a code well short of the best.


class Coding(NamedTuple):
    """A batch to code by steps."""

    batch: Batch
    settings: Settings
    tables: Tables
    # True or None, to choose the step. Numba compiles only the live branch of a test for None.
    lars: Any
    signed: Any


class Scratch(NamedTuple):
    """The arrays behind the `Slot`s of one chunk."""

    states: Any
    narrow: Any
    initial: Any
    wide: Any
    supports: Any
    tables: Any
    factors: Any
    live: Any


@inline
def _load_sample(batch: Batch, row: int, sample: Any, mask: Any, state: Any) -> None:
    """Copy a sample, without its missing entries, and scale it by a power of two."""
    n = batch.samples.shape[1]
    for f in range(batch.mask.shape[1]):
        mask[f] = batch.mask[row, f]
    peak = squares = zero = zeros(sample)
    for start in range(0, n, lanes(sample)):
        piece = load_first(batch.samples, (row, start), n - start)
        piece = if_greater(load(mask, start), zero, piece, zero)
        store(sample, start, piece)
        peak = if_greater(absolute(piece), peak, absolute(piece), peak)
    bound = 125 if sample.itemsize == 4 else 1021
    # On the bits, as calls to frexp and ldexp would be a good part of a short code's time.
    exponent: Any = (np.float64(largest(peak)).view(np.int64) >> 52) - 1022
    state.scale = np.int64(1023 - min(max(exponent, -bound), bound) << 52).view(np.float64)
    for start in range(0, n, lanes(sample)):
        piece = load(sample, start) * splat(like(sample, state.scale))
        store(sample, start, piece)
        squares += piece * piece
    state.error = total(squares)
    state.norm = math.sqrt(state.error)
    state.size = state.steps = state.repairs = state.n_released = 0
    state.leniency, state.fall = 1, np.inf


@inline
def _set_gains(eps: float, tables: Tables, slot: Slot) -> None:
    """Turn the atoms' squared norms under a mask into gains."""
    gains, zero = slot.initial, zeros(slot.initial)
    for start in range(0, len(gains), lanes(gains)):
        square = load(gains, start) + load(tables.ridges, start)
        gain = fill(zero, 1) / root(square)
        store(gains, start, if_greater(square, fill(zero, 16 * eps * eps), gain, zero))


@inline
def _set_bars(alpha: float, tables: Tables, slot: Slot) -> None:
    """Give each atom its penalty."""
    for start in range(0, len(slot.bars), lanes(slot.bars)):
        bars = splat(like(slot.bars, alpha)) * load(tables.inverse_norms, start)
        store(slot.bars, start, bars * load(slot.initial, start) if len(tables.squares) else bars)
        store(slot.correlations, start, zeros(slot.bars))


@inline
def _write_code(settings: Settings, tables: Tables, slot: Slot, indices: Any, values: Any) -> int:
    """Write the weights in the caller's units, by ascending atom. Returns how many."""
    table, k = slot.table, slot.state.size
    negligible, unscale = settings.eps * slot.state.norm, 1 / slot.state.scale
    store(table, (WORK, k), splat(like(table, np.inf)))
    for i in range(k):
        value = table[WEIGHT, i] * table[GAIN, i] * unscale * tables.inverse_norms[slot.support[i]]
        kept = abs(table[WEIGHT, i]) > negligible and like(table, value) != 0
        table[WEIGHT, i], table[WORK, i] = value, slot.support[i] if kept else np.inf
    count = 0
    for i in range(k):
        if table[WORK, i] < np.inf:
            atom, before = splat(table[WORK, i]), 0
            for start in range(0, k, lanes(table)):
                before += count_greater(atom, load(table, (WORK, start)))
            rank = np.uintp(before)
            indices[rank], values[rank] = slot.support[i], table[WEIGHT, i]
            count += 1
    return count


@inline
def _views(scratch: Scratch, row: int, at: int, place: int) -> tuple[Any, ...]:
    return (
        scratch.narrow[0, row],
        scratch.narrow[1, row],
        scratch.narrow[2, place],
        scratch.initial[row],
        scratch.wide[0, place],
        scratch.wide[1, at],
        scratch.wide[2, at],
        scratch.wide[3, at],
        scratch.supports[at, 0],
        scratch.supports[at, 1],
        scratch.tables[at],
        scratch.factors[2 * at : 2 * at + 2],
    )


@numba.njit(inline="always")
def _slot(scratch: Scratch, row: int, at: int, place: int) -> Slot:
    """A block's `row`, held in slot `at`, which is at `place` among the live slots."""
    return refer(Slot(scratch.states[row], *_views(scratch, row, at, place)))


@inline
def _solve_group(
    settings: Settings,
    tables: Tables,
    scratch: Scratch,
    first: int,
    count: int,
    lars: Any,
    signed: Any,
) -> bool:
    """Step `count` rows of a block to their codes. Returns False if one needs more capacity."""
    live, n_live, n = scratch.live, 0, tables.panels.shape[1]
    barred = lars is not None or signed is not None or settings.order_recursive
    for at in range(count):
        slot = _slot(scratch, first + at, at, 0)
        if slot.state.norm > settings.radius * slot.state.scale:
            if len(tables.squares):
                _set_gains(settings.eps, tables, slot)
            if barred:  # LARS scales the bars by its own level.
                _set_bars(settings.alpha * slot.state.scale if lars is None else 1.0, tables, slot)
            live[n_live] = at
            n_live += 1
    while n_live:
        if not len(tables.gram):
            for place in range(n_live):
                at = live[place]
                update_residual(tables, _slot(scratch, first + at, at, place))
            multiply(scratch.narrow[2], n_live, tables.panels, len(tables.atoms), scratch.wide[0])
        n_stepped, n_live = n_live, 0
        for place in range(n_stepped):
            at = live[place]
            slot = _slot(scratch, first + at, at, place)
            if lars is not None:
                status = lars_step(settings, tables, slot)
            elif signed is not None:
                status = signed_step(settings, tables, slot)
            else:
                status = omp_step(settings, tables, slot)
            slot.state.steps += 1
            if status == FULL:
                return False
            if slot.state.steps > _STEPS_AN_ATOM * (slot.state.size + n):
                slot.state.leniency = np.inf
            elif status == CONTINUE:
                live[n_live] = at
                n_live += 1
    return True


@inline
def _code_rows(job: Coding, start: int, stop: int, arrays: Scratch) -> int:
    batch, settings, tables = refer(job.batch), refer(job.settings), refer(job.tables)
    scratch, narrow, masked = refer(arrays), arrays.narrow, len(tables.squares) > 0
    for row in range(len(scratch.states)):
        for f in range(0, narrow.shape[2], lanes(narrow)):
            store(narrow, (0, row, f), zeros(narrow))
            store(narrow, (1, row, f), splat(like(narrow, 1)))
    n_inexact, filled = 0, room(batch, start)
    for block in range(start, stop, len(scratch.states)):
        size = min(len(scratch.states), stop - block)
        for row in range(size):
            _load_sample(batch, block + row, narrow[0, row], narrow[1, row], scratch.states[row])
        if masked or len(tables.gram):
            panels = tables.squares if masked else tables.panels
            multiply(narrow[np.intp(masked)], size, panels, len(tables.atoms), scratch.initial)
        for first in range(0, size, len(scratch.live)):
            count = min(len(scratch.live), size - first)
            if not _solve_group(settings, tables, scratch, first, count, job.lars, job.signed):
                return OUTGROWN
            for at in range(count):
                slot, row = _slot(scratch, first + at, at, 0), block + first + at
                if filled + slot.state.size > room(batch, min(row + 2, stop)):
                    return OUTGROWN
                n_inexact += slot.state.leniency > _MOST_LENIENCY
                indices, values = batch.indices[filled:], batch.values[filled:]
                filled += _write_code(settings, tables, slot, indices, values)
                batch.indptr[row + 1] = filled
    return n_inexact


@Chunked
def code(job: Coding, n_chunks: int, chunk: int) -> int:
    """Code a chunk. Returns how many codes are inexact, or `OUTGROWN`."""
    batch, tables = job.batch, job.tables
    start, stop = chunk_bounds(len(batch.samples), n_chunks, chunk)
    dtype, h, vector = batch.values.dtype, len(tables.ridges), lanes(batch.values)
    slots = block = min(block_rows(h, tables.panels.shape[1]), stop - start)
    capacity = batch.capacity
    if len(tables.gram):
        # A step on one tile of atoms mostly waits for its own results, so several should overlap.
        slots = min(block, ROWS) if h == TILE * vector else 1
    while True:
        width = (capacity // vector + 2 | 1) * vector
        scratch = Scratch(
            allocate((block,), STATE),
            allocate((3, block, tables.atoms.shape[1]), dtype),
            allocate((block, h), dtype),
            allocate((4, slots, h), dtype),
            allocate((slots, 2, capacity), np.uint32),
            allocate((slots, N_ROWS, width), dtype),
            allocate((2 * slots, capacity, width), dtype),
            allocate((slots,), np.intp),
        )
        outcome = _code_rows(job, start, stop, scratch)
        # A rare long code fits in the room that others leave, so only its own chunk starts again.
        if outcome != OUTGROWN or capacity > batch.capacity:
            return outcome
        capacity *= 2
