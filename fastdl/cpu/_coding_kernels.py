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
from fastdl.cpu._blas import gemm
from fastdl.cpu._chunks import chunk_bounds
from fastdl.cpu._coding_state import (
    STATE,
    Settings,
    Slot,
    Tables,
    finish_correlations,
    update_residual,
)
from fastdl.cpu._coding_steps import CONTINUE, FULL, lars_step, pursuit_step
from fastdl.cpu._coding_tables import aligned_empty
from fastdl.cpu._indirect import call
from fastdl.cpu._jit import blas_kernel, helper, inline
from fastdl.cpu._simd import lanes, load, load_first, splat, store, total, zeros
from fastdl.cpu._simd_search import absolute, if_greater, largest, like

_BLOCK_ROWS = 64
_BLOCK_ENTRIES = 2**19
_STEPS_AN_ATOM = 200  # A guard against cycling. Two is usual.
_MOST_LENIENT = 1000


class Batch(NamedTuple):
    """Samples, and room for their codes. A chunk packs its own from its first row's place on."""

    samples: Any  # (rows, n)
    mask: Any  # (rows, n), or (rows, 0) for none
    counts: Any  # (rows,)
    distances: Any  # (rows,) residual norms
    indices: Any  # (rows · capacity,)
    values: Any  # (rows · capacity,)
    capacity: int


class Scratch(NamedTuple):
    """The arrays behind the `Slot`s of one chunk."""

    states: Any
    narrow: Any
    initial: Any
    wide: Any
    paths: Any
    supports: Any
    tables: Any
    factors: Any
    live: Any


@numba.njit(inline="always")
def _part(batch: Batch, n_chunks: int, chunk: int) -> Batch:
    start, stop = chunk_bounds(len(batch.samples), n_chunks, chunk)
    return Batch(
        batch.samples[start:stop],
        batch.mask[start:stop],
        batch.counts[start:stop],
        batch.distances[start:stop],
        batch.indices[start * batch.capacity : stop * batch.capacity],
        batch.values[start * batch.capacity : stop * batch.capacity],
        batch.capacity,
    )


@inline
def _load_sample(source: Any, observed: Any, sample: Any, mask: Any, state: Any) -> None:
    """Copy a sample, without its missing entries, and scale it by a power of two."""
    n = len(source)
    for f in range(len(observed)):
        mask[f] = observed[f]
    peak = squares = zero = zeros(sample)
    for start in range(0, len(sample), lanes(sample)):
        part = if_greater(load(mask, start), zero, load_first(source, start, n - start), zero)
        store(sample, start, part)
        peak = if_greater(absolute(part), peak, absolute(part), peak)
    bound = 125 if sample.itemsize == 4 else 1021
    state.scale = math.ldexp(1.0, min(max(-math.frexp(float(largest(peak)))[1], -bound), bound))
    for start in range(0, len(sample), lanes(sample)):
        part = load(sample, start) * splat(like(sample, state.scale))
        store(sample, start, part)
        squares += part * part
    state.error = total(squares)
    state.norm = math.sqrt(state.error)
    state.size = state.steps = state.repairs = state.n_released = 0
    state.leniency = 1


@inline
def _set_bars(alpha: float, eps: float, tables: Tables, slot: Slot) -> None:
    """Give each atom its penalty, first turning squared norms under a mask into gains."""
    bars, gains = slot.bars, slot.initial
    for start in range(0, len(bars), lanes(bars)):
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
        scratch.paths[at],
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
            finish_correlations(tables, slot)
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


@inline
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
                batch.distances[row] = update_residual(tables, slot) / slot.state.scale
                indices, values = batch.indices[filled:], batch.values[filled:]
                batch.counts[row] = _write_code(settings, tables, slot, indices, values)
                filled += batch.counts[row]
                n_inexact += slot.state.leniency > _MOST_LENIENT
    return n_inexact


