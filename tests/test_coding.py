"""The contract of every coding backend."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import lars_path, orthogonal_mp

import fastdl
from fastdl import lars, lasso, omp, soft_threshold
from fastdl.datasets import random_dictionary
from tests.support import TOLERANCE, assert_close

I3 = np.eye(3)
METHODS = {
    "omp": partial(omp, n_nonzero=3),
    "lasso": partial(lasso, alpha=0.3),
    "elastic net": partial(lasso, alpha=0.3, l2=0.5),
    "lars": partial(lars, n_nonzero=3),
    "soft_threshold": partial(soft_threshold, alpha=0.7),
}
REPEATED = [[1, 0], [1, 0], [0, 1], [0, 0]]
TILTED = [[0.36, 0.48, 0.8], [1, 0, 0], [0, 1, 0]]
SEEN = [True, True, False]

CASES = {
    "ties": (lasso, I3, [2, 2, 2], {"alpha": 0.5}, [1.5, 1.5, 1.5]),
    "ties in LARS": (lars, I3, [2, -2, 1], {"n_nonzero": 2}, [1, -1, 0]),
    "more ties than room in LARS": (lars, I3, [2, -2, 2], {"n_nonzero": 2}, [2, -2, 0]),
    "LARS passes over a tie": (lars, I3, [2, 2, 0.5], {"n_nonzero": 1}, [1.5, 0, 0]),
    "a tie in positive LARS": (lars, I3, [-3, 2, 2], {"n_nonzero": 1, "positive": True}, 2 * I3[1]),
    "ties in OMP go to the first atom": (omp, I3, [2, 2, 2], {"n_nonzero": 2}, [2, 2, 0]),
    "small lasso": (lasso, I3, [3e-8, -2e-8, 0.5e-8], {"alpha": 1e-8}, [2e-8, -1e-8, 0]),
    "small OMP": (omp, I3, [3e-4, 2e-4, 0], {"n_nonzero": 2}, [3e-4, 2e-4, 0]),
    "k above the atom count": (omp, I3, [3, 2, 1], {"n_nonzero": 5}, [3, 2, 1]),
    "LARS to the end": (lars, I3, [3, 2, 1], {"n_nonzero": 10**12}, [3, 2, 1]),
    "tolerance": (omp, I3, [3, 2, 1], {"tol": 4}, [3, 2, 0]),
    "tolerance met exactly": (omp, I3, [3, 2, 1], {"tol": 5}, [3, 0, 0]),
    "within tolerance": (omp, I3, [0.1, 0, 0], {"tol": 1}, [0, 0, 0]),
    "tolerance first": (omp, I3, [3, 2, 1], {"n_nonzero": 3, "tol": 4}, [3, 2, 0]),
    "sparsity first": (omp, I3, [3, 2, 1], {"n_nonzero": 1, "tol": 4}, [3, 0, 0]),
    "tolerance far below the sample": (omp, I3, [1e4, 1, 0.1], {"tol": 0.5}, [1e4, 1, 0]),
    "default sparsity": (omp, I3, [1, 3, 2], {}, [0, 3, 0]),
    "atoms of any norm": (omp, [[1, 0], [6, 8]], [1, 0.2], {"n_nonzero": 1}, [1, 0]),
    "repeated atoms": (omp, REPEATED, [2, 1], {"n_nonzero": 3}, [2, 0, 1, 0]),
    "repeated atoms in the lasso": (lasso, REPEATED, [2, 1], {"alpha": 0.5}, [1.5, 0, 0.5, 0]),
    "repeated atoms in LARS": (lars, REPEATED, [2, 1], {"n_nonzero": 3}, [2, 0, 1, 0]),
    "repeats share a ridge": (lasso, REPEATED, [4, 0], {"alpha": 1, "l2": 1}, [1, 1, 0, 0]),
    "only zero atoms": (lasso, [[0, 0]], [2, 1], {"alpha": 0}, [0]),
    "positive OMP": (omp, I3, [1, -3, 0], {"n_nonzero": 1, "positive": True}, [1, 0, 0]),
    "positive lasso": (lasso, I3, [1, -3, 0], {"alpha": 0.5, "positive": True}, [0.5, 0, 0]),
    "positive LARS": (lars, I3, [3, -4, 1], {"n_nonzero": 1, "positive": True}, [2, 0, 0]),
    "threshold": (soft_threshold, 2 * I3, [1, -3, 0.5], {"alpha": 1}, [1, -5, 0]),
    "positive threshold": (soft_threshold, I3, [2, -3, 0], {"alpha": 1, "positive": True}, I3[0]),
    "masked number": (omp, TILTED, [1.8, 2.4, 1e30], {"n_nonzero": 1, "mask": SEEN}, [5, 0, 0]),
    "masked NaN": (omp, TILTED, [1.8, 2.4, np.nan], {"n_nonzero": 1, "mask": SEEN}, [5, 0, 0]),
    "nothing observed": (lasso, I3, [np.inf] * 3, {"alpha": 0.1, "mask": [0, 0, 0]}, [0, 0, 0]),
    "an unseen atom": (omp, [[1e-20, 0, 1], [1, 1, 0]], [2, 0, 9], {"mask": SEEN}, [0, 1]),
}


@pytest.mark.parametrize("case", CASES)
def test_small_case(case, backend, dtype):
    method, dictionary, sample, options, expected = CASES[case]
    codes = method(np.array([sample], dtype), dictionary, backend=backend, **options)
    assert (codes.format, codes.dtype) == ("csr", dtype)
    assert_array_equal(codes.indices, np.flatnonzero(expected))
    assert_allclose(codes.toarray()[0], expected, rtol=TOLERANCE[dtype])


@pytest.mark.parametrize("method", METHODS)
def test_zero_sample_has_an_empty_code(method, backend, dtype):
    assert METHODS[method](np.zeros((2, 3), dtype), I3, backend=backend).nnz == 0


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_matches_the_reference(method, positive, masked, backend, dtype, rng):
    dictionary = random_dictionary(19, 11, random_state=rng) * rng.uniform(0.5, 2, (19, 1))
    samples = rng.normal(size=(9, 11)).astype(dtype)
    mask = rng.random(samples.shape) < 0.8 if masked else None
    code = partial(METHODS[method], samples, dictionary, positive=positive, mask=mask)
    codes, expected = code(backend=backend), code(backend="reference")
    assert codes.has_canonical_format
    assert_array_equal(codes.indices, expected.indices)
    assert_close(codes.toarray(), expected.toarray(), TOLERANCE[dtype])


@pytest.mark.parametrize("method", ["omp", "lasso", "lars"])
def test_any_scale(method, backend, dtype, rng):
    samples, dictionary = rng.normal(size=(4, 6)).astype(dtype), rng.normal(size=(9, 6))
    huge = 2.0 ** (80 if dtype is np.float32 else 600)  # Its square overflows.

    def code(y, d):
        options = {"alpha": 0.3 * y * d} if method == "lasso" else {}
        codes = METHODS[method](samples * dtype(y), dictionary * d, backend=backend, **options)
        return codes.toarray().astype(np.float64) * d / y

    for scales in [(huge, 1), (1 / huge, 1), (1, huge), (1, 1 / huge)]:
        assert_close(code(*scales), code(1, 1), TOLERANCE[dtype])


def test_omp_picks_the_atoms_of_scikit_learn(backend, dtype, rng):
    samples, dictionary = rng.normal(size=(20, 16)), random_dictionary(40, 16, random_state=rng)
    for ours, theirs in [({"n_nonzero": 6}, {"n_nonzero_coefs": 6}), ({"tol": 2.0}, {"tol": 2.0})]:
        codes = omp(samples.astype(dtype), dictionary, backend=backend, **ours).toarray()
        expected = orthogonal_mp(dictionary.T, samples.T, **theirs).T
        assert_array_equal(codes != 0, expected != 0)
        assert_close(codes, expected, TOLERANCE[dtype])


@pytest.mark.parametrize("masked", [False, True])
def test_order_recursive_omp_leaves_the_least_residual_at_each_step(masked, backend, dtype, rng):
    samples, atoms = rng.normal(size=(4, 10)).astype(dtype), 1 + rng.normal(size=(20, 10))
    mask = rng.random(samples.shape) < (0.9 if masked else 1)
    options = {"mask": mask if masked else None, "backend": backend}
    codes = omp(samples, atoms, 4, order_recursive=True, **options).toarray()
    assert_array_equal((codes != 0).sum(axis=1), 4)
    for y, seen, code in zip(samples, mask, codes, strict=True):
        chosen = []
        for _ in range(4):
            rest = sorted(set(range(20)) - set(chosen))
            left = [np.linalg.lstsq(atoms[[*chosen, j]].T[seen], y[seen])[1] for j in rest]
            chosen.append(rest[np.argmin(left)])
        assert_close(code[chosen], np.linalg.lstsq(atoms[chosen].T[seen], y[seen])[0], 1e-5)


@pytest.mark.parametrize("positive", [False, True])
def test_lars_ends_on_a_knot_of_scikit_learns_path(positive, backend, rng):
    samples, dictionary = rng.normal(size=(6, 16)), rng.normal(size=(30, 16))
    codes = lars(samples, dictionary, 4, positive=positive, backend=backend).toarray()
    for sample, code in zip(samples, codes, strict=True):
        options = {"method": "lasso", "positive": True} if positive else {"method": "lar"}
        assert_close(code, lars_path(dictionary.T, sample, max_iter=4, **options)[2][:, -1], 1e-10)


def test_lars_sees_a_tie_through_rounding_error(backend, dtype, rng):
    atoms = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    codes = lars(([[2, -2, 2, 2, 0.5, 0]] @ atoms).astype(dtype), atoms, 2, backend=backend)
    assert_close(codes.toarray(), [[1.5, -1.5, 0, 0, 0, 0]], TOLERANCE[dtype])


def awkward_problem(kind, seed, n, h, n_samples=3):
    """Samples and atoms of a kind that troubles coders."""
    rng = np.random.default_rng(seed)
    samples, atoms = rng.normal(size=(n_samples, n)), rng.normal(size=(h, n))
    if kind == "ties":
        samples, atoms = np.round(2 * samples), np.round(atoms)
    elif kind == "repeats":
        atoms = atoms[rng.integers(h // 2 + 1, size=h)] * rng.choice([-1, 0, 1, 1, 2], (h, 1))
    elif kind == "near repeats":
        atoms = atoms[rng.integers(h // 3 + 1, size=h)] + atoms * 10 ** rng.uniform(-9, -1, (h, 1))
    elif kind == "coherent":
        atoms = 1 + atoms * 10 ** rng.uniform(-3, -1)
    elif kind == "smooth":
        atoms = np.exp(-((np.linspace(0, 3, n) - np.linspace(0, 3, h)[:, None]) ** 2))
    elif kind == "low rank":
        atoms = atoms[:, :2] @ rng.normal(size=(min(n, 2), n))
    elif kind == "uneven":
        atoms *= 10 ** rng.uniform(-3, 3, (h, 1))
    return samples, atoms, rng.random(samples.shape) < 0.7


KINDS = ["generic", "ties", "repeats", "near repeats", "coherent", "smooth", "low rank", "uneven"]
PROBLEMS = st.builds(
    awkward_problem,
    st.sampled_from(KINDS),
    st.integers(0, 1000),
    st.integers(1, 12),
    st.integers(1, 24),
)


def correlations(samples, atoms, codes, mask):
    """Each atom's correlation with the residual, and the size of the terms that make it up."""
    mask = np.ones(samples.shape) if mask is None else mask
    norms = np.linalg.norm(atoms, axis=1)
    size = np.linalg.norm(samples, axis=1) + np.abs(codes) @ norms
    return (mask * (samples - codes @ atoms)) @ atoms.T, np.outer(size, norms)


