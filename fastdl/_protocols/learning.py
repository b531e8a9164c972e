"""The passes of dictionary learning: code the samples, and sum what the atom update needs.

With samples ``Y`` and codes ``X``, both multiplied by `scale`, and a mask ``M`` of ones and zeros::

    R = M ∘ (Y − X D)
"""

from typing import Any, NamedTuple, Protocol, Self

from fastdl._protocols import Array
from fastdl._protocols.coding import Lasso, Omp


class Sums(NamedTuple):
    """Sums over the samples. The arrays have the samples' dtype, and are the caller's to keep."""

    error: float
    """``‖R‖²``."""
    usage: Array
    """(n_atoms,): how many codes hold the atom."""
    magnitude: Array
    """(n_atoms,): ``|X|ᵀ 1``."""
    energy: Array
    """(n_atoms,): ``(X ∘ X)ᵀ 1``."""
    curvature: Array
    """(n_atoms, n_features): ``(X ∘ X)ᵀ M``. Without a mask, `energy` as one column."""
    pull: Array
    """(n_atoms, n_features): ``Xᵀ R``, the negative gradient of ``½‖R‖²``."""


class Fit(Protocol):
    """Samples with their codes on one dictionary. The codes stay where the samples are."""

    sums: Sums

    def product(self, direction: Array) -> Array:
        """``Xᵀ (M ∘ (X direction))``, a sum over samples. Both are (n_atoms, n_features)."""

    def worst(self, count: int) -> tuple[Array, Array]:
        """The `count` longest rows of ``R``, longest first, and the same rows of ``M ∘ Y``.

        If there are fewer samples, all of them.
        """


class Passes(Protocol):
    """Built as ``Passes(samples, mask=None, n_jobs=...)``, with a mask as the coders take it."""

    n_samples: int

    def batch(self, rows: Any) -> Self:
        """The passes over ``samples[rows]``. `rows` is a sorted NumPy array."""

    def observed(self) -> Array:
        """The samples themselves, with zeros where missing. Only a small batch is asked."""

    def fit(self, dictionary: Array, rule: Omp | Lasso, scale: float) -> Fit:
        """Code the samples as they are, then scale them and their codes, to keep squares in range.

        `scale` is a power of two. The caller leaves `dictionary` unchanged while it uses the fit.
        """
