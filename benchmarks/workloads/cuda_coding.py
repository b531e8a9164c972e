"""OMP and the lasso on a GPU, beside batched equivalents in torch.

A peer's codes are left in the form that it makes them: dense, or as atoms and weights.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

import fastdl
import fastdl.cuda

from ..workload import Case, Workload
from .coding import planted
from .cuda import waiting

# FISTA runs until its objective is within this share of fastdl's.
GAP = 1e-4


def _pursue(torch, correlations, k, width, row_of, correlations_after):
    """OMP on unit atoms, by extending an orthonormal basis that has `width` entries a vector."""
    count = len(correlations)
    basis, factor = correlations.new_empty(count, k, width), correlations.new_zeros(count, k, k)
    support, parts = torch.empty_like(factor[:, 0], dtype=torch.int64), factor[:, 0].clone()
    for i in range(k):
        support[:, i] = atom = correlations.abs().argmax(1)
        row, overlaps = row_of(basis[:, :i], atom)
        factor[:, :i, i] = overlaps
        factor[:, i, i] = distance = (1 - overlaps.square().sum(1)).clamp_min(1e-12).sqrt()
        parts[:, i] = correlations.gather(1, atom[:, None])[:, 0] / distance
        if i + 1 < k:
            row = torch.baddbmm(row[:, None], overlaps[:, None], basis[:, :i], alpha=-1)[:, 0]
            torch.div(row, distance[:, None], out=basis[:, i])
            correlations = correlations_after(correlations, parts[:, i, None], basis[:, i])
    return support, torch.linalg.solve_triangular(factor, parts[:, :, None], upper=True)[:, :, 0]


def omp_by_gram(torch, samples, atoms, k):
    """The basis is kept as its products with every atom."""
    gram = atoms @ atoms.T

    def row_of(basis, atom):
        return gram[atom], basis.gather(2, atom[:, None, None].expand(-1, basis.shape[1], 1))[
            ..., 0
        ]

    def after(correlations, part, vector):
        return correlations.addcmul_(part, vector, value=-1)

    return _pursue(torch, samples @ atoms.T, k, len(atoms), row_of, after)


def omp_by_residual(torch, samples, atoms, k):
    """The basis is kept in the features, and each step has one large matrix product."""
    residuals = samples.clone()

    def row_of(basis, atom):
        row = atoms[atom]
        return row, (basis @ row[:, :, None])[..., 0]

    def after(_, part, vector):
        return residuals.addcmul_(part, vector, value=-1) @ atoms.T

    return _pursue(torch, samples @ atoms.T, k, atoms.shape[1], row_of, after)


def fista(torch, samples, atoms, alpha, good_enough):
    """A call of FISTA with restarts, which is told its step size and when to stop for nothing."""
    rate = 1 / float(torch.linalg.matrix_norm(atoms, 2)) ** 2

    @torch.compile
    def step(codes, ahead, age):
        moved = ahead + rate * ((samples - ahead @ atoms) @ atoms.T)
        new = torch.nn.functional.softshrink(moved, rate * alpha)
        age = (age + 1) * (((ahead - new) * (new - codes)).sum(1, keepdim=True) <= 0)
        return new, new + age / (age + 3) * (new - codes), age

    def run(n_steps, until=None):
        codes, ahead = (samples.new_zeros(len(samples), len(atoms)) for _ in range(2))
        age = samples.new_zeros(len(samples), 1)
        for index in range(n_steps):
            codes, ahead, age = step(codes, ahead, age)
            if until and until(codes):
                return index + 1
        return n_steps if until else codes

    def close(codes):
        loss = (samples - codes @ atoms).square().sum() / 2 + alpha * codes.abs().sum()
        return float(loss) / len(samples) <= good_enough

    return partial(run, run(20_000, close))


def on_host(result, n_atoms):
    """Any contender's codes as a SciPy array."""
    if isinstance(result, tuple):
        support, weights = (each.cpu().numpy() for each in result)
        indptr = np.arange(0, support.size + 1, support.shape[1])
        return csr_array((weights.ravel(), support.ravel(), indptr), (len(support), n_atoms))
    return csr_array(result.cpu().numpy() if hasattr(result, "cpu") else result.get())


def coding(n_samples, n_atoms, n_nonzero=None, alpha=None):
    samples, atoms = planted(n_samples, n_atoms)
    on_device = [fastdl.cuda.asarray(each, np.float32) for each in (samples, atoms)]
    run = waiting(partial(fastdl.lasso if alpha else fastdl.omp, *on_device, alpha or n_nonzero))

    def objective(result):
        codes = on_host(result, n_atoms).astype(np.float64)
        squares = np.sum((samples - codes @ atoms) ** 2)
        return (squares / 2 + (alpha or 0) * np.abs(codes.data).sum()) / n_samples

    def with_torch(method):
        import torch

        arguments = torch, *map(torch.from_dlpack, on_device)
        if alpha:
            return waiting(method(*arguments, alpha, (1 + GAP) * objective(run())))
        return waiting(partial(method, *arguments, n_nonzero))

    methods = [fista] if alpha else [omp_by_gram, omp_by_residual]
    return Case(run, objective, {f"torch, {m.__name__}": partial(with_torch, m) for m in methods})


# Each rule, with the objective to reach at the small size.
_RULES = [
    ("omp", {"n_samples": 100_000, "n_atoms": 256}, {"n_nonzero": 8}, 1.5e-4),
    ("omp", {"n_samples": 20_000, "n_atoms": 1024}, {"n_nonzero": 32}, 1.5e-4),
    ("lasso", {"n_samples": 100_000, "n_atoms": 256}, {"alpha": 0.06}, 0.0787),
    ("lasso", {"n_samples": 20_000, "n_atoms": 1024}, {"alpha": 0.044}, 0.0592),
]

WORKLOADS = [
    Workload(
        name=f"cuda_{method}_{size['n_atoms']}",
        build=coding,
        full=size | rule,
        small={"n_samples": 6, "n_atoms": 64} | (rule if "alpha" in rule else {"n_nonzero": 8}),
        measure="objective",
        acceptable=acceptable,
        available=fastdl.cuda.is_available,
    )
    for method, size, rule, acceptable in _RULES
]
