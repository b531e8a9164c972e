"""The CUDA backend: `numba.cuda` kernels, with CuPy for memory and dense products.

Importing it loads nothing of CUDA and always succeeds. The first use of a device does the loading,
and raises `UnavailableError` if something is missing.
"""

import importlib
from typing import Any

from fastdl.cuda._errors import UnavailableError

__all__ = ["UnavailableError", "is_available"]

# The names of `fastdl._protocols.DeviceBackend`.
_BACKEND = (
    "adopt",
    "asarray",
    "free_bytes",
    "largest_magnitude",
    "scope",
    "sparse",
    "to_host",
    "xp",
)


def is_available() -> bool:
    """Whether the packages, the driver and a GPU are all there, so that ``backend="cuda"`` works.

    Examples
    --------
    >>> backend = "cuda" if is_available() else "cpu"
    """
    try:
        importlib.import_module("fastdl.cuda._runtime").require_device()
    except UnavailableError:
        return False
    return True


def __getattr__(name: str) -> Any:
    if name not in _BACKEND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module("fastdl.cuda._runtime").require_device()
    value = globals()[name] = getattr(importlib.import_module("fastdl.cuda._arrays"), name)
    return value
