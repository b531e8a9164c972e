"""Workloads for the log-cosh objective and complete recovery."""

import numpy as np

from fastdl import datasets, metrics, sphere
from fastdl.cpu.sphere import Passes

from ..workload import Case, Workload

MU = 0.01


def sparse_samples(n_samples, n, dtype="float64"):
    codes = datasets.bernoulli_gaussian_codes(n_samples, n, 0.3, random_state=0)
    return codes.toarray().astype(dtype)


def random_point(n, dtype="float64"):
    return datasets.random_dictionary(1, n, random_state=1)[0].astype(dtype)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def one_read(samples):
    passes = Passes(samples, n_jobs=None)
    return lambda: passes.squared_norm(1.0)


def numpy_value(t, xp=np):
    size = xp.abs(t)
    return MU * ((size + xp.log1p(xp.exp(-2 * size))).mean() - np.log(2))


def numpy_value_and_gradient(samples, q, xp=np):
    t = samples @ (q / MU)
    return numpy_value(t, xp), xp.tanh(t) @ samples / len(samples)


def numpy_hessian(samples, q):
    with np.errstate(over="ignore"):
        scaled = samples * (1 / np.cosh(samples @ (q / MU)))[:, None]
    return scaled.T @ scaled / (MU * len(samples))  # NumPy sees the symmetry and calls syrk.


def value_and_gradient(n_samples, n, dtype="float64"):
    samples, q = sparse_samples(n_samples, n, dtype), random_point(n, dtype)
    f = sphere.LogCosh(samples, MU)
    expected = np.append(*sphere.LogCosh(samples, MU, backend="reference").value_and_gradient(q))

    def with_jax():
        import jax

        jax.config.update("jax_enable_x64", True)
        compiled = jax.jit(lambda y, q: numpy_value_and_gradient(y, q, jax.numpy))
        arguments = jax.device_put((samples, q))
        return lambda: jax.block_until_ready(compiled(*arguments))

    return Case(
        run=lambda: f.value_and_gradient(q),
        quality=lambda result: relative_error(np.append(*result), expected),
        peers={"NumPy": lambda: lambda: numpy_value_and_gradient(samples, q), "JAX": with_jax},
        floor=one_read(samples),
    )


def hessian(n_samples, n, at_minimiser):
    samples, q = sparse_samples(n_samples, n), random_point(n)
    if at_minimiser:
        q = sphere.minimize(samples, MU, q0=q).q
    f = sphere.LogCosh(samples, MU)
    expected = sphere.LogCosh(samples, MU, backend="reference").hessian(q)
    return Case(
        run=lambda: f.hessian(q),
        quality=lambda result: relative_error(result, expected),
        peers={"NumPy": lambda: lambda: numpy_hessian(samples, q)},
        floor=one_read(samples),
    )


def pymanopt_minimize(samples, q0):
    import pymanopt

    manifold = pymanopt.manifolds.Sphere(len(q0))
    on_sphere = pymanopt.function.numpy(manifold)
    last = {"q": None}

    def at(q):
        """The solver asks for the same point many times, so remember what is known there."""
        if not np.array_equal(q, last["q"]):
            t = samples @ (q / MU)
            slopes = np.tanh(t)
            last.update(q=q.copy(), t=t, slopes=slopes, weights=(1 - slopes**2) / MU, gradient=None)
        return last

    def gradient(q):
        if at(q)["gradient"] is None:
            last["gradient"] = last["slopes"] @ samples / len(samples)
        return last["gradient"]

    problem = pymanopt.Problem(
        manifold,
        on_sphere(lambda q: numpy_value(at(q)["t"])),
        euclidean_gradient=on_sphere(gradient),
        euclidean_hessian=on_sphere(
            lambda q, v: (at(q)["weights"] * (samples @ v)) @ samples / len(samples)
        ),
    )
    solver = pymanopt.optimizers.TrustRegions(verbosity=0, min_gradient_norm=1e-8 * samples.std())
    return lambda: solver.run(problem, initial_point=q0).point


def minimize(n_samples, n):
    samples, q0 = sparse_samples(n_samples, n), random_point(n)

    def distance_to_an_axis(result):
        return np.linalg.norm(np.sort(np.abs(getattr(result, "q", result)))[:-1])

    return Case(
        run=lambda: sphere.minimize(samples, MU, q0=q0),
        quality=distance_to_an_axis,
        peers={"pymanopt": lambda: pymanopt_minimize(samples, q0)},
    )


def fastica(samples):
    from sklearn.decomposition import FastICA

    ica = FastICA(whiten_solver="eigh", random_state=0)  # Its faster way to whiten tall data.
    return lambda: ica.fit(samples).mixing_.T


def recover(n_samples, n, noise=0.0):
    truth = datasets.random_dictionary(n, condition=5, random_state=2)
    samples = sparse_samples(n_samples, n) @ truth
    samples += noise * np.random.default_rng(3).standard_normal(samples.shape)

    return Case(
        run=lambda: sphere.recover(samples, random_state=0),
        quality=lambda result: metrics.atom_error(getattr(result, "dictionary", result), truth),
        peers={"FastICA": lambda: fastica(samples)},
    )


def _workload(name, build, n_samples, n, measure, acceptable, **options):
    full, small = {"n_samples": n_samples, "n": n}, {"n_samples": 3000, "n": 8}
    iterative = build in (minimize, recover)
    return Workload(name, build, full | options, small | options, measure, acceptable, iterative)


WORKLOADS = [
    _workload("logcosh_gradient_large", value_and_gradient, 200_000, 100, "error", 1e-12),
    _workload("logcosh_gradient_small", value_and_gradient, 20_000, 30, "error", 1e-12),
    _workload("logcosh_hessian_random", hessian, 200_000, 100, "error", 1e-12, at_minimiser=False),
    _workload("logcosh_hessian_minimum", hessian, 200_000, 100, "error", 1e-12, at_minimiser=True),
    _workload("sphere_minimize", minimize, 50_000, 50, "distance", MU),
    _workload("sphere_recover", recover, 100_000, 100, "atom error", 1e-10),
    _workload("sphere_recover_noisy", recover, 100_000, 100, "atom error", 1e-2, noise=0.01),
]
