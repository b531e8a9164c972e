"""GPU workloads on a gigabyte of samples, beside CuPy and ``torch.compile``.

Each peer is one formula over the operations that the two share. Every timed call ends by waiting
for the device.
"""

import math
from functools import partial

import numpy as np

import fastdl.cuda
from fastdl import autoencoder, datasets, metrics, sphere

from ..workload import Case, Workload

MU = 0.01
# The peers' rows at a time, so that their tables of rows × atoms fit beside the samples.
BLOCK = 50_000


def waiting(call):
    def run():
        result = call()
        fastdl.cuda.xp.cuda.runtime.deviceSynchronize()
        return result

    return run


def summed(formula, rows, shared):
    """The mean of a formula's sums over blocks of the arrays in `rows`."""
    count = len(rows[0])
    blocks = ([each[start : start + BLOCK] for each in rows] for start in range(0, count, BLOCK))
    return sum(formula(*block, *shared) for block in blocks) / count


def whole(formula, rows, shared):
    return formula(*rows, *shared) / len(rows[0])


def flat(result):
    """A result of any contender, whole or in parts, as one float64 vector on the host."""
    if isinstance(result, tuple):
        return np.concatenate([flat(part) for part in result])
    cupy = fastdl.cuda.xp
    return cupy.asnumpy(cupy.from_dlpack(result)).astype(np.float64).ravel()


def case(run, formulas, rows, shared, over=summed, floor=None):
    """Each of `formulas` as two peers. The first, in float64, also gives the right answer."""
    cupy = fastdl.cuda.xp

    def with_cupy(formula):
        return waiting(partial(over, partial(formula, cupy), rows, shared))

    def with_torch(formula):
        import torch

        tensors = [[torch.from_dlpack(each) for each in group] for group in (rows, shared)]
        compiled = torch.compile(formula, fullgraph=True, dynamic=False)
        call = waiting(partial(over, partial(compiled, torch), *tensors))
        call()  # Compile.
        return call

    wide = [
        [a.astype(float) if a.dtype.kind == "f" else a for a in group] for group in (rows, shared)
    ]
    expected = flat(over(partial(formulas[0], cupy), *wide))
    return Case(
        run=waiting(run),
        quality=lambda result: np.linalg.norm(flat(result) - expected) / np.linalg.norm(expected),
        peers={
            f"{name}, {formula.__name__}": partial(prepare, formula)
            for formula in formulas
            for name, prepare in (("CuPy", with_cupy), ("torch.compile", with_torch))
        },
        floor=floor and waiting(floor),
    )


def normal(*shape):
    return fastdl.cuda.asarray(np.random.default_rng(shape).standard_normal(shape, np.float32))


def unit_rows(count, n, seed=0):
    return fastdl.cuda.asarray(datasets.random_dictionary(count, n, random_state=seed), np.float32)


