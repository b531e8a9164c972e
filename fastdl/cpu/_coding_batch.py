"""The samples of one launch, and how their codes are laid out."""

from typing import Any, NamedTuple

import numpy as np

from fastdl.cpu._chunks import chunk_bounds
from fastdl.cpu._jit import helper, inline


class Batch(NamedTuple):
    """Samples, and room for their codes from ``indptr[0]`` on: `capacity` entries a row.

    A chunk packs its codes at the start of its rows' room, and notes in `indptr` where each ends.
    """

    samples: Any  # (rows, n)
    mask: Any  # (rows, n), or (0, 0) for none
    indptr: Any  # (rows + 1,)
    indices: Any
    values: Any
    capacity: int


@inline
def room(batch: Batch, row: int) -> int:
    """Where the room of a row starts."""
    return batch.indptr[0] + row * batch.capacity


@helper
def pack(indptr: Any, indices: Any, values: Any, capacity: int, n_chunks: int) -> None:
    """Close the gaps between the codes of a batch's chunks."""
    for chunk in range(1, n_chunks):
        start, stop = chunk_bounds(len(indptr) - 1, n_chunks, chunk)
        source, target = indptr[0] + start * capacity, indptr[start]
        for i in range(indptr[stop] - source if source > target else 0):
            to, since = np.uintp(target + i), np.uintp(source + i)
            indices[to], values[to] = indices[since], values[since]
        for row in range(start, stop):
            indptr[np.uintp(row + 1)] -= source - target
