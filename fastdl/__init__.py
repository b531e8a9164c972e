"""Fast dictionary learning and sparse coding: ``samples ≈ codes @ dictionary``."""

from fastdl.coding import Coder, lars, lasso, omp, soft_threshold
from fastdl.learning import Learner, learn

__all__ = ["Coder", "Learner", "lars", "lasso", "learn", "omp", "soft_threshold"]
__version__ = "0.1.0"
