"""What the coding functions accept, and what they refuse."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import fastdl
from tests.support import FORMS


@pytest.fixture
def problem(rng):
    return rng.integers(256, size=(5, 6)).astype(float), rng.integers(256, size=(9, 6)).astype(
        float
    )


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_mask(form, problem, rng, tmp_path):
    mask = rng.random((5, 6)) < 0.7
    codes = fastdl.omp(*problem, 2, mask=FORMS[form](mask.astype(float), tmp_path))
    assert_array_equal(codes.toarray(), fastdl.omp(*problem, 2, mask=mask).toarray())


def test_a_masked_array_brings_its_own_mask(problem, rng):
    samples, dictionary = problem
    for mask in (rng.random((5, 6)) < 0.7, None):
        masked = np.ma.array(samples) if mask is None else np.ma.array(samples, mask=~mask)
        expected = fastdl.omp(samples, dictionary, 2, mask=mask)
        assert_array_equal(fastdl.omp(masked, dictionary, 2).toarray(), expected.toarray())
    with pytest.raises(TypeError, match="masked array, so mask"):
        fastdl.omp(masked, dictionary, 2, mask=np.ones(6, bool))


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("omp", {"n_nonzero": 0}, "n_nonzero must be at least 1"),
        ("lars", {"n_nonzero": 2.5}, "n_nonzero must be an integer"),
        ("omp", {"tol": -1}, "tol must be at least 0"),
        ("omp", {"tol": np.nan}, "tol must be finite"),
        ("omp", {"positive": "no"}, "positive must be True or False"),
        ("omp", {"positive": True, "order_recursive": True}, "cannot be combined"),
        ("lasso", {"alpha": -1}, "alpha must be at least 0"),
        ("lasso", {"alpha": None}, "alpha must be a real number"),
        ("lasso", {"alpha": 1, "l2": np.inf}, "l2 must be finite"),
        ("soft_threshold", {"alpha": np.nan}, "alpha must be finite"),
        ("omp", {"backend": "gpu"}, "backend must be one of"),
    ],
)
def test_bad_options(method, options, message, problem):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(fastdl, method)(*problem, **options)
    with pytest.raises((ValueError, TypeError), match=message):
        fastdl.Coder(problem[1], method, **options)


def test_codes_are_what_scipys_constructor_makes(problem):
    codes = fastdl.omp(*problem, 2)
    expected = csr_array((codes.data, codes.indices, codes.indptr), (5, 9))
    assert repr(sorted(vars(codes).items())) == repr(sorted(vars(expected).items()))
    codes.check_format()


def test_bad_masks(problem):
    samples, dictionary = problem
    with pytest.raises(ValueError, match=r"mask has shape \(6, 5\)"):
        fastdl.omp(samples, dictionary, mask=np.ones((6, 5), bool))
    with pytest.raises(ValueError, match="mask must hold only"):
        fastdl.omp(samples, dictionary, mask=np.full((5, 6), 0.5))
    samples[4, 1] = np.nan
    with pytest.raises(ValueError, match="samples, where observed, contains NaN"):
        fastdl.omp(samples, dictionary, mask=np.arange(6) > 0)


def test_too_many_atoms(problem, monkeypatch):
    monkeypatch.setattr(fastdl.coding, "MAX_ATOMS", 8)
    with pytest.raises(ValueError, match="9 atoms, but the limit is 8"):
        fastdl.omp(*problem)


def test_a_coder_checks_every_call(problem):
    samples, dictionary = problem
    with pytest.raises(TypeError, match="but not alpha"):
        fastdl.Coder(dictionary, "omp", alpha=1)
    coder = fastdl.Coder(dictionary)
    coder.encode(samples)
    with pytest.raises(ValueError, match="samples has 5 features"):
        coder.encode(samples[:, :5])


def test_a_coder_owns_its_dictionary_and_pickles(problem):
    samples, dictionary = problem
    expected = fastdl.Coder(dictionary, n_nonzero=2).encode(samples).toarray()
    coder = fastdl.Coder(dictionary, n_nonzero=2)
    dictionary[:] = 0
    assert_array_equal(coder.encode(samples).toarray(), expected)
    assert_array_equal(pickle.loads(pickle.dumps(coder)).encode(samples).toarray(), expected)
