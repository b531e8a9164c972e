"""Filling the kernel cache ahead of the first call, by running each family on a small problem."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastdl import _validation as check
from fastdl import autoencoder, coding, datasets, image, sphere
from fastdl.learning import learn


def precompile(*families: str, dtype: DTypeLike | None = None, parallel: bool = True) -> None:
    """Compile the CPU kernels into the disk cache, so that later processes start quickly.

    Call it while building a container image or after installing. What is already in the cache is
    only loaded. The estimators need the families of the functions behind them.

    Parameters
    ----------
    *families : {"coding", "learning", "sphere", "autoencoder", "image"}
        All of them by default.
    dtype : {float32, float64}, optional
        That of the samples. Both by default.
    parallel : bool
        Also compile the builds that use several threads. This starts Numba's threads, so children
        that this process forks later will each use one core.

    Examples
    --------
    >>> precompile("coding", dtype=np.float64, parallel=False)
    """
    runs = [_FAMILIES[check.choice(name, "family", _FAMILIES)] for name in families or _FAMILIES]
    dtypes = ("float32", "float64")
    chosen = dtypes if dtype is None else [check.choice(np.dtype(dtype).name, "dtype", dtypes)]
    check.flag(parallel, "parallel")
    samples = datasets.bernoulli_gaussian_codes(600, 20, 0.2, random_state=0).toarray()
    from fastdl import cpu  # Numba is slow to import.
    from fastdl.cpu._jit import Kernel

    for name in chosen:
        cpu.largest_magnitude(np.zeros(cpu.SHARED_BYTES // 4 + 1, name))
        for run in runs:
            run(samples.astype(name))
    if parallel:
        for kernel in Kernel.instances:
            kernel.compile_parallel()


def _steps(count: int) -> dict[str, Any]:
    """The options of a short fit that does not warn."""
    return {"callback": lambda step: step["n_iter"] == count, "random_state": 0, "n_jobs": 1}


def _lasso(samples: Any) -> None:
    for each in (samples, samples.astype(np.float64)):  # It may turn to float64.
        coding.lasso(each, samples[:30], 1, n_jobs=1)


def _coding(samples: Any) -> None:
    atoms = datasets.random_dictionary(30, samples.shape[1], random_state=0)
    coding.omp(samples, atoms, 3, n_jobs=1)
    _lasso(samples)
    coding.lars(samples, atoms, 3, n_jobs=1)
    coding.soft_threshold(samples, atoms, 1, n_jobs=1)


def _learning(samples: Any) -> None:
    learn(samples, 30, n_nonzero=3, **_steps(8))
    _lasso(samples)


def _sphere(samples: Any) -> None:
    # The sequential method searches in float64, whatever the samples are.
    for each in (samples, samples.astype(np.float64)):
        f, points = sphere.LogCosh(each, n_jobs=1), np.eye(samples.shape[1])
        f.value(points)
        f.hessian(points[0])
        sphere.minimize(each, **_steps(1))
    sphere.recover(samples[:, :4], **_steps(100))


def _autoencoder(samples: Any) -> None:
    weights = autoencoder.train(samples, 30, **_steps(2)).dictionary
    autoencoder.Loss(samples, n_jobs=1).encode(weights)
    for k in (2, 30):
        supports = np.tile(np.arange(k), (len(samples), 1))
        autoencoder.decompose(weights, weights, supports, m1=0, m2=1, n_jobs=1)


def _image(samples: Any) -> None:
    # The ratio of range to noise chooses the precision, not the image's dtype.
    for sigma in (0.1, 1e-5) if samples.dtype == np.float64 else (0.1,):
        image.denoise(samples[:40], sigma, patch_size=5, n_atoms=30, n_jobs=1)
    observed = np.ones(samples[:40].shape, bool)
    observed[10:14] = False
    image.inpaint(samples[:40], observed, patch_size=5, n_atoms=30, n_jobs=1)


_FAMILIES: dict[str, Callable[[Any], None]] = {
    "coding": _coding,
    "learning": _learning,
    "sphere": _sphere,
    "autoencoder": _autoencoder,
    "image": _image,
}
