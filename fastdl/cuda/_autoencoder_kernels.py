"""Autoencoder kernels. A warp takes a sample, and its lanes share the features or the units.

Sums over samples are added atomically to float64 tables, whatever the samples' dtype.
"""

import math
from typing import Any

from fastdl.cuda._jit import WARP, WARPS, device, kernel
from fastdl.cuda._runtime import cuda
from fastdl.cuda._warps import (
    ALL_LANES,
    lane_index,
    warp_count,
    warp_dot,
    warp_in_block,
    warp_index,
    warp_sum,
)

# The entries of `terms`, the network's numbers and flags in the samples' dtype.
RELATIVE_BIAS, SCALE, LAMBDA1, LAMBDA2, PUBLISHED, MIRRORED, OUTPUT_RELU = range(7)
# The columns of `facts`: a sample's part of the bias, F, Σ z², and each row's multiple of itself.
OFFSET, SIZE, ACTIVITY, OWN = range(4)
N_FACTS = 4
# The longest residual that a warp keeps in shared memory.
SHARED_FEATURES = 384
# The samples that a warp of `dense_backward` sums before it adds to the tables.
STRIP = 64


@device
def _signed(epsilon: Any, z: Any, mirrored: bool) -> Any:
    """The bias as it is subtracted from z."""
    if not mirrored or z > type(z)(0):
        return epsilon
    return -epsilon if z < type(z)(0) else type(z)(0)


@device
def _offset(energy: Any, terms: Any) -> Any:
    relative = terms[RELATIVE_BIAS]
    # Zero times an energy that has overflowed would be NaN.
    return relative * type(energy)(math.sqrt(energy)) if relative else relative


@device
def _close_sample(
    y: Any, r: Any, size: Any, activity: Any, terms: Any, residuals: Any, i: int
) -> tuple[Any, Any]:
    """Turn the output in `r` into the gradient's r. Returns the loss and `OWN`.

    The loss's own r goes to row i of `residuals`, if that has rows.
    """
    square = overlap = zero = y.dtype.type(0)
    scale, output_relu = terms[SCALE], terms[OUTPUT_RELU] != zero
    f = lane_index()
    while f < len(y):
        cut = output_relu and r[f] < zero
        error = (zero if cut else r[f]) - scale * y[f]
        r[f] = kept = zero if cut else error
        square += error * error
        overlap += kept * y[f]
        if len(residuals):
            residuals[i, f] = error
        f += WARP
    penalty = terms[LAMBDA1] + terms[LAMBDA2] * activity
    loss = y.dtype.type(0.5) * (warp_sum(square) + penalty * size)
    return loss, penalty + warp_sum(overlap) if terms[PUBLISHED] else penalty


@device
def _add_totals(totals: Any, loss: Any, energy: Any) -> None:
    if lane_index() == 0:
        cuda.atomic.add(totals, 0, loss)
        cuda.atomic.add(totals, 1, energy)


@kernel("real[:, :], real[:, :], real[:], real[:], real[:], real[:, :], int64[:], int32[:, :]")
def gate(
    samples: Any,
    hidden: Any,
    bias: Any,
    squares: Any,
    terms: Any,
    facts: Any,
    counts: Any,
    atoms: Any,
) -> None:
    """Turn z in `hidden` (N, h) into a, which is zero off T, and list T in `atoms` (N, h)."""
    h, lane, zero = len(bias), lane_index(), samples.dtype.type(0)
    mirrored = terms[MIRRORED] != zero
    for i in range(warp_index(), len(samples), warp_count()):
        offset = _offset(warp_dot(samples[i], samples[i]), terms)
        first, count, size, activity = 0, 0, zero, zero
        while first < h:
            j, fires = first + lane, False
            if j < h:
                z, epsilon = hidden[i, j], bias[j] + offset
                fires = (abs(z) if mirrored else z) > epsilon
                hidden[i, j] = z - _signed(epsilon, z, mirrored) if fires else zero
                if fires:
                    size += squares[j]
                    activity += z * z
            votes = cuda.ballot_sync(ALL_LANES, fires) & ALL_LANES
            if fires:
                atoms[i, count + cuda.popc(votes & ((1 << lane) - 1))] = j
            count += cuda.popc(votes)
            first += WARP
        size, activity = warp_sum(size), warp_sum(activity)
        if lane == 0:
            facts[i, OFFSET], facts[i, SIZE], facts[i, ACTIVITY] = offset, size, activity
            counts[i] = count


