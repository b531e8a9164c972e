"""Calls that take seconds: how long Ctrl-C would wait, and whether one job means one core.

All times are CPU times, which other processes do not stretch.
"""

import signal
import time
import warnings

import numpy as np

import fastdl
from fastdl import autoencoder, image, sphere

# Each call is interrupted once it has used so many seconds.
PATIENCE = 0.5

_rng = np.random.default_rng(0)
SAMPLES, ATOMS, WIDE = (
    _rng.random(shape) - 0.5 for shape in [(200_000, 64), (2048, 64), (4096, 768)]
)
MANY_ATOMS = np.tile(ATOMS, (8, 1))  # One product with `ATOMS` may be over before the interrupt.
IMAGE = SAMPLES.reshape(-1, 2000)
SUPPORTS = np.arange(16 * len(SAMPLES)).reshape(-1, 16) % len(ATOMS)


def _coder(**options):
    return fastdl.SparseCoder(ATOMS, sparse_output=True, **options)


def _fit(kind, *args, **options):
    return lambda **jobs: kind(*args, **options, **jobs).fit(SAMPLES)


LONG = {
    "omp": lambda **jobs: fastdl.omp(SAMPLES, ATOMS, 32, **jobs),
    "omp, no Gram matrix": lambda **jobs: fastdl.omp(WIDE, np.tile(WIDE, (2, 1)) + 0.1, 16, **jobs),
    "omp, long codes": lambda **jobs: fastdl.omp(WIDE[:, :256], WIDE[:512, 256:512], 256, **jobs),
    "omp, masked": lambda **jobs: fastdl.omp(SAMPLES, ATOMS, 32, mask=np.arange(64) > 3, **jobs),
    "lasso": lambda **jobs: fastdl.lasso(SAMPLES, ATOMS[:256], 1e-4, **jobs),
    "elastic net": lambda **jobs: fastdl.lasso(SAMPLES[:, :16], ATOMS[:256, :16], 0, l2=5, **jobs),
    "lars": lambda **jobs: fastdl.lars(SAMPLES, ATOMS[:256], 64, **jobs),
    "soft_threshold": lambda **jobs: fastdl.soft_threshold(SAMPLES, MANY_ATOMS, 3, **jobs),
    "SparseCoder": lambda **jobs: _coder(**jobs).transform(SAMPLES),
    "learn": lambda **jobs: fastdl.learn(SAMPLES, 1024, **jobs),
    "minimize": lambda **jobs: sphere.minimize(SAMPLES, **jobs),
    "recover": lambda **jobs: sphere.recover(SAMPLES, **jobs),
    "recover, sequential": lambda **jobs: sphere.recover(SAMPLES, method="sequential", **jobs),
    "train": lambda **jobs: autoencoder.train(SAMPLES, 2048, **jobs),
    "encode": lambda **jobs: autoencoder.Loss(SAMPLES, bias=3, **jobs).encode(MANY_ATOMS),
    "full_batch_descent": lambda **jobs: autoencoder.full_batch_descent(
        SAMPLES, ATOMS, SUPPORTS, step=1e-3, **jobs
    ),
    "decompose": lambda **jobs: autoencoder.decompose(
        ATOMS, ATOMS, np.tile(np.arange(200), (4000, 1)), m1=0, m2=1, **jobs
    ),
    "denoise": lambda **jobs: image.denoise(IMAGE, **jobs),
    "inpaint": lambda **jobs: image.inpaint(IMAGE, IMAGE > 0, **jobs),
    "DictionaryLearning": _fit(fastdl.DictionaryLearning, 256),
    "MiniBatchDictionaryLearning": _fit(fastdl.MiniBatchDictionaryLearning, 2048, alpha=0.1),
    "CompleteDictionaryLearning": _fit(fastdl.CompleteDictionaryLearning),
    "SparseAutoencoder": _fit(fastdl.SparseAutoencoder, 2048),
}


def _round_trip(model):
    model.fit(SAMPLES[:2000])
    model.inverse_transform(model.transform(SAMPLES[:20_000]))
    model.score(SAMPLES[:20_000])


# Calls whose matrix products are NumPy's.
SHORT = {
    "linear codes": lambda **jobs: _round_trip(
        fastdl.CompleteDictionaryLearning(max_iter=1, **jobs)
    ),
    "network codes": lambda **jobs: _round_trip(fastdl.SparseAutoencoder(64, max_iter=1, **jobs)),
    "decode": lambda **jobs: autoencoder.Loss(ATOMS, **jobs).decode(ATOMS[:64], SAMPLES[:50_000]),
}


def _elsewhere():
    """The CPU time of all other threads."""
    return time.process_time() - time.thread_time()


def _wait_for_idle_threads():
    """BLAS's workers spin for a while after they start, and after each product."""
    before = -1
    while (now := _elsewhere()) - before > 1e-3:
        before = now
        time.sleep(0.05)


def _measure(call, patience):
    """Python runs handlers only between kernels, so the gaps in a fast timer show every wait."""
    _wait_for_idle_threads()
    ticks, before, interrupted = [time.thread_time()], _elsewhere(), False

    def tick(*_):
        ticks.append(time.thread_time())
        if ticks[-1] - ticks[0] > patience:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        call(n_jobs=1)
    except KeyboardInterrupt:
        interrupted = True
    signal.setitimer(signal.ITIMER_REAL, 0)
    wait = np.diff([*ticks, time.thread_time()]).max()
    return {"interrupted": interrupted, "wait": wait, "elsewhere": _elsewhere() - before}


def main():
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    fastdl.precompile(dtype=np.float64, parallel=False)
    results = {name: _measure(call, PATIENCE) for name, call in LONG.items()}
    return results | {name: _measure(call, np.inf) for name, call in SHORT.items()}
