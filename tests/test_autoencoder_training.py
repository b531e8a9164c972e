"""Training, the paper's descent, its data and theorems, and the examples."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from examples import autoencoder_digits, autoencoder_scaling, autoencoder_tables
from fastdl import autoencoder, datasets, metrics, reference
from fastdl._backends import Binding
from fastdl.autoencoder import full_batch_descent, train
from fastdl.solvers import autoencoder as solver
from fastdl.solvers import reseeding

from .support import assert_close


def planted(n=40, h=48, k=2, seed=0):
    truth = datasets.random_dictionary(h, n, random_state=seed)
    codes = datasets.fixed_sparsity_codes(80 * h, h, k, random_state=seed + 100)
    return codes @ truth, truth, codes


def stop(state):
    return True


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", [(64, 128, 3), (100, 256, 4)], ids=str)
def test_blind_training_finds_the_atoms(shape, seed):
    samples, truth, _ = planted(*shape, seed)
    result = train(samples.astype(np.float32), len(truth), random_state=seed + 200)
    assert (result.converged, result.dictionary.dtype) == (True, np.float32)
    assert metrics.recovery_rate(result.dictionary, truth) >= 0.99


@pytest.mark.parametrize("factor", [1e-30, 1e-6, 1e6, 1e30])
def test_scale_does_not_matter(factor):
    samples, _, _ = planted()
    plain, scaled = (train(np.float32(y), 48, random_state=1) for y in (samples, factor * samples))
    assert metrics.recovery_rate(scaled.dictionary, plain.dictionary, 0.999) == 1


@pytest.mark.parametrize("options", [{}, {"mirrored": False}, {"optimizer": "rmsprop"}], ids=str)
def test_positive_codes(options):
    _, truth, codes = planted()
    result = train(abs(codes) @ truth, 48, **options, random_state=1)
    assert metrics.recovery_rate(result.dictionary, truth) == 1


def test_known_supports_put_each_atom_in_its_row():
    samples, truth, codes = planted()
    found = train(samples, 48, supports=codes, random_state=1).dictionary
    assert np.abs(np.einsum("ij,ij->i", found, truth)).min() > 0.99


@pytest.mark.parametrize("init", [None, np.ones((4, 3))], ids=["random", "duplicates"])
def test_four_atoms_in_three_dimensions(init, rng):
    truth = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    samples = truth[rng.integers(4, size=200)] * rng.normal(size=(200, 1))
    assert (
        metrics.recovery_rate(train(samples, 4, init=init, random_state=0).dictionary, truth) == 1
    )


def test_a_round_matches_the_reference(backend, rng):
    samples = rng.normal(size=(6, 3))
    found, expected = (
        train(samples, 4, learning_rate=0.05, callback=stop, random_state=1, backend=name)
        for name in (backend, "reference")
    )
    assert (found.n_iter, found.stop_reason) == (1, "callback")
    assert_close(found.dictionary, expected.dictionary, 1e-6)


def test_a_saved_state_resumes_exactly(tmp_path):
    samples, _, _ = planted()
    binding = Binding(samples, None, None)
    problem, passes = (
        solver.Problem(48, "adam", 0.3, 0.4, True, False, True),
        binding.passes("autoencoder"),
    )
    state = train(samples, 48, callback=stop, random_state=0).state
    np.savez(tmp_path / "state.npz", **vars(state))
    with np.load(tmp_path / "state.npz") as file:
        restored = solver.State(**file)
    for each in (state, restored):
        for rows in np.arange(len(samples)).reshape(30, -1):
            solver.step(binding.backend, passes, rows, problem, each, 128)
    assert state.n_rounds == 2
    np.testing.assert_array_equal(state.weights, restored.weights)


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert train(planted()[0], 48, max_iter=1).history["error"].shape == (1,)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "sgd"},
        {"learning_rate": 0},
        {"relative_bias": 1},
        {"batch_size": 0},
        {"init": np.ones((3, 3))},
        {"init": np.zeros((2, 3))},
        {"supports": [[2], [0], [1]]},
        {"samples": np.zeros((3, 3))},
    ],
)
def test_bad_arguments_are_refused_by_name(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        train(**{"samples": np.eye(3), "n_atoms": 2} | options)


def test_reseeding_picks_stale_atoms_and_distinct_directions():
    atoms, usage = np.eye(3)[[0, 1, 0, 2]] * [[1], [1], [-1], [1]], np.array([9, 10, 11, 0])
    assert reseeding.stale_atoms(reference, atoms, usage, signed=True).tolist() == [3, 0]
    assert reseeding.stale_atoms(reference, atoms, usage, signed=False).tolist() == [3]
    residuals = np.array([[0, 1.0], [3, 0], [-2, 0], [0, 0]])
    assert reseeding.new_directions(reference, residuals, 3, signed=True).tolist() == [
        [1, 0],
        [0, 1],
    ]


def test_descent_shrinks_a_long_first_step_and_reaches_a_zero(backend):
    result = full_batch_descent([[1.0]], [[1.1]], [[0]], backend=backend)
    assert (result.stop_reason, result.history["step"][0]) == ("gradient", pytest.approx(0.3))
    assert_close(result.weights, [[1]], 1e-8)


def test_a_diverging_descent_says_so_and_stays_finite():
    with pytest.warns(ConvergenceWarning, match="diverged"):
        result = full_batch_descent([[1.0]], [[1.1]], [[0]], step=2.7)
    assert np.isfinite(result.weights).all()


def test_the_hidden_layer_recovers_positive_supports_only():
    truth = datasets.incoherent_dictionary(40, 30, 0.12, random_state=0)
    codes = datasets.fixed_sparsity_codes(99, 40, 2, mean=1, std=0.1, random_state=1)

    def rate(sign, **options):
        samples = sign * codes @ truth
        return autoencoder.support_recovery_rate(truth, samples, codes, bias=0.45, **options)

    assert (rate(1), rate(-1), rate(-1, mirrored=True)) == (1, 0, 1)


@pytest.mark.parametrize(("h", "n", "target"), [(200, 50, 0.2), (4, 3, 0.34), (5, 8, 0), (1, 1, 0)])
def test_a_target_coherence_is_met(h, n, target):
    atoms = datasets.incoherent_dictionary(h, n, target, random_state=0)
    assert_close(np.linalg.norm(atoms, axis=1), np.ones(h), 1e-12)
    assert 0.9 * target <= metrics.coherence(atoms) <= target + 1e-12


def test_an_impossible_coherence_is_refused():
    with pytest.raises(ValueError, match="Welch"):
        datasets.incoherent_dictionary(4, 3, 0.3)
    with pytest.raises(RuntimeError, match="not reached"):
        datasets.incoherent_dictionary(6, 2, 0.7, random_state=0)


def test_tables_example(tmp_path):
    gaps = autoencoder_tables.main(tmp_path, sizes=[256], powers=[0.2], n_runs=1)
    assert max(gaps[1], gaps[3], gaps[2] / 3) < 1


def test_a_cell_that_depends_on_when_the_step_shrinks(monkeypatch):
    monkeypatch.setattr(autoencoder_tables, "trained", lambda problem: None)
    tables, _ = autoencoder_tables.cell(512, 0.3, n_runs=1)
    assert tables[2][0] == pytest.approx(autoencoder_tables.published(2, 512, 0.3), abs=3)


def test_scaling_example(tmp_path):
    ratio, action = autoencoder_scaling.main(tmp_path, sizes=(48, 256))
    assert ratio[1] < ratio[0]
    assert action[1] < action[0]


def test_digits_example(tmp_path):
    assert max(autoencoder_digits.main(tmp_path, n_atoms=64)) < 0.25
