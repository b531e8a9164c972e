"""Soft thresholding, straight into sparse rows."""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from fastdl.cpu._aligned import allocate
from fastdl.cpu._chunks import chunk_bounds
from fastdl.cpu._coding_batch import Batch, room
from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import inline
from fastdl.cpu._panels import block_rows, lay_out, multiply, panel_shape
from fastdl.cpu._references import refer
from fastdl.cpu._simd import lanes, load, splat, store
from fastdl.cpu._simd_search import if_greater, like, nonzero_lanes

# As many entries as an integer has bits.
_RUN = 64


class Shrinking(NamedTuple):
    """A batch whose capacity is the number of atoms, and the range of products that become zero."""

    batch: Batch
    atoms: Any
    panels: Any  # Or none, and each is made as it is needed.
    low: float
    high: float


@inline
def _shrink(job: Shrinking, batch: Batch, row: Any, filled: int) -> int:
    """Write a row's code from entry `filled` on. Returns where it ends."""
    low, high = splat(like(row, job.low)), splat(like(row, job.high))
    for first in range(0, len(row), _RUN):
        kept = 0
        for start in range(first, min(first + _RUN, len(row)), lanes(row)):
            part = load(row, start)
            part -= if_greater(part, high, high, if_greater(low, part, low, part))
            store(row, start, part)
            kept |= nonzero_lanes(part) << start - first
        while kept:
            at, j = np.uintp(filled), np.uintp(first + trailing_zeros(kept))
            batch.indices[at], batch.values[at] = j, row[j]
            filled, kept = filled + 1, kept & kept - 1
    return filled


@inline
def _threshold_rows(
    job: Shrinking, start: int, stop: int, seen: Any, panel: Any, products: Any
) -> None:
    batch, width = refer(job.batch), panel.shape[2]
    filled = room(batch, start)
    for first in range(start, stop, len(products)):
        samples, count = batch.samples[first:], min(len(products), stop - first)
        if len(batch.mask):
            for row in range(count):
                for f in range(seen.shape[1]):
                    seen[row, f] = samples[row, f] if batch.mask[first + row, f] else 0
            samples = seen
        for p in range(products.shape[1] // width):
            if not len(job.panels):
                lay_out(job.atoms[p * width :], panel)
            part = job.panels[p : p + 1] if len(job.panels) else panel
            multiply(samples, count, part, len(job.atoms) - p * width, products[:, p * width :])
        for row in range(count):
            batch.indptr[first + row + 1] = filled = _shrink(job, batch, products[row], filled)


@Chunked
def threshold(job: Shrinking, n_chunks: int, chunk: int) -> int:
    batch, atoms = job.batch, job.atoms
    start, stop = chunk_bounds(len(batch.samples), n_chunks, chunk)
    count, n, width = panel_shape(atoms, *atoms.shape)
    block = min(block_rows(*atoms.shape), stop - start) if len(job.panels) else stop - start
    seen = allocate((block, batch.mask.shape[1]), atoms.dtype)
    panel = allocate((1, n, width), atoms.dtype)
    _threshold_rows(job, start, stop, seen, panel, allocate((block, count * width), atoms.dtype))
    return 0
