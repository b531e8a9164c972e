import numpy as np
import pytest

from fastdl import metrics
from fastdl.datasets import random_dictionary


def test_matching_undoes_order_sign_and_length(rng):
    truth, order = random_dictionary(9, 4, random_state=rng), rng.permutation(9)
    factors = rng.choice([-1e-200, -2, 3, 1e200], 9)
    match = metrics.match_atoms((truth * factors[:, None])[order], truth)
    np.testing.assert_array_equal(order[match.index], np.arange(9))
    np.testing.assert_array_equal(match.sign, np.sign(factors))
    assert match.error.max() < 1e-15


def test_a_tiny_error_is_resolved():
    assert metrics.atom_error([[1, 1e-12]], [[1, 0]]) == pytest.approx(1e-12, abs=0)


@pytest.mark.parametrize("learned", [[[1, 0]], [[1, 0], [0, 1]], [[1, 0], [0, 0]]])
def test_one_atom_cannot_stand_for_two(learned):
    assert metrics.recovery_rate(learned, [[1, 0], [1, 0.01]]) == 0.5


def test_coherence_across_blocks(rng):
    atoms = random_dictionary(2500, 30, random_state=rng)
    expected = np.abs(atoms @ atoms.T - np.eye(2500)).max()
    assert metrics.coherence(3 * atoms) == pytest.approx(expected)
    assert metrics.coherence([[1, 2]]) == 0


def test_mismatched_features_are_refused():
    with pytest.raises(ValueError, match="2 features, but truth 3"):
        metrics.atom_error(np.eye(2), np.eye(3))
