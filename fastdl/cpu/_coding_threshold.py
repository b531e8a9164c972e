"""Soft thresholding, straight into sparse rows."""

from typing import Any

import numpy as np
from numba import prange
from numba.cpython.unsafe.numbers import trailing_zeros

from fastdl.cpu._blas import gemm
from fastdl.cpu._coding_batch import Batch, block_rows, part
from fastdl.cpu._jit import blas_kernel, helper, inline
from fastdl.cpu._simd import lanes, load_first, splat, store_first
from fastdl.cpu._simd_search import if_greater, like, nonzero_lanes

# As many entries as an integer has bits.
_RUN = 64
# BLAS copies the dictionary for each block, so a block has as many rows as the cache allows.
_BLOCK_ENTRIES = 2**16


@inline
def _shrink(row: Any, low: Any, high: Any, indices: Any, values: Any) -> int:
    """Write what a row has outside the vectors `low` and `high`. Returns how many entries."""
    count = 0
    for first in range(0, len(row), _RUN):
        kept = 0
        for start in range(first, min(first + _RUN, len(row)), lanes(row)):
            part = load_first(row, start, len(row) - start)
            part -= if_greater(part, high, high, if_greater(low, part, low, part))
            store_first(row, start, part, len(row) - start)
            kept |= nonzero_lanes(part) << start - first
        while kept:
            at, j = np.uintp(count), np.uintp(first + trailing_zeros(kept))
            indices[at], values[at] = j, row[j]
            count, kept = count + 1, kept & kept - 1
    return count


@helper
def _threshold_chunk(batch: Batch, dictionary: Any, alpha: float, positive: bool) -> None:
    (size, n), h = batch.samples.shape, len(dictionary)
    block = min(size, max(block_rows(h, n), _BLOCK_ENTRIES // max(h, n)))
    seen = np.empty((block, batch.mask.shape[1]), dictionary.dtype)
    products = np.empty((block, h), dictionary.dtype)
    low, high = splat(like(seen, -np.inf if positive else -alpha)), splat(like(seen, alpha))
    filled = 0
    for first in range(0, size, block):
        samples = batch.samples[first : first + block]
        count = len(samples)
        if seen.size:
            for row in range(count):
                for f in range(n):
                    seen[row, f] = samples[row, f] if batch.mask[first + row, f] else 0
            samples = seen[:count]
        gemm(1.0, samples, False, dictionary, True, 0.0, products[:count])
        for row in range(count):
            found = _shrink(products[row], low, high, batch.indices[filled:], batch.values[filled:])
            batch.counts[first + row] = found
            filled += found


@blas_kernel
def threshold(batch: Batch, dictionary: Any, alpha: float, positive: bool, outcomes: Any) -> None:
    """Soft-threshold a batch whose capacity is the number of atoms. outcomes: (chunks,)."""
    for chunk in prange(len(outcomes)):
        _threshold_chunk(part(batch, len(outcomes), chunk), dictionary, alpha, positive)
