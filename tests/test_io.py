"""Saving and loading."""

import dataclasses
import json
import os
import pkgutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone

import fastdl
from fastdl.autoencoder import Trainer, train
from fastdl.io._kinds import KINDS
from tests.estimator_support import each_estimator
from tests.fixtures import make
from tests.support import ROOT, run_python

FIXTURES = sorted(make.FOLDER.glob("format*/*.npz"))
X = make.samples()


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, fastdl.Learner | Trainer):
        assert_same((actual.options, actual.state), (expected.options, expected.state))
    elif isinstance(expected, BaseEstimator) or dataclasses.is_dataclass(expected):
        assert_same(vars(actual), vars(expected))
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_same(tuple(actual[key] for key in expected), tuple(expected.values()))
    elif isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert_array_equal(actual, expected, strict=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture(scope="module")
def models():
    return make.models()


def reloaded(model, path):
    fastdl.save(model, path)
    return fastdl.load(path)


def rewrite(path, header=None, **arrays):
    """Change some of a saved file's header and members."""
    with np.load(path) as file:
        members = dict(file)
    text = json.dumps(json.loads(str(members["fastdl"])) | (header or {}))
    np.savez(path, **members | arrays | {"fastdl": text})


@pytest.mark.parametrize("kind", KINDS)
def test_every_attribute_comes_back(kind, models, path):
    assert_same(reloaded(models[kind], path), models[kind])


@pytest.mark.parametrize("kind", [name for name in KINDS if KINDS[name].style == "record"])
def test_the_format_covers_every_field(kind):
    fields = dataclasses.fields(pkgutil.resolve_name(KINDS[kind].location))
    assert {each.name for each in fields} == {e.attribute for e in KINDS[kind].entries.values()}


def test_the_manual_names_every_kind_and_entry():
    manual = (ROOT / "docs" / "saving.md").read_text()
    names = {*KINDS, *(name for kind in KINDS.values() for name in kind.entries)}
    assert {name for name in names if f"`{name}`" not in manual} == set()


@each_estimator(4)
def test_column_names_and_float32_are_kept(model, path):
    frame = pd.DataFrame(X.astype(np.float32), columns=["a", "é", "c/d", ""])
    model = clone(model).fit(frame)
    loaded = reloaded(model, path)
    assert_same(loaded, model)
    assert_array_equal(loaded.transform(frame), model.transform(frame), strict=True)


@pytest.mark.parametrize(
    "start",
    [
        lambda: fastdl.Learner(5, n_nonzero=2, random_state=0),
        lambda: fastdl.Learner(5, alpha=0.1, l2=0.1, positive_codes=True, random_state=0),
        lambda: fastdl.MiniBatchDictionaryLearning(5, random_state=np.random.RandomState(0)),
        lambda: Trainer(5, mirrored=False, random_state=0),
        lambda: fastdl.SparseAutoencoder(5, random_state=0),
    ],
)
def test_three_steps_a_save_and_three_more_equal_six(start, path, dtype):
    whole, halved = start(), start()
    # Large enough for the sixth step to come after a round's reseeding.
    for index, batch in enumerate(np.split(make.samples(6000).astype(dtype), 6)):
        halved = reloaded(halved, path) if index == 3 else halved
        whole.partial_fit(batch)
        halved.partial_fit(batch)
    name = "state_" if isinstance(whole, BaseEstimator) else "state"
    assert_same(getattr(halved, name), getattr(whole, name))


def test_a_checkpoint_resumes_a_fit(path):
    def checkpoint(step):
        if step["n_iter"] == 5:
            fastdl.save(step["state"], path)
        return step["state"].n_steps == 9

    options = {"n_nonzero": 1, "batch_size": 100, "callback": checkpoint}
    whole = fastdl.learn(X, 5, random_state=0, **options)
    assert_same(fastdl.learn(X, 5, state=fastdl.load(path), **options).state, whole.state)


def test_a_checkpoint_resumes_training(path):
    def checkpoint(step):
        if step["n_iter"] == 2:
            fastdl.save(step["state"], path)
        return step["state"].n_rounds == 3

    whole = train(X, 5, callback=checkpoint, random_state=0)
    assert_same(train(X, 5, callback=checkpoint, state=fastdl.load(path)).state, whole.state)
    with pytest.raises(ValueError, match="state has 5 atoms, but n_atoms is 6"):
        train(X, 6, state=whole.state)
    with pytest.raises(TypeError, match="state must be"):
        fastdl.learn(X, 5, state=whole.state)


def test_the_machine_is_left_out(path):
    model = fastdl.DictionaryLearning(np.int64(3), max_iter=2, dict_init=X[:3].tolist()).fit(X)
    model.set_params(backend="cuda", n_jobs=64, verbose=True, callback=print)
    loaded = reloaded(model, path)
    assert (loaded.backend, loaded.n_jobs, loaded.callback) == (None, None, None)
    assert_array_equal(loaded.dict_init, X[:3])
    assert loaded.transform(X).shape == (len(X), 3)


def test_a_learner_needs_no_scikit_learn(path):
    code = f"""
        import sys, fastdl
        fastdl.save(fastdl.load({str(make.FOLDER / "format1/Learner.npz")!r}), {str(path)!r})
        print("sklearn" in sys.modules)
    """
    assert run_python(code) == "False"


class TestFilesOfEveryRelease:
    def test_there_is_one_of_each_kind(self):
        assert {each.stem for each in make.CURRENT.glob("*.npz")} == set(KINDS)

    @pytest.mark.parametrize("file", FIXTURES, ids=lambda file: f"{file.parent.name}/{file.stem}")
    def test_it_opens_and_works(self, file):
        model = fastdl.load(file)
        assert_allclose(make.output(model), np.load(file.with_suffix(".npy")), atol=1e-9)
        if hasattr(model, "partial_fit"):
            before = make.output(model)
            model.partial_fit(X)
            assert 0 < np.linalg.norm(make.output(model) - before) < np.linalg.norm(before)


class TestBadFiles:
    @pytest.fixture(autouse=True)
    def saved(self, path, models):
        fastdl.save(models["MiniBatchDictionaryLearning"], path)

    def test_truncated(self, path):
        content = path.read_bytes()
        for length in (0, 2, *range(4, len(content), 97), len(content) - 1):
            path.write_bytes(content[:length])
            with pytest.raises(ValueError, match=r"model\.npz is truncated or damaged"):
                fastdl.load(path)

    def test_a_wrong_byte_is_refused_or_harmless(self, path):
        content, expected, refusals = path.read_bytes(), fastdl.load(path), []
        for place in range(0, len(content), 7):
            path.write_bytes(content[:place] + bytes([content[place] ^ 255]) + content[place + 1 :])
            try:
                assert_same(fastdl.load(path), expected)
            except ValueError as error:
                refusals.append(str(error))
        assert len(refusals) > len(content) / 14
        assert all(message.startswith(str(path)) for message in refusals)

    @pytest.mark.parametrize(
        "write", [lambda f: np.savez(f, X), lambda f: np.save(f, X), lambda f: f.write(b"1,2\n")]
    )
    def test_foreign(self, path, write):
        with path.open("wb") as file:
            write(file)
        with pytest.raises(ValueError, match=r"not written by fastdl\.save"):
            fastdl.load(path)

    @pytest.mark.parametrize(
        ("change", "cause"),
        [
            ({"header": {"version": 2, "values": None}}, "format 2.*upgrade the fastdl-numba"),
            ({"header": {"kind": "Oracle"}}, "'Oracle', may come from a newer release"),
            ({"header": {"values": None}}, "header is incomplete"),
            ({"header": {"values": {}}}, "'n_steps' is missing"),
            ({"header": {"values": {"n_steps": "3"}}}, "'n_steps' is no int"),
            ({"atoms": np.array([None])}, "Object arrays cannot be loaded"),
            ({"atoms": np.ones(4)}, "'atoms' is no 2-D array"),
            ({"state/round_energy": np.ones(99)}, r"'round_energy' has shape \(99,\)"),
        ],
    )
    def test_newer_or_inconsistent(self, path, change, cause):
        rewrite(path, **change)
        with pytest.raises(ValueError, match=cause):
            fastdl.load(path)

    def test_missing(self, tmp_path):
        with pytest.raises(FileNotFoundError):
            fastdl.load(tmp_path / "absent")


class TestWriting:
    @pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
    def test_a_failed_save_leaves_the_old_file(self, path, models, monkeypatch, failure):
        def fail(file, **members):
            file.write(b"PK")
            raise failure

        fastdl.save(models["Learner"], path)
        before = path.read_bytes()
        monkeypatch.setattr(np, "savez", fail)
        with pytest.raises(type(failure)):
            fastdl.save(models["Recovery"], path)
        assert path.read_bytes() == before
        assert list(path.parent.iterdir()) == [path]

    def test_what_cannot_be_saved(self, path):
        class Mine(fastdl.SparseCoder):
            pass

        for unfitted in (fastdl.Learner(3), fastdl.DictionaryLearning()):
            with pytest.raises(ValueError, match="not fitted"):
                fastdl.save(unfitted, path)
        for other in (X, Mine(X)):
            with pytest.raises(TypeError, match="cannot save a"):
                fastdl.save(other, path)
        assert not path.exists()

    @pytest.mark.skipif(os.name != "posix", reason="links and modes")
    def test_the_name_link_and_mode_are_kept(self, tmp_path):
        target, link = tmp_path / "model", tmp_path / "latest"
        target.touch(mode=0o600)
        link.symlink_to(target)
        fastdl.save(fastdl.SparseCoder(X), str(link))
        assert link.is_symlink()
        assert target.stat().st_mode & 0o777 == 0o600
        assert_array_equal(fastdl.load(target).dictionary, X)
