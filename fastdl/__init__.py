"""Fast dictionary learning and sparse coding: ``samples ≈ codes @ dictionary``."""

from fastdl import datasets, image, metrics, plot, sphere
from fastdl.coding import Coder, lars, lasso, omp, soft_threshold
from fastdl.learning import Learner, learn

__all__ = [
    "Coder",
    "Learner",
    "datasets",
    "image",
    "lars",
    "lasso",
    "learn",
    "metrics",
    "omp",
    "plot",
    "soft_threshold",
    "sphere",
]
__version__ = "0.1.0"
