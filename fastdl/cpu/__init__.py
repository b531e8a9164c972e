"""The CPU backend: Numba kernels that walk the samples in cache-sized blocks."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, prange, types
from numba.extending import intrinsic

from fastdl.cpu._chunks import chunk_bounds, chunk_count, read_only
from fastdl.cpu._jit import helper, kernel
from fastdl.cpu._threads import single_threaded_blas as scope

__all__ = ["asarray", "largest_magnitude", "scope", "to_host", "xp"]

xp = np
to_host = np.asarray

# One thread reads less than this in under a millisecond, which is not worth a second compilation.
SHARED_BYTES = 2**24


def asarray(array: Any, dtype: Any = None) -> Any:
    array = np.asarray(array, dtype, "C")
    return array if array.flags.aligned else array.copy()


def largest_magnitude(array: Any, n_jobs: int | None = 1) -> float:
    values = array.ravel()
    if values.nbytes > SHARED_BYTES:
        entries, values = read_only(values), np.empty(chunk_count(len(values), 1), values.dtype)
        _largest_of_chunks(entries, values, work=len(entries), n_jobs=n_jobs)
    return _compiled_largest(values.dtype)(values)


@cache
def _compiled_largest(dtype: np.dtype) -> Callable[[Any], float]:
    """`_largest` without its dispatcher, which would compile it again for writable arrays."""
    signature = (types.Array(from_dtype(dtype), 1, "C", readonly=True),)
    return _largest.compile(signature)


@intrinsic
def _reinterpret(typing: Any, value: Any) -> Any:
    """A float's bits as an unsigned integer, or the reverse."""
    name = "uint" if isinstance(value, types.Float) else "float"
    kind = getattr(types, f"{name}{value.bitwidth}")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(kind))

    return kind(value), generate


@helper
def _largest(values: Any) -> Any:
    """Without its sign, a float orders as its bits do, with NaN above infinity. values: (size,)."""
    largest = _reinterpret(values.dtype.type(0))
    for i in range(len(values)):
        largest = max(largest, _reinterpret(abs(values[i])))
    return _reinterpret(largest)


@kernel
def _largest_of_chunks(values: Any, largest: Any) -> None:
    for chunk in prange(len(largest)):
        start, stop = chunk_bounds(len(values), len(largest), chunk)
        largest[chunk] = _largest(values[start:stop])
