"""Log-cosh kernels for many points: BLAS products on blocks, with the scalar work in between."""

from typing import Any

import numpy as np
from numba import prange

from fastdl._formulas import logcosh
from fastdl._protocols.sphere import LOG_COSH, TRUNCATED
from fastdl.cpu._blas import gemm
from fastdl.cpu._chunks import chunk_bounds
from fastdl.cpu._exp import exp_and_expm1
from fastdl.cpu._jit import blas_kernel, helper, inline
from fastdl.cpu._sphere_point import (
    HESSIAN_VECTOR,
    VALUE,
    drain,
    scale_by_curvatures,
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


@helper
def _first_order(samples: Any, points: Any, vectors: Any, mu: Any, job: int, sums: Any) -> None:
    m, n = points.shape
    mu = samples.dtype.type(mu)
    scratch = np.empty((3, _BLOCK_ROWS * m), samples.dtype)
    partial = np.empty((m, n), samples.dtype)
    value_sums = np.zeros(m)
    for start in range(0, len(samples), _BLOCK_ROWS):
        block = samples[start : start + _BLOCK_ROWS]
        b = len(block)
        z, values, weights = scratch[0, : b * m], scratch[1, : b * m], scratch[2, : b * m]
        gemm(1.0, block, False, points, True, 0.0, z.reshape(b, m))
        if job == HESSIAN_VECTOR:
            gemm(1.0, block, False, vectors, True, 0.0, weights.reshape(b, m))
            scale_by_curvatures(z, mu, weights)
        else:
            values_and_slopes(z, mu, values, weights)
            _add_rows(values.reshape(b, m), value_sums)
        if job != VALUE:
            gemm(1.0, weights.reshape(b, m), True, block, False, 0.0, partial)
            for i in range(m):
                drain(partial[i], sums[i, :n])
    for i in range(m):
        sums[i, n] += value_sums[i]


@blas_kernel
def first_order(samples: Any, points: Any, vectors: Any, mu: float, job: int, sums: Any) -> None:
    """Gradients or Hessian-vector products, then values. sums: (chunks, m, n + 1)."""
    for chunk in prange(len(sums)):
        start, stop = chunk_bounds(len(samples), len(sums), chunk)
        for first in range(0, len(points), _BLOCK_POINTS):
            some = slice(first, first + _BLOCK_POINTS)
            rows = samples[start:stop]
            _first_order(rows, points[some], vectors[some], mu, job, sums[chunk][some])


@inline
def _contrast_terms(contrast: int, t: Any, values: Any, slopes: Any, curvatures: Any) -> None:
    """φ, φ' and φ''. All arrays: (size,)."""
    real = t.dtype.type
    if contrast == LOG_COSH:
        for i in range(len(t)):
            # The floor keeps subnormal numbers, which are slow, out of the products.
            e, m = exp_and_expm1(max(real(-2) * abs(t[i]), real(-45)))
            values[i] = logcosh.value(t[i], real(1), m)
            slopes[i], curvatures[i] = logcosh.slope(t[i], m), logcosh.curvature(e)
    else:
        for i in range(len(t)):
            values[i], slopes[i], curvatures[i] = logcosh.polynomial_terms(contrast, t[i])


@helper
def _moments(samples: Any, columns: Any, scale: float, contrast: int, sums: Any) -> None:
    n, m = columns.shape
    scaled = np.empty(_BLOCK_ROWS * n, columns.dtype)
    scratch = np.empty((4, _BLOCK_ROWS * m), columns.dtype)
    partial = np.empty(m * m, columns.dtype)
    for start in range(0, len(samples), _BLOCK_ROWS):
        block = samples[start : start + _BLOCK_ROWS].reshape(-1)
        b = len(block) // n
        t, values = scratch[0, : b * m], scratch[1, : b * m]
        slopes, curvatures = scratch[2, : b * m], scratch[3, : b * m]
        for i in range(len(block)):
            scaled[i] = scale * block[i]
        gemm(1.0, scaled[: b * n].reshape(b, n), False, columns, False, 0.0, t.reshape(b, m))
        _contrast_terms(contrast, t, values, slopes, curvatures)
        _add_rows(values.reshape(b, m), sums[2 * m])
        _add_product(slopes.reshape(b, m), t.reshape(b, m), partial, sums[:m])
        if contrast in (LOG_COSH, TRUNCATED):
            for i in range(len(t)):
                t[i] *= t[i]
            _add_product(curvatures.reshape(b, m), t.reshape(b, m), partial, sums[m : 2 * m])


@helper
def _add_product(left: Any, right: Any, partial: Any, sums: Any) -> None:
    """``sums += leftᵀ right``. left, right: (b, m); partial: (m²,) of scratch; sums: (m, m)."""
    gemm(1.0, left, True, right, False, 0.0, partial.reshape(sums.shape))
    drain(partial, sums.reshape(-1))


@blas_kernel
def moments(samples: Any, columns: Any, scale: float, contrast: int, sums: Any) -> None:
    """The moments of ``t = scale y @ columns``, values last. sums: (chunks, 2 m + 1, m)."""
    for chunk in prange(len(sums)):
        start, stop = chunk_bounds(len(samples), len(sums), chunk)
        _moments(samples[start:stop], columns, scale, contrast, sums[chunk])
