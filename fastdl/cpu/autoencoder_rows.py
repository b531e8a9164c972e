"""Vector operations on a few rows picked from a table, which the autoencoder's kernels share.

A table's rows are aligned and padded with zeros to whole vectors, and a row of zeros follows the
last. Lists of rows are filled up with that spare row, so that loops can take four at a time.
"""

from typing import Any

import numpy as np
from numba import prange

from fastdl.cpu import _simd as simd
from fastdl.cpu._aligned import aligned_empty
from fastdl.cpu._chunks import chunk_bounds, chunk_count
from fastdl.cpu._jit import helper, inline, kernel

# A multiply-add on picked rows waits for memory, and costs about as much as this many in BLAS.
SPARSE_COST = 4
# An entry of a second thread's table costs this many, to clear and to fetch from its cache.
_TABLE_COST = 160
_CACHED_BYTES = 2**19


def empty_tables(count: int, n_rows: int, n_columns: int, dtype: np.dtype) -> Any:
    """Uninitialised tables, with the columns rounded up to whole vectors."""
    lanes = simd.VECTOR_BYTES // dtype.itemsize
    return aligned_empty((count, n_rows, -(-n_columns // lanes) * lanes), dtype)


def share_out(n_rows: int, row_work: float, table_size: int) -> int:
    """How many chunks to cut rows into, when each adds into a table of its own."""
    if n_rows * row_work < _TABLE_COST * table_size:
        return 1
    return chunk_count(n_rows, row_work, table_size)


@inline
def copy_padded(source: Any, target: Any) -> Any:
    """Copy a row into a padded one, and return its squared norm."""
    square, whole = simd.zeros(target), len(source) & -simd.lanes(target)
    for f in range(0, len(target), simd.lanes(target)):
        vector = simd.load(source, f) if f < whole else simd.load_first(source, f, len(source) - f)
        simd.store(target, f, vector)
        square += vector * vector
    return simd.total(square)


@inline
def _copy_rows(rows: Any, table: Any, squares: Any) -> None:
    for j in range(len(rows)):
        squares[j] = copy_padded(rows[j], table[j])
    squares[-1] = copy_padded(rows[0, :0], table[-1])


@helper
def fill_table(rows: Any, table: Any, squares: Any) -> None:
    """rows: (h, n), table: (h + 1, padded n), squares: (h + 1,) for the squared norms."""
    _copy_rows(rows, table, squares)


def padded_table(*matrices: Any) -> tuple[Any, Any]:
    """The tables of matrices of one shape, end to end, and the squared norm of each row."""
    h, n = matrices[0].shape
    tables = empty_tables(len(matrices), h + 1, n, matrices[0].dtype)
    squares = np.empty(tables.shape[:2], tables.dtype)
    for i, matrix in enumerate(matrices):
        fill_table(matrix, tables[i], squares[i])
    return tables.reshape(squares.size, -1), squares.reshape(-1)


@inline
def clear(table: Any) -> None:
    for j in range(len(table)):
        for f in range(0, table.shape[1], simd.lanes(table)):
            simd.store(table, (j, f), simd.zeros(table))


@inline
def outgrows_cache(table: Any) -> bool:
    return table.size * table.itemsize > _CACHED_BYTES


@inline
def fetch_row(table: Any, row: int) -> None:
    """Ask early for a picked row, which the hardware cannot foresee."""
    for f in range(0, table.shape[1], 64 // table.itemsize):
        simd.prefetch(table, (row, f))


@inline
def four(values: Any, i: int) -> Any:
    return values[i], values[i + 1], values[i + 2], values[i + 3]


@inline
def dot_four(table: Any, rows: Any, x: Any) -> Any:
    """The inner products of four rows with `x`."""
    s0 = s1 = s2 = s3 = simd.zeros(x)
    for f in range(0, len(x), simd.lanes(x)):
        vector = simd.load(x, f)
        s0 += simd.load(table, (rows[0], f)) * vector
        s1 += simd.load(table, (rows[1], f)) * vector
        s2 += simd.load(table, (rows[2], f)) * vector
        s3 += simd.load(table, (rows[3], f)) * vector
    return simd.totals(s0, s1, s2, s3)


@inline
def splat_four(values: Any) -> Any:
    a, b, c, d = values
    return simd.splat(a), simd.splat(b), simd.splat(c), simd.splat(d)


@inline
def add_four(table: Any, rows: Any, factors: Any, out: Any) -> None:
    """``out += Σ factors[i] table[rows[i]]``."""
    a = splat_four(factors)
    for f in range(0, len(out), simd.lanes(out)):
        first = a[0] * simd.load(table, (rows[0], f)) + a[1] * simd.load(table, (rows[1], f))
        second = a[2] * simd.load(table, (rows[2], f)) + a[3] * simd.load(table, (rows[3], f))
        simd.store(out, f, simd.load(out, f) + first + second)


@inline
def spread_four(table: Any, rows: Any, of_x: Any, x: Any, of_y: Any, y: Any) -> None:
    """``table[rows[i]] += of_x[i] x + of_y[i] y``."""
    a, b = splat_four(of_x), splat_four(of_y)
    for f in range(0, len(x), simd.lanes(x)):
        u, v = simd.load(x, f), simd.load(y, f)
        s0 = simd.load(table, (rows[0], f)) + a[0] * u + b[0] * v
        s1 = simd.load(table, (rows[1], f)) + a[1] * u + b[1] * v
        s2 = simd.load(table, (rows[2], f)) + a[2] * u + b[2] * v
        s3 = simd.load(table, (rows[3], f)) + a[3] * u + b[3] * v
        simd.store(table, (rows[0], f), s0)
        simd.store(table, (rows[1], f), s1)
        simd.store(table, (rows[2], f), s2)
        simd.store(table, (rows[3], f), s3)


@helper
def _add_rows(
    partial: Any, factors: Any, table: Any, fresh: bool, out: Any, start: int, stop: int
) -> None:
    for j in range(start, stop):
        row, source, factor = out[j], table[j], factors[j]
        for f in range(len(row)):
            row[f] = factor * source[f] + (0.0 if fresh else row[f])
        for chunk in range(len(partial)):
            source = partial[chunk, j]
            for f in range(len(row)):
                row[f] += source[f]


@kernel
def _add_partial(
    partial: Any, factors: Any, table: Any, fresh: bool, out: Any, n_chunks: int
) -> None:
    for chunk in prange(n_chunks):
        start, stop = chunk_bounds(len(out), n_chunks, chunk)
        _add_rows(partial, factors, table, fresh, out, start, stop)


def add_partial(
    total: Any, partial: Any, factors: Any, table: Any, n_features: int, n_jobs: int | None
) -> Any:
    """Add the chunks' tables and ``factors[j] table[j]`` to a float64 total, or begin one."""
    out = np.empty((len(table) - 1, n_features)) if total is None else total
    work = SPARSE_COST * partial.size
    n_chunks = chunk_count(len(out), work / len(out))
    _add_partial(partial, factors, table, total is None, out, n_chunks, work=work, n_jobs=n_jobs)
    return out
