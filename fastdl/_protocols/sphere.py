"""The passes behind `fastdl.sphere`."""

from typing import Protocol

from fastdl._protocols import Array

# The contrasts φ that `Passes.moments` offers.
SQUARE = 0  # t² / 2
QUARTIC = 1  # t⁴ / 4
LOG_COSH = 2  # log cosh t
TRUNCATED = 3  # t² / 2 where |t| < 1, and 0 elsewhere


class Passes(Protocol):
    """Sums over the samples y, in float64, of ``f = μ log cosh(y · q / μ)`` and its relatives.

    Points and vectors come in the samples' dtype.
    """

    n_samples: int

    def value(self, points: Array, mu: float) -> Array:
        """(m, n) → (m,)."""

    def value_and_gradient(self, points: Array, mu: float) -> tuple[Array, Array]:
        """(m, n) → (m,), (m, n)."""

    def hessian(self, point: Array, mu: float, slack: float) -> Array:
        """(n,) → (n, n). It may leave out samples that make up a share `slack` of the trace."""

    def hessian_vector(self, points: Array, vectors: Array, mu: float) -> Array:
        """(m, n), (m, n) → (m, n)."""

    def squared_norm(self, scale: float) -> Array:
        """``‖scale y‖²``: ()."""

    def moments(self, rows: Array, contrast: int, single: bool) -> tuple[Array, Array, Array]:
        """With ``t = rows @ y``: ``φ(tᵢ)``, ``φ'(tᵢ) tⱼ`` and ``φ''(tᵢ) tⱼ²``.

        (m, n) → (m,), (m, m), (m, m). `rows` is float64, and so is the arithmetic, unless `single`
        allows float32. The last sum is left zero for `SQUARE` and `QUARTIC`.
        """

    def take(self, indices: Array) -> Array:
        """The samples at increasing `indices`, which are on the host."""

    def over(self, samples: Array) -> "Passes":
        """The same passes over other samples, which fit in the backend's memory."""
