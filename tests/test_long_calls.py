"""Ctrl-C, the use of cores, and the growth of time and memory with the problem."""

import sys
import time
import tracemalloc

import numpy as np
import pytest

import fastdl
from fastdl import autoencoder, datasets, image, sphere
from tests.probes import probe


@pytest.fixture(scope="module")
def measured():
    if sys.platform == "win32":
        pytest.skip("needs an interval timer")
    return probe("long_calls", OPENBLAS_NUM_THREADS="2", NUMBA_NUM_THREADS="2")


def test_ctrl_c_ends_every_long_call_promptly(measured):
    # One thread is the worst case. The limit leaves room for a slow core.
    assert not {name: each for name, each in measured.items() if each["wait"] > 2}
    ignored = {name for name, each in measured.items() if not each["interrupted"]}
    assert ignored == {"linear codes", "network codes", "decode"}  # These were never sent one.


def test_one_job_uses_one_core(measured):
    assert not {name: each for name, each in measured.items() if each["elsewhere"] > 0.005}


def steps(count):
    return {"callback": lambda step: step["n_iter"] == count, "random_state": 0, "n_jobs": 1}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def planted(n_samples):
    return datasets.bernoulli_gaussian_codes(n_samples, 20, 0.3, random_state=0).toarray()


def omp(samples, atoms):
    fastdl.omp(samples, atoms, 4, n_jobs=1)


def learn(samples, n_atoms):
    fastdl.learn(samples, n_atoms, n_nonzero=4, batch_size=2000, **steps(4))


def gradient(samples, weights):
    autoencoder.Loss(samples, bias=10, n_jobs=1).gradient(weights)


# The call, its arguments at a size, and how many times more scratch memory ten times that may take.
GROWTH = {
    "omp, samples": (omp, lambda s: (normal(5000 * s, 32), normal(128, 32)), 11),
    "omp, atoms": (omp, lambda s: (normal(200, 16), normal(2500 * s, 16)), 11),
    "learn, samples": (learn, lambda s: (normal(20_000 * s, 32), 64), 1.5),
    "learn, atoms": (learn, lambda s: (normal(8000, 16), 100 * s), 11),
    "gradient, samples": (gradient, lambda s: (normal(20_000 * s, 32), normal(64, 32)), 11),
    "gradient, atoms": (gradient, lambda s: (normal(2000, 32), normal(256 * s, 32)), 11),
    "train, samples": (
        lambda y: autoencoder.train(y, 64, **steps(2)),
        lambda s: (normal(20_000 * s, 32),),
        11,
    ),
    "minimize, samples": (
        lambda y: sphere.minimize(y, **steps(3)),
        lambda s: (planted(20_000 * s),),
        11,
    ),
    "recover, samples": (
        lambda y: sphere.recover(y, random_state=0, n_jobs=1),
        lambda s: (planted(20_000 * s),),
        1.5,
    ),
    "denoise, pixels": (
        lambda y: image.denoise(y, 1, dictionary=image.overcomplete_dct(), stride=4, n_jobs=1),
        lambda s: (normal(512, 512 * s).astype(np.float32),),
        2,
    ),
}


def cost(call, arguments):
    """This thread's least CPU time, and the peak of memory, which includes Numba's."""
    times = []
    for _ in range(2):
        start = time.thread_time()
        call(*arguments)
        times.append(time.thread_time() - start)
    tracemalloc.start()
    try:
        call(*arguments)
        return min(times), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", GROWTH)
def test_ten_times_the_size_costs_what_the_manual_says(name):
    call, arguments, memory_factor = GROWTH[name]
    (seconds, peak), (more_seconds, higher_peak) = (cost(call, arguments(s)) for s in (1, 10))
    assert more_seconds < 40 * max(seconds, 0.005)  # Linear growth gives 10, and quadratic 100.
    assert higher_peak < memory_factor * peak
