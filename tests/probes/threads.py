"""Every entry point after `precompile`, on one thread and on two."""

import warnings
from unittest import mock

import numpy as np
from numba.core.dispatcher import Dispatcher

import fastdl
from fastdl.cpu import _chunks, _indirect, _jit, autoencoder_rows
from tests.entry_points import ENTRIES


def recording_builds():
    """Spies on every build that is compiled, or loaded from a cache that another test filled."""
    add = Dispatcher.add_overload
    return mock.patch.object(Dispatcher, "add_overload", autospec=True, side_effect=add)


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
    with recording_builds() as builds:
        for name, entry in ENTRIES.items():
            jobs = [{"n_jobs": n} if "n_jobs" in entry.parameters else {} for n in (1, 2)]
            one, two = ([part.tobytes() for part in entry(**each)] for each in jobs)
            calls[name] = {"same": one == two, "threaded": any(launches)}
            launches.clear()
    compiled = {each.args[0].__name__ for each in builds.call_args_list}
    return {"calls": calls, "missed": sorted(compiled.union(unbuilt))}
