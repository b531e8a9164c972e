"""The one place that imports CuPy and numba-cuda. Other modules take them from here."""

import importlib
import warnings
from functools import cache

import numpy as np

from fastdl.cuda._errors import INSTALL, unavailable

__all__ = ["cuda", "cupy", "cupyx", "require_device", "sparse"]

_NO_DEVICE = 100  # cudaErrorNoDevice


def _import_numba_cuda() -> None:
    """numba-cuda 0.30 uses what NumPy 2.5 has deprecated, and ``np.row_stack``, which is gone."""
    lend = not hasattr(np, "row_stack")
    if lend:
        vars(np)["row_stack"] = lambda rows: np.vstack(rows)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            importlib.import_module("numba.cuda")
            # Numba's own target, which cannot compile these kernels, lacks this module.
            importlib.import_module("numba.cuda.np.arrayobj")
    finally:
        if lend:
            del vars(np)["row_stack"]


try:
    import cupy
    import cupyx
    from cupyx.scipy import sparse

    _import_numba_cuda()
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
    from numba import cuda
except ImportError as error:
    raise unavailable(f"needs CuPy and numba-cuda ({error})", INSTALL) from error


@cache
def require_device() -> None:
    """Raise `UnavailableError` unless there is a GPU, and the libraries for it."""
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            remedy = "Check nvidia-smi and CUDA_VISIBLE_DEVICES"
            raise unavailable("found no GPU", remedy) from error
        raise unavailable(
            f"found no working NVIDIA driver ({error})",
            "Install one that supports the CUDA version of the installed CuPy",
        ) from error
    if not cuda.is_available():
        raise unavailable("found no NVVM library", INSTALL)
    for library in ("nvrtc", "nvJitLink", "cublas"):
        try:
            load_nvidia_dynamic_lib(library)
        except DynamicLibNotFoundError as error:
            raise unavailable(f"found no {library} library", INSTALL) from error
