"""How close two dictionaries are, up to the order, sign and length of their atoms."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check

__all__ = ["Matching", "atom_error", "coherence", "match_atoms", "recovery_rate"]

_BLOCK_ENTRIES = 2**22


class Matching(NamedTuple):
    """For each true atom, the learned atom paired with it.

    Attributes
    ----------
    index : ndarray of int
        The row of the learned dictionary, or -1 if there were too few to go round.
    sign : ndarray
        What to multiply that row by, 1 or -1.
    cosine : ndarray
        The absolute cosine between the two; 0 without a partner.
    error : ndarray
        The distance between the two at unit norm; 1 without a partner.
    """

    index: Any
    sign: Any
    cosine: Any
    error: Any


def match_atoms(dictionary: ArrayLike, truth: ArrayLike) -> Matching:
    """Pair learned atoms with true ones, one to one, for the largest total absolute cosine.

    Examples
    --------
    >>> match = match_atoms([[0, -2], [3, 0]], [[1, 0], [0, 1]])
    >>> match.index, match.sign
    (array([1, 0]), array([ 1., -1.]))
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import.

    learned, true = check.unit_atoms(dictionary, "dictionary"), check.unit_atoms(truth, "truth")
    if learned.shape[1] != true.shape[1]:
        raise ValueError(f"dictionary has {learned.shape[1]} features, but truth {true.shape[1]}")
    rows, columns = linear_sum_assignment(np.abs(true @ learned.T), maximize=True)
    index = np.full(len(true), -1)
    index[rows] = columns
    partners = learned[index] * (index >= 0)[:, None]
    cosine = np.einsum("ij,ij->i", true, partners)
    sign = np.where(cosine < 0, -1.0, 1.0)
    # From the difference itself: the cosine cannot resolve an error below 1e-8.
    error = np.linalg.norm(true - sign[:, None] * partners, axis=1)
    return Matching(index, sign, np.abs(cosine), error)


def atom_error(dictionary: ArrayLike, truth: ArrayLike) -> float:
    """The largest distance from a true atom to its partner in `match_atoms`."""
    return float(match_atoms(dictionary, truth).error.max())


def recovery_rate(dictionary: ArrayLike, truth: ArrayLike, threshold: float = 0.99) -> float:
    """The share of true atoms whose partner has an absolute cosine above `threshold`."""
    threshold = check.number(threshold, "threshold", at_least=0, at_most=1)
    return float(np.mean(match_atoms(dictionary, truth).cosine > threshold))


def coherence(dictionary: ArrayLike) -> float:
    """The largest absolute cosine between two different atoms.

    Examples
    --------
    >>> round(coherence([[1, 0], [3, 4]]), 6)
    0.6
    """
    atoms = check.unit_atoms(dictionary, "dictionary")
    step = max(1, _BLOCK_ENTRIES // len(atoms))
    largest = 0.0
    for start in range(0, len(atoms), step):
        cosines = atoms[start : start + step] @ atoms[start:].T
        np.fill_diagonal(cosines, 0)
        largest = max(largest, cosines.max(), -cosines.min())
    return float(min(largest, 1))
