"""Soft thresholding, straight into sparse rows."""

from typing import Any

import numpy as np
from numba import prange

from fastdl.cpu._blas import gemm
from fastdl.cpu._coding_batch import Batch, block_rows, part
from fastdl.cpu._jit import blas_kernel, helper
from fastdl.cpu._simd_search import like


@helper
def _threshold_chunk(batch: Batch, dictionary: Any, alpha: float, positive: bool) -> None:
    (size, n), h = batch.samples.shape, len(dictionary)
    block = block_rows(h, n)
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
        _threshold_chunk(part(batch, len(outcomes), chunk), dictionary, alpha, positive)
