"""The Riemannian trust region for log-cosh on the sphere. Its vectors are tiny, so on the host."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastdl._protocols import Array, Backend
from fastdl._protocols.sphere import Passes
from fastdl._results import Monitor
from fastdl.solvers.subproblem import Step, exact_step, lowest_curvature, truncated_cg

_FIRST_RADIUS, _MAX_RADIUS = 0.1, 1.0
# A Hessian that leaves out this share of its trace steers as well, for much less work.
_SLACK = 1e-4
# Up to this many features, one Hessian costs less than the products that CG takes.
EXACT_FEATURES = 128
# Samples for `approach`: so many a feature, and at least so many.
_SUBSET = 80, 2000


@dataclass(frozen=True)
class Problem:
    """The objective on samples whose entries have root mean square `rms`."""

    passes: Passes
    backend: Backend
    dtype: np.dtype
    mu: float
    rms: float
    exact: bool
    """Whether steps come from the Hessian, or from its products with vectors."""

    @property
    def unit(self) -> float:
        """The objective's typical size: it is like |z| at small μ, and z² / 2μ at large."""
        return self.rms * min(1, self.rms / self.mu) or 1.0

    def upload(self, vector: Any) -> Any:
        return self.backend.asarray(vector, self.dtype)

    def mean(self, total: Any) -> Any:
        """A sum over the samples as a mean on the host, in multiples of `unit`."""
        return self.backend.to_host(total) / self.passes.n_samples / self.unit


class _Model:
    """The quadratic model at q, in an orthonormal basis of the tangent space.

    The basis is all but the first column of the reflection that takes the first axis to ±q.
    """

    def __init__(self, problem: Problem, q: Any) -> None:
        self.q = q
        self._problem = problem
        self._normal = q.copy()
        self._normal[0] += math.copysign(1, q[0])
        self._normal /= math.sqrt(abs(self._normal[0]))
        self._point = problem.upload(q)
        sums = problem.passes.value_and_gradient(self._point[None], problem.mu)
        value, gradient = (problem.mean(total)[0] for total in sums)
        self.value = float(value)
        self.gradient = self._reflect(gradient)[1:]
        self.slope = math.sqrt(self.gradient @ self.gradient)
        self._radial = q @ gradient
        self._euclidean: Any = None
        self._borrowed = False

    def borrow_hessian(self, other: "_Model") -> None:
        """Do with the Euclidean Hessian of a point close by."""
        self._euclidean, self._borrowed = other._euclidean, True

    def return_hessian(self) -> None:
        if self._borrowed:
            self._euclidean, self._borrowed = None, False

    def _hessian(self) -> Any:
        if self._euclidean is None:
            problem = self._problem
            self._euclidean = problem.mean(problem.passes.hessian(self._point, problem.mu, _SLACK))
        hessian = self._reflect(self._reflect(self._euclidean).T)[1:, 1:]
        return hessian - self._radial * np.eye(len(hessian))

    def _reflect(self, rows: Any) -> Any:
        return rows - np.multiply.outer(rows @ self._normal, self._normal)

    def _tangent(self, delta: Any) -> Any:
        return self._reflect(np.concatenate([[0.0], delta]))

    def _product(self, delta: Any) -> Any:
        problem = self._problem
        length = np.linalg.norm(delta)  # A tiny vector would underflow in float32.
        vector = problem.upload(self._tangent(delta / length))
        total = problem.passes.hessian_vector(self._point[None], vector[None], problem.mu)
        return length * self._reflect(problem.mean(total)[0])[1:] - self._radial * delta

    def step(self, radius: float) -> Step:
        if self._problem.exact:
            return exact_step(self.gradient, self._hessian(), radius)
        return truncated_cg(self.gradient, self._product, radius, min(0.1, self.slope**0.5))

    def escape(self, radius: float, flat: float, rng: np.random.Generator) -> Step | None:
        """A step along a curvature below ``−flat``, or None if this is a minimum."""
        if self._problem.exact:
            # A borrowed Hessian settles the matter only by a wide margin.
            hessian = self._hessian()
            if not lapack.dpotrf(hessian - self._radial * np.eye(len(hessian)))[1]:
                return None
            self.return_hessian()
            curvatures, axes = np.linalg.eigh(self._hessian())
            curvature, axis = curvatures[0], axes[:, 0]
            flat += flat * flat * curvatures[-1]
        else:
            curvature, axis = lowest_curvature(self._product, rng.standard_normal(len(self.q) - 1))
        if curvature >= -flat:
            return None
        delta = -np.copysign(radius, self.gradient @ axis) * axis
        return Step(delta, -self.gradient @ delta - 0.5 * curvature * radius**2, False)

    def exp(self, delta: Any) -> Any:
        """The end of the great circle that leaves q along `delta`."""
        angle = np.linalg.norm(delta)
        q = self.q * np.cos(angle) + self._tangent(delta) * np.sinc(angle / np.pi)
        return q / np.linalg.norm(q)


