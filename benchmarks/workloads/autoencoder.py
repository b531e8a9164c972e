"""The autoencoder's gradients, decomposition and training."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from fastdl import autoencoder, datasets, metrics

from ..workload import Case, Workload

SCALE, LAMBDA1, LAMBDA2, M1, M2 = 1.5, 0.3, -0.1, 0.2, 1.0
TERMS = {"scale": SCALE, "lambda1": LAMBDA1, "lambda2": LAMBDA2}


def planted(n_samples, n, h, k):
    truth, nudge = (datasets.random_dictionary(h, n, random_state=seed) for seed in (0, 1))
    codes = datasets.fixed_sparsity_codes(n_samples, h, k, random_state=2)
    return codes @ truth, truth, truth + 0.5 * nudge, codes.indices.reshape(-1, k)


def distance_from(expected):
    return lambda result: np.linalg.norm(result - expected) / np.linalg.norm(expected)


def jitted(function, *arrays):
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled, arguments = jax.jit(function), jax.device_put(arrays)
    return lambda: jax.block_until_ready(compiled(*arguments))


def spread(values, supports, h):
    """The (h, N) matrix with each sample's values on its support."""
    starts = np.arange(0, supports.size + 1, supports.shape[1])
    return csr_array((values.ravel(), supports.ravel(), starts), (len(supports), h)).T


def proxy_factors(y, w, squares, supports, bias):
    """r, and each active row's multiples of r, y and itself."""
    rows = w[supports]
    z = (rows @ y[:, :, None])[..., 0]
    r = ((z - bias)[:, None] @ rows)[:, 0] - SCALE * y
    size = squares[supports].sum(axis=1, keepdims=True)
    own = LAMBDA1 + LAMBDA2 * (z * z).sum(axis=1, keepdims=True)
    return r, z - bias, (rows @ r[:, :, None])[..., 0] + LAMBDA2 * size * z, own + 0 * z


