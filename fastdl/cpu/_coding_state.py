"""What the coding kernels know of the dictionary and of a sample, and the products of the two.

Inside the kernels every atom has unit norm and every sample a largest entry near 1, so that no
threshold depends on scale. Rows are padded with zeros to whole tiles of vectors.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastdl.cpu._active_set import CROSS, GAIN, GAP, SOLUTION, WEIGHT, WORK, solve
from fastdl.cpu._jit import inline
from fastdl.cpu._simd import lanes, load, load_wide, splat, splat_wide, store, total, zeros
from fastdl.cpu._simd_search import like

TILE = 4
_WELL_APART = 200


class Tables(NamedTuple):
    """A prepared dictionary. With `l2`, an atom's norm is ``√(‖d‖² + l2)``."""

    atoms: Any  # (h, padded n)
    panels: Any  # The atoms as `_panels` lays them out.
    squares: Any  # Those panels squared, or none without a mask.
    gram: Any  # (h, over padded h), or no rows
    inverse_norms: Any  # (padded h,), zero for a zero atom
    ridges: Any  # (padded h,) l2 over the squared norm


class Settings(NamedTuple):
    """A rule in the form that the kernels share."""

    limit: int  # The most atoms in a code.
    radius: float  # The residual norm at which to stop.
    alpha: float
    positive: bool
    greedy: bool  # OMP, as against the lasso.
    order_recursive: bool
    eps: float


STATE = np.dtype(
    [
        ("size", np.int64),  # How many atoms are active.
        ("n_released", np.int64),
        ("steps", np.int64),
        ("repairs", np.int64),
        ("scale", np.float64),  # What the sample was multiplied by.
        ("norm", np.float64),
        ("error", np.float64),  # A running estimate of the squared residual norm.
        ("fall", np.float64),  # The last atom's weight times its distance from the others.
        ("level", np.float64),  # LARS only: the active correlations at the last knot.
        ("leniency", np.float64),  # How many times the usual rounding error is tolerated.
    ]
)


class Slot(NamedTuple):
    """One sample on its way to a code. Like `Tables` and `Settings`, it is passed by `refer`."""

    state: Any
    sample: Any  # (padded n,) zero where missing
    mask: Any  # (padded n,) ones and zeros
    residual: Any  # (padded n,)
    initial: Any  # (padded h,) the sample's correlations, or under a mask the atoms' gains
    products: Any  # (padded h,) without a Gram matrix: the residual times the atoms
    correlations: Any  # (padded h,) with the residual
    bars: Any  # (padded h,) what a correlation must exceed; infinite for an active atom
    knot: Any  # (padded h,) LARS only: the correlations at the last knot
    support: Any
    released: Any  # Positive OMP only: atoms that left during the present refit.
    table: Any
    factor: Any


@inline
def tile_less_rows(first: Any, start: int, matrix: Any, rows: Any, weights: Any, k: int) -> Any:
    """The tile of ``first − weights[:k] @ matrix[rows[:k]]`` at `start`, as one wide vector."""
    tile = load_wide(first, start, TILE)
    for i in range(k):
        tile -= splat_wide(weights[i], TILE) * load_wide(matrix, (rows[i], start), TILE)
    return tile


@inline
def subtract_rows(out: Any, first: Any, matrix: Any, rows: Any, weights: Any, k: int) -> None:
    """``out = first − weights[:k] @ matrix[rows[:k]]``."""
    for start in range(0, len(out), TILE * lanes(out)):
        store(out, start, tile_less_rows(first, start, matrix, rows, weights, k))


@inline
def _leave_over(tables: Tables, slot: Slot, vector: Any, weights: int, scale: float) -> float:
    """Put in `residual` what the atoms, at `scale` times a row of weights, leave of `vector`.

    Returns its squared norm.
    """
    table, residual, k = slot.table, slot.residual, slot.state.size
    for start in range(0, k, lanes(table)):
        scaled = load(table, (weights, start)) * load(table, (GAIN, start)) * splat(scale)
        store(table, (WORK, start), scaled)
    subtract_rows(residual, vector, tables.atoms, slot.support, table[WORK], k)
    squares = zeros(residual)
    for start in range(0, len(residual), lanes(residual)):
        part = load(residual, start) * load(slot.mask, start)
        store(residual, start, part)
        squares += part * part
    return total(squares)


@inline
def update_residual(tables: Tables, slot: Slot) -> float:
    """Compute the residual from the atoms themselves. Returns its norm."""
    return math.sqrt(np.float64(_leave_over(tables, slot, slot.sample, WEIGHT, like(slot.mask, 1))))


@inline
def _products(tables: Tables, slot: Slot, vector: Any, gain: float, out: int) -> None:
    for i in range(slot.state.size):
        products = zeros(vector)
        for start in range(0, len(vector), lanes(vector)):
            observed = load(vector, start) * load(slot.mask, start)
            products += observed * load(tables.atoms, (slot.support[i], start))
        slot.table[out, i] = total(products) * slot.table[GAIN, i] * gain


@inline
def cross_products(tables: Tables, slot: Slot, atom: int, gain: float) -> None:
    """Put the inner products of `atom` with the active atoms in CROSS."""
    if len(tables.gram):
        for i in range(slot.state.size):
            slot.table[CROSS, i] = tables.gram[slot.support[i], np.uintp(atom)]
    else:
        _products(tables, slot, tables.atoms[atom], gain, CROSS)


@inline
def project(tables: Tables, slot: Slot, atom: int, gain: float) -> tuple[float, float, float]:
    """Fit an atom by the active ones, from CROSS into SOLUTION.

    Returns its squared distance from their span, ``1 + ‖SOLUTION‖²``, and the correlation with the
    residual of its part outside the span, if the residual is that of a least-squares fit.
    """
    table, k, one = slot.table, slot.state.size, like(slot.table, 1)
    projected, length = solve(table, slot.factor, k, CROSS, SOLUTION)
    if _WELL_APART * (one - projected) > one + length:
        return one - projected, one + length, slot.correlations[atom]
    # Most digits have cancelled, so orthogonalise again, on the atoms themselves.
    distance = _leave_over(tables, slot, tables.atoms[atom], SOLUTION, one / gain)
    distance = (distance + tables.ridges[atom]) * gain * gain
    _products(tables, slot, slot.residual, gain, GAP)
    overlap = zeros(table)
    for start in range(0, len(slot.sample), lanes(table)):
        overlap += load(slot.residual, start) * load(slot.sample, start)
    slope = total(overlap) * gain
    for i in range(k):
        slope -= table[WEIGHT, i] * table[GAP, i]
        ridge = (
            tables.ridges[slot.support[i]] * table[GAIN, i] * table[GAIN, i] * table[SOLUTION, i]
        )
        table[GAP, i] -= ridge
        distance += ridge * table[SOLUTION, i]
    distance -= solve(table, slot.factor, k, GAP, GAP)[0]
    for start in range(0, k, lanes(table)):
        store(table, (SOLUTION, start), load(table, (SOLUTION, start)) + load(table, (GAP, start)))
    return distance, one + length, slope
