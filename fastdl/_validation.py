"""Checks of user input. Each names the argument and the cause."""

import importlib
import math
import numbers
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse

RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None

# The built-in types come first, because asking an abstract class is slow.
_INTEGERS = (int, numbers.Integral)
_FLAGS = (bool, np.bool_)
_REALS = (float, int, numbers.Real)
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def real_array(value: Any, name: str, ndim: int | tuple[int, ...]) -> Any:
    """`value` as a non-empty array of real numbers, in its own dtype, layout and place."""
    if not (type(value) is np.ndarray and value.dtype.kind == "f"):
        value = _to_numbers(value, name)
    allowed = (ndim,) if isinstance(ndim, int) else ndim
    if value.ndim not in allowed:
        wanted = " or ".join(f"{count}-D" for count in allowed)
        raise ValueError(f"{name} must be {wanted}, but has shape {value.shape}")
    if value.size == 0:
        missing = "rows" if value.shape[0] == 0 else "columns"
        raise ValueError(f"{name} is empty: shape {value.shape} has no {missing}")
    return value


def on_device(value: Any) -> bool:
    """Whether `value` is an array in a GPU's memory, of whatever library."""
    if type(value) is np.ndarray:
        return False
    # A tensor that requires gradients raises when asked for its interface.
    return getattr(value, "is_cuda", None) is True or hasattr(value, "__cuda_array_interface__")


def is_sparse(value: Any) -> bool:
    """Whether `value` is a sparse matrix of SciPy's or of CuPy's."""
    return issparse(value) or type(value).__module__.startswith("cupyx.scipy.sparse")


def is_dask(value: Any) -> bool:
    """Whether `value` is a Dask collection."""
    return type(value) is not np.ndarray and hasattr(value, "__dask_graph__")


def lazy_array(value: Any, name: str, ndim: int | tuple[int, ...]) -> Any:
    """Like `real_array`, but a Dask collection stays one: an array whose shape is known."""
    if not is_dask(value):
        return real_array(value, name, ndim)
    import dask.array

    array = dask.array.asarray(value)
    if math.isnan(array.size):
        array = array.copy().compute_chunk_sizes()
    real_array(np.broadcast_to(np.zeros((), array.dtype), array.shape), name, ndim)
    return array


def on_host(array: Any) -> Any:
    """What `real_array` returned, or a sparse matrix, as NumPy or SciPy has it."""
    return array if isinstance(array, np.ndarray) or issparse(array) else array.get()


def _to_numbers(value: Any, name: str) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored")
    if is_sparse(value):
        raise TypeError(f"{name} is a sparse matrix; pass a dense array, such as {name}.toarray()")
    convert = importlib.import_module("fastdl.cuda").adopt if on_device(value) else np.asarray
    try:
        array = convert(value)
        if array.dtype == object and not any(isinstance(x, str | bytes) for x in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not an array of real numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        found = "complex numbers" if array.dtype.kind == "c" else f"dtype {array.dtype}"
        raise TypeError(f"{name} must hold real numbers, not {found}")
    return array


def float_dtype(array: Any) -> np.dtype:
    """The dtype to compute in: float32 stays, in either byte order, and all else is float64."""
    return _FLOAT32 if array.dtype.type is np.float32 else _FLOAT64


def require_finite(largest: float, name: str) -> None:
    """Refuse an array whose largest magnitude is `largest`, unless that is finite."""
    if not math.isfinite(largest):
        raise ValueError(f"{name} contains {'NaN' if math.isnan(largest) else 'infinity'}")


def require_flags(array: Any, name: str) -> Any:
    """`array`, if it holds nothing but truth values."""
    if array.dtype != bool and not ((array == 0) | (array == 1)).all():
        raise ValueError(f"{name} must hold only True and False, or 1 and 0")
    return array


def host_array(value: Any, name: str, ndim: int | tuple[int, ...]) -> Any:
    """`value` as a finite NumPy float array, for functions that use no backend."""
    array = on_host(real_array(value, name, ndim))
    array = np.asarray(array, float_dtype(array))
    require_finite(float(max(array.max(), -array.min())), name)
    return array


def unit_atoms(value: Any, name: str) -> Any:
    """`value` as float64 host rows of unit norm, apart from any that are zero."""
    atoms = host_array(value, name, 2).astype(np.float64, order="C")
    largest = np.abs(atoms).max(axis=1, keepdims=True)
    atoms /= np.where(largest > 0, largest, 1)
    return atoms / np.maximum(np.linalg.norm(atoms, axis=1, keepdims=True), 1)


def number(
    value: Any,
    name: str,
    *,
    at_least: float = -math.inf,
    above: float = -math.inf,
    at_most: float = math.inf,
) -> float:
    """`value` as a finite float within the given bounds."""
    if isinstance(value, bool) or not isinstance(value, _REALS):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    result = float(value)
    if not math.isfinite(result):
        rule = "finite"
    elif result < at_least:
        rule = f"at least {at_least:g}"
    elif result <= above:
        rule = f"greater than {above:g}"
    elif result > at_most:
        rule = f"at most {at_most:g}"
    else:
        return result
    raise ValueError(f"{name} must be {rule}, but is {result:g}")


def integer(value: Any, name: str, *, at_least: int = 1, at_most: float = math.inf) -> int:
    """`value` as an int within the given bounds."""
    if type(value) is int and at_least <= value <= at_most and value < 2**63:
        return value
    if isinstance(value, bool) or not isinstance(value, _INTEGERS):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number(value, name, at_least=at_least, at_most=at_most)
    return int(value)


def flag(value: Any, name: str) -> bool:
    """`value`, if it is a bool."""
    if type(value) not in _FLAGS:
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def n_jobs(value: Any) -> int | None:
    """`value`, if it is a number of threads in joblib's style."""
    if value is not None and integer(value, "n_jobs", at_least=-(2**31)) == 0:
        raise ValueError("n_jobs must not be 0; use None or -1 for every core")
    return None if value is None else int(value)


def choice(value: Any, name: str, options: Collection[str]) -> str:
    """`value`, if it is one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def generator(random_state: RandomState) -> np.random.Generator:
    """A generator seeded by an int, or drawing on the stream of the one given."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        random_state = integer(random_state, "random_state", at_least=0)
    return np.random.default_rng(random_state)
