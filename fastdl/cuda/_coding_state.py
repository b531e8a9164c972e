"""What a warp knows of the dictionary and of its sample, and the products of the two.

Every atom has unit norm and every sample a largest entry near 1, so that no threshold depends on
scale. Barriers are placed as in `_coding_active`.
"""

from typing import Any, NamedTuple

from fastdl.cuda._coding_active import (
    CROSS,
    GAIN,
    GAP,
    SOLUTION,
    WEIGHT,
    solve,
    squared_norm,
)
from fastdl.cuda._jit import WARP, device
from fastdl.cuda._runtime import cuda
from fastdl.cuda._warps import ALL_LANES, lane_index, warp_max, warp_sum

# The atoms that a lane correlates at once, so that several loads are under way together.
TILE = 4
_WELL_APART = 200

# The rows of `Slot.work`. BARS is what a correlation must exceed, infinite for an active atom.
CORRELATIONS, BARS, LAST_KNOT, RESIDUAL = range(4)
N_WORK = 4
# The entries of `Slot.counts`. SIZE is how many atoms are active.
SIZE, N_RELEASED, STEPS, REPAIRS = range(4)
FAVOURITE = 4  # The best of this lane's atoms in the last scan.
N_COUNTS = 5
# The entries of `Slot.state`.
NORM = 0
LENIENCY = 1  # How many times the usual rounding error is tolerated.
FALL = 2  # The last atom's weight times its distance from the others.
LEVEL = 3  # LARS only: the active correlations at the last knot.
PROMISE = 4  # By how much the lane's favourite cleared its bar then.
WORTHWHILE = 5  # The lasso only: the excess for which an atom may enter without a new scan.
N_STATE = 6


class Tables(NamedTuple):
    """A prepared dictionary. With `l2`, an atom's norm is ``√(‖d‖² + l2)``."""

    atoms: Any  # (h, n)
    matrix: Any  # The Gram matrix (h, padded h), or without one the atoms' transpose (n, padded h)
    has_gram: bool
    inverse_norms: Any  # (h,), zero for a zero atom
    ridges: Any  # (h,) l2 over the squared norm


class Method(NamedTuple):
    """A rule in the form that the steps share."""

    limit: int  # The most atoms in a code.
    capacity: int  # The most that there is room for.
    positive: bool
    keep_signs: bool  # Whether an atom leaves when its weight reaches zero.
    greedy: bool  # OMP, as against the lasso or LARS.
    order_recursive: bool
    plain: bool  # OMP with no option, which keeps neither bars nor correlations.
    eps: Any


class Slot(NamedTuple):
    """One sample on its way to a code."""

    sample: Any  # (n,) zero where missing
    seen: Any  # (n,) ones and zeros, or empty without a mask
    initial: Any  # (padded h,) the sample's correlations, or under a mask the atoms' gains
    work: Any  # (N_WORK, max(h, n))
    released: Any  # Positive OMP only: atoms that left during the present refit.
    counts: Any  # Each lane has its own copy, in registers.
    state: Any  # Likewise.
    support: Any
    table: Any


@device
def _leave_over(tables: Tables, slot: Slot, vector: Any, weights: int, scale: Any) -> Any:
    """Put in RESIDUAL what the atoms, at `scale` times a row of weights, leave of `vector`.

    Returns its squared norm.
    """
    table, squares = slot.table, slot.table.dtype.type(0)
    cuda.syncwarp()
    f = lane_index()
    while f < len(vector):
        left, i = vector[f], 0
        while i < slot.counts[SIZE]:
            left -= table[weights, i] * table[GAIN, i] * scale * tables.atoms[slot.support[i], f]
            i += 1
        if len(slot.seen):
            left *= slot.seen[f]
        slot.work[RESIDUAL, f] = left
        squares += left * left
        f += WARP
    cuda.syncwarp()
    return warp_sum(squares)


@device
def update_residual(tables: Tables, slot: Slot) -> Any:
    """Compute the residual from the atoms themselves. Returns its squared norm."""
    return _leave_over(tables, slot, slot.sample, WEIGHT, slot.table.dtype.type(1))


