"""Learning from a few samples at each step."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._results import Callback
from fastdl.estimators._checks import split_missing
from fastdl.estimators._learning import Learning
from fastdl.learning import Learner, State

# The stopping tests are noisy, so they wait for this many samples an atom, within a range of steps.
_UNTESTED_SAMPLES = 100
_UNTESTED_STEPS = 60, 100
# These batches are smaller and fewer than those of `learn`, and need a longer memory to average.
_LASSO_FORGETTING = 4.0


class MiniBatchDictionaryLearning(Learning):
    """Learn atoms on which the samples have sparse codes, one batch at a time.

    Parameters
    ----------
    max_iter : int
        The most passes over the samples.
    batch_size : int
    shuffle : bool
        Draw each batch at random. Otherwise take the rows in order.
    tol : float
        Stop when the norm of a step's change in the atoms, over their number, is at most this.
        0 turns the test off.
    max_no_improvement : int or None
        Stop when this many steps in a row have not lowered the running mean of the objective.
        None turns the test off.
    n_components, alpha, fit_algorithm, dict_init, positive_code, positive_dict, random_state
        As in `DictionaryLearning`.
    transform_algorithm, transform_n_nonzero_coefs, transform_alpha, transform_max_iter
        As in `DictionaryLearning`.
    callback, verbose, split_sign, n_jobs, sparse_output, allow_nan, backend
        As in `DictionaryLearning`.

    Attributes
    ----------
    components_ : ndarray, (n_components, n_features)
        Atoms of unit norm.
    state_ : fastdl.learning.State
        What `partial_fit` goes on from.
    n_steps_ : int
        The batches so far.
    n_iter_ : int
        The passes that `fit` began.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names.

    Examples
    --------
    >>> model = MiniBatchDictionaryLearning(8, alpha=0.5, random_state=0)
    >>> for batch in np.random.default_rng(0).normal(size=(3, 100, 5)):
    ...     model = model.partial_fit(batch)
    >>> model.n_steps_, model.transform(batch).shape
    (3, (100, 8))
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 1,
        max_iter: int = 1000,
        fit_algorithm: str = "lars",
        n_jobs: int | None = None,
        batch_size: int = 256,
        shuffle: bool = True,
        dict_init: ArrayLike | None = None,
        transform_algorithm: str = "omp",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        verbose: int = False,
        split_sign: bool = False,
        random_state: check.RandomState = None,
        positive_code: bool = False,
        positive_dict: bool = False,
        transform_max_iter: int = 1000,
        callback: Callback | None = None,
        tol: float = 1e-3,
        max_no_improvement: int | None = 10,
        sparse_output: bool = False,
        allow_nan: bool = False,
        backend: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.max_iter = max_iter
        self.fit_algorithm = fit_algorithm
        self.n_jobs = n_jobs
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.dict_init = dict_init
        self.transform_algorithm = transform_algorithm
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_alpha = transform_alpha
        self.verbose = verbose
        self.split_sign = split_sign
        self.random_state = random_state
        self.positive_code = positive_code
        self.positive_dict = positive_dict
        self.transform_max_iter = transform_max_iter
        self.callback = callback
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.sparse_output = sparse_output
        self.allow_nan = allow_nan
        self.backend = backend

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the atoms from `X`, (n_samples, n_features)."""
        samples = self._validate(X, reset=True)
        size = check.integer(self.batch_size, "batch_size")
        steps_a_pass = math.ceil(samples.shape[0] / size)
        settled = _Settling(self, 1 / steps_a_pass)
        schedule = {"batch_size": size, "shuffle": self.shuffle, "tol": 0}
        result = self._learn(samples, self.max_iter * steps_a_pass, settled, **schedule)
        self.state_, self.n_steps_ = result.state, result.n_iter
        self.n_iter_ = math.ceil(result.n_iter / steps_a_pass)
        return self

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Take one step on the batch `X`, of any size."""
        first = not hasattr(self, "components_")
        samples = self._validate(X, reset=first)
        if first:
            start = self._start()
        elif hasattr(self, "state_") and np.array_equal(self.components_, self.state_.dictionary):
            start = {"n_atoms": len(self.components_), "state": self.state_}
        else:  # The user has set atoms of their own.
            start = self._start() | {
                "n_atoms": len(self.components_),
                "dict_init": self.components_,
            }
        learner = Learner(**start | self._options())
        learner.partial_fit(*split_missing(samples, self.allow_nan))
        assert learner.state is not None
        self.components_, self.state_ = learner.dictionary, learner.state
        self.n_steps_ = getattr(self, "n_steps_", 0) + 1
        return self

    def _options(self) -> dict[str, Any]:
        memory = {} if self.fit_algorithm == "omp" else {"forgetting": _LASSO_FORGETTING}
        return super()._options() | memory


class _Settling:
    """The tests of `tol` and `max_no_improvement`. Each step has `weight` in the running mean."""

    def __init__(self, model: MiniBatchDictionaryLearning, weight: float) -> None:
        self._tol, self._patience = model.tol, model.max_no_improvement
        self._warms_up, self._weight = model.fit_algorithm == "omp", weight
        self._atoms: Any = None
        self._mean, self._best, self._n_tested, self._n_stale = 0.0, math.inf, 0, 0

    def __call__(self, step: dict[str, Any]) -> bool:
        before, self._atoms = self._atoms, step["dictionary"]
        if self._too_early(step["state"]):
            return False
        if self._tol and np.linalg.norm(self._atoms - before) <= self._tol * len(before):
            return True
        self._n_tested += 1
        # A plain mean at first, or the luck of the first batch would decide.
        self._mean += max(self._weight, 1 / self._n_tested) * (step["objective"] - self._mean)
        self._n_stale = 0 if self._mean < self._best else self._n_stale + 1
        self._best = min(self._best, self._mean)
        return self._patience is not None and self._n_stale >= self._patience

    def _too_early(self, state: State) -> bool:
        if (self._warms_up or state.warm_alpha) and state.progress <= state.warm_up:
            return True
        least, most = _UNTESTED_STEPS
        enough = state.n_samples >= _UNTESTED_SAMPLES * len(state.dictionary)
        return state.n_steps <= (least if enough else most)
