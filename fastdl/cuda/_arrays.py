"""Getting arrays onto the device and off it, and the passes that every family needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastdl.cuda._errors import explained_memory
from fastdl.cuda._jit import THREADS, WARPS, blocks_for, kernel
from fastdl.cuda._runtime import cuda, cupy, cupyx, sparse
from fastdl.cuda._warps import (
    block_sum,
    lane_index,
    larger,
    thread_count,
    thread_index,
    warp_index,
    warp_max,
    warp_sum,
)

__all__ = [
    "adopt",
    "asarray",
    "free_bytes",
    "largest_magnitude",
    "scope",
    "sparse",
    "to_host",
    "xp",
]

xp = cupy
to_host = cupy.asnumpy

# The entries of a temporary table: enough to fill a GPU, and far below cuBLAS's 32-bit limit.
BLOCK_ENTRIES = 2**26
# The entries that a thread should have, to repay its share of a reduction.
_RUN = 16
# So few entries are quicker to fetch than to launch a kernel on.
_FEW = 2**14


def adopt(array: Any) -> Any:
    if hasattr(array, "is_cuda"):
        # A tensor's array interface does not name its stream. DLPack makes ours wait for it.
        return cupy.from_dlpack(array.detach())
    return array if isinstance(array, cupy.ndarray) else cupy.asarray(array)


@explained_memory()
def asarray(array: Any, dtype: Any = None) -> Any:
    if not isinstance(array, cupy.ndarray):
        # CuPy stages an upload in pinned memory that it keeps, so a large one goes directly.
        array = np.asarray(array, dtype, order="C")
        uploaded = cupy.empty(array.shape, array.dtype)
        uploaded.set(array)
        return uploaded
    current = cupy.cuda.runtime.getDevice()
    if array.device.id != current:
        raise ValueError(
            f"an array is on GPU {array.device.id}, but GPU {current} is current; make the call "
            f"inside `with cupy.cuda.Device({array.device.id}):`"
        )
    return array.astype(array.dtype if dtype is None else dtype, order="C", copy=False)


def free_bytes() -> int:
    return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


@contextmanager
def scope() -> Iterator[None]:
    # By default CuPy ignores cuSOLVER's failures.
    with explained_memory(), cupyx.errstate(linalg="raise"):
        yield


def row_blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Slices of the rows, for each of which a table of `width` columns is a modest temporary."""
    count = -(-n_rows // max(1, BLOCK_ENTRIES // width))
    step = -(-n_rows // count) if count else 1  # A short last block would leave the GPU idle.
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def scratch_blocks(blocks: int, entries: int) -> int:
    """As many of `blocks` as can each have `entries` of scratch in a modest temporary."""
    return max(1, min(blocks, BLOCK_ENTRIES // max(entries, 1)))


@kernel("real[:], real[:]")
def _largest(entries: Any, partial: Any) -> None:
    """partial: (warps,)."""
    largest = entries.dtype.type(0)
    i = thread_index()
    while i < len(entries):
        largest = larger(largest, abs(entries[i]))
        i += thread_count()
    largest = warp_max(largest)
    if lane_index() == 0:
        partial[warp_index()] = largest


@explained_memory()
def largest_magnitude(array: Any, n_jobs: int | None = 1) -> float:
    if array.size > _FEW:
        blocks = blocks_for(array.size, _RUN * THREADS)
        entries, array = array.ravel(), cupy.empty(blocks * WARPS, array.dtype)
        _largest(blocks, entries, array)
    return float(np.abs(array.get()).max(initial=0))


@kernel("real[:], float64, float64[:]", wide=True)
def _squares(entries: Any, scale: float, partial: Any) -> None:
    """partial: (warps,)."""
    total = partial.dtype.type(0)
    i = thread_index()
    while i < len(entries):
        entry = scale * partial.dtype.type(entries[i])
        total += entry * entry
        i += thread_count()
    total = warp_sum(total)
    if lane_index() == 0:
        partial[warp_index()] = total


def squared_norm(array: Any, scale: float = 1.0) -> Any:
    """``‖scale array‖²`` in float64, on the device."""
    blocks = blocks_for(array.size, _RUN * THREADS)
    partial = cupy.empty(blocks * WARPS, np.float64)
    _squares(blocks, array.ravel(), scale, partial)
    return partial.sum()


@kernel("real[:, :, :], float64[:, :]", wide=True)
def _add_up(copies: Any, total: Any) -> None:
    for entry in range(thread_index(), total.size, thread_count()):
        row, column = entry // total.shape[1], entry % total.shape[1]
        value = total[row, column]
        for copy in range(len(copies)):
            value += copies[copy, row, column]
        total[row, column] = value


def add_up(copies: Any, total: Any) -> None:
    """Add each of `copies`, whose rows may be padded, to a float64 `total`."""
    _add_up(blocks_for(total.size, THREADS), copies, total)


@kernel("real[:, :], float64[:]", wide=True)
def _column_sums(table: Any, out: Any) -> None:
    room = cuda.shared.array(WARPS, out.dtype)
    for column in range(cuda.blockIdx.x, len(out), cuda.gridDim.x):
        total, row = out.dtype.type(0), cuda.threadIdx.x
        while row < len(table):
            total += table[row, column]
            row += THREADS
        total = block_sum(total, room)
        if cuda.threadIdx.x == 0:
            out[column] = total


def column_sums(table: Any) -> Any:
    """The float64 sums down a tall table, for which CuPy takes ten times as long."""
    out = cupy.empty(table.shape[1])
    _column_sums(blocks_for(len(out), 1), table, out)
    return out
