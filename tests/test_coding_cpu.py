"""The CPU coder's own paths, on problems too large for the contract suite."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

import fastdl
from fastdl.cpu import _coding_methods as methods
from fastdl.cpu import coding as cpu_coding
from fastdl.datasets import fixed_sparsity_codes, random_dictionary
from tests.support import TOLERANCE, assert_close
from tests.test_coding import CASES, KINDS, METHODS, awkward_problem, kkt_excess

EVERY_METHOD = METHODS | {
    "order-recursive": lambda *args, **options: fastdl.omp(
        *args, 5, order_recursive=True, **options
    )
}


def assert_identical(codes, expected):
    for name in ("indptr", "indices", "data"):
        assert_array_equal(getattr(codes, name), getattr(expected, name))


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_threads_change_no_bit(method, rng):
    samples, dictionary = rng.normal(size=(1500, 20)), rng.normal(size=(150, 20))
    for mask in (None, rng.random(samples.shape) < 0.7):
        one, two = (EVERY_METHOD[method](samples, dictionary, mask=mask, n_jobs=n) for n in (1, 2))
        assert_identical(two, one)


@pytest.mark.parametrize("method", EVERY_METHOD)
@pytest.mark.parametrize(
    "limits",
    [{"_GRAM_BYTES": 0}, {"_FIRST_CAPACITY": 1}, {"_LAUNCH_ENTRIES": 1}],
    ids=["no Gram matrix", "codes outgrow their room", "many launches"],
)
def test_every_path_gives_the_same_codes(method, limits, rng, monkeypatch):
    samples, dictionary = rng.normal(size=(500, 37)), random_dictionary(133, 37, random_state=rng)
    samples[:200:3] = 0
    samples[:300] *= 0.2  # Later launches meet longer codes.
    expected = EVERY_METHOD[method](samples, dictionary)
    reference = EVERY_METHOD[method](samples[::50], dictionary, backend="reference")
    assert_close(expected[::50].toarray(), reference.toarray(), 1e-11)
    for name, value in limits.items():
        monkeypatch.setattr(methods if hasattr(methods, name) else cpu_coding, name, value)
    codes = EVERY_METHOD[method](samples, dictionary)
    assert_array_equal(codes.indices, expected.indices)
    assert_close(codes.toarray(), expected.toarray(), 1e-12)


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_samples_that_step_together_on_a_few_atoms(method, rng):
    samples, dictionary = rng.normal(size=(29, 6)), rng.normal(size=(9, 6))
    samples[::4] = 0
    codes, expected = (
        EVERY_METHOD[method](samples, dictionary, backend=b) for b in (None, "reference")
    )
    assert_close(codes.toarray(), expected.toarray(), 1e-11)


@pytest.mark.parametrize("row", [0, 20, 39])
def test_one_long_code_borrows_the_room_of_short_ones(row, monkeypatch):
    samples = np.eye(40, 8)
    samples[row, :7] = 2
    monkeypatch.setattr(methods, "_FIRST_CAPACITY", 4)
    monkeypatch.setattr(cpu_coding, "Batch", spy := Mock(wraps=cpu_coding.Batch))
    assert_array_equal(fastdl.omp(samples, np.eye(8), 8).toarray(), samples)
    assert spy.call_count == 1


@pytest.mark.parametrize("n_atoms", [1, 63, 64, 65, 200])
def test_threshold_keeps_every_entry_of_a_full_row(n_atoms, dtype):
    atoms = np.arange(2, n_atoms + 2, dtype=dtype)[:, None]
    codes = fastdl.soft_threshold(np.array([[1], [0], [-1]], dtype), atoms, 1)
    assert_array_equal(codes.toarray(), [[1], [0], [-1]] * (atoms.T - 1))


@pytest.mark.parametrize("n", [1, 7, 8, 17, 40])
def test_products_of_any_number_of_rows_and_atoms(n, dtype, rng):
    for h in (1, 8, 15, 33, 64, 70):
        samples, atoms = rng.integers(-9, 9, (14, n)).astype(dtype), rng.integers(-9, 9, (h, n))
        coder = fastdl.Coder(atoms, "soft_threshold", alpha=0)
        for rows in (samples[:count] for count in range(1, 15)):
            for codes in (fastdl.soft_threshold(rows, atoms, 0), coder.encode(rows)):
                assert_array_equal(codes.toarray(), rows @ atoms.T)


@pytest.mark.parametrize("k", [1, 2, 3, 4])
@pytest.mark.parametrize("order_recursive", [False, True])
def test_ties_go_to_the_first_atom_in_either_direction_of_the_sweep(k, order_recursive, dtype):
    samples = np.ones((200, 200), dtype)
    codes = fastdl.omp(samples, np.eye(200), k, order_recursive=order_recursive)
    assert_array_equal(codes.indices, np.tile(np.arange(k), 200))


def test_omp_recovers_planted_codes_and_stops_there(dtype, rng):
    dictionary = random_dictionary(300, 200, random_state=rng)
    planted = fixed_sparsity_codes(100, 300, 6, mean=3, std=0.3, random_state=rng)
    codes = fastdl.omp((planted @ dictionary).astype(dtype), dictionary, 50)
    assert_array_equal(codes.indices, planted.indices)
    assert_close(codes.data, planted.data, TOLERANCE[dtype])


def test_the_gram_path_passes_the_small_cases(dtype, monkeypatch):
    monkeypatch.setattr(methods, "_FEW_FEATURES", 0)
    for method, dictionary, sample, options, expected in CASES.values():
        if "mask" not in options:
            coder = fastdl.Coder(dictionary, method.__name__, **options)
            code = coder.encode(np.array([sample], dtype)).toarray()[0]
            assert_close(code, expected, TOLERANCE[dtype])


def test_long_positive_codes_match_non_negative_least_squares(rng):
    samples, dictionary = rng.normal(size=(60, 20)), 0.3 + rng.normal(size=(70, 20))
    for method in (fastdl.omp, fastdl.lars):
        codes = method(samples, dictionary, 15, positive=True).toarray()
        expected = method(samples, dictionary, 15, positive=True, backend="reference").toarray()
        assert_close(codes, expected, 1e-9)


def test_an_elastic_net_may_use_more_atoms_than_features(dtype, rng):
    samples, dictionary = rng.normal(size=(3, 8)).astype(dtype), rng.normal(size=(300, 8))
    codes = fastdl.lasso(samples, dictionary, 0, l2=2).toarray()
    ridge = np.linalg.solve(dictionary @ dictionary.T + 2 * np.eye(300), dictionary @ samples.T).T
    assert_close(codes, ridge, 100 * TOLERANCE[dtype])


@pytest.mark.parametrize("kind", KINDS)
def test_lasso_is_optimal_on_large_awkward_problems(kind, dtype):
    samples, atoms, mask = awkward_problem(kind, 1, 40, 150, n_samples=50)
    samples, alpha = samples.astype(dtype), 0.1 if dtype is np.float32 else 1e-3
    for positive, observed in [(False, None), (True, None), (False, mask)]:
        codes = fastdl.lasso(samples, atoms, alpha, positive=positive, mask=observed).toarray()
        assert kkt_excess(samples, atoms, codes, alpha, 0, positive, observed) <= TOLERANCE[dtype]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("order_recursive", [False, True])
def test_omp_fits_as_well_as_least_squares_on_its_atoms(kind, order_recursive, dtype):
    for seed in range(10):
        samples, atoms, _ = awkward_problem(kind, seed, 30, 100, n_samples=20)
        samples, atoms = samples.astype(dtype), atoms.astype(dtype).astype(np.float64)
        codes = fastdl.omp(samples, atoms, 30, order_recursive=order_recursive).toarray()
        for sample, code in zip(samples, codes, strict=True):
            basis = np.linalg.qr(atoms[code != 0].T)[0]
            excess = basis.T @ (sample - code @ atoms)
            assert np.linalg.norm(excess) <= 1e-2 * np.linalg.norm(sample)


def test_float32_reaches_the_optimum_on_nearly_parallel_real_atoms(monkeypatch):
    monkeypatch.setattr("fastdl._precise_lasso._BLOCK_ENTRIES", 1000)
    table = load_breast_cancer().data
    atoms = (table[:60] / np.linalg.norm(table[:60], axis=1, keepdims=True)).astype(np.float32)
    samples = table[60:160].astype(np.float32)
    single, double = (fastdl.lasso(samples.astype(t), atoms, 0.01) for t in (np.float32, float))
    assert single.dtype == np.float32
    assert_close(single.toarray(), double.toarray(), 1e-6)


def test_a_weight_that_overflows_is_refused():
    with pytest.raises(OverflowError, match="float32"):
        fastdl.omp(np.float32([[1e30, 0]]), [[1e-20, 0]], 1)


def test_lasso_warns_when_it_cannot_tell_the_atoms_apart(rng):
    samples, spread = rng.normal(size=(5, 30)), rng.normal(size=(100, 30))
    with pytest.warns(ConvergenceWarning, match="too close to dependent") as caught:
        fastdl.lasso(samples, 1 + 3e-8 * spread, 1e-10)
    assert caught[0].filename == __file__
    atoms = 1 + 2e-3 * spread
    codes = fastdl.lasso(samples, atoms, 1e-4).toarray()
    assert kkt_excess(samples, atoms, codes, 1e-4, 0, False, None) <= 1e-12


def test_threads_may_share_a_coder(rng):
    coder = fastdl.Coder(rng.normal(size=(100, 20)), n_nonzero=4)
    batches = list(rng.normal(size=(8, 400, 20)))
    with ThreadPoolExecutor(4) as pool:
        for codes, batch in zip(pool.map(coder.encode, batches), batches, strict=True):
            assert_identical(codes, coder.encode(batch))


@pytest.mark.parametrize(("n_samples", "n_atoms"), [(100_000, 1024), (50, 40_000)])
def test_memory_holds_neither_dense_codes_nor_a_huge_gram_matrix(n_samples, n_atoms, rng):
    samples = rng.standard_normal((n_samples, 16), np.float32)
    coder = fastdl.Coder(rng.normal(size=(n_atoms, 16)), n_nonzero=2)
    fastdl.omp(samples[:2000], np.eye(16), 2)  # Compile.
    tracemalloc.start()
    try:
        coder.encode(samples)
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()
