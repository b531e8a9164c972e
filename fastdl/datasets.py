"""Planted problems: dictionaries and sparse codes whose product has a known answer."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastdl import _validation as check

__all__ = [
    "autoencoder_problem",
    "bernoulli_gaussian_codes",
    "fixed_sparsity_codes",
    "incoherent_dictionary",
    "random_dictionary",
]


def random_dictionary(
    n_atoms: int,
    n_features: int | None = None,
    *,
    condition: float | None = None,
    random_state: check.RandomState = None,
) -> Any:
    """Draw a dictionary with unit atoms in its rows.

    Parameters
    ----------
    n_atoms : int
    n_features : int, optional
        By default `n_atoms`, for a square dictionary.
    condition : float, optional
        The ratio of the largest singular value to the smallest, with the others spaced evenly in
        their logarithm; 1 makes a square dictionary orthogonal. By default atoms are Gaussian.
    random_state : int, Generator or RandomState, optional

    Examples
    --------
    >>> dictionary = random_dictionary(8, condition=5, random_state=0)
    >>> round(float(np.linalg.cond(dictionary)), 6)
    5.0
    """
    n_atoms = check.integer(n_atoms, "n_atoms")
    n_features = n_atoms if n_features is None else check.integer(n_features, "n_features")
    atoms = check.generator(random_state).standard_normal((n_atoms, n_features))
    if condition is not None:
        condition = check.number(condition, "condition", at_least=1)
        if min(atoms.shape) == 1 and condition > 1:
            raise ValueError("condition must be 1 for a single atom or a single feature")
        left, _, right = np.linalg.svd(atoms, full_matrices=False)
        atoms = _equalize_norms(left * np.geomspace(condition, 1, len(right)) @ right)
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def _equalize_norms(atoms: Any) -> Any:
    """Give all rows one norm by plane rotations, which keep the singular values."""
    squares = np.einsum("ij,ij->i", atoms, atoms)
    target = squares.mean()
    for _ in range(len(atoms) - 1):
        pair = [squares.argmin(), squares.argmax()]
        low, high = squares[pair] - target
        if min(-low, high) <= 1e-15 * target:
            break
        overlap = atoms[pair[0]] @ atoms[pair[1]]
        tangent = low / (overlap + np.copysign(np.sqrt(overlap**2 - low * high), overlap))
        rotation = np.array([[1, -tangent], [tangent, 1]]) / np.hypot(1, tangent)
        atoms[pair] = rotation @ atoms[pair]
        squares[pair] = target, target + low + high
    return atoms


def bernoulli_gaussian_codes(
    n_samples: int, n_atoms: int, theta: float, *, random_state: check.RandomState = None
) -> csr_array:
    """Draw codes whose entries are standard normal with probability `theta`, and otherwise zero.

    Examples
    --------
    >>> codes = bernoulli_gaussian_codes(1000, 8, 0.25, random_state=0)
    >>> (codes @ random_dictionary(8, random_state=1)).shape
    (1000, 8)
    """
    shape = check.integer(n_samples, "n_samples"), check.integer(n_atoms, "n_atoms")
    theta = check.number(theta, "theta", at_least=0, at_most=1)
    rng = check.generator(random_state)
    used = rng.random(shape, np.float32) < theta
    starts = np.append(0, used.sum(axis=1).cumsum())
    atoms = np.flatnonzero(used) % n_atoms
    return csr_array((rng.standard_normal(len(atoms)), atoms, starts), shape)


def fixed_sparsity_codes(
    n_samples: int,
    n_atoms: int,
    n_nonzero: int,
    *,
    mean: float = 0.0,
    std: float = 1.0,
    random_state: check.RandomState = None,
) -> csr_array:
    """Draw codes with `n_nonzero` normal entries each, on a uniformly random support.

    Examples
    --------
    >>> codes = fixed_sparsity_codes(5, 100, 3, random_state=0)
    >>> codes.indices.reshape(5, 3).shape  # the supports
    (5, 3)
    """
    shape = check.integer(n_samples, "n_samples"), check.integer(n_atoms, "n_atoms", at_most=2**31)
    n_nonzero = check.integer(n_nonzero, "n_nonzero", at_most=n_atoms)
    mean, std = check.number(mean, "mean"), check.number(std, "std", at_least=0)
    rng = check.generator(random_state)
    supports = np.empty((n_nonzero, n_samples), np.int32)
    for i, top in enumerate(range(n_atoms - n_nonzero, n_atoms)):  # Floyd's sampling
        drawn = rng.integers(top + 1, size=n_samples, dtype=np.int32)
        supports[i] = np.where((supports[:i] == drawn).any(axis=0), top, drawn)
    atoms = np.sort(supports.T, axis=1).ravel()
    starts = np.arange(n_samples + 1) * n_nonzero
    return csr_array((rng.normal(mean, std, len(atoms)), atoms, starts), shape)


def autoencoder_problem(
    n_atoms: int,
    p: float,
    *,
    n_features: int = 100,
    n_samples: int = 5000,
    random_state: check.RandomState = None,
) -> tuple[Any, Any, csr_array]:
    """Draw the samples, dictionary and codes of the experiment in Rangamani et al. (2017).

    Atoms are Gaussian. A code has ``⌈n_atoms ** p⌉`` normal entries, with mean ``−n_atoms ** −1.5``
    and standard deviation 1/256: the paper says variance, but its tables need this.

    Examples
    --------
    >>> samples, dictionary, codes = autoencoder_problem(256, 0.2, random_state=0)
    >>> samples.shape, codes.nnz // 5000
    ((5000, 100), 4)
    """
    rng = check.generator(random_state)
    dictionary = random_dictionary(n_atoms, n_features, random_state=rng)
    k = math.ceil(n_atoms ** check.number(p, "p", at_least=0, at_most=1))
    mean = -(float(n_atoms) ** -1.5)
    codes = fixed_sparsity_codes(n_samples, n_atoms, k, mean=mean, std=1 / 256, random_state=rng)
    return codes @ dictionary, dictionary, codes


def incoherent_dictionary(
    n_atoms: int,
    n_features: int,
    coherence: float,
    *,
    max_iter: int = 500,
    random_state: check.RandomState = None,
) -> Any:
    """Draw Gaussian unit atoms, and push them apart until no two exceed the given `coherence`.

    Raises
    ------
    ValueError
        If `coherence` is below the Welch bound, which no dictionary can beat.
    RuntimeError
        If `max_iter` steps do not reach it. For most shapes the bound itself is out of reach.

    Examples
    --------
    >>> from fastdl import metrics
    >>> metrics.coherence(incoherent_dictionary(64, 32, 0.2, random_state=0)) <= 0.2
    True
    """
    from scipy.optimize import minimize  # Slow to import.

    target = check.number(coherence, "coherence", at_least=0, at_most=1)
    options = {"maxiter": check.integer(max_iter, "max_iter"), "ftol": 0, "gtol": 0, "maxcor": 5}
    atoms = random_dictionary(n_atoms, n_features, random_state=random_state)
    welch = math.sqrt(max(n_atoms - n_features, 0) / (n_features * max(n_atoms - 1, 1)))
    if target < welch:
        raise ValueError(f"coherence {target:g} is below the Welch bound {welch:g} for this shape")
    if target < 1e-9:
        return random_dictionary(n_atoms, n_features, condition=1, random_state=random_state)
    # Aiming a little lower crosses the target, where aiming at it would only approach it.
    aim, least = target - (target - welch) / 50, math.inf

    def penalty(point: Any) -> tuple[float, Any]:
        nonlocal atoms, least
        rows = point.reshape(atoms.shape)
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        value, gradient, largest = _excess_coherence(rows / norms, aim)
        if largest < least:
            atoms, least = rows / norms, largest
        return (0.0, 0 * point) if least <= target else (value, (gradient / norms).ravel())

    minimize(penalty, atoms.ravel(), jac=True, method="L-BFGS-B", options=options)
    if least > target:
        raise RuntimeError(
            f"coherence {target:g} was not reached: the least found was {least:g}, "
            f"and the Welch bound is {welch:g}"
        )
    return atoms


def _excess_coherence(atoms: Any, aim: float) -> tuple[float, Any, float]:
    """The squared excess of the cosines over `aim`, its tangent gradient, and the coherence."""
    value, gradient, largest = 0.0, np.empty_like(atoms), 0.0
    step = max(1, 2**20 // len(atoms))
    for start in range(0, len(atoms), step):
        cosines = atoms[start : start + step] @ atoms.T
        np.fill_diagonal(cosines[:, start:], 0)
        largest = max(largest, cosines.max(), -cosines.min())
        cosines -= cosines.clip(-aim, aim)
        value += np.vdot(cosines, cosines) / 4
        gradient[start : start + step] = cosines @ atoms
    return value, gradient - np.einsum("ij,ij->i", gradient, atoms)[:, None] * atoms, largest
