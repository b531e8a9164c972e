"""Choosing a backend, and moving a call's arrays in and out of it."""

import importlib
from typing import Any, cast

import numpy as np

from fastdl import _validation as check
from fastdl._protocols import Array, Backend

NAMES = ("cpu", "reference")


class Binding:
    """The samples of one call, validated and placed on the backend that will pass over them.

    With ``finite=False`` the caller checks the values itself, as it must under a mask.
    """

    def __init__(
        self, samples: Any, backend: str | None, n_jobs: int | None, *, finite: bool = True
    ) -> None:
        self.name = check.choice("cpu" if backend is None else backend, "backend", NAMES)
        if n_jobs is not None and check.integer(n_jobs, "n_jobs", at_least=-(2**31)) == 0:
            raise ValueError("n_jobs must not be 0; use None or -1 for every core")
        self.n_jobs = n_jobs
        samples = check.real_array(samples, "samples", 2)
        self.dtype = check.float_dtype(samples)
        self.n_samples, self.n_features = samples.shape
        self.samples = self.backend.asarray(samples, self.dtype)
        if finite:
            self.largest = self.backend.largest_magnitude(self.samples)
            check.require_finite(self.largest, "samples")

    @property
    def backend(self) -> Backend:
        return cast(Backend, importlib.import_module(f"fastdl.{self.name}"))

    def passes(self, family: str, *args: Any, **options: Any) -> Any:
        """The backend's ``Passes`` of one family of methods, over these samples."""
        module = importlib.import_module(f"fastdl.{self.name}.{family}")
        return module.Passes(self.samples, *args, n_jobs=self.n_jobs, **options)

    def rows(self, value: Any, name: str, ndim: int | tuple[int, ...] = 2) -> Array:
        """A finite argument with one entry a feature in each row, as a backend array."""
        array = check.real_array(value, name, ndim)
        if array.shape[-1] != self.n_features:
            raise ValueError(
                f"{name} has shape {array.shape}, but samples has {self.n_features} features"
            )
        backend = self.backend
        with np.errstate(over="ignore"):
            array = backend.asarray(array, self.dtype)
        check.require_finite(backend.largest_magnitude(array), name)
        return array

    def output(self, array: Array) -> Any:
        """A result in the dtype, and on the side, that the samples came in."""
        return self.backend.to_host(array.astype(self.dtype, copy=False))
