"""Find races in simulated kernels whose only barriers are those of warps.

Two threads race if they touch the same entry and one writes, unless they are lanes of one warp with
a barrier between. Shuffles and votes order no memory, although the simulator waits at them.
"""

from collections import Counter, defaultdict

import numpy as np

from tests.cuda import simulator
from tests.cuda.simulator import WARP, cuda


class Watched:
    """A kernel's array that records who touches each entry."""

    def __init__(self, values, touches, barriers):
        self.values, self._touches, self._barriers = values, touches, barriers
        self.dtype, self.shape, self.size = values.dtype, values.shape, values.size
        self._address = values.ctypes.data

    def __len__(self):
        return len(self.values)

    def _touch(self, key, writes):
        thread = cuda.blockIdx.x, cuda.threadIdx.x
        warp, lane, time = (thread[0], thread[1] // WARP), thread[1], self._barriers[thread]
        key = key if isinstance(key, tuple) else (key,)
        assert min(key) >= 0, "an index counts from the end"
        address = self._address + sum(map(int.__mul__, map(int, key), self.values.strides))
        last = self._touches[address]
        for (other_warp, other_lane, wrote), then in last.items():
            ordered = other_warp == warp and (other_lane == lane or then < time)
            assert ordered or not (writes or wrote), f"threads {lane} and {other_lane} race"
        if writes:
            last.clear()
        last[warp, lane, writes] = time

    def __getitem__(self, key):
        found = self.values[key]
        if isinstance(found, np.ndarray):
            return Watched(found, self._touches, self._barriers)
        self._touch(key, False)
        return found

    def __setitem__(self, key, value):
        self._touch(key, True)
        self.values[key] = value


def watch(monkeypatch):
    """Check every launch for the rest of a test."""
    touches, barriers, shared = defaultdict(dict), Counter(), {}
    run, add = simulator.run, cuda.atomic.add

    def watched(value):
        return Watched(value, touches, barriers) if isinstance(value, np.ndarray) else value

    def watched_run(function, blocks, threads, args):
        for record in (touches, barriers, shared):
            record.clear()
        run(function, blocks, threads, list(map(watched, args)))

    def shared_array(shape, dtype):
        key = cuda.blockIdx.x, shape, dtype
        if key not in shared:
            shared[key] = watched(simulator._poisoned(shape, dtype))
        return shared[key]

    def syncwarp():
        barriers[cuda.blockIdx.x, cuda.threadIdx.x] += 1
        simulator._exchange(None)

    monkeypatch.setattr(simulator, "run", watched_run)
    monkeypatch.setattr(cuda, "syncwarp", syncwarp)
    monkeypatch.setattr(cuda.shared, "array", shared_array)
    monkeypatch.setattr(cuda.atomic, "add", lambda array, *rest: add(array.values, *rest))
