"""Fast dictionary learning and sparse coding: ``samples ≈ codes @ dictionary``."""

from typing import TYPE_CHECKING, Any

from fastdl import autoencoder, datasets, image, metrics, plot, sphere
from fastdl._precompile import precompile
from fastdl.checkpoint import Checkpoint
from fastdl.coding import Coder, lars, lasso, omp, soft_threshold
from fastdl.io import load, save
from fastdl.learning import Learner, learn

if TYPE_CHECKING:
    from fastdl.estimators import (
        CompleteDictionaryLearning,
        DictionaryLearning,
        MiniBatchDictionaryLearning,
        SparseAutoencoder,
        SparseCoder,
        dict_learning,
        dict_learning_online,
        sparse_encode,
    )

__all__ = [
    "Checkpoint",
    "Coder",
    "CompleteDictionaryLearning",
    "DictionaryLearning",
    "Learner",
    "MiniBatchDictionaryLearning",
    "SparseAutoencoder",
    "SparseCoder",
    "autoencoder",
    "datasets",
    "dict_learning",
    "dict_learning_online",
    "image",
    "lars",
    "lasso",
    "learn",
    "load",
    "metrics",
    "omp",
    "plot",
    "precompile",
    "save",
    "soft_threshold",
    "sparse_encode",
    "sphere",
]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    """The estimators, on first use: scikit-learn takes a second to import."""
    if name not in __all__:
        raise AttributeError(f"module 'fastdl' has no attribute {name!r}")
    from fastdl import estimators

    return globals().setdefault(name, getattr(estimators, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