def batches(supports, n, entries):
    """Slices whose gathered rows stay in the cache, which beats one batch of everything."""
    step = max(entries // (supports.shape[1] * n), 1)
    return [slice(start, start + step) for start in range(0, len(supports), step)]


def numpy_proxy(y, w, supports, bias):
    squares, parts = np.einsum("ij,ij->i", w, w), batches(supports, w.shape[1], 2**19)
    factors = (proxy_factors(y[part], w, squares, supports[part], bias) for part in parts)
    r, of_r, of_y, own = map(np.concatenate, zip(*factors, strict=True))
    total = spread(of_r, supports, len(w)) @ r + spread(of_y, supports, len(w)) @ y
    return (total + np.bincount(supports.ravel(), own.ravel(), len(w))[:, None] * w) / len(y)


def jax_proxy(y, w, supports, bias):
    import jax.numpy as jnp

    r, of_r, of_y, own = proxy_factors(y, w, (w * w).sum(axis=1), supports, bias)
    rows = of_r[..., None] * r[:, None] + of_y[..., None] * y[:, None]
    return (w * jnp.zeros(len(w)).at[supports].add(own)[:, None]).at[supports].add(rows) / len(y)


def proxy_gradient(n_samples, n, h, k):
    samples, _, weights, supports = planted(n_samples, n, h, k)
    loss, arrays = autoencoder.Loss(samples, bias=0.1, **TERMS), (samples, weights, supports, 0.1)
    return Case(
        run=lambda: loss.proxy_gradient(weights, supports),
        quality=distance_from(numpy_proxy(*arrays)),
        peers={
            "NumPy": lambda: lambda: numpy_proxy(*arrays),
            "JAX": lambda: jitted(jax_proxy, *arrays),
        },
    )


def dense_gradient(y, w, bias, xp=np):
    z = y @ w.T
    fired = z > bias
    a, active = xp.maximum(z - bias, 0), fired.astype(y.dtype)
    r, z = a @ w - SCALE * y, z * active
    size = active @ xp.einsum("ij,ij->i", w, w)
    own = (LAMBDA1 + LAMBDA2 * xp.einsum("ij,ij->i", z, z)) @ active
    of_y = (r @ w.T) * active + (LAMBDA2 * size)[:, None] * z
    return (a.T @ r + of_y.T @ y + own[:, None] * w) / len(y)


def exact_gradient(n_samples, n, h):
    samples = np.random.default_rng(0).standard_normal((n_samples, n))
    weights, bias = datasets.random_dictionary(h, n, random_state=1), ndtri(0.98)  # 2% fire.
    loss = autoencoder.Loss(samples, bias=bias, **TERMS)

    def with_jax():
        import jax.numpy as jnp

        return jitted(lambda y, w: dense_gradient(y, w, bias, jnp), samples, weights)

    return Case(
        run=lambda: loss.gradient(weights),
        quality=distance_from(dense_gradient(samples, weights, bias)),
        peers={"NumPy": lambda: lambda: dense_gradient(samples, weights, bias), "JAX": with_jax},
        floor=lambda: samples @ weights.T,
    )


def numpy_rows(w, a, bias):
    """Alpha, beta and e side by side, for the rows (batch, k, n) of each support."""
    variance, diagonal = M2 - M1**2, np.arange(w.shape[1])
    m = w @ a.mT
    mean = M1 * m.sum(axis=2, keepdims=True)
    shifted = mean - bias
    trace = variance * np.einsum("bij,bij->b", m, m) + (mean * mean).sum(axis=(1, 2))
    u = variance * m + M1 * shifted
    p = variance * (m @ m.mT) + shifted * shifted.mT
    of_m = (LAMBDA2 * np.einsum("bij,bij->b", w, w) - SCALE)[:, None, None]
    q = (w @ w.mT) @ u + (of_m - SCALE) * u + of_m * M1 * bias
    alpha = p[:, diagonal, diagonal] + (LAMBDA1 + LAMBDA2 * trace)[:, None]
    beta = -q[:, diagonal, diagonal]
    p[:, diagonal, diagonal] = q[:, diagonal, diagonal] = 0
    return alpha, beta, p @ w + q @ a


def numpy_decompose(weights, truth, supports, bias):
    h, n = weights.shape
    alpha, beta, error = np.empty(supports.shape), np.empty(supports.shape), np.zeros((h, n))
    # Each batch adds up a whole table of e, so a batch is no smaller than that.
    for part in batches(supports, n, max(2**17, weights.size)):
        atoms = supports[part]
        alpha[part], beta[part], rows = numpy_rows(weights[atoms], truth[atoms], bias)
        error += spread(np.ones(atoms.size), atoms.reshape(-1, 1), h) @ rows.reshape(-1, n)
    alpha, beta = (np.bincount(supports.ravel(), each.ravel(), h) for each in (alpha, beta))
    return alpha / len(supports), beta / len(supports), error / len(supports)


def decompose(n_samples, n, h, k):
    _, truth, weights, supports = planted(n_samples, n, h, k)
    arrays = weights, truth, supports
    distance = distance_from(np.column_stack(numpy_decompose(*arrays, 0.1)))
    return Case(
        run=lambda: autoencoder.decompose(*arrays, m1=M1, m2=M2, bias=0.1, **TERMS),
        quality=lambda result: distance(np.column_stack(result)),
        peers={"NumPy": lambda: lambda: numpy_decompose(*arrays, 0.1)},
    )


def train(n, h, k):
    samples, truth, _, _ = planted(80 * h, n, h, k)
    return Case(
        run=lambda: autoencoder.train(samples, h, random_state=3),
        quality=lambda result: 1 - metrics.recovery_rate(result.dictionary, truth),
    )


def kernel_workload(kind, build, n_samples, **shape):
    name = f"autoencoder_{kind}_N{n_samples}_" + "_".join(f"{k}{v}" for k, v in shape.items())
    small = {"n_samples": 50, "n": 9, "h": 20} | ({"k": 3} if "k" in shape else {})
    full = {"n_samples": n_samples, "n": 100, **shape}
    return Workload(name, build, full, small, "relative error", 1e-12)


KERNELS = {"proxy": proxy_gradient, "decompose": decompose}
WORKLOADS = [
    *(
        kernel_workload(kind, build, 4750, h=h, k=k)
        for kind, build in KERNELS.items()
        for h, k in ((256, 4), (1024, 16), (4096, 64))
    ),
    *(kernel_workload("exact", exact_gradient, 4750, h=h) for h in (256, 1024, 4096)),
    # How time grows: four times the samples, then twice the nonzeros, at each step.
    *(
        kernel_workload(f"growth_{kind}", build, n_samples, h=512, k=k)
        for kind, build in KERNELS.items()
        for n_samples, k in ((4000, 8), (16000, 8), (64000, 8), (4000, 16), (4000, 32))
    ),
    Workload(
        "autoencoder_train",
        train,
        {"n": 100, "h": 512, "k": 7},
        {"n": 64, "h": 128, "k": 3},
        "atoms missed",
        0.01,
        iterative=True,
    ),
]
