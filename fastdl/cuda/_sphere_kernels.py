"""Log-cosh kernels."""

import math
from typing import Any

from fastdl._formulas import logcosh
from fastdl._protocols.sphere import LOG_COSH
from fastdl.cuda._jit import THREADS, WARP, WARPS, Kernel, device, kernel
from fastdl.cuda._runtime import cuda
from fastdl.cuda._warps import (
    block_sum,
    lane_index,
    sum_across,
    warp_count,
    warp_in_block,
    warp_index,
    warp_sum,
)

# What the fused pass is for. From GRADIENT on, it adds up weighted samples.
VALUE, HESSIAN, GRADIENT, HESSIAN_VECTOR = range(4)


@device
def _exponent(z: Any, inverse: Any) -> Any:
    """``−2 |z| / μ``, from ``1 / μ``."""
    return type(z)(-2) * (abs(z) * inverse)


@device
def _curvature(exponent: Any, inverse: Any) -> Any:
    """``sech²(z / μ) / μ``."""
    return logcosh.curvature(type(exponent)(math.exp(exponent))) * inverse


@device
def _value_and_slope(z: Any, mu: Any, exponent: Any) -> tuple[Any, Any]:
    m = type(z)(math.expm1(exponent))
    return logcosh.value(z, mu, m), type(z)(logcosh.slope(z, m))


def _fused_pass(lanes: int, items: int) -> Kernel:
    """The pass in which `lanes` adjacent threads share a sample, with `items` entries each."""
    width = lanes * items

    @device
    def dot(y: Any, vector: Any, lane: int) -> Any:
        total = y.dtype.type(0)
        for k in range(items):
            total += y[k] * vector[lane + k * lanes]
        return sum_across(total, 1, lanes)

    @device
    def add_up(sums: Any, room: Any, out: Any) -> None:
        """Sum the block's teams, a warp at a time so that the order is fixed."""
        for k in range(items):
            sums[k] = sum_across(sums[k], lanes, WARP)
        for warp in range(WARPS):
            cuda.syncthreads()
            if warp == warp_in_block() and lane_index() < lanes:
                for k in range(items):
                    f = lane_index() + k * lanes
                    room[f] = room[f] + sums[k] if warp else sums[k]
        cuda.syncthreads()
        for f in range(cuda.threadIdx.x, len(out), THREADS):
            out[f] = room[f]

    @kernel("real[:, :], real[:], real[:], real, real, int64, real[:, :], real[:, :]")
    def fused_pass(
        samples: Any, point: Any, vector: Any, mu: Any, inverse: Any, job: int, out: Any, each: Any
    ) -> None:
        """Read each sample once, and keep it in registers from its product to its weighted sum.

        out: (blocks, n + 1), that sum and then the value. each: (2, N) for `HESSIAN`, the root of
        each sample's curvature and its share of the Hessian's trace.
        """
        n_samples, n = samples.shape
        zero = samples.dtype.type(0)
        q, v = cuda.shared.array(width, samples.dtype), cuda.shared.array(width, samples.dtype)
        y, sums = cuda.local.array(items, samples.dtype), cuda.local.array(items, samples.dtype)
        for f in range(cuda.threadIdx.x, width, THREADS):
            q[f] = point[f] if f < n else zero
            v[f] = vector[f] if f < n else zero
        cuda.syncthreads()
        for k in range(items):
            sums[k] = zero
        lane, teams, total = cuda.threadIdx.x & (lanes - 1), WARP // lanes, zero
        # The teams of a warp loop together, as shuffles demand. One past the end gets zeros.
        for first in range(warp_index() * teams, n_samples, warp_count() * teams):
            i = first + lane_index() // lanes
            row, length = samples[min(i, n_samples - 1)], n if i < n_samples else 0
            for k in range(items):
                y[k] = row[lane + k * lanes] if lane + k * lanes < length else zero
            z = dot(y, q, lane)
            exponent = _exponent(z, inverse)
            if job == HESSIAN_VECTOR:
                weight = _curvature(exponent, inverse) * dot(y, v, lane)
            elif job == HESSIAN:
                weight, share = type(z)(math.sqrt(_curvature(exponent, inverse))), zero
                for k in range(items):
                    share += (weight * y[k]) * (weight * y[k])
                share = sum_across(share, 1, lanes)
                if lane == 0 and i < n_samples:
                    each[0, i], each[1, i] = weight, share
            else:
                value, weight = _value_and_slope(z, mu, exponent)
                total += value
            if job >= GRADIENT:
                for k in range(items):
                    sums[k] += weight * y[k]
        add_up(sums, q, out[cuda.blockIdx.x, :n])
        total = block_sum(total if lane == 0 else zero, v)
        if cuda.threadIdx.x == 0:
            out[cuda.blockIdx.x, n] = total

    return fused_pass


# Narrow teams share the cost of log cosh among the samples of a warp. Wide ones hold long rows.
FUSED = {shape: _fused_pass(*shape) for shape in [(1, 8), (4, 8), (8, 16), (32, 16), (32, 32)]}


@kernel("real[:, :], int64, real, real, real[:, :], real[:, :], real[:, :]")
def contrast_terms(
    z: Any, contrast: int, mu: Any, inverse: Any, values: Any, slopes: Any, curvatures: Any
) -> None:
    """The sums of ``μ φ(z / μ)`` and its derivatives. Only log cosh may have μ other than 1.

    z: (m, count). values: (m, parts), a warp for each. slopes, curvatures: as z, or with no rows.
    """
    parts = values.shape[1]
    for task in range(warp_index(), values.size, warp_count()):
        row, part = task // parts, task % parts
        total = z.dtype.type(0)
        for i in range(part * WARP + lane_index(), z.shape[1], parts * WARP):
            entry = z[row, i]
            if contrast == LOG_COSH:
                exponent = _exponent(entry, inverse)
                value, slope = _value_and_slope(entry, mu, exponent)
                curvature = _curvature(exponent, inverse) if len(curvatures) else slope
            else:
                value, slope, curvature = logcosh.polynomial_terms(contrast, entry)
            total += value
            if len(slopes):
                slopes[row, i] = slope
            if len(curvatures):
                curvatures[row, i] = curvature
        total = warp_sum(total)
        if lane_index() == 0:
            values[row, part] = total


@kernel("real[:, :], int64[:], real[:], real[:, :]")
def scaled_rows(samples: Any, chosen: Any, factors: Any, out: Any) -> None:
    """``out = (factors[:, None] * samples)[chosen]``, a warp for each row."""
    for place in range(warp_index(), len(chosen), warp_count()):
        i = chosen[place]
        factor = factors[i]
        f = lane_index()
        while f < samples.shape[1]:
            out[place, f] = factor * samples[i, f]
            f += WARP