@helper
def code_chunk(
    whole: Batch, settings: Settings, tables: Tables, lars: Any, n_chunks: int, chunk: int
) -> int:
    """Code one chunk. `lars` is True or None, so that only one method is compiled."""
    batch = _part(whole, n_chunks, chunk)
    dtype, h, capacity = batch.values.dtype, len(tables.ridges), batch.capacity
    block = min(len(batch.samples), max(8, min(_BLOCK_ROWS, _BLOCK_ENTRIES // h)))
    slots = 1 if len(tables.gram) else block
    width = (capacity // lanes(batch.values) + 2 | 1) * lanes(batch.values)
    scratch = Scratch(
        np.empty(block, STATE),
        aligned_empty((3, block, tables.atoms.shape[1]), dtype),
        aligned_empty((1, block, h), dtype)[0],
        aligned_empty((2, slots, h), dtype),
        aligned_empty((slots, 3, h), dtype),
        np.empty((slots, 2, capacity), np.uint32),
        aligned_empty((slots, N_ROWS, width), dtype),
        aligned_empty((2 * slots, capacity, width), dtype),
        np.empty(slots, np.uint32),
    )
    for row in range(block):
        for f in range(tables.atoms.shape[1]):
            scratch.narrow[1, row, f] = 1
    return _code_rows(batch, settings, tables, scratch, lars)


@blas_kernel
def code(
    body: int, batch: Batch, settings: Settings, tables: Tables, lars: Any, outcomes: Any
) -> None:
    """Code a batch. `body` is the address of `code_chunk`.

    outcomes: (chunks,) the number of inexact codes, or −1 where a code did not fit the capacity.
    """
    for turn in prange(len(outcomes)):
        # A thread takes a run of turns: scatter them, as neighbouring samples are alike in cost.
        chunk = np.intp(turn) * 37 % len(outcomes)
        outcomes[chunk] = call(body, (batch, settings, tables, lars, len(outcomes), chunk))


@helper
def _threshold_chunk(batch: Batch, dictionary: Any, alpha: float, positive: bool) -> None:
    (size, n), h = batch.samples.shape, len(dictionary)
    block = max(8, min(_BLOCK_ROWS, _BLOCK_ENTRIES // h))
    samples, products = (
        np.empty((block, n), dictionary.dtype),
        np.empty((block, h), dictionary.dtype),
    )
    zero, bar = like(samples, 0), like(samples, alpha)
    low = like(samples, -np.inf if positive else -alpha)
    filled = np.uintp(0)
    for first in range(0, size, block):
        count = min(block, size - first)
        for row in range(count):
            source, observed = batch.samples[first + row], batch.mask[first + row]
            for f in range(n):
                samples[row, f] = source[f]
            for f in range(len(observed)):
                samples[row, f] = source[f] if observed[f] else zero
        gemm(1.0, samples[:count], False, dictionary, True, 0.0, products[:count])
        for row in range(count):
            before = filled
            for j in range(h):
                value = products[row, j] - min(max(products[row, j], low), bar)
                batch.indices[filled], batch.values[filled] = j, value
                filled += np.uintp(value != 0)
            batch.counts[first + row] = filled - before


@blas_kernel
def threshold(batch: Batch, dictionary: Any, alpha: float, positive: bool, outcomes: Any) -> None:
    """Soft-threshold a batch whose capacity is the number of atoms. outcomes: (chunks,)."""
    for chunk in prange(len(outcomes)):
        _threshold_chunk(_part(batch, len(outcomes), chunk), dictionary, alpha, positive)


@helper
def pack(batch: Batch, n_chunks: int, indptr: Any, indices: Any, values: Any) -> None:
    """Append a batch's codes to CSR arrays. indptr: (rows + 1,), its first entry already set."""
    for row in range(len(batch.counts)):
        indptr[row + 1] = indptr[row] + batch.counts[row]
    for chunk in range(n_chunks):
        start, stop = chunk_bounds(len(batch.counts), n_chunks, chunk)
        source, target = np.uintp(start * batch.capacity), np.uintp(indptr[start])
        for i in range(np.uintp(indptr[stop] - indptr[start])):
            indices[target + i] = batch.indices[source + i]
            values[target + i] = batch.values[source + i]
