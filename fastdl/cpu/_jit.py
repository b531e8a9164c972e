"""The one JIT policy: flags, cache and launch of every CPU kernel."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import FunctionType
from typing import Any, ClassVar

import numba

from fastdl.cpu._cache import enable_cache
from fastdl.cpu._link_only import LinkOnly
from fastdl.cpu._threads import compile_parallel, run_parallel, single_threaded_blas

# Not fastmath=True, which would assume away NaN and infinity. An exception inside prange is lost,
# so division follows NumPy's rules and kernels report trouble through their outputs.
FASTMATH = ("reassoc", "contract", "nsz", "arcp")
_FLAGS = {
    "fastmath": set(FASTMATH),
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
}
_BARE = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}

# Below this many multiply-adds, waking the threads costs more than they save.
PARALLEL_WORK = 200_000
# BLAS runs a product of up to eight times this on one thread anyway, and `work` is that rough.
_BLAS_THREADS_WORK = 2**15

# Only prange loops: Numba would otherwise turn array expressions into parallel regions too.
_PRANGE_ONLY = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a serial function, such as the body that both builds of a kernel call."""
    return enable_cache(numba.njit(**_FLAGS)(function))


def inline(function: Callable[..., Any]) -> Any:
    """Compile a function into its callers. It must neither allocate nor return an array.

    It counts no references, so slicing is free: threads would otherwise contend for the counter.
    It has no entry for Python, so calling it from there crashes: call its ``py_func``.
    """
    return numba.njit(pipeline_class=LinkOnly, **_BARE, **_FLAGS)(function)


def addressed(function: Callable[..., Any]) -> Any:
    """Compile a `helper` with no entry for Python, to be called through its address."""
    return enable_cache(numba.njit(no_cpython_wrapper=True, **_FLAGS)(function))


def blas_scope(work: float) -> AbstractContextManager[None]:
    """The scope for a launch that has BLAS do `work` multiply-adds, on one thread a call."""
    return single_threaded_blas() if work >= _BLAS_THREADS_WORK else nullcontext()


class Kernel:
    """A function with a ``prange`` loop, built twice: parallel, and as a serial twin.

    It writes to its arguments and returns nothing. `work` is the call's rough number of
    multiply-adds. The twin runs small calls, and any call for which threads would be unsafe.
    """

    instances: ClassVar[list["Kernel"]] = []

    def __init__(self, function: Any) -> None:
        twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        twin.__qualname__ = f"{function.__qualname__}_serial"  # The cache ignores flags.
        self.serial = helper(twin)
        self.parallel = enable_cache(numba.njit(parallel=dict(_PRANGE_ONLY), **_FLAGS)(function))
        Kernel.instances.append(self)

    def compile_parallel(self) -> None:
        """Compile the parallel build for every signature with which the twin has run."""
        for signature in self.serial.signatures:
            compile_parallel(self.parallel, signature)

    def __call__(self, *args: Any, work: float, n_jobs: int | None) -> None:
        if work < PARALLEL_WORK or not run_parallel(lambda: self.parallel, args, n_jobs):
            self.serial(*args)


def kernel(function: Callable[..., None]) -> Kernel:
    """Make a `Kernel`."""
    return Kernel(function)
