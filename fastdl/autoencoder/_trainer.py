"""The options and the state of training, which a stream keeps from batch to batch."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._backends import Binding
from fastdl.solvers import autoencoder as solver

# How often a unit that points nowhere in particular fires: 2.8 standard deviations, either way.
_CHANCE = 0.0045


class Trainer:
    """Train the autoencoder on a stream, one batch at a time. The parameters are as in `train`.

    Attributes
    ----------
    options : dict
        What it trains: ``Trainer(**options, state=state)`` goes on from here.
    state : State or None
        As of the last batch, in NumPy arrays. Each batch makes a new one.

    Examples
    --------
    >>> trainer = Trainer(8, random_state=0)
    >>> for batch in np.random.default_rng(0).normal(size=(3, 100, 5)):
    ...     trainer.partial_fit(batch)
    >>> trainer.dictionary.shape, trainer.state.n_steps
    ((8, 5), 3)
    """

    def __init__(
        self,
        n_atoms: int,
        *,
        optimizer: str = "adam",
        learning_rate: float = 0.3,
        relative_bias: float | None = None,
        mirrored: bool = True,
        output_relu: bool = False,
        reseed: bool = True,
        init: ArrayLike | None = None,
        state: solver.State | None = None,
        random_state: check.RandomState = None,
        backend: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        if relative_bias is not None:
            relative_bias = check.number(relative_bias, "relative_bias", at_least=0)
            if relative_bias >= 1:
                raise ValueError(
                    f"relative_bias must be below 1 for any unit to fire, not {relative_bias}"
                )
        if not isinstance(state, solver.State | None):
            raise TypeError(f"state must be an autoencoder's State, not {type(state).__name__}")
        self.options: dict[str, Any] = {
            "n_atoms": check.integer(n_atoms, "n_atoms"),
            "optimizer": check.choice(optimizer, "optimizer", solver.MOMENTUM),
            "learning_rate": check.number(learning_rate, "learning_rate", above=0, at_most=math.pi),
            "relative_bias": relative_bias,
            "mirrored": check.flag(mirrored, "mirrored"),
            "output_relu": check.flag(output_relu, "output_relu"),
            "reseed": check.flag(reseed, "reseed"),
        }
        self.state, self._init, self._rng = state, init, check.generator(random_state)
        self._backend, self._n_jobs = backend, n_jobs

    @property
    def dictionary(self) -> Any:
        """A copy of the weights as they stand, (n_atoms, n_features)."""
        return self._started().weights.copy()

    @property
    def network(self) -> dict[str, Any]:
        """The keywords with which ``Loss(samples, **network)`` is the network as it stands."""
        state = self._started()
        problem = self._problem(state.weights.shape[1])
        names = "relative_bias", "mirrored", "output_relu"
        return {name: getattr(problem, name) for name in names} | {"scale": state.gain}

    def partial_fit(self, samples: ArrayLike) -> None:
        """Take one step on a batch of any size. About four samples an atom make the most of it."""
        binding = Binding(samples, self._backend, self._n_jobs)
        problem, state = self._resume(binding)
        backend, passes = binding.backend, binding.passes("autoencoder", None)
        rows = np.arange(binding.n_samples)
        try:
            with backend.scope():
                solver.step(backend, passes, rows, problem, state, problem.usual_batch)
        except FloatingPointError as error:
            raise ValueError(f"samples are too large beside the first batch: {error}") from error
        self.state = state.moved(backend.to_host)

    def _started(self) -> solver.State:
        if self.state is None:
            raise AttributeError("there are no weights before the first batch")
        return self.state

    def _problem(self, n_features: int) -> solver.Problem:
        options = dict(self.options)
        if options["relative_bias"] is None:
            options["relative_bias"] = default_relative_bias(n_features, options["n_atoms"])
        return solver.Problem(**options)

    def _resume(self, binding: Binding) -> tuple[solver.Problem, solver.State]:
        """The problem, and a state in the backend's arrays that is the caller's to change."""
        problem = self._problem(binding.n_features)
        if self.state is None:
            return problem, first_state(binding, problem.n_atoms, self._init, self._rng)
        count = len(binding.rows(self.state.weights, "state.weights"))
        if count != problem.n_atoms:
            raise ValueError(f"state has {count} atoms, but n_atoms is {problem.n_atoms}")
        state = self.state.moved(lambda array: binding.backend.asarray(array, binding.dtype))
        state.usage = binding.backend.asarray(self.state.usage)  # Counts, in float64.
        return problem, state


def default_relative_bias(n_features: int, n_atoms: int) -> float:
    """The cosine that a random unit exceeds by `_CHANCE`, or more often if there are few units."""
    from scipy.special import betaincinv  # Slow to import.

    if n_features == 1:
        return 0.0
    chance = max(_CHANCE, 0.5 / n_atoms)
    return math.sqrt(betaincinv(0.5, (n_features - 1) / 2, 1 - chance))


def first_state(
    binding: Binding, n_atoms: int, init: ArrayLike | None, random_state: check.RandomState
) -> solver.State:
    """The state before the first step, at `init` or at random."""
    rng, shape = check.generator(random_state), (n_atoms, binding.n_features)
    if init is None:
        init = rng.standard_normal(shape)
    weights = check.unit_atoms(init, "init")
    if weights.shape != shape:
        raise ValueError(
            f"init has shape {weights.shape}, but n_atoms and samples call for {shape}"
        )
    if not weights.any(axis=1).all():
        raise ValueError("init has a row of zeros, which has no direction")
    if binding.largest == 0:
        raise ValueError("samples is all zeros: there is nothing to learn")
    scale = 1 / max(binding.largest, float(np.finfo(binding.dtype).tiny))
    weights = binding.backend.asarray(weights, binding.dtype)
    return solver.start(binding.backend.xp, weights, scale, int(rng.integers(2**63)))
