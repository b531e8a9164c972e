"""The kernels must survive the program around them. Each case has a process of its own."""

import os
import shutil
import sys
import textwrap

import pytest

from tests.support import ROOT, run_python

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


def test_one_job_starts_no_threads():
    code = """
        from fastdl import cpu, sphere
        sphere.LogCosh(np.ones((20_000, 20)), n_jobs=1).value(np.ones(20))
        print(cpu._threads._layer())
    """
    assert run(code) == "None"


@pytest.fixture
def package(tmp_path):
    """A copy of the package with one more kernel, whose helper is in a file of its own."""
    copy = tmp_path / "fastdl"
    shutil.copytree(ROOT / "fastdl", copy, ignore=shutil.ignore_patterns("__pycache__"))
    jit = "from fastdl.cpu._jit import helper, inline\n"
    (copy / "cpu/inner.py").write_text(f"{jit}inner = inline(lambda: 1)\n")
    outer = f"{jit}from fastdl.cpu.inner import inner\n@helper\ndef outer():\n    return inner()\n"
    (copy / "cpu/outer.py").write_text(outer)
    return copy


def answer_and_cache_hits(package, **environment):
    code = "from fastdl.cpu.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    environment = {"NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"} | environment
    return run_python(code, cwd=package.parent, **environment)


def test_the_cache_is_used_but_never_stale_or_fatal(package):
    assert answer_and_cache_hits(package) == "1 0"
    assert answer_and_cache_hits(package) == "1 1"

    helper = package / "cpu/inner.py"
    helper.write_text(helper.read_text().replace("1)", "2)"))
    assert answer_and_cache_hits(package) == "2 0"

    (entry,) = package.rglob("*.nbc")
    os.truncate(entry, 100)
    assert answer_and_cache_hits(package) == "2 0"


def test_no_writable_cache_folder(package):
    # Files where the folders should be stop even root, whom permissions would not.
    blocked = package / "cpu/__pycache__"
    blocked.touch()
    assert answer_and_cache_hits(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "1 0"
