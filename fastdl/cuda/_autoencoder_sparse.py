"""The autoencoder's pass over the active rows alone, a warp for each sample.

The warp visits four rows at a time, so that their loads overlap and they share their shuffles.
Each quarter of the warp keeps the numbers of one of the four.
"""

from typing import Any

import numpy as np

from fastdl.cuda._autoencoder_kernels import (
    LAMBDA2,
    MIRRORED,
    PUBLISHED,
    Share,
    add_totals,
    close_sample,
    offset_for,
    signed,
)
from fastdl.cuda._jit import WARP, Kernel, device, kernel
from fastdl.cuda._runtime import cuda
from fastdl.cuda._warps import (
    QUARTER,
    four_sums,
    from_quarters,
    lane_index,
    sum_across,
    warp_count,
    warp_index,
    warp_sum,
)

# The rows of a copy of `tallies`: each unit's samples, and its multiple of its own row.
USAGE, OWN = range(2)


@device
def _group(active: Any, first: int) -> tuple[Any, bool, Any]:
    """This quarter's unit, whether it counts, and all four units. Past the end, they repeat."""
    place = first + lane_index() // QUARTER
    j = active[np.uint32(min(place, len(active) - 1))]
    a, b, c, d = from_quarters(j)
    units = np.uint32(a), np.uint32(b), np.uint32(c), np.uint32(d)
    return np.uint32(j), place < len(active), units


@device
def _entries(weights: Any, units: Any, item: int) -> Any:
    f = lane_index() + item * WARP
    return weights[units[0]][f], weights[units[1]][f], weights[units[2]][f], weights[units[3]][f]


@device
def _product(weights: Any, units: Any, share: Share, vector: Any) -> Any:
    """The inner product of this quarter's row with the share's y or r."""
    a = b = c = d = vector.dtype.type(0)
    for item in range(share.items):
        w, x = _entries(weights, units, item), vector[np.uint32(item * share.stride)]
        a, b, c, d = a + w[0] * x, b + w[1] * x, c + w[2] * x, d + w[3] * x
    return four_sums(a, b, c, d)


@device
def _begin(share: Share, sample: Any) -> Any:
    """Copy the sample to y, and clear r. Returns its squared norm."""
    energy = zero = sample.dtype.type(0)
    for item in range(share.items):
        at, f = np.uint32(item * share.stride), lane_index() + item * WARP
        entry = sample[f] if f < len(sample) else zero
        share.y[at], share.r[at] = entry, zero
        energy += entry * entry
    return warp_sum(energy)


@device
def _forward(share: Share, active: Any, model: Any, offset: Any) -> tuple[Any, Any]:
    """Add the output to r, and return F and Σ z²."""
    weights, bias, squares, terms = model
    size = activity = zero = weights.dtype.type(0)
    mirrored, first, r = terms[MIRRORED] != zero, 0, share.r
    while first < len(active):
        j, counts, units = _group(active, first)
        epsilon, square = bias[j] + offset, squares[j]
        z = _product(weights, units, share, share.y)
        a = from_quarters(z - signed(epsilon, z, mirrored) if counts else zero)
        for item in range(share.items):
            at, w = np.uint32(item * share.stride), _entries(weights, units, item)
            r[at] = r[at] + a[0] * w[0] + a[1] * w[1] + a[2] * w[2] + a[3] * w[3]
        if counts:
            size += square
            activity += z * z
        first += 4
    return sum_across(size, QUARTER, WARP), sum_across(activity, QUARTER, WARP)


@device
def _add(row: Any, a: Any, b: Any, share: Share, n: int) -> None:
    """``row += a r + b y``."""
    for item in range(share.items):
        at, f = np.uint32(item * share.stride), lane_index() + item * WARP
        if f < n:
            cuda.atomic.add(row, f, a * share.r[at] + b * share.y[at])


@device
def _backward(
    share: Share, n: int, active: Any, model: Any, offset: Any, size: Any, gradient: Any
) -> None:
    """Add the sample to the active rows. z is found again, so that T may have any size."""
    weights, bias, _, terms = model
    zero, first = weights.dtype.type(0), 0
    mirrored, exact, of_z = terms[MIRRORED] != zero, terms[PUBLISHED] == zero, terms[LAMBDA2] * size
    while first < len(active):
        j, _, units = _group(active, first)
        epsilon = bias[j] + offset
        z, x = _product(weights, units, share, share.y), _product(weights, units, share, share.r)
        a = from_quarters(z - signed(epsilon, z, mirrored))
        b = from_quarters(of_z * z + x if exact else of_z * z)
        _add(gradient[units[0]], a[0], b[0], share, n)
        if first + 1 < len(active):
            _add(gradient[units[1]], a[1], b[1], share, n)
        if first + 2 < len(active):
            _add(gradient[units[2]], a[2], b[2], share, n)
        if first + 3 < len(active):
            _add(gradient[units[3]], a[3], b[3], share, n)
        first += 4


@device
def _tally(tallies: Any, active: Any, own: Any) -> None:
    place, real = lane_index(), tallies.dtype.type
    while place < len(active):
        j = np.uint32(active[place])
        cuda.atomic.add(tallies[USAGE], j, real(1))
        if own != real(0):
            cuda.atomic.add(tallies[OWN], j, own)
        place += WARP


def _sparse_pass(items: int) -> Kernel:
    """The pass in which a lane's share of a row is `items` registers, or with 0 stays in memory."""

    @kernel(
        "real[:, :], int64[:], int64[:], int32[:], real[:, :], real[:], real[:], real[:], "
        "real[:, :, :], real[:, :], float64[:], real[:, :, :], real[:, :, :]"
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
        tallies: Any,
        gradient: Any,
    ) -> None:
        """The whole pass, where sample i has the `counts[i]` atoms from ``atoms[starts[i]]`` on.

        `weights` has its rows padded with zeros to a width of whole items. Each warp adds to one
        of the copies in `tallies` (copies, 2, h) and `gradient` (copies, h or 0, width).
        scratch: (warps, 2, width), for shares in memory.
        """
        n, zero, me = samples.shape[1], samples.dtype.type(0), warp_index()
        if items:
            y, r = cuda.local.array(items, samples.dtype), cuda.local.array(items, samples.dtype)
            share = Share(y, r, items, 1)
        else:
            y, r = scratch[me, 0][lane_index() :], scratch[me, 1][lane_index() :]
            share = Share(y, r, weights.shape[1] // WARP, WARP)
        model, total_loss, total_energy = (weights, bias, squares, terms), zero, zero
        copy = me % len(tallies)
        for i in range(me, len(samples), warp_count()):
            energy, active = _begin(share, samples[i]), atoms[starts[i] : starts[i] + counts[i]]
            offset = offset_for(energy, terms)
            size, activity = _forward(share, active, model, offset)
            loss, own = close_sample(share, size, activity, terms, residuals, i)
            total_loss += loss
            total_energy += energy
            _tally(tallies[copy], active, own)
            if gradient.size:
                _backward(share, n, active, model, offset, size, gradient[copy])
        add_totals(totals, total_loss, total_energy)

    return sparse_pass


SPARSE_PASSES = {items: _sparse_pass(items) for items in (2, 4, 8, 0)}
