"""One small, valid call of every public function and method, for the tests that cover them all."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse
from matplotlib.figure import Figure

import fastdl

# Whole numbers from 0 to 255, which survive every form that an array can take.
_rng = np.random.default_rng(0)
SAMPLES = 1.0 * (_rng.integers(1, 60, (300, 4)) * (_rng.random((300, 4)) < 0.3)) @ np.tri(4)
ATOMS, OTHER = 1.0 * _rng.integers(1, 9, (2, 6, 4))
CODES = 1.0 * _rng.integers(3, size=(300, 6))
IMAGE = 1.0 * _rng.integers(256, size=(12, 14))
OBSERVED = _rng.random(IMAGE.shape) < 0.7
SUPPORTS = np.arange(600).reshape(300, 2) % 6
AXES = np.eye(4)


class Entry(NamedTuple):
    """`call` takes keywords. `arguments` are valid ones, and `parameters` names all it takes."""

    call: Callable
    arguments: dict
    parameters: frozenset

    @property
    def matrices(self):
        """The names of the arguments that are matrices of real numbers."""
        return [k for k, v in self.arguments.items() if np.ndim(v) == 2 and v.dtype == float]

    def __call__(self, **changes):
        """Every number in the call's result, as a list of arrays."""
        seed = {"random_state": 0} if "random_state" in self.parameters else {}
        return list(_arrays(self.call(**seed | self.arguments | changes)))


def _arrays(result):
    if dataclasses.is_dataclass(result):
        result = vars(result)
    if isinstance(result, Mapping):
        result = tuple(result.values())
    if isinstance(result, tuple):
        for part in result:
            yield from _arrays(part)
    elif not isinstance(result, str | None):
        yield result.toarray() if scipy.sparse.issparse(result) else np.asarray(result)


def _named(name):
    return reduce(getattr, name.split("."), fastdl)


def _parameters(function):
    return frozenset(inspect.signature(function).parameters)


def _function(name, **arguments):
    return {name: Entry(_named(name), arguments, _parameters(_named(name)))}


def _methods(name, own, then=lambda model, result: result, **methods):
    """Entries that make an object from `own` arguments, and call one of its `methods`."""
    kind = _named(name)

    def entry(method, arguments):
        takes = _parameters(getattr(kind, method))

        def call(**given):
            model = kind(**{key: given[key] for key in given.keys() - takes})
            if hasattr(model, "fit") and "fit" not in method:
                model.fit(SAMPLES)
            result = getattr(model, method)(**{key: given[key] for key in given.keys() & takes})
            return then(model, result)

        return Entry(call, own | arguments, _parameters(kind) | takes)

    return {f"{name}.{method}": entry(method, arguments) for method, arguments in methods.items()}


def _estimator(name, n_atoms=6, **own):
    def then(model, result):
        return getattr(model, "components_", model.n_features_in_) if result is model else result

    names = [
        key for key in ("fit", "partial_fit", "transform", "score") if key in dir(_named(name))
    ]
    methods = {key: {"X": SAMPLES} for key in names}
    return _methods(name, own, then, inverse_transform={"X": CODES[:, :n_atoms].copy()}, **methods)


def _plot(name, **arguments):
    def call(**given):
        ax = _named(name)(**given, ax=_AX.clear() or _AX)
        return (*(i.get_array().data for i in ax.images), *(i.get_ydata() for i in ax.lines))

    return {name: Entry(call, arguments, _parameters(_named(name)))}


def _recovered_codes(samples):
    return fastdl.sphere.recover(SAMPLES, random_state=0).codes(samples)


def _stop(step):
    return step["n_iter"] == 5


def _atoms_of(model, _):
    return model.dictionary


_AX = Figure().subplots()
_CODING = {"samples": SAMPLES, "dictionary": ATOMS}
_PAIR = {"dictionary": ATOMS, "truth": OTHER}
_FIT = {"samples": SAMPLES, "n_atoms": 6, "callback": _stop}
_MODEL = {"n_components": 6, "dict_init": ATOMS, "callback": _stop}
_RESTORE = {"image": IMAGE, "patch_size": 2, "n_atoms": 6}
_WEIGHTS = {"weights": ATOMS}
_KNOWN = {"weights": ATOMS, "supports": SUPPORTS}
_AT_POINTS = "value gradient value_and_gradient hessian riemannian_gradient riemannian_hessian"

