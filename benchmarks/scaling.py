"""Data beyond memory and beyond one process.

``python -m benchmarks.scaling cluster`` times two single-threaded Dask workers beside two threads
in one process. ``python -m benchmarks.scaling file`` fits a file on disk, and reports the peak of
private memory (Linux only).
"""

import argparse
import re
import statistics
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np

import fastdl
from fastdl import autoencoder, datasets, metrics, sphere

N_FEATURES, N_ATOMS, N_NONZERO = 64, 256, 6
CHUNK_ROWS = 2**18
SQUARE = datasets.random_dictionary(N_FEATURES, condition=5, random_state=0)
WIDE = datasets.random_dictionary(N_ATOMS, N_FEATURES, random_state=0)


def chunk(truth, seed):
    codes = datasets.fixed_sparsity_codes(CHUNK_ROWS, len(truth), N_NONZERO, random_state=seed)
    return codes @ truth


def count_chunks(gigabytes):
    return round(gigabytes * 2**30 / (CHUNK_ROWS * N_FEATURES * 8))


def code_size(codes):
    """Compute the codes, lazy or not, without moving them."""
    if not hasattr(codes, "to_delayed"):
        return codes.nnz
    return sum(block.nnz for block in codes.to_delayed().flat).compute()


# By name: the planted dictionary, and the call.
JOBS = {
    "LogCosh.hessian": (SQUARE, lambda y: sphere.LogCosh(y).hessian(SQUARE[0])),
    "minimize": (SQUARE, lambda y: sphere.minimize(y, random_state=0)),
    "recover": (SQUARE, lambda y: sphere.recover(y, random_state=0)),
    "Loss.gradient": (WIDE, lambda y: autoencoder.Loss(y, relative_bias=0.3).gradient(WIDE)),
    "omp": (WIDE, lambda y: code_size(fastdl.omp(y, WIDE, N_NONZERO))),
    "learn": (WIDE, lambda y: fastdl.learn(y, N_ATOMS, n_nonzero=N_NONZERO, random_state=0)),
    "learn, 4 batches of 2²⁰": (
        WIDE,
        lambda y: fastdl.learn(
            y, N_ATOMS, n_nonzero=N_NONZERO, batch_size=2**20, callback=lambda s: s["n_iter"] == 4
        ),
    ),
}


def cluster(gigabytes, names, repeats):
    import dask
    import dask.array as da
    from distributed import Client, wait

    def seconds(job, samples):
        times = []
        for _ in range(repeats + 1):
            start = time.perf_counter()
            job(samples)
            times.append(time.perf_counter() - start)
        return statistics.median(times[1:])  # The first loads the kernels.

    print("| Job | Two threads, s | Two workers, s | Ratio |\n|---|---|---|---|")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(host="127.0.0.1", **options):
        for truth in (SQUARE, WIDE):
            if not (jobs := [name for name in names if JOBS[name][0] is truth]):
                continue
            seeds, shape = range(count_chunks(gigabytes)), (CHUNK_ROWS, N_FEATURES)
            blocks = [da.from_delayed(dask.delayed(chunk)(truth, i), shape, float) for i in seeds]
            remote = da.concatenate(blocks).persist()
            wait(remote)
            local = np.concatenate([chunk(truth, seed) for seed in seeds])
            for name in jobs:
                here, there = (seconds(JOBS[name][1], samples) for samples in (local, remote))
                print(f"| {name} | {here:.2f} | {there:.2f} | {there / here:.2f} |", flush=True)


def with_peak_private_bytes(call):
    """Pages of a mapped file are not private: the system drops them when it needs the room."""
    peak, done = 0, threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.002):
            status = Path("/proc/self/status").read_text()
            peak = max(peak, 1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1]))

    threading.Thread(target=watch, daemon=True).start()
    result = call()
    done.set()
    return result, peak


def file(gigabytes):
    print("| Job | Layout | Seconds | Peak private MB | Atom error |\n|---|---|---|---|---|")
    for name in ("recover", "learn"):
        truth, job = JOBS[name]
        for order in "CF":
            with tempfile.TemporaryDirectory() as folder:
                path, shape = (
                    f"{folder}/samples",
                    (count_chunks(gigabytes) * CHUNK_ROWS, N_FEATURES),
                )
                samples = np.memmap(path, float, "w+", shape=shape, order=order)
                for start in range(0, len(samples), CHUNK_ROWS):
                    samples[start : start + CHUNK_ROWS] = chunk(truth, start)
                job(np.array(samples[:CHUNK_ROWS]))  # Compile.
                start = time.perf_counter()
                result, peak = with_peak_private_bytes(partial(job, samples))
                cost = f"{time.perf_counter() - start:.1f} | {peak / 1e6:.0f}"
                error = metrics.atom_error(result.dictionary, truth)
                print(f"| {name} | {order} | {cost} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["cluster", "file"])
    parser.add_argument("--gigabytes", type=float, help="2 for cluster and 8 for file by default")
    parser.add_argument("--job", action="append", choices=JOBS, help="for cluster; may be repeated")
    parser.add_argument("--repeats", type=int, default=3, help="for cluster")
    arguments = parser.parse_args()
    if arguments.which == "cluster":
        cluster(arguments.gigabytes or 2, arguments.job or JOBS, arguments.repeats)
    else:
        file(arguments.gigabytes or 8)
