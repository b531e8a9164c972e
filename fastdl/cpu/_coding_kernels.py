"""Driving blocks of samples through the steps of a coding method.

With a Gram matrix a sample is coded alone, while its few rows of that matrix stay in cache. Without
one, a block of samples steps together, so that their correlations are one matrix product.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import prange

from fastdl.cpu._active_set import GAIN, N_ROWS, WEIGHT, WORK
from fastdl.cpu._aligned import aligned_empty
from fastdl.cpu._blas import gemm
from fastdl.cpu._coding_batch import Batch, block_rows, part
from fastdl.cpu._coding_state import (
    STATE,
    Settings,
    Slot,
    Tables,
    update_residual,
)
from fastdl.cpu._coding_steps import CONTINUE, FULL, is_inexact, lars_step, pursuit_step
from fastdl.cpu._indirect import address_of, call
from fastdl.cpu._jit import addressed, blas_kernel, helper, inline
from fastdl.cpu._simd import lanes, load, load_first, splat, store, total, zeros
from fastdl.cpu._simd_search import absolute, if_greater, largest, like

_STEPS_AN_ATOM = 200  # A guard against cycling. Two is usual.

_bodies: dict[Any, tuple[int, int]] = {}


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
def _load_sample(source: Any, observed: Any, sample: Any, mask: Any, state: Any) -> None:
    """Copy a sample, without its missing entries, and scale it by a power of two."""
    n = len(source)
    for f in range(len(observed)):
        mask[f] = observed[f]
    peak = squares = zero = zeros(sample)
    for start in range(0, len(sample), lanes(sample)):
        piece = if_greater(load(mask, start), zero, load_first(source, start, n - start), zero)
        store(sample, start, piece)
        peak = if_greater(absolute(piece), peak, absolute(piece), peak)
    bound = 125 if sample.itemsize == 4 else 1021
    # On the bits, as calls to frexp and ldexp would be a good part of a short code's time.
    exponent: Any = (np.float64(largest(peak)).view(np.int64) >> 52) - 1022
    state.scale = np.int64(1023 - min(max(exponent, -bound), bound) << 52).view(np.float64)
    for start in range(0, len(sample), lanes(sample)):
        piece = load(sample, start) * splat(like(sample, state.scale))
        store(sample, start, piece)
        squares += piece * piece
    state.error = total(squares)
    state.norm = math.sqrt(state.error)
    state.size = state.steps = state.repairs = state.n_released = 0
    state.leniency, state.fall = 1, np.inf


@inline
def _set_bars(alpha: float, eps: float, tables: Tables, slot: Slot) -> None:
    """Give each atom its penalty, first turning squared norms under a mask into gains."""
    bars, gains = slot.bars, slot.initial
    for start in range(0, len(bars), lanes(bars)):
        store(slot.correlations, start, zeros(bars))
        store(bars, start, splat(like(bars, alpha)) * load(tables.inverse_norms, start))
    if len(tables.squares):
        zero, one, unseen = like(bars, 0), like(bars, 1), like(bars, (4 * eps) ** 2)
        for j in range(len(bars)):
            square = gains[j] + tables.ridges[j]
            gains[j] = one / math.sqrt(square) if square > unseen else zero
            bars[j] *= gains[j]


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
            atom, one, zero = splat(table[WORK, i]), splat(like(table, 1)), zeros(table)
            before = zero
            for start in range(0, k, lanes(table)):
                before += if_greater(atom, load(table, (WORK, start)), one, zero)
            rank = np.uintp(total(before))
            indices[rank], values[rank] = slot.support[i], table[WEIGHT, i]
            count += 1
    return count


@numba.njit(inline="always")
def _slot(scratch: Scratch, row: int, at: int, place: int) -> Slot:
    """The views of a block's `row`, held in slot `at`, which is at `place` among the live slots."""
    return Slot(
        scratch.states[row],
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
def _solve_group(
    settings: Settings, tables: Tables, scratch: Scratch, first: int, count: int, lars: Any
) -> bool:
    """Step `count` rows of a block to their codes. Returns False if one needs more capacity."""
    live, n_live, n = scratch.live, 0, len(tables.transposed)
    for at in range(count):
        slot = _slot(scratch, first + at, at, 0)
        if slot.state.norm > settings.radius * slot.state.scale:
            # LARS scales the bars by its own level.
            alpha = settings.alpha * slot.state.scale if lars is None else 1.0
            _set_bars(alpha, settings.eps, tables, slot)
            live[n_live] = at
            n_live += 1
    while n_live:
        if not len(tables.gram):
            for place in range(n_live):
                update_residual(tables, _slot(scratch, first + live[place], live[place], place))
            residuals, products = scratch.narrow[2, :n_live, :n], scratch.wide[0, :n_live]
            gemm(1.0, residuals, False, tables.transposed, False, 0.0, products)
        n_stepped, n_live = n_live, 0
        for place in range(n_stepped):
            slot = _slot(scratch, first + live[place], live[place], place)
            if lars is None:
                status = pursuit_step(settings, tables, slot)
            else:
                status = lars_step(settings, tables, slot)
            slot.state.steps += 1
            if status == FULL:
                return False
            if slot.state.steps > _STEPS_AN_ATOM * (slot.state.size + n):
                slot.state.leniency = np.inf
            elif status == CONTINUE:
                live[n_live] = live[place]
                n_live += 1
    return True


@addressed
def _code_rows(
    batch: Batch, settings: Settings, tables: Tables, scratch: Scratch, lars: Any
) -> int:
    states, narrow, masked = scratch.states, scratch.narrow, len(tables.squares) > 0
    n_inexact = filled = 0
    for block in range(0, len(batch.samples), len(states)):
        size = min(len(states), len(batch.samples) - block)
        for row in range(size):
            source, observed = batch.samples[block + row], batch.mask[block + row]
            _load_sample(source, observed, narrow[0, row], narrow[1, row], states[row])
        if masked or len(tables.gram):
            left = narrow[np.intp(masked), :size, : len(tables.transposed)]
            right = tables.squares if masked else tables.transposed
            gemm(1.0, left, False, right, False, 0.0, scratch.initial[:size])
        for first in range(0, size, len(scratch.live)):
            count = min(len(scratch.live), size - first)
            if not _solve_group(settings, tables, scratch, first, count, lars):
                return -1
            for at in range(count):
                slot, row = _slot(scratch, first + at, at, 0), block + first + at
                if filled + slot.state.size > min(row + 2, len(batch.samples)) * batch.capacity:
                    return -1
                n_inexact += is_inexact(settings, slot)
                indices, values = batch.indices[filled:], batch.values[filled:]
                batch.counts[row] = _write_code(settings, tables, slot, indices, values)
                filled += batch.counts[row]
    return n_inexact


@helper
def _allocate(batch: Batch, tables: Tables, capacity: int) -> Scratch:
    dtype, h = batch.values.dtype, len(tables.ridges)
    block = min(len(batch.samples), block_rows(h, len(tables.transposed)))
    slots = 1 if len(tables.gram) else block
    width = (capacity // lanes(batch.values) + 2 | 1) * lanes(batch.values)
    scratch = Scratch(
        np.empty(block, STATE),
        aligned_empty((3, block, tables.atoms.shape[1]), dtype),
        aligned_empty((1, block, h), dtype)[0],
        aligned_empty((4, slots, h), dtype),
        np.empty((slots, 2, capacity), np.uint32),
        aligned_empty((slots, N_ROWS, width), dtype),
        aligned_empty((2 * slots, capacity, width), dtype),
        np.empty(slots, np.uint32),
    )
    for row in range(block):
        for f in range(tables.atoms.shape[1]):
            scratch.narrow[1, row, f] = 1
    return scratch


@helper
def _code_chunk(
    rows: int,
    whole: Batch,
    settings: Settings,
    tables: Tables,
    lars: Any,
    n_chunks: int,
    chunk: int,
) -> int:
    batch = part(whole, n_chunks, chunk)
    # A rare long code fits in the room that the others leave, so only its own chunk starts again.
    for capacity in (batch.capacity, 2 * batch.capacity):
        outcome = call(rows, (batch, settings, tables, _allocate(batch, tables, capacity), lars))
        if outcome != -1:
            break
    return outcome


@blas_kernel
def _code(
    bodies: tuple[int, int],
    batch: Batch,
    settings: Settings,
    tables: Tables,
    lars: Any,
    outcomes: Any,
) -> None:
    for turn in prange(len(outcomes)):
        # A thread takes a run of turns: scatter them, as neighbouring samples are alike in cost.
        chunk = np.intp(turn) * 37 % len(outcomes)
        arguments = bodies[1], batch, settings, tables, lars, len(outcomes), chunk
        outcomes[chunk] = call(bodies[0], arguments)


def code(
    batch: Batch, settings: Settings, tables: Tables, lars: bool, outcomes: Any, **options: Any
) -> None:
    """Code a batch by LARS or by pursuit.

    outcomes: (chunks,) the number of inexact codes, or −1 where the codes did not fit the capacity.
    """
    method = lars or None  # Numba compiles only the live branch of a test for None.
    key, shared = (batch.values.dtype, lars), (settings, tables, method)
    if key not in _bodies:
        rows = address_of(_code_rows, batch, settings, tables, _allocate(batch, tables, 1), method)
        _bodies[key] = address_of(_code_chunk, rows, batch, *shared, 0, 0), rows
    _code(_bodies[key], batch, *shared, outcomes, **options)
