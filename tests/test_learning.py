import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

import fastdl
from fastdl import Learner, learn
from fastdl.datasets import fixed_sparsity_codes, random_dictionary
from fastdl.learning import State
from fastdl.metrics import atom_error, recovery_rate

from .support import TOLERANCE, assert_close

TETRAHEDRON = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / np.sqrt(3)


def planted(n_features=20, n_atoms=50, n_nonzero=3, n_samples=10_000, seed=0):
    """float32 samples with noise at 30 dB, and their atoms."""
    rng = np.random.default_rng(seed)
    truth = random_dictionary(n_atoms, n_features, random_state=rng)
    clean = fixed_sparsity_codes(n_samples, n_atoms, n_nonzero, random_state=rng) @ truth
    return rng.normal(clean, clean.std() * 10**-1.5).astype(np.float32), truth


def steps(count, samples, n_atoms, **options):
    """Exactly `count` steps, with no warning."""
    options = {"random_state": 0, "tol": 0} | options
    return learn(samples, n_atoms, callback=lambda step: step["n_iter"] == count, **options)


def assert_same_state(actual, expected):
    for name, value in vars(expected).items():
        np.testing.assert_array_equal(getattr(actual, name), value, err_msg=name, strict=True)


# The contract suite.


def test_dead_atom_is_found(backend, dtype, rng):
    samples = (np.tile(np.eye(3), (20, 1)) * rng.uniform(1, 2, (60, 1))).astype(dtype)
    start = np.eye(3)[[0, 0, 1]]
    result = learn(samples, 3, n_nonzero=1, dict_init=start, backend=backend, random_state=0)
    assert (result.converged, result.stop_reason) == (True, "tol")
    assert result.dictionary.dtype == dtype
    assert atom_error(result.dictionary, np.eye(3)) < TOLERANCE[dtype]
    assert result.history["objective"][-1] < TOLERANCE[dtype] ** 2
    assert result.history["n_reseeded"].sum() == 1


def test_four_atoms_in_three_dimensions(backend):
    samples = fixed_sparsity_codes(24, 4, 1, random_state=0) @ TETRAHEDRON
    start = TETRAHEDRON[[0, 0, 1, 1]]
    result = learn(samples, 4, dict_init=start, backend=backend, random_state=0)
    assert atom_error(result.dictionary, TETRAHEDRON) < 1e-10


def test_start_is_honoured_and_unchanged(backend, rng):
    samples, start = rng.normal(size=(12, 4)), np.asfortranarray(rng.normal(size=(5, 4)))
    kept, unit = start.copy(), start / np.linalg.norm(start, axis=1, keepdims=True)
    result = steps(1, samples, 5, n_nonzero=3, dict_init=start, backend=backend)
    error = np.sum((samples - fastdl.omp(samples, unit, 3, backend="reference") @ unit) ** 2)
    assert result.history["objective"][0] == pytest.approx(error / 2 / 12)
    with pytest.warns(ConvergenceWarning):
        result = learn(samples, 5, dict_init=start, max_iter=0, backend=backend)
    assert_close(result.dictionary, unit, 1e-15)
    np.testing.assert_array_equal(start, kept)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("codes", [{"n_nonzero": 2}, {"alpha": 0.3, "l2": 0.1}], ids=str)
def test_backends_take_the_same_steps(backend, rng, codes, masked):
    samples, start = rng.normal(size=(20, 6)), rng.normal(size=(5, 6))
    options = codes | {"dict_init": start, "mask": rng.random((20, 6)) < 0.8 if masked else None}
    actual, expected = (steps(5, samples, 5, backend=b, **options) for b in (backend, "reference"))
    assert_close(actual.dictionary, expected.dictionary, 1e-10)
    assert_close(actual.history["objective"], expected.history["objective"], 1e-10)


