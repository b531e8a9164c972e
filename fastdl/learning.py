"""Learning a dictionary of any size, with OMP or lasso codes."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._backends import Binding
from fastdl._masks import bind_masked
from fastdl._protocols.coding import Lasso, Omp
from fastdl._protocols.learning import Passes
from fastdl._results import Callback, Monitor, Result
from fastdl.coding import MAX_ATOMS
from fastdl.solvers import learning as solver
from fastdl.solvers.learning import Report
from fastdl.solvers.learning.beginning import start
from fastdl.solvers.learning.diagnosis import why_stalled, why_unused
from fastdl.solvers.learning.state import Problem, State, diluted, usual_sparsity

__all__ = ["Learned", "Learner", "Report", "State", "learn"]

_MAX_BATCHES = 2000


@dataclass(frozen=True, kw_only=True, eq=False)
class Learned(Result):
    """What `learn` returns.

    Attributes
    ----------
    dictionary : ndarray, (n_atoms, n_features)
        Atoms of unit norm.
    state : State
        Pass it to `learn` or `Learner` to go on.
    converged, stop_reason, n_iter, history
        `stop_reason` is ``"tol"``, ``"max_iter"``, ``"callback"``, or ``"outliers"`` or
        ``"offset"`` if those of the samples brought the fit to rest. `history` has the fields of
        `Report`, one entry a batch.
    """

    dictionary: Any = field(repr=False)
    state: State = field(repr=False)


def learn(
    samples: ArrayLike,
    n_atoms: int,
    *,
    n_nonzero: int | None = None,
    alpha: float | None = None,
    mask: ArrayLike | None = None,
    batch_size: int | None = None,
    shuffle: bool = True,
    tol: float = 0.001,
    max_iter: int | None = None,
    callback: Callback | None = None,
    verbose: bool = False,
    **options: Any,
) -> Learned:
    """Learn atoms on which the samples have sparse codes.

    With `n_nonzero` or `max_error` the codes come from OMP, which is the problem of K-SVD. With
    `alpha` they come from the lasso.

    Parameters
    ----------
    samples : array-like, (n_samples, n_features)
        In any order. The masked entries of a NumPy masked array are missing.
    n_atoms : int
        More or fewer than the features.
    n_nonzero, alpha
        As in `Learner`.
    mask : array-like of bool, (n_samples, n_features) or (n_features,), optional
        True where an entry is observed. The other entries may hold anything, NaN included.
    batch_size : int, optional
        The samples drawn for each step; `n_samples` or more means the full batch. By default five
        an atom and at least 512, or all of them if that is under twice as many. Where most samples
        are zero, only the others count.
    shuffle : bool
        Draw each batch at random. Otherwise take the rows in order, as a stream would bring them.
    tol : float
        Stop when a round of four batches reseeds nothing and the atoms' moves, squared and weighted
        by their codes, are less than this share of the objective. Batches below the default size
        count for their share of it. With the full batch, it is the share by which a round lowers
        the objective. At 0 the fit runs to `max_iter`.
    max_iter : int, optional
        The most batches. By default 2,000, or more in proportion if they are small. The first
        go to the warm-up that `Learner` describes under `dict_init`.
    callback : callable, optional
        Called after each batch with a dict of ``n_iter``, ``dictionary``, ``state`` and the fields
        of `Report`. A true return value stops the fit.
    verbose : bool
        Show a progress bar.
    **options
        The other arguments of `Learner`: `max_error`, `l2`, `positive_codes`, `positive_atoms`,
        `dict_init`, `state`, `forgetting`, `reseed`, `random_state`, `backend` and `n_jobs`.

    Returns
    -------
    Learned

    Examples
    --------
    >>> from fastdl import datasets, metrics
    >>> truth = datasets.random_dictionary(50, 20, random_state=0)
    >>> samples = datasets.fixed_sparsity_codes(10_000, 50, 3, random_state=1) @ truth
    >>> result = learn(samples, 50, n_nonzero=3, random_state=0)
    >>> result.converged, metrics.recovery_rate(result.dictionary, truth)
    (True, 1.0)
    """
    learner = Learner(n_atoms, n_nonzero=n_nonzero, alpha=alpha, **options)
    tol = check.number(tol, "tol", at_least=0)
    binding, passes, problem = learner._bind(samples, mask)
    problem = diluted(problem, passes, binding.n_features)
    usual, n_samples = problem.usual_batch, binding.n_samples
    if batch_size is None:
        batch_size = usual if n_samples >= 2 * usual else n_samples
    batch_size = check.integer(batch_size, "batch_size")
    if max_iter is None:
        max_iter = _MAX_BATCHES * (1 if batch_size >= n_samples else math.ceil(usual / batch_size))
    schedule: dict[str, Any] = {"batch_size": batch_size, "shuffle": check.flag(shuffle, "shuffle")}
    backend = binding.backend
    with backend.scope(), Monitor("learn", max_iter, callback, verbose) as monitor:
        state = learner._resume(binding, passes, problem)
        converged = solver.iterate(backend, passes, problem, state, monitor, tol=tol, **schedule)
        if monitor.n_iter:
            _warn_if_unused(binding, passes, problem, state)
        largest = getattr(binding, "largest", None)  # Under a mask it is not known.
        stall = converged and why_stalled(backend, passes, problem, state, largest)
    reason, advice = stall or ("tol" if converged else None, "")
    return Learned(
        dictionary=binding.output(state.dictionary.copy()),
        state=state.moved(backend.to_host),
        **monitor.outcome(reason == "tol", reason, advice),
    )


class Learner:
    """Learn from a stream, one batch at a time.

    Parameters
    ----------
    n_atoms : int
    n_nonzero : int, optional
        The most atoms in an OMP code. Without `max_error` or `alpha` either, a tenth of the
        features, but at most half of the atoms, and at least 1.
    max_error : float, optional
        The squared residual norm at which an OMP code ends: `tol` in `omp`.
    alpha : float, optional
        Use lasso codes, with this weight on the ℓ₁ penalty.
    l2 : float
        With `alpha`, the weight of the ridge penalty.
    positive_codes, positive_atoms : bool
        Keep them non-negative.
    dict_init : array-like, (n_atoms, n_features), optional
        The atoms to start from, of any norm. By default they are samples, and for up to 36
        batches OMP codes are then kept shorter and a tiny `alpha` larger, to avoid local minima.
    state : State, optional
        Where an earlier fit stood. It takes the place of `dict_init` and `random_state`, and is
        left unchanged.
    forgetting : float
        Early samples were coded on poor atoms, so a sample's weight is its position in the stream,
        after a head start of four default batches, to this power. At 0 all weigh the same.
    reseed : bool
        Replace dead, repeated and little-used atoms by directions that would fit more.
    random_state : int, Generator or RandomState, optional
    backend : str, optional
    n_jobs : int, optional
        The number of threads; every core by default.

    Attributes
    ----------
    state : State or None
        As of the last batch, in NumPy arrays. Each batch makes a new one.

    Examples
    --------
    >>> import numpy as np
    >>> learner = Learner(2, n_nonzero=1, random_state=0)
    >>> for batch in np.random.default_rng(0).normal(size=(3, 100, 5)):
    ...     report = learner.partial_fit(batch)
    >>> learner.dictionary.shape, learner.state.n_samples
    ((2, 5), 300)
    """

    def __init__(
        self,
        n_atoms: int,
        *,
        n_nonzero: int | None = None,
        max_error: float | None = None,
        alpha: float | None = None,
        l2: float = 0.0,
        positive_codes: bool = False,
        positive_atoms: bool = False,
        dict_init: ArrayLike | None = None,
        state: State | None = None,
        forgetting: float = 12.0,
        reseed: bool = True,
        random_state: check.RandomState = None,
        backend: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._n_atoms = check.integer(n_atoms, "n_atoms", at_most=MAX_ATOMS)
        self._rule = _rule(
            n_nonzero, max_error, alpha, l2, check.flag(positive_codes, "positive_codes")
        )
        self._positive_atoms = check.flag(positive_atoms, "positive_atoms")
        self._forgetting = check.number(forgetting, "forgetting", at_least=0)
        self._reseed = check.flag(reseed, "reseed")
        if not isinstance(state, State | None):
            raise TypeError(f"state must be a State, not {type(state).__name__}")
        self.state, self._dict_init = state, dict_init
        self._rng = check.generator(random_state)
        self._backend, self._n_jobs = backend, n_jobs
        self._codes = {"n_nonzero": n_nonzero, "max_error": max_error, "alpha": alpha, "l2": l2}

    @property
    def options(self) -> dict[str, Any]:
        """What it learns: ``Learner(**options, state=state)`` goes on from here."""
        return {
            "n_atoms": self._n_atoms,
            **self._codes,
            "positive_codes": self._rule.positive,
            "positive_atoms": self._positive_atoms,
            "forgetting": self._forgetting,
            "reseed": self._reseed,
        }

    @property
    def dictionary(self) -> Any:
        """A copy of the atoms as they stand, (n_atoms, n_features)."""
        if self.state is None:
            raise AttributeError("there is no dictionary before the first batch")
        return self.state.dictionary.copy()

    def partial_fit(self, samples: ArrayLike, mask: ArrayLike | None = None) -> Report:
        """Take one step on a batch of any size. `samples` and `mask` are as in `learn`."""
        binding, passes, problem = self._bind(samples, mask)
        with binding.backend.scope():
            state = self._resume(binding, passes, problem)
            report = solver.step(binding.backend, passes, problem, state)
            if state.progress >= 1:
                _warn_if_unused(binding, passes, problem, state)
        self.state = state.moved(binding.backend.to_host)
        return report

    def _bind(self, samples: Any, mask: Any) -> tuple[Binding, Passes, Problem]:
        binding, observed = bind_masked(samples, mask, self._backend, self._n_jobs)
        rule, h, n = self._rule, self._n_atoms, binding.n_features
        if isinstance(rule, Omp) and rule.n_nonzero:
            rule = rule._replace(n_nonzero=min(rule.n_nonzero, h, n))
        elif isinstance(rule, Omp) and rule.n_nonzero == 0:
            rule = rule._replace(n_nonzero=usual_sparsity(h, n))
        problem = Problem(h, rule, self._positive_atoms, self._forgetting, self._reseed)
        return binding, binding.passes("learning", observed), problem

    def _resume(self, binding: Binding, passes: Passes, problem: Problem) -> State:
        """A state in the backend's arrays that is the caller's to change."""
        backend = binding.backend
        if self.state is not None:
            self._atoms(binding, self.state.dictionary, "state.dictionary")
            return self.state.moved(lambda array: backend.asarray(array, binding.dtype))
        initial = self._dict_init
        if initial is not None:
            initial = self._atoms(binding, initial, "dict_init")
        return start(backend, passes, problem, initial, self._rng)

    def _atoms(self, binding: Binding, value: Any, name: str) -> Any:
        atoms = binding.rows(value, name)
        if len(atoms) != self._n_atoms:
            raise ValueError(f"{name} has {len(atoms)} atoms, but n_atoms is {self._n_atoms}")
        return atoms


def _rule(n_nonzero: Any, max_error: Any, alpha: Any, l2: Any, positive: bool) -> Omp | Lasso:
    """The rule for the codes. An `n_nonzero` of 0 leaves the choice until the samples come."""
    l2 = check.number(l2, "l2", at_least=0)
    if alpha is not None:
        if n_nonzero is not None or max_error is not None:
            raise ValueError("give alpha for lasso codes, or n_nonzero or max_error for OMP codes")
        return Lasso(check.number(alpha, "alpha", at_least=0), l2, positive)
    if l2:
        raise ValueError("l2 belongs to lasso codes, so it needs alpha")
    if max_error is None and n_nonzero is None:
        return Omp(0, positive=positive)
    limit = None if n_nonzero is None else check.integer(n_nonzero, "n_nonzero")
    error = 0.0 if max_error is None else check.number(max_error, "max_error", at_least=0)
    return Omp(limit, error, positive)


def _warn_if_unused(binding: Binding, passes: Passes, problem: Problem, state: State) -> None:
    if cause := why_unused(binding.backend, passes, problem, state):
        warnings.warn(f"nothing was learned, because every code is zero: {cause}", stacklevel=3)
