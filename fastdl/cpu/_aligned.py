"""Arrays that start on a cache line, so that no vector's load straddles two."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from fastdl.cpu._jit import helper

_LINE_BYTES = 64
# Fewer bytes lose less to split loads than finding their line would take.
_WORTH_ALIGNING = 2**12


@intrinsic
def allocate(typing: Any, shape: Any, dtype: Any) -> Any:
    """`aligned_empty` for compiled code. Unlike ``np.empty``, it leaves nothing to compile."""
    kind, sizes = types.Array(dtype.dtype, len(shape), "C"), types.UniTuple(types.intp, len(shape))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        entry, lengths = context.get_data_type(kind.dtype), cgutils.unpack_tuple(builder, args[0])
        steps = [cgutils.intp_t(context.get_abi_sizeof(entry))]
        for length in reversed(lengths):
            steps.insert(0, builder.mul(steps[0], length))
        memory = context.nrt.meminfo_alloc_aligned(builder, steps[0], _LINE_BYTES)
        data = builder.bitcast(context.nrt.meminfo_data(builder, memory), entry.as_pointer())
        array = context.make_array(kind)(context, builder)
        populate_array(array, data, lengths, steps[1:], steps[-1], memory)
        return array._getvalue()

    return kind(sizes, dtype), generate


@helper
def _bytes_to_line(room: Any) -> int:
    return -np.intp(room.ctypes.data) % _LINE_BYTES  # type: ignore[return-value]


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """In NumPy's memory, which unlike Numba's comes in huge pages if it is large."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    room = np.empty(size + _LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, room, _bytes_to_line(room))


@helper
def aligned_zeros(n_rows: int, n_columns: int, like: Any) -> Any:
    """Zeros whose rows each start on a line, widened to an odd number of lines.

    Rows a power of two apart would compete for the same few sets of the cache.
    """
    line = _LINE_BYTES // like.itemsize
    rows = allocate((n_rows, (-(-n_columns // line) | 1) * line), like.dtype)
    for i in range(rows.size):
        rows.flat[i] = 0
    return rows
