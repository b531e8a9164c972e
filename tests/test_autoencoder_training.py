"""Training, the paper's descent, its data and theorems, and the examples."""

from functools import partial

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from examples import autoencoder_digits, autoencoder_scaling, autoencoder_tables
from fastdl import autoencoder, datasets, metrics, reference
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


@pytest.mark.parametrize("known", [False, True], ids=["blind", "supports"])
def test_stopping_and_resuming_equals_one_run(known, dtype, tmp_path):
    samples, truth, codes = planted()
    run = partial(train, samples.astype(dtype), 48, supports=codes if known else None)
    seen, start = [], {"init": truth[np.arange(48) % 36], "random_state": 0}
    whole = run(**start, callback=lambda info: seen.append(info["state"]))
    np.savez(tmp_path / "state.npz", **vars(run(**start, callback=stop).state))
    with np.load(tmp_path / "state.npz") as file:
        restored = solver.State(**file)
    for state in (restored, seen[14], seen[14]):  # Resuming leaves a state as it was.
        rest = run(state=state)
        np.testing.assert_array_equal(rest.dictionary, whole.dictionary)
        np.testing.assert_array_equal(
            rest.history["error"], whole.history["error"][state.n_rounds :]
        )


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


@pytest.mark.parametrize("seed", range(5))
def test_rounding_error_buys_no_trade(seed):
    gains = np.random.default_rng(seed).random((6, 40), np.float32)
    atoms, _ = reseeding.trades(reference, np.full(6, 1e-11), gains)
    assert atoms.tolist() == [0]  # The first candidate serves every residual.


def test_trades_spare_a_rare_atom_and_count_each_residual_once():
    atoms, energy = np.eye(4)[[0, 1, 0]] * [[1], [1], [-1]], np.array([50.0, 9, 60])
    residuals = np.eye(4)[[2, 2, 3, 3]] * [[4], [-4], [2], [2]]

    def trades(signed, shrink=0):
        costs = reseeding.removal_costs(np, atoms, energy, signed=signed)
        gains = reseeding.gains(np, np.sign(residuals), residuals, shrink, signed=signed)
        return [part.tolist() for part in reseeding.trades(reference, costs, gains)]

    assert trades(signed=True) == [[0], [0]]
    assert trades(signed=False) == trades(signed=True, shrink=4) == [[], []]


@pytest.mark.parametrize("batch_size", [None, 32])
def test_reseeding_frees_duplicates(batch_size):
    samples, truth, _ = planted()
    options = {"init": truth[np.arange(48) % 36], "batch_size": batch_size, "random_state": 0}
    assert metrics.recovery_rate(train(samples, 48, **options).dictionary, truth) == 1
    assert metrics.recovery_rate(train(samples, 48, reseed=False, **options).dictionary, truth) < 1


def test_reseeding_spares_rare_atoms(rng):
    truth, shape = datasets.random_dictionary(128, 64, random_state=0), (10_240, 128)
    ranks = np.argsort(np.linspace(0, np.log(30), 128) - rng.gumbel(size=shape)).argsort()
    found = train(np.float32((ranks < 3) * rng.normal(size=shape) @ truth), 128, random_state=1)
    assert metrics.recovery_rate(found.dictionary, truth, 0.95) > 0.9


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