def test_streamed_samples_weigh_the_same(backend, rng):
    """On its own axis a sample leaves the atom in place, and adds its square to the sums."""
    samples = np.eye(2)[np.arange(12) % 2] * rng.uniform(1, 2, (12, 1))
    for forgetting in (0, 12):
        learner = Learner(2, dict_init=np.eye(2), forgetting=forgetting, backend=backend)
        for batch in np.split(samples, [1, 11]):
            learner.partial_fit(batch)
        positions = 4 * 512 + np.repeat([1, 11, 12], [1, 10, 1])
        weights = (positions / positions[-1]) ** forgetting
        assert_close(
            learner.state.curvature[:, 0] / learner.state.scale**2, weights @ samples**2, 1e-14
        )


@pytest.mark.parametrize("medium", ["pickle", "npz"])
def test_stream_resumes_exactly(backend, rng, tmp_path, medium):
    batches, options = rng.normal(size=(6, 5, 4)), {"n_nonzero": 2, "backend": backend}
    straight, paused = (Learner(7, random_state=0, **options) for _ in range(2))
    for index, batch in enumerate(batches):
        if index == 3 and medium == "pickle":
            paused = pickle.loads(pickle.dumps(paused))
        elif index == 3:
            np.savez(tmp_path / "state.npz", **vars(paused.state))
            with np.load(tmp_path / "state.npz") as file:
                paused = Learner(7, state=State(**file), **options)
        assert straight.partial_fit(batch).objective == paused.partial_fit(batch).objective
    assert_same_state(paused.state, straight.state)


@pytest.mark.parametrize(
    ("option", "message"),
    [("alpha", r"alpha=100 is too large; try between 0\.04 and 1$"), ("max_error", "below 2$")],
)
def test_nothing_learned_warns(backend, option, message):
    with pytest.warns(UserWarning, match=message):
        result = steps(4, 2 * np.eye(3), 2, backend=backend, **{option: 100})
    assert_close(np.linalg.norm(result.dictionary, axis=1), [1, 1], 1e-15)


# What it finds.


@pytest.mark.parametrize(
    ("shape", "seed"),
    [((64, 256, 6, 50_000), seed) for seed in range(5)]
    + [((20, 50, 3, 10_000), seed) for seed in range(5)]
    + [((128, 512, 10, 102_400), 0), ((100, 20, 3, 4000), 0)],
    ids=str,
)
def test_every_planted_atom_is_found(shape, seed):
    samples, truth = planted(*shape, seed)
    result = learn(samples, len(truth), n_nonzero=shape[2], random_state=seed)
    assert recovery_rate(result.dictionary, truth) == 1
    assert result.n_iter <= (80 if shape[0] > 20 else 130)


@pytest.mark.parametrize(
    "options",
    [{}, {"alpha": 0.2}, {"alpha": 0.2, "l2": 0.1}, {"max_error": 0.1}]
    + [{"n_nonzero": 3, "batch_size": size} for size in (64, 3000, 10**9)],
    ids=str,
)
def test_every_mode_finds_the_atoms(options):
    samples, truth = planted(32, 64, 3)
    assert recovery_rate(learn(samples, 64, random_state=0, **options).dictionary, truth) == 1


@pytest.mark.parametrize("seed", range(6))
def test_few_features_from_any_start(seed):
    samples = fixed_sparsity_codes(3000 if seed % 2 else 200, 4, 1, random_state=seed) @ TETRAHEDRON
    assert recovery_rate(learn(samples, 4, random_state=seed).dictionary, TETRAHEDRON) == 1


def test_sorted_samples_learn_as_well():
    samples, truth = planted()
    samples = samples[np.argsort(np.abs(samples @ truth.T).argmax(axis=1))]
    assert recovery_rate(learn(samples, 50, n_nonzero=3, random_state=0).dictionary, truth) == 1


