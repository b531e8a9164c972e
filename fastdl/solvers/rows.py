"""Arithmetic on the rows of a matrix, on any backend."""

import numpy as np

from fastdl._protocols import Array


def dots(left: Array, right: Array) -> Array:
    """The inner product of each pair of rows, as a column."""
    if isinstance(left, np.ndarray):
        return np.einsum("ij,ij->i", left, right)[:, None]
    # CuPy's einsum spends longer on its subscripts than a GPU spends on these two steps.
    return (left * right).sum(axis=1, keepdims=True)
