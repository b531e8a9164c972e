"""asv benchmarks of start-up, each in a new process."""

FIRST_RESULT = """
from fastdl import datasets, sphere
sphere.recover(datasets.bernoulli_gaussian_codes(20_000, 20, 0.3, random_state=0).toarray())
"""
EMPTY_CACHE = """
import os, tempfile
folder = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = folder.name
"""


class Startup:
    repeat = 3
    rounds = 1
    timeout = 300

    def timeraw_import(self):
        return "import fastdl"

    def timeraw_first_result_cached(self):
        return FIRST_RESULT

    def timeraw_first_result_cold(self):
        return FIRST_RESULT, EMPTY_CACHE