@device
def _observed_dot(slot: Slot, left: Any, right: Any) -> Any:
    total = slot.table.dtype.type(0)
    f = lane_index()
    while f < len(slot.sample):
        total += (left[f] * slot.seen[f] if len(slot.seen) else left[f]) * right[f]
        f += WARP
    return warp_sum(total)


@device
def _products(tables: Tables, slot: Slot, vector: Any, gain: Any, out: int) -> None:
    cuda.syncwarp()
    for i in range(slot.counts[SIZE]):
        product = _observed_dot(slot, vector, tables.atoms[slot.support[i]])
        if lane_index() == 0:
            slot.table[out, i] = product * slot.table[GAIN, i] * gain
    cuda.syncwarp()


@device
def cross_products(tables: Tables, slot: Slot, atom: int, gain: Any) -> None:
    """Put the inner products of `atom` with the active atoms in CROSS, for `project` alone.

    Only a solve reads that row, and between its own barriers, so the gather needs none.
    """
    if tables.has_gram:
        i = lane_index()
        while i < slot.counts[SIZE]:
            slot.table[CROSS, i] = tables.matrix[slot.support[i], atom]
            i += WARP
    else:
        _products(tables, slot, tables.atoms[atom], gain, CROSS)


@device
def correlation_of(tables: Tables, slot: Slot, atom: int) -> Any:
    """One atom's product with the residual, which without a Gram matrix must be up to date."""
    if not tables.has_gram:
        product = _observed_dot(slot, slot.work[RESIDUAL], tables.atoms[atom])
        return product * slot.initial[atom] if len(slot.seen) else product
    fitted, i = slot.table.dtype.type(0), lane_index()
    while i < slot.counts[SIZE]:
        fitted += slot.table[WEIGHT, i] * tables.matrix[slot.support[i], atom]
        i += WARP
    return slot.initial[atom] - warp_sum(fitted)


@device
def project(tables: Tables, slot: Slot, atom: int, gain: Any, slope: Any) -> tuple[Any, Any, Any]:
    """Fit an atom by the active ones, from CROSS into SOLUTION.

    Returns its squared distance from their span, ``1 + ‖SOLUTION‖²``, and `slope`, its correlation
    with the residual. For an atom near the span that is found afresh, as after a least-squares fit.
    """
    table, k, real = slot.table, slot.counts[SIZE], slot.table.dtype.type
    distance = real(1) - solve(table, k, CROSS, SOLUTION)
    spread = real(1) + squared_norm(table, SOLUTION, k)
    if real(_WELL_APART) * distance > spread:
        return distance, spread, slope
    # Most digits have cancelled, so orthogonalise again, on the atoms themselves.
    distance = _leave_over(tables, slot, tables.atoms[atom], SOLUTION, real(1) / gain)
    distance = (distance + tables.ridges[atom]) * gain * gain
    _products(tables, slot, slot.work[RESIDUAL], gain, GAP)
    slope = _observed_dot(slot, slot.work[RESIDUAL], slot.sample) * gain
    for i in range(k):
        slope -= table[WEIGHT, i] * table[GAP, i]
        distance += ridge(tables, slot, i) * table[SOLUTION, i] * table[SOLUTION, i]
    cuda.syncwarp()
    for i in range(lane_index(), k, WARP):
        table[GAP, i] -= ridge(tables, slot, i) * table[SOLUTION, i]
    distance -= solve(table, k, GAP, GAP)
    for i in range(lane_index(), k, WARP):
        table[SOLUTION, i] += table[GAP, i]
    cuda.syncwarp()
    return distance, spread, slope


@device
def ridge(tables: Tables, slot: Slot, column: int) -> Any:
    """The share of an active atom's unit norm that is the ridge penalty's."""
    gain = slot.table[GAIN, column]
    return tables.ridges[slot.support[column]] * gain * gain


