"""Log-cosh kernels for one point: each reads the samples from memory once."""

import math
from typing import Any

import numpy as np
from numba import prange

from fastdl._formulas import logcosh
from fastdl.cpu._aligned import aligned_zeros
from fastdl.cpu._blocks import add_gram, sweep
from fastdl.cpu._chunks import chunk_bounds
from fastdl.cpu._exp import exp_and_expm1
from fastdl.cpu._jit import helper, inline, kernel
from fastdl.cpu._simd import lanes, load_first, splat, store, total, zeros

VALUE, GRADIENT, HESSIAN_VECTOR = range(3)

_BLOCK_ROWS = 64
_PANEL_ROWS = 96
# How long sums stay in the samples' dtype before they move to float64.
_ROWS_A_DRAIN = 16 * _BLOCK_ROWS
_PANELS_A_DRAIN = 16
# A sample at most halves the running product, so one more block cannot make this underflow.
_LEAST_PRODUCT = 2.0 ** (_BLOCK_ROWS - 1000)


@inline
def _decay(z: Any, mu: Any) -> Any:
    return exp_and_expm1(type(z)(-2) * abs(z / mu))


@inline
def values_and_slopes(z: Any, mu: Any, values: Any, slopes: Any) -> None:
    """``μ log cosh(z / μ)`` and ``tanh(z / μ)``. All arrays: (b,)."""
    for i in range(len(z)):
        _, m = _decay(z[i], mu)
        values[i] = logcosh.value(z[i], mu, m)
        slopes[i] = logcosh.slope(z[i], m)


@inline
def scale_by_curvatures(z: Any, mu: Any, weights: Any) -> None:
    """``weights *= sech²(z / μ) / μ``. Both arrays: (b,)."""
    for i in range(len(z)):
        e, _ = _decay(z[i], mu)
        weights[i] *= logcosh.curvature(e) / mu


@inline
def sum_and_slopes(z: Any, mu: Any, scratch: Any, slopes: Any) -> tuple[float, float]:
    """Like `values_and_slopes`, but returns a and b with the values' sum ``a + μ log b``.

    ``log cosh t = |t| + log(1 + m / 2)``, so many samples can share one logarithm. That cancels
    near zero, and a block that is mostly there takes the series instead.
    """
    real = type(mu)
    size, product = 0.0, 1.0
    for i in range(len(z)):
        _, m = _decay(z[i], mu)
        scratch[i], slopes[i] = m, logcosh.slope(z[i], m)
        size += abs(z[i])
        product *= real(1) + real(0.5) * m
    if size > 2.0 * len(z) * mu:
        return size, product
    size = 0.0
    for i in range(len(z)):
        size += logcosh.value(z[i], mu, scratch[i])
    return size, 1.0


@inline
def drain(partial: Any, sums: Any) -> None:
    """Move a block's sums into the float64 ones. sums: (n,); partial: at least as long."""
    for j in range(len(sums)):
        sums[j] += partial[j]
        partial[j] = 0


@helper
def _first_order(samples: Any, point: Any, vector: Any, mu: Any, job: int, sums: Any) -> None:
    n = len(point)
    mu = samples.dtype.type(mu)
    features, scalars = aligned_zeros(3, n, samples), aligned_zeros(3, _BLOCK_ROWS, samples)
    q, v, partial = features[0], features[1], features[2]
    z, values, weights = scalars[0], scalars[1], scalars[2]
    for j in range(n):
        q[j], v[j] = point[j], vector[j]
    behind = nothing = samples[:0]
    product = 1.0
    for start in range(0, len(samples) + _BLOCK_ROWS, _BLOCK_ROWS):
        block = samples[start : start + _BLOCK_ROWS]
        b = len(block)
        sweep(block, q, z, behind, weights, partial)
        if start % _ROWS_A_DRAIN == 0 or b == 0:
            drain(partial, sums[:n])
        if job == HESSIAN_VECTOR:
            sweep(block, v, weights, nothing, weights, partial)
            scale_by_curvatures(z[:b], mu, weights)
        else:
            size, factor = sum_and_slopes(z[:b], mu, values, weights)
            sums[n] += size
            product *= factor
            if product < _LEAST_PRODUCT or b == 0:
                sums[n] += mu * math.log(product)
                product = 1.0
        if job != VALUE:
            behind = block