def random_supports(count, h, k):
    """One atom from each of k ranges, so that they are distinct."""
    offsets = np.random.default_rng(0).integers(h // k, size=(count, k), dtype=np.int32)
    return fastdl.cuda.asarray(offsets + np.arange(k, dtype=np.int32) * (h // k))


def first_order(xp, y, q):
    t = y @ (q / MU)
    value = MU * (abs(t) + xp.log1p(xp.exp(-2 * abs(t))) - math.log(2)).sum()
    return xp.concatenate([value[None], xp.tanh(t) @ y])


def curvature(xp, y, q):
    e = xp.exp(-2 * abs(y @ (q / MU)))
    return 4 / MU * e / (1 + e) ** 2


def second_order(xp, y, q):
    return (y * curvature(xp, y, q)[:, None]).T @ y


def two_products(xp, y, q, v):
    return (curvature(xp, y, q) * (y @ v)) @ y


def log_cosh(n_samples, n, method):
    formulas = {"hessian": second_order, "hessian_vector": two_products}
    samples, formula = normal(n_samples, n), formulas.get(method, first_order)
    points = list(unit_rows(2 if method == "hessian_vector" else 1, n))
    run = partial(getattr(sphere.LogCosh(samples, MU), method), *points)
    # Copying half of the samples moves as many bytes as reading them all. An array's own `copy`
    # reaches only half of the driver's rate.
    half = fastdl.cuda.xp.empty_like(samples[: n_samples // 2])
    floor = partial(half.data.copy_from_device_async, samples.data, half.nbytes)
    return case(run, [formula], [samples], points, whole, floor)


def masked_gradient(y, w, a, active):
    r = a @ w - y
    return a.T @ r + ((r @ w.T) * active).T @ y


def dense(xp, y, w, bias):
    a = y @ w.T - bias
    active = a > 0
    return masked_gradient(y, w, a * active, active)


def dense_on_supports(xp, y, supports, places, w):
    z = y @ w.T
    active = xp.zeros_like(z)
    active[places, supports] = 1
    return masked_gradient(y, w, z * active, active)


def scattered(xp, like, supports, rows):
    """The sums of `rows` (N, k, n) by atom, in a table like `like`."""
    table, atoms, rows = xp.zeros_like(like), supports.reshape(-1), rows.reshape(-1, like.shape[1])
    if xp.__name__ == "torch":
        return table.index_add_(0, atoms, rows)
    xp.add.at(table, atoms, rows)
    return table


def gathered(xp, y, supports, places, w):
    rows, y = w[supports], y[:, None]
    a = (rows * y).sum(-1)[:, :, None]
    r = (a * rows).sum(1)[:, None] - y
    return scattered(xp, w, supports, a * r + (rows * r).sum(-1)[:, :, None] * y)


def exact_gradient(n_samples, n, h):
    samples, weights = normal(n_samples, n), unit_rows(h, n)
    bias = np.full(h, 2.05, np.float32)  # About 2% of the units fire.
    run = partial(autoencoder.Loss(samples, bias=bias).gradient, weights)
    return case(run, [dense], [samples], [weights, fastdl.cuda.asarray(bias)])


def proxy_gradient(n_samples, n, h, k):
    samples, weights = normal(n_samples, n), unit_rows(h, n)
    supports = random_supports(n_samples, h, k)
    places = fastdl.cuda.asarray(np.arange(n_samples)[:, None] % BLOCK)
    run = partial(autoencoder.Loss(samples).proxy_gradient, weights, supports)
    return case(run, [dense_on_supports, gathered], [samples, supports, places], [weights])


def batched(xp, supports, weights, dictionary, identity):
    """Alpha, beta and e for m1 = 0, m2 = 1 and the default loss."""
    w, a = weights[supports], dictionary[supports]
    m = w @ a.swapaxes(1, 2)
    p, q = m @ m.swapaxes(1, 2), w @ w.swapaxes(1, 2) @ m - 2 * m
    error = (p - p * identity) @ w + (q - q * identity) @ a
    diagonals = [(each * identity).sum(-1) for each in (p, -q)]
    tables = [scattered(xp, weights[:, :1], supports, each) for each in diagonals]
    tables.append(scattered(xp, weights, supports, error))
    return xp.concatenate([table.reshape(-1) for table in tables])


def decomposition(n_samples, n, h, k):
    """The supports select a gigabyte of rows."""
    supports, weights, atoms = random_supports(n_samples, h, k), unit_rows(h, n), unit_rows(h, n, 1)
    run = partial(autoencoder.decompose, weights, atoms, supports, m1=0, m2=1)
    return case(run, [batched], [supports], [weights, atoms, fastdl.cuda.xp.eye(k, dtype="f")])


def recover(n_samples, n):
    truth = datasets.random_dictionary(n, condition=5, random_state=0)
    codes = datasets.bernoulli_gaussian_codes(n_samples, n, 0.3, random_state=1)
    samples = fastdl.cuda.asarray(codes.toarray()) @ fastdl.cuda.asarray(truth)
    return Case(
        run=waiting(lambda: sphere.recover(samples, random_state=0)),
        quality=lambda result: metrics.atom_error(result.dictionary, truth),
    )


def _workload(name, build, full, small, **options):
    full = {"n_samples": 2_500_000, "n": 100} | full | options
    small = {"n_samples": 200, "n": 4} | small | options
    available = fastdl.cuda.is_available
    return Workload(f"cuda_{name}", build, full, small, "error", 1e-4, build is recover, available)


WORKLOADS = [
    _workload("logcosh_gradient", log_cosh, {}, {}, method="value_and_gradient"),
    _workload("logcosh_hessian", log_cosh, {}, {}, method="hessian"),
    _workload("logcosh_hessian_vector", log_cosh, {}, {}, method="hessian_vector"),
    _workload("exact_gradient", exact_gradient, {"h": 1024}, {"h": 8}),
    _workload("proxy_gradient", proxy_gradient, {"h": 1024, "k": 16}, {"h": 8, "k": 2}),
    _workload(
        "decomposition",
        decomposition,
        {"n_samples": 100_000, "h": 1024, "k": 16},
        {"n_samples": 10, "h": 8, "k": 2},
    ),
    _workload("sphere_recover", recover, {"n_samples": 1_250_000}, {"n_samples": 400}),
]
