"""Training that finds the dictionary, and the paper's own descent, which does not."""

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
from fastdl.autoencoder._trainer import Trainer
from fastdl.solvers import autoencoder as solver
from fastdl.solvers import full_batch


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
    state : State
        Pass it to `train` or `Trainer` to go on.
    """

    dictionary: Any = field(repr=False)
    network: dict[str, Any]
    state: solver.State = field(repr=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class Descent(Result):
    """Where `full_batch_descent` ended: its `weights`, and as `dictionary` their unit rows."""

    weights: Any = field(repr=False)
    dictionary: Any = field(repr=False)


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
    state: solver.State | None = None,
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
    state : State, optional
        Where earlier training stood. It takes the place of `init` and `random_state`.
    max_iter : int
        The most rounds, each of 20 batches of the default size.
    callback : callable, optional
        Given a dict of ``n_iter``, ``dictionary``, ``state`` and the history's ``error`` (squared,
        relative), ``reseeded`` and ``step`` after each round. Training stops if it returns True.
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
    blind = supports is None
    trainer = Trainer(
        n_atoms,
        optimizer=optimizer,
        learning_rate=learning_rate,
        relative_bias=0.0 if relative_bias is None and not blind else relative_bias,
        mirrored=mirrored,
        output_relu=output_relu,
        reseed=check.flag(reseed, "reseed") and blind,
        init=init,
        state=state,
        random_state=random_state,
    )
    binding = Binding(samples, backend, n_jobs)
    if not blind:
        supports = _inputs.supports(supports, n_atoms, binding.n_samples)
    problem, state = trainer._resume(binding)
    size = problem.usual_batch if batch_size is None else check.integer(batch_size, "batch_size")
    passes = binding.passes("autoencoder", supports)
    with binding.backend.scope(), Monitor("train", max_iter, callback, verbose) as monitor:
        reason = solver.fit(
            binding.backend, passes, binding.n_samples, size, problem, state, monitor
        )
    trainer.state = state.moved(binding.backend.to_host)
    return Training(
        dictionary=binding.output(state.weights.copy()),
        network=trainer.network,
        state=trainer.state,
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
    unit = binding.backend.asarray(check.unit_atoms(binding.backend.to_host(end), "weights"))
    return Descent(
        weights=binding.output(end),
        dictionary=binding.output(unit),
        **monitor.outcome(reason == "gradient", reason),
    )
