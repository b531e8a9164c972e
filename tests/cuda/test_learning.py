"""The sums of learning against the reference, across blocks and with ragged ends."""

import cupy
import numpy as np
import pytest
from scipy.sparse import random_array

import fastdl
from fastdl._protocols.coding import Codes
from fastdl.cuda import learning
from fastdl.reference.learning import Fit as Reference
from tests.support import TOLERANCE, assert_close


def assert_fits_agree(shape, masked, dtype, rng):
    """The codes are made up, because the simulator is slow to find them."""
    count, h, n = shape
    samples, atoms, direction = (rng.normal(size=(m, n)).astype(dtype) for m in (count, h, h))
    codes = random_array((count, h), density=0.6, rng=rng, dtype=dtype).toarray()
    codes[: count // 3], codes[:, 1], codes[:, 2] = 0, 0, -codes[:, 2]
    mask = rng.random((count, n)) < 0.7 if masked else np.ones((count, 1))
    expected = Reference(samples * mask / 4, codes / 4.0, mask, atoms)
    samples = np.where(mask, samples, dtype(np.nan))
    indptr = np.append(0, np.cumsum(np.count_nonzero(codes, axis=1)))
    parts = map(cupy.asarray, (indptr, codes.nonzero()[1].astype(np.int32), codes[codes != 0]))
    samples, mask = cupy.asarray(samples), cupy.asarray(mask if masked else mask[:, :0], bool)
    fit = learning.Fit(samples, mask, Codes(*parts), cupy.asarray(atoms), 0.25)
    assert fit.sums.error == pytest.approx(expected.sums.error, TOLERANCE[dtype])
    for actual, wanted in zip(
        (*fit.sums[1:], fit.product(cupy.asarray(direction)), *fit.worst(5)),
        (*expected.sums[1:], expected.product(direction), *expected.worst(5)),
        strict=True,
    ):
        assert actual.dtype == dtype
        assert_close(actual.get(), wanted, TOLERANCE[dtype])


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("shape", [(61, 4, 35), (3, 3, 1)], ids=str)
def test_sums_across_blocks_and_parts(shape, masked, dtype, rng, small_blocks, monkeypatch):
    monkeypatch.setattr(learning, "_RUN", 1)
    assert_fits_agree(shape, masked, dtype, rng)


def test_no_threads_race(simulated, rng, monkeypatch):
    from tests.cuda import races

    races.watch(monkeypatch)
    monkeypatch.setattr(learning, "_RUN", 1)
    assert_fits_agree((14, 3, 33), True, np.float64, rng)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"n_nonzero": 2, "batch_size": 5},
        {"max_error": 0.5, "mask": [1, 1, 0]},
        {"alpha": 0.3, "positive_codes": True, "positive_atoms": True},
    ],
    ids=str,
)
def test_learning_stays_on_the_device(options, rng):
    samples, options = rng.normal(size=(7, 3)), options | {"max_iter": 4, "random_state": 0}
    result = fastdl.learn(cupy.asarray(samples), 4, **options)
    expected = fastdl.learn(samples, 4, backend="reference", **options)
    assert isinstance(result.dictionary, cupy.ndarray)
    assert_close(result.dictionary.get(), expected.dictionary, 1e-9)
