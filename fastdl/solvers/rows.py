"""Arithmetic on the rows of a matrix, on any backend."""

import numpy as np

from fastdl._protocols import Array


def dots(left: Array, right: Array) -> Array:
    """The inner product of each pair of rows, as a column."""
    if isinstance(left, np.ndarray):
        return np.vecdot(left, right)[:, None]
    # CuPy has no vecdot, and its einsum spends longer on the subscripts than these two steps take.
    return (left * right).sum(axis=1, keepdims=True)
