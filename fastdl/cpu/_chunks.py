"""Dividing the samples among launches and threads, in a way that the thread count cannot change."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import PARALLEL_WORK, inline

# Ctrl-C waits for a kernel, so one launch does at most this many multiply-adds.
_LAUNCH_WORK = 4e9
_MAX_CHUNKS = 64
_MAX_PARTIAL_SIZE = 2**23


def read_only(array: Any) -> Any:
    """A read-only view. Writable and read-only inputs would otherwise each compile a kernel."""
    view = array.view()
    view.setflags(False)  # Three times as fast as naming the flag.
    return view


def launches(n_rows: int, row_work: float) -> list[slice]:
    """Even slices of the rows, each short enough for one launch."""
    if n_rows * row_work < _LAUNCH_WORK:
        return [slice(0, n_rows)]
    count = max(1, min(int(n_rows * row_work / _LAUNCH_WORK) + 1, n_rows // 256))
    return [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]


def chunk_count(n_rows: int, row_work: float, sum_size: int = 1) -> int:
    """How many chunks to cut rows into, when each chunk keeps a sum of `sum_size` numbers.

    A power of two, so that threads get even shares, and few enough that the sums stay cheap.
    """
    work = n_rows * row_work
    if work < PARALLEL_WORK:
        return 1
    worthwhile = work / max(2 * PARALLEL_WORK, 1000 * sum_size)
    count = min(worthwhile, _MAX_CHUNKS, _MAX_PARTIAL_SIZE / sum_size)
    count = min(max(count, 2), max(n_rows, 1))
    return 1 << (int(count).bit_length() - 1)


@inline
def chunk_bounds(n_rows: int, n_chunks: int, chunk: int) -> tuple[int, int]:
    """The first row of a chunk, and the row past its last."""
    index = np.intp(chunk)  # A prange index is unsigned, which would turn the sums into floats.
    return n_rows * index // n_chunks, n_rows * (index + 1) // n_chunks  # type: ignore[return-value]


def add_up(sums: Any) -> Any:
    """The total of the chunks' sums, which may be a view of them."""
    return np.add.reduce(sums) if len(sums) > 1 else sums[0]


class Pass(NamedTuple):
    """The samples of one launch, a kernel's own arguments, and each chunk's sums to add to."""

    samples: Any
    args: Any
    sums: Any


def sum_over(
    kernel: Chunked,
    kind: Hashable,
    samples: Any,
    args: tuple[Any, ...],
    shape: tuple[int, ...],
    row_work: float,
    n_jobs: int | None,
) -> Any:
    """Run a kernel whose job is a `Pass`, and total its sums: float64, of the given shape."""
    if len(samples) * row_work < PARALLEL_WORK:  # Dividing it up would take as long.
        sums = np.zeros((1, *shape))
        kernel(Pass(samples, args, sums), kind, 1, n_jobs)
        return sums[0]
    parts = launches(len(samples), row_work)
    n_chunks = chunk_count(parts[0].stop, row_work, math.prod(shape))
    sums = np.zeros((n_chunks, *shape))
    for rows in parts:
        kernel(Pass(samples[rows], args, sums), kind, n_chunks, n_jobs)
    return add_up(sums)
