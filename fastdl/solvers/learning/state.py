"""What a learner is asked to do, and everything that it carries from one batch to the next."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastdl._protocols import Array, Backend
from fastdl._protocols.coding import Lasso, Omp
from fastdl._protocols.learning import Passes
from fastdl.solvers.minibatches import random_rows
from fastdl.solvers.resuming import Resumable

# The batches of the usual size in a round, which ends with reseeding and the test for stopping.
ROUND = 4
# Zero samples make a batch grow to at most this many entries.
_DILUTED_ENTRIES = 2**24
_OFFSET_ROWS = 256


@dataclass(frozen=True)
class Problem:
    """The options of a fit, already checked."""

    n_atoms: int
    rule: Omp | Lasso
    positive_atoms: bool
    forgetting: float
    reseed: bool
    dilution: int = 1
    """The samples for each one that is not zero."""

    @property
    def one_atom(self) -> bool:
        """Whether every code has at most one atom."""
        return isinstance(self.rule, Omp) and self.rule.n_nonzero == 1

    @property
    def usual_batch(self) -> int:
        """Enough samples to show each atom its way. More only slow the early progress."""
        return max(5 * self.n_atoms, 512) * self.dilution


@dataclass(eq=False)
class State(Resumable):
    """Where learning stands: only arrays and numbers, from which it resumes exactly.

    ``np.savez(file, **vars(state))`` saves it and ``State(**np.load(file))`` restores it.

    Attributes
    ----------
    dictionary : ndarray, (n_atoms, n_features)
    curvature : ndarray, (n_atoms, 1), or (n_atoms, n_features) once there has been a mask
        The running sum of squared codes, with forgetting: how firmly each atom is held in place.
    anchor : ndarray, (n_atoms, n_features)
        The dictionary when this round began. A round is a few batches, and ends with reseeding.
    energy : ndarray, (n_atoms,)
        The sum of ``x² + alpha |x|`` over this round's codes: what turning each atom would cost.
    scale : float
        The power of two by which samples are multiplied in these sums.
    seed : int
        With `n_steps`, the whole of the random stream.
    warm_up : float
        The `progress` until which OMP codes are kept shorter than asked.
    warm_alpha : float
        Until then, the least alpha of lasso codes.
    progress : float
        The batches so far, with a small one counting for its share of the usual size.
    n_steps, n_samples, n_rounds : int
        The batches, samples and whole rounds so far.
    round_samples : int
    round_loss : float
        The samples in this round, and the sum of their objectives at `scale`.
    last_loss : float
        That sum for the last step of the round before, while a full-batch fit is unfinished.
    """

    dictionary: Array
    curvature: Array
    anchor: Array
    energy: Array
    scale: float
    seed: int
    warm_up: float
    progress: float = 0.0
    n_steps: int = 0
    n_samples: int = 0
    n_rounds: int = 0
    round_samples: int = 0
    round_loss: float = 0.0
    last_loss: float = 0.0
    warm_alpha: float = 0.0

    def generator(self) -> np.random.Generator:
        """The random numbers of the next step."""
        return np.random.default_rng([self.seed, self.n_steps])


def draw(passes: Passes, size: int, seed: int | np.random.Generator) -> Passes:
    """`size` samples from anywhere in the set, or all of them."""
    if size >= passes.n_samples:
        return passes
    return passes.batch(random_rows(passes.n_samples, size, np.random.default_rng(seed)))


def diluted(problem: Problem, passes: Passes, n_features: int) -> Problem:
    """The problem with batches that hold their usual number of samples that are not zero."""
    size, most = problem.usual_batch, _DILUTED_ENTRIES // n_features
    while True:
        # A fixed stream, so that a resumed fit gets the same answer.
        probe = draw(passes, size, 0)
        count = int(probe.observed().any(axis=1).sum())
        if count >= 64 or size >= min(passes.n_samples, most):
            dilution = min(probe.n_samples // max(count, 1), most // problem.usual_batch)
            return replace(problem, dilution=max(dilution, 1))
        size = min(8 * size, most)


def usual_sparsity(n_atoms: int, n_features: int) -> int:
    """The atoms in a code when nothing says how many."""
    return max(min(n_features // 10, n_atoms // 2), 1)


def typical_norm(rows: Any) -> float:
    """The median norm of those rows of a host array that are not zero; 0 if all are."""
    largest = float(np.abs(rows).max()) or 1.0
    norms = np.linalg.norm(rows.astype(np.float64) / largest, axis=1)
    return largest * float(np.median(norms[norms > 0])) if norms.any() else 0.0


def offset_of(backend: Backend, samples: Array) -> tuple[Any, float]:
    """The direction of the samples' mean, on the host, and its length over their spread around it.

    Both are zero where they have no mean, or no spread.
    """
    rows = backend.to_host(samples[:: len(samples) // _OFFSET_ROWS + 1])
    scaled = rows / (float(np.abs(rows).max()) or 1.0)
    mean = scaled.mean(axis=0, dtype=np.float64)
    length = float(np.linalg.norm(mean))
    scaled -= mean
    spread = math.sqrt(np.einsum("ij,ij->", scaled, scaled) / len(rows))
    if spread <= 100 * np.finfo(rows.dtype).eps * length or not length:
        return 0 * mean, 0.0
    return mean / length, length / spread


def scale_for(xp: Any, samples: Array) -> float:
    """The power of two that brings the largest entry near 1."""
    largest, bound = float(xp.abs(samples).max()), np.finfo(samples.dtype).maxexp - 2
    return math.ldexp(1.0, min(max(-math.frexp(largest)[1], -bound), bound))
