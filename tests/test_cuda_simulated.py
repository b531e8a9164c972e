"""The contract suite and tests/cuda, on the simulated GPU."""

import re
import subprocess
import sys

from tests.support import ROOT, run_python


def test_the_cuda_backend_on_the_simulator():
    command = [sys.executable, "-m", "pytest", "tests", "--cuda=simulated", "-q", "--tb=short"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100


def test_the_hardware_check_needs_no_development_package():
    printed = run_python("""
        import os, sys
        for name in ("hypothesis", "pandas", "matplotlib", "skimage", "dask", "pytest_benchmark"):
            sys.modules[name] = None
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        from tests.gpu_check import run_tests
        sys.exit(run_tests("--cuda=simulated", "--collect-only"))
    """)
    assert "test_sphere_logcosh.py::test_matches_the_reference" in printed
