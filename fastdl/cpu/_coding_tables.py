"""Preparing a dictionary for the coding kernels."""

import math
from typing import Any

import numpy as np
from numba import prange

from fastdl.cpu._aligned import aligned_empty
from fastdl.cpu._blas import gemm
from fastdl.cpu._chunks import chunk_bounds, chunk_count, read_only
from fastdl.cpu._coding_state import TILE, Tables
from fastdl.cpu._jit import blas_kernel, helper
from fastdl.cpu._simd import VECTOR_BYTES, lanes, load_first, splat, store


def _matrix(rows: int, columns: int, dtype: np.dtype) -> Any:
    return aligned_empty((1, rows, columns), dtype)[0]


def _padded(count: int, dtype: np.dtype) -> int:
    tile = TILE * VECTOR_BYTES // dtype.itemsize
    return -(-count // tile) * tile


def prepare(dictionary: Any, l2: float) -> Tables:
    """The tables that every path needs."""
    (h, n), dtype = dictionary.shape, dictionary.dtype
    atoms, transposed = _matrix(h, _padded(n, dtype), dtype), _matrix(n, _padded(h, dtype), dtype)
    inverse_norms, ridges = np.zeros((2, transposed.shape[1]), dtype)
    tiny = float(np.finfo(dtype).tiny)
    _normalize(read_only(dictionary), math.sqrt(l2), tiny, atoms, inverse_norms, ridges)
    _transpose(atoms, transposed)
    return Tables(atoms, transposed, transposed[:0], transposed[:0], inverse_norms, ridges)


@helper
def _normalize(
    dictionary: Any, root_l2: float, tiny: float, atoms: Any, inverse_norms: Any, ridges: Any
) -> None:
    for j in range(len(dictionary)):
        atom, unit = dictionary[j], atoms[j]
        squares = 0.0
        for f in range(len(atom)):
            squares += np.float64(atom[f]) ** 2
        norm = math.sqrt(squares)
        if not 1e-140 < norm < 1e140:  # The squares were out of range.
            norm = 0.0
            for f in range(len(atom)):
                norm = math.hypot(norm, np.float64(atom[f]))
        inverse = 1 / (math.hypot(norm, root_l2) if root_l2 else norm) if norm >= tiny else 0.0
        inverse_norms[j], ridges[j] = inverse, (root_l2 * inverse) ** 2
        factor = splat(inverse_norms[j])
        for start in range(0, len(unit), lanes(unit)):
            store(unit, start, load_first(atom, start, len(atom) - start) * factor)


@helper
def _transpose(atoms: Any, transposed: Any) -> None:
    """A cache line at a time, which NumPy does not do. The padding becomes zero."""
    width = lanes(atoms)
    for first in range(0, transposed.shape[1], width):
        for f in range(len(transposed)):
            if first + width <= len(atoms):
                for j in range(width):
                    transposed[f, np.uintp(first + j)] = atoms[np.uintp(first + j), f]
            else:
                for j in range(first, first + width):
                    transposed[f, j] = atoms[j, f] if j < len(atoms) else 0


def with_squares(tables: Tables) -> Tables:
    """The tables for masked samples."""
    return tables._replace(squares=np.square(tables.transposed))


def with_gram(tables: Tables, n_jobs: int | None) -> Tables:
    """The tables with the Gram matrix."""
    atoms, (n, width) = tables.atoms, tables.transposed.shape
    # Rows a power of two apart would share a few cache sets.
    gram = _matrix(len(atoms), width + VECTOR_BYTES // atoms.itemsize, atoms.dtype)
    row_work = n * width / 8
    n_chunks = min(chunk_count(len(atoms), row_work), len(atoms) // 128 or 1)
    _gram(atoms, tables.transposed, n_chunks, gram, work=len(atoms) * row_work, n_jobs=n_jobs)
    return tables._replace(gram=gram)


@blas_kernel
def _gram(atoms: Any, transposed: Any, n_chunks: int, gram: Any) -> None:
    for chunk in prange(n_chunks):
        start, stop = chunk_bounds(len(atoms), n_chunks, chunk)
        n, width = transposed.shape
        gemm(1.0, atoms[start:stop, :n], False, transposed, False, 0.0, gram[start:stop, :width])
