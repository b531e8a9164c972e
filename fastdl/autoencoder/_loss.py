"""The loss and its gradients."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._backends import Binding, blas_for
from fastdl._protocols import Array
from fastdl._protocols.autoencoder import Network, Passes
from fastdl.autoencoder import _inputs


class Loss:
    """The regularised loss of a ReLU autoencoder with tied weights, as a mean over samples.

    For weights ``W`` and a sample ``y``, with ``z = W y`` and ``T`` the units with ``z_j > ε_j``::

        ½ ‖Σ_T (z_j − ε_j) W_j − scale y‖² + ½ (lambda1 + lambda2 Σ_T z_j²) Σ_T ‖W_j‖²

    Parameters
    ----------
    samples : array_like of shape (n_samples, n_features)
        Validated once, and not copied if C-contiguous.
    bias : float or array_like of shape (n_atoms,)
    scale, lambda1, lambda2 : float
        `paper_constants` gives the paper's.
    formula : {"exact", "published"}
        The true derivative, or the paper's equation 10, in which one outer product is transposed.
    relative_bias : float
        A bias for each sample: ``ε_j = bias_j + relative_bias ‖y‖``.
    mirrored : bool
        Use the units ``ReLU(z − ε) − ReLU(−z − ε)``, which fire on either sign.
    output_relu : bool
        Put a ReLU on the output, as the paper's second network does.
    backend : str, optional
    n_jobs : int, optional

    Examples
    --------
    >>> loss = Loss([[3.0, 0.5]], bias=1.0)
    >>> weights = np.eye(2)
    >>> loss.encode(weights).toarray()
    array([[2., 0.]])
    >>> loss.value(weights)
    0.625
    >>> loss.gradient(weights)
    array([[-5. , -1.5],
           [ 0. ,  0. ]])
    """

    def __init__(
        self,
        samples: ArrayLike,
        *,
        bias: ArrayLike = 0.0,
        scale: float = 1.0,
        lambda1: float = 0.0,
        lambda2: float = 0.0,
        formula: str = "exact",
        relative_bias: float = 0.0,
        mirrored: bool = False,
        output_relu: bool = False,
        backend: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._bias = _inputs.host_bias(bias)
        self._options: dict[str, Any] = _inputs.loss_terms(scale, lambda1, lambda2, formula) | {
            "relative_bias": check.number(relative_bias, "relative_bias", at_least=0),
            "mirrored": check.flag(mirrored, "mirrored"),
            "output_relu": check.flag(output_relu, "output_relu"),
        }
        if mirrored and self._bias.min() < 0:
            raise ValueError("bias must not be negative with mirrored units")
        self._binding = Binding(samples, backend, n_jobs)

    def _model(self, weights: ArrayLike) -> tuple[Array, Network]:
        rows = self._binding.rows(weights, "weights")
        bias = _inputs.bias_for(self._bias, len(rows), self._binding)
        return rows, Network(bias, **self._options)

    def _passes(self, supports: Any = None) -> Passes:
        return self._binding.passes("autoencoder", supports)

    def _mean_loss(self, total: float) -> float:
        if not math.isfinite(total):
            raise _inputs.overflow("loss", self._binding)
        return total / self._binding.n_samples

    def _mean_gradient(self, total: Array) -> Any:
        return _inputs.mean(total, self._binding.n_samples, self._binding, "gradient")

    def value(self, weights: ArrayLike) -> float:
        """The loss at `weights`, of shape (n_atoms, n_features)."""
        return self._mean_loss(self._passes().sums(*self._model(weights), gradient=False).loss)

    def gradient(self, weights: ArrayLike) -> Any:
        """The gradient at `weights`, in their shape."""
        return self._mean_gradient(self._passes().sums(*self._model(weights)).gradient)

    def value_and_gradient(self, weights: ArrayLike) -> tuple[float, Any]:
        """Both, from one pass over the samples."""
        sums = self._passes().sums(*self._model(weights))
        return self._mean_loss(sums.loss), self._mean_gradient(sums.gradient)

    def proxy_gradient(self, weights: ArrayLike, supports: Any) -> Any:
        """The gradient with each sample's true support in place of the units that fire.

        Parameters
        ----------
        weights : array_like of shape (n_atoms, n_features)
        supports : array_like of shape (n_samples, k), or sparse (n_samples, n_atoms)
            Distinct atom indices in each row, or codes whose nonzeros are the supports.
        """
        binding = self._binding
        rows = binding.rows(weights, "weights")
        bias = _inputs.bias_for(self._bias, len(rows), binding)
        given = _inputs.supports(
            supports, len(rows), binding.n_samples, device=binding.name == "cuda"
        )
        used = _inputs.AtomsInUse(given, len(rows), binding)
        network = Network(used.pick(bias), **self._options)
        sums = self._passes(used.supports).sums(used.pick(rows), network)
        return used.spread(self._mean_gradient(sums.gradient))

    def encode(self, weights: ArrayLike) -> Any:
        """The hidden layer, as a sparse array of shape (n_samples, n_atoms)."""
        if chunks := self._binding.chunks:
            rows = self._binding.output(self._model(weights)[0])
            options = {name: self._options[name] for name in ("relative_bias", "mirrored")}
            options |= {
                "bias": self._bias,
                "backend": chunks.there.name,
                "n_jobs": chunks.there.n_jobs,
            }
            return chunks.codes(lambda y, _: Loss(y, **options).encode(rows), len(rows))
        codes = self._passes().encode(*self._model(weights))
        if codes.nnz and not math.isfinite(self._binding.backend.largest_magnitude(codes.data)):
            raise _inputs.overflow("code", self._binding)
        return self._binding.beside(codes)

    def decode(self, weights: ArrayLike, codes: Any) -> Any:
        """The output layer for dense or sparse `codes`. Its target is ``scale * samples``."""
        rows = self._binding.output(self._binding.rows(weights, "weights"))
        if check.is_dask(codes):
            # A loss over one sample can decode, and is small enough to send.
            small = Loss(rows[:1], output_relu=self._options["output_relu"])
            blocks = check.lazy_array(codes, "codes", 2).rechunk({1: -1})
            shape = blocks.chunks[0], rows.shape[1]
            return blocks.map_blocks(partial(small.decode, rows), chunks=shape, meta=rows[:0, :0])
        if check.is_sparse(codes):
            codes = _inputs.sparse_rows(codes, "codes")
        else:
            codes = check.host_array(codes, "codes", 2)
        if codes.shape[1] != len(rows):
            raise ValueError(f"codes has {codes.shape[1]} columns, but weights {len(rows)} atoms")
        with blas_for(self._binding.n_jobs):
            output = self._binding.beside(codes.astype(rows.dtype, copy=False)) @ rows
        return np.maximum(output, 0, out=output) if self._options["output_relu"] else output