def kkt_excess(samples, atoms, codes, alpha, l2, positive, mask):
    """How far the lasso's optimality conditions are from holding, relative to their terms."""
    slopes, size = correlations(samples, atoms, codes, mask)
    slopes -= l2 * codes
    inactive = (slopes if positive else np.abs(slopes)) - alpha
    excess = np.where(codes != 0, np.abs(slopes - alpha * np.sign(codes)), inactive)
    return np.max(excess / (size + alpha))


@given(PROBLEMS, st.sampled_from([0.01, 0.5, 1]), st.sampled_from([0, 0.1]), *[st.booleans()] * 2)
def test_lasso_meets_the_kkt_conditions(backend, dtype, problem, alpha, l2, positive, masked):
    samples, atoms, mask = problem[0].astype(dtype), problem[1], problem[2] if masked else None
    codes = lasso(samples, atoms, alpha, l2=l2, positive=positive, mask=mask, backend=backend)
    assert not positive or (codes.data > 0).all()
    excess = kkt_excess(samples, atoms, codes.toarray(), alpha, l2, positive, mask)
    assert excess <= TOLERANCE[dtype]


@given(PROBLEMS, st.integers(1, 8), st.booleans(), st.booleans())
def test_omp_leaves_an_orthogonal_residual(backend, dtype, problem, k, positive, masked):
    samples, atoms, mask = problem[0].astype(dtype), problem[1], problem[2] if masked else None
    codes = omp(samples, atoms, k, positive=positive, mask=mask, backend=backend)
    assert np.diff(codes.indptr).max() <= k
    assert not positive or (codes.data > 0).all()
    slopes, size = correlations(samples, atoms, codes.toarray(), mask)
    assert (np.abs(slopes) <= TOLERANCE[dtype] * size)[codes.nonzero()].all()


@pytest.mark.parametrize("method", ["omp", "lasso", "lars", "soft_threshold"])
def test_a_prepared_coder_gives_the_functions_codes(method, backend, rng):
    samples, dictionary = rng.normal(size=(6, 8)), rng.normal(size=(12, 8))
    coder = fastdl.Coder(dictionary, method, backend=backend, **METHODS[method].keywords)
    for dtype in (np.float64, np.float32):
        for mask in (None, rng.random(samples.shape) < 0.8):
            expected = METHODS[method](
                samples.astype(dtype), dictionary, mask=mask, backend=backend
            )
            codes = coder.encode(samples.astype(dtype), mask)
            assert codes.dtype == dtype
            assert_close(codes.toarray(), expected.toarray(), TOLERANCE[dtype])
