"""The trust region and its subproblem."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from fastdl.datasets import bernoulli_gaussian_codes, random_dictionary
from fastdl.solvers.subproblem import exact_step, lowest_curvature, truncated_cg
from fastdl.sphere import LogCosh, minimize
from tests.support import assert_close

both_solvers = pytest.mark.parametrize("subproblem", ["exact", "cg"])


def sparse(n_samples, n, seed=0):
    return bernoulli_gaussian_codes(n_samples, n, 0.3, random_state=seed).toarray()


def distance_to_an_axis(q):
    return np.linalg.norm(np.sort(np.abs(q))[:-1])


@given(
    st.integers(1, 12),
    st.sampled_from([0, 1e-14, 1e-7, 1]),
    st.sampled_from([-2, 0, 5]),
    st.sampled_from([1e-3, 1, 100]),
    st.integers(0, 2**31),
)
def test_exact_step_is_globally_optimal(n, first_slope, offset, radius, seed):
    """The conditions of Moré and Sorensen. A first slope of 0 is the hard case."""
    rng = np.random.default_rng(seed)
    axes = random_dictionary(n, condition=1, random_state=rng)
    curvatures = np.sort(rng.standard_normal(n)) + offset
    hessian = axes.T * curvatures @ axes
    gradient = np.append(first_slope, rng.standard_normal(n - 1)) @ axes
    delta, decrease, interior = exact_step(gradient, hessian, radius)
    shift = 0 if interior else -delta @ (gradient + hessian @ delta) / radius**2
    assert interior or np.linalg.norm(delta) == pytest.approx(radius)
    assert np.linalg.norm(delta) <= radius * (1 + 1e-9)
    assert shift >= max(0, -curvatures[0]) - 1e-8
    np.testing.assert_allclose(hessian @ delta + shift * delta, -gradient, atol=1e-8)
    assert decrease == pytest.approx(-gradient @ delta - delta @ hessian @ delta / 2)


def test_truncated_cg_and_lanczos(rng):
    factor, gradient = rng.standard_normal((20, 8)), rng.standard_normal(8)
    hessian = factor.T @ factor
    inside = truncated_cg(gradient, hessian.dot, 100, 1e-12)
    assert inside.interior
    assert_close(inside.delta, np.linalg.solve(hessian, -gradient), 1e-9)

    hessian -= 30 * np.eye(8)
    delta, decrease, interior = truncated_cg(gradient, hessian.dot, 0.5, 1e-12)
    assert not interior
    assert np.linalg.norm(delta) == pytest.approx(0.5)
    assert decrease == pytest.approx(-gradient @ delta - delta @ hessian @ delta / 2)
    curvature, axis = lowest_curvature(hessian.dot, gradient)
    assert curvature == pytest.approx(np.linalg.eigvalsh(hessian)[0])
    assert_close(hessian @ axis, curvature * axis, 1e-9)


@both_solvers
def test_finds_an_axis(subproblem, dtype, backend):
    samples = sparse(300, 4).astype(dtype)
    result = minimize(samples, 0.05, subproblem=subproblem, random_state=0, backend=backend)
    assert (result.converged, result.stop_reason, result.q.dtype) == (True, "minimum", dtype)
    assert distance_to_an_axis(result.q) < 0.05


@both_solvers
@pytest.mark.parametrize("seed", range(4))
def test_ends_at_a_second_order_point_in_few_steps(seed, subproblem):
    samples = sparse(10_000, 20, seed)
    result = minimize(samples, subproblem=subproblem, random_state=seed)
    f = LogCosh(samples, result.mu, backend="reference")
    assert np.linalg.norm(f.riemannian_gradient(result.q)) < 1e-8
    assert np.linalg.eigvalsh(f.riemannian_hessian(result.q))[1] > 0
    assert result.value == pytest.approx(f.value(result.q), rel=1e-12)
    assert distance_to_an_axis(result.q) < result.mu
    assert len(result.history["value"]) == result.n_iter <= 30
    assert np.diff(result.history["value"]).max() < 1e-14


def test_many_features(dtype):
    result = minimize(sparse(30_000, 150).astype(dtype), random_state=0)
    assert result.converged
    assert distance_to_an_axis(result.q) < 0.01


@both_solvers
@pytest.mark.parametrize("q0", [[1, 1], [1, 1, 0], [1, 1, 1]], ids=["maximum", "saddle", "peak"])
def test_escapes_a_stationary_start(q0, subproblem, backend):
    n = len(q0)
    result = minimize(np.eye(n), 0.1, q0=q0, subproblem=subproblem, backend=backend, random_state=0)
    assert distance_to_an_axis(result.q) < 1e-7
    assert result.value == pytest.approx(0.93069 / n, abs=1e-5)


@both_solvers
@pytest.mark.parametrize("samples", [np.eye(2), np.zeros((3, 2)), np.ones((3, 1))])
def test_a_start_at_the_answer_returns_quietly(samples, subproblem):
    q0 = np.eye(samples.shape[1])[0]
    result = minimize(samples, 0.1, q0=q0, subproblem=subproblem)
    assert (result.converged, result.n_iter) == (True, 0)
    np.testing.assert_array_equal(result.q, q0)


@both_solvers
def test_a_null_direction_is_the_minimum(subproblem, dtype):
    samples = sparse(2000, 6)
    samples -= samples.mean(axis=1, keepdims=True)
    result = minimize(samples.astype(dtype), q0=np.arange(6), subproblem=subproblem)
    assert_close(np.abs(result.q), np.full(6, 6**-0.5), 1e-6)


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e6, 1e30])
def test_the_default_mu_follows_the_scale(scale, dtype):
    samples = sparse(3000, 8)
    expected = minimize(samples, random_state=0)
    result = minimize((scale * samples).astype(dtype), random_state=0)
    assert_close(result.q, expected.q, 1e-6)
    assert result.mu == pytest.approx(scale * expected.mu)


def test_stopping_early(capsys):
    samples = sparse(3000, 8)
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        result = minimize(samples, max_iter=2, verbose=True, random_state=0)
    assert (result.converged, result.n_iter, caught[0].filename) == (False, 2, __file__)
    assert "minimize" in capsys.readouterr().err
    seen = []
    result = minimize(samples, callback=lambda state: seen.append(state) or len(seen) == 3)
    assert (result.stop_reason, result.n_iter) == ("callback", 3)
    np.testing.assert_array_equal(seen[-1]["q"], result.q)


@pytest.mark.parametrize(
    "options",
    [
        {"q0": [0, 0]},
        {"q0": [1, 0, 0]},
        {"mu": -1},
        {"tol": np.nan},
        {"subproblem": "newton"},
        {"max_iter": 1.5},
        {"callback": 3},
        {"random_state": "seed"},
        {"backend": "gpu"},
        {"n_jobs": 0},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        minimize(np.eye(2), **options)
