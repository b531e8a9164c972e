"""Start-up, each case in a new process: ``python -m benchmarks.startup [NAME...]``, or by asv."""

import subprocess
import sys
import tempfile
import time

DATA = """
import numpy as np, fastdl
from fastdl import autoencoder, datasets, image, sphere
atoms = datasets.random_dictionary(50, 20, random_state=0)
samples = datasets.fixed_sparsity_codes(10_000, 50, 3, random_state=1) @ atoms
square = datasets.bernoulli_gaussian_codes(20_000, 20, 0.3, random_state=0).toarray()
noisy = np.random.default_rng(0).normal(np.tri(128), 0.1)
"""
CALLS = {
    "omp": "fastdl.omp(samples, atoms, 3)",
    "lasso": "fastdl.lasso(samples, atoms, 0.1)",
    "lars": "fastdl.lars(samples, atoms, 3)",
    "learn": "fastdl.learn(samples, 50, n_nonzero=3, random_state=0)",
    "minimize": "sphere.minimize(square, random_state=0)",
    "recover": "sphere.recover(square, random_state=0)",
    "train": "autoencoder.train(samples, 50, random_state=0)",
    "denoise": "image.denoise(noisy)",
    "inpaint": "image.inpaint(noisy, noisy > 0)",
    "estimator": "fastdl.MiniBatchDictionaryLearning(50, alpha=0.1, random_state=0).fit(samples)",
}
EMPTY_CACHE = """
import os, tempfile
folder = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = folder.name
"""


def timeraw_import():
    return "import fastdl"


class FirstResult:
    params = (list(CALLS),)
    param_names = ("call",)
    repeat = 3
    rounds = 1
    timeout = 300

    def timeraw_cached(self, call):
        return DATA + CALLS[call]

    def timeraw_cold(self, call):
        return DATA + CALLS[call], EMPTY_CACHE


def seconds(code):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - start


def main(names):
    print(f"import: {min(seconds(timeraw_import()) for _ in range(2)):.2f} s", flush=True)
    for name in names or CALLS:
        with tempfile.TemporaryDirectory() as folder:
            code = f"import os; os.environ['NUMBA_CACHE_DIR'] = {folder!r}" + DATA + CALLS[name]
            print(f"{name}: {seconds(code):.1f} s cold, {seconds(code):.2f} s cached", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
