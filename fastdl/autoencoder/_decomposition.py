"""The expected proxy gradient, split into its part along each weight, its atom, and the rest."""

from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._backends import Binding
from fastdl._protocols.autoencoder import DecompositionPasses, Moments, Network
from fastdl.autoencoder import _inputs


class Decomposition(NamedTuple):
    """Row i of the expected proxy gradient is ``alpha[i] W[i] − beta[i] A[i] + error[i]``."""

    alpha: Any
    beta: Any
    error: Any


def decompose(
    weights: ArrayLike,
    dictionary: ArrayLike,
    supports: Any,
    *,
    m1: float,
    m2: float,
    bias: ArrayLike = 0.0,
    scale: float = 1.0,
    lambda1: float = 0.0,
    lambda2: float = 0.0,
    formula: str = "exact",
    backend: str | None = None,
    n_jobs: int | None = None,
) -> Decomposition:
    """Split the expected proxy gradient into ``alpha W − beta A + e``, as in Lemma 5.1.

    The expectation is exact over the coefficients, and a mean over the given supports.

    Parameters
    ----------
    weights, dictionary : array_like of shape (n_atoms, n_features)
        The result has the dtype of `weights`.
    supports : array_like of shape (n_supports, k), or sparse (n_supports, n_atoms)
        Distinct atom indices in each row, or codes whose nonzeros are the supports.
    m1, m2 : float
        The mean and second moment of the nonzero coefficients, which are uncorrelated.
    bias, scale, lambda1, lambda2, formula, backend, n_jobs
        As in `Loss`.

    Returns
    -------
    Decomposition
        `alpha` and `beta` of shape (n_atoms,), and `error` in the shape of `weights`.

    Examples
    --------
    >>> atoms = [[1.0, 0.0], [0.0, 1.0]]
    >>> alpha, beta, error = decompose(atoms, atoms, [[0], [1]], m1=0, m2=1)
    >>> alpha, beta
    (array([0.5, 0.5]), array([0.5, 0.5]))
    """
    m1, m2 = check.number(m1, "m1"), check.number(m2, "m2", at_least=0)
    # Constant coefficients have m2 = m1², which rounding may leave a little short.
    if m2 < m1 * m1 * (1 - 1e-12):
        raise ValueError(f"m2 must be at least m1² = {m1 * m1:g}, but is {m2:g}")
    terms = _inputs.loss_terms(scale, lambda1, lambda2, formula)
    bias = _inputs.host_bias(bias)
    weights = check.real_array(weights, "weights", 2)
    dictionary = check.real_array(dictionary, "dictionary", 2)
    if weights.shape != dictionary.shape:
        raise ValueError(f"weights has shape {weights.shape}, but dictionary {dictionary.shape}")
    binding = Binding(weights, backend, n_jobs, finite=False)
    rows, atoms = binding.rows(weights, "weights"), binding.rows(dictionary, "dictionary")
    bias = _inputs.bias_for(bias, len(rows), binding)
    supports = _inputs.supports(supports, len(rows), device=binding.name == "cuda")
    used, count = _inputs.AtomsInUse(supports, len(rows), binding), len(supports.starts) - 1
    kind = binding.family("autoencoder_decomposition").Passes
    passes: DecompositionPasses = kind(used.pick(rows), used.supports, n_jobs=binding.n_jobs)
    sums = passes.sums(used.pick(atoms), Network(used.pick(bias), **terms), Moments(m1, m2))
    return Decomposition(*(used.spread(_inputs.mean(s, count, binding, "result")) for s in sums))
