"""The kernels must survive the program around them. Each case has a process of its own."""

import sys
import textwrap

import pytest

import fastdl
from tests.entry_points import ENTRIES
from tests.probes import probe
from tests.support import run_python

PRELUDE = """
import multiprocessing, numpy as np

def work(_=None):
    from fastdl.sphere import LogCosh
    samples = np.random.default_rng(0).standard_normal((20_000, 20))
    return float(LogCosh(samples).value(np.ones(20)))
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
each_layer = pytest.mark.parametrize("layer", ["default", "workqueue"])


def run(code, **environment):
    return run_python(PRELUDE + textwrap.dedent(code), **environment)


@each_layer
def test_many_python_threads(layer):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(8) as pool:
            futures = [pool.submit(work) for _ in range(60)]
            print(len({work() for _ in range(20)} | {each.result() for each in futures}))
    """
    assert run(code, NUMBA_THREADING_LAYER=layer) == "1"


@linux_only
@each_layer
def test_fork_after_use(layer):
    code = """
        expected = work()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map_async(work, range(4)).get(120) == [expected] * 4, work() == expected)
    """
    assert run(code, NUMBA_THREADING_LAYER=layer) == "True True"


@linux_only
def test_fork_after_the_hosts_own_prange_and_before_our_import():
    code = """
        import numba

        @numba.njit(parallel=True)
        def host(x):
            for i in numba.prange(len(x)):
                x[i] = i

        host(np.empty(100))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(work).get(120) == work())
    """
    assert run(code) == "True"


@linux_only
def test_fork_while_another_thread_compiles():
    code = """
        import threading, time
        import fastdl.cpu
        from numba.core.compiler_lock import global_compiler_lock

        @global_compiler_lock
        def compile_slowly():
            started.set()
            time.sleep(0.5)

        started = threading.Event()
        threading.Thread(target=compile_slowly).start()
        started.wait()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(work).get(120) == work())
    """
    assert run(code) == "True"


def test_spawn_and_joblib_after_use():
    code = """
        import joblib
        from fastdl.sphere import LogCosh

        f = LogCosh(np.random.default_rng(0).standard_normal((20_000, 20)))
        expected, q = [work()] * 2, np.ones(20)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.map_async(f.value, [q, q]).get(120) == expected)
        for backend in ("threading", "multiprocessing", "loky"):
            pool = joblib.Parallel(2, backend=backend, timeout=120)
            print(pool(joblib.delayed(f.value)(q) for _ in range(2)) == expected)
    """
    assert run(code).split() == ["True"] * 4


def test_the_hosts_settings_are_left_as_they_were():
    code = """
        import numba, threadpoolctl
        from fastdl import sphere

        def fail(state):
            assert blas() == {1}
            raise KeyboardInterrupt

        def blas():
            pools = threadpoolctl.threadpool_info()
            return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

        threadpoolctl.threadpool_limits(2)
        work()
        multiprocessing.set_start_method("spawn")
        samples = np.random.default_rng(0).standard_normal((20_000, 20))
        try:
            sphere.minimize(samples, callback=fail, n_jobs=2)
        except KeyboardInterrupt:
            print(blas(), numba.get_num_threads())
    """
    assert run(code, NUMBA_NUM_THREADS="3") == "{2} 3"


def test_one_thread_lifts_the_blas_limit_that_another_set():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import threadpoolctl
        from fastdl import cpu

        def blas():
            pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            return {pool["num_threads"] for pool in pools}

        before, first, last = blas(), cpu.scope(), cpu.scope()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(first.__enter__).result()
            with last:
                pool.submit(first.__exit__, None, None, None).result()
                print(blas())
            print(blas() == before)
            with threadpoolctl.threadpool_limits(3):
                print(blas())
    """
    assert run(code, OPENBLAS_NUM_THREADS="2").split() == ["{1}", "True", "{3}"]


@pytest.fixture(scope="module")
def threaded():
    return probe("threads", NUMBA_NUM_THREADS="2")


def test_a_seed_gives_the_same_bits_on_one_thread_and_two(threaded):
    calls = threaded["calls"]
    assert [name for name in ENTRIES if not calls[name]["same"]] == []
    serial = {n for n in ENTRIES if "n_jobs" in ENTRIES[n].parameters and not calls[n]["threaded"]}
    assert {name for name in serial if not name.endswith("inverse_transform")} == {
        "SparseCoder.fit",
        "autoencoder.Loss.decode",
    }


def test_nothing_is_left_to_compile_after_precompile(threaded):
    assert threaded["missed"] == []


def test_precompiling_float32_covers_the_lassos_turn_to_float64():
    code = """
    import fastdl
    from tests.probes.threads import ENTRIES, recording_builds

    fastdl.precompile("coding", dtype="float32", parallel=False)
    samples = ENTRIES["lasso"].arguments["samples"].astype("float32")
    with recording_builds() as builds:
        ENTRIES["lasso"](samples=samples, alpha=1e-7, n_jobs=1)
    print(builds.call_count)
    """
    assert run_python(code) == "0"


@pytest.mark.parametrize(
    ("families", "options", "name"),
    [(["omp"], {}, "family"), ([], {"dtype": int}, "dtype"), ([], {"parallel": 1}, "parallel")],
)
def test_precompile_refuses_bad_arguments(families, options, name):
    with pytest.raises((TypeError, ValueError), match=f"{name} must"):
        fastdl.precompile(*families, **options)