ENTRIES = {
    **_function("omp", **_CODING, n_nonzero=2),
    **_function("lars", **_CODING, n_nonzero=2),
    **_function("lasso", **_CODING, alpha=20),
    **_function("soft_threshold", **_CODING, alpha=20),
    **_methods("Coder", {"dictionary": ATOMS}, encode={"samples": SAMPLES}),
    "learn": Entry(
        fastdl.learn,
        _FIT | {"dict_init": ATOMS},
        _parameters(fastdl.learn) | _parameters(fastdl.Learner),
    ),
    **_methods("Learner", {"n_atoms": 6}, _atoms_of, partial_fit={"samples": SAMPLES}),
    **_function("sparse_encode", X=SAMPLES, dictionary=ATOMS, alpha=20),
    **_function("dict_learning", X=SAMPLES, **_MODEL),
    **_function("dict_learning_online", X=SAMPLES, **_MODEL),
    **_estimator("SparseCoder", dictionary=ATOMS),
    **_estimator("DictionaryLearning", **_MODEL),
    **_estimator("MiniBatchDictionaryLearning", **_MODEL),
    **_estimator("SparseAutoencoder", **_MODEL),
    **_estimator("CompleteDictionaryLearning", 4, callback=_stop),
    **_methods(
        "sphere.LogCosh",
        {"samples": SAMPLES},
        **{method: {"q": AXES} for method in _AT_POINTS.split()},
        hessian_vector={"q": AXES, "v": ATOMS[:4]},
        riemannian_hessian_vector={"q": AXES, "v": ATOMS[:4]},
    ),
    **_function("sphere.minimize", samples=SAMPLES),
    **_function("sphere.recover", samples=SAMPLES),
    "sphere.Recovery.codes": Entry(_recovered_codes, {"samples": SAMPLES}, frozenset()),
    **_methods(
        "autoencoder.Loss",
        {"samples": SAMPLES, "bias": 100},
        **dict.fromkeys(("value", "gradient", "value_and_gradient", "encode"), _WEIGHTS),
        proxy_gradient=_KNOWN,
        decode=_WEIGHTS | {"codes": CODES},
    ),
    **_methods("autoencoder.Trainer", {"n_atoms": 6}, _atoms_of, partial_fit={"samples": SAMPLES}),
    **_function("autoencoder.train", **_FIT, init=ATOMS),
    **_function("autoencoder.full_batch_descent", samples=SAMPLES, **_KNOWN, callback=bool),
    **_function("autoencoder.decompose", **_KNOWN, dictionary=OTHER, m1=1, m2=2),
    **_function("autoencoder.support_recovery_rate", **_KNOWN, samples=SAMPLES),
    **_function("autoencoder.action_error", **_WEIGHTS, dictionary=OTHER, codes=CODES),
    **_function("autoencoder.paper_constants", n_atoms=6, n_nonzero=2, m1=1, coherence=0.5),
    **_function("image.denoise", **_RESTORE, sigma=20),
    **_function("image.learn_dictionary", **_RESTORE, sigma=20),
    **_function("image.inpaint", **_RESTORE, mask=OBSERVED, dictionary=ATOMS),
    **_function("image.estimate_sigma", image=IMAGE),
    **_function("image.extract_patches", image=IMAGE, max_patches=9),
    **_function("image.assemble_patches", patches=SAMPLES, image_shape=(16, 21), patch_size=2),
    **_function("image.overcomplete_dct"),
    **_function("metrics.match_atoms", **_PAIR),
    **_function("metrics.atom_error", **_PAIR),
    **_function("metrics.recovery_rate", **_PAIR),
    **_function("metrics.coherence", dictionary=ATOMS),
    **_plot("plot.atoms", dictionary=ATOMS),
    **_plot("plot.recovery", **_PAIR),
    **_plot("plot.convergence", result={"loss": [2, 1]}),
    **_function("datasets.random_dictionary", n_atoms=6, n_features=4),
    **_function("datasets.incoherent_dictionary", n_atoms=6, n_features=4, coherence=0.6),
    **_function("datasets.bernoulli_gaussian_codes", n_samples=9, n_atoms=6, theta=0.3),
    **_function("datasets.fixed_sparsity_codes", n_samples=9, n_atoms=6, n_nonzero=2),
    **_function("datasets.autoencoder_problem", n_atoms=6, p=0.3, n_samples=9),
}

# Results, and calls that take neither an array nor a size.
WITHOUT_INPUT = {
    "Checkpoint",
    "autoencoder.Decomposition",
    "autoencoder.Descent",
    "autoencoder.State.moved",
    "autoencoder.State.snapshot",
    "autoencoder.Training",
    "load",
    "metrics.Matching",
    "precompile",
    "save",
    "sphere.Minimum",
}


def public_names(module=fastdl, prefix=""):
    """Every public function, and every class by those of its methods that fastdl defines."""
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_names(value, f"{name}.")
            continue
        members = inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else []
        own = [key for key, each in members if key[0] != "_" and "fastdl" in each.__module__]
        yield from [f"{prefix}{name}.{method}" for method in own] or [prefix + name]
