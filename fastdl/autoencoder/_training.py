"""Training that finds the dictionary, and the paper's own descent, which does not."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._backends import Binding
from fastdl._protocols import Array
from fastdl._protocols.autoencoder import Network
from fastdl._results import Callback, Monitor, Result
from fastdl.autoencoder import _inputs
from fastdl.metrics import _unit_atoms
from fastdl.solvers import autoencoder as solver
from fastdl.solvers import full_batch

# How often a unit that points nowhere in particular fires: 2.8 standard deviations, either way.
_CHANCE = 0.0045


@dataclass(frozen=True, kw_only=True, eq=False)
class Training(Result):
    """What `train` found.

    Attributes
    ----------
    dictionary : ndarray of shape (n_atoms, n_features)
        The weights, with unit rows.
    network : dict
        The keywords with which ``Loss(samples, **network)`` is the network that was trained.
        Its output, divided by ``network["scale"]``, reconstructs the samples.
    state : fastdl.solvers.autoencoder.State
        Everything needed to go on, as NumPy arrays and numbers.
    """

    dictionary: Any = field(repr=False)
    network: dict[str, Any]
    state: solver.State = field(repr=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class Descent(Result):
    """Where `full_batch_descent` ended: its `weights`, and as `dictionary` their unit rows."""

    weights: Any = field(repr=False)
    dictionary: Any = field(repr=False)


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
    weights = _unit_atoms(init, "init")
    if weights.shape != shape:
        raise ValueError(f"init must have shape {shape}, but has {weights.shape}")
    if not weights.any(axis=1).all():
        raise ValueError("init has a row of zeros, which has no direction")
    if binding.largest == 0:
        raise ValueError("samples is all zeros: there is nothing to learn")
    scale = 1 / max(binding.largest, float(np.finfo(binding.dtype).tiny))
    weights = binding.backend.asarray(weights, binding.dtype)
    return solver.start(binding.backend.xp, weights, scale, int(rng.integers(2**63)))


def train(
    samples: ArrayLike,
    n_atoms: int,
    *,
    supports: Any = None,
    optimizer: str = "adam",
    learning_rate: float = 0.3,
    batch_size: int | None = None,
    relative_bias: float | None = None,
    mirrored: bool = True,
    output_relu: bool = False,
    reseed: bool = True,
    init: ArrayLike | None = None,
    max_iter: int = 200,
    callback: Callback | None = None,
    verbose: bool = False,
    random_state: check.RandomState = None,
    backend: str | None = None,
    n_jobs: int | None = None,
) -> Training:
    """Learn a dictionary by descending the autoencoder's own gradient, with unit rows.

    Parameters
    ----------
    samples : array_like of shape (n_samples, n_features)
        Signed or not, at any scale. About 80 samples an atom are enough.
    n_atoms : int
    supports : array_like of shape (n_samples, k), or sparse (n_samples, n_atoms), optional
        Each sample's true support. If given, the proxy gradient is used, and nothing is reseeded.
    optimizer : {"adam", "rmsprop"}
    learning_rate : float
        Roughly the angle in radians by which a row can turn in a step, at most π. It is halved
        whenever the weights stop making headway, and after eight halvings they have ``"settled"``.
    batch_size : int, optional
        By default four samples an atom, and at least 256.
    relative_bias : float, optional
        A unit fires if its cosine with the sample exceeds this, which must be below 1. By default
        about ``2.8 / √n_features``, or 0 with `supports`.
    mirrored : bool
        Whether units fire on either sign. With False the codes are non-negative.
    output_relu : bool
        Train the paper's second network, which suits non-negative samples only.
    reseed : bool
        Whether to move dead and duplicate atoms to the worst residuals.
    init : array_like of shape (n_atoms, n_features), optional
        Where to start; by default at random.
    max_iter : int
        The most rounds, each of 20 batches of the default size.
    callback : callable, optional
        Given a dict of ``n_iter``, ``dictionary`` and the history's ``error`` (squared, relative),
        ``reseeded`` and ``step`` after each round. Training stops if it returns True.
    verbose, random_state, backend, n_jobs

    Returns
    -------
    Training

    Examples
    --------
    >>> from fastdl import datasets, metrics
    >>> truth = datasets.random_dictionary(48, 40, random_state=0)
    >>> samples = datasets.fixed_sparsity_codes(4000, 48, 2, random_state=1) @ truth
    >>> metrics.recovery_rate(train(samples, 48, random_state=2).dictionary, truth)
    1.0
    """
    n_atoms = check.integer(n_atoms, "n_atoms")
    binding = Binding(samples, backend, n_jobs)
    blind = supports is None
    if not blind:
        supports = _inputs.supports(supports, n_atoms, binding.n_samples)
    if relative_bias is None:
        relative_bias = default_relative_bias(binding.n_features, n_atoms) if blind else 0.0
    if check.number(relative_bias, "relative_bias", at_least=0) >= 1:
        raise ValueError(f"relative_bias must be below 1 for any unit to fire, not {relative_bias}")
    network: dict[str, Any] = {
        "relative_bias": float(relative_bias),
        "mirrored": _inputs.flag(mirrored, "mirrored"),
        "output_relu": _inputs.flag(output_relu, "output_relu"),
    }
    problem = solver.Problem(
        n_atoms,
        check.choice(optimizer, "optimizer", solver.MOMENTUM),
        check.number(learning_rate, "learning_rate", above=0, at_most=math.pi),
        reseed=_inputs.flag(reseed, "reseed") and blind,
        **network,
    )
    size = problem.usual_batch if batch_size is None else check.integer(batch_size, "batch_size")
    state = first_state(binding, n_atoms, init, random_state)
    passes = binding.passes("autoencoder", supports)
    with binding.backend.scope(), Monitor("train", max_iter, callback, verbose) as monitor:
        reason = solver.fit(
            binding.backend, passes, binding.n_samples, size, problem, state, monitor
        )
    return Training(
        dictionary=binding.output(state.weights.copy()),
        network=network | {"scale": state.gain},
        state=state.moved(binding.backend.to_host),
        **monitor.outcome(reason == "settled", reason),
    )


def full_batch_descent(
    samples: ArrayLike,
    weights: ArrayLike,
    supports: Any,
    *,
    bias: ArrayLike = 0.0,
    scale: float = 1.0,
    lambda1: float = 0.0,
    lambda2: float = 0.0,
    formula: str = "published",
    step: float = 0.9,
    tol: float = 1e-8,
    max_iter: int = 100,
    callback: Callback | None = None,
    verbose: bool = False,
    backend: str | None = None,
    n_jobs: int | None = None,
) -> Descent:
    """The paper's experiment: plain descent on the proxy gradient over all samples.

    With `paper_constants` it reproduces the paper's tables, but it shrinks the weights to nothing
    and does not find the dictionary. Use `train` for that.

    Parameters
    ----------
    samples, weights, supports
        As in `Loss.proxy_gradient`; `weights` is the start.
    bias, scale, lambda1, lambda2, formula
        As in `Loss`, but the formula is by default the paper's.
    step : float
        Divided by 3 after applying a gradient whose norm has grown. A first step that raises the
        norm is taken back instead.
    tol : float
        Stop, with the reason ``"gradient"``, at this share of the first norm. If the gradient
        overflows, the reason is ``"diverged"``, and the weights are the last sound ones.
    max_iter, callback, verbose, backend, n_jobs

    Returns
    -------
    Descent

    Examples
    --------
    >>> full_batch_descent([[1.0]], [[1.1]], [[0]], step=0.3).weights.round(6)
    array([[1.]])
    """
    step, tol = check.number(step, "step", above=0), check.number(tol, "tol", at_least=0)
    terms = _inputs.loss_terms(scale, lambda1, lambda2, formula)
    bias = check.host_array(bias, "bias", (0, 1))
    binding = Binding(samples, backend, n_jobs)
    start = binding.rows(weights, "weights").copy()
    network = Network(_inputs.bias_for(bias, len(start), binding), **terms)
    passes = binding.passes(
        "autoencoder", _inputs.supports(supports, len(start), binding.n_samples)
    )

    def gradient_at(point: Array) -> Array:
        gradient = passes.sums(point, network).gradient
        gradient *= 1 / binding.n_samples
        return gradient

    monitor = Monitor("full_batch_descent", max_iter, callback, verbose)
    with binding.backend.scope(), monitor, np.errstate(over="ignore", invalid="ignore"):
        end, reason = full_batch.descend(binding.backend, gradient_at, start, step, tol, monitor)
    unit = binding.backend.asarray(_unit_atoms(binding.backend.to_host(end), "weights"))
    return Descent(
        weights=binding.output(end),
        dictionary=binding.output(unit),
        **monitor.outcome(reason == "gradient", reason),
    )
