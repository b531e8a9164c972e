"""Choosing a backend, and moving a call's arrays in and out of it."""

import importlib
import mmap
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, cast

import numpy as np
import scipy.sparse

from fastdl import _validation as check
from fastdl._protocols import Array, Backend, DeviceBackend

NAMES = ("cpu", "cuda", "reference")

# A file that needs converting is read in blocks of this size.
BLOCK_BYTES = 2**24
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


@cache
def backend_named(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"fastdl.{name}"))


@cache
def _family(backend: str, name: str) -> Any:
    return importlib.import_module(f"fastdl.{backend}.{name}")


def blas_for(n_jobs: int | None) -> AbstractContextManager[object]:
    """The scope for NumPy's matrix products outside a fit, so that one job means one core."""
    return backend_named("cpu").scope() if check.n_jobs(n_jobs) == 1 else nullcontext()


def _distributed(*module: str) -> Any:
    return importlib.import_module(".".join(("fastdl.distributed", *module)))


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def _is_ready(array: Any) -> bool:
    """Whether `array` is a table that the host's backends take as it is."""
    if type(array) is not np.ndarray or array.ndim != 2 or array.dtype not in _FLOATS:
        return False
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.size > 0


class Binding:
    """The samples of one call, validated and placed on the backend that will pass over them.

    Samples that cannot be placed whole are held as `chunks`, and `samples` is then None.
    With ``finite=False`` the caller checks the values itself, as it must under a mask.
    With `lazy`, chunks are not read yet: the caller will bind each one as it maps over them.
    """

    def __init__(
        self,
        samples: Any,
        backend: str | None,
        n_jobs: int | None,
        *,
        finite: bool = True,
        lazy: bool = False,
    ) -> None:
        # Most small calls bring this, and each question spared is a share of their time.
        ready = _is_ready(samples) and samples.nbytes <= BLOCK_BYTES
        if not ready:
            samples = check.lazy_array(samples, "samples", 2)
        if backend is not None:
            self.name = check.choice(backend, "backend", NAMES)
        elif ready or not check.on_device(getattr(samples, "_meta", samples)):
            self.name = "cpu"
        else:
            self.name = "cuda"
        self.device_output = self.name == "cuda" and check.on_device(samples)
        self.n_jobs = None if n_jobs is None else check.n_jobs(n_jobs)
        self.dtype = samples.dtype if ready else check.float_dtype(samples)
        self.n_samples, self.n_features = samples.shape
        self.chunks: Any = None if ready else self._split(samples)
        self.samples: Array = samples
        if not ready or self.name == "cuda":
            self.samples = None if self.chunks else self.place(samples, self.dtype)
        if finite and not (lazy and self.chunks):
            self.check_finite("samples")

    def _split(self, samples: Any) -> Any:
        """The samples as `fastdl.distributed.Chunks`, or None if they can be placed whole."""
        if check.is_dask(samples):
            return _distributed().split_dask(samples, self.name, self.n_jobs)
        size = samples.size * self.dtype.itemsize
        if size <= BLOCK_BYTES or type(samples) is not np.ndarray:
            return None
        if self.name == "cuda":
            # The other half is for the solver's state and the kernels' scratch.
            room = cast(DeviceBackend, self.backend).free_bytes() // 2
            block = max(room // 8, 1) if size > room else 0
        else:
            block = BLOCK_BYTES if _is_mapped(samples) and not _is_ready(samples) else 0
        return _distributed().split_host(samples, block, self.name, self.n_jobs) if block else None

    def check_finite(self, name: str) -> None:
        """Refuse samples with NaN or infinity, and note the `largest` magnitude among them."""
        if self.chunks:
            self.largest: float = self.chunks.largest_magnitude()
        else:
            self.largest = self.backend.largest_magnitude(self.samples, self.n_jobs)
        check.require_finite(self.largest, name)

    @property
    def backend(self) -> Backend:
        return backend_named(self.name)

    @property
    def sparse(self) -> Any:
        """The namespace like `scipy.sparse` on the side that the samples came in."""
        return cast(DeviceBackend, self.backend).sparse if self.device_output else scipy.sparse

    def place(self, array: Any, dtype: Any) -> Array:
        """A checked array, from the host or a device, as a C-contiguous backend array."""
        if type(array) is not np.ndarray and self.name != "cuda":
            array = check.on_host(array)
        return self.backend.asarray(array, dtype)

    # What overflows becomes infinity, which is then refused by name.
    _place_quietly = np.errstate(over="ignore")(place)

    def family(self, name: str) -> Any:
        """The backend's module for one family of methods."""
        return _family(self.name, name)

    def passes(self, family: str, *args: Any, **options: Any) -> Any:
        """The backend's ``Passes`` of one family of methods, over these samples."""
        if self.chunks:
            return _distributed(family).Passes(self.chunks, *args, **options)
        return self.family(family).Passes(self.samples, *args, n_jobs=self.n_jobs, **options)

    def rows(self, value: Any, name: str, ndim: int | tuple[int, ...] = 2) -> Array:
        """A finite argument with one entry a feature in each row, as a backend array."""
        array = check.real_array(value, name, ndim)
        if array.shape[-1] != self.n_features:
            raise ValueError(
                f"{name} has shape {array.shape}, but samples has {self.n_features} features"
            )
        backend = self.backend
        if type(array) is np.ndarray and array.dtype is self.dtype:
            array = backend.asarray(array)
        else:
            array = self._place_quietly(array, self.dtype)
        check.require_finite(backend.largest_magnitude(array), name)
        return array

    def beside(self, array: Any) -> Any:
        """A dense or CSR array from either side, on the side that the samples came in."""
        if not self.device_output:
            return check.on_host(array)
        return self.sparse.csr_array(array) if check.is_sparse(array) else self.place(array, None)

    def output(self, array: Array) -> Any:
        """A result in the dtype, and on the side, that the samples came in."""
        if array.dtype != self.dtype:
            array = array.astype(self.dtype)
        return array if self.device_output else self.backend.to_host(array)
