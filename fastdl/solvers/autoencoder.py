"""Training the autoencoder: adaptive steps on unit rows, in rounds that end with reseeding."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastdl._protocols import Array, Backend
from fastdl._protocols.autoencoder import Network, Passes
from fastdl._results import Monitor
from fastdl.solvers import minibatches, reseeding
from fastdl.solvers.resuming import Resumable
from fastdl.solvers.rows import dots

# How much of the last mean gradient each optimiser keeps.
MOMENTUM = {"adam": 0.7, "rmsprop": 0.0}
_SQUARES_KEPT = 0.95
_ROUND_BATCHES = 20
# The step is halved whenever the weights only jitter, and training ends when this much is left.
_COLD = 1 / 256
# On data without a true dictionary reseeding would never end, so it has this many rounds.
_RESEEDING_ROUNDS = 30
# No unit restores what lies below the bias. But a candidate is still a rough direction, so only
# this share of the bias is taken off its gain.
_SHRINK = 0.5
# The share of an average firing's energy at which a unit's firings are priced.
_PRICE = 0.7
# A unit is worth nothing if it fires `_OFTEN` times as often as the average one, and `_TELLING` or
# more firings in a batch have under `_BARELY` of the usual energy.
_OFTEN, _TELLING, _BARELY = 1.6, 8, 0.15
# Long steps shake apart pairs of units that share two atoms, which takes a while.
_HOT_ROUNDS = 12
# An atom that moves further than this in a round is still on its way.
_TRAVEL = 0.5
# After those rounds, the step is also halved when a round lowers the error by less than this.
_HEADWAY = 0.02


@dataclass(frozen=True)
class Problem:
    """The options of a fit, already checked."""

    n_atoms: int
    optimizer: str
    learning_rate: float
    relative_bias: float
    mirrored: bool
    output_relu: bool
    reseed: bool

    @property
    def usual_batch(self) -> int:
        return max(4 * self.n_atoms, 256)

    def network(self, xp: Any, state: "State") -> Network:
        return Network(
            xp.zeros(self.n_atoms, state.weights.dtype),
            self.relative_bias,
            state.gain,
            mirrored=self.mirrored,
            output_relu=self.output_relu,
        )


@dataclass(eq=False)
class State(Resumable):
    """Where training stands: only arrays and numbers, from which it resumes exactly.

    ``np.savez(file, **vars(state))`` saves it and ``State(**np.load(file))`` restores it.

    Attributes
    ----------
    weights, mean, square : ndarray, (n_atoms, n_features)
        The unit rows, and the running means of their gradient and its square.
    age : ndarray, (n_atoms, 1)
        The steps since each row was seeded.
    anchor, drift : ndarray, (n_atoms, n_features)
        The weights when this round began, and how they moved in the round before.
    usage : ndarray, (n_atoms,)
        How often each unit fired in this round.
    scale : float
        What samples are multiplied by, to keep their squares in range.
    seed : int
        With `n_steps`, the whole of the random stream.
    gain : float
        The multiple of the samples that the output is drawn to: the ``scale`` of the loss.
    heat : float
        The share of the learning rate in use.
    progress : float
        The batches in this round, with a small one counting for its share of the usual size.
    round_loss, round_energy : float
        The sums of ``‖r‖²`` and ``‖gain y‖²`` in this round.
    error : float
        Their ratio in the round before.
    """

    weights: Array
    mean: Array
    square: Array
    age: Array
    anchor: Array
    drift: Array
    usage: Array
    scale: float
    seed: int
    gain: float = 1.0
    heat: float = 1.0
    progress: float = 0.0
    round_loss: float = 0.0
    round_energy: float = 0.0
    error: float = 1.0
    n_steps: int = 0
    n_rounds: int = 0


def start(xp: Any, weights: Array, scale: float, seed: int) -> State:
    """The state before the first step, from unit rows."""
    zeros, age = xp.zeros_like(weights), xp.zeros_like(weights[:, :1])
    return State(weights, zeros, zeros, age, weights, zeros, xp.zeros(len(weights)), scale, seed)


def _descend(xp: Any, state: State, problem: Problem, gradient: Array, share: float) -> None:
    weights, kept = state.weights, MOMENTUM[problem.optimizer]
    gradient -= dots(gradient, weights) * weights
    state.age = state.age + 1
    state.mean = kept * state.mean + (1 - kept) * gradient
    state.square = _SQUARES_KEPT * state.square + (1 - _SQUARES_KEPT) * gradient * gradient
    # Each entry moves by about the rate over √n, so a row turns by about the rate in radians.
    rate = problem.learning_rate * state.heat * math.sqrt(share / weights.shape[1])
    rates = rate * xp.sqrt(1 - _SQUARES_KEPT**state.age) / (1 - kept**state.age)
    weights = weights - rates * state.mean / (xp.sqrt(state.square) + 1e-18)
    state.weights = weights / xp.sqrt(dots(weights, weights))


def _caught(xp: Any, directions: Array, problem: Problem, state: State) -> Array:
    """Which units sit between several atoms: they fire unusually often, but only just."""
    squares = counts = 0
    for part in reseeding.blocks(len(directions), problem.n_atoms):
        z = directions[part] @ state.weights.T
        a = xp.maximum((xp.abs(z) if problem.mirrored else z) - problem.relative_bias, 0)
        squares, counts = squares + (a * a).sum(axis=0), counts + (a > 0).sum(axis=0)
    barely = squares * xp.sum(counts) < _BARELY * counts * xp.sum(squares)
    return barely & (counts >= _TELLING) & (state.usage > _OFTEN * state.usage.mean())


def _trades(backend: Backend, batch: Passes, problem: Problem, state: State) -> tuple[Array, Array]:
    """The units that are worth moving, going by this batch, and their new rows."""
    xp, signed, network = backend.xp, problem.mirrored, problem.network(backend.xp, state)
    missed = -batch.residuals(state.weights, network)
    output = batch.residuals(state.weights, replace(network, scale=0.0))
    targets, tiny = missed + output, np.finfo(missed.dtype).tiny
    sizes, norms = (xp.sqrt(dots(rows, rows)) for rows in (targets, missed))
    # In a small batch, residuals that agree by chance would seem to speak for many samples.
    total = dots(output, output).sum() * max(problem.usual_batch / len(output), 1)
    # The whole round's usage shares that out, because a rare unit may not fire on one batch.
    energy = state.usage * (_PRICE * total / xp.maximum(state.usage.sum(), 1))
    energy *= ~_caught(xp, targets / xp.maximum(sizes, tiny), problem, state)
    costs = reseeding.removal_costs(xp, state.weights, energy, signed=signed)
    worst = xp.argsort(-norms[:, 0])[: reseeding.pool_size(len(missed))]
    first = worst[: reseeding.MAX_CANDIDATES]
    candidates = missed[first] / xp.maximum(norms[first], tiny)
    shrink = _SHRINK * problem.relative_bias * sizes[worst].T
    gains = reseeding.gains(xp, candidates, missed[worst], shrink, signed=signed)
    rows, chosen = reseeding.trades(backend, costs, gains)
    return rows, candidates[chosen]


def _reseed(backend: Backend, batch: Passes, problem: Problem, state: State) -> int:
    rows, directions = _trades(backend, batch, problem, state)
    for name, value in (("weights", directions), ("mean", 0), ("square", 0), ("age", 0)):
        array = getattr(state, name).copy()
        array[rows] = value
        setattr(state, name, array)
    return len(directions)


def _fit_gain(xp: Any, batch: Passes, problem: Problem, state: State) -> float:
    """The c for which the output divided by c is closest to the samples.

    The bias shrinks the output. Drawn to the whole sample, unit rows could make up for that only
    by leaning towards each other, away from the atoms.
    """
    network = problem.network(xp, state)
    alone, against = (
        batch.sums(state.weights, replace(network, scale=c), gradient=False) for c in (0.0, 1.0)
    )
    overlap = alone.loss + against.energy / 2 - against.loss
    return 2 * alone.loss / overlap if overlap > 1e-3 * against.energy else state.gain


def _end_round(backend: Backend, batch: Passes, problem: Problem, state: State) -> dict[str, Any]:
    xp, drift = backend.xp, state.weights - state.anchor
    searching = state.n_rounds < _RESEEDING_ROUNDS
    reseeded = _reseed(backend, batch, problem, state) if problem.reseed and searching else 0
    travel = math.sqrt(float(dots(drift, drift).max()))
    # Weights that jitter about a minimum undo in one round what they did in the one before.
    jitter = state.n_rounds >= _HOT_ROUNDS and float(dots(drift, state.drift).sum()) <= 0
    error = state.round_loss / state.round_energy if state.round_energy else 0.0
    if searching:
        cool = jitter and not reseeded and travel <= _TRAVEL
    else:
        cool = jitter or error > (1 - _HEADWAY) * state.error
    if cool:
        state.heat = max(state.heat / 2, _COLD)
    elif reseeded:
        state.heat = 1.0
    state.error, state.gain = error, _fit_gain(xp, batch, problem, state)
    state.anchor, state.drift, state.usage = state.weights, drift, xp.zeros_like(state.usage)
    state.progress = state.round_loss = state.round_energy = 0.0
    state.n_rounds += 1
    return {"error": error, "reseeded": reseeded, "step": problem.learning_rate * state.heat}


def step(
    backend: Backend, passes: Passes, rows: Any, problem: Problem, state: State, usual_batch: int
) -> dict[str, Any] | None:
    """Learn from the given samples. Returns the round's figures if this step ends one.

    Raises FloatingPointError, with the state untouched, if the batch overflows.
    """
    xp, dtype = backend.xp, state.weights.dtype
    batch = passes.batch(rows, state.scale)
    sums = batch.sums(state.weights, problem.network(xp, state))
    if not backend.largest_magnitude(sums.gradient) + sums.loss < math.sqrt(np.finfo(dtype).max):
        raise FloatingPointError(f"the gradient overflows {dtype}")
    share = min(len(rows) / usual_batch, 1.0)
    _descend(xp, state, problem, sums.gradient.astype(dtype, copy=False), share)
    state.usage = state.usage + sums.usage
    state.round_loss += 2 * sums.loss
    state.round_energy += state.gain**2 * sums.energy
    state.progress += share
    state.n_steps += 1
    return _end_round(backend, batch, problem, state) if state.progress >= _ROUND_BATCHES else None


def fit(
    backend: Backend,
    passes: Passes,
    n_samples: int,
    batch_size: int,
    problem: Problem,
    state: State,
    monitor: Monitor,
) -> str | None:
    """Take rounds of random batches. Returns the stop reason, unless it is the monitor's."""
    usual_batch = min(problem.usual_batch, n_samples)
    draws = minibatches.shuffled(n_samples, batch_size, state.seed, state.n_steps)
    batches = minibatches.locate(passes, draws)
    while monitor.running:
        source, rows = next(batches)
        try:
            figures = step(backend, source, rows, problem, state, usual_batch)
        except FloatingPointError:
            return "diverged"
        if figures is not None:
            monitor.record(lambda: _snapshot(backend, state), **figures)
            if state.heat <= _COLD:
                return "settled"
    return None


def _snapshot(backend: Backend, state: State) -> dict[str, Any]:
    copy = state.snapshot(backend)
    return {"dictionary": copy.weights, "state": copy}
