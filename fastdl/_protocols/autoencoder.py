"""The passes of the ReLU autoencoder.

For one sample ``y``, with ``ε_j = bias_j + relative_bias ‖y‖``::

    z = W y      T = {j : z_j > ε_j}      a_j = z_j − ε_j
    r = Σ_T a_j W_j − scale y             F = Σ_T ‖W_j‖²
    L = ½‖r‖² + ½ λ₁ F + ½ λ₂ F Σ_T z_j²
    g_i = a_i r + X_i + (λ₁ + λ₂ Σ_T z_j²) W_i + λ₂ F z_i y      for i in T

``X_i`` is ``(W_i · r) y``, or ``(y · r) W_i`` if `Network.published`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from fastdl._protocols import Array


@dataclass(frozen=True, eq=False)
class Network:
    """Everything about the network and its loss but the weights."""

    bias: Array
    """(n_atoms,), in the dtype of the weights."""
    relative_bias: float = 0.0
    scale: float = 1.0
    lambda1: float = 0.0
    lambda2: float = 0.0
    published: bool = False
    mirrored: bool = False
    """``T = {j : |z_j| > ε_j}`` and ``a_j = z_j − ε_j sign z_j``. No bias is then negative."""
    output_relu: bool = False
    """``Σ a_j W_j`` is cut to its positive part, and in ``g`` ``r`` is zero where it was cut."""


class Supports(NamedTuple):
    """Sample i uses ``atoms[starts[i] : starts[i + 1]]``: distinct, in range, in any order.

    Both are NumPy arrays: `starts` is int64 from 0, and `atoms` int32. Only the CUDA backend may
    get them on the device, and it does not call `take`.
    """

    starts: Any
    atoms: Any

    def take(self, rows: Any) -> "Supports":
        """The supports of the given samples."""
        first = self.starts[rows]
        sizes = self.starts[rows + 1] - first
        starts = np.append(0, sizes.cumsum())
        places = np.repeat(first - starts[:-1], sizes) + np.arange(starts[-1])
        return Supports(starts, self.atoms[places])


class Sums(NamedTuple):
    """Sums over the samples, in float64."""

    loss: float
    energy: float
    """Of ``‖y‖²``."""
    usage: Array
    """(n_atoms,): how many samples have the atom in T."""
    gradient: Array
    """(n_atoms, n_features), and the caller's to overwrite; None if it was not asked for."""


class Passes(Protocol):
    """Built as ``Passes(samples, supports=None, n_jobs=...)``.

    With `Supports`, they take the place of T in `sums` and `residuals`, which gives the proxy.
    """

    def sums(self, weights: Array, network: Network, *, gradient: bool = True) -> Sums:
        """The loss and its gradient."""

    def residuals(self, weights: Array, network: Network) -> Array:
        """Each sample's ``r``, as the loss has it: (n_samples, n_features)."""

    def encode(self, weights: Array, network: Network) -> Any:
        """Each sample's ``a``, as the backend's CSR array with sorted indices."""

    def batch(self, rows: Any, factor: float) -> Self:
        """The passes over ``factor * samples[rows]``. `rows` is a sorted NumPy array."""


class Moments(NamedTuple):
    """The mean and second moment of a nonzero coefficient."""

    m1: float
    m2: float


class DecompositionPasses(Protocol):
    """``Passes(weights, supports, n_jobs=...)`` of the module ``autoencoder_decomposition``."""

    def sums(
        self, dictionary: Array, network: Network, moments: Moments
    ) -> tuple[Array, Array, Array]:
        """Alpha (n_atoms,), beta (n_atoms,) and e (n_atoms, n_features), summed over supports.

        They are float64. The network has no relative bias, mirrored units or output ReLU.
        """