@kernel
def first_order(samples: Any, points: Any, vectors: Any, mu: float, job: int, sums: Any) -> None:
    """Gradients or Hessian-vector products, then values. sums: (chunks, m, n + 1)."""
    for chunk in prange(len(sums)):
        start, stop = chunk_bounds(len(samples), len(sums), chunk)
        for i in range(len(points)):
            _first_order(samples[start:stop], points[i], vectors[i], mu, job, sums[chunk, i])


@inline
def _stage(block: Any, i: int, factor: Any, panel: Any, row: int) -> Any:
    """``panel[row] = factor block[i]``. Returns its squared norm."""
    n = block.shape[1]
    squares = zeros(block)
    for j in range(0, n, lanes(block)):
        scaled = splat(factor) * load_first(block, (i, j), n - j)
        store(panel, (row, j), scaled)
        squares += scaled * scaled
    return total(squares)


@helper
def _hessian(samples: Any, point: Any, mu: Any, slack: float, sums: Any) -> None:
    n = len(point)
    mu = samples.dtype.type(mu)
    q, scalars = aligned_zeros(1, n, samples)[0], aligned_zeros(2, _BLOCK_ROWS, samples)
    z, weights = scalars[0], scalars[1]
    panel = aligned_zeros(min(_PANEL_ROWS, len(samples)), max(n, 3 * lanes(samples)), samples)
    partial = aligned_zeros(n + 3, n, samples)
    for j in range(n):
        q[j] = point[j]
    count, panels, trace = 0, 0, 0.0
    for start in range(0, len(samples), _BLOCK_ROWS):
        block = samples[start : start + _BLOCK_ROWS]
        b = len(block)
        sweep(block, q, z, block[:0], weights, q)
        weights[:] = 1
        scale_by_curvatures(z[:b], mu, weights)
        # At small μ most samples add less than rounding error. The trace only grows, so those
        # left out stay below a share `slack` of it.
        negligible = slack * trace / len(samples)
        for i in range(b):
            share = _stage(block, i, np.sqrt(weights[i]), panel, count)
            trace += share
            count += share > negligible or negligible == 0 or share == np.inf
            last = start + i + 1 == len(samples)
            if count == _PANEL_ROWS or last:
                add_gram(panel[:count], n, partial, samples[start + b :])
                count, panels = 0, panels + 1
                if panels % _PANELS_A_DRAIN == 0 or last:
                    for j in range(n):
                        first = j & -16  # Whole vectors cost less than the ragged edge.
                        drain(partial[j, first:], sums[j, first:])


@kernel
def hessian(samples: Any, point: Any, mu: float, slack: float, sums: Any) -> None:
    """The Hessian's upper triangle, with the rest unspecified. sums: (chunks, n, n)."""
    for chunk in prange(len(sums)):
        start, stop = chunk_bounds(len(samples), len(sums), chunk)
        _hessian(samples[start:stop], point, mu, slack, sums[chunk])


@helper
def mirror(matrix: Any) -> None:
    """Copy the upper triangle to the lower, eight rows at a time so that whole lines are used."""
    n = len(matrix)
    for first in range(0, n, 8):
        rows = matrix[first : first + 8]
        for i in range(len(rows)):
            for j in range(i):
                rows[i, first + j] = rows[j, first + i]
        for i in range(first + 8, n):
            for j in range(8):
                matrix[np.uintp(i), np.uintp(first + j)] = rows[j, np.uintp(i)]


@helper
def _squared_norm(samples: Any, scale: float) -> float:
    entries = samples.reshape(-1)
    result = 0.0
    for i in range(len(entries)):
        result += (scale * entries[i]) ** 2
    return result


@kernel
def squared_norm(samples: Any, scale: float, sums: Any) -> None:
    """``‖scale y‖²``. sums: (chunks, 1)."""
    for chunk in prange(len(sums)):
        start, stop = chunk_bounds(len(samples), len(sums), chunk)
        sums[chunk, 0] += _squared_norm(samples[start:stop], scale)
