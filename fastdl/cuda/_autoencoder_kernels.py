"""Autoencoder kernels around the matrix products, and what the sparse pass shares with them.

A warp takes a sample. Lane l has entries l, l + 32 and so on of a row: its share.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastdl.cuda._jit import WARP, device, kernel
from fastdl.cuda._runtime import cuda
from fastdl.cuda._warps import (
    ALL_LANES,
    lane_index,
    running_sum,
    warp_count,
    warp_dot,
    warp_index,
    warp_sum,
)

# The entries of `terms`, the network's numbers and flags in the samples' dtype.
RELATIVE_BIAS, SCALE, LAMBDA1, LAMBDA2, PUBLISHED, MIRRORED, OUTPUT_RELU = range(7)
# The columns of `facts`: a sample's part of the bias, F, Σ z², and each row's multiple of itself.
OFFSET, SIZE, ACTIVITY, OWN = range(4)
N_FACTS = 4
# The entries that a lane of `list_active` asks for at once. Fewer would leave the memory idle.
_AHEAD = 16
# The samples that a warp of `dense_backward` sums before it adds to the tables.
STRIP = 64


@device
def signed(epsilon: Any, z: Any, mirrored: bool) -> Any:
    """The bias as it is subtracted from z."""
    if not mirrored or z > type(z)(0):
        return epsilon
    return -epsilon if z < type(z)(0) else type(z)(0)


@device
def offset_for(energy: Any, terms: Any) -> Any:
    relative = terms[RELATIVE_BIAS]
    # Zero times an energy that has overflowed would be NaN.
    return relative * type(energy)(math.sqrt(energy)) if relative else relative


class Share(NamedTuple):
    """A lane's entries of the sample y and of its r: `items` of them, `stride` apart."""

    y: Any
    r: Any
    items: int
    stride: int


@device
def close_sample(
    share: Share, size: Any, activity: Any, terms: Any, residuals: Any, i: int
) -> tuple[Any, Any]:
    """Turn the output in r into the gradient's r. Returns the loss and `OWN`.

    The loss's own r goes to row i of `residuals`, if that has rows.
    """
    y, r, items, stride = share
    square = overlap = zero = y.dtype.type(0)
    scale, output_relu = terms[SCALE], terms[OUTPUT_RELU] != zero
    for item in range(items):
        at, f = np.uint32(item * stride), lane_index() + item * WARP
        cut = output_relu and r[at] < zero
        error = (zero if cut else r[at]) - scale * y[at]
        r[at] = kept = zero if cut else error
        square += error * error
        overlap += kept * y[at]
        if len(residuals) and f < residuals.shape[1]:
            residuals[i, f] = error
    penalty = terms[LAMBDA1] + terms[LAMBDA2] * activity
    loss = y.dtype.type(0.5) * (warp_sum(square) + penalty * size)
    return loss, penalty + warp_sum(overlap) if terms[PUBLISHED] else penalty


@device
def add_totals(totals: Any, loss: Any, energy: Any) -> None:
    if lane_index() == 0:
        cuda.atomic.add(totals, 0, loss)
        cuda.atomic.add(totals, 1, energy)


@device
def _sample_offset(sample: Any, terms: Any) -> Any:
    relative = terms[RELATIVE_BIAS]
    return offset_for(warp_dot(sample, sample), terms) if relative else relative


@device
def _fires(z: Any, epsilon: Any, mirrored: bool) -> bool:
    return (abs(z) if mirrored else z) > epsilon


