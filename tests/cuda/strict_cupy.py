"""A stand-in for CuPy that computes with NumPy, and refuses what CuPy refuses.

Its arrays are no NumPy arrays: they neither mix with them nor convert silently. Only the names
listed here exist, and `test_compile.py` checks each against the real CuPy.
"""

import contextlib
import ctypes
import operator
from collections import Counter
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.sparse

# These take host data or no array at all. All other functions start with a device array.
CREATORS = "arange array asarray eye full identity linspace ones tri zeros"
FUNCTIONS = """abs add all amax amin any append argmax argmin argpartition argsort argwhere
ascontiguousarray atleast_2d bincount broadcast_to ceil clip column_stack concatenate copysign
copyto count_nonzero cumsum diag diagonal diff divide dot einsum exp fill_diagonal flatnonzero
floor full_like hstack isfinite isnan log log1p logical_and logical_not logical_or matmul max
maximum mean median min minimum multiply negative nonzero ones_like outer quantile repeat
searchsorted sign sort sqrt square stack subtract sum take take_along_axis tanh trace tril triu
unique vdot vstack where zeros_like"""
LINALG = "cholesky eigh eigvalsh inv lstsq norm pinv qr slogdet solve svd"
METHODS = """all any argmax argmin argpartition argsort astype clip copy cumsum diagonal dot fill
max mean min nonzero ravel repeat reshape round sort squeeze std sum swapaxes take trace
transpose view"""
ATTRIBUTES = "T dtype flags itemsize nbytes ndim shape size strides"
CONSTANTS = "bool_ finfo float32 float64 inf int32 int64 intp nan uint8"
SPARSE_METHODS = "astype copy sort_indices toarray"

# What has crossed between host and device: "uploaded" and "downloaded" bytes, and "waits".
traffic = Counter()
# The largest allocation that succeeds, and the current device.
machine = SimpleNamespace(memory=2**40, device=0)


class OutOfMemoryError(MemoryError):
    pass


def _unwrap(value):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("a NumPy array was given where CuPy needs a device array")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return value


def _index(key):
    """Unlike operands, indices may be on the host. A mask makes the host wait for its count."""
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    key = key._values if isinstance(key, ndarray) else key
    traffic["waits"] += getattr(key, "dtype", None) == np.dtype(bool)
    return key


def _wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    return tuple(map(_wrap, value)) if isinstance(value, tuple) else value


def _holds_device_array(value):
    if isinstance(value, list | tuple):
        return any(map(_holds_device_array, value))
    return isinstance(value, ndarray)


def _call(function, *args, **options):
    if options.keys() & {"where", "initial"}:
        raise TypeError("CuPy takes neither `where` nor `initial`")
    options = {key: _unwrap(value) for key, value in options.items()}
    with np.errstate(all="ignore"):  # A GPU raises no floating-point warnings.
        return _wrap(function(*_unwrap(args), **options))


def _function(function):
    def call(*args, **options):
        if isinstance(function, np.ufunc):
            if any(isinstance(each, list | tuple) for each in args):
                raise TypeError(f"cupy.{function.__name__} takes no list")
        elif not _holds_device_array(args[:2]):
            raise TypeError(f"cupy.{function.__name__} needs a device array")
        return _call(function, *args, **options)

    return call


class ndarray:
    __slots__ = ("_values", "device")
    __hash__ = None

    def __init__(self, values):
        if values.nbytes > machine.memory:
            raise OutOfMemoryError(f"Out of memory allocating {values.nbytes:,} bytes")
        if values.dtype.kind not in "biufc" or not values.dtype.isnative:
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self._values, self.device = values, SimpleNamespace(id=machine.device)

    @property
    def data(self):
        address = self._values.__array_interface__["data"][0]
        return SimpleNamespace(
            ptr=address,
            copy_from_device_async=lambda source, size: ctypes.memmove(address, source.ptr, size),
        )

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()

    def get(self):
        traffic.update(downloaded=self.nbytes, waits=1)
        return self._values.copy()

    def set(self, values):
        assert (type(values), values.dtype, values.shape) == (np.ndarray, self.dtype, self.shape)
        traffic["uploaded"] += values.nbytes
        self._values[...] = values

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return _call(getattr(ufunc, method), *args, **options)

    def __array_function__(self, function, types, args, options):
        namespace = cupy.linalg if "linalg" in function.__module__ else cupy
        return getattr(namespace, function.__name__)(*args, **options)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return map(_wrap, self._values)

    def __getitem__(self, key):
        return _wrap(self._values[_index(key)])

    def __setitem__(self, key, value):
        with np.errstate(all="ignore"):
            self._values[_index(key)] = _unwrap(value)

    def __repr__(self):
        return f"device {self._values!r}"


