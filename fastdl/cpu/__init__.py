"""The CPU backend: Numba kernels that walk the samples in cache-sized blocks."""

from typing import Any

import numpy as np
from numba import prange

from fastdl.cpu._chunks import chunk_bounds, chunk_count
from fastdl.cpu._jit import helper, kernel
from fastdl.cpu._threads import single_threaded_blas as scope

__all__ = ["asarray", "largest_magnitude", "scope", "to_host", "xp"]

xp = np
to_host = np.asarray

_UNSIGNED: dict[int, Any] = {4: np.uint32, 8: np.uint64}
# One thread reads less than this in under a millisecond, which is not worth a second compilation.
SHARED_BYTES = 2**24


def asarray(array: Any, dtype: Any = None) -> Any:
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def largest_magnitude(array: Any, n_jobs: int | None = 1) -> float:
    unsigned = _UNSIGNED[array.itemsize]
    bits = array.reshape(-1).view(unsigned)
    bits.flags.writeable = False
    if bits.nbytes <= SHARED_BYTES:
        return float(unsigned(_largest_bits(bits)).view(array.dtype))
    largest = np.empty(chunk_count(len(bits), 1), unsigned)
    _largest_of_chunks(bits, largest, work=len(bits), n_jobs=n_jobs)
    return float(largest.max().view(array.dtype))


@helper
def _largest_bits(bits: Any) -> Any:
    """Without its sign, a float orders as its bits do, with NaN above infinity. bits: (size,)."""
    kind = bits.dtype.type
    largest = kind(0)
    for i in range(len(bits)):
        largest = max(largest, kind(bits[i] << 1))
    return largest >> 1


@kernel
def _largest_of_chunks(bits: Any, largest: Any) -> None:
    for chunk in prange(len(largest)):
        start, stop = chunk_bounds(len(bits), len(largest), chunk)
        largest[chunk] = _largest_bits(bits[start:stop])
