"""Preparing a dictionary for the coding kernels."""

import math
from typing import Any

import numpy as np
from numba import prange

from fastdl.cpu._aligned import aligned_empty, allocate
from fastdl.cpu._chunks import chunk_bounds, chunk_count, read_only
from fastdl.cpu._coding_state import TILE, Tables
from fastdl.cpu._jit import helper, inline, kernel
from fastdl.cpu._panels import NO_PANELS, multiply, panel_shape, place
from fastdl.cpu._simd import VECTOR_BYTES, lanes, load_first, splat, store

# For each dtype its least normal number, and the stand-in for no Gram matrix.
_CONSTANTS = {dtype: (float(np.finfo(dtype).tiny), np.empty((0, 0), dtype)) for dtype in NO_PANELS}
_GRAM_ROWS = 48


def prepare(dictionary: Any, l2: float) -> Tables:
    """The tables that every path needs."""
    (tiny, gram), squares = _CONSTANTS[dictionary.dtype], NO_PANELS[dictionary.dtype]
    atoms, panels, inverse_norms, ridges = _prepare(read_only(dictionary), math.sqrt(l2), tiny)
    return Tables(atoms, panels, squares, gram, inverse_norms, ridges)


@inline
def _norm(atom: Any) -> float:
    squares = 0.0
    for f in range(len(atom)):
        squares += np.float64(atom[f]) * np.float64(atom[f])
    norm = math.sqrt(squares)
    if not 1e-140 < norm < 1e140:  # The squares were out of range.
        norm = 0.0
        for f in range(len(atom)):
            norm = math.hypot(norm, np.float64(atom[f]))
    return norm


@inline
def _normalize(dictionary: Any, root_l2: float, tiny: float, tables: Tables) -> None:
    (h, n), atoms, side = dictionary.shape, tables.atoms, lanes(dictionary)
    for p in range(len(tables.panels)):
        # A few atoms go through every stage while they are in the first cache.
        for column in range(0, tables.panels.shape[2], side):
            first = p * tables.panels.shape[2] + column
            for j in range(first, first + side):
                norm = _norm(dictionary[j]) if j < h else 0.0
                length = math.hypot(norm, root_l2) if root_l2 else norm
                inverse = 1 / length if norm >= tiny else 0.0
                tables.inverse_norms[j] = inverse
                tables.ridges[j] = (root_l2 * inverse) * (root_l2 * inverse)
            for j in range(first, min(first + side, h)):
                factor = splat(tables.inverse_norms[j])
                for start in range(0, atoms.shape[1], side):
                    store(atoms, (j, start), load_first(dictionary, (j, start), n - start) * factor)
            place(atoms, first, tables.panels[p], column)


@helper
def _prepare(dictionary: Any, root_l2: float, tiny: float) -> tuple[Any, Any, Any, Any]:
    (h, n), dtype, tile = dictionary.shape, dictionary.dtype, TILE * lanes(dictionary)
    padded_h, padded_n = -(-h // tile) * tile, -(-n // tile) * tile
    atoms = allocate((h, padded_n), dtype)
    panels = allocate(panel_shape(atoms, padded_h, n), dtype)
    inverse_norms, ridges = allocate((padded_h,), dtype), allocate((padded_h,), dtype)
    _normalize(dictionary, root_l2, tiny, Tables(atoms, panels, None, None, inverse_norms, ridges))
    return atoms, panels, inverse_norms, ridges


def with_squares(tables: Tables) -> Tables:
    """The tables for masked samples."""
    squares = aligned_empty(tables.panels.shape, tables.panels.dtype)
    return tables._replace(squares=np.square(tables.panels, out=squares))


def with_gram(tables: Tables, n_jobs: int | None) -> Tables:
    """The tables with the Gram matrix."""
    atoms, width = tables.atoms, len(tables.ridges)
    # Rows a power of two apart would share a few cache sets.
    gram = aligned_empty((1, len(atoms), width + VECTOR_BYTES // atoms.itemsize), atoms.dtype)[0]
    row_work = tables.panels.size / 8
    n_chunks = min(chunk_count(len(atoms), row_work), len(atoms) // _GRAM_ROWS or 1)
    _gram(atoms, tables.panels, n_chunks, gram, work=len(atoms) * row_work, n_jobs=n_jobs)
    return tables._replace(gram=gram)


@kernel
def _gram(atoms: Any, panels: Any, n_chunks: int, gram: Any) -> None:
    for chunk in prange(n_chunks):
        start, stop = chunk_bounds(len(atoms), n_chunks, chunk)
        multiply(atoms[start:], stop - start, panels, len(atoms), gram[start:])
