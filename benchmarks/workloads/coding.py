"""OMP and the lasso, on image patches and on a larger planted problem."""

from functools import cache, partial

import numpy as np
from scipy.sparse import csr_array

import fastdl
from fastdl.datasets import fixed_sparsity_codes, random_dictionary
from fastdl.image import extract_patches

from ..workload import Case, Workload


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@cache
def patches(n_samples, n_atoms):
    """Centred 8 × 8 patches of unit norm, and atoms fitted to them by a few rounds of MOD."""
    from skimage.data import camera

    cut = partial(extract_patches, camera(), 8, remove_mean=True)
    training = unit(
        np.random.default_rng(0).permutation(cut(max_patches=30 * n_atoms, random_state=1))
    )
    atoms = training[:n_atoms]
    for _ in range(10):
        codes = fastdl.omp(training, atoms, 5)
        atoms = unit(np.linalg.solve((codes.T @ codes).toarray(), codes.T @ training))
    return unit(cut(max_patches=n_samples, random_state=0)), atoms


@cache
def planted(n_samples, n_atoms):
    """Unit-norm mixtures of one atom in 32, four atoms a feature, with noise at 20 dB."""
    rng = np.random.default_rng(0)
    atoms = random_dictionary(n_atoms, n_atoms // 4, random_state=rng)
    clean = unit(fixed_sparsity_codes(n_samples, n_atoms, n_atoms // 32, random_state=rng) @ atoms)
    return unit(clean + 0.1 * unit(rng.normal(size=clean.shape))), atoms


def spams_coder(samples, atoms, n_nonzero, alpha, mask=None, positive=False, lars=False):
    import joblib
    import spams

    if lars:
        name, options = "lasso", {"lambda1": 0.0, "L": n_nonzero, "mode": 2}
    elif alpha:  # It multiplies the penalty by the share that is observed.
        penalty = alpha if mask is None else alpha / mask.mean()
        name, options = "lasso", {"lambda1": penalty, "mode": 2, "pos": positive}
    else:  # Its float32 OMP returns zeros unless the other two limits are given.
        name, options = "omp", {"L": n_nonzero, "eps": 0.0, "lambda1": 0.0}
    if mask is not None:
        name, options = f"{name}Mask", options | {"B": mask.T}
    call = partial(getattr(spams, name), numThreads=joblib.cpu_count(), **options)
    return lambda: call(np.asfortranarray(samples.T), D=np.asfortranarray(atoms.T)).T


def _scikit_learn(samples, atoms, n_nonzero, alpha, algorithm):
    from sklearn.decomposition import sparse_encode

    options = {"algorithm": algorithm, "n_nonzero_coefs": n_nonzero, "alpha": alpha}
    return partial(sparse_encode, samples, atoms, n_jobs=-1, **options)


def _dictlearn(samples, atoms, n_nonzero, alpha):
    from dictlearn import sparse_encode

    if alpha:  # Its objective has no ½.
        return partial(sparse_encode, samples, atoms, algorithm="lasso", alpha=2 * alpha)
    return partial(sparse_encode, samples, atoms, algorithm="batch_omp", n_nonzero_coefs=n_nonzero)


def coding(data, dtype, n_samples, n_atoms, n_nonzero=None, alpha=None, **options):
    problem = {"patches": patches, "planted": planted}[data](n_samples, n_atoms)
    samples, atoms = (np.ascontiguousarray(array, dtype) for array in problem)

    def objective(codes):
        codes = csr_array(codes).astype(np.float64)
        squares = np.sum((samples - codes @ atoms) ** 2)
        return (squares / 2 + (alpha or 0) * np.abs(codes.data).sum()) / n_samples

    arguments = samples, atoms, n_nonzero, alpha
    peers = {
        "SPAMS": partial(spams_coder, *arguments),
        "dictlearn": partial(_dictlearn, *arguments),
    }
    for algorithm in ("lasso_lars", "lasso_cd") if alpha else ("omp",):
        peers[f"scikit-learn {algorithm}"] = partial(_scikit_learn, *arguments, algorithm)
    method = fastdl.lasso if alpha else fastdl.omp
    return Case(partial(method, samples, atoms, alpha or n_nonzero, **options), objective, peers)


_SIZES = {
    "patches": {"n_samples": 100_000, "n_atoms": 256},
    "planted": {"n_samples": 20_000, "n_atoms": 1024},
}
# Each rule, with the objective to reach at the small size. The lasso uses about 15 and 31 atoms.
_RULES = [
    ("omp", "patches", {"n_nonzero": 8}, 0.12),
    ("omp", "planted", {"n_nonzero": 32}, 1e-6),
    # SPAMS's OMP is order-recursive, so these two are the ones that reach its objective exactly.
    ("ormp", "patches", {"n_nonzero": 8, "order_recursive": True}, 0.116),
    ("ormp", "planted", {"n_nonzero": 32, "order_recursive": True}, 2e-7),
    ("lasso", "patches", {"alpha": 0.15}, 0.33),
    ("lasso", "planted", {"alpha": 0.044}, 0.0823),
]

WORKLOADS = [
    Workload(
        name=f"{method}_{data}_{dtype}",
        build=coding,
        full={"data": data, "dtype": dtype, **_SIZES[data], **rule},
        small={"data": data, "dtype": dtype, "n_samples": 200, "n_atoms": 160, **rule},
        measure="objective",
        acceptable=acceptable,
    )
    for method, data, rule, acceptable in _RULES
    for dtype in ("float32", "float64")
]
