"""Samples that reach the device in chunks: a host array too large for it, and a Dask array."""

import numpy as np
import pytest

import fastdl
from fastdl._backends import Binding
from tests.support import assert_close

SAMPLES = np.random.default_rng(0).standard_normal((40, 4))
ATOMS = fastdl.datasets.random_dictionary(5, 4, random_state=0)
BRIEF = {"callback": lambda step: step["n_iter"] == 2, "random_state": 0}

CALLS = {
    "LogCosh": lambda y, on: fastdl.sphere.LogCosh(y, 0.5, backend=on).hessian(ATOMS[0]),
    "recover": lambda y, on: fastdl.sphere.recover(y, backend=on, **BRIEF).dictionary,
    "Loss": lambda y, on: fastdl.autoencoder.Loss(y, backend=on).gradient(ATOMS),
    "omp": lambda y, on: fastdl.omp(y, ATOMS, 2, mask=[1, 1, 0, 1], backend=on),
    "learn": lambda y, on: fastdl.learn(y, 5, alpha=0.3, backend=on, **BRIEF).dictionary,
    "learn in batches": (
        lambda y, on: fastdl.learn(y, 5, alpha=0.3, batch_size=9, backend=on, **BRIEF).dictionary
    ),
}


@pytest.fixture(params=["too large", "dask"])
def chunked(request, monkeypatch):
    if request.param == "too large":
        monkeypatch.setattr("fastdl._backends.BLOCK_BYTES", 0)
        monkeypatch.setattr("fastdl.cuda.free_bytes", lambda: 2 * SAMPLES.nbytes - 2)
        yield SAMPLES
    else:
        array = pytest.importorskip("dask.array").from_array(SAMPLES, 15)
        with pytest.importorskip("dask").config.set(scheduler="synchronous"):
            yield array


@pytest.mark.parametrize("call", CALLS)
def test_chunks_give_the_same_result(call, chunked):
    assert len(Binding(chunked, "cuda", None).chunks.starts) > 3
    actual, expected = CALLS[call](chunked, "cuda"), CALLS[call](SAMPLES, "reference")
    if call == "omp":
        actual = actual.compute() if hasattr(actual, "compute") else actual
        actual, expected = actual.toarray(), expected.toarray()
    assert_close(actual, expected, 1e-5 if call == "recover" else 1e-10)
