"""Check the CUDA backend on a GPU: ``python -m tests.gpu_check``.

It runs the contract suite and the kernel tests, and then the GPU benchmarks. It needs the runtime
packages, pytest and torch. Without Hypothesis it skips the property tests.
"""

import argparse
import subprocess
import sys
from importlib.util import find_spec
from unittest.mock import MagicMock

import pytest

from tests.support import ROOT

# The project's own options need plugins, and CuPy's deprecations are not this check's business.
_OPTIONS = ["-o", "addopts=--import-mode=importlib", "-o", "filterwarnings=error"]
_OPTIONS += ["-W", "ignore::DeprecationWarning", "-q"]


def run_tests(*arguments):
    if not find_spec("hypothesis"):
        absent = MagicMock(given=lambda *_, **__: pytest.mark.skip("Hypothesis is not installed"))
        absent.settings.return_value = absent.example.return_value = lambda test: test
        for name in ("", ".strategies", ".extra", ".extra.numpy"):
            sys.modules[f"hypothesis{name}"] = absent
    return pytest.main([str(ROOT / "tests"), *_OPTIONS, *arguments])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-benchmarks", action="store_true", help="as under compute-sanitizer")
    options, for_pytest = parser.parse_known_args()
    status = run_tests("--cuda=hardware", *for_pytest)
    if status or options.no_benchmarks:
        return status
    import cupy

    print("GPU:", cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), flush=True)
    # In a process of its own, so that the tests' settings and memory play no part.
    return subprocess.call([sys.executable, "-m", "benchmarks.compare", "cuda_"], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
