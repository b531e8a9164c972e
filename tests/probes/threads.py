"""Every entry point after `precompile`, on one thread and on two."""

import warnings

import numpy as np
from numba.core import event

import fastdl
from fastdl.cpu import _chunks, _indirect, _jit, autoencoder_rows
from tests.entry_points import ENTRIES


def main():
    warnings.simplefilter("error")
    fastdl.precompile(dtype=np.float64)
    unbuilt = [k.parallel.__name__ for k in _jit.Kernel.instances if not k.parallel.signatures]

    launches, run_parallel = [], _jit.run_parallel
    _jit.run_parallel = lambda *args: launches.append(run_parallel(*args)) or launches[-1]
    _indirect.run_parallel = _jit.run_parallel
    autoencoder_rows._TABLE_COST = 0
    _jit.PARALLEL_WORK = _chunks.PARALLEL_WORK = 0  # So that small problems are shared out too.
    calls = {}
    with event.install_recorder("numba:compile") as recorder:
        for name, entry in ENTRIES.items():
            jobs = [{"n_jobs": n} if "n_jobs" in entry.parameters else {} for n in (1, 2)]
            one, two = ([part.tobytes() for part in entry(**each)] for each in jobs)
            calls[name] = {"same": one == two, "threaded": any(launches)}
            launches.clear()
    compiled = {each.data["dispatcher"].__name__ for _, each in recorder.buffer}
    return {"calls": calls, "missed": sorted(compiled.union(unbuilt))}
