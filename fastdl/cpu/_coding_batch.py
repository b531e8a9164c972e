"""The samples of one launch, and how their codes are laid out."""

from typing import Any, NamedTuple

import numba
import numpy as np

from fastdl.cpu._chunks import chunk_bounds
from fastdl.cpu._jit import helper, inline


class Batch(NamedTuple):
    """Samples, and room for their codes. A chunk packs its own from its first row's place on."""

    samples: Any  # (rows, n)
    mask: Any  # (rows, n), or (rows, 0) for none
    counts: Any  # (rows,)
    indices: Any  # (rows · capacity,)
    values: Any  # (rows · capacity,)
    capacity: int


@numba.njit(inline="always")
def part(batch: Batch, n_chunks: int, chunk: int) -> Batch:
    start, stop = chunk_bounds(len(batch.samples), n_chunks, chunk)
    return Batch(
        batch.samples[start:stop],
        batch.mask[start:stop],
        batch.counts[start:stop],
        batch.indices[start * batch.capacity : stop * batch.capacity],
        batch.values[start * batch.capacity : stop * batch.capacity],
        batch.capacity,
    )


@inline
def block_rows(h: int, n: int) -> int:
    """Few rows spare the cache, and many repay the copy that BLAS makes of a large dictionary."""
    return max(8, min(32 if h * n <= 2**15 else 128, 2**19 // h))


@helper
def pack(batch: Batch, n_chunks: int, indptr: Any) -> None:
    """Close the gaps between the chunks' codes. indptr: (rows + 1,), its first entry given."""
    for row in range(len(batch.counts)):
        indptr[row + 1] = indptr[row] + batch.counts[row]
    for chunk in range(n_chunks):
        start, stop = chunk_bounds(len(batch.counts), n_chunks, chunk)
        source, target = np.uintp(start * batch.capacity), np.uintp(indptr[start] - indptr[0])
        for i in range(np.uintp(indptr[stop] - indptr[start] if source > target else 0)):
            batch.indices[target + i] = batch.indices[source + i]
            batch.values[target + i] = batch.values[source + i]
