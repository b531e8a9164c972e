"""Dictionary learning: code a batch, move every atom, and now and then trade the weakest.

A stream calls `start` once and `step` for each batch. `iterate` does so over a fixed set.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastdl._protocols import Array, Backend
from fastdl._protocols.coding import Lasso, Omp
from fastdl._protocols.learning import Fit, Passes
from fastdl._results import Monitor
from fastdl.solvers.learning.exchange import exchange
from fastdl.solvers.learning.state import Problem, State, scale_for
from fastdl.solvers.learning.update import unit_rows, update

# The codes will follow the atoms, so the best move for fixed codes falls short.
_RELAXATION = 1.5
# In batches of the usual size, as are the next two.
_ROUND = 4
_WARM_UP = 24
# From here on a trade must gain ever more, so that trading ends on data of any kind.
_TRADING = 60
# With atoms to spare, a code can make up for a pair of atoms that is rotated within its plane,
# and nothing turns the pair back. Shorter codes expose it.
_WARM_UP_SHARE = 0.7
# This share of the codes' energy joins the objective, which on exact data falls to zero.
_EXACT_FIT = 0.02


class Report(NamedTuple):
    """One step. The means are over its samples, coded before the atoms moved."""

    objective: float
    n_nonzero: float
    n_reseeded: int
    change: float
    """If it ended a round, the squared move of the fitted samples over the objective; else NaN."""


def draw(passes: Passes, size: int, rng: np.random.Generator) -> Passes:
    """`size` samples from anywhere in the set, or all of them."""
    if size >= passes.n_samples:
        return passes
    return passes.batch(np.sort(rng.choice(passes.n_samples, size, replace=False, shuffle=False)))


def start(
    backend: Backend, passes: Passes, problem: Problem, initial: Array, rng: np.random.Generator
) -> State:
    """Begin at `initial`, or if that is None at samples. Zero atoms are drawn at random."""
    xp, h = backend.xp, problem.n_atoms
    samples = draw(passes, problem.usual_batch, rng).observed()
    dtype, n = samples.dtype, samples.shape[1]
    peaks = backend.to_host(xp.abs(samples).max(axis=1))
    warm_up = 0
    if initial is None:
        rows = rng.permutation(np.flatnonzero(peaks))[:h]
        initial, warm_up = xp.zeros((h, n), dtype), _WARM_UP
        initial[: len(rows)] = samples[backend.asarray(rows)]
    noise = backend.asarray(rng.standard_normal((h, n)), dtype)
    if problem.positive_atoms:
        initial, noise = xp.maximum(initial, 0), xp.abs(noise)
    initial = initial / xp.maximum(xp.abs(initial).max(axis=1, keepdims=True), np.finfo(dtype).tiny)
    atoms = unit_rows(xp, initial, unit_rows(xp, noise, n**-0.5))
    scale, seed = scale_for(float(peaks.max()), dtype), int(rng.integers(2**63))
    return State(atoms, xp.zeros((h, 1), dtype), atoms, xp.zeros(h, dtype), scale, seed, warm_up)


def step(
    backend: Backend, batch: Passes, problem: Problem, state: State, *, whole: bool = False
) -> Report:
    """Learn from one batch. If it is the `whole` set, earlier steps have nothing to add."""
    size, rule = batch.n_samples, _current_rule(problem, state)
    fit = batch.fit(state.dictionary, rule, state.scale)
    loss = _loss(fit, rule, state.scale)
    if not math.isfinite(loss + float(fit.sums.energy.sum())):
        raise ValueError(
            f"some samples are too large to square in {state.dictionary.dtype}, beside the first "
            f"ones, which were about {1 / state.scale:.0e}"
        )
    # The head start keeps the first few samples of a stream from being forgotten at once.
    past = state.n_samples + _ROUND * problem.usual_batch
    kept = 0.0 if whole else (past / (past + size)) ** problem.forgetting
    state.dictionary, state.curvature = update(
        backend.xp,
        fit,
        state.dictionary,
        kept * state.curvature,
        relaxation=_RELAXATION,
        positive=problem.positive_atoms,
    )
    state.energy = state.energy + fit.sums.energy
    state.progress += 1 if whole else min(size / problem.usual_batch, 1)
    state.n_samples += size
    state.round_samples += size
    state.round_loss += loss
    n_reseeded, change = 0, math.nan
    if state.progress >= _ROUND * (state.n_rounds + 1):
        n_reseeded = _reseed(backend, batch, fit, problem, state, whole) if problem.reseed else 0
        change = _end_round(backend.xp, state)
    state.n_steps += 1
    n_nonzero = float(fit.sums.usage.sum()) / size
    return Report(loss / size / state.scale / state.scale, n_nonzero, n_reseeded, change)


def _current_rule(problem: Problem, state: State) -> Omp | Lasso:
    rule = problem.rule
    if isinstance(rule, Omp) and rule.n_nonzero and state.progress < state.warm_up:
        return rule._replace(n_nonzero=round(_WARM_UP_SHARE * rule.n_nonzero))
    return rule


def _loss(fit: Fit, rule: Omp | Lasso, scale: float) -> float:
    sums = fit.sums
    if isinstance(rule, Omp):
        return sums.error / 2
    squares = sums.error + rule.l2 * float(sums.energy.sum())
    return squares / 2 + rule.alpha * float(sums.magnitude.sum()) * scale


def _reseed(
    backend: Backend, batch: Passes, fit: Fit, problem: Problem, state: State, whole: bool
) -> int:
    size, enough = batch.n_samples, _ROUND * problem.usual_batch
    if size > enough:
        part = draw(batch, enough, state.generator())
        size, fit = enough, part.fit(state.dictionary, _current_rule(problem, state), state.scale)
    # In a small batch, residuals that agree by chance would seem to speak for many samples.
    share = (size if whole else max(size, problem.usual_batch)) / state.round_samples
    energy = state.energy * (share * max(1, state.progress / _TRADING) ** 2)
    options: dict[str, Any] = {"n_residuals": max(size // 10, 128), "scale": state.scale}
    rows, atoms = exchange(backend, fit, problem, state.dictionary, energy, **options)
    # `update` has just made both arrays, so nothing else holds them.
    state.dictionary[rows], state.curvature[rows] = atoms, 0
    return len(rows)


def _end_round(xp: Any, state: State) -> float:
    moved = state.dictionary - state.anchor
    shift = float(xp.einsum("ij,ij->i", moved, moved) @ state.energy)
    size = 2 * state.round_loss + _EXACT_FIT * float(state.energy.sum())
    state.anchor, state.energy = state.dictionary, xp.zeros_like(state.energy)
    state.n_rounds, state.round_samples, state.round_loss = state.n_rounds + 1, 0, 0.0
    return shift / size if shift else 0.0


def iterate(
    backend: Backend,
    passes: Passes,
    problem: Problem,
    state: State,
    monitor: Monitor,
    *,
    batch_size: int,
    tol: float,
) -> bool:
    """Step until a round reseeds nothing and its change is under `tol`. Returns if it did."""
    whole = batch_size >= passes.n_samples
    while monitor.running:
        batch = draw(passes, batch_size, state.generator())
        report = step(backend, batch, problem, state, whole=whole)
        monitor.record(lambda: _snapshot(backend, state), **report._asdict())
        if report.change < tol and not report.n_reseeded and state.progress > state.warm_up:
            return True
    return False


def _snapshot(backend: Backend, state: State) -> dict[str, Any]:
    copy = state.moved(lambda array: backend.to_host(array).copy())
    return {"dictionary": copy.dictionary, "state": copy}
