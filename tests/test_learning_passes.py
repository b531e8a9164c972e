import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastdl
from fastdl._backends import Binding
from fastdl._protocols.coding import Lasso, Omp
from fastdl.cpu.learning import Passes
from fastdl.datasets import random_dictionary

from .support import TOLERANCE, assert_close


def problem(rng, n_samples, n_atoms, n_features, masked, dtype=np.float64):
    samples = rng.normal(size=(n_samples, n_features)).astype(dtype)
    mask = rng.random(samples.shape) < 0.8 if masked else None
    if masked:
        samples[~mask] = np.nan
    return samples, mask, random_dictionary(n_atoms, n_features, random_state=rng).astype(dtype)


def literal(samples, mask, atoms, codes, direction, count):
    """Everything that a fit offers, from dense codes."""
    seen = np.ones((len(samples), 1)) if mask is None else mask
    y = np.nan_to_num(samples).astype(np.float64)
    x = codes.toarray().astype(np.float64)
    r = seen * (y - x @ atoms)
    worst = np.argsort(-np.sum(r * r, axis=1), kind="stable")[:count]
    sums = np.sum(r * r), (x != 0).sum(0), abs(x).sum(0), (x * x).sum(0), (x * x).T @ seen, x.T @ r
    return *sums, x.T @ (seen * (x @ direction)), r[worst], y[worst]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("rule", [Omp(2), Lasso(0.5)], ids=["omp", "lasso"])
def test_fit_of_a_batch_meets_its_definition(backend, dtype, rng, rule, masked):
    samples, mask, atoms = problem(rng, 14, 9, 7, masked, dtype)
    direction, rows = rng.normal(size=atoms.shape).astype(dtype), np.arange(1, 12)
    binding = Binding(samples, backend, None, finite=False)
    send, fetch = binding.backend.asarray, binding.backend.to_host
    batch = binding.passes("learning", send(mask) if masked else None).batch(rows)
    fit = batch.fit(send(atoms), rule, 0.25)
    arrays = *fit.sums[1:], fit.product(send(direction)), *fit.worst(3)

    samples, mask = samples[rows], mask[rows] if masked else None
    method = fastdl.omp if isinstance(rule, Omp) else fastdl.lasso
    codes = method(samples, atoms, rule[0], mask=mask, backend="reference")
    expected = literal(samples / 4, mask, atoms, codes / 4, direction, 3)
    for actual, wanted in zip((fit.sums.error, *map(fetch, arrays)), expected, strict=True):
        assert_close(actual, wanted, TOLERANCE[dtype])
    assert {array.dtype for array in arrays} == {np.dtype(dtype)}
    assert batch.n_samples == len(rows)
    np.testing.assert_array_equal(fetch(batch.observed()), np.nan_to_num(samples))


@given(st.integers(1, 3000), st.integers(3, 70), st.integers(8, 140), st.booleans())
def test_cpu_sums_at_any_shape(n_samples, n_atoms, n_features, masked):
    rng = np.random.default_rng(n_samples)
    samples, mask, atoms = problem(rng, n_samples, n_atoms, n_features, masked)
    direction = rng.normal(size=atoms.shape)
    fit = Passes(samples, mask).fit(atoms, Omp(2), 1.0)
    expected = literal(samples, mask, atoms, fastdl.omp(samples, atoms, 2, mask=mask), direction, 5)
    for actual, wanted in zip(
        (*fit.sums, fit.product(direction), *fit.worst(5)), expected, strict=True
    ):
        assert_close(actual, wanted, 1e-12)


def test_pull_is_the_negative_gradient_of_the_coded_objective(rng):
    samples, mask, atoms = problem(rng, 10, 8, 6, masked=True)
    passes = Binding(samples, "reference", None, finite=False).passes("learning", mask)
    direction = rng.normal(size=atoms.shape)

    def objective(step):
        sums = passes.fit(atoms + step * direction, Lasso(0.3), 1.0).sums
        return sums.error / 2 + 0.3 * sums.magnitude.sum()

    slope = (objective(1e-6) - objective(-1e-6)) / 2e-6
    pull = passes.fit(atoms, Lasso(0.3), 1.0).sums.pull
    assert -np.vdot(pull, direction) == pytest.approx(slope, rel=1e-6)
