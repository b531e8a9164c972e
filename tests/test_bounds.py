"""The kernels' own tests again, compiled afresh with every index checked.

One thread means the serial builds: an exception inside a parallel loop would be lost.
"""

import os
import re
import shutil
import subprocess
import sys

from tests.support import ROOT

KERNEL_TESTS = [
    "tests/test_autoencoder_loss.py",
    "tests/test_coding_cpu.py",
    "tests/test_cpu_primitives.py::test_largest_magnitude_of_an_array_that_threads_share",
    "tests/test_learning_passes.py",
    "tests/test_patches.py",
    "tests/test_sphere_logcosh.py",
]
# Each dtype doubles the compilation. `make bounds` runs the rest.
FLOAT64_ONLY = "not (float32 or memory or no_cancellation or thread_count or bad_mu)"
SELECTION = "not memory" if os.environ.get("FASTDL_ALL_BOUNDS") else FLOAT64_ONLY


def run_checked(cache, *arguments, cwd=ROOT):
    environment = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_NUM_THREADS": "1", "NUMBA_CACHE_DIR": cache}
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *arguments],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )


def test_no_kernel_leaves_its_arrays(tmp_path):
    done = run_checked(str(tmp_path), *KERNEL_TESTS, "-k", SELECTION)
    assert done.returncode == 0, done.stdout + done.stderr
    compiled = {path.name.split("-")[0] for path in tmp_path.rglob("*.nbc")}
    assert {name for name in compiled if name.endswith("_serial")} == {
        f"{name}_serial" for name in decorated("kernel")
    }
    assert compiled >= decorated("Chunked")


def decorated(decorator):
    """The cache's name for every function that has this decorator."""
    pattern = re.compile(rf"^@{decorator}\ndef (\w+)", re.MULTILINE)
    paths = (ROOT / "fastdl/cpu").glob("*.py")
    return {f"{p.stem}.{name}" for p in paths for name in pattern.findall(p.read_text())}


def test_a_planted_overrun_fails(tmp_path):
    for name in ("fastdl", "tests"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.nbc"))
    chunks = tmp_path / "fastdl/cpu/_chunks.py"
    chunks.write_text(chunks.read_text().replace("1) // n_chunks", "1) // n_chunks + 1"))
    selection = "tests/test_patches.py", "-k", "gather_kernel"
    done = run_checked(str(tmp_path / "cache"), *selection, cwd=tmp_path)
    assert done.returncode == 1
    assert "IndexError: index is out of bounds" in done.stdout