def _in_place(function):
    def method(self, other):
        _call(function, self, other)
        return self

    return method


def _complete_the_array():
    def define(name, function):
        setattr(ndarray, name, lambda *args, **options: _call(function, *args, **options))

    for name in METHODS.split():
        define(name, getattr(np.ndarray, name))
    for name in ATTRIBUTES.split():
        read = operator.attrgetter(f"_values.{name}")
        setattr(ndarray, name, property(lambda self, read=read: _wrap(read(self))))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
        define(f"__{name}__", getattr(np.ndarray, f"__{name}__"))
        define(f"__r{name}__", getattr(np.ndarray, f"__r{name}__"))
        setattr(ndarray, f"__i{name}__", _in_place(getattr(np.ndarray, f"__i{name}__")))
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "xor"):
        define(f"__{name}__", getattr(np.ndarray, f"__{name}__"))
    for kind in (bool, int, float):
        setattr(ndarray, f"__{kind.__name__}__", lambda self, kind=kind: kind(self.get()))


def _empty(shape, dtype=float):
    """Poisoned, so that reading what was never written shows."""
    dtype = np.dtype(dtype)
    return ndarray(np.full(shape, {"f": np.nan, "i": -(2**30)}.get(dtype.kind, 1)).astype(dtype))


def _asarray(value, dtype=None, order=None):
    if isinstance(value, ndarray):
        return value.astype(dtype or value.dtype, order=order or "K", copy=False)
    if hasattr(value, "__cuda_array_interface__"):
        face = SimpleNamespace(__array_interface__=value.__cuda_array_interface__, owner=value)
        return ndarray(np.asarray(face, dtype))
    values = np.array(value, dtype, order=order or "K")
    traffic["uploaded"] += values.nbytes
    return ndarray(values)


class csr_array:
    __module__ = "cupyx.scipy.sparse"

    def __init__(self, parts, shape=None):
        if isinstance(parts, csr_array):
            self._matrix = parts._matrix
        elif scipy.sparse.issparse(parts):
            self._matrix = scipy.sparse.csr_array(parts, copy=True)
        else:
            self._matrix = scipy.sparse.csr_array(_unwrap(parts), shape)

    def __getattr__(self, name):
        if name in ("data", "indices", "indptr", "shape", "nnz", "dtype", "ndim"):
            return _wrap(getattr(self._matrix, name))
        if name in SPARSE_METHODS.split():
            method = getattr(self._matrix, name)
            return lambda *args, **options: _sparse_result(method(*args, **options))
        raise AttributeError(name)

    def __matmul__(self, other):
        return _wrap(self._matrix @ _unwrap(other))

    def get(self):
        return self._matrix.copy()


def _sparse_result(value):
    if not scipy.sparse.issparse(value):
        return _wrap(value)
    return csr_array(_wrap((value.data, value.indices, value.indptr)), value.shape)


def module(name, **members):
    made = ModuleType(name)
    vars(made).update(members)
    return made


_complete_the_array()
cupy = module(
    "cupy",
    **{name: getattr(np, name) for name in CONSTANTS.split()},
    **{name: _function(getattr(np, name)) for name in FUNCTIONS.split()},
    **{name: partial(_call, getattr(np, name)) for name in CREATORS.split()},
)
vars(cupy).update(
    ndarray=ndarray,
    asarray=_asarray,
    array=lambda value, dtype=None: _asarray(value, dtype).copy(),
    asnumpy=lambda array: array.get() if isinstance(array, ndarray) else np.asarray(array),
    empty=_empty,
    empty_like=lambda array, dtype=None: _empty(_unwrap(array).shape, dtype or array.dtype),
    from_dlpack=lambda tensor: ndarray(np.from_dlpack(tensor)),
    linalg=module("cupy.linalg", **{n: _function(getattr(np.linalg, n)) for n in LINALG.split()}),
)
cupy.add.at = partial(_call, np.add.at)
sparse = module(
    "cupyx.scipy.sparse",
    csr_array=csr_array,
    vstack=lambda blocks, format: _sparse_result(
        scipy.sparse.vstack([block._matrix for block in blocks], format)
    ),
)
cupyx = module(
    "cupyx",
    errstate=lambda linalg: contextlib.nullcontext(),
    scipy=module("cupyx.scipy", sparse=sparse),
)