@device
def first_best(score: Any, atom: int) -> tuple[int, Any]:
    """Of the lanes' atoms, the first with the highest score, and that score. None may be NaN."""
    top, first = warp_max(score), -1
    if top > type(top)(0):
        tied = cuda.ballot_sync(ALL_LANES, score == top) & ALL_LANES
        while tied:
            other = cuda.shfl_sync(ALL_LANES, atom, cuda.ffs(tied) - 1)
            first = other if first < 0 else min(first, other)
            tied &= tied - 1
    return first, top


@device
def _score(method: Method, slot: Slot, j: int, value: Any, noise: Any) -> Any:
    """Keep an atom's new correlation, and say how good a choice the atom is."""
    if method.plain:
        return abs(value)
    work, real = slot.work, slot.work.dtype.type
    if not method.order_recursive:
        work[CORRELATIONS, j] = value
        return (value if method.positive else abs(value)) - work[BARS, j]
    # The last step took one unit vector from the residual, so the change in the correlation shows
    # the atom's part along that vector. The bar holds the sum of those parts' squares.
    part = (work[CORRELATIONS, j] - value) * (real(1) / slot.state[FALL])
    inside = work[BARS, j] + part * part
    work[CORRELATIONS, j], work[BARS, j] = value, inside
    usable = abs(value) > noise and real(1) - inside > real(4) * method.eps
    return value * value / (real(1) - inside) if usable else real(0)


@device
def _add_row(tile: Any, weight: Any, row: Any, j: int) -> Any:
    return (
        tile[0] + weight * row[j],
        tile[1] + weight * row[j + WARP],
        tile[2] + weight * row[j + 2 * WARP],
        tile[3] + weight * row[j + 3 * WARP],
    )


@device
def _correlate(tables: Tables, slot: Slot, j: int) -> Any:
    """The residual's products with the `TILE` atoms j, j + 32 and so on."""
    real = slot.table.dtype.type
    tile = real(0), real(0), real(0), real(0)
    if tables.has_gram:
        tile = _add_row(tile, real(1), slot.initial, j)
        i = 0
        while i < slot.counts[SIZE]:
            tile = _add_row(tile, -slot.table[WEIGHT, i], tables.matrix[slot.support[i]], j)
            i += 1
    else:
        f = 0
        while f < len(slot.sample):
            tile = _add_row(tile, slot.work[RESIDUAL, f], tables.matrix[f], j)
            f += 1
    return tile


@device
def _better(
    method: Method, slot: Slot, noise: Any, h: int, best: Any, j: int, product: Any
) -> tuple[Any, int, Any]:
    """The score, index and correlation of atom j, if there is one and it beats `best`."""
    if j >= h:
        return best
    value = product * slot.initial[j] if len(slot.seen) else product
    score = _score(method, slot, j, value, noise)
    return (score, j, value) if score > best[0] else best


@device
def scan(method: Method, tables: Tables, slot: Slot, noise: Any) -> tuple[int, Any, Any]:
    """Correlate every atom with the residual, which without a Gram matrix must be up to date.

    Returns the first best atom, by how much it clears its bar (zero if none does), and its
    correlation.
    """
    j, h, zero = lane_index(), len(tables.atoms), slot.table.dtype.type(0)
    best = zero, j, zero
    cuda.syncwarp()
    while j < h:
        # A loop over the tile would put it in memory.
        a, b, c, d = _correlate(tables, slot, j)
        best = _better(method, slot, noise, h, best, j, a)
        best = _better(method, slot, noise, h, best, j + WARP, b)
        best = _better(method, slot, noise, h, best, j + 2 * WARP, c)
        best = _better(method, slot, noise, h, best, j + 3 * WARP, d)
        j += TILE * WARP
    cuda.syncwarp()
    slot.state[PROMISE], slot.counts[FAVOURITE] = best[0], best[1]
    atom, score = first_best(best[0], best[1])
    correlation = cuda.shfl_sync(ALL_LANES, best[2], atom & (WARP - 1))
    return atom, abs(correlation) if method.order_recursive and atom >= 0 else score, correlation
