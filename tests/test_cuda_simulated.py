"""The contract suite and tests/cuda, on the simulated GPU."""

import re
import subprocess
import sys

from tests.support import ROOT


def test_the_cuda_backend_on_the_simulator():
    command = [sys.executable, "-m", "pytest", "tests", "--cuda=simulated", "-q", "--tb=short"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100
