"""What the real compiler and the real CuPy can tell without a GPU."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support import ROOT, run_python

pytestmark = pytest.mark.skipif(
    not (find_spec("numba_cuda") and find_spec("cupy"))
    and not os.getenv("FASTDL_REQUIRE_COMPILER"),
    reason="the CUDA compiler is absent; `make cuda-compiler` installs it",
)


@pytest.fixture(scope="module")
def compiled():
    """Every kernel in both dtypes, for sm_90."""
    command = [sys.executable, "-W", "error", "-m", "tests.cuda.compiling"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return {each["name"]: each for each in map(json.loads, done.stdout.splitlines())}


def test_every_kernel_compiles(compiled):
    declared = sum(
        path.read_text("utf-8").count("@kernel(") for path in (ROOT / "fastdl/cuda").glob("*.py")
    )
    assert len({name.split("[")[0].split()[0] for name in compiled}) == declared
    assert all(each["entry"] for each in compiled.values())


def test_nothing_spills_or_leaves_the_registers(compiled):
    assert not {name for name, each in compiled.items() if each["spilled"] or each["stack"]}


def test_float32_kernels_do_no_float64_arithmetic(compiled):
    found = {name: each["float64"] for name, each in compiled.items() if each["float64"]}
    assert found, "the search finds nothing even in float64 kernels"
    assert not {name: found[name] for name in found if compiled[name]["narrow"]}


def test_a_launch_sends_what_the_kernel_declares(compiled):
    assert not {name for name, each in compiled.items() if each["sent"] != each["declared"]}


def test_the_stand_in_offers_nothing_that_cupy_lacks():
    lacking = run_python("""
        import cupy, cupyx.scipy.sparse
        from tests.cuda import strict_cupy as fake

        pairs = [
            (fake.cupy, cupy), (fake.cupy.linalg, cupy.linalg), (fake.ndarray, cupy.ndarray),
            (fake.sparse, cupyx.scipy.sparse), (fake.csr_array, cupyx.scipy.sparse.csr_array),
        ]
        own = {"_values", "__slots__", "__getattr__", "__weakref__", "__imatmul__"}
        names = [(name, real) for ours, real in pairs for name in vars(ours) if name not in own]
        names += [(name, cupyx.scipy.sparse.csr_array) for name in fake.SPARSE_METHODS.split()]
        names += [(name, cupy.cuda.Module) for name in ("load", "get_function")]
        names += [(name, cupy.cuda.Device) for name in ("attributes", "compute_capability", "use")]
        names = [each for each in names if each[0] not in vars(type("Empty", (), {}))]
        print(*(name for name, real in names if not hasattr(real, name)))
    """)
    assert not lacking


def test_the_disk_cache_is_reused_and_survives_damage(tmp_path):
    printed = run_python(
        """
        import os, pathlib
        from fastdl.cuda._compiler import Binary, cached

        def get(key, cubin):
            print(cached(key, lambda: Binary("entry", cubin)).cubin.decode())

        get(1, b"a"), get(1, b"b"), get(2, b"c")
        for path in pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).glob("fastdl-cuda/*"):
            path.write_bytes(path.read_bytes()[:-1])
        get(1, b"d")
        """,
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    assert printed.split() == ["a", "a", "c", "d"]
