"""Dictionary learning: code a batch, move every atom, and now and then replace the worst.

A stream calls `beginning.start` once and `step` for each batch. `iterate` does so over a fixed
set. Lengths of time are counted in batches of the usual size, as `State.progress` is.
"""

import math
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

from fastdl._protocols import Backend
from fastdl._protocols.coding import Lasso, Omp
from fastdl._protocols.learning import Fit, Passes
from fastdl._results import Monitor
from fastdl.solvers import minibatches
from fastdl.solvers.learning.beginning import warmed
from fastdl.solvers.learning.exchange import exchange
from fastdl.solvers.learning.shear import straighten
from fastdl.solvers.learning.state import ROUND, Problem, State, draw, scale_for
from fastdl.solvers.learning.update import update
from fastdl.solvers.rows import dots

# The codes will follow the atoms, so the best move for fixed codes falls short. Codes that are
# short beside the features can follow only a little, and a longer move would only add noise.
_MOST_RELAXATION, _FOLLOWING = 1.5, 16
# The warm-up ends early when a round of the full batch gains less than this share.
_STALLED = 0.001
# This share of a typical atom's energy joins the objective, which on exact data falls to zero.
_EXACT_FIT = 0.04


class Report(NamedTuple):
    """One step. The means are over its samples, coded before the atoms moved."""

    objective: float
    """The mean of half the squared error, plus the penalty of lasso codes."""
    n_nonzero: float
    """The mean number of atoms in a code."""
    n_reseeded: int
    change: float
    """If it ended a round, what `tol` is compared with; otherwise NaN."""


def step(
    backend: Backend, batch: Passes, problem: Problem, state: State, *, whole: bool = False
) -> Report:
    """Learn from one batch. If it is the `whole` set, earlier steps have nothing to add."""
    xp, size, problem = backend.xp, batch.n_samples, warmed(problem, state)
    if state.n_steps and not state.round_loss and not state.curvature.any():
        # All samples so far were zero, and told nothing of the scale.
        state.scale = scale_for(xp, draw(batch, problem.usual_batch, state.generator()).observed())
    fit = batch.fit(state.dictionary, problem.rule, state.scale)
    loss, n_nonzero = _loss(fit, problem.rule, state), float(fit.sums.usage.sum())
    state.progress += 1 if whole else min(size / problem.usual_batch, 1)
    ending = state.progress >= ROUND * (state.n_rounds + 1)
    n_reseeded = 0
    if ending and problem.reseed:
        fit, n_reseeded = straighten(xp, batch, fit, problem, state)
    # The head start keeps the first few samples of a stream from being forgotten at once.
    past = state.n_samples + ROUND * problem.usual_batch
    memory = state.curvature * (0.0 if whole else (past / (past + size)) ** problem.forgetting)
    density = n_nonzero / size / state.dictionary.shape[1]
    relaxation = min(1 + _FOLLOWING * density, _MOST_RELAXATION)
    state.dictionary, state.curvature = update(
        xp,
        fit,
        state.dictionary,
        memory,
        relaxation=relaxation,
        positive=problem.positive_atoms,
        alone=problem.one_atom,
    )
    state.energy = state.energy + fit.sums.energy
    if isinstance(problem.rule, Lasso) and n_nonzero:
        state.energy += problem.rule.alpha * state.scale * fit.sums.magnitude
    state.n_samples += size
    state.round_samples += size
    state.round_loss += loss
    if ending and problem.reseed:
        n_reseeded += exchange(backend, batch, fit, problem, state, whole=whole)
    change = _end_round(xp, state, loss if whole else None) if ending else math.nan
    if whole and change < _STALLED and not n_reseeded:
        state.warm_up = min(state.warm_up, state.progress)
    state.n_steps += 1
    return Report(loss / size / state.scale / state.scale, n_nonzero / size, n_reseeded, change)


def _loss(fit: Fit, rule: Omp | Lasso, state: State) -> float:
    """The sum of the objective, at the state's scale."""
    error, energy = fit.sums.error, float(fit.sums.energy.sum())
    if not math.isfinite(error + energy):
        raise ValueError(
            f"some samples are too large to square in {state.dictionary.dtype}, beside the first "
            f"ones, which were about {1 / state.scale:.0e}"
        )
    if isinstance(rule, Omp):
        return error / 2
    penalty = rule.alpha * float(fit.sums.magnitude.sum()) * state.scale
    return (error + rule.l2 * energy) / 2 + penalty


def _end_round(xp: Any, state: State, whole_loss: float | None) -> float:
    """Begin the next round. Returns the `Report.change` of this one."""
    moved = state.dictionary - state.anchor
    shift = float(dots(moved, moved)[:, 0] @ state.energy)
    size = 2 * state.round_loss + _EXACT_FIT * len(moved) * float(
        xp.sort(state.energy)[len(moved) // 2]
    )
    state.anchor, state.energy = state.dictionary, xp.zeros_like(state.energy)
    state.n_rounds, state.round_samples, state.round_loss = state.n_rounds + 1, 0, 0.0
    previous, state.last_loss = state.last_loss, whole_loss or 0.0
    if whole_loss is None:
        return shift / size if size else 0.0
    # Without sampling noise the objective itself shows whether there is progress.
    return 1 - whole_loss / previous if previous else float(whole_loss > 0)


def iterate(
    backend: Backend,
    passes: Passes,
    problem: Problem,
    state: State,
    monitor: Monitor,
    *,
    batch_size: int,
    shuffle: bool,
    tol: float,
) -> bool:
    """Step until a round reseeds nothing and changes by under `tol`. Returns whether one did."""
    whole = batch_size >= passes.n_samples
    batches = repeat(passes) if whole else _batches(passes, state, batch_size, shuffle)
    while monitor.running:
        report = step(backend, next(batches), problem, state, whole=whole)
        monitor.record(lambda: _snapshot(backend, state), **report._asdict())
        # The full batch compares two rounds, and both must have had codes of full length.
        warm = state.progress >= state.warm_up + ROUND * (2 if whole else 1)
        if warm and tol and report.change < tol and not report.n_reseeded:
            state.last_loss = 0.0  # Whoever goes on from here has other samples or options.
            return True
    return False


def _batches(passes: Passes, state: State, size: int, shuffle: bool) -> Iterator[Passes]:
    if shuffle:
        draws = minibatches.shuffled(passes.n_samples, size, state.seed, state.n_steps)
    else:
        draws = minibatches.in_order(passes.n_samples, size, state.n_samples)
    return (source.batch(rows) for source, rows in minibatches.locate(passes, draws))


def _snapshot(backend: Backend, state: State) -> dict[str, Any]:
    copy = state.snapshot(backend)
    return {"dictionary": copy.dictionary, "state": copy}
