"""Small models for the tests of estimators and of saving."""

import numpy as np
import pytest

import fastdl


def each_estimator(n):
    """Run a test on each kind of estimator, as `model`, with `n` atoms for `n` features."""
    models = [
        fastdl.SparseCoder(np.eye(n)),
        fastdl.DictionaryLearning(n, max_iter=20, random_state=0),
        fastdl.MiniBatchDictionaryLearning(n, max_iter=10, batch_size=50, random_state=0),
        fastdl.CompleteDictionaryLearning(random_state=0),
        fastdl.SparseAutoencoder(n, random_state=0),
    ]
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)
