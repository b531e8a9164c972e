"""scikit-learn's names on image patches, called with the same arguments in both packages."""

import warnings
from functools import partial

import numpy as np

import fastdl

from ..workload import Case, Workload
from .learning import _patches

ALPHA = 0.15


def _scikit_learn(call, **extra):
    from sklearn import decomposition

    def run():
        with warnings.catch_warnings(action="ignore"):
            return call(decomposition, **extra)

    return run


def in_both(call, quality):
    """scikit-learn uses one core unless asked, and small batches can be slower on more."""
    peers = {
        "scikit-learn": partial(_scikit_learn, call),
        "scikit-learn n_jobs=-1": partial(_scikit_learn, call, n_jobs=-1),
    }
    return Case(partial(call, fastdl), quality, peers)


def _objective(samples, codes, atoms, alpha):
    return (np.sum((samples - codes @ atoms) ** 2) / 2 + alpha * abs(codes).sum()) / len(samples)


def encode(algorithm, n_samples, n_atoms):
    atoms, samples = np.split(_patches(n_atoms + n_samples), [n_atoms])
    options = {"n_nonzero_coefs": 8} if algorithm == "omp" else {"alpha": ALPHA}

    def call(package, **extra):
        return package.sparse_encode(samples, atoms, algorithm=algorithm, **options, **extra)

    return in_both(call, lambda codes: _objective(samples, codes, atoms, options.get("alpha", 0)))


def fit(name, n_samples, **options):
    samples = _patches(n_samples)

    def call(package, **extra):
        model = getattr(package, name)(alpha=ALPHA, random_state=0, **options, **extra)
        return model.fit(samples).components_

    def objective(atoms):
        return _objective(samples, fastdl.lasso(samples, atoms, ALPHA), atoms, ALPHA)

    return in_both(call, objective)


WORKLOADS = [
    *(
        Workload(
            name=f"sparse_encode_{algorithm}",
            build=encode,
            full={"algorithm": algorithm, "n_samples": n_samples, "n_atoms": 256},
            small={"algorithm": algorithm, "n_samples": 500, "n_atoms": 64},
            measure="objective",
            acceptable=0.4,
        )
        for algorithm, n_samples in (("omp", 10_000), ("lasso_lars", 2000), ("lasso_cd", 2000))
    ),
    *(
        Workload(
            name=f"estimator_{label}_{algorithm}",
            build=fit,
            full={"name": name, "fit_algorithm": algorithm, "n_components": 100, **full},
            small={"name": name, "n_samples": 500, "n_components": 64, "max_iter": 10},
            measure="objective",
            acceptable=0.34,
        )
        for label, name, full in (
            (
                "batch",
                "DictionaryLearning",
                {"n_samples": 1000, "max_iter": 10},
            ),
            (
                "minibatch",
                "MiniBatchDictionaryLearning",
                {"n_samples": 10_000},
            ),
        )
        for algorithm in ("lars", "cd")
    ),
]
