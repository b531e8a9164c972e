"""What the estimators compute."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

import fastdl
from fastdl import (
    DictionaryLearning,
    MiniBatchDictionaryLearning,
    SparseAutoencoder,
    SparseCoder,
    datasets,
    metrics,
    sparse_encode,
)
from tests.estimator_support import each_estimator
from tests.support import FORMS

each_algorithm = pytest.mark.parametrize(
    "algorithm", ["lasso_lars", "lasso_cd", "lars", "omp", "threshold"]
)
each_learner = pytest.mark.parametrize("kind", [DictionaryLearning, MiniBatchDictionaryLearning])
each_stream = pytest.mark.parametrize("kind", [MiniBatchDictionaryLearning, SparseAutoencoder])


def planted(n_samples, n_atoms, n_features, k):
    truth = datasets.random_dictionary(n_atoms, n_features, random_state=0)
    return datasets.fixed_sparsity_codes(n_samples, n_atoms, k, random_state=1) @ truth, truth


@pytest.fixture
def X():
    return 5 * planted(200, 4, 4, 1)[0]


class TestCoding:
    @each_algorithm
    def test_codes_are_scikit_learns(self, algorithm, rng):
        X, atoms = rng.normal(size=(20, 30)), datasets.random_dictionary(40, 30, random_state=1)
        expected = sklearn.decomposition.sparse_encode(X, atoms, algorithm=algorithm)
        assert_allclose(sparse_encode(X, atoms, algorithm=algorithm), expected, atol=1e-6)

    @each_algorithm
    def test_every_coder_can_be_positive(self, algorithm):
        code = sparse_encode([[2, -3, 0]], np.eye(3), algorithm=algorithm, positive=True)
        assert_array_equal(np.sign(code), [[1, 0, 0]])

    @each_algorithm
    def test_nan_is_missing_only_on_request(self, algorithm):
        coder = SparseCoder(np.eye(3), transform_algorithm=algorithm, allow_nan=True)
        expected = coder.transform([[3, 0, 0]])
        assert_allclose(coder.transform([[3, np.nan, 0]]), expected)
        assert_allclose(coder.transform(np.ma.masked_equal([[3, 9, np.nan]], 9)), expected)
        with pytest.raises(ValueError, match="infinity"):
            coder.transform([[3, np.nan, np.inf]])
        with pytest.raises(ValueError, match="NaN"):
            coder.set_params(allow_nan=False).transform([[3, np.nan, 0]])

    def test_omp_honours_a_tolerance(self):
        coder = SparseCoder(np.eye(3), transform_alpha=4)
        assert_array_equal(coder.transform([[3, 2, 1], [1, 0, 0]]), [[3, 2, 0], [0, 0, 0]])
        coder.set_params(transform_n_nonzero_coefs=1)
        assert_array_equal(coder.transform([[3, 2, 1]]), [[3, 0, 0]])

    def test_a_lasso_that_overruns_max_iter_is_exact_and_says_so(self):
        with pytest.warns(ConvergenceWarning, match="at least 3 steps"):
            assert_allclose(sparse_encode([[4, 3, 2]], np.eye(3), max_iter=2), [[3, 2, 1]])

    def test_score_is_the_error_of_an_observed_entry(self):
        coder = SparseCoder(np.eye(3), allow_nan=True)
        assert coder.score([[3, 2, 1], [5, np.nan, 1]]) == pytest.approx(-6 / 5)
        assert coder.score(da.asarray([[3, 2, 1], [5, np.nan, 1]])) == pytest.approx(-6 / 5)
        search = GridSearchCV(coder, {"transform_n_nonzero_coefs": [1, 2]}, cv=2)
        assert search.fit([[3, 2, 1], [1, 2, 3]]).best_params_["transform_n_nonzero_coefs"] == 2


@each_estimator(4)
class TestEveryEstimator:
    def test_one_kind_of_code(self, model, X):
        assert_array_equal(clone(model).fit_transform(X), clone(model).fit(X).transform(X))

    def test_split_sign(self, model, X):
        X, model = X.astype(np.float32), clone(model).set_params(split_sign=True)
        for split in (model.fit_transform(X), model.transform(X)):
            assert (split.shape, split.dtype, split.min()) == ((200, 8), np.float32, 0)
        assert len(model.get_feature_names_out()) == 8
        rebuilt = model.inverse_transform(split)
        plain = model.set_params(split_sign=False).transform(X)
        assert_array_equal(split[:, :4] - split[:, 4:], plain)
        assert_allclose(rebuilt, model.inverse_transform(plain), atol=1e-5)
        assert rebuilt.dtype == np.float32

    @pytest.mark.parametrize("split_sign", [False, True])
    def test_sparse_output(self, model, X, split_sign):
        model = clone(model).set_params(split_sign=split_sign)
        dense = model.fit_transform(X)
        sparse = model.set_params(sparse_output=True).transform(X)
        assert isinstance(sparse, csr_array)
        assert sparse.has_canonical_format
        assert_array_equal(sparse.toarray(), dense)
        for codes in (sparse, sparse.tocoo()):
            assert_allclose(model.inverse_transform(codes), model.inverse_transform(dense))

    def test_large_codes_are_reshaped_in_blocks(self, model, X, monkeypatch):
        model = clone(model).set_params(split_sign=True).fit(X)
        expected = model.transform(X)
        monkeypatch.setattr("fastdl.estimators._codes._BLOCK_ENTRIES", 100)
        assert_array_equal(model.transform(X), expected)

    def test_a_plain_array_after_named_columns_warns(self, model, X):
        model = clone(model).fit(X)
        model.feature_names_in_ = np.array(list("abcd"), object)
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            model.transform(X)

    def test_a_dask_array_stays_lazy(self, model, X):
        reads = []
        lazy = da.from_array(X, (70, 4)).map_blocks(lambda x: reads.append(1) or x, meta=X[:0])
        whole = clone(model).set_params(split_sign=True).fit(X)
        model = clone(whole).fit(lazy)
        reads.clear()
        codes = model.transform(lazy)
        rebuilt = model.inverse_transform(codes)
        # The autoencoder's `Loss` reads each chunk once, to refuse NaN.
        assert len(reads) == (3 if isinstance(model, SparseAutoencoder) else 0)
        assert_allclose(codes.compute(), model.transform(X), atol=1e-9)
        assert_allclose(rebuilt.compute(), whole.inverse_transform(whole.transform(X)), atol=1e-6)
        assert model.score(lazy) == pytest.approx(model.score(X))
        sparse = model.set_params(sparse_output=True).transform(lazy).compute()
        assert_array_equal(sparse.toarray(), codes.compute())
        with pytest.raises(ValueError, match="X has 3 features"):
            model.transform(lazy[:, :3])

    def test_the_backend_is_passed_on(self, model, X):
        with pytest.raises(ValueError, match="backend must be one of"):
            clone(model).set_params(backend="abacus").fit_transform(X)


@each_learner
class TestLearners:
    def test_omp_finds_planted_atoms(self, kind):
        X, truth = planted(3000, 30, 20, 3)
        model = kind(30, fit_algorithm="omp", transform_n_nonzero_coefs=3, random_state=0).fit(X)
        assert metrics.recovery_rate(model.components_, truth) == 1

    def test_learning_with_missing_entries(self, kind, rng):
        X, truth = planted(1500, 12, 20, 2)
        holed = np.where(rng.random(X.shape) < 0.2, np.nan, X)
        options = {"transform_n_nonzero_coefs": 2, "allow_nan": True, "max_iter": 60, "tol": 0}
        model = kind(12, fit_algorithm="omp", random_state=0, **options).fit(holed)
        assert metrics.recovery_rate(model.components_, truth) == 1
        assert np.median(abs(model.inverse_transform(model.transform(holed)) - X)) < 1e-3

    def test_few_features(self, kind, rng):
        truth = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5
        X = rng.normal(size=(400, 1)) * np.tile(truth, (100, 1))
        model = kind(4, fit_algorithm="omp", random_state=0).fit(X)
        assert metrics.recovery_rate(model.components_, truth) == 1

    def test_dead_atoms_are_revived(self, kind, rng):
        X = rng.uniform(1, 2, (60, 1)) * np.tile(np.eye(3), (20, 1))
        model = kind(3, fit_algorithm="omp", dict_init=np.eye(3)[[0, 0, 1]], random_state=0).fit(X)
        assert metrics.recovery_rate(model.components_, np.eye(3)) == 1
        assert model.score(X) > -1e-12

    def test_a_start_is_honoured(self, kind):
        X, truth = planted(200, 6, 5, 1)
        start = np.asfortranarray(truth)
        model = kind(dict_init=start, alpha=0.01, max_iter=1).fit(X)
        assert_allclose(model.components_, truth, atol=1e-9)
        assert_array_equal(start, truth)
        with pytest.warns(ConvergenceWarning, match="after 0 iterations"):
            model.set_params(max_iter=0).fit(X)
        assert not np.shares_memory(model.components_, start)

    @pytest.mark.parametrize("count", [4, 9])
    def test_a_start_is_cut_or_filled_to_size(self, kind, count):
        X, truth = planted(200, 6, 5, 1)
        atoms = kind(count, dict_init=truth, alpha=0.01, max_iter=1).fit(X).components_
        assert_allclose(np.linalg.norm(atoms, axis=1), np.ones(count))
        assert np.sum(atoms[:4] * truth[:4], axis=1).min() > 0.8

    def test_nothing_learned(self, kind, X):
        with pytest.warns(UserWarning, match=r"alpha=1e\+06 is too large; try between"):
            kind(alpha=1e6, max_iter=5).fit(X)

    @pytest.mark.parametrize("algorithm", ["lars", "cd", "omp"])
    def test_positivity(self, kind, algorithm, X):
        options = {"positive_code": True, "positive_dict": True, "max_iter": 5, "random_state": 0}
        model = kind(fit_algorithm=algorithm, **options)
        codes = model.fit_transform(X)
        assert codes.min() == 0 < codes.max()
        assert model.components_.min() >= 0

    def test_the_penalty_is_no_tolerance(self, kind, X):
        model = kind(alpha=2, max_iter=5, random_state=0).fit(X)
        assert_array_equal(model.transform(X), sparse_encode(X, model.components_, algorithm="omp"))
        model.set_params(transform_algorithm="lasso_cd")
        assert_array_equal(model.transform(X), sparse_encode(X, model.components_, alpha=2))

    def test_a_callback_sees_and_stops_the_fit(self, kind, X):
        steps = []
        model = kind(callback=lambda step: steps.append(step) or len(steps) == 3).fit(X)
        assert model.n_iter_ == 3
        assert_array_equal(steps[-1]["dictionary"], model.components_)

    def test_no_seed_means_numpys_global_state(self, kind, X):
        fits = []
        for _ in range(2):
            np.random.seed(0)  # noqa: NPY002
            fits.append(kind(max_iter=2).fit(X).components_)
        assert_array_equal(*fits)

    @pytest.mark.parametrize(
        "bad",
        [
            {"n_components": 0},
            {"alpha": np.nan},
            {"tol": -1},
            {"max_iter": 1.5},
            {"fit_algorithm": "svd"},
            {"transform_algorithm": "linear"},
            {"transform_n_nonzero_coefs": 0},
            {"transform_alpha": -1},
            {"positive_dict": "yes"},
            {"dict_init": np.eye(3)},
            {"callback": 3},
            {"n_jobs": 0},
        ],
        ids=lambda bad: next(iter(bad)),
    )
    def test_a_bad_parameter_is_named(self, kind, X, bad):
        model = kind(**bad)
        with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
            model.fit(X)
        with pytest.raises(NotFittedError):
            model.transform(X)


class TestStreaming:
    def test_each_sample_weighs_the_same(self):
        """Rows that lie off a settled atom turn it in proportion to their number."""
        model = MiniBatchDictionaryLearning(fit_algorithm="omp", dict_init=[[1, 0]])
        model.partial_fit([[1, 0]] * 2000)
        heights = [0]
        for size in (1, 10, 1):
            heights.append(model.partial_fit([[1, 0.1]] * size).components_[0, 1])
        turns = np.diff(heights) / [1, 10, 1]
        assert turns.min() > 0
        assert_allclose(turns, turns.mean(), rtol=0.05)

    @each_stream
    def test_resuming_from_a_pickle(self, kind, X):
        whole, halved = (kind(5, random_state=0) for _ in range(2))
        for index, batch in enumerate(np.split(X[:180], 6)):
            halved = pickle.loads(pickle.dumps(halved)) if index == 3 else halved
            whole.partial_fit(batch)
            halved.partial_fit(batch)
        assert_array_equal(halved.components_, whole.components_)
        assert halved.n_steps_ == 6

    def test_an_unshuffled_fit_is_a_stream(self, X):
        options = {"dict_init": X[:5], "batch_size": 64, "shuffle": False, "random_state": 0}
        twice = MiniBatchDictionaryLearning(max_iter=2, **options).fit(X)
        model = MiniBatchDictionaryLearning(max_iter=1, **options).fit(X)
        for start in range(0, 200, 64):
            model.partial_fit(X[start : start + 64])
        assert_array_equal(model.components_, twice.components_)
        assert (model.n_steps_, twice.n_steps_, twice.n_iter_) == (8, 8, 2)

    def test_edited_atoms_are_taken_up(self):
        X, truth = planted(200, 6, 5, 1)
        model = MiniBatchDictionaryLearning(6, alpha=0.01, random_state=0).partial_fit(X)
        model.components_[:] = truth
        assert_allclose(model.partial_fit(X).components_, truth, atol=1e-9)

    def test_each_stopping_test_ends_a_fit(self, X):
        def steps(tol, patience):
            model = MiniBatchDictionaryLearning(2, batch_size=20, max_iter=30, random_state=0)
            return model.set_params(tol=tol, max_no_improvement=patience).fit(X).n_steps_

        assert steps(0, None) == 300
        assert steps(1, None) == 61
        assert 61 < steps(0, 3) < steps(0, 30) < 300

    def test_a_fit_holds_no_copy_of_a_memory_map(self, rng, tmp_path):
        X = FORMS["memory-mapped"](rng.normal(size=(200_000, 16)), tmp_path)
        model = MiniBatchDictionaryLearning(8, random_state=0)
        model.fit(X)  # Compile.
        tracemalloc.start()
        model.fit(X)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < X.nbytes / 10


@pytest.mark.parametrize("method", ["lars", "omp"])
def test_the_functions_return_the_codes_that_they_learned_with(X, method):
    options = {"alpha": 0.5, "method": method, "n_nonzero_coefs": 2, "random_state": 0}
    coding = {"alpha": 0.5} if method == "lars" else {"algorithm": "omp", "n_nonzero_coefs": 2}
    with sklearn.config_context(transform_output="pandas"):
        code, atoms = fastdl.dict_learning_online(X, 3, **options)
    assert type(code) is np.ndarray
    assert_array_equal(code, sparse_encode(X, atoms, **coding))
    code, atoms, errors, n_iter = fastdl.dict_learning(X, 3, return_n_iter=True, **options)
    assert_array_equal(code, sparse_encode(X, atoms, **coding))
    objective = np.sum((X - code @ atoms) ** 2) / 2 + coding.get("alpha", 0) * abs(code).sum()
    assert errors[-1] == pytest.approx(objective, rel=1e-4)
    assert len(errors) == n_iter


def test_complete_learning_recovers_atoms_and_codes():
    truth = datasets.random_dictionary(6, condition=3, random_state=0)
    codes = datasets.bernoulli_gaussian_codes(2000, 6, 0.3, random_state=1)
    X = codes @ truth
    model = fastdl.CompleteDictionaryLearning(random_state=0).fit(X)
    assert metrics.atom_error(model.components_, truth) < 1e-10
    assert model.exact_.all()
    assert np.count_nonzero(model.transform(X)) == codes.nnz
    assert model.score(X) > -1e-20
    model.set_params(transform_algorithm="omp", transform_n_nonzero_coefs=1)
    assert np.count_nonzero(model.transform(X), axis=1).max() == 1


class TestAutoencoder:
    def test_a_stream_finds_planted_atoms(self):
        X, truth = planted(4000, 48, 40, 2)
        model = SparseAutoencoder(48, random_state=0)
        for batch in np.split(X, 16) * 50:
            model.partial_fit(batch)
        assert metrics.recovery_rate(model.components_, truth) == 1
        assert model.score(X) > -0.1 * np.mean(X**2)

    def test_codes_are_the_hidden_layer_at_the_samples_scale(self, X):
        model = SparseAutoencoder(random_state=0).fit(X)
        hidden = fastdl.autoencoder.Loss(X, **model.network_).encode(model.components_)
        assert_allclose(model.transform(X), hidden.toarray() / model.network_["scale"], atol=1e-12)

    @pytest.mark.parametrize("algorithm", ["network", "omp"])
    def test_the_non_negative_network(self, X, algorithm):
        model = SparseAutoencoder(mirrored=False, output_relu=True, transform_algorithm=algorithm)
        codes = model.set_params(random_state=0).partial_fit(X).transform(X)
        assert codes.min() == 0 < codes.max()
        assert model.inverse_transform(codes).min() == 0

    def test_a_start_and_edited_atoms_are_taken_up(self, X):
        start = np.asfortranarray(np.eye(4)[:3])
        model = SparseAutoencoder(dict_init=start, learning_rate=1e-6).partial_fit(X)
        assert_array_equal(start, np.eye(4)[:3])
        assert_allclose(model.components_, start, atol=1e-5)
        model.components_ = np.eye(4)[1:]
        assert_allclose(model.partial_fit(X).components_, np.eye(4)[1:], atol=1e-5)

    def test_an_overflowing_batch_leaves_the_model_as_it_was(self, X):
        model = SparseAutoencoder(random_state=0).partial_fit(np.float32(X))
        with pytest.raises(ValueError, match="too large beside the first batch"):
            model.partial_fit(np.float32(1e30 * X))
        assert model.n_steps_ == model.state_.n_steps == 1