@device
def _forward(y: Any, r: Any, active: Any, model: Any, offset: Any) -> tuple[Any, Any]:
    """Put the output in `r`, and return F and Σ z². A lane touches only its own entries of r."""
    weights, bias, squares, terms = model
    size = activity = zero = y.dtype.type(0)
    mirrored = terms[MIRRORED] != zero
    f = lane_index()
    while f < len(y):
        r[f] = zero
        f += WARP
    for place in range(len(active)):
        j = active[place]
        row = weights[j]
        z = warp_dot(row, y)
        a = z - _signed(bias[j] + offset, z, mirrored)
        f = lane_index()
        while f < len(y):
            r[f] += a * row[f]
            f += WARP
        size += squares[j]
        activity += z * z
    return size, activity


@device
def _backward(
    y: Any, r: Any, active: Any, model: Any, offset: Any, size: Any, own: Any, gradient: Any
) -> None:
    """Add the sample to the active rows. z is found again, so that T may have any size."""
    weights, bias, _, terms = model
    zero = y.dtype.type(0)
    mirrored, exact, of_z = terms[MIRRORED] != zero, terms[PUBLISHED] == zero, terms[LAMBDA2] * size
    for place in range(len(active)):
        j = active[place]
        row = weights[j]
        z = x = zero
        f = lane_index()
        while f < len(y):
            z += row[f] * y[f]
            x += row[f] * r[f]
            f += WARP
        z = warp_sum(z)
        a = z - _signed(bias[j] + offset, z, mirrored)
        b = of_z * z + warp_sum(x) if exact else of_z * z
        f = lane_index()
        while f < len(y):
            cuda.atomic.add(gradient, (j, f), a * r[f] + b * y[f] + own * row[f])
            f += WARP


@kernel(
    "real[:, :], int64[:], int64[:], int32[:], real[:, :], real[:], real[:], real[:], real[:, :], "
    "real[:, :], float64[:], float64[:], float64[:, :]"
)
def sparse_pass(
    samples: Any,
    starts: Any,
    counts: Any,
    atoms: Any,
    weights: Any,
    bias: Any,
    squares: Any,
    terms: Any,
    scratch: Any,
    residuals: Any,
    totals: Any,
    usage: Any,
    gradient: Any,
) -> None:
    """The whole pass, where sample i has the `counts[i]` atoms from ``atoms[starts[i]]`` on.

    scratch: (warps, n) for residuals too long for shared memory, or with no rows.
    """
    room = cuda.shared.array((WARPS, SHARED_FEATURES), samples.dtype)
    r = scratch[warp_index()] if len(scratch) else room[warp_in_block()]
    model = weights, bias, squares, terms
    total_loss = total_energy = samples.dtype.type(0)
    for i in range(warp_index(), len(samples), warp_count()):
        y, active = samples[i], atoms[starts[i] : starts[i] + counts[i]]
        energy = warp_dot(y, y)
        offset = _offset(energy, terms)
        size, activity = _forward(y, r, active, model, offset)
        loss, own = _close_sample(y, r, size, activity, terms, residuals, i)
        total_loss += loss
        total_energy += energy
        place = lane_index()
        while place < len(active):
            cuda.atomic.add(usage, active[place], 1.0)
            place += WARP
        if len(gradient):
            _backward(y, r, active, model, offset, size, own, gradient)
    _add_totals(totals, total_loss, total_energy)


@kernel("real[:, :], real[:, :], real[:], real[:, :], real[:, :], float64[:]")
def dense_residuals(
    samples: Any, outputs: Any, terms: Any, facts: Any, residuals: Any, totals: Any
) -> None:
    """Turn `outputs` (N, n) into the gradient's r, and complete the `facts` that `gate` began."""
    total_loss = total_energy = samples.dtype.type(0)
    for i in range(warp_index(), len(samples), warp_count()):
        y = samples[i]
        size, activity = facts[i, SIZE], facts[i, ACTIVITY]
        loss, own = _close_sample(y, outputs[i], size, activity, terms, residuals, i)
        total_loss += loss
        total_energy += warp_dot(y, y)
        if lane_index() == 0:
            facts[i, OWN] = own
    _add_totals(totals, total_loss, total_energy)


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
                z = a + _signed(bias[j] + facts[i, OFFSET], a, mirrored)
                b = terms[LAMBDA2] * facts[i, SIZE] * z
            if len(of_y):
                of_y[i, j] = b + of_y[i, j] if exact and a != zero else b
        cuda.atomic.add(usage, j, count)
        cuda.atomic.add(own, j, multiple)
