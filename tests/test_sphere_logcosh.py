"""LogCosh and the passes beneath it: kernels against the reference, that against differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastdl._backends import Binding
from fastdl._protocols.sphere import LOG_COSH, QUARTIC, SQUARE, TRUNCATED
from fastdl.datasets import random_dictionary
from fastdl.sphere import LogCosh
from tests.support import TOLERANCE, assert_close

OF_A_POINT = ["value", "gradient", "hessian", "riemannian_gradient", "riemannian_hessian"]
OF_A_PAIR = ["hessian_vector", "riemannian_hessian_vector"]


def assert_matches_reference(shape, n_points, mu, dtype, backend, seed=0):
    rng = np.random.default_rng(seed)
    samples = rng.standard_normal(shape).astype(dtype)
    q = random_dictionary(n_points, shape[1], random_state=rng).astype(dtype)
    v = rng.standard_normal(q.shape).astype(dtype)
    f, oracle = LogCosh(samples, mu, backend=backend), LogCosh(samples, mu, backend="reference")
    for name in OF_A_POINT + OF_A_PAIR:
        args = (q, v) if name in OF_A_PAIR else (q,)
        actual = getattr(f, name)(*args)
        assert actual.dtype == dtype
        assert_close(actual, getattr(oracle, name)(*args), TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("shape", "n_points"), [((1, 3), 1), ((67, 5), 2), ((131, 33), 1), ((259, 9), 5)]
)
def test_matches_the_reference(shape, n_points, dtype, backend):
    assert_matches_reference(shape, n_points, 0.5, dtype, backend)


@pytest.mark.parametrize(
    ("shape", "n_points", "mu"),
    [((40_003, 100), 1, 0.01), ((20_001, 30), 7, 0.01), ((1001, 257), 1, 1), ((700, 6), 131, 100)],
)
def test_cpu_matches_the_reference_across_chunks(shape, n_points, mu, dtype):
    assert_matches_reference(shape, n_points, mu, dtype, "cpu")


@given(st.integers(1, 400), st.integers(2, 70), st.integers(1, 6), st.integers(0, 2**31))
def test_cpu_matches_the_reference_on_ragged_sizes(n_samples, n, n_points, seed):
    assert_matches_reference((n_samples, n), n_points, 0.7, np.float64, "cpu", seed)


@pytest.mark.parametrize("mu", [1e-3, 0.3, 0.4, 0.5, 1e3])
def test_cpu_value_is_precise_whether_or_not_samples_share_a_logarithm(mu, dtype, rng):
    """Blocks share one from a mean of 2 μ, and 9,000 halvings would underflow their product."""
    samples = rng.standard_normal((9000, 1)).astype(dtype)
    expected = LogCosh(samples, mu, backend="reference").value([1])
    np.testing.assert_allclose(LogCosh(samples, mu).value([1]), expected, 16 * np.finfo(dtype).eps)


def test_reference_matches_finite_differences(rng):
    f = LogCosh(rng.standard_normal((50, 6)), 0.3, backend="reference")
    q, v = random_dictionary(2, 6, random_state=rng)
    h = 1e-6
    ahead, behind = q + h * np.eye(6), q - h * np.eye(6)
    assert_close((f.value(ahead) - f.value(behind)) / (2 * h), f.gradient(q), 1e-8)
    assert_close((f.gradient(ahead) - f.gradient(behind)) / (2 * h), f.hessian(q), 1e-8)
    assert_close(f.hessian_vector(q, v), f.hessian(q) @ v, 1e-13)
    assert_close(f.riemannian_hessian_vector(q, v), f.riemannian_hessian(q) @ v, 1e-13)

    v -= (q @ v) * q
    v /= np.linalg.norm(v)
    h = 1e-4
    before, here, after = f.value([q * np.cos(t) + v * np.sin(t) for t in (-h, 0, h)])
    assert_close((after - before) / (2 * h), f.riemannian_gradient(q) @ v, 1e-6)
    assert_close((after - 2 * here + before) / h**2, v @ f.riemannian_hessian(q) @ v, 1e-5)


def test_scalar_functions_have_full_precision(dtype, backend):
    t = np.concatenate([np.geomspace(1e-12, 35, 300), np.linspace(0.7, 0.9, 20)]).astype(dtype)
    f = LogCosh(np.ones((1, 1), dtype), 1, backend=backend)
    exact = t.astype(np.longdouble)
    close = {"rtol": 8 * np.finfo(dtype).eps}
    values, slopes = f.value_and_gradient(-t[:, None])
    np.testing.assert_allclose(values, np.log1p(2 * np.sinh(exact / 2) ** 2), **close)
    np.testing.assert_allclose(slopes[:, 0], -np.tanh(exact), **close)
    curvatures = f.hessian_vector(t[:, None], [1])[:, 0]
    np.testing.assert_allclose(curvatures, 1 / np.cosh(exact) ** 2, **close)


def test_no_overflow(dtype, backend):
    f = LogCosh(np.array([[10]], dtype), 0.01, backend=backend)
    assert f.value([1]) == pytest.approx(9.99307, abs=1e-5)
    assert f.gradient([1]) == 10
    assert f.hessian([1]) == 0


def test_no_cancellation(backend):
    value = LogCosh(np.float32([[1e-6]]), 0.01, backend=backend).value([1])
    assert value == pytest.approx(5e-11, rel=1e-6, abs=0)


def test_extreme_mu(dtype, backend):
    samples = np.array([[100, 0], [0, 1], [-300, 2]], dtype)
    tiny = float(np.finfo(dtype).tiny)
    sharp, blunt = (LogCosh(samples, mu, backend=backend) for mu in (tiny, tiny**-0.9))
    assert_close(sharp.value([1, 0]), 400 / 3, 1e-6)
    assert_close(sharp.gradient([1, 0]), [400 / 3, -2 / 3], 1e-6)
    assert_close(sharp.hessian([1, 0]) * tiny, [[0, 0], [0, 1 / 3]], 1e-6)
    assert_close(blunt.value([1, 0]) * blunt.mu, 1e5 / 6, 1e-6)


def test_hessian_keeps_a_sample_of_small_weight_and_huge_norm(rng):
    samples = rng.standard_normal((5000, 4)) * [0.01, 1, 1, 1]
    samples[-1] = [0.25, 1e12, 0, 0]
    q = [1, 0, 0, 0]
    assert_close(
        LogCosh(samples).hessian(q), LogCosh(samples, backend="reference").hessian(q), 1e-12
    )


def test_a_single_point_is_a_batch_without_its_axis(rng):
    f = LogCosh(rng.standard_normal((40, 5)), 0.2)
    q, v = random_dictionary(3, 5, random_state=rng), rng.standard_normal((3, 5))
    for name in OF_A_POINT:
        np.testing.assert_array_equal(getattr(f, name)(q[1]), getattr(f, name)(q)[1])
    assert_close(f.hessian_vector(q[0], v), v @ f.hessian(q[0]), 1e-13)
    assert_close(f.hessian_vector(q, v[0]), f.hessian(q) @ v[0], 1e-13)


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("contrast", [SQUARE, QUARTIC, LOG_COSH, TRUNCATED])
def test_moments_match_the_reference(contrast, single, dtype, backend, rng):
    samples, rows = rng.standard_normal((301, 7)).astype(dtype), rng.standard_normal((5, 7))
    binding = Binding(samples, backend, None)
    passes, oracle = binding.passes("sphere"), Binding(samples, "reference", None).passes("sphere")
    actual = passes.moments(binding.backend.asarray(rows), contrast, single)
    for ours, expected in zip(actual, oracle.moments(rows, contrast, False), strict=True):
        assert_close(binding.backend.to_host(ours), expected, 1e-5 if single else 1e-12)
    assert_close(float(passes.squared_norm(0.5)), oracle.squared_norm(0.5), 1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.value([1, 0]), "q has shape .* 3 features"),
        (lambda f: f.value([1, np.nan, 0]), "q contains NaN"),
        (lambda f: f.hessian_vector(np.eye(3), np.eye(3)[:2]), "q has 3 rows, but v has 2"),
        (lambda f: f.riemannian_gradient([1, 1, 0]), "unit norm"),
    ],
)
def test_bad_points_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(LogCosh(np.eye(3)))


@pytest.mark.parametrize("mu", [0, -1, np.nan, np.inf, 1e-50])
def test_bad_mu_is_refused(mu):
    with pytest.raises(ValueError, match="mu"):
        LogCosh(np.eye(3, dtype=np.float32), mu)
