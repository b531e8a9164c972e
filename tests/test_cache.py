"""The disk cache of kernels, in a copy of the package and in processes of their own."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ROOT, run_python

OUTER = """
from fastdl.cpu._jit import helper
from fastdl.cpu.inner import inner

@helper
def outer(x):
    return inner() * x
"""
IMPORT = "from fastdl.cpu.outer import outer\n"
CALL = "print(outer(1), len(outer.stats.cache_hits))"
# Root ignores permissions, so every write under the folder is refused as a read-only mount would.
READ_ONLY = """
import errno, os, sys

def refuse(event, args):
    writes = event == "os.mkdir" or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and str(args[0]).startswith({folder!r}):
        raise OSError(errno.EROFS, "Read-only file system")

sys.addaudithook(refuse)
"""


@pytest.fixture
def package(tmp_path):
    """A copy of the CPU backend with one more kernel, whose helper is in a file of its own."""
    copy = tmp_path / "site/fastdl"
    shutil.copytree(ROOT / "fastdl/cpu", copy / "cpu", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "__init__.py").touch()
    (copy / "cpu/inner.py").write_text("from ._jit import inline\ninner = inline(lambda: 1)\n")
    (copy / "cpu/outer.py").write_text(OUTER)
    return copy


def run(package, code=CALL, *, read_only=None):
    """By default, the kernel's answer and the number of cache hits."""
    home = str(package.parents[1] / "home")
    guard = READ_ONLY.format(folder=str(read_only)) if read_only else ""
    environment = {"NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"}
    environment |= {"HOME": home, "XDG_CACHE_HOME": home}
    return run_python(guard + IMPORT + code, cwd=package.parent, **environment)


def test_the_cache_is_used_but_never_stale_or_fatal(package, tmp_path):
    assert run(package) == "1 0"
    assert run(package, read_only=tmp_path) == "1 1"  # As in a container built with the cache.

    helper = package / "cpu/inner.py"
    helper.write_text(helper.read_text().replace("1)", "2)"))
    assert run(package) == "2 0"

    (entry,) = package.rglob("*.nbc")
    os.truncate(entry, 100)
    assert run(package) == "2 0"


def test_a_read_only_install_uses_the_home_folder_or_goes_without(package, tmp_path):
    assert run(package, read_only=tmp_path) == "1 0"
    assert not list(tmp_path.rglob("*.nbc"))
    assert [run(package, read_only=package) for _ in range(2)] == ["1 0", "1 1"]
    assert not list(package.rglob("*.nbc"))


def test_several_processes_fill_a_cold_cache_at_once(package):
    # They meet before compiling. Each begins with another signature, and all share the last.
    code = """
import glob, time
open("ready{i}", "w").close()
deadline = time.monotonic() + 120
while len(glob.glob("ready*")) < 3 and time.monotonic() < deadline:
    time.sleep(0.001)
print(outer((2, 2.5, 2j)[{i}]), outer(True))
"""
    with ThreadPoolExecutor(3) as pool:
        printed = pool.map(lambda i: run(package, code.format(i=i)), range(3))
        assert list(printed) == ["2 1", "2.5 1", "2j 1"]
    again = "print(*map(outer, (2, 2.5, 2j, True)), len(outer.stats.cache_hits))"
    assert run(package, again) == "2 2.5 2j 1 4"
    assert not list(package.rglob("*.tmp"))


def test_a_kernel_gives_the_same_bits_when_compiled_as_when_loaded(tmp_path):
    code = """
    import hashlib
    import numpy as np
    from fastdl.autoencoder import decompose

    rng = np.random.default_rng(0)
    weights, atoms = rng.standard_normal((2, 24, 100))
    supports = rng.random((3001, 24)).argsort()[:, :13]
    parts = decompose(weights, atoms, supports, m1=0.2, m2=1, bias=0.1, lambda2=0.2, n_jobs=1)
    print(hashlib.sha256(np.column_stack(parts)).hexdigest())
    """
    compiled, loaded = (run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert compiled == loaded
