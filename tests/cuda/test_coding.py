"""The GPU coder's own paths against the reference, across blocks and with ragged ends."""

from functools import partial

import cupy
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import fastdl
from fastdl.cuda import _coding_kernels, _coding_steps, coding
from tests.support import TOLERANCE, assert_close
from tests.test_coding import KINDS, METHODS, awkward_problem, kkt_excess

EVERY_METHOD = METHODS | {
    "order-recursive": partial(fastdl.omp, n_nonzero=2, order_recursive=True),
    "tolerance": partial(fastdl.omp, tol=1.0),
}


def assert_matches(method, samples, dictionary, tolerance=1e-11, **options):
    codes, expected = (
        method(samples, dictionary, backend=name, **options) for name in ("cuda", "reference")
    )
    assert_array_equal(codes.indptr, expected.indptr)
    assert_array_equal(codes.indices, expected.indices)
    assert_close(codes.data, expected.data, tolerance)
    return codes


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_warps_take_several_samples_in_several_launches(method, rng, monkeypatch, both_orders):
    samples, dictionary = rng.normal(size=(17, 3)), rng.normal(size=(4, 3))
    samples[1::3] = 0
    monkeypatch.setattr("fastdl.cuda._arrays.BLOCK_ENTRIES", 100 if "thr" in method else 2000)
    assert_matches(EVERY_METHOD[method], samples, dictionary)


@pytest.mark.parametrize("path", ["Gram", "no Gram", "masked"])
@pytest.mark.parametrize("method", ["omp", "lasso", "lars", "soft_threshold", "order-recursive"])
def test_more_atoms_and_features_than_lanes(method, path, rng, monkeypatch):
    dictionary = rng.normal(size=(131, 35)) / 6
    samples = (dictionary[[130, 70]] - dictionary[[33, 100]] + rng.normal(size=(2, 35)) / 20) * 2
    mask = rng.random(samples.shape) < 0.8 if path == "masked" else None
    if path == "no Gram":
        monkeypatch.setattr(coding, "_GRAM_BYTES", 0)
    codes = assert_matches(EVERY_METHOD[method], samples, dictionary, mask=mask)
    assert 130 in codes.indices


@pytest.mark.parametrize("order_recursive", [False, True])
def test_ties_go_to_the_first_atom_across_lanes(order_recursive):
    sample = np.isin(np.arange(140), [31, 33, 63, 128])[None]
    codes = fastdl.omp(sample, np.eye(140), 2, order_recursive=order_recursive, backend="cuda")
    assert_array_equal(codes.indices, [31, 33])


@pytest.mark.parametrize(
    "method",
    [partial(fastdl.omp, n_nonzero=35), partial(fastdl.lars, n_nonzero=34), METHODS["lasso"]],
    ids=["omp", "lars", "lasso"],
)
def test_long_codes_move_out_of_shared_memory(method, rng):
    samples, dictionary = 5 * rng.normal(size=(1, 37)), rng.normal(size=(45, 37))
    assert assert_matches(method, samples, dictionary).nnz > _coding_kernels.SHARED_ATOMS


@pytest.mark.parametrize("method", ["omp", "lasso", "lars"])
def test_codes_outgrow_their_room(method, rng, monkeypatch):
    monkeypatch.setattr(coding, "_FIRST_CAPACITY", 1)
    assert_matches(METHODS[method], rng.normal(size=(2, 5)), rng.normal(size=(7, 5)))


def test_an_elastic_net_may_use_more_atoms_than_features(dtype, rng):
    samples, dictionary = rng.normal(size=(1, 2)).astype(dtype), rng.normal(size=(9, 2))
    method = partial(fastdl.lasso, alpha=0.01, l2=2)
    assert assert_matches(method, samples, dictionary, 10 * TOLERANCE[dtype]).nnz > 6


@pytest.mark.parametrize("kind", KINDS)
def test_lasso_is_optimal_on_awkward_problems(kind, dtype):
    samples, atoms, mask = awkward_problem(kind, 1, 10, 40, n_samples=3)
    samples, alpha = samples.astype(dtype), 0.1 if dtype is np.float32 else 1e-3
    for positive, observed in [(False, None), (True, mask)]:
        codes = fastdl.lasso(
            samples, atoms, alpha, positive=positive, mask=observed, backend="cuda"
        )
        excess = kkt_excess(samples, atoms, codes.toarray(), alpha, 0, positive, observed)
        assert excess <= TOLERANCE[dtype]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("order_recursive", [False, True])
def test_more_atoms_never_fit_worse(kind, order_recursive):
    samples, atoms, _ = (each.astype(np.float32) for each in awkward_problem(kind, 0, 12, 30))
    code = partial(fastdl.omp, samples, atoms, order_recursive=order_recursive, backend="cuda")
    errors = [np.linalg.norm(samples - code(k) @ atoms.astype(float), axis=1) for k in (1, 4, 12)]
    assert (np.diff(errors, axis=0) <= 1e-3 * errors[0]).all()


def test_lasso_warns_when_it_cannot_tell_the_atoms_apart(rng):
    samples, atoms = rng.normal(size=(2, 4)), 1 + 3e-8 * rng.normal(size=(6, 4))
    with pytest.warns(ConvergenceWarning, match="codes of 2 samples"):
        fastdl.lasso(samples, atoms, 1e-10, backend="cuda")


