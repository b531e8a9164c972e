"""Complete recovery, against planted dictionaries and on real patches."""

import numpy as np
import pytest
from scipy.fft import dctn
from sklearn.datasets import load_breast_cancer, load_digits, load_sample_image, load_wine
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from fastdl.datasets import bernoulli_gaussian_codes, fixed_sparsity_codes, random_dictionary
from fastdl.image import extract_patches
from fastdl.metrics import atom_error, match_atoms
from fastdl.solvers.recovery import snapping
from fastdl.solvers.recovery.whitening import Whitened
from fastdl.sphere import recover
from tests.support import assert_close


def planted(n, theta=0.3, per_feature=1000, condition=5, seed=0):
    rng = np.random.default_rng(seed)
    truth = random_dictionary(n, condition=condition, random_state=rng)
    return bernoulli_gaussian_codes(per_feature * n, n, theta, random_state=rng) @ truth, truth


def discrete(values, n, theta, seed):
    rng = np.random.default_rng(seed)
    truth = random_dictionary(n, condition=5, random_state=rng)
    return (rng.choice(values, (300 * n, n)) * (rng.random((300 * n, n)) < theta)) @ truth, truth


@pytest.fixture
def no_snapping(monkeypatch):
    monkeypatch.setattr(snapping, "MAX_RANK", 0)


@pytest.fixture(params=["snapping", "no_snapping"])
def either_way(request):
    if request.param == "no_snapping":
        request.getfixturevalue(request.param)


@pytest.mark.parametrize("method", ["simultaneous", "sequential"])
@pytest.mark.parametrize("orthogonal", [False, True])
def test_recovers_a_planted_dictionary(orthogonal, method, dtype, backend):
    samples, truth = planted(3, per_feature=100, condition=1 if orthogonal else 3)
    result = recover(
        samples.astype(dtype), orthogonal=orthogonal, method=method, random_state=0, backend=backend
    )
    assert (result.converged, result.stop_reason, result.rank) == (True, "exact", 3)
    assert result.dictionary.dtype == dtype
    assert atom_error(result.dictionary, truth) < 100 * np.finfo(dtype).eps


def test_an_outlier_is_shortened(dtype, backend):
    samples, truth = planted(3, per_feature=100)
    samples[0] = 1e6
    result = recover(samples.astype(dtype), random_state=0, backend=backend)
    assert atom_error(result.dictionary, truth) < 100 * np.finfo(dtype).eps


@pytest.mark.parametrize("theta", [0.03, 0.2, 0.5])
@pytest.mark.parametrize(("n", "n_seeds"), [(10, 20), (30, 3), (100, 1)])
def test_every_atom_in_few_steps(n, n_seeds, theta):
    for seed in range(n_seeds):
        samples, truth = planted(n, theta, seed=seed)
        result = recover(samples, random_state=seed)
        assert atom_error(result.dictionary, truth) < 1e-10
        assert result.exact.all()
        assert result.n_iter <= 60


@pytest.mark.parametrize("theta", [0.03, 0.3])
@pytest.mark.parametrize("condition", [30, 300, 1e3, 1e4, 1e7])
def test_ill_conditioned(condition, theta, either_way):
    for seed in range(10):
        samples, truth = planted(10, theta, condition=condition, seed=seed)
        assert atom_error(recover(samples, random_state=seed).dictionary, truth) < 1e-8


def test_the_descent_on_each_backend(backend, no_snapping):
    samples, truth = planted(3, per_feature=100, condition=3)
    assert atom_error(recover(samples, random_state=0, backend=backend).dictionary, truth) < 1e-13


def test_exact_data_snaps_in_few_steps():
    results = [recover(planted(10, per_feature=200, seed=i)[0], random_state=i) for i in range(10)]
    assert sum("descent" in each.history["stage"] for each in results) <= 1
    assert np.median([each.n_iter for each in results]) <= 12


