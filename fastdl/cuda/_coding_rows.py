"""The kernels before and after a coder's: scaling rows, thresholding them, and packing codes.

A warp takes a row.
"""

import math
from typing import Any

import numpy as np

from fastdl.cuda._jit import WARP, device, kernel
from fastdl.cuda._runtime import cuda
from fastdl.cuda._warps import (
    ALL_LANES,
    lane_index,
    warp_count,
    warp_index,
    warp_max,
    warp_sum,
)

# The columns of `facts`, in the units of the scaled sample. ERROR is its squared residual norm.
UNSCALE, ALPHA, TOLERANCE, ERROR = range(4)
N_FACTS = 4


@device
def _unit_scale(peak: Any, bound: int) -> Any:
    """The power of two, as a float64, that brings the lanes' largest `peak` near 1."""
    exponent = math.frexp(np.float64(warp_max(peak)))[1]
    return np.float64(math.ldexp(1.0, min(max(-exponent, -bound), bound)))


@kernel("real[:, :], float64, float64, real[:, :], real[:], real[:]", wide=True)
def normalize(
    dictionary: Any, root_l2: float, tiny: float, atoms: Any, inverse_norms: Any, ridges: Any
) -> None:
    """Fill in `Tables`. An atom shorter than `tiny` counts as zero."""
    real, n = dictionary.dtype.type, dictionary.shape[1]
    for j in range(warp_index(), len(dictionary), warp_count()):
        peak, squares = real(0), np.float64(0)
        for f in range(lane_index(), n, WARP):
            peak = max(peak, abs(dictionary[j, f]))
        scale = _unit_scale(peak, 1021)
        for f in range(lane_index(), n, WARP):
            squares += (scale * dictionary[j, f]) * (scale * dictionary[j, f])
        norm = math.sqrt(warp_sum(squares)) / scale
        inverse = 1 / math.hypot(norm, root_l2) if norm >= tiny else 0.0
        for f in range(lane_index(), n, WARP):
            atoms[j, f] = dictionary[j, f] * real(inverse)
        if lane_index() == 0:
            inverse_norms[j], ridges[j] = inverse, (root_l2 * inverse) * (root_l2 * inverse)


@kernel("real[:, :], bool[:, :], int64, float64, float64, real[:, :], real[:, :]", wide=True)
def scale_samples(
    samples: Any, mask: Any, bound: int, alpha: float, tol: float, out: Any, facts: Any
) -> None:
    """Copy the samples without their missing entries, each at a largest entry near 1.

    mask: as `samples`, or with no columns. bound: the largest power of two to scale by. A negative
    `alpha` stands for 1 at any scale.
    """
    real, (n_samples, n) = samples.dtype.type, samples.shape
    for i in range(warp_index(), n_samples, warp_count()):
        peak = squares = real(0)
        for f in range(lane_index(), n, WARP):
            out[i, f] = entry = samples[i, f] if not mask.size or mask[i, f] else real(0)
            peak = max(peak, abs(entry))
        scale = _unit_scale(peak, bound)
        for f in range(lane_index(), n, WARP):
            out[i, f] = entry = out[i, f] * real(scale)
            squares += entry * entry
        squares = warp_sum(squares)
        if lane_index() == 0:
            facts[i, UNSCALE], facts[i, ERROR] = 1 / scale, squares
            facts[i, ALPHA] = alpha * scale if alpha >= 0 else 1.0
            facts[i, TOLERANCE] = tol * scale * scale


@kernel("real[:, :], real, int64, int64[:], int32[:, :]")
def shrink(values: Any, alpha: Any, positive: int, lengths: Any, indices: Any) -> None:
    """Soft-threshold each row of `values`, and move what is left of it to the row's front."""
    (n_samples, h), lane, zero = values.shape, lane_index(), values.dtype.type(0)
    for i in range(warp_index(), n_samples, warp_count()):
        length = 0
        for first in range(0, h, WARP):
            value = values[i, first + lane] if first + lane < h else zero
            kept = (value if positive else abs(value)) > alpha
            votes = cuda.ballot_sync(ALL_LANES, kept) & ALL_LANES
            cuda.syncwarp()  # A lane overwrites what another has just read.
            if kept:
                place = length + cuda.popc(votes & ((1 << lane) - 1))
                values[i, place] = value - alpha if value > zero else value + alpha
                indices[i, place] = first + lane
            length += cuda.popc(votes)
        if lane == 0:
            lengths[i] = length


@kernel("real[:, :], int32[:, :], int64[:], real[:], int32[:]")
def pack(values: Any, indices: Any, indptr: Any, to_values: Any, to_indices: Any) -> None:
    """Join the rows' fronts, so that row i starts at ``indptr[i]``."""
    for i in range(warp_index(), len(values), warp_count()):
        start = indptr[i]
        for place in range(lane_index(), indptr[i + 1] - start, WARP):
            to_values[start + place] = values[i, place]
            to_indices[start + place] = indices[i, place]
