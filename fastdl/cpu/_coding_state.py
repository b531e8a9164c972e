"""What the coding kernels know of the dictionary and of a sample, and the products of the two.

Inside the kernels every atom has unit norm and every sample a largest entry near 1, so that no
threshold depends on scale. Rows are padded with zeros to whole tiles of vectors.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastdl.cpu._active_set import CROSS, GAIN, WEIGHT, WORK
from fastdl.cpu._jit import inline
from fastdl.cpu._simd import lanes, load, splat, store, total, zeros

TILE = 4


class Tables(NamedTuple):
    """A prepared dictionary. With `l2`, an atom's norm is ``√(‖d‖² + l2)``."""

    atoms: Any  # (h, padded n)
    transposed: Any  # (n, padded h)
    squares: Any  # (n, padded h), or no rows without a mask
    gram: Any  # (h, over padded h), or no rows
    inverse_norms: Any  # (padded h,), zero for a zero atom
    ridges: Any  # (padded h,) l2 over the squared norm


class Settings(NamedTuple):
    """A rule in the form that the kernels share."""

    limit: int  # The most atoms in a code.
    radius: float  # The residual norm at which to stop.
    alpha: float
    positive: bool
    keep_signs: bool  # Whether an atom leaves when its weight reaches zero.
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
    """One sample on its way to a code."""

    state: Any
    sample: Any  # (padded n,) zero where missing
    mask: Any  # (padded n,) ones and zeros
    residual: Any  # (padded n,)
    initial: Any  # (padded h,) the sample's correlations, or under a mask the atoms' gains
    correlations: Any  # (padded h,) with the residual
    bars: Any  # (padded h,) what a correlation must exceed; infinite for an active atom
    path: Any  # (3, padded h) for LARS and order-recursive OMP: earlier correlations, and scratch
    support: Any
    released: Any  # Positive OMP only: atoms that left during the present refit.
    table: Any
    factor: Any


@inline
def subtract_rows(out: Any, first: Any, matrix: Any, rows: Any, weights: Any, k: int) -> None:
    """``out = first − weights[:k] @ matrix[rows[:k]]``."""
    width = lanes(out)
    for start in range(0, len(out), TILE * width):
        a, b = load(first, start), load(first, start + width)
        c, d = load(first, start + 2 * width), load(first, start + 3 * width)
        for i in range(k):
            row, weight = rows[i], splat(weights[i])
            a -= weight * load(matrix, (row, start))
            b -= weight * load(matrix, (row, start + width))
            c -= weight * load(matrix, (row, start + 2 * width))
            d -= weight * load(matrix, (row, start + 3 * width))
        store(out, start, a)
        store(out, start + width, b)
        store(out, start + 2 * width, c)
        store(out, start + 3 * width, d)


@inline
def update_residual(tables: Tables, slot: Slot) -> float:
    """Compute the residual from the atoms themselves. Returns its norm."""
    table, residual, k = slot.table, slot.residual, slot.state.size
    for start in range(0, k, lanes(table)):
        store(table, (WORK, start), load(table, (WEIGHT, start)) * load(table, (GAIN, start)))
    subtract_rows(residual, slot.sample, tables.atoms, slot.support, table[WORK], k)
    squares = zeros(residual)
    for start in range(0, len(residual), lanes(residual)):
        part = load(residual, start)
        if len(tables.squares):
            part *= load(slot.mask, start)
            store(residual, start, part)
        squares += part * part
    return math.sqrt(np.float64(total(squares)))


@inline
def cross_products(tables: Tables, slot: Slot, atom: int, gain: float) -> None:
    """Put the inner products of `atom` with the active atoms in CROSS."""
    table, support, atoms = slot.table, slot.support, tables.atoms
    if len(tables.gram):
        for i in range(slot.state.size):
            table[CROSS, i] = tables.gram[support[i], np.uintp(atom)]
        return
    for i in range(slot.state.size):
        products = zeros(atoms)
        for start in range(0, atoms.shape[1], lanes(atoms)):
            observed = load(atoms, (atom, start)) * load(slot.mask, start)
            products += observed * load(atoms, (support[i], start))
        table[CROSS, i] = total(products) * table[GAIN, i] * gain


@inline
def finish_correlations(tables: Tables, slot: Slot) -> None:
    """Take the correlations from the Gram matrix, or apply the gains to those of the residual."""
    out = slot.correlations
    if len(tables.gram):
        weights, k = slot.table[WEIGHT], slot.state.size
        subtract_rows(out, slot.initial, tables.gram, slot.support, weights, k)
    elif len(tables.squares):
        for start in range(0, len(out), lanes(out)):
            store(out, start, load(out, start) * load(slot.initial, start))
