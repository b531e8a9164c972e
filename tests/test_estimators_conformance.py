"""The estimators as scikit-learn's tools see them."""

import inspect
import re

import numpy as np
import pandas as pd
import pytest
import sklearn.decomposition
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator, estimator_checks_generator

import fastdl
from fastdl import estimators
from tests.estimator_support import each_estimator
from tests.support import run_python

# The checks learn from noise of any scale, on which a fit may rightly warn.
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:nothing was learned"
)
SHARED = sorted(set(estimators.__all__) & set(sklearn.decomposition.__all__))


@pytest.mark.parametrize(
    "model",
    [
        fastdl.DictionaryLearning(),
        fastdl.DictionaryLearning(fit_algorithm="omp", split_sign=True, max_iter=5),
        fastdl.MiniBatchDictionaryLearning(),
        fastdl.MiniBatchDictionaryLearning(allow_nan=True, batch_size=10, max_iter=2),
        fastdl.CompleteDictionaryLearning(),
        fastdl.SparseAutoencoder(max_iter=3),
    ],
    ids=repr,
)
def test_check_estimator(model):
    check_estimator(model, on_skip=None)


def test_check_estimator_on_the_coder(rng):
    """The checks bring data of several widths, and a fixed dictionary suits only one."""
    checks = [check for _, check in estimator_checks_generator(fastdl.SparseCoder(np.eye(3)))]
    assert len(checks) > 40
    for check in checks:
        if check.func.__name__ == "check_array_api_input":  # It skips itself by default.
            continue
        for width in (3, 5, 2, 4, 10, 1):
            try:
                check(fastdl.SparseCoder(rng.normal(size=(5, width))))
                break
            except (ValueError, AssertionError) as error:
                cause = str(error.__cause__ or error)
                if not re.search(r"numbers of features|samples has \d+ features", cause):
                    raise
        else:
            pytest.fail(f"{check} passed at no width")


@pytest.mark.parametrize("name", SHARED)
def test_signatures_extend_scikit_learns(name):
    ours = inspect.signature(getattr(fastdl, name)).parameters
    theirs = inspect.signature(getattr(sklearn.decomposition, name)).parameters
    assert list(ours)[: len(theirs)] == list(theirs)
    for key, parameter in theirs.items():
        assert ours[key].kind == parameter.kind
        assert parameter.default in (parameter.empty, ours[key].default)


@pytest.fixture
def labelled(rng):
    """Each class lies along a line of its own, so no linear model separates the raw samples."""
    labels = rng.integers(2, size=200)
    weights = rng.choice([-1, 1], 200) * rng.uniform(3, 5, 200)
    return weights[:, None] * np.eye(4)[labels] + 0.01 * rng.normal(size=(200, 4)), labels


@each_estimator(4)
class TestWithOtherEstimators:
    def test_grid_search_in_two_processes(self, model, labelled):
        pipeline = make_pipeline(clone(model), LogisticRegression())
        key = f"{pipeline.steps[0][0]}__split_sign"
        search = GridSearchCV(pipeline, {key: [False, True]}, cv=2, n_jobs=2, error_score="raise")
        search.fit(*labelled)
        assert search.best_params_ == {key: True}
        assert search.best_score_ > 0.95

    @pytest.mark.parametrize("split_sign", [False, True])
    def test_pandas_in_and_out(self, model, labelled, split_sign):
        frame = pd.DataFrame(labelled[0], columns=list("abcd"), index=range(100, 300))
        model = clone(model).set_params(split_sign=split_sign).set_output(transform="pandas")
        codes = model.fit_transform(frame)
        prefix = type(model).__name__.lower()
        assert list(codes.columns) == [f"{prefix}{i}" for i in range(8 if split_sign else 4)]
        assert codes.index.equals(frame.index)
        assert list(model.feature_names_in_) == list("abcd")
        assert model.inverse_transform(codes).shape == frame.shape
        assert model.score(frame) > -0.1 * np.mean(labelled[0] ** 2)
        with pytest.raises(ValueError, match="same order"):
            model.transform(frame[list("dcba")])


def test_scikit_learn_is_imported_on_first_use():
    code = """
        import sys, fastdl
        print("sklearn" in sys.modules, "SparseCoder" in dir(fastdl), hasattr(fastdl, "nothing"))
        from fastdl import *
        print(SparseCoder.__name__)
    """
    assert run_python(code).split() == ["False", "True", "False", "SparseCoder"]
    assert set(estimators.__all__) <= set(fastdl.__all__)