def test_a_start_that_mixes_two_codes_is_not_taken_for_a_row(monkeypatch):
    """Such a row is exactly zero on half the samples."""
    samples, truth = planted(6)

    def start(data, rng, report):
        rows = np.linalg.inv(truth).T @ data.atoms.T
        rows[0] += 0.5 * rows[1]
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    monkeypatch.setattr("fastdl.solvers.recovery.fourth_moment_start", start)
    result = recover(samples, random_state=0)
    assert "descent" in result.history["stage"]
    assert atom_error(result.dictionary, truth) < 1e-10


def test_few_samples():
    samples, truth = planted(20, 0.2, per_feature=15)
    assert atom_error(recover(samples, random_state=0).dictionary, truth) < 1e-10


CODES = {
    "non-negative": lambda codes, rng: np.abs(codes),
    "binary": lambda codes, rng: 1.0 * (codes != 0),
    "heavy-tailed": lambda codes, rng: codes * rng.lognormal(0, 1.5, (len(codes), 1)),
    "uneven atoms": lambda codes, rng: codes * np.geomspace(1, 1e-4, 12),
    "sorted": lambda codes, rng: codes[np.argsort(np.abs(codes[:, 0]))],
    "one nonzero": lambda codes, rng: fixed_sparsity_codes(*codes.shape, 1, random_state=rng),
}


@pytest.mark.parametrize("kind", CODES)
def test_other_kinds_of_code(kind, rng, either_way):
    truth = random_dictionary(12, condition=5, random_state=rng)
    codes = CODES[kind](bernoulli_gaussian_codes(24_000, 12, 0.25, random_state=rng).toarray(), rng)
    assert atom_error(recover(codes @ truth, random_state=0).dictionary, truth) < 1e-10


@pytest.mark.parametrize("method", ["simultaneous", "sequential"])
def test_beats_fastica_under_noise(method, rng):
    samples, truth = planted(20)
    samples += 0.01 * rng.standard_normal(samples.shape)
    result = recover(samples, method=method, random_state=0)
    assert (result.stop_reason, result.exact.any()) == ("minimum", False)
    peer = FastICA(random_state=0).fit(samples).mixing_.T
    assert atom_error(result.dictionary, truth) < atom_error(peer, truth) / 5


@pytest.mark.parametrize("noise", [1e-12, 1e-8, 1e-4, 1e-3])
def test_the_error_follows_the_noise(noise, rng, either_way):
    samples, truth = planted(10)
    result = recover(samples + noise * rng.standard_normal(samples.shape), random_state=0)
    assert atom_error(result.dictionary, truth) < noise / 2


def test_rows_that_the_descent_misses_are_repaired(monkeypatch, no_snapping):
    def descend_and_spoil_two_rows(descent, stages, monitor):
        descent.narrow(stages[-1])
        descent.rows[:2] = [[0.6, 0.8], [0.8, -0.6]] @ descent.rows[:2]
        descent.sharp[:2] = False
        return True

    monkeypatch.setattr("fastdl.solvers.recovery._descend", descend_and_spoil_two_rows)
    samples, truth = planted(8)
    result = recover(samples, random_state=0)
    assert list(result.history["stage"]).count("deflation") == 2
    assert atom_error(result.dictionary, truth) < 1e-10


def test_a_dense_code_leaves_the_other_filters_exact(rng):
    samples, truth = planted(8)
    result = recover(samples + rng.standard_normal((8000, 1)) * truth[0], random_state=0)
    assert (result.stop_reason, result.exact.sum()) == ("minimum", 7)
    assert atom_error(result.filters[result.exact], np.linalg.inv(truth).T[1:]) < 1e-10


@pytest.mark.parametrize("scale", [1e-200, 1e-6, 1e6, 1e200, np.geomspace(1e-6, 1e6, 6)])
def test_any_scale(scale, either_way):
    samples, truth = planted(6)
    result = recover(samples * scale, random_state=0)
    assert atom_error(result.dictionary / (scale / np.max(scale)), truth) < 1e-10


