"""The autoencoder's loss, gradients and decomposition."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array, csr_array

from fastdl import datasets
from fastdl._backends import Binding
from fastdl._protocols.autoencoder import Network, Supports
from fastdl.autoencoder import Loss, decompose

from .support import TOLERANCE, assert_close

TERMS = {"scale": 1.3, "lambda1": 0.4, "lambda2": -0.2}
FORMULAS = ["exact", "published"]
VARIATIONS = [
    {"mirrored": mirrored, "output_relu": output_relu, "relative_bias": relative_bias}
    for mirrored, output_relu, relative_bias in itertools.product(
        [False, True], [False, True], [0.0, 0.2]
    )
]


def problem(rng, n_samples=12, n=5, h=7, dtype=np.float64):
    """Samples, weights, a bias for each atom, and supports of all sizes, the first one empty."""
    used = rng.random((n_samples, h)) < min(0.5, 6 / h)
    used[0] = False
    arrays = rng.normal(size=(n_samples, n)), rng.normal(size=(h, n)) / n**0.5, rng.random(h)
    return *(array.astype(dtype) for array in arrays), csr_array(used)


def assert_matches_reference(backend, samples, weights, supports, **options):
    loss, oracle = (Loss(samples, **options, backend=name) for name in (backend, "reference"))
    tolerance = TOLERANCE[samples.dtype.type]
    value, gradient = loss.value_and_gradient(weights)
    proxy, codes = loss.proxy_gradient(weights, supports), loss.encode(weights)
    assert gradient.dtype == proxy.dtype == codes.dtype == samples.dtype
    assert_close([value, loss.value(weights)], [oracle.value(weights)] * 2, tolerance)
    assert_close(gradient, oracle.gradient(weights), tolerance)
    assert_close(proxy, oracle.proxy_gradient(weights, supports), tolerance)
    assert_close(codes.toarray(), oracle.encode(weights).toarray(), tolerance)


@pytest.mark.parametrize("variation", VARIATIONS, ids=str)
@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_exact_gradient_matches_finite_differences(name, variation, rng):
    samples, weights, bias, _ = problem(rng)
    loss = Loss(samples, bias=bias, **TERMS, **variation, backend=name)
    steps = 1e-6 * np.eye(weights.size).reshape(-1, *weights.shape)
    slopes = [(loss.value(weights + step) - loss.value(weights - step)) / 2e-6 for step in steps]
    assert_close(loss.gradient(weights).ravel(), slopes, 1e-8)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("variation", [VARIATIONS[i] for i in (0, 3, 5, 6)], ids=str)
def test_kernels_match_the_reference(backend, dtype, formula, variation, rng):
    samples, weights, bias, supports = problem(rng, dtype=dtype)
    options = {"bias": bias, "formula": formula, **TERMS, **variation}
    assert_matches_reference(backend, samples, weights, supports, **options)


@given(
    shape=st.tuples(st.integers(1, 300), st.integers(1, 40), st.integers(1, 140)),
    variation=st.sampled_from(VARIATIONS),
    formula=st.sampled_from(FORMULAS),
    seed=st.integers(0, 99),
)
def test_kernels_match_the_reference_at_any_shape(shape, variation, formula, seed):
    samples, weights, bias, supports = problem(np.random.default_rng(seed), *shape)
    bias -= 0 if variation["mirrored"] else 0.5
    options = {"bias": bias, "formula": formula, **TERMS, **variation}
    assert_matches_reference("cpu", samples, weights, supports, **options)


def test_proxy_on_the_active_sets_is_the_gradient(backend, rng):
    samples, weights, bias, _ = problem(rng)
    loss = Loss(samples, bias=bias, **TERMS, backend=backend)
    assert_close(loss.proxy_gradient(weights, loss.encode(weights)), loss.gradient(weights), 1e-12)


def test_decoding_the_codes_gives_the_loss(backend, rng):
    samples, weights, _, _ = problem(rng)
    loss = Loss(samples, bias=0.3, output_relu=True, backend=backend)
    codes = loss.encode(weights)
    for form in (codes, codes.toarray()):
        errors = loss.decode(weights, form) - samples
        assert loss.value(weights) == pytest.approx(np.sum(errors**2) / 2 / len(samples))


@pytest.mark.parametrize("known", [False, True])
def test_batches_residuals_and_usage(backend, known, rng):
    samples, weights, bias, used = problem(rng)
    supports = Supports(used.indptr.astype(np.int64), used.indices) if known else None
    binding, rows = Binding(samples, backend, None), np.array([0, 3, 4, 9])
    to_host, asarray = binding.backend.to_host, binding.backend.asarray
    model = asarray(weights), Network(asarray(bias), output_relu=True)
    batch = binding.passes("autoencoder", supports).batch(rows, 2.0)
    z = 2 * samples[rows] @ weights.T - bias
    active = used.toarray()[rows] if known else z > 0
    residuals = np.maximum((z * active) @ weights, 0) - 2 * samples[rows]
    sums = batch.sums(*model)
    assert_close(to_host(batch.residuals(*model)), residuals, 1e-12)
    assert_close(to_host(sums.usage), active.sum(axis=0), 0)
    assert sums.energy == pytest.approx(4 * np.sum(samples[rows] ** 2))


@pytest.mark.parametrize("formula", FORMULAS)
def test_decomposition_is_the_expected_proxy_gradient(backend, formula, rng):
    """The proxy is quadratic in the coefficients, so two values of each give its exact mean."""
    dictionary, weights, bias, _ = problem(rng, n_samples=7)
    supports, m1, m2 = np.array([[0, 2, 5], [6, 1, 2], [3, 0, 2]]), -0.3, 0.7
    points = m1 + np.sqrt(m2 - m1**2) * np.array(list(itertools.product([-1, 1], repeat=3)))
    samples = np.concatenate([points @ dictionary[support] for support in supports])
    options = {"bias": bias, "formula": formula, **TERMS}
    loss = Loss(samples, **options, backend="reference")
    alpha, beta, e = decompose(
        weights, dictionary, supports, m1=m1, m2=m2, **options, backend=backend
    )
    expected = loss.proxy_gradient(weights, supports.repeat(len(points), axis=0))
    assert_close(alpha[:, None] * weights - beta[:, None] * dictionary + e, expected, 1e-12)


@pytest.mark.parametrize("sparse", [False, True])
def test_leaving_out_unused_atoms_changes_nothing(sparse, dtype, rng, monkeypatch):
    samples, weights, bias, codes = problem(rng, n_samples=5, h=60, dtype=dtype)
    supports = codes if sparse else np.array([rng.permutation(60)[:3] for _ in range(5)])
    loss, atoms = Loss(samples, bias=bias, **TERMS), weights[::-1]

    def results():
        parts = decompose(weights, atoms, supports, m1=0.4, m2=0.9, bias=bias, **TERMS)
        return loss.proxy_gradient(weights, supports), *parts

    expected = results()
    monkeypatch.setattr("fastdl.autoencoder._inputs._WORTH_PICKING", 0)
    for actual, whole in zip(results(), expected, strict=True):
        assert actual.dtype == dtype
        assert_close(actual, whole, TOLERANCE[dtype])


def assert_decomposes_like_the_reference(backend, weights, supports, **options):
    dictionary = datasets.random_dictionary(*weights.shape, random_state=0).astype(weights.dtype)
    actual, expected = (
        decompose(weights, dictionary, supports, m1=0.4, m2=0.9, **TERMS, **options, backend=name)
        for name in (backend, "reference")
    )
    for part, truth in zip(actual, expected, strict=True):
        assert part.dtype == weights.dtype
        assert_close(part, truth, TOLERANCE[weights.dtype.type])


@pytest.mark.parametrize("formula", FORMULAS)
def test_decomposition_matches_the_reference(backend, dtype, formula, rng):
    _, weights, bias, supports = problem(rng, dtype=dtype)
    assert_decomposes_like_the_reference(backend, weights, supports, bias=bias, formula=formula)


@given(
    n=st.integers(1, 70),
    h=st.integers(1, 70),
    density=st.floats(0.05, 1),
    formula=st.sampled_from(FORMULAS),
)
def test_decomposition_matches_the_reference_at_any_shape(n, h, density, formula):
    rng = np.random.default_rng(0)
    _, weights, bias, _ = problem(rng, n=n, h=h)
    supports = csr_array(rng.random((9, h)) < density)
    assert_decomposes_like_the_reference("cpu", weights, supports, bias=bias, formula=formula)


@pytest.mark.parametrize("formula", FORMULAS)
def test_decomposition_of_supports_that_meet_each_pair_often(dtype, formula, rng):
    _, weights, bias, supports = problem(rng, n_samples=200, n=130, h=11, dtype=dtype)
    assert_decomposes_like_the_reference("cpu", weights, supports, bias=bias, formula=formula)
    with pytest.raises(OverflowError, match="overflows"):
        decompose(weights * np.finfo(dtype).max ** 0.6, weights, supports, m1=0, m2=1)


def test_results_do_not_depend_on_the_thread_count(rng):
    samples, weights, bias, supports = problem(rng, 3000, 20, 70, np.float32)

    def results(n_jobs):
        loss = Loss(samples, bias=bias, **TERMS, n_jobs=n_jobs)
        yield loss.gradient(weights)
        yield loss.proxy_gradient(weights, supports)
        yield loss.encode(weights).toarray()
        yield from decompose(weights, weights[::-1], supports, m1=1, m2=2, n_jobs=n_jobs)

    for serial, parallel in zip(results(1), results(2), strict=True):
        np.testing.assert_array_equal(serial, parallel)


def test_long_float32_sums_stay_accurate(rng):
    samples, weights, _, supports = problem(rng, 4, 3, 2, np.float32)
    many = Loss(np.tile(samples, (150_000, 1)), **TERMS)
    few = Loss(samples, **TERMS, backend="reference")
    assert_close(many.gradient(weights), few.gradient(weights), 1e-4)
    repeated = supports[np.arange(600_000) % 4]
    assert_close(
        many.proxy_gradient(weights, repeated), few.proxy_gradient(weights, supports), 1e-4
    )


def test_supports_in_any_form_agree(rng):
    samples, weights, _, _ = problem(rng, n_samples=2)
    loss, indices = Loss(samples), np.array([[4, 1], [0, 6]])
    # A stored zero is no part of a support, and entries stored twice count once.
    untidy = csr_array(([1, 1, 0, 1, 1, 1], [4, 1, 2, 0, 6, 0], [0, 3, 6]), (2, 7))
    for form in (indices.tolist(), indices.astype(">u2", order="F"), untidy, coo_array(untidy)):
        assert_close(
            loss.proxy_gradient(weights, form), loss.proxy_gradient(weights, indices), 1e-14
        )
    assert untidy.nnz == 6


@pytest.mark.parametrize(
    ("supports", "message"),
    [
        ([[0, 7], [1, 2]], "index 7"),
        ([[0, -1], [1, 2]], "index -1"),
        ([[0, 2**32], [1, 2]], "outside"),
        ([[0, 1, 2], [3, 1, 3]], "repeats an index in row 1"),
        ([[0.0, 1.0], [1.0, 2.0]], "integer"),
        ([0, 1], "2-D"),
        ([[0, 1], [2]], "supports"),
        (csr_array((2, 6)), "6 columns"),
        (csr_array((0, 7)), "no rows"),
        (csr_array(([1], [9], [0, 1, 1]), (2, 7)), "not a valid"),
        (csr_array(np.full((2, 7), np.nan)), "NaN"),
    ],
)
def test_bad_supports_are_refused(supports, message, rng):
    samples, weights, _, _ = problem(rng, n_samples=2)
    with pytest.raises((ValueError, TypeError), match=message):
        Loss(samples).proxy_gradient(weights, supports)
    with pytest.raises((ValueError, TypeError), match=message):
        decompose(weights, weights, supports, m1=0, m2=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y, w: Loss(y).proxy_gradient(w, [[0]]), "1 rows, but there are 12"),
        (lambda y, w: Loss(y).value(w[:, :3]), "features"),
        (lambda y, w: Loss(y, bias=[1, 2]).value(w), "bias has 2"),
        (lambda y, w: Loss(y, bias=np.nan), "bias contains NaN"),
        (lambda y, w: Loss(y, bias=-1, mirrored=True), "negative"),
        (lambda y, w: Loss(y, mirrored="no"), "True or False"),
        (lambda y, w: Loss(y, formula="paper"), "formula"),
        (lambda y, w: Loss(y, lambda1=np.inf), "lambda1"),
        (lambda y, w: Loss(y).decode(w, np.ones((2, 3))), "3 columns"),
        (lambda y, w: Loss(y * 1e200).value(w), "overflows"),
        (lambda y, w: Loss(y * 1e200).gradient(w), "overflows"),
        (lambda y, w: decompose(w, w, [[0]], m1=2, m2=3), "at least m1²"),
        (lambda y, w: decompose(w, w[1:], [[0]], m1=0, m2=1), "shape"),
        (lambda y, w: decompose(w, w * np.nan, [[0]], m1=0, m2=1), "dictionary contains NaN"),
    ],
)
def test_bad_arguments_are_refused(call, message, rng):
    with pytest.raises((ValueError, TypeError, OverflowError), match=message):
        call(*problem(rng)[:2])
