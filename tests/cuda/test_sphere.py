"""Every log-cosh kernel against the reference, across blocks and with ragged ends."""

import cupy
import numpy as np
import pytest

from fastdl import datasets, metrics, sphere
from fastdl._protocols.sphere import LOG_COSH, QUARTIC, SQUARE, TRUNCATED
from fastdl.cuda import _sphere_kernels
from fastdl.cuda.sphere import Passes
from fastdl.reference.sphere import Passes as Reference
from tests.support import TOLERANCE, assert_close


def both(samples):
    return Passes(cupy.asarray(samples)), Reference(samples)


def assert_passes_agree(shape, n_points, dtype, rng):
    samples = rng.standard_normal(shape).astype(dtype)
    q, v = (
        datasets.random_dictionary(2 * n_points, shape[1], random_state=rng)
        .reshape(2, n_points, -1)
        .astype(dtype)
    )
    passes, oracle = both(samples)
    points, vectors, mu = cupy.asarray(q), cupy.asarray(v), 0.5
    for actual, expected in [
        (passes.value(points, mu), oracle.value(q, mu)),
        *zip(passes.value_and_gradient(points, mu), oracle.value_and_gradient(q, mu), strict=True),
        (passes.hessian_vector(points, vectors, mu), oracle.hessian_vector(q, v, mu)),
        (passes.hessian(points[0], mu, 0), oracle.hessian(q[0], mu, 0)),
        (passes.squared_norm(0.5), oracle.squared_norm(0.5)),
    ]:
        assert actual.dtype == np.float64
        assert_close(actual.get(), expected, TOLERANCE[dtype])


# For each team of threads, more samples than one block takes.
@pytest.mark.parametrize("shape", [(1031, 7), (263, 9), (131, 33), (35, 129), (33, 1021)])
def test_fused_pass(shape, dtype, rng, both_orders):
    assert_passes_agree(shape, 1, dtype, rng)


@pytest.mark.parametrize("team", _sphere_kernels.FUSED)
def test_rows_that_fill_a_team(team, rng):
    assert_passes_agree((3, team[0] * team[1]), 1, np.float64, rng)


@pytest.mark.parametrize(("shape", "n_points"), [((211, 6), 5), ((37, 3), 14), ((5, 1025), 1)])
def test_batches_and_long_rows(shape, n_points, dtype, rng, small_blocks):
    assert_passes_agree(shape, n_points, dtype, rng)


@pytest.mark.parametrize("contrast", [SQUARE, QUARTIC, LOG_COSH, TRUNCATED])
@pytest.mark.parametrize("scale", [1, 1e-30])
def test_moments_across_blocks(contrast, scale, dtype, rng, small_blocks):
    samples, rows = (scale * rng.standard_normal((301, 4))).astype(dtype), rng.random((3, 4))
    passes, oracle = both(samples)
    actual = passes.moments(cupy.asarray(rows / scale), contrast, True)
    for ours, expected in zip(actual, oracle.moments(rows / scale, contrast, False), strict=True):
        assert_close(ours.get(), expected, 1e-5)


def test_the_hessian_leaves_out_only_what_does_not_count(rng):
    samples = rng.standard_normal((400, 4)) * [0.3, 1, 1, 1]
    samples[-1] = [0.25, 1e12, 0, 0]
    for rows in (samples, samples[:-1]):
        expected = sphere.LogCosh(rows, backend="reference").hessian([1, 0, 0, 0])
        assert_close(sphere.LogCosh(rows, backend="cuda").hessian([1, 0, 0, 0]), expected, 1e-12)


def planted(n_samples=300, n=3):
    truth = datasets.random_dictionary(n, condition=3, random_state=0)
    return datasets.bernoulli_gaussian_codes(n_samples, n, 0.3, random_state=1) @ truth, truth


def test_results_stay_on_the_device():
    samples, truth = planted()
    on_device = cupy.asarray(samples)
    f, q = sphere.LogCosh(on_device), np.eye(3)[0]
    found = sphere.recover(on_device, random_state=0)
    minimum = sphere.minimize(on_device, q0=cupy.asarray(q))
    results = f.value(q), f.riemannian_hessian(cupy.asarray(q)), minimum.q, found.dictionary
    assert all(isinstance(each, cupy.ndarray) for each in results)
    assert minimum.converged
    assert metrics.atom_error(found.dictionary, truth) < 1e-12
    codes = found.codes(on_device)
    assert isinstance(codes.data, cupy.ndarray)
    assert_close((codes @ found.dictionary).get(), samples, 1e-12)
    assert codes.nnz == found.codes(samples).nnz < 0.4 * samples.size


@pytest.mark.parametrize("solve", [sphere.minimize, sphere.recover])
def test_solvers_upload_the_samples_once(solve, simulated, monkeypatch):
    monkeypatch.setattr("fastdl.solvers.recovery.unmixing._SAMPLES", (0, 50))
    samples = planted(600)[0]
    solve(samples, backend="cuda", random_state=0)
    # Looking for outliers sends an index and gets back a peak, for up to 2,000 samples.
    probe = 8 * len(samples) * (solve is sphere.recover)
    assert samples.nbytes <= simulated.traffic["uploaded"] - probe < 1.3 * samples.nbytes
    assert simulated.traffic["downloaded"] - probe < 0.5 * samples.nbytes
