"""Checks of scikit-learn's parameters under their own names, and of `X` without moving it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from fastdl import _validation as check
from fastdl.coding import MAX_ATOMS

ALGORITHMS = ("lasso_lars", "lasso_cd", "lars", "omp", "threshold")

_Rule: TypeAlias = Callable[[Any, str], object]


def _optional(rule: _Rule) -> _Rule:
    return lambda value, name: value is None or rule(value, name)


def _function(value: Any, name: str) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {type(value).__name__}")


_count = partial(check.integer, at_least=0)
_size = partial(check.number, at_least=0)
_RULES: dict[str, _Rule] = {
    name: rule
    for names, rule in (
        ("n_components", _optional(partial(check.integer, at_most=MAX_ATOMS))),
        ("batch_size n_nonzero_coefs transform_n_nonzero_coefs", _optional(check.integer)),
        ("n_jobs", lambda value, _: check.n_jobs(value)),
        ("max_iter transform_max_iter", _count),
        ("max_no_improvement", _optional(_count)),
        ("transform_alpha", _optional(_size)),
        ("tol", _size),
        ("fit_algorithm", partial(check.choice, options=("lars", "cd", "omp"))),
        ("positive positive_code positive_dict shuffle orthogonal", check.flag),
        ("split_sign sparse_output allow_nan", check.flag),
        ("callback", _optional(_function)),
    )
    for name in names.split()
}


def check_parameters(values: Mapping[str, Any]) -> None:
    """Check those of `values` that the functions know by another name, or never see."""
    for name, value in values.items():
        if name in _RULES:
            _RULES[name](value, name)


def is_plain(X: Any) -> bool:
    """Whether `X` is a NumPy table of floats: it has no names, and nothing to convert."""
    return type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size > 0


def as_samples(X: Any, **options: Any) -> Any:
    """`X` as scikit-learn converts it, unless that would move it or lose what it is.

    The functions look for NaN and infinity, in a pass that they make anyway.
    """
    if is_plain(X) and options.keys() <= {"estimator"}:
        return X
    if isinstance(X, np.ma.MaskedArray):
        check.real_array(X.data, "X", 2)
        return X
    if isinstance(X, np.memmap) or check.on_device(X) or check.is_dask(X):
        return check.lazy_array(X, "X", 2)
    if check.is_sparse(X) and not issparse(X):  # A device's.
        return X
    return check_array(X, input_name="X", **{"ensure_all_finite": False} | options)


def split_missing(X: Any, allow_nan: bool) -> tuple[Any, Any]:
    """The values of `X`, and where they are observed: None if everywhere."""
    mask = None
    if isinstance(X, np.ma.MaskedArray):
        X, mask = X.data, ~np.ma.getmaskarray(X)
    if allow_nan:
        mask = X == X if mask is None else mask & (X == X)
    complete = mask is None or (not check.is_dask(mask) and mask.all())
    return X, None if complete else mask