def test_stream_of_uneven_batches_finds_the_atoms(rng):
    samples, truth = planted(n_samples=50_000)
    learner = Learner(50, n_nonzero=3, random_state=0)
    for batch in np.split(samples, np.unique([1, *rng.integers(1, len(samples), 200)])):
        learner.partial_fit(batch)
    assert recovery_rate(learner.dictionary, truth) == 1


@pytest.mark.parametrize("codes", [{"n_nonzero": 3}, {"alpha": 0.15}], ids=str)
def test_missing_entries(rng, codes):
    samples, truth = planted(32, 64, 3)
    mask = rng.random(samples.shape) < 0.7
    result = learn(np.where(mask, samples, np.nan), 64, mask=mask, random_state=0, **codes)
    assert recovery_rate(result.dictionary, truth) == 1
    again = learn(np.ma.array(samples, mask=~mask), 64, random_state=0, **codes)
    np.testing.assert_array_equal(again.dictionary, result.dictionary)


@pytest.mark.parametrize("codes", [{"n_nonzero": 3}, {"alpha": 0.1}], ids=str)
def test_non_negative_codes_and_atoms(rng, codes):
    truth = np.maximum(rng.normal(-0.5, size=(40, 32)), 0)
    truth /= np.linalg.norm(truth, axis=1, keepdims=True)
    samples = abs(fixed_sparsity_codes(8000, 40, 3, random_state=rng)) @ truth
    result = learn(samples, 40, positive_codes=True, positive_atoms=True, random_state=0, **codes)
    assert result.dictionary.min() >= 0
    assert recovery_rate(result.dictionary, truth) == 1


def test_positive_codes_keep_opposite_atoms_apart():
    samples = fixed_sparsity_codes(300, 3, 1, random_state=0).toarray()
    atoms = learn(samples, 6, positive_codes=True, random_state=0).dictionary
    assert (np.vstack([atoms.max(axis=0), -atoms.min(axis=0)]) > 0.999).all()


def test_sheared_atom_is_straightened():
    samples, truth = planted(64, 128, 8)
    start = truth.copy()
    start[0] -= 0.9 * truth[1]
    found = [
        recovery_rate(
            steps(6, samples, 128, n_nonzero=8, dict_init=start, reseed=on).dictionary, truth
        )
        for on in (False, True)
    ]
    assert found == [127 / 128, 1]


def test_rare_and_coherent_atoms_are_spared(rng):
    truth = random_dictionary(12, 16, random_state=rng)
    truth[1] = truth[0] + 0.4 * truth[1]
    chosen = rng.choice(12, 5000, p=np.array([10] * 11 + [1]) / 111)
    samples = rng.normal(truth[chosen] * rng.normal(size=(5000, 1)), 0.003)
    result = learn(samples, 12, n_nonzero=1, dict_init=truth, random_state=0)
    assert not result.history["n_reseeded"].any()
    assert recovery_rate(result.dictionary, truth) == 1


@pytest.mark.parametrize("positive", [False, True])
def test_full_batch_lasso_descends_to_a_stationary_point(rng, positive):
    samples = rng.normal(2, size=(200, 8))  # The offset makes every atom's codes correlated.
    options = {"positive_codes": positive, "positive_atoms": positive, "reseed": False}
    result = learn(samples, 5, alpha=0.5, tol=1e-12, random_state=0, **options)
    atoms = result.dictionary
    assert (np.diff(result.history["objective"]) < 1e-12).all()
    codes = fastdl.lasso(samples, atoms, 0.5, positive=positive)
    pull = codes.T @ (samples - codes @ atoms)
    along = pull - np.sum(pull * atoms, axis=1, keepdims=True) * atoms
    assert np.linalg.norm(np.where(atoms == 0, along.clip(0), along)) < 1e-4 * np.linalg.norm(pull)


