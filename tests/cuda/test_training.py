"""The autoencoder's solvers end to end, with the weights kept on the device."""

import cupy
import numpy as np
import pytest

from fastdl import metrics
from fastdl.autoencoder import full_batch_descent, train
from tests.support import assert_close


def one_round(_):
    return True


@pytest.mark.parametrize("known", [False, True])
def test_a_round_on_device_arrays(known, dtype, rng):
    samples, init = rng.normal(size=(5, 3)).astype(dtype), rng.normal(size=(4, 3))
    supports = rng.integers(4, size=(5, 1))
    options = {"learning_rate": 0.02, "callback": one_round, "random_state": 0}
    found, expected = (
        train(
            place(samples),
            4,
            supports=place(supports) if known else None,
            init=place(init),
            backend=name,
            **options,
        )
        for place, name in ((cupy.asarray, None), (np.asarray, "reference"))
    )
    assert isinstance(found.dictionary, cupy.ndarray)
    assert found.dictionary.dtype == dtype
    assert_close(found.dictionary.get(), expected.dictionary, 1e-3)


def test_training_runs_to_its_end_and_finds_the_atoms():
    atoms = np.array([[1, 0, 0], [0, 0.6, 0.8]])
    found = train(cupy.asarray(atoms * [[2], [-1]]), 2, supports=[[0], [1]], random_state=0)
    assert found.converged
    assert metrics.atom_error(found.dictionary, atoms) < 0.01


def test_neither_samples_nor_weights_cross_at_each_step(simulated, rng):
    samples = rng.normal(size=(4, 200))
    found = train(samples, 4, callback=one_round, random_state=0, backend="cuda", reseed=False)
    assert found.state.n_steps == 20
    # Up go the samples and the start. Down come the result, and the state's five tables twice:
    # for the callback and at the end.
    assert simulated.traffic["uploaded"] < 3 * samples.nbytes
    assert simulated.traffic["downloaded"] < 12 * found.dictionary.nbytes


def test_full_batch_descent_on_device_arrays():
    result = full_batch_descent(*map(cupy.asarray, ([[1.0]], [[1.1]], [[0]])))
    assert result.converged
    assert_close(result.weights.get(), [[1]], 1e-8)
