"""The one atom update: for OMP or lasso codes, with or without a mask, in batches of any size.

With the codes fixed, the move Δ of the atoms along their spheres minimises::

    ½‖R − M ∘ (X Δ)‖² + ½ Σ memory ∘ Δ²

The second term stands for the earlier batches. Atoms that are used together would overshoot if
each moved as if alone, so a few conjugate-gradient steps settle it for all of them at once.
"""

from typing import Any

from fastdl._protocols import Array
from fastdl._protocols.learning import Fit

_MAX_STEPS = 8
# Of the squared gradient. The codes change next, so more accuracy would be wasted.
_REDUCTION = 0.1
# An entry that a batch has hardly observed is held as if it had been seen this often.
_UNSEEN_SHARE = 0.05


def unit_rows(xp: Any, rows: Array, fallback: Array) -> Array:
    """`rows` at unit norm, with `fallback` in the place of any that is zero."""
    norms = xp.sqrt(_dots(xp, rows, rows))
    return xp.where(norms > 0, rows / xp.where(norms > 0, norms, 1), fallback)


def _dots(xp: Any, left: Array, right: Array) -> Array:
    return xp.einsum("ij,ij->i", left, right)[:, None]


def update(
    xp: Any, fit: Fit, atoms: Array, memory: Array, *, relaxation: float, positive: bool
) -> tuple[Array, Array]:
    """The atoms after `relaxation` times the best move, and `memory` with this batch added."""
    sums = fit.sums
    # Under a penalty the residual pulls each atom outwards, which stiffens it against turning.
    outward = _dots(xp, sums.pull, atoms)
    memory = memory + xp.maximum(outward, 0)
    damping = memory + _UNSEEN_SHARE * (sums.energy[:, None] - sums.curvature)
    gradient = sums.pull - outward * atoms
    # Near a minimum the rounding error of that is all there is, and its radial part has no
    # curvature: left in, it would draw a step long enough to reverse the atom.
    gradient -= _dots(xp, gradient, atoms) * atoms
    diagonal = damping + sums.curvature
    inverse = 1 / xp.maximum(diagonal, xp.finfo(atoms.dtype).tiny ** 0.5)
    if positive:
        inverse = inverse * ((atoms > 0) | (gradient > 0))
    moved = atoms + relaxation * _solve(xp, fit, atoms, gradient, damping, inverse)
    return unit_rows(
        xp, xp.maximum(moved, 0) if positive else moved, atoms
    ), memory + sums.curvature


def _solve(xp: Any, fit: Fit, atoms: Array, rest: Array, damping: Array, inverse: Array) -> Array:
    """Conjugate gradients in the atoms' tangent planes, preconditioned by `inverse`."""

    def tangent(rows: Array) -> Array:
        return rows - _dots(xp, rows, atoms) * atoms

    move = direction = xp.zeros_like(atoms)
    first = previous = 0.0
    for _ in range(_MAX_STEPS):
        scaled = inverse * rest
        size = float(xp.vdot(scaled, rest))
        if size <= _REDUCTION * first:
            break
        if inverse.shape[1] > 1:
            scaled = tangent(scaled)
        direction = scaled + size / previous * direction if first else scaled
        product = tangent(fit.product(direction) + damping * direction)
        bend = float(xp.vdot(direction, product))
        if not bend > 0:
            break
        move, rest = move + size / bend * direction, rest - size / bend * product
        first, previous = first or size, size
    return move
