"""Learning a planted overcomplete dictionary, and learning on image patches with the lasso."""

import warnings
from functools import cache, partial

import numpy as np

import fastdl
from fastdl.datasets import fixed_sparsity_codes, random_dictionary
from fastdl.image import extract_patches
from fastdl.metrics import recovery_rate

from ..workload import Case, Workload


def _atoms(result):
    return getattr(result, "dictionary", result)


def spams_learner(samples, n_atoms, **options):
    import joblib
    import spams

    options = {"iter": 600, "batchsize": 512, "numThreads": joblib.cpu_count()} | options
    return lambda: (
        spams.trainDL(np.asfortranarray(samples.T), K=n_atoms, verbose=False, **options).T
    )


def _scikit_learn(samples, n_atoms, alpha, algorithm):
    """With its own batch size and stopping rule."""
    from sklearn.decomposition import MiniBatchDictionaryLearning

    def run():
        options = {"alpha": alpha, "fit_algorithm": algorithm, "random_state": 0}
        with warnings.catch_warnings(action="ignore"):
            return MiniBatchDictionaryLearning(n_atoms, **options).fit(samples).components_

    return run


def _lasso_peers(samples, n_atoms, alpha):
    peers = {"SPAMS lasso": partial(spams_learner, samples, n_atoms, mode=2, lambda1=alpha)}
    for algorithm in ("lars", "cd"):
        peer = partial(_scikit_learn, samples, n_atoms, alpha, algorithm)
        peers[f"scikit-learn {algorithm}"] = peer
    return peers


def planted(dtype, n_features, n_atoms, n_nonzero, n_samples):
    """Gaussian atoms and weights, with noise at 30 dB."""
    rng = np.random.default_rng(0)
    truth = random_dictionary(n_atoms, n_features, random_state=rng)
    clean = fixed_sparsity_codes(n_samples, n_atoms, n_nonzero, random_state=rng) @ truth
    samples = rng.normal(clean, clean.std() * 10**-1.5).astype(dtype)
    peers = {"SPAMS OMP": partial(spams_learner, samples, n_atoms, mode=3, lambda1=n_nonzero)}
    return Case(
        partial(fastdl.learn, samples, n_atoms, n_nonzero=n_nonzero, random_state=0),
        lambda result: 1 - recovery_rate(_atoms(result), truth),
        peers | _lasso_peers(samples, n_atoms, 0.2),
    )


@cache
def _patches(count):
    """Centred 8 × 8 patches of unit norm, in random order."""
    from skimage.data import camera

    patches = extract_patches(camera(), 8, max_patches=count, remove_mean=True, random_state=0)
    patches /= np.linalg.norm(patches, axis=1, keepdims=True)
    return np.random.default_rng(0).permutation(patches)


def patches(dtype, n_atoms, n_samples, alpha):
    held_out, training = np.split(_patches(n_samples + n_samples // 10), [n_samples // 10])
    samples = training.astype(dtype)

    def objective(result):
        atoms = _atoms(result).astype(np.float64)
        codes = fastdl.lasso(held_out, atoms, alpha)
        squares = np.sum((held_out - codes @ atoms) ** 2)
        return (squares / 2 + alpha * np.abs(codes.data).sum()) / len(held_out)

    run = partial(fastdl.learn, samples, n_atoms, alpha=alpha, random_state=0)
    return Case(run, objective, _lasso_peers(samples, n_atoms, alpha))


_PLANTED = ("n_features", "n_atoms", "n_nonzero", "n_samples")

WORKLOADS = [
    workload
    for dtype in ("float32", "float64")
    for workload in (
        Workload(
            name=f"learn_planted_{dtype}",
            build=planted,
            full={"dtype": dtype, **dict(zip(_PLANTED, (64, 256, 6, 50_000), strict=True))},
            small={"dtype": dtype, **dict(zip(_PLANTED, (20, 50, 3, 10_000), strict=True))},
            measure="share of atoms missed",
            acceptable=0,
            iterative=True,
        ),
        Workload(
            name=f"learn_patches_{dtype}",
            build=patches,
            full={"dtype": dtype, "n_atoms": 256, "n_samples": 100_000, "alpha": 0.15},
            small={"dtype": dtype, "n_atoms": 64, "n_samples": 5000, "alpha": 0.15},
            measure="held-out objective",
            acceptable=0.36,
            iterative=True,
        ),
    )
]
