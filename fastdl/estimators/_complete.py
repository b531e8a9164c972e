"""A complete dictionary, by descent on the sphere."""

from typing import Any, Self

from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl import sphere
from fastdl._backends import blas_for
from fastdl._results import Callback
from fastdl.estimators._base import Transformer, random_source
from fastdl.estimators._checks import ALGORITHMS
from fastdl.sphere._recover import linear_codes


class CompleteDictionaryLearning(Transformer):
    """Find the basis in which the samples are sparsest, with `fastdl.sphere.recover`.

    It has no penalty or sparsity to tune, and is exact on samples that fit the model.

    Parameters
    ----------
    n_components : int, optional
        The most atoms, and at most the features. By default the rank of `X`.
    orthogonal, method, max_iter, callback, verbose, random_state
        As in `fastdl.sphere.recover`.
    transform_algorithm : {"linear", "omp", "lasso_lars", "lasso_cd", "lars", "threshold"}
        "linear" solves for the codes and drops what is only rounding error. On noisy samples its
        codes are dense; the others, which are as in `SparseCoder`, make them sparse.
    transform_n_nonzero_coefs, transform_alpha, split_sign, sparse_output, n_jobs, backend
        As in `SparseCoder`.

    Attributes
    ----------
    components_ : ndarray, (n_components_, n_features)
        Atoms of unit norm, those that carry the most energy first.
    filters_, thresholds_, exact_ : ndarray
        As in `fastdl.sphere.Recovery`.
    n_components_, n_iter_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names.

    Examples
    --------
    >>> from fastdl import datasets
    >>> codes = datasets.bernoulli_gaussian_codes(5000, 10, 0.3, random_state=1)
    >>> X = codes @ datasets.random_dictionary(10, condition=5, random_state=0)
    >>> model = CompleteDictionaryLearning(sparse_output=True, random_state=0)
    >>> model.fit_transform(X).nnz == codes.nnz
    True
    """

    _algorithms = ("linear", *ALGORITHMS)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        orthogonal: bool = False,
        method: str = "simultaneous",
        max_iter: int = 5000,
        transform_algorithm: str = "linear",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        split_sign: bool = False,
        sparse_output: bool = False,
        callback: Callback | None = None,
        verbose: int = False,
        random_state: check.RandomState = None,
        n_jobs: int | None = None,
        backend: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.orthogonal = orthogonal
        self.method = method
        self.max_iter = max_iter
        self.transform_algorithm = transform_algorithm
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_alpha = transform_alpha
        self.split_sign = split_sign
        self.sparse_output = sparse_output
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the atoms from `X`, which has at least as many samples as features."""
        samples = self._validate(X, reset=True, ensure_min_samples=2)
        if self.n_components is not None:
            check.integer(self.n_components, "n_components", at_most=self.n_features_in_)
        result = sphere.recover(
            samples,
            n_atoms=self.n_components,
            orthogonal=self.orthogonal,
            method=self.method,
            max_iter=self.max_iter,
            callback=self.callback,
            verbose=bool(self.verbose),
            random_state=random_source(self.random_state),
            backend=self.backend,
            n_jobs=self.n_jobs,
        )
        arrays = result.dictionary, result.filters, result.thresholds, result.exact
        self.components_, self.filters_, self.thresholds_, self.exact_ = map(check.on_host, arrays)
        self.n_components_, self.n_iter_ = result.rank, result.n_iter
        return self

    def _encode(self, X: Any, atoms: Any) -> Any:
        if self.transform_algorithm != "linear":
            return super()._encode(X, atoms)
        with blas_for(self.n_jobs):
            return linear_codes(X, self.filters_, self.thresholds_)