@settings(max_examples=100)
@given(st.tuples(*[st.integers(1, 12)] * 3), st.tuples(*[st.booleans()] * 4), st.integers(0, 999))
def test_full_batch_lasso_steps_never_raise_the_objective(shape, flags, seed):
    (n_samples, n_features, n_atoms), rng = shape, np.random.default_rng(seed)
    single, masked, positive_codes, positive_atoms = flags
    samples = rng.normal(seed % 3, size=(5 * n_samples, n_features))
    samples[0] = 3
    mask = (rng.random(samples.shape) < 0.7) | (samples == 3) if masked else None
    options = {"positive_codes": positive_codes, "positive_atoms": positive_atoms, "mask": mask}
    start = np.vstack([samples[:1], rng.normal(size=(n_atoms - 1, n_features))])
    samples = samples.astype(np.float32 if single else np.float64)
    result = steps(20, samples, n_atoms, alpha=0.3, dict_init=start, reseed=False, **options)
    objective, tolerance = result.history["objective"], TOLERANCE[samples.dtype.type]
    assert (np.diff(objective) <= tolerance * objective[0]).all()
    assert_close(np.linalg.norm(result.dictionary, axis=1), np.ones(n_atoms), tolerance)
    assert not positive_atoms or result.dictionary.min() >= 0


# How it behaves.


@pytest.mark.parametrize("codes", ["n_nonzero", "alpha"])
def test_any_scale_gives_the_same_atoms(dtype, codes):
    samples, truth = planted()
    extreme = 2.0 ** (np.finfo(dtype).maxexp - 24)

    def atoms(factor):
        options = {codes: 3 if codes == "n_nonzero" else 0.2 * factor}
        return learn(samples.astype(dtype) * factor, 50, random_state=0, **options).dictionary

    for factor in (1 / extreme, extreme):
        np.testing.assert_array_equal(atoms(factor), atoms(1))
    for factor in (1e-6, 1e6):
        assert recovery_rate(atoms(factor), truth) == 1


def test_thread_count_changes_nothing():
    samples, _ = planted(64, 256, 6, 5000)
    one, many = (steps(9, samples, 256, n_jobs=n_jobs) for n_jobs in (1, None))
    assert_same_state(one.state, many.state)


def test_fit_resumes_exactly_and_leaves_the_state_unchanged():
    samples, _ = planted()
    paused = steps(6, samples, 50, n_nonzero=3).state
    kept = paused.moved(np.copy)
    resumed = steps(44, samples, 50, n_nonzero=3, state=paused, random_state=5)
    assert_same_state(resumed.state, steps(50, samples, 50, n_nonzero=3).state)
    assert_same_state(paused, kept)


def test_history_callback_and_progress_bar(capsys):
    samples, _ = planted()
    seen = []
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        result = learn(samples, 50, max_iter=5, callback=seen.append, verbose=True)
    assert caught[0].filename == __file__
    assert (result.converged, result.n_iter) == (False, 5)
    assert [step["objective"] for step in seen] == list(result.history["objective"])
    assert np.isfinite(result.history["change"]).tolist() == [False, False, False, True, False]
    assert_same_state(seen[-1]["state"], result.state)
    assert not np.array_equal(seen[0]["dictionary"], result.dictionary)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("shape", "n_atoms"), [((1, 5), 8), ((3, 1), 2), ((2000, 4), 1), ((9, 4), 30)]
)
@pytest.mark.parametrize("codes", [{"n_nonzero": 10}, {"alpha": 0.01}, {"alpha": 0}], ids=str)
def test_degenerate_shapes_converge(rng, shape, n_atoms, codes):
    result = learn(rng.normal(size=shape), n_atoms, random_state=0, **codes)
    assert_close(np.linalg.norm(result.dictionary, axis=1), np.ones(n_atoms), 1e-14)


def test_zero_samples_and_atoms():
    with pytest.warns(UserWarning, match="the samples are zero"):
        learn(np.zeros((10, 3)), 4)
    samples, truth = planted()
    samples[::2] = 0
    result = learn(samples, 50, n_nonzero=3, dict_init=np.zeros((50, 20)), random_state=0)
    assert recovery_rate(result.dictionary, truth) == 1


