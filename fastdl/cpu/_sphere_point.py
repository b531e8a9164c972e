"""Log-cosh kernels for one point: each reads the samples from memory once."""

import math
from typing import Any

import numpy as np

from fastdl._formulas import logcosh
from fastdl.cpu._aligned import aligned_zeros
from fastdl.cpu._blocks import add_gram, sweep
from fastdl.cpu._chunks import Pass, chunk_bounds
from fastdl.cpu._exp import exp_and_expm1
from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import helper, inline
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


@inline
def _first_order(
    samples: Any, point: Any, vector: Any, mu: Any, job: int, room: Any, sums: Any
) -> None:
    n, (features, scalars) = len(point), room
    mu = samples.dtype.type(mu)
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


@Chunked
def first_order(launch: Pass, n_chunks: int, chunk: int) -> int:
    """Gradients or Hessian-vector products, then values. sums: (chunks, m, n + 1)."""
    start, stop = chunk_bounds(len(launch.samples), n_chunks, chunk)
    samples, (points, vectors, mu, job) = launch.samples[start:stop], launch.args
    for i in range(len(points)):
        room = aligned_zeros(3, samples.shape[1], samples), aligned_zeros(3, _BLOCK_ROWS, samples)
        _first_order(samples, points[i], vectors[i], mu, job, room, launch.sums[chunk, i])
    return 0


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


@inline
def _hessian(samples: Any, point: Any, mu: Any, slack: float, room: Any, sums: Any) -> None:
    n, (q, scalars, panel, partial) = len(point), room
    mu = samples.dtype.type(mu)
    z, weights = scalars[0], scalars[1]
    for j in range(n):
        q[j] = point[j]
    count, panels, trace, allowance = 0, 0, 0.0, slack / len(samples)
    for start in range(0, len(samples), _BLOCK_ROWS):
        block = samples[start : start + _BLOCK_ROWS]
        b = len(block)
        sweep(block, q, z, block[:0], weights, q)
        for i in range(b):
            weights[i] = 1
        scale_by_curvatures(z[:b], mu, weights)
        for i in range(b):
            share = _stage(block, i, np.sqrt(weights[i]), panel, count)
            # At small μ most samples add less than rounding error. The trace only grows, so those
            # left out stay below a share `slack` of it.
            negligible = allowance * trace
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


@Chunked
def hessian(launch: Pass, n_chunks: int, chunk: int) -> int:
    """The Hessian's upper triangle, with the rest unspecified. sums: (chunks, n, n)."""
    start, stop = chunk_bounds(len(launch.samples), n_chunks, chunk)
    samples, (point, mu, slack), n = launch.samples[start:stop], launch.args, launch.sums.shape[1]
    room = (
        aligned_zeros(1, n, samples)[0],
        aligned_zeros(2, _BLOCK_ROWS, samples),
        aligned_zeros(min(_PANEL_ROWS, len(samples)), max(n, 3 * lanes(samples)), samples),
        aligned_zeros(n + 3, n, samples),
    )
    _hessian(samples, point, mu, slack, room, launch.sums[chunk])
    return 0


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


@Chunked
def squared_norm(launch: Pass, n_chunks: int, chunk: int) -> int:
    """``‖scale y‖²``. sums: (chunks, 1)."""
    start, stop = chunk_bounds(len(launch.samples), n_chunks, chunk)
    entries, (scale,), result = launch.samples[start:stop].reshape(-1), launch.args, 0.0
    for i in range(len(entries)):
        result += (scale * entries[i]) ** 2
    launch.sums[chunk, 0] += result
    return 0
