"""scikit-learn's interface over fastdl's functions. `fastdl` itself exports these names too."""

from fastdl.estimators._autoencoder import SparseAutoencoder
from fastdl.estimators._batch import DictionaryLearning
from fastdl.estimators._coder import SparseCoder
from fastdl.estimators._complete import CompleteDictionaryLearning
from fastdl.estimators._encode import sparse_encode
from fastdl.estimators._functions import dict_learning, dict_learning_online
from fastdl.estimators._minibatch import MiniBatchDictionaryLearning

__all__ = [
    "CompleteDictionaryLearning",
    "DictionaryLearning",
    "MiniBatchDictionaryLearning",
    "SparseAutoencoder",
    "SparseCoder",
    "dict_learning",
    "dict_learning_online",
    "sparse_encode",
]
