"""Time fastdl beside its peers: ``python -m benchmarks.compare [pattern ...]``."""

import argparse
import statistics
import time

from .workloads import TABLE

# Idle BLAS and OpenMP threads spin for a while, which would slow the next contender.
SETTLE_SECONDS = 0.15


def timed(call, seconds):
    """The median time of `call` over about `seconds`, and its last result."""
    time.sleep(SETTLE_SECONDS)
    times = []
    while sum(times) < seconds:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def compare(workload, size, rounds, seconds, only):
    """Print a table row for each contender, with its best round."""
    case = workload.build(**size)
    calls = {"fastdl": case.run}
    calls |= {name: prepare() for name, prepare in case.peers.items() if not only or name in only}
    if case.floor:
        calls["(floor)"] = case.floor
    case.run()  # Compile.
    best, quality = {}, {"(floor)": ""}
    for index in range(rounds):
        for name, call in calls.items():
            if index and best[name] > 10:  # Warming up makes no difference to so slow a peer.
                continue
            elapsed, result = timed(call, seconds)
            best[name] = min(elapsed, best.get(name, elapsed))
            if name not in quality:
                quality[name] = f"{workload.measure} {case.quality(result):.5g}"
    for name, elapsed in best.items():
        cells = (workload.name, name, f"{elapsed * 1e3:.4g}", f"{elapsed / best['fastdl']:.2f}")
        print("|", " | ".join((*cells, quality[name])), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="parts of workload names")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender gets")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    parser.add_argument("--peer", action="append", help="time only this peer; may be repeated")
    parser.add_argument("--small", action="store_true", help="use the smoke-test sizes")
    options = parser.parse_args()
    print("| Workload | Contender | ms | Time ÷ fastdl's | Quality |\n|---|---|---|---|---|")
    for name, workload in TABLE.items():
        if any(pattern in name for pattern in options.patterns) and workload.available():
            size = workload.small if options.small else workload.full
            compare(workload, size, options.rounds, options.seconds, options.peer)


if __name__ == "__main__":
    main()
