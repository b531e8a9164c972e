"""scikit-learn's names for the coders."""

import warnings
from typing import Any

from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastdl import _validation as check
from fastdl import coding
from fastdl.estimators._checks import ALGORITHMS, as_samples, check_parameters, split_missing
from fastdl.estimators._codes import dense


def sparse_encode(
    X: ArrayLike,
    dictionary: ArrayLike,
    *,
    gram: ArrayLike | None = None,
    cov: ArrayLike | None = None,
    algorithm: str = "lasso_lars",
    n_nonzero_coefs: int | None = None,
    alpha: float | None = None,
    copy_cov: bool = True,
    init: ArrayLike | None = None,
    max_iter: int = 1000,
    n_jobs: int | None = None,
    check_input: bool = True,
    verbose: int = 0,
    positive: bool = False,
    sparse_output: bool = False,
    allow_nan: bool = False,
    backend: str | None = None,
) -> Any:
    """Find sparse codes such that ``X ≈ code @ dictionary``.

    Parameters
    ----------
    X : array-like, (n_samples, n_features)
    dictionary : array-like, (n_components, n_features)
    algorithm : {"lasso_lars", "lasso_cd", "lars", "omp", "threshold"}
        The first two are both `fastdl.lasso`. The others are `fastdl.lars`, `fastdl.omp` and
        `fastdl.soft_threshold`.
    n_nonzero_coefs : int, optional
        For "omp" and "lars", the most atoms in a code. By default a tenth of the features and at
        least 1, or no limit if "omp" has an `alpha`.
    alpha : float, optional
        The lasso's penalty or the threshold, 1 by default. For "omp", the squared residual norm at
        which a code ends.
    max_iter : int
        The lasso always runs to its exact solution. It warns if that has more than this many
        atoms, since each takes a step.
    n_jobs : int, optional
        The number of threads; every core by default.
    positive : bool
        Keep the codes non-negative.
    sparse_output : bool
        Return a CSR array.
    allow_nan : bool
        Treat NaN as missing. The masked entries of a masked array always are.
    backend : str, optional
    gram, cov, copy_cov, init, check_input, verbose
        Accepted for scikit-learn's sake. They have no effect.

    Returns
    -------
    code : ndarray or csr_array, (n_samples, n_components)
        On the device for a device array, and a lazy Dask array for a Dask array.

    Examples
    --------
    >>> import numpy as np
    >>> sparse_encode([[3, -2, 0.5]], np.eye(3), alpha=1)
    array([[ 2., -1.,  0.]])
    >>> sparse_encode([[3, 2, 1]], np.eye(3), algorithm="omp", alpha=4)
    array([[3., 2., 0.]])
    """
    check_parameters(locals())
    check.choice(algorithm, "algorithm", ALGORITHMS)
    samples, mask = split_missing(as_samples(X), allow_nan)
    options = {"mask": mask, "positive": positive, "backend": backend, "n_jobs": n_jobs}
    codes = encode(samples, dictionary, algorithm, n_nonzero_coefs, alpha, max_iter, **options)
    return codes if sparse_output else dense(codes)


def encode(
    samples: Any,
    dictionary: Any,
    algorithm: str,
    n_nonzero: int | None,
    alpha: float | None,
    max_iter: int,
    **options: Any,
) -> Any:
    """The CSR codes from the coder that `algorithm` names."""
    if alpha is not None:
        check.number(alpha, "alpha", at_least=0)
    if algorithm == "omp":
        return coding.omp(samples, dictionary, n_nonzero, tol=alpha, **options)
    if algorithm == "lars":
        return coding.lars(samples, dictionary, n_nonzero, **options)
    alpha = 1.0 if alpha is None else alpha
    if algorithm == "threshold":
        return coding.soft_threshold(samples, dictionary, alpha, **options)
    codes = coding.lasso(samples, dictionary, alpha, **options)
    if max_iter < codes.shape[1] and not check.is_dask(codes):
        steps = int((codes.indptr[1:] - codes.indptr[:-1]).max())
        if steps > max_iter:
            warnings.warn(
                f"the lasso needed at least {steps} steps, but max_iter is {max_iter}; it went on "
                "to the exact solution. For shorter codes raise alpha, or use 'lars' or 'omp'",
                ConvergenceWarning,
                stacklevel=3,
            )
    return codes
