import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastdl.datasets import bernoulli_gaussian_codes, fixed_sparsity_codes, random_dictionary


@given(
    st.integers(2, 20), st.integers(2, 20), st.sampled_from([1, 5, 1e3, 1e8]), st.integers(0, 99)
)
def test_a_dictionary_has_unit_atoms_and_the_chosen_condition(n_atoms, n, condition, seed):
    dictionary = random_dictionary(n_atoms, n, condition=condition, random_state=seed)
    assert dictionary.shape == (n_atoms, n)
    np.testing.assert_allclose(np.linalg.norm(dictionary, axis=1), 1)
    assert np.linalg.cond(dictionary) == pytest.approx(condition, rel=1e-6)


def test_bernoulli_gaussian_codes():
    codes = bernoulli_gaussian_codes(20_000, 5, 0.2, random_state=0)
    np.testing.assert_allclose((codes.toarray() != 0).mean(axis=0), 0.2, atol=0.01)
    np.testing.assert_allclose([codes.data.mean(), codes.data.std()], [0, 1], atol=0.02)


def test_fixed_sparsity_supports_are_uniform():
    codes = fixed_sparsity_codes(20_000, 5, 3, mean=2, std=0.1, random_state=0)
    supports, counts = np.unique(codes.toarray() != 0, axis=0, return_counts=True)
    np.testing.assert_array_equal(supports.sum(axis=1), [3] * 10)
    np.testing.assert_allclose(counts, 2000, rtol=0.07)
    np.testing.assert_allclose([codes.data.mean(), codes.data.std()], [2, 0.1], atol=0.002)


@pytest.mark.parametrize("seed", [int, np.random.default_rng, np.random.RandomState])
def test_every_kind_of_seed_repeats(seed):
    first, again, other = (random_dictionary(3, random_state=seed(value)) for value in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: random_dictionary(0), "n_atoms"),
        (lambda: random_dictionary(3, condition=0.5), "condition"),
        (lambda: random_dictionary(1, condition=2), "condition"),
        (lambda: bernoulli_gaussian_codes(5, 3, 1.5), "theta"),
        (lambda: fixed_sparsity_codes(5, 3, 4), "n_nonzero"),
    ],
)
def test_bad_arguments_are_named(call, name):
    with pytest.raises(ValueError, match=name):
        call()
