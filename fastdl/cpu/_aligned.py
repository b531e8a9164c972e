"""Arrays that start on a cache line, so that no vector's load straddles two."""

from typing import Any

import numpy as np

from fastdl.cpu._jit import helper

_LINE_BYTES = 64


@helper
def aligned_empty(shape: tuple[int, int, int], dtype: Any) -> Any:
    size = shape[0] * shape[1] * shape[2]
    flat = np.empty(size + _LINE_BYTES, dtype)
    skip = -np.intp(flat.ctypes.data) % _LINE_BYTES // flat.itemsize
    return flat[skip : skip + size].reshape(shape)


@helper
def aligned_zeros(n_rows: int, n_columns: int, like: Any) -> Any:
    """Zeros whose rows each start on a line, widened to an odd number of lines.

    Rows a power of two apart would compete for the same few sets of the cache.
    """
    line = _LINE_BYTES // like.itemsize
    rows = aligned_empty((1, n_rows, (-(-n_columns // line) | 1) * line), like.dtype)[0]
    for i in range(n_rows):
        for j in range(rows.shape[1]):
            rows[i, j] = 0
    return rows
