"""The CPU backend: Numba kernels that walk the samples in cache-sized blocks."""

from typing import Any

import numpy as np

from fastdl.cpu._jit import helper
from fastdl.cpu._threads import single_threaded_blas as scope

__all__ = ["asarray", "largest_magnitude", "scope", "to_host", "xp"]

xp = np
to_host = np.asarray

_UNSIGNED: dict[int, Any] = {4: np.uint32, 8: np.uint64}


def asarray(array: Any, dtype: Any = None) -> Any:
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def largest_magnitude(array: Any) -> float:
    unsigned = _UNSIGNED[array.itemsize]
    bits = array.reshape(-1).view(unsigned)
    bits.flags.writeable = False
    return float(unsigned(_largest_bits(bits)).view(array.dtype))


@helper
def _largest_bits(bits: Any) -> Any:
    """Without its sign, a float orders as its bits do, with NaN above infinity. bits: (size,)."""
    kind = bits.dtype.type
    largest = kind(0)
    for i in range(len(bits)):
        largest = max(largest, kind(bits[i] << 1))
    return largest >> 1