@pytest.fixture
def watched(simulated, monkeypatch):
    from tests.cuda import races

    races.watch(monkeypatch)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (fastdl.omp, {"n_nonzero": 4, "tol": 0.1, "mask": [1, 1, 0, 1, 1, 1]}),
        (fastdl.omp, {"n_nonzero": 4, "order_recursive": True}),
        (fastdl.omp, {"n_nonzero": 5, "positive": True}),
        (fastdl.lars, {"n_nonzero": 5, "positive": True}),
        (fastdl.lasso, {"alpha": 0.01, "l2": 0.001}),
        (fastdl.soft_threshold, {"alpha": 18}),
    ],
)
def test_no_lanes_race(method, options, watched, rng):
    """The atoms are coherent, so that some enter a code and leave it again."""
    samples, dictionary = 3 + rng.normal(size=(14, 6)), 1 + 0.5 * rng.normal(size=(16, 6))
    assert_matches(method, samples, dictionary, 1e-9, **options)


def test_no_lanes_race_while_a_code_moves_out(watched, rng):
    assert_matches(partial(fastdl.omp, n_nonzero=34), *np.split(rng.normal(size=(41, 36)), [1]))


def outcomes_of(name, monkeypatch):
    """What a simulated device function returns from now on."""
    function, outcomes = getattr(_coding_steps, name), []

    def spy(*arguments):
        outcomes.append(function(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(_coding_steps, name, spy)
    return outcomes


@pytest.mark.parametrize("path", ["Gram", "masked"])
def test_the_lasso_takes_several_atoms_from_one_scan(path, watched, rng, monkeypatch):
    scans, dictionary = (
        outcomes_of("scan", monkeypatch),
        np.eye(40) + rng.normal(size=(40, 40)) / 50,
    )
    sample, mask = dictionary[:10].sum(axis=0)[None], np.arange(40) < 38
    method = partial(fastdl.lasso, alpha=0.2, mask=mask if path == "masked" else None)
    assert assert_matches(method, sample, dictionary).nnz == 10
    assert 0 < len(scans) <= 4 * 32  # Every lane makes the call.


def test_drifting_weights_are_repaired(watched, monkeypatch):
    repairs = outcomes_of("_repair", monkeypatch)
    for seed in (6, 8, 12):
        samples, atoms, _ = awkward_problem("smooth", seed, 8, 24, n_samples=1)
        codes = fastdl.lasso(samples.astype(np.float32), atoms, 1e-3, backend="cuda").toarray()
        assert kkt_excess(samples, atoms, codes, 1e-3, 0, False, None) <= 1e-6
    assert repairs


@pytest.mark.parametrize("method", [fastdl.lars, partial(fastdl.omp, order_recursive=True)])
def test_atoms_in_the_active_span_are_passed_over(method, watched, monkeypatch):
    entered = outcomes_of("_enter", monkeypatch)
    samples, atoms, _ = awkward_problem("smooth", 2, 8, 24, n_samples=1)
    codes = method(samples.astype(np.float32), atoms, 8, backend="cuda")
    assert np.linalg.norm(samples - codes @ atoms) < 0.5 * np.linalg.norm(samples)
    assert not all(entered)


def test_an_atom_that_a_positive_refit_let_go_may_return(watched, monkeypatch):
    returned = outcomes_of("_readmit", monkeypatch)
    atoms = [[3, 0, 0, 0], [-8, 4, 0, 0], [-4, -8, 5, 0], [-3.9, -3.3, 3, 0.1]]
    assert_matches(fastdl.omp, [[-2, -19, 17, 25]], atoms, n_nonzero=4, positive=True)
    assert max(returned) >= 0


def test_a_missing_barrier_would_be_found(watched, monkeypatch):
    monkeypatch.setattr("tests.cuda.simulator.cuda.syncwarp", lambda: None)
    with pytest.raises(AssertionError, match="race"):
        fastdl.soft_threshold([[0, 2]], np.eye(2), 1, backend="cuda")


@pytest.mark.parametrize("method", ["omp", "lasso", "lars", "soft_threshold"])
def test_codes_stay_on_the_device(method, rng):
    samples, dictionary = rng.normal(size=(2, 4)), rng.normal(size=(5, 4))
    mask = np.array([1, 1, 0, 1])
    samples[:, 2] = np.nan
    expected = METHODS[method](samples, dictionary, mask=mask, backend="reference").toarray()
    samples, dictionary, on_device = map(cupy.asarray, (samples, dictionary, mask))
    coder = fastdl.Coder(dictionary, method, **METHODS[method].keywords)
    for codes in METHODS[method](samples, dictionary, mask=on_device), coder.encode(samples, mask):
        assert isinstance(codes.data, cupy.ndarray)
        assert codes.indices.dtype == codes.indptr.dtype == np.int32
        assert_close(codes.toarray().get(), expected, 1e-12)


def test_longer_codes_take_no_more_launches_or_waits(simulated, rng):
    samples, dictionary = (cupy.asarray(rng.normal(size=(count, 6))) for count in (1, 8))
    counts = []
    for k in (1, 6):
        simulated.traffic.clear()
        assert fastdl.omp(samples, dictionary, k).nnz == k
        counts.append((simulated.traffic["launches"], simulated.traffic["waits"]))
    assert counts[0] == counts[1]


def test_a_prepared_coder_refuses_another_gpu(simulated, monkeypatch):
    coder = fastdl.Coder(np.eye(2), backend="cuda")
    coder.encode([[1, 2]])
    monkeypatch.setattr(simulated.machine, "device", 1)
    with pytest.raises(ValueError, match="GPU 0, but GPU 1 is current"):
        coder.encode([[1, 2]])