@pytest.mark.parametrize(
    "widen",
    [
        lambda a: np.column_stack([a, 0 * a[:, 0]]),
        lambda a: np.column_stack([a, a[:, 2]]),
        lambda a: np.column_stack([a, -a.sum(axis=1)]),
    ],
    ids=["zero column", "repeated column", "zero mean"],
)
def test_rank_deficiency(widen, dtype, either_way):
    samples, truth = planted(6)
    result = recover(widen(samples).astype(dtype), random_state=0)
    assert (result.rank, result.dictionary.shape) == (6, (6, 7))
    assert atom_error(result.dictionary, widen(truth)) < 1000 * np.finfo(dtype).eps


@pytest.mark.parametrize("size", [30, 1e3, 1e12])
@pytest.mark.parametrize("sparse", [True, False])
def test_a_few_huge_samples_do_not_outweigh_the_rest(size, sparse, rng):
    samples, truth = planted(10)
    samples[:30] = size * (samples[:30] if sparse else rng.standard_normal((30, 10)))
    given = samples.copy()
    result = recover(samples, random_state=0)
    assert result.stop_reason == "exact"
    assert atom_error(result.dictionary, truth) < 1e-10
    np.testing.assert_array_equal(samples, given)


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_a_small_table_in_mixed_units_converges(load):
    samples = load().data
    result = recover(samples, orthogonal=True, random_state=0)
    assert result.converged
    principal = np.linalg.svd(samples, full_matrices=False)[2]
    assert np.abs(samples @ result.dictionary.T).sum() < np.abs(samples @ principal.T).sum()


@pytest.mark.parametrize(("n_distinct", "copies"), [(10, 300), (20, 100), (50, 100)])
def test_copies_of_dense_samples_do_not_pass_for_zeros(n_distinct, copies, rng):
    samples = np.repeat(rng.standard_normal((n_distinct, 8)), copies, axis=0)
    result = recover(samples, random_state=0)
    assert (result.stop_reason, result.exact.any()) == ("minimum", False)
    assert not result.thresholds.any()


@pytest.mark.parametrize("kind", ["sparse", "the atoms", "mostly one sample"])
def test_copies_do_not_hide_true_zeros(kind):
    samples, truth = planted(7, per_feature=40)
    if kind == "mostly one sample":
        samples = np.vstack([samples, np.tile(truth[0], (3000, 1))])
    else:
        samples = np.repeat(samples if kind == "sparse" else truth, 100, axis=0)
    result = recover(samples, random_state=0)
    assert result.stop_reason == "exact"
    assert atom_error(result.dictionary, truth) < 1e-10


def test_rarely_lit_pixels_do_not_slow_the_descent(monkeypatch):
    passes, moments = [], Whitened.moments
    monkeypatch.setattr(Whitened, "moments", lambda *args: passes.append(1) or moments(*args))
    assert recover(load_digits().data[:, :32], random_state=0).converged
    assert len(passes) < 1500


def test_rank_one():
    result = recover(np.outer([1, -2, 3], [3, -4]))
    assert_close(result.dictionary, [[-0.6, 0.8]], 1e-14)


def test_n_atoms_drops_directions_of_pure_noise(rng):
    truth = random_dictionary(5, 12, random_state=rng)
    samples = bernoulli_gaussian_codes(8000, 5, 0.3, random_state=rng) @ truth
    result = recover(samples + 0.01 * rng.standard_normal(samples.shape), n_atoms=5, random_state=0)
    assert atom_error(result.dictionary, truth) < 3e-3


