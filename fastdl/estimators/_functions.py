"""scikit-learn's two functions that return codes and atoms together."""

from typing import Any

from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._results import Callback
from fastdl.estimators._batch import DictionaryLearning
from fastdl.estimators._checks import check_parameters
from fastdl.estimators._minibatch import MiniBatchDictionaryLearning


def dict_learning(
    X: ArrayLike,
    n_components: int,
    *,
    alpha: float = 1,
    max_iter: int = 100,
    tol: float = 1e-8,
    method: str = "lars",
    n_jobs: int | None = None,
    dict_init: ArrayLike | None = None,
    code_init: ArrayLike | None = None,
    callback: Callback | None = None,
    verbose: int = False,
    random_state: check.RandomState = None,
    return_n_iter: bool = False,
    positive_dict: bool = False,
    positive_code: bool = False,
    method_max_iter: int = 1000,
    n_nonzero_coefs: int | None = None,
    sparse_output: bool = False,
    allow_nan: bool = False,
    backend: str | None = None,
) -> tuple[Any, ...]:
    """Factorise `X` into sparse codes and atoms, from all the samples at each step.

    Parameters
    ----------
    X : array-like, (n_samples, n_features)
    method : {"lars", "cd", "omp"}
        `fit_algorithm` of `DictionaryLearning`, whose other parameters have the same names here.
    method_max_iter, n_nonzero_coefs
        Its `transform_max_iter` and `transform_n_nonzero_coefs`.
    return_n_iter : bool

    Returns
    -------
    code : ndarray or csr_array, (n_samples, n_components)
        The codes by `method` on the final atoms.
    dictionary : ndarray, (n_components, n_features)
    errors : ndarray, (n_iter,)
        The objective at each step.
    n_iter : int
        Only with `return_n_iter`.

    Examples
    --------
    >>> code, dictionary, errors = dict_learning([[3, 0], [0, 2]], 2, alpha=0.5, random_state=0)
    >>> code @ dictionary
    array([[2.5, 0. ],
           [0. , 1.5]])
    """
    model = _fitted(DictionaryLearning, **locals())
    result = model.transform(X), model.components_, model.error_
    return (*result, model.n_iter_) if return_n_iter else result


def dict_learning_online(
    X: ArrayLike,
    n_components: int | None = 2,
    *,
    alpha: float = 1,
    max_iter: int = 100,
    return_code: bool = True,
    dict_init: ArrayLike | None = None,
    callback: Callback | None = None,
    batch_size: int = 256,
    verbose: int = False,
    shuffle: bool = True,
    n_jobs: int | None = None,
    method: str = "lars",
    random_state: check.RandomState = None,
    positive_dict: bool = False,
    positive_code: bool = False,
    method_max_iter: int = 1000,
    tol: float = 1e-3,
    max_no_improvement: int | None = 10,
    n_nonzero_coefs: int | None = None,
    sparse_output: bool = False,
    allow_nan: bool = False,
    backend: str | None = None,
) -> Any:
    """Factorise `X` into sparse codes and atoms, one batch at a time.

    Parameters
    ----------
    X : array-like, (n_samples, n_features)
    method : {"lars", "cd", "omp"}
        `fit_algorithm` of `MiniBatchDictionaryLearning`, whose other parameters have the same
        names here.
    method_max_iter, n_nonzero_coefs
        Its `transform_max_iter` and `transform_n_nonzero_coefs`.
    return_code : bool

    Returns
    -------
    code : ndarray or csr_array, (n_samples, n_components)
        Only with `return_code`.
    dictionary : ndarray, (n_components, n_features)

    Examples
    --------
    >>> code, dictionary = dict_learning_online([[3, 0], [0, 2]], 2, alpha=0.5, random_state=0)
    >>> code @ dictionary
    array([[2.5, 0. ],
           [0. , 1.5]])
    """
    model = _fitted(MiniBatchDictionaryLearning, **locals())
    return (model.transform(X), model.components_) if return_code else model.components_


def _fitted(
    kind: Any, X: Any, method: str, method_max_iter: int, n_nonzero_coefs: Any, **options: Any
) -> Any:
    """An estimator fitted with a function's arguments, which transforms as it learned."""
    check.choice(method, "method", ("lars", "cd", "omp"))
    check_parameters({"n_nonzero_coefs": n_nonzero_coefs})
    model = kind(
        fit_algorithm=method,
        transform_algorithm="omp" if method == "omp" else f"lasso_{method}",
        transform_n_nonzero_coefs=n_nonzero_coefs,
        transform_max_iter=check.integer(method_max_iter, "method_max_iter", at_least=0),
        **{name: value for name, value in options.items() if not name.startswith("return_")},
    )
    return model.set_output(transform="default").fit(X)
