"""The first atoms, and the easier problem that a fit solves while it warms up."""

import math
from dataclasses import replace

import numpy as np

from fastdl._protocols import Array, Backend
from fastdl._protocols.coding import Lasso, Omp
from fastdl._protocols.learning import Passes
from fastdl.solvers.learning.state import (
    ROUND,
    Problem,
    State,
    draw,
    offset_of,
    scale_for,
    typical_norm,
    usual_sparsity,
)
from fastdl.solvers.learning.update import unit_rows

# With atoms to spare, a code can make up for a pair of atoms that is rotated within its plane,
# and nothing turns the pair back. Shorter codes at first expose it.
_WARM_UP, _WARM_UP_SHARE = 36, 0.6
# Under a small alpha any atoms that span the samples fit them, and each step is as small as alpha.
# So below a quarter of this share of a typical entry, the warm-up uses that share.
_WARM_ALPHA = 0.6
# A mean of this many times the samples' spread.
_LARGE_OFFSET = 2


def start(
    backend: Backend, passes: Passes, problem: Problem, initial: Array, rng: np.random.Generator
) -> State:
    """Begin at `initial`, or if that is None at samples. Zero atoms are drawn at random."""
    xp, h = backend.xp, problem.n_atoms
    samples = draw(passes, problem.usual_batch, rng).observed()
    dtype, n = samples.dtype, samples.shape[1]
    warm_up = 0
    if initial is None:
        rows = rng.permutation(np.flatnonzero(backend.to_host(samples.any(axis=1))))[:h]
        initial = xp.zeros((h, n), dtype)
        warm_up = _warm_up(problem, n)
        initial[: len(rows)] = samples[backend.asarray(rows)]
    noise = backend.asarray(rng.standard_normal((h, n)), dtype)
    if problem.positive_atoms:
        initial, noise = xp.maximum(initial, 0), xp.abs(noise)
    initial = initial / xp.maximum(xp.abs(initial).max(axis=1, keepdims=True), np.finfo(dtype).tiny)
    if warm_up and isinstance(problem.rule, Omp) and not problem.positive_atoms:
        _separate_offset(backend, samples, initial, problem.rule)
    atoms = unit_rows(xp, initial, unit_rows(xp, noise, n**-0.5))
    scale, seed = scale_for(xp, samples), int(rng.integers(2**63))
    state = State(atoms, xp.zeros((h, 1), dtype), atoms, xp.zeros(h, dtype), scale, seed, warm_up)
    if warm_up and isinstance(problem.rule, Lasso) and h >= n:
        # Differences leave out a common offset, which one atom takes care of.
        halves = backend.to_host(samples) / 2
        spread = typical_norm(halves - np.roll(halves, 1, axis=0))
        alpha = _WARM_ALPHA * spread * math.sqrt(2 / max(n, 20))
        state.warm_alpha = alpha if 0 < problem.rule.alpha < alpha / 4 else 0.0
    return state


def _warm_up(problem: Problem, n_features: int) -> int:
    """The batches to warm up for. Pairs of a few nearly orthogonal atoms need about one an atom."""
    rule, h = problem.rule, problem.n_atoms
    easy = isinstance(rule, Omp) and rule.n_nonzero in (1, 2) and 2 * h <= n_features
    return min(_WARM_UP, ROUND * max(h // ROUND, 1)) if easy else _WARM_UP


def _separate_offset(backend: Backend, samples: Array, atoms: Array, rule: Omp) -> None:
    """Give a large offset to one atom. If all lay along it, OMP could not tell them apart."""
    direction, ratio = offset_of(backend, samples)
    if ratio > _LARGE_OFFSET and rule.n_nonzero != 1:
        direction = backend.asarray(direction, atoms.dtype)
        atoms -= (atoms @ direction)[:, None] * direction
        atoms[0] = direction


def warmed(problem: Problem, state: State) -> Problem:
    """The problem as this step poses it."""
    rule = problem.rule
    if state.progress >= state.warm_up:
        return problem
    if isinstance(rule, Lasso):
        return replace(problem, rule=rule._replace(alpha=max(rule.alpha, state.warm_alpha)))
    limit = usual_sparsity(*state.dictionary.shape)
    if rule.n_nonzero is not None:
        limit = min(round(_WARM_UP_SHARE * rule.n_nonzero), max(limit, 2))
    return replace(problem, rule=rule._replace(n_nonzero=limit))
