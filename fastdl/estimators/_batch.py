"""Learning from all the samples at each step."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._results import Callback
from fastdl.estimators._learning import Learning


class DictionaryLearning(Learning):
    """Learn atoms on which the samples have sparse codes, from all of them at each step.

    It minimises ``½‖X − code @ components_‖² + alpha ‖code‖₁`` over codes and unit atoms. Beyond
    a few thousand samples, `MiniBatchDictionaryLearning` gets there sooner.

    Parameters
    ----------
    n_components : int, optional
        The number of atoms. By default the rows of `dict_init`, or else the features.
    alpha : float
        The weight of the ℓ₁ penalty.
    max_iter : int
        The most passes over the samples.
    tol : float
        Stop when the objective falls by less than this share of itself.
    fit_algorithm : {"lars", "cd", "omp"}
        The first two are both the exact lasso. "omp" learns as K-SVD does, ignoring `alpha`: its
        codes have at most `transform_n_nonzero_coefs` atoms, and if `transform_algorithm` is "omp"
        they end at a squared error of `transform_alpha`.
    transform_algorithm, transform_n_nonzero_coefs, transform_alpha, transform_max_iter
        As in `SparseCoder`. For the lasso and the threshold, `transform_alpha` defaults to `alpha`.
    code_init : array-like, optional
        It has no effect, since exact codes do not depend on a start.
    dict_init : array-like, (n_components, n_features), optional
        The atoms to start from. Rows too many are dropped, and rows too few are drawn at random.
    callback : callable, optional
        Called after each step, as in `fastdl.learn`. A true return value stops the fit.
    verbose : bool
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
    positive_code, positive_dict : bool
        Keep the codes, or the atoms, non-negative.
    split_sign, n_jobs, sparse_output, allow_nan, backend
        As in `SparseCoder`.

    Attributes
    ----------
    components_ : ndarray, (n_components, n_features)
        Atoms of unit norm.
    error_ : ndarray, (n_iter_,)
        The objective at each step, summed over the samples.
    n_iter_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names.

    Examples
    --------
    >>> from fastdl import datasets, metrics
    >>> truth = datasets.random_dictionary(30, 20, random_state=0)
    >>> X = datasets.fixed_sparsity_codes(2000, 30, 3, random_state=1) @ truth
    >>> model = DictionaryLearning(30, fit_algorithm="omp", transform_n_nonzero_coefs=3)
    >>> metrics.recovery_rate(model.set_params(random_state=0).fit(X).components_, truth)
    1.0
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 1,
        max_iter: int = 1000,
        tol: float = 1e-8,
        fit_algorithm: str = "lars",
        transform_algorithm: str = "omp",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        n_jobs: int | None = None,
        code_init: ArrayLike | None = None,
        dict_init: ArrayLike | None = None,
        callback: Callback | None = None,
        verbose: int = False,
        split_sign: bool = False,
        random_state: check.RandomState = None,
        positive_code: bool = False,
        positive_dict: bool = False,
        transform_max_iter: int = 1000,
        sparse_output: bool = False,
        allow_nan: bool = False,
        backend: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.fit_algorithm = fit_algorithm
        self.transform_algorithm = transform_algorithm
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_alpha = transform_alpha
        self.n_jobs = n_jobs
        self.code_init = code_init
        self.dict_init = dict_init
        self.callback = callback
        self.verbose = verbose
        self.split_sign = split_sign
        self.random_state = random_state
        self.positive_code = positive_code
        self.positive_dict = positive_dict
        self.transform_max_iter = transform_max_iter
        self.sparse_output = sparse_output
        self.allow_nan = allow_nan
        self.backend = backend

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the atoms from `X`, (n_samples, n_features)."""
        samples = self._validate(X, reset=True)
        n_samples = samples.shape[0]
        result = self._learn(samples, self.max_iter, batch_size=n_samples, tol=self.tol)
        self.error_ = n_samples * result.history.get("objective", np.empty(0))
        self.n_iter_ = result.n_iter
        return self
