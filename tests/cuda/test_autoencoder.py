"""Every autoencoder kernel against the reference, across blocks and with ragged ends."""

import itertools
from dataclasses import replace

import cupy
import numpy as np
import pytest

from fastdl._protocols.autoencoder import Moments, Network, Supports
from fastdl.autoencoder import Loss, decompose
from fastdl.cuda import autoencoder, autoencoder_decomposition
from fastdl.reference import autoencoder as reference
from fastdl.reference import autoencoder_decomposition as reference_decomposition
from tests.support import TOLERANCE, assert_close

TERMS = {"scale": 0.7, "lambda1": 0.3, "lambda2": -0.2}
FLAGS = "published", "mirrored", "output_relu"


@pytest.fixture(params=["sparse", "dense", "proxy"])
def route(request, monkeypatch):
    monkeypatch.setattr(autoencoder, "_DENSE_SHARE", 9 if request.param == "sparse" else -1)
    return request.param


@pytest.fixture(params=["tables", "rows"])
def both_decompositions(request, monkeypatch):
    speed = 1e9 if request.param == "tables" else 0
    monkeypatch.setattr(autoencoder_decomposition, "_PRODUCT_SPEED", speed)


def random_supports(rng, sizes, h):
    atoms = np.concatenate([rng.permutation(h)[:size] for size in sizes])
    return Supports(np.append(0, np.cumsum(sizes)), atoms.astype(np.int32))


def on_device(weights, network):
    return cupy.asarray(weights), replace(network, bias=cupy.asarray(network.bias))


def assert_passes_agree(shape, dtype, route, rng, *, bias=1.0, **options):
    n_samples, n, h = shape
    samples = rng.normal(size=(n_samples, n)).astype(dtype)
    weights = (rng.normal(size=(h, n)) / n**0.5).astype(dtype)
    network = Network((bias + 0.3 * rng.random(h)).astype(dtype), **TERMS, **options)
    sizes = [0, h, *rng.integers(0, 4, n_samples - 2)]
    supports = random_supports(rng, sizes, h) if route == "proxy" else None
    passes = autoencoder.Passes(cupy.asarray(samples), supports)
    oracle = reference.Passes(samples, supports, n_jobs=None)
    model, tolerance = on_device(weights, network), TOLERANCE[dtype]
    actual, expected = passes.sums(*model), oracle.sums(weights, network)
    assert expected.usage.any()
    assert_close(actual.loss, expected.loss, tolerance)
    assert_close(actual.energy, expected.energy, tolerance)
    assert_close(actual.usage.get(), expected.usage, 0)
    assert_close(actual.gradient.get(), expected.gradient, tolerance)
    assert_close(passes.residuals(*model).get(), oracle.residuals(weights, network), tolerance)
    if route == "sparse":
        codes = passes.encode(*model).get()
        assert codes.has_sorted_indices
        assert_close(codes.toarray(), oracle.encode(weights, network).toarray(), tolerance)


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=3)), ids=str)
def test_every_variation(flags, route, rng):
    options = dict(zip(FLAGS, flags, strict=True))
    assert_passes_agree((7, 5, 6), np.float64, route, rng, bias=0, relative_bias=0.1, **options)


def test_across_warps_and_blocks(route, dtype, rng, both_orders):
    assert_passes_agree((67, 35, 37), dtype, route, rng, bias=1.5, mirrored=True)


def test_across_blocks_of_rows(route, dtype, rng, small_blocks):
    assert_passes_agree((29, 3, 40), dtype, route, rng)


def test_more_active_units_than_lanes(route, rng):
    assert_passes_agree((2, 3, 70), np.float64, route, rng, bias=-9)


@pytest.mark.parametrize("n", [64, 65, 256, 257])
def test_rows_that_fill_the_registers_or_outgrow_them(n, route, dtype, rng, small_blocks):
    assert_passes_agree((6, n, 3), dtype, route, rng, bias=0)


def test_across_copies_of_the_tables(route, dtype, rng, monkeypatch):
    monkeypatch.setattr(autoencoder, "_RUN", 3)
    monkeypatch.setattr(autoencoder, "_TABLE_ENTRIES", 1000)
    assert_passes_agree((20, 3, 5), dtype, route, rng, bias=0)


def test_one_count_of_the_active_units_serves_several_blocks(route, rng, small_blocks):
    assert_passes_agree((11, 3, 300), np.float64, route, rng, bias=2)


def assert_decompositions_agree(sizes, n, h, dtype, published, rng):
    weights, dictionary = (rng.normal(size=(2, h, n)) / n**0.5).astype(dtype)
    network = Network(rng.random(h).astype(dtype), **TERMS, published=published)
    supports, moments = random_supports(rng, sizes, h), Moments(-0.4, 0.9)
    oracle = reference_decomposition.Passes(weights, supports, n_jobs=None)
    rows, model = on_device(weights, network)
    passes = autoencoder_decomposition.Passes(rows, supports)
    actual = passes.sums(cupy.asarray(dictionary), model, moments)
    for ours, expected in zip(actual, oracle.sums(dictionary, network, moments), strict=True):
        assert_close(ours.get(), expected, TOLERANCE[dtype])


@pytest.mark.parametrize("published", [False, True])
def test_decomposition_across_blocks(published, dtype, rng, both_orders, both_decompositions):
    assert_decompositions_agree([5, 0, 1, 6, 2, 3, 4] * 2, 35, 9, dtype, published, rng)


def test_decomposition_past_shared_memory(rng, both_orders, both_decompositions, small_blocks):
    assert_decompositions_agree([22, 21, 2], 3, 23, np.float64, False, rng)


def test_device_arguments_give_device_results(rng):
    samples, weights = rng.normal(size=(9, 4)), rng.normal(size=(5, 4))
    supports = np.array([rng.permutation(5)[:2] for _ in samples])
    options = {"bias": rng.random(5), "output_relu": True}
    oracle = Loss(samples, **options, backend="reference")
    loss = Loss(cupy.asarray(samples), **options | {"bias": cupy.asarray(options["bias"])})
    rows, indices = cupy.asarray(weights), cupy.asarray(supports)
    codes, true_codes = loss.encode(rows), oracle.encode(weights)
    moments = {"m1": 0.1, "m2": 1}
    for actual, expected in [
        (loss.gradient(rows), oracle.gradient(weights)),
        (loss.proxy_gradient(rows, indices), oracle.proxy_gradient(weights, supports)),
        (loss.proxy_gradient(rows, codes), oracle.gradient(weights)),
        (codes.toarray(), true_codes.toarray()),
        (loss.decode(rows, codes), oracle.decode(weights, true_codes)),
        (loss.decode(rows, codes.toarray()), oracle.decode(weights, true_codes)),
        (
            decompose(rows, rows, indices, **moments).error,
            decompose(weights, rows, indices, **moments, backend="reference").error,
        ),
    ]:
        assert isinstance(actual, cupy.ndarray)
        assert_close(actual.get(), expected, 1e-12)


@pytest.mark.parametrize(
    ("supports", "words"), [([[0, 3]], "index 3"), ([[-1, 0]], "index -1"), ([[2, 2]], "repeats")]
)
def test_bad_device_supports_are_refused(supports, words):
    with pytest.raises(ValueError, match=words):
        Loss(cupy.ones((1, 3))).proxy_gradient(cupy.eye(3), cupy.asarray(supports))
