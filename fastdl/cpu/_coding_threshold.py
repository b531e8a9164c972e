"""Soft thresholding, straight into sparse rows."""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from fastdl.cpu._aligned import allocate
from fastdl.cpu._chunks import chunk_bounds
from fastdl.cpu._coding_batch import Batch, room
from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import inline
from fastdl.cpu._panels import ROWS, block_rows, lay_out, multiply, panel_shape
from fastdl.cpu._references import refer
from fastdl.cpu._simd import lanes, load, splat, store
from fastdl.cpu._simd_search import if_greater, like, nonzero_lanes

# As many entries as an integer has bits.
_RUN = 64
# The atoms whose products with a panel of samples are made at once.
_ATOMS = 5 * ROWS


class Shrinking(NamedTuple):
    """A batch whose capacity is the number of atoms, and the range of products that become zero."""

    batch: Batch
    atoms: Any
    panels: Any  # Or none, if it is quicker to lay out the samples than the atoms.
    low: float
    high: float


@inline
def _shrink(job: Shrinking, products: Any, first: int, stop: int) -> int:
    """Shrink at most `_RUN` products in place. Returns a bit for each that is left."""
    low, high, kept = splat(like(products, job.low)), splat(like(products, job.high)), 0
    for start in range(first, stop, lanes(products)):
        part = load(products, start)
        part -= if_greater(part, high, high, if_greater(low, part, low, part))
        store(products, start, part)
        kept |= nonzero_lanes(part) << start - first
    return kept


@inline
def _by_atom_panels(job: Shrinking, batch: Batch, samples: Any, products: Any, ends: Any) -> None:
    """Code the samples from entry ``ends[0]`` on, and put where each code stops in the others."""
    multiply(samples, len(samples), job.panels, len(job.atoms), products)
    filled, width = ends[0], products.shape[1]
    for row in range(len(samples)):
        for first in range(0, width, _RUN):
            kept = _shrink(job, products[row], first, min(first + _RUN, width))
            while kept:
                at, j = np.uintp(filled), np.uintp(first + trailing_zeros(kept))
                batch.indices[at], batch.values[at] = j, products[row, j]
                filled, kept = filled + 1, kept & kept - 1
        ends[row + 1] = filled


@inline
def _by_sample_panel(job: Shrinking, batch: Batch, panel: Any, products: Any, ends: Any) -> None:
    """The same, for samples in a `panel`. Each code grows in its own room, and they close up."""
    h, count, filled = len(job.atoms), len(ends) - 1, ends[0]
    for row in range(count):
        ends[row + 1] = ends[0] + row * h
    for first in range(0, h, _ATOMS):
        multiply(job.atoms[first:], min(_ATOMS, h - first), panel, count, products)
        for i in range(min(_ATOMS, h - first)):
            kept = _shrink(job, products[i], 0, count)
            while kept:
                lane = np.uintp(trailing_zeros(kept))
                at = np.uintp(ends[1:][lane])
                batch.indices[at], batch.values[at] = first + i, products[i, lane]
                ends[1:][lane] += 1
                kept &= kept - 1
    for row in range(count):
        for entry in range(ends[0] + row * h, ends[row + 1]):
            to, since = np.uintp(filled), np.uintp(entry)
            batch.indices[to], batch.values[to] = batch.indices[since], batch.values[since]
            filled += 1
        ends[row + 1] = filled


@inline
def _threshold_rows(
    job: Shrinking, start: int, stop: int, seen: Any, panel: Any, products: Any, ends: Any
) -> None:
    batch = refer(job.batch)
    ends[0] = room(batch, start)
    for first in range(start, stop, len(seen)):
        count = min(len(seen), stop - first)
        samples = batch.samples[first : first + count]
        if len(batch.mask):
            for row in range(count):
                for f in range(seen.shape[1]):
                    seen[row, f] = samples[row, f] if batch.mask[first + row, f] else 0
            samples = seen[:count]
        if len(job.panels):
            _by_atom_panels(job, batch, samples, products, ends)
        else:
            lay_out(samples, panel)
            _by_sample_panel(job, batch, panel, products, ends[: count + 1])
        for row in range(1, count + 1):
            batch.indptr[first + row] = ends[row]
        ends[0] = ends[count]


@Chunked
def threshold(job: Shrinking, n_chunks: int, chunk: int) -> int:
    batch, atoms = job.batch, job.atoms
    start, stop = chunk_bounds(len(batch.samples), n_chunks, chunk)
    count, n, width = panel_shape(atoms, *atoms.shape)
    block = block_rows(*atoms.shape) if len(job.panels) else width
    shape = (block, count * width) if len(job.panels) else (_ATOMS, width)
    seen = allocate((block, batch.mask.shape[1]), atoms.dtype)
    panel, products = allocate((1, n, width), atoms.dtype), allocate(shape, atoms.dtype)
    _threshold_rows(job, start, stop, seen, panel, products, allocate((block + 1,), np.intp))
    return 0
