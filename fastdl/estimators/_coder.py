"""Coding on a given dictionary."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils import Tags

from fastdl import _validation as check
from fastdl.estimators._base import Transformer


class SparseCoder(Transformer):
    """Sparse codes on a fixed dictionary. It transforms without being fitted.

    Parameters
    ----------
    dictionary : array-like, (n_components, n_features)
    transform_algorithm : {"omp", "lasso_lars", "lasso_cd", "lars", "threshold"}
    transform_n_nonzero_coefs, transform_alpha, transform_max_iter, positive_code
        `n_nonzero_coefs`, `alpha`, `max_iter` and `positive` of `sparse_encode`.
    split_sign : bool
        Give the codes' positive parts and then their negative parts, as twice as many features.
    n_jobs, sparse_output, allow_nan, backend
        As in `sparse_encode`.

    Attributes
    ----------
    n_components_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names.

    Examples
    --------
    >>> import numpy as np
    >>> coder = SparseCoder(np.eye(3), transform_n_nonzero_coefs=2, split_sign=True)
    >>> coder.transform([[3, -2, 1]])
    array([[3., 0., 0., 0., 2., 0.]])
    """

    def __init__(
        self,
        dictionary: ArrayLike,
        *,
        transform_algorithm: str = "omp",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        split_sign: bool = False,
        n_jobs: int | None = None,
        positive_code: bool = False,
        transform_max_iter: int = 1000,
        sparse_output: bool = False,
        allow_nan: bool = False,
        backend: str | None = None,
    ) -> None:
        self.dictionary = dictionary
        self.transform_algorithm = transform_algorithm
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_alpha = transform_alpha
        self.split_sign = split_sign
        self.n_jobs = n_jobs
        self.positive_code = positive_code
        self.transform_max_iter = transform_max_iter
        self.sparse_output = sparse_output
        self.allow_nan = allow_nan
        self.backend = backend

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Check the parameters and `X`, and note its features. There is nothing to learn."""
        finite = "allow-nan" if self.allow_nan else True
        samples, atoms = self._validate(X, reset=True, ensure_all_finite=finite), self._atoms()
        check.host_array(atoms, "dictionary", 2)
        if samples.shape[1] != atoms.shape[1]:
            raise ValueError(
                "Dictionary and X have different numbers of features: "
                f"{atoms.shape[1]} and {samples.shape[1]}"
            )
        self.n_components_ = len(atoms)
        return self

    def transform(self, X: ArrayLike, y: object = None) -> Any:
        """The codes of `X`: (n_samples, n_components), or twice as wide with `split_sign`."""
        return self._transform(X)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def _atoms(self) -> Any:
        return check.on_host(check.real_array(self.dictionary, "dictionary", 2))

    def _decode(self, codes: Any, atoms: Any) -> Any:
        return super()._decode(codes, check.host_array(atoms, "dictionary", 2))
