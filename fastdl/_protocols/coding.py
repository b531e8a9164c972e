"""Sparse coding: a map from each sample to its code.

The dictionary outlives the samples here, so a backend's module offers a class ``Coder``, which is
prepared from a dictionary and then given any number of batches.
"""

from typing import NamedTuple, Protocol, TypeAlias

from fastdl._protocols import Array


class Omp(NamedTuple):
    """Add the atom of largest ``|r · d| / ‖d‖`` and refit, with non-negative weights if `positive`.

    It stops at `n_nonzero` atoms (None: no limit), at a squared residual norm of at most `tol`, or
    when no atom can help, whichever comes first. With `order_recursive`, which excludes
    `positive`, ``‖d‖`` is the atom's distance from the span of those chosen.
    """

    n_nonzero: int | None
    tol: float = 0.0
    positive: bool = False
    order_recursive: bool = False


class Lasso(NamedTuple):
    """Minimise ``½‖y − x D‖² + alpha ‖x‖₁ + ½ l2 ‖x‖²``."""

    alpha: float
    l2: float = 0.0
    positive: bool = False


class Lars(NamedTuple):
    """Follow the least-angle path until an atom beyond `n_nonzero` would enter.

    Atoms that tie at the start enter in order, and those beyond `n_nonzero` are passed over.
    With `positive`, only positive correlations count, and a weight that falls to zero leaves.
    """

    n_nonzero: int
    positive: bool = False


class Threshold(NamedTuple):
    """Shrink each ``y · d`` towards zero by `alpha`."""

    alpha: float
    positive: bool = False


Rule: TypeAlias = Omp | Lasso | Lars | Threshold


class Codes(NamedTuple):
    """The codes of N samples: the three arrays of a CSR matrix."""

    indptr: Array
    """(N + 1,) int64. Sample i owns the entries from ``indptr[i]`` to ``indptr[i + 1]``."""
    indices: Array
    """(nnz,) int32 atoms, ascending within a sample."""
    values: Array
    """(nnz,) weights of the atoms as given, in the samples' dtype. None of them is zero."""
    n_inexact: int = 0
    """For how many samples rounding error kept the method from meeting its conditions."""


class Coder(Protocol):
    """One dictionary and one rule, ready to code. Nothing is validated here."""

    def __init__(
        self, dictionary: Array, rule: Rule, *, n_samples: int | None, n_jobs: int | None
    ) -> None:
        """Prepare for about `n_samples` samples in all (None: any number).

        `dictionary` is (h, n) and finite, with atoms of any norm, zero included. It must not change
        while the coder is in use.
        """

    def encode(self, samples: Array, mask: Array | None = None) -> Codes:
        """Code C-contiguous (N, n) `samples` of the dictionary's dtype.

        `mask` is C-contiguous, boolean and (N, n). Where it is False a sample may hold anything.
        """