def draw(passes: Passes, count: int, rng: np.random.Generator) -> Array:
    """At most `count` random samples: one from each of as many even stretches."""
    total = passes.n_samples
    if count >= total:
        return passes.take(np.arange(total))
    edges = np.arange(0, (count + 1) * total, total) // count
    offsets = rng.random(count) * (edges[1:] - edges[:-1])
    return passes.take(edges[:-1] + offsets.astype(np.intp))


def minimize(
    problem: Problem, q: Any, tol: float, rng: np.random.Generator, monitor: Monitor
) -> tuple[Any, float, str | None]:
    """Descend from the unit vector q to a local minimiser.

    Returns the last point, its value, and the reason to stop if it was not the monitor's.
    """
    eps = float(np.finfo(problem.dtype).eps)
    model, radius = _Model(problem, q), _FIRST_RADIUS
    if monitor.running and model.slope > tol and (near := _approach(problem, q, rng)) is not None:
        model = min(model, _Model(problem, near), key=lambda each: each.value)
    reason = "minimum" if len(q) == 1 else None
    while reason is None:
        step = model.step(radius) if model.slope > max(tol, 4 * eps) else None
        # Where the curvature is high, rounding q alone leaves a slope above the tolerance.
        if step is None or (step.interior and np.linalg.norm(step.delta) < 2 * eps):
            step = model.escape(radius, eps**0.5, rng)
        if step is None:
            reason = "minimum"
        elif not monitor.running:
            break
        elif radius < eps:
            reason = "stalled"
        else:
            model, radius = _try(problem, model, step, radius)
            monitor.record(
                {"q": model.q.copy()}.copy,
                value=model.value * problem.unit,
                gradient_norm=model.slope * problem.unit,
                radius=radius,
            )
    return model.q, model.value * problem.unit, reason


def _try(problem: Problem, model: _Model, step: Step, radius: float) -> tuple[_Model, float]:
    """Take the step or refuse it. Returns the next model and radius."""
    trial, length = _Model(problem, model.exp(step.delta)), math.sqrt(step.delta @ step.delta)
    # Near the end both decreases drown in the value's rounding error, and the ratio is 1.
    noise = 10 * np.finfo(problem.dtype).eps * max(model.value, 1)
    ratio = (model.value - trial.value + noise) / (step.decrease + noise)
    if not ratio > 0.1:
        model.return_hessian()
        return model, 0.5 * length
    if length * problem.rms < 0.2 * problem.mu and trial.slope < 0.1 * model.slope:
        trial.borrow_hessian(model)
    return trial, min(2 * radius, _MAX_RADIUS) if ratio > 0.9 and not step.interior else radius


def _approach(problem: Problem, q: Any, rng: np.random.Generator) -> Any:
    """A point near a minimiser, found on a subset; None if the samples are too few to gain by it.

    Most steps are spent on the way down, which a few samples and a wider corner show as well.
    """
    passes, count = problem.passes, max(_SUBSET[0] * len(q), _SUBSET[1])
    if passes.n_samples < 4 * count:
        return None
    subset = draw(passes, count, rng)
    rough = replace(
        problem, passes=passes.over(subset), mu=max(problem.mu, 0.05 * problem.rms), exact=False
    )
    model, radius = _Model(rough, q), 0.4
    for _ in range(50):
        step = model.step(radius)
        if step.interior and np.linalg.norm(step.delta) < 0.01:
            return model.exp(step.delta)
        model, radius = _try(rough, model, step, radius)
    return model.q
