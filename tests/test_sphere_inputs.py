"""What every entry point of the sphere promises about threads, pickling and memory."""

import pickle

import numpy as np
import pytest

from fastdl.datasets import bernoulli_gaussian_codes
from fastdl.sphere import LogCosh, minimize, recover
from tests.support import run_python

CALLS = {
    "LogCosh": lambda y, **options: LogCosh(y, 0.1, **options).hessian(np.ones(np.shape(y)[-1])),
    "minimize": lambda y, **options: minimize(y, random_state=0, **options).q,
    "recover": lambda y, **options: recover(y, random_state=0, **options).dictionary,
}


@pytest.fixture
def clean(rng):
    return 1.0 * (rng.integers(1, 60, (400, 3)) * (rng.random((400, 3)) < 0.3)) @ np.tri(3)


@pytest.mark.parametrize("call", CALLS)
def test_the_thread_count_changes_no_bit(call, dtype):
    samples = bernoulli_gaussian_codes(30_000, 20, 0.3, random_state=0).toarray().astype(dtype)
    np.testing.assert_array_equal(CALLS[call](samples, n_jobs=1), CALLS[call](samples, n_jobs=2))


def test_objects_and_results_pickle(clean):
    f, result = pickle.loads(pickle.dumps((LogCosh(clean), recover(clean, random_state=0))))
    assert f.value([1, 0, 0]) == LogCosh(clean).value([1, 0, 0])
    np.testing.assert_array_equal(result.dictionary, CALLS["recover"](clean))


def test_memory():
    """Numba allocates through Python's allocator, so tracemalloc sees the kernels' scratch too."""
    printed = run_python("""
        import tracemalloc
        import numpy as np
        from fastdl import datasets, sphere

        def peak(call, samples):
            call(samples)
            tracemalloc.start()
            call(samples)
            return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

        def derivatives(samples):
            f, q = sphere.LogCosh(samples), np.eye(20)
            f.value_and_gradient(q), f.riemannian_hessian(q[0]), f.hessian_vector(q[0], q[1])

        samples = datasets.bernoulli_gaussian_codes(1_000_000, 20, 0.3, random_state=0).toarray()
        print(peak(derivatives, samples)[0], peak(sphere.recover, samples[:20_000])[0])
    """)
    logcosh, recovery = map(int, printed.split())
    assert logcosh < 1_000_000  # under a byte a sample
    assert recovery < 1.5 * 20_000 * 20 * 8
