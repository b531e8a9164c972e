"""Log-cosh kernels for many points: BLAS products on blocks, with the scalar work in between."""

import math
from typing import Any

import numpy as np

from fastdl._formulas import logcosh
from fastdl._protocols.sphere import LOG_COSH, TRUNCATED
from fastdl.cpu._aligned import allocate
from fastdl.cpu._blas import gemm
from fastdl.cpu._chunks import Pass, chunk_bounds
from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import inline
from fastdl.cpu._sphere_point import (
    HESSIAN_VECTOR,
    VALUE,
    drain,
    scale_by_curvatures,
    sum_and_slopes,
    values_and_slopes,
)

_BLOCK_ROWS = 256
_BLOCK_POINTS = 128


@inline
def _add_rows(values: Any, sums: Any) -> None:
    """Add each row of values (b, m) to sums (m,)."""
    for i in range(len(values)):
        for j in range(len(sums)):
            sums[j] += values[i, j]


@inline
def _first_order(
    samples: Any, points: Any, vectors: Any, mu: Any, job: int, room: Any, sums: Any
) -> None:
    """`tables` is `scratch` in rows of one entry a point, and `value_sums` is zero."""
    (m, n), (scratch, tables, partial, value_sums) = points.shape, room
    mu = samples.dtype.type(mu)
    for start in range(0, len(samples), _BLOCK_ROWS):
        block = samples[start : start + _BLOCK_ROWS]
        b = len(block)
        z, values, weights = scratch[0, : b * m], scratch[1, : b * m], scratch[2, : b * m]
        gemm(1.0, block, False, points, True, 0.0, tables[0, :b])
        if job == HESSIAN_VECTOR:
            gemm(1.0, block, False, vectors, True, 0.0, tables[2, :b])
            scale_by_curvatures(z, mu, weights)
        else:
            values_and_slopes(z, mu, values, weights)
            _add_rows(tables[1, :b], value_sums)
        if job != VALUE:
            gemm(1.0, tables[2, :b], True, block, False, 0.0, partial)
            for i in range(m):
                drain(partial[i], sums[i, :n])
    for i in range(m):
        sums[i, n] += value_sums[i]


@Chunked
def first_order(launch: Pass, n_chunks: int, chunk: int) -> int:
    """Gradients or Hessian-vector products, then values. sums: (chunks, m, n + 1)."""
    start, stop = chunk_bounds(len(launch.samples), n_chunks, chunk)
    samples, (points, vectors, mu, job) = launch.samples[start:stop], launch.args
    for first in range(0, len(points), _BLOCK_POINTS):
        some = slice(first, first + _BLOCK_POINTS)
        m, n = points[some].shape
        tables = allocate((3, _BLOCK_ROWS, m), samples.dtype)
        room = tables.reshape(3, -1), tables, allocate((m, n), samples.dtype), np.zeros(m)
        _first_order(samples, points[some], vectors[some], mu, job, room, launch.sums[chunk][some])
    return 0


@inline
def _contrast_terms(contrast: int, t: Any, slopes: Any, curvatures: Any) -> float:
    """φ' and φ'', and the sum of φ. All arrays: (b,)."""
    one = t.dtype.type(1)
    if contrast == LOG_COSH:
        size, product = sum_and_slopes(t, one, curvatures, slopes)
        for i in range(len(t)):
            curvatures[i] = (one - slopes[i]) * (one + slopes[i])
        return size + math.log(product)
    total = one - one
    for i in range(len(t)):
        value, slopes[i], curvatures[i] = logcosh.polynomial_terms(contrast, t[i])
        total += value
    return total


@inline
def _add_product(left: Any, right: Any, partial: Any, sums: Any) -> None:
    """``sums += left rightᵀ``. left, right: (m, b); partial, which is scratch, sums: (m, m)."""
    gemm(1.0, left, False, right, True, 0.0, partial)
    for i in range(len(sums)):
        drain(partial[i], sums[i])


@inline
def _block_moments(
    block: Any, rows: Any, scale: float, contrast: int, room: Any, sums: Any
) -> None:
    """Each row of t holds a whole block, so that vectors are full however few the rows are."""
    (m, n), b = rows.shape, len(block)
    columns, t, slopes, curvatures, partial = room
    for j in range(0, n, 2):  # Two at a time, to wait for half as many cache lines.
        k = min(j + 1, n - 1)
        for i in range(b):
            columns[j, i], columns[k, i] = scale * block[i, j], scale * block[i, k]
    gemm(1.0, rows, False, columns[:, :b], False, 0.0, t[:, :b])
    for j in range(m):
        sums[2 * m, j] += _contrast_terms(contrast, t[j, :b], slopes[j], curvatures[j])
    _add_product(slopes[:, :b], t[:, :b], partial, sums[:m])
    if contrast in (LOG_COSH, TRUNCATED):
        for j in range(m):
            for i in range(b):
                t[j, i] *= t[j, i]
        _add_product(curvatures[:, :b], t[:, :b], partial, sums[m : 2 * m])


@Chunked
def moments(launch: Pass, n_chunks: int, chunk: int) -> int:
    """The moments of ``t = scale rows @ y``, values last. sums: (chunks, 2 m + 1, m)."""
    start, stop = chunk_bounds(len(launch.samples), n_chunks, chunk)
    samples, (rows, scale, contrast) = launch.samples[start:stop], launch.args
    (m, n), sums = rows.shape, launch.sums[chunk]
    # Rows a power of two apart would compete for the same few sets of the cache.
    scratch = allocate((3 * m + n, _BLOCK_ROWS + 16), rows.dtype)
    terms = scratch[:m], scratch[m : 2 * m], scratch[2 * m : 3 * m]
    room = (scratch[3 * m :], *terms, allocate((m, m), rows.dtype))
    for first in range(0, len(samples), _BLOCK_ROWS):
        _block_moments(samples[first : first + _BLOCK_ROWS], rows, scale, contrast, room, sums)
    return 0
