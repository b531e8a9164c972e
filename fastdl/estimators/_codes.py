"""Reshaping and decoding codes where they are: on the host, on a device, or in Dask's chunks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastdl import _validation as check


def _by_chunk(function: Callable[[Any], Any], codes: Any, width: int, meta: Any) -> Any:
    rows = codes.rechunk({1: -1})
    return rows.map_blocks(function, chunks=(rows.chunks[0], (width,)), meta=meta)


def split_signs(codes: Any) -> Any:
    """CSR codes twice as wide: their positive parts, and then their negative parts."""
    n_samples, n_atoms = codes.shape
    if check.is_dask(codes):
        return _by_chunk(split_signs, codes, 2 * n_atoms, codes._meta)
    columns = codes.indices + (codes.data < 0).astype(codes.indices.dtype) * n_atoms
    split = type(codes)((abs(codes.data), columns, codes.indptr), shape=(n_samples, 2 * n_atoms))
    split.sort_indices()
    return split


def dense(codes: Any) -> Any:
    """CSR codes as a dense array."""
    if check.is_dask(codes):
        return _by_chunk(dense, codes, codes.shape[1], np.empty((0, 0), codes.dtype))
    return codes.toarray()


def decode(codes: Any, atoms: Any) -> Any:
    """``codes @ atoms``, for dense or CSR codes and NumPy atoms."""
    atoms = np.asarray(atoms, check.float_dtype(codes))
    if check.is_dask(codes):
        return _by_chunk(partial(decode, atoms=atoms), codes, atoms.shape[1], atoms[:0, :0])
    return codes @ np.asarray(atoms, like=codes.data if check.is_sparse(codes) else codes)
