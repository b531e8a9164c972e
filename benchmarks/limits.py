"""How near the main kernels come to the hardware: ``python -m benchmarks.limits``."""

from functools import partial

import numpy as np

import fastdl
from fastdl import cpu

from .compare import timed
from .grid_cases import problem
from .workloads.sphere import one_read, random_point


def rate(amount, call):
    """Billions a second, in the better of two turns."""
    call()
    return amount / min(timed(call, 0.2)[0] for _ in range(2)) / 1e9


def product_rate(dtype):
    square = np.ones((2500, 2500), dtype)
    return rate(2 * len(square) ** 3, lambda: square @ square)


def kernels(samples, q):
    """For each: its limit, the bytes or operations that it cannot avoid, and the call."""
    f = fastdl.sphere.LogCosh(samples, 0.01)
    yield "log-cosh value and gradient", "read", samples.nbytes, partial(f.value_and_gradient, q)
    yield "log-cosh Hessian, μ = 0.01", "read", samples.nbytes, partial(f.hessian, q)
    smooth, work = fastdl.sphere.LogCosh(samples, 10), samples.size * (len(q) + 1)
    yield "log-cosh Hessian, μ = 10", "float64", work, partial(smooth.hessian, q)
    for method, count, n, h, k, dtype in (
        ("soft_threshold", 10_000, 768, 300, 1, "float64"),
        ("omp", 10_000, 768, 300, 6, "float64"),
        ("omp", 10_000, 64, 300, 6, "float64"),
        ("omp", 5000, 256, 1024, 32, "float32"),
        ("omp", 1000, 64, 16_384, 6, "float32"),
    ):
        # Step i reads i rows of the Gram matrix, or without one multiplies by every atom.
        work = 2 * count * h * (n * k if h > count else n + k * (k - 1) / 2)
        arguments = *problem(count, n, h, k, dtype=dtype), k if method == "omp" else 0.3
        name = f"{method}, {n} features, {h:,} atoms" + f", k = {k}" * (method == "omp")
        yield name, dtype, work, partial(getattr(fastdl, method), *arguments)


def main():
    samples, q = np.resize(problem(10_000, 100, 300, 6)[0], (500_000, 100)), random_point(100)
    reads = one_read(samples), partial(cpu.largest_magnitude, samples, None), lambda: samples @ q
    read = max(rate(samples.nbytes, call) for call in reads)
    limits = {"read": read} | {dtype: product_rate(dtype) for dtype in ("float32", "float64")}
    print("| Kernel | Limit | Reached | Limit's rate | Share |\n|---|---|--:|--:|--:|")
    for name, limit, amount, call in kernels(samples, q):
        reached, most = rate(amount, call), limits[limit]
        kind = "memory read, GB/s" if limit == "read" else f"{limit} product, GFLOP/s"
        print(f"| {name} | {kind} | {reached:.0f} | {most:.0f} | {reached / most:.0%} |")


if __name__ == "__main__":
    main()
