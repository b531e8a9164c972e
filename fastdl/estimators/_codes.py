"""Reshaping and decoding codes where they are: on the host, on a device, or in Dask's chunks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastdl import _validation as check

_BLOCK_ENTRIES = 2**23


def _by_chunk(function: Callable[[Any], Any], codes: Any, width: int, meta: Any) -> Any:
    rows = codes.rechunk({1: -1})
    return rows.map_blocks(function, chunks=(rows.chunks[0], (width,)), meta=meta)


def _blocks(codes: Any) -> list[slice]:
    """Runs of rows, each short enough for Ctrl-C to wait for. A device needs only one."""
    n_samples, n_atoms = codes.shape
    step = _BLOCK_ENTRIES // n_atoms + 1 if type(codes.data) is np.ndarray else n_samples
    return [slice(start, min(start + step, n_samples)) for start in range(0, n_samples, step)]


def split_signs(codes: Any) -> Any:
    """CSR codes twice as wide: their positive parts, and then their negative parts."""
    n_samples, n_atoms = codes.shape
    if check.is_dask(codes):
        return _by_chunk(split_signs, codes, 2 * n_atoms, codes._meta)
    sizes, columns = np.empty_like(codes.data), np.empty_like(codes.indices)
    for rows in _blocks(codes):
        ends = codes.indptr[rows.start : rows.stop + 1]
        span = slice(int(ends[0]), int(ends[-1]))
        moved = codes.indices[span] + (codes.data[span] < 0).astype(columns.dtype) * n_atoms
        arrays = abs(codes.data[span]), moved, ends - span.start
        part = type(codes)(arrays, shape=(len(ends) - 1, 2 * n_atoms))
        part.sort_indices()
        sizes[span], columns[span] = part.data, part.indices
    return type(codes)((sizes, columns, codes.indptr), shape=(n_samples, 2 * n_atoms))


def dense(codes: Any) -> Any:
    """CSR codes as a dense array."""
    n_samples, n_atoms = codes.shape
    if check.is_dask(codes):
        return _by_chunk(dense, codes, n_atoms, np.empty((0, 0), codes.dtype))
    if n_samples * n_atoms <= _BLOCK_ENTRIES or type(codes.data) is not np.ndarray:
        return codes.toarray()
    table = np.zeros(codes.shape, codes.dtype)
    for rows in _blocks(codes):
        ends = codes.indptr[rows.start : rows.stop + 1]
        starts = np.arange(rows.start, rows.stop) * n_atoms
        span = slice(ends[0], ends[-1])
        table.put(starts.repeat(np.diff(ends)) + codes.indices[span], codes.data[span])
    return table


def decode(codes: Any, atoms: Any) -> Any:
    """``codes @ atoms``, for dense or CSR codes and NumPy atoms."""
    atoms = np.asarray(atoms, check.float_dtype(codes))
    if check.is_dask(codes):
        return _by_chunk(partial(decode, atoms=atoms), codes, atoms.shape[1], atoms[:0, :0])
    return codes @ np.asarray(atoms, like=codes.data if check.is_sparse(codes) else codes)
