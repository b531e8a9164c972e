"""Slow, literal NumPy in float64: the oracle for the other backends, sharing no arithmetic."""

from contextlib import nullcontext as scope
from typing import Any

import numpy as np

__all__ = ["asarray", "largest_magnitude", "scope", "to_host", "xp"]

xp = np
to_host = np.asarray


def asarray(array: Any, dtype: Any = None) -> Any:
    return np.asarray(array, dtype, order="C")


def largest_magnitude(array: Any, n_jobs: int | None = 1) -> float:
    return float(np.abs(array).max())
