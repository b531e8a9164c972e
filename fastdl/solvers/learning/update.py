"""The one atom update: for OMP or lasso codes, with or without a mask, in batches of any size.

With the codes fixed, the move Δ of the atoms along their spheres minimises::

    ½‖R − M ∘ (X Δ)‖² + ½ Σ memory ∘ Δ²

The second term stands for the earlier batches. Atoms that are used together would overshoot if
each moved as if alone, so a few conjugate-gradient steps settle it for all of them at once.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastdl._protocols import Array
from fastdl._protocols.learning import Fit
from fastdl.solvers.rows import dots

_MAX_STEPS = 8
# Of the squared gradient. The codes change next, so more accuracy would be wasted.
_REDUCTION = 0.1
# An entry that a batch has hardly observed is held as if it had been seen this often.
_UNSEEN_SHARE = 0.05
_LEAST_CURVATURE = {size: float(np.finfo(f"f{size}").tiny) ** 0.5 for size in (4, 8)}


def unit_rows(xp: Any, rows: Array, fallback: Array) -> Array:
    """`rows` at unit norm, with `fallback` in the place of any that is zero."""
    norms = xp.sqrt(dots(rows, rows))
    zero = norms == 0
    return xp.where(zero, fallback, rows / (norms + zero))


def update(
    xp: Any,
    fit: Fit,
    atoms: Array,
    memory: Array,
    *,
    relaxation: float,
    positive: bool,
    alone: bool = False,
) -> tuple[Array, Array]:
    """The atoms after `relaxation` times the best move, and `memory` with this batch added.

    Atoms that are `alone` in their codes have no bearing on each other's moves.
    """
    sums = fit.sums
    # Under a penalty the residual pulls each atom outwards, which stiffens it against turning.
    outward = dots(sums.pull, atoms)
    memory = memory + xp.maximum(outward, 0)
    damping = memory
    if sums.curvature.shape[1] > 1:
        damping = memory + _UNSEEN_SHARE * (sums.energy[:, None] - sums.curvature)
    gradient = sums.pull - outward * atoms
    # Near a minimum the rounding error of that is all there is, and its radial part has no
    # curvature: left in, it would draw a step long enough to reverse the atom.
    _flatten(gradient, atoms)
    inverse = 1 / xp.maximum(damping + sums.curvature, _LEAST_CURVATURE[atoms.itemsize])
    if positive:
        inverse = inverse * ((atoms > 0) | (gradient > 0))
    if alone and inverse.shape[1] == 1:
        moved = atoms + relaxation * inverse * gradient
    else:
        moved = atoms.copy()
        for length, direction in _steps(xp, fit, atoms, gradient, damping, inverse):
            moved += relaxation * length * direction
    if positive:
        moved = unit_rows(xp, xp.maximum(moved, 0), atoms)
    else:  # A move along the sphere only lengthens an atom.
        moved /= xp.sqrt(dots(moved, moved))
    return moved, memory + sums.curvature


def _flatten(rows: Array, atoms: Array) -> None:
    """Project each row onto its atom's tangent plane."""
    rows -= dots(rows, atoms) * atoms


def _steps(
    xp: Any, fit: Fit, atoms: Array, rest: Array, damping: Array, inverse: Array
) -> Iterator[tuple[float, Array]]:
    """Conjugate gradients in the tangent planes, preconditioned by `inverse`. Uses up `rest`."""
    direction: Array = None
    first = previous = 0.0
    for _ in range(_MAX_STEPS):
        scaled = inverse * rest
        size = float(xp.vdot(scaled, rest))
        if size <= _REDUCTION * first:
            return
        if inverse.shape[1] > 1:
            _flatten(scaled, atoms)
        if first:
            scaled += size / previous * direction
        direction, product = scaled, damping * scaled
        product += fit.product(direction)
        _flatten(product, atoms)
        bend = float(xp.vdot(direction, product))
        if not bend > 0:
            return
        yield size / bend, direction
        rest -= size / bend * product
        first, previous = first or size, size