def test_stream_that_opens_with_silence_finds_its_scale():
    samples, truth = planted(n_samples=50_000)
    learner = Learner(50, n_nonzero=3, random_state=0)
    for batch in (np.zeros_like(samples[:10]), *np.split(samples * 1e-30, 100)):
        learner.partial_fit(batch)
    assert recovery_rate(learner.dictionary, truth) == 1


def test_many_atoms_need_no_square_table(rng):
    samples = rng.normal(size=(1000, 8)).astype(np.float32)
    steps(4, samples, 50, n_nonzero=2)  # Compile.
    tracemalloc.start()
    steps(4, samples, 12_000, n_nonzero=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000**2


@pytest.mark.parametrize(
    "options",
    [
        *({name: 0} for name in ("n_atoms", "n_nonzero", "batch_size")),
        *({name: value} for name in ("alpha", "tol", "max_error") for value in (-1, np.nan)),
        {"n_atoms": 10**12},
        {"forgetting": -1},
        {"max_iter": -1},
        {"l2": 1},
        {"alpha": 1, "n_nonzero": 2},
        {"positive_atoms": "yes"},
        {"dict_init": np.eye(3)},
        {"dict_init": np.eye(2)},
        {"mask": np.ones((2, 2), bool)},
        {"state": {}},
        {"n_nonzeros": 2},
    ],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        learn(np.eye(3), **{"n_atoms": 2} | options)


def test_failed_batch_leaves_the_stream_as_it_was(rng):
    learner, samples = Learner(3), rng.normal(size=(9, 4)).astype(np.float32)
    assert not hasattr(learner, "dictionary")
    learner.partial_fit(samples)
    kept = learner.state.moved(np.copy)
    for batch, message in ((samples[:, :3], "3 features"), (samples * 1e30, "too large")):
        with pytest.raises(ValueError, match=message):
            learner.partial_fit(batch)
    assert_same_state(learner.state, kept)


def test_full_batch_stops_at_the_same_step_when_resumed_or_rescaled():
    samples = np.random.default_rng(0).laplace(size=(300, 6))
    states = []
    options = {"n_nonzero": 2, "random_state": 0, "tol": 1e-4}
    straight = learn(samples, 12, callback=lambda step: states.append(step["state"]), **options)
    assert straight.n_iter > straight.state.warm_up + 8  # The first step at which it may stop.
    assert_same_state(learn(samples, 12, state=states[-3], **options).state, straight.state)
    for scale in (2.0**-600, 2.0**600):  # The objective itself underflows, or overflows.
        assert learn(scale * samples, 12, **options).n_iter == straight.n_iter
    assert learn(3 * samples, 12, state=straight.state, **options).n_iter > 4


def test_a_tiny_alpha_does_not_stop_at_the_start():
    truth = random_dictionary(50, 20, random_state=0)
    samples = fixed_sparsity_codes(10_000, 50, 3, random_state=1) @ truth
    result = learn(samples, 50, alpha=0.002, random_state=0)
    assert result.converged
    assert recovery_rate(result.dictionary, truth) >= 0.95


def test_samples_that_are_mostly_zero(rng):
    weights = np.zeros((100_000, 1))
    weights[:40] = rng.uniform(1, 2, (40, 1))
    samples = weights * np.tile(TETRAHEDRON, (25_000, 1))
    result = learn(samples, 4, n_nonzero=1, random_state=0)
    assert atom_error(result.dictionary, TETRAHEDRON) < 1e-3


def test_float32_learns_as_float64_under_a_tiny_alpha_on_nearly_parallel_atoms(rng):
    truth = random_dictionary(12, 20, random_state=0)
    truth[1::2] = truth[::2] + 1e-3 * truth[1::2]
    samples = rng.normal(fixed_sparsity_codes(600, 12, 3, random_state=1) @ truth, 1e-4)
    single, double = (
        steps(12, samples.astype(np.float32).astype(dtype), 12, alpha=1e-6, dict_init=truth)
        for dtype in (np.float32, np.float64)
    )
    assert_close(single.history["objective"] / double.history["objective"], np.ones(12), 2e-3)


@pytest.mark.parametrize("batch_size", [None, 100, 10**9])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_pause_by_max_iter_changes_nothing(batch_size):
    samples, _ = planted(n_samples=2000)
    options = {"n_nonzero": 5, "batch_size": batch_size}
    early = learn(samples, 50, max_iter=3, random_state=0, **options)
    resumed = learn(samples, 50, max_iter=3, state=early.state, **options)
    straight = learn(samples, 50, max_iter=6, random_state=0, **options)
    assert np.array_equal(resumed.dictionary, straight.dictionary)


@pytest.mark.parametrize(
    ("n_atoms", "n_nonzero", "batches"), [(6, 2, 4), (9, 2, 8), (6, 3, 36), (12, 2, 36)]
)
def test_only_an_easy_problem_has_a_short_warm_up(n_atoms, n_nonzero, batches):
    samples, _ = planted(n_samples=2000)
    result = learn(samples, n_atoms, n_nonzero=n_nonzero, callback=lambda _: True)
    assert result.state.warm_up == batches


def test_full_batch_leaves_a_warm_up_that_has_stalled():
    samples, truth = planted(64, 6, 2, 200)
    result = learn(samples, 6, n_nonzero=2, random_state=0)
    assert recovery_rate(result.dictionary, truth) == 1
    assert result.n_iter <= 28


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("codes", [{"n_nonzero": 3}, {"alpha": 0.2}], ids=str)
@pytest.mark.parametrize(("count", "size"), [(3, 400), (30, 30)])
def test_a_few_huge_samples_are_no_convergence(rng, codes, masked, count, size):
    samples, _ = planted(n_samples=3000)
    samples[:count] = rng.normal(0, size, (count, 20))
    mask = rng.random(samples.shape) < 0.95 if masked else None
    with pytest.warns(ConvergenceWarning, match="remove or normalise") as caught:
        result = learn(samples, 50, mask=mask, random_state=0, **codes)
    assert (result.converged, result.stop_reason) == (False, "outliers")
    assert caught[0].filename == __file__


def test_one_large_sample_is_no_cause_for_alarm():
    samples, _ = planted(n_samples=3000)
    samples[0] *= 100
    assert learn(samples, 50, n_nonzero=3, random_state=0).converged


@pytest.mark.parametrize(
    "options", [{"n_nonzero": 1}, {"n_nonzero": 2, "positive_atoms": True}], ids=str
)
def test_atoms_that_must_lie_along_an_offset_are_no_cause_for_alarm(options):
    samples, _ = planted(n_samples=3000)
    assert learn(samples + 30, 8, random_state=0, **options).converged


def test_many_large_samples_among_faint_noise_are_no_outliers(rng):
    samples = rng.normal(0, 0.001, (20_000, 3))
    samples[:400] += fixed_sparsity_codes(400, 4, 1, random_state=0) @ TETRAHEDRON
    result = learn(samples, 4, n_nonzero=1, random_state=0)
    assert (result.converged, recovery_rate(result.dictionary, TETRAHEDRON)) == (True, 1)


def test_a_large_offset_gets_one_omp_atom_and_is_no_convergence_for_the_lasso():
    samples, truth = planted(32, 64, 3)
    atoms = learn(samples + 30, 65, n_nonzero=4, random_state=0).dictionary
    # Beside the offset's atom, what the others have of its direction makes no difference.
    assert recovery_rate(*(x - x.mean(axis=1, keepdims=True) for x in (atoms, truth))) == 1
    with pytest.warns(ConvergenceWarning, match="subtract it"):
        result = learn(samples + 30, 65, alpha=0.2, random_state=0)
    assert (result.converged, result.stop_reason) == (False, "offset")