@kernel("real[:, :], real[:, :], real[:], real[:], int64[:], int32[:, :]")
def list_active(samples: Any, hidden: Any, bias: Any, terms: Any, counts: Any, atoms: Any) -> None:
    """List T at the front of each row of `atoms`, from z in `hidden`. Both are (N, h)."""
    h, lane, zero = len(bias), lane_index(), samples.dtype.type(0)
    mirrored = terms[MIRRORED] != zero
    for i in range(warp_index(), len(samples), warp_count()):
        offset, first, count = _sample_offset(samples[i], terms), lane, 0
        while first - lane < h:
            z, left, marks = hidden[i], np.int32(h - first), 0
            for item in range(_AHEAD):
                j, inside = np.int64(np.uint32(first)) + item * WARP, item * WARP < left
                epsilon = bias[j] + offset if inside else zero
                if _fires(z[j] if inside else zero, epsilon, mirrored):
                    marks |= 1 << item
            found = cuda.popc(marks)
            end = count + running_sum(found)
            for place in range(end - found, end):
                atoms[i, place] = first + (cuda.ffs(marks) - 1) * WARP
                marks &= marks - 1
            count = cuda.shfl_sync(ALL_LANES, end, WARP - 1)
            first += _AHEAD * WARP
        if lane == 0:
            counts[i] = count


@kernel("real[:, :], real[:, :], real[:], real[:], real[:], real[:, :]")
def gate(samples: Any, hidden: Any, bias: Any, squares: Any, terms: Any, facts: Any) -> None:
    """Turn z in `hidden` (N, h) into a, which is zero off T, and begin the `facts`."""
    zero = samples.dtype.type(0)
    mirrored = terms[MIRRORED] != zero
    for i in range(warp_index(), len(samples), warp_count()):
        offset, j, size, activity = _sample_offset(samples[i], terms), lane_index(), zero, zero
        while j < len(bias):
            z, epsilon, a = hidden[i, j], bias[j] + offset, zero
            if _fires(z, epsilon, mirrored):
                a = z - signed(epsilon, z, mirrored)
                size += squares[j]
                activity += z * z
            hidden[i, j] = a
            j += WARP
        size, activity = warp_sum(size), warp_sum(activity)
        if lane_index() == 0:
            facts[i, OFFSET], facts[i, SIZE], facts[i, ACTIVITY] = offset, size, activity


@kernel("real[:, :], real[:, :], real[:], real[:, :], real[:, :], float64[:]")
def dense_residuals(
    samples: Any, outputs: Any, terms: Any, facts: Any, residuals: Any, totals: Any
) -> None:
    """Turn `outputs` (N, n) into the gradient's r, and complete the `facts` that `gate` began."""
    total_loss = total_energy = samples.dtype.type(0)
    for i in range(warp_index(), len(samples), warp_count()):
        y, r = samples[i][lane_index() :], outputs[i][lane_index() :]
        share = Share(y, r, (len(y) + WARP - 1) // WARP, WARP)
        loss, own = close_sample(share, facts[i, SIZE], facts[i, ACTIVITY], terms, residuals, i)
        total_loss += loss
        total_energy += warp_dot(samples[i], samples[i])
        if lane_index() == 0:
            facts[i, OWN] = own
    add_totals(totals, total_loss, total_energy)


@kernel("real[:, :], real[:], real[:], real[:, :], real[:, :], float64[:], float64[:]")
def dense_backward(
    hidden: Any, bias: Any, terms: Any, facts: Any, of_y: Any, usage: Any, own: Any
) -> None:
    """Sum each unit's usage and multiple of itself, a lane for each unit and strip of samples.

    of_y: (N, h), or with no rows. It turns from ``W r`` into each row's multiple of the sample.
    """
    n_samples, h = hidden.shape
    zero, tiles = hidden.dtype.type(0), (h + WARP - 1) // WARP
    mirrored, exact = terms[MIRRORED] != zero, terms[PUBLISHED] == zero
    for task in range(warp_index(), tiles * ((n_samples + STRIP - 1) // STRIP), warp_count()):
        first, j = task // tiles * STRIP, task % tiles * WARP + lane_index()
        if j >= h:
            continue
        count = multiple = zero
        for i in range(first, min(first + STRIP, n_samples)):
            a, b = hidden[i, j], zero
            if a != zero:
                count += hidden.dtype.type(1)
                multiple += facts[i, OWN]
                z = a + signed(bias[j] + facts[i, OFFSET], a, mirrored)
                b = terms[LAMBDA2] * facts[i, SIZE] * z
            if len(of_y):
                of_y[i, j] = b + of_y[i, j] if exact and a != zero else b
        cuda.atomic.add(usage, j, count)
        cuda.atomic.add(own, j, multiple)
