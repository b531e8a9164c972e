"""Time fastdl beside its best peer over many shapes: ``python -m benchmarks.grid [pattern]``."""

import argparse
import math
import os
import warnings
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from .compare import timed
from .grid_cells import CELLS

HEADER = (
    "| Cell | fastdl, ms | Best peer | Peer, ms | Ratio | Measure | fastdl | Peer |\n"
    "|---|--:|---|--:|--:|---|--:|--:|"
)
# Two answers are equally good within this share, or if both are below the floor.
_CLOSE, _FLOOR = 0.01, 1e-5
_LADDER = (*range(1, 10), 10, 14, 20, 28, 40, 56, 80, 112, 160)
# A call that is slower than this evens out the noise by itself, and gets only one turn.
_TURNS, _SLOW_SECONDS = 3, 1.0


@contextmanager
def one_thread():
    """Hold Numba, BLAS and whatever asks joblib for the number of cores to one thread."""
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        with threadpool_limits(1), mock.patch.dict(os.environ, LOKY_MAX_CPU_COUNT="1"):
            yield
    finally:
        numba.set_num_threads(before)


def as_good(quality, other):
    return quality <= max(other + _CLOSE * abs(other), _FLOOR)


def rivals(cell, case, target):
    """The quality, name and call of each peer as good as `target`, or else of the nearest."""
    runs = []
    for name in cell.peers or case.peers:
        call = case.peers[name]()
        runs.append((case.quality(call()), name, call))
        if cell.ladder and as_good(runs[-1][0], target):
            break
    return [run for run in runs if as_good(run[0], target)] or [min(runs)]


def race(calls, seconds):
    """Each warm call's best median, in alternating turns so that all meet the same noise."""
    best = [math.inf] * len(calls)
    for turn in range(_TURNS):
        for i, call in enumerate(calls):
            if not turn or best[i] < _SLOW_SECONDS:
                best[i] = min(best[i], timed(call, seconds)[0])
    return best


def shortened(case, target, n_iter):
    """The fit cut to the first rung that reaches `target`, its quality there, and its batches."""
    for count in [*(rung for rung in _LADDER if rung < n_iter), n_iter]:
        run = partial(case.run, max_iter=count)
        if (quality := case.quality(run())) <= target:
            break
    return run, quality, count


def measure(cell, seconds):
    """A cell's row of the table."""
    case = sample = cell.build(**cell.size)
    if cell.share > 1:
        sample = cell.build(**cell.size | {"n_samples": cell.size["n_samples"] // cell.share})
    name, run = cell.name, case.run
    with one_thread() if cell.serial else nullcontext(), warnings.catch_warnings(action="ignore"):
        result = sample.run()  # This also compiles the build that will be timed.
        quality = sample.quality(result)
        peers = rivals(cell, sample, quality)
        if cell.ladder:
            run, quality, count = shortened(case, peers[0][0], result.n_iter)
            name += f", {count} of {result.n_iter} batches"
        ours, *others = race([run, *(call for _, _, call in peers)], seconds)
    theirs, (other, peer, _) = min(zip(others, peers, strict=True))
    theirs *= cell.share
    if cell.share > 1:
        peer += f", timed on 1/{cell.share}"
    times = f"{ours * 1e3:.4g}", peer, f"{theirs * 1e3:.5g}", f"{theirs / ours:.1f}"
    qualities = (
        f"{a:.4g}" + ("" if as_good(a, b) else " (worse)")
        for a, b in ((quality, other), (other, quality))
    )
    return "| " + " | ".join((name, *times, cell.measure, *qualities)) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="parts of cell names")
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of a turn")
    options = parser.parse_args()
    # glibc reuses blocks up to the size of the largest yet freed, 32 MiB at most, and maps larger
    # ones afresh. Without this, NumPy's temporaries would cost more in a cell that is run alone.
    np.empty(2**25 - 2**16, np.uint8)
    print(HEADER)
    for cell in CELLS:
        if any(pattern in cell.name for pattern in options.patterns):
            print(measure(cell, options.seconds), flush=True)


if __name__ == "__main__":
    main()
