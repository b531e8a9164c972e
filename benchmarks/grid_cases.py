"""The grid's problems at any shape, with the peers that the workload table does not have."""

from functools import cache, partial

import numpy as np
from scipy.sparse import csr_array

import fastdl
from fastdl import image, metrics
from fastdl.datasets import fixed_sparsity_codes, random_dictionary

from .workload import Case
from .workloads import coding, estimators, learning, sphere
from .workloads.image import photograph

# Longer sets repeat this many samples, which saves making them.
_DISTINCT = 20_000
_SCORED = 2000


@cache
def _embeddings():
    """DistilBERT's 30,522 token embeddings of 768 features: centred, of unit norm and shuffled."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    path = hf_hub_download("distilbert/distilbert-base-uncased", "model.safetensors")
    with safe_open(path, "numpy") as file:
        rows = file.get_tensor("distilbert.embeddings.word_embeddings.weight")
    return np.random.default_rng(0).permutation(coding.unit(rows - rows.mean(axis=0)))


@cache
def _mixtures(n, h, k, positive):
    """Unit-norm mixtures of `k` atoms with noise at 20 dB, and the atoms."""
    rng = np.random.default_rng(0)
    atoms = random_dictionary(h, n, random_state=rng)
    codes = fixed_sparsity_codes(min(_DISTINCT, 2**22 // n), h, k, random_state=rng)
    clean = coding.unit((abs(codes) if positive else codes) @ atoms)
    return coding.unit(clean + 0.1 * coding.unit(rng.normal(size=clean.shape))), atoms


def problem(n_samples, n, h, k, *, dtype="float64", order="C", real=False, positive=False):
    """Samples and atoms. Real atoms are other tokens' embeddings."""
    samples, atoms = np.split(_embeddings(), [-h]) if real else _mixtures(n, h, k, positive)
    samples = np.resize(samples.astype(dtype), (n_samples, n))
    return np.asarray(samples, order=order), np.asarray(atoms, dtype, order)


def _objective(samples, atoms, alpha, mask, codes):
    codes = csr_array(csr_array(codes)[:_SCORED], dtype=np.float64)
    residuals = (samples[:_SCORED] - codes @ atoms) * (1 if mask is None else mask[:_SCORED])
    return (np.sum(residuals**2) / 2 + alpha * np.abs(codes.data).sum()) / len(residuals)


def numpy_omp(samples, atoms, k):
    """All samples step together, with no Gram matrix: good for few steps or very many atoms."""
    residuals, support = samples, np.empty((len(samples), k), np.intp)
    for size in range(1, k + 1):
        for start in range(0, len(samples), 256):
            products = residuals[start : start + 256] @ atoms.T
            support[start : start + 256, size - 1] = np.abs(products, out=products).argmax(axis=1)
        rows = atoms[support[:, :size]]
        weights = rows @ samples[:, :, None]
        weights = np.linalg.solve(rows @ rows.mT, weights) if size > 1 else weights
        residuals = samples - (weights.mT @ rows)[:, 0] if size < k else None
    starts = np.arange(0, support.size + 1, k)
    return csr_array((weights.ravel(), support.ravel(), starts), (len(samples), len(atoms)))


def numpy_threshold(samples, atoms, alpha):
    products = samples @ atoms.T
    products -= np.clip(products, -alpha, alpha)
    return products


def encode(method, n_samples, n, h, k, masked=False, prepared=False, options=(), **form):
    """`k` is the atoms in a sample, and in a code if the method takes a count."""
    options = dict(options) | ({"positive": True} if form.get("positive") else {})
    samples, atoms = problem(n_samples, n, h, k, **form)
    mask = None
    if masked:  # The same number in each row, since SPAMS scales its penalty by it.
        row = np.arange(n) < 0.7 * n
        mask = np.random.default_rng(0).permuted(np.tile(row, (n_samples, 1)), axis=1)
    alpha = {"lasso": 0.1 if form.get("real") else 0.2 / k**0.5, "soft_threshold": 0.3}.get(method)
    options |= {"alpha": alpha} if alpha else {"n_nonzero": k}
    run = partial(getattr(fastdl, method), samples, atoms, mask=mask, **options)
    if prepared:
        run = partial(fastdl.Coder(atoms, method, **options).encode, samples)
    if method == "soft_threshold":
        peers = {"NumPy": lambda: partial(numpy_threshold, samples, atoms, alpha)}
    else:
        extra = {"mask": mask, "positive": "positive" in options, "lars": method == "lars"}
        peers = {
            "SPAMS": partial(coding.spams_coder, samples, atoms, k, alpha, **extra),
            "NumPy": lambda: partial(numpy_omp, samples, atoms, k),
        }
    return Case(run, partial(_objective, samples, atoms, alpha or 0, mask), peers)