def test_codes_have_the_true_support(dtype, rng, either_way):
    truth = random_dictionary(8, condition=5, random_state=rng)
    codes = bernoulli_gaussian_codes(4000, 8, 0.3, random_state=rng).toarray()
    codes += 0.01 * np.sign(codes)
    samples = (codes @ truth).astype(dtype)
    result = recover(samples[:3000], random_state=0)
    match = match_atoms(result.dictionary, truth)
    found = result.codes(samples)
    assert (found.dtype, found.nnz) == (dtype, np.count_nonzero(codes))
    assert_close(found.toarray()[:, match.index] * match.sign, codes, 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("photograph", ["china.jpg", "flower.jpg"])
def test_real_patches(photograph, rng):
    image = load_sample_image(photograph).mean(axis=2)
    patches = extract_patches(image, max_patches=40_000, remove_mean=True, random_state=rng)
    train, held_out = np.split(rng.permutation(patches), 2)

    basis = recover(train, orthogonal=True, random_state=0).dictionary
    assert_close(basis @ basis.T, np.eye(63), 1e-12)
    cosines = dctn(held_out.reshape(-1, 8, 8), axes=(1, 2), norm="ortho")
    assert np.abs(held_out @ basis.T).sum() < np.abs(cosines).sum()

    general = recover(train, random_state=0)
    assert np.linalg.cond(general.dictionary) < 1000
    assert_close(general.codes(held_out) @ general.dictionary, held_out, 1e-10)


@pytest.mark.parametrize("method", ["simultaneous", "sequential"])
@pytest.mark.parametrize("max_iter", [0, 2, 9])
def test_says_when_it_has_not_converged(max_iter, method, no_snapping):
    samples, _ = planted(8)
    with pytest.warns(ConvergenceWarning, match="recover"):
        result = recover(samples, max_iter=max_iter, method=method, random_state=0)
    assert (result.converged, result.stop_reason, result.n_iter) == (False, "max_iter", max_iter)
    assert_close(result.codes(samples) @ result.dictionary, samples, 1e-2)


def test_the_callback_sees_the_dictionary_and_can_stop(either_way):
    samples, truth = planted(8)
    result = recover(
        samples,
        callback=lambda state: atom_error(state["dictionary"], truth) < 0.01,
        random_state=0,
    )
    assert result.stop_reason == "callback"
    assert 1e-6 < atom_error(result.dictionary, truth) < 0.01


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (np.ones((3, 5)), {}, "fewer samples.*transposed"),
        (np.zeros((5, 3)), {}, "all zeros"),
        (1e-310 * np.eye(3), {}, "too small"),
        (np.eye(3), {"n_atoms": 0}, "n_atoms"),
        (np.eye(3), {"n_atoms": 4}, "n_atoms"),
        (np.eye(3), {"method": "fast"}, "method"),
    ],
)
def test_bad_input_is_refused(samples, options, message):
    with pytest.raises(ValueError, match=message):
        recover(samples, **options)


@pytest.mark.parametrize(("values", "n"), [([-1, 1], 3), ([-1, 1], 8), ([-1, 1], 16), ([1], 5)])
@pytest.mark.parametrize("seed", range(5))
def test_codes_of_few_values_are_not_left_mixed(values, n, seed, dtype):
    samples, truth = discrete(values, n, 0.3, seed)
    result = recover(samples.astype(dtype), random_state=seed)
    assert result.stop_reason == "exact"
    assert atom_error(result.dictionary, truth) < 100 * np.finfo(dtype).eps


@pytest.mark.parametrize("seed", range(10))
def test_a_mixture_that_remains_is_not_called_exact(seed):
    samples, truth = discrete([1], 8, 0.4, seed)
    result = recover(samples, random_state=seed)
    assert result.stop_reason != "exact" or atom_error(result.dictionary, truth) < 1e-12


@pytest.mark.parametrize("seed", range(3))
def test_ill_conditioned_float32_is_recovered_as_far_as_its_digits_go(seed):
    samples, truth = planted(20, per_feature=400, condition=1e4, seed=seed)
    result = recover(samples.astype(np.float32), random_state=seed)
    assert result.stop_reason == "exact"
    assert atom_error(result.dictionary, truth) < 5e-5


@pytest.mark.parametrize("theta", [0.5, 0.55])
def test_dense_codes_of_few_values_are_no_mixtures(theta):
    samples, truth = discrete([-1, 1], 30, theta, 0)
    result = recover(samples, random_state=0)
    assert result.stop_reason == "exact"
    assert atom_error(result.dictionary, truth) < 1e-12


def test_copies_of_one_sample_are_no_mixture():
    samples, truth = planted(16, per_feature=200, seed=1)
    samples[::8] = samples[1]
    result = recover(samples, random_state=0)
    assert result.stop_reason == "exact"
    assert atom_error(result.dictionary, truth) < 1e-12
