"""Check the CUDA backend on a GPU: ``python -m tests.gpu_check``.

It runs the contract suite and the kernel tests, and then the GPU benchmarks. It needs the runtime
packages, pytest and torch. It skips the property tests without Hypothesis, and the image tests
without scikit-image.
"""

import argparse
import subprocess
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from unittest.mock import MagicMock

import pytest

from tests.support import ROOT

# The project's own options need plugins, and CuPy's deprecations are not this check's business.
_OPTIONS = ["-o", "addopts=--import-mode=importlib", "-o", "filterwarnings=error"]
_OPTIONS += ["-W", "ignore::DeprecationWarning", "-p", "no:benchmark", "-q"]


class _Placeholders:
    """Imports absent packages as mocks: test modules name them for tests that are not run here."""

    def __init__(self, packages):
        self._absent = {name for name in packages if not find_spec(name)}
        for name in self._absent:
            sys.modules.pop(name, None)

    def find_spec(self, name, path, target=None):
        absent = name.partition(".")[0] in self._absent
        return ModuleSpec(name, self, is_package=True) if absent else None

    def create_module(self, spec):
        if spec.name == "skimage":  # Its pictures are the input of the tests that import it.
            pytest.skip("scikit-image is not installed", allow_module_level=True)
        module = MagicMock(given=lambda *_, **__: pytest.mark.skip("Hypothesis is not installed"))
        module.settings.return_value = module.example.return_value = lambda test: test
        return module

    def exec_module(self, module):
        pass


def run_tests(*arguments):
    sys.meta_path.insert(0, _Placeholders(["dask", "hypothesis", "matplotlib", "skimage"]))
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