def learn(n_samples, n, h, k, alpha=None, **form):
    samples, _ = problem(n_samples + _SCORED, n, h, k, **form)
    # Only samples that do not repeat can be held out.
    held_out, samples = samples[:500], samples[_SCORED:]
    if n_samples > _DISTINCT - _SCORED:
        samples = np.resize(samples[: _DISTINCT - _SCORED], samples.shape)
    samples, positive = np.asarray(samples, order=form.get("order", "C")), "positive" in form
    rule = {"alpha": alpha} if alpha else {"n_nonzero": k}

    def objective(result):
        atoms = getattr(result, "dictionary", result)
        coder = fastdl.Coder(atoms, "lasso" if alpha else "omp", positive=positive, **rule)
        return _objective(held_out, atoms, alpha or 0, None, coder.encode(held_out))

    mode = {"mode": 2 if alpha else 3, "lambda1": alpha or k, "posAlpha": positive}
    peers = {
        f"SPAMS, {count} batches": partial(learning.spams_learner, samples, h, iter=count, **mode)
        for count in ((10, 20, 30) if n * h > 10**5 else (20, 30, 50, 70, 100, 150, 200, 300))
    }
    run = partial(fastdl.learn, samples, h, positive_codes=positive, random_state=0, **rule)
    return Case(run, objective, peers)


def transform(n_samples, n, h, k):
    """SPAMS must make dense codes too."""
    samples, atoms = problem(n_samples, n, h, k)

    def call(package, **extra):
        return package.SparseCoder(atoms, transform_n_nonzero_coefs=k, **extra).transform(samples)

    def with_spams():
        coder = coding.spams_coder(samples, atoms, k, None)
        return lambda: coder().toarray()

    case = estimators.in_both(call, partial(_objective, samples, atoms, 0, None))
    return Case(case.run, case.quality, case.peers | {"SPAMS": with_spams})


def fit(name, n_samples, n, h, k, **options):
    """An estimator or function of scikit-learn's, with the same arguments in both packages."""
    samples, alpha = problem(n_samples, n, h, k)[0], 0.1
    options |= {"alpha": alpha, "random_state": 0}

    def call(package, **extra):
        if name.islower():
            return getattr(package, name)(samples, h, **options, **extra)[1]
        return getattr(package, name)(h, **options, **extra).fit(samples).components_

    def objective(atoms):
        return _objective(samples, atoms, alpha, None, fastdl.lasso(samples, atoms, alpha))

    return estimators.in_both(call, objective)


def complete(n_samples, n):
    truth = random_dictionary(n, condition=5, random_state=2)
    samples = sphere.sparse_samples(n_samples, n) @ truth
    return Case(
        lambda: fastdl.CompleteDictionaryLearning(random_state=0).fit(samples).components_,
        lambda atoms: metrics.atom_error(atoms, truth),
        {"FastICA": partial(sphere.fastica, samples)},
    )


def round_trip(side, size):
    """Cutting every patch, and averaging them back."""
    pixels = photograph("coins", side)

    def with_scikit_learn():
        from sklearn.feature_extraction import image as peer

        cut = partial(peer.extract_patches_2d, pixels, (size, size))
        return lambda: peer.reconstruct_from_patches_2d(cut(), pixels.shape)

    return Case(
        lambda: image.assemble_patches(image.extract_patches(pixels, size), pixels.shape, size),
        partial(sphere.relative_error, expected=pixels),
        {"scikit-learn": with_scikit_learn},
    )
