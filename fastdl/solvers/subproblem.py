"""Minimising ``g · δ + ½ δ · H δ`` over ``‖δ‖ ≤ radius``. These work on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal, lapack

_LANCZOS_STEPS = 60


class Step(NamedTuple):
    delta: Any
    decrease: float
    """What the model promises."""
    interior: bool
    """Whether the radius played no part."""


def exact_step(gradient: Any, hessian: Any, radius: float) -> Step:
    """The global minimiser, whatever the signs of the eigenvalues."""
    _, newton, indefinite = lapack.dposv(hessian, -gradient)
    if not indefinite and np.linalg.norm(newton) <= radius:
        return Step(newton, -0.5 * gradient @ newton, True)
    curvatures, axes = np.linalg.eigh(hessian)
    slopes = gradient @ axes
    delta = _boundary_step(slopes, curvatures, radius)
    return Step(axes @ delta, -delta @ (slopes + 0.5 * curvatures * delta), False)


def _boundary_step(slopes: Any, curvatures: Any, radius: float) -> Any:
    """The step for a diagonal Hessian in rising order: ``−slopes / (curvatures + shift)``."""
    lifted = curvatures - min(curvatures[0], 0)
    # No coordinate exceeds the radius at this shift. Newton's method on 1 / ‖δ‖ rises from it to
    # the root without overshooting (Moré and Sorensen).
    shift = max((np.abs(slopes) / radius - lifted).max(), np.finfo(float).tiny)
    for _ in range(100):
        delta = -slopes / (lifted + shift)
        length = np.linalg.norm(delta)
        if length <= radius * (1 + 1e-12):
            break
        shift += (length / radius - 1) * length**2 / (delta @ (delta / (lifted + shift)))
    if curvatures[0] < 0 and length < radius * (1 - 1e-12):
        # The hard case: no slope along the most negative curvature, which takes up the rest.
        delta[0] = np.copysign(np.sqrt(radius**2 - delta[1:] @ delta[1:]), delta[0])
    return delta


def truncated_cg(gradient: Any, product: Callable[[Any], Any], radius: float, rtol: float) -> Step:
    """Steihaug's conjugate gradients: stop at the boundary, or at a residual of ``rtol ‖g‖``."""
    delta = np.zeros_like(gradient)
    residual, direction = gradient, -gradient
    square = residual @ residual
    goal = rtol**2 * square
    interior = True
    for _ in range(2 * len(gradient)):
        if square <= goal or not interior:
            break
        image = product(direction)
        curvature = direction @ image
        along, size = delta @ direction, direction @ direction
        to_edge = (np.sqrt(along**2 + size * max(radius**2 - delta @ delta, 0)) - along) / size
        interior = square < to_edge * curvature
        length = square / curvature if interior else to_edge
        delta = delta + length * direction
        residual = residual + length * image
        square, previous = residual @ residual, square
        direction = square / previous * direction - residual
    return Step(delta, -0.5 * delta @ (gradient + residual), interior)


def lowest_curvature(product: Callable[[Any], Any], start: Any) -> tuple[float, Any]:
    """The lowest curvature that the Lanczos iteration finds from `start`, and its direction."""
    basis = [start / np.linalg.norm(start)]
    diagonal, beside = [], []
    for _ in range(min(len(start), _LANCZOS_STEPS)):
        image = product(basis[-1])
        size = np.linalg.norm(image)
        diagonal.append(image @ basis[-1])
        spanned = np.array(basis)
        for _ in range(2):
            image = image - spanned @ image @ spanned
        beside.append(np.linalg.norm(image))
        if beside[-1] <= 1e-10 * size:
            break
        basis.append(image / beside[-1])
    curvatures, axes = eigh_tridiagonal(diagonal, beside[:-1])
    return curvatures[0], axes[:, 0] @ spanned
