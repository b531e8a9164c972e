"""Estimators on device arrays, and their files."""

import pickle

import cupy
import numpy as np
import pytest
from sklearn.base import clone

import fastdl
from tests.fixtures.make import ATOMS, samples
from tests.support import assert_close

BRIEF = {"callback": lambda step: True, "random_state": 0}


@pytest.mark.parametrize(
    "model",
    [
        fastdl.SparseCoder(ATOMS, allow_nan=True),
        fastdl.DictionaryLearning(**BRIEF),
        fastdl.MiniBatchDictionaryLearning(**BRIEF),
        fastdl.CompleteDictionaryLearning(max_iter=0, random_state=0),
        fastdl.SparseAutoencoder(max_iter=0, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore:.*after 0 iterations")
def test_codes_stay_on_the_device_and_the_model_does_not(model, tmp_path):
    X = cupy.asarray(samples(16))
    model = clone(model).set_params(split_sign=True).fit(X)
    codes = model.transform(X)
    fastdl.save(model, tmp_path / "model.npz")
    loaded = fastdl.load(tmp_path / "model.npz")
    expected = loaded.transform(X.get())
    assert np.any(expected)
    assert_close(codes.get(), expected, 1e-10)
    for each in (codes, model.set_params(sparse_output=True).transform(X)):
        assert_close(model.inverse_transform(each).get(), loaded.inverse_transform(expected), 1e-10)
    assert model.score(X) == pytest.approx(loaded.score(X.get()))
    assert b"cupy" not in pickle.dumps({k: v for k, v in vars(model).items() if k != "callback"})
