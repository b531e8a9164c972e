"""A real Dask cluster of two worker processes on loopback, and fits that lose a process."""

import os
import signal
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, wait

import fastdl
from examples import dask_cluster
from fastdl import autoencoder, datasets, metrics, sphere
from tests.support import ROOT, assert_close

SQUARE = datasets.random_dictionary(12, condition=5, random_state=0)
WIDE = datasets.random_dictionary(50, 20, random_state=0)


def sorted_samples(truth, n_samples):
    """Sorted so that no chunk holds more than a few of the atoms as its codes' largest."""
    codes = datasets.fixed_sparsity_codes(n_samples, len(truth), 3, random_state=1).toarray()
    return codes[np.argsort(np.abs(codes).argmax(axis=1))] @ truth


@pytest.fixture(scope="module")
def client():
    cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(host="127.0.0.1", **cluster) as client:
        yield client


def on_workers(truth, n_samples, chunks):
    """Made on the workers from a recipe, so that lost chunks can be made again."""
    whole = da.from_delayed(
        dask.delayed(sorted_samples)(truth, n_samples), (n_samples, truth.shape[1]), float
    )
    array = whole.rechunk((chunks, -1)).persist()
    wait(array)
    return array


@pytest.mark.parametrize("chunks", [7001, 500])
def test_sums_and_recovery(client, chunks):
    local, remote = sorted_samples(SQUARE, 30_000), on_workers(SQUARE, 30_000, chunks)
    for each in (
        lambda y: sphere.LogCosh(y).gradient(SQUARE[0]),
        lambda y: sphere.LogCosh(y).hessian(SQUARE[0]),
        lambda y: autoencoder.Loss(y, bias=0.3).gradient(SQUARE),
    ):
        assert_close(each(remote), each(local), 1e-12)
    assert metrics.atom_error(sphere.recover(remote, random_state=0).dictionary, SQUARE) < 1e-10


def test_learning_and_coding_sorted_data(client):
    remote = on_workers(WIDE, 20_000, 2500)
    dictionary = fastdl.learn(remote, 50, n_nonzero=3, random_state=0).dictionary
    assert metrics.recovery_rate(dictionary, WIDE) == 1
    expected = fastdl.omp(sorted_samples(WIDE, 20_000), dictionary, 3)
    codes = fastdl.omp(2 * remote, dictionary, 3)
    del remote  # The lazy codes must keep the persisted chunks alive by themselves.
    assert_close(codes.compute().toarray(), 2 * expected.toarray(), 1e-12)


def test_losing_a_worker_changes_nothing(client):
    """With the full batch, every step depends on codes that the workers hold."""

    def kill_a_worker(progress):
        if progress["n_iter"] == 10:
            victim = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed.append(client.run(os.getpid, workers=[victim])[victim])
            os.kill(killed[0], signal.SIGKILL)

    killed, options = [], {"n_nonzero": 3, "batch_size": 10_000, "random_state": 0}
    result = fastdl.learn(on_workers(WIDE, 10_000, 2500), 50, callback=kill_a_worker, **options)
    assert killed[0] not in client.run(os.getpid).values()
    assert metrics.recovery_rate(result.dictionary, WIDE) == 1
    expected = fastdl.learn(sorted_samples(WIDE, 10_000), 50, **options)
    assert_close(result.dictionary, expected.dictionary, 1e-6)


FIT = """
import os, signal, sys
import dask.array as da, numpy as np, fastdl

fit = {"learn": fastdl.learn, "train": fastdl.autoencoder.train}[sys.argv[1]]
checkpoint = fastdl.Checkpoint(sys.argv[2] + "/fit.npz", seconds=0)

def keep_then_die(progress):
    if progress["n_iter"] == 10:
        os.kill(os.getpid(), signal.SIGKILL)
    checkpoint(progress)

samples = da.from_array(np.load(sys.argv[2] + "/samples.npy"), 2500)
fit(samples, 50, callback=keep_then_die, random_state=0)
"""


@pytest.mark.parametrize("fit", [fastdl.learn, autoencoder.train])
def test_a_killed_fit_resumes_from_its_checkpoint(fit, client, tmp_path):
    np.save(tmp_path / "samples.npy", sorted_samples(WIDE, 10_000))
    samples = on_workers(WIDE, 10_000, 2500)
    expected = fit(samples, 50, random_state=0)
    run = subprocess.run([sys.executable, "-c", FIT, fit.__name__, tmp_path], cwd=ROOT, timeout=600)
    assert run.returncode == -signal.SIGKILL
    resumed = fit(samples, 50, state=fastdl.Checkpoint(tmp_path / "fit.npz").state)
    assert resumed.n_iter == expected.n_iter - 9
    np.testing.assert_array_equal(resumed.dictionary, expected.dictionary)


def test_a_checkpoint_needs_a_fit_with_state(tmp_path):
    with pytest.raises(TypeError, match="only learn and train"):
        sphere.recover(sorted_samples(SQUARE, 500), callback=fastdl.Checkpoint(tmp_path / "fit"))


def test_the_example(capsys):
    dask_cluster.main(5000, 4)
    assert "found 100% of the atoms" in capsys.readouterr().out
