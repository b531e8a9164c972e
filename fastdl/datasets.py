"""Planted problems: dictionaries and sparse codes whose product has a known answer."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastdl import _validation as check

__all__ = ["bernoulli_gaussian_codes", "fixed_sparsity_codes", "random_dictionary"]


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
    shape = check.integer(n_samples, "n_samples"), check.integer(n_atoms, "n_atoms")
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
