"""The autoencoder, one sample at a time."""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from fastdl._protocols.autoencoder import Network, Sums, Supports


def _hidden(y: Any, weights: Any, network: Network, support: Any = None) -> tuple[Any, Any, Any]:
    """The active set T, and z and a on it."""
    z = weights @ y
    epsilon = network.bias.astype(np.float64) + network.relative_bias * np.linalg.norm(y)
    sign = np.sign(z) if network.mirrored else 1
    active = np.flatnonzero(sign * z > epsilon) if support is None else support
    return active, z[active], (z - sign * epsilon)[active]


def _residual(y: Any, output: Any, network: Network) -> Any:
    return (np.maximum(output, 0) if network.output_relu else output) - network.scale * y


class Passes:
    def __init__(
        self, samples: Any, supports: Supports | None = None, *, n_jobs: int | None
    ) -> None:
        self._samples = samples.astype(np.float64)
        self._supports = supports

    def _layers(self, weights: Any, network: Network) -> Any:
        """For each sample: y, T, the rows of W in T, z and a."""
        weights = weights.astype(np.float64)
        for i, y in enumerate(self._samples):
            support = None
            if self._supports is not None:
                starts, atoms = self._supports
                support = atoms[starts[i] : starts[i + 1]]
            active, z, a = _hidden(y, weights, network, support)
            yield y, active, weights[active], z, a

    def sums(self, weights: Any, network: Network, *, gradient: bool = True) -> Sums:
        loss, usage, g = 0.0, np.zeros(len(weights)), np.zeros(weights.shape)
        for y, active, w, z, a in self._layers(weights, network):
            r = _residual(y, a @ w, network)
            f = np.sum(w**2)
            penalty = network.lambda1 + network.lambda2 * z @ z
            loss += (r @ r + penalty * f) / 2
            usage[active] += 1
            if network.output_relu:
                r = np.where(a @ w < 0, 0, r)
            x = (y @ r) * w if network.published else np.outer(w @ r, y)
            g[active] += np.outer(a, r) + x + penalty * w + network.lambda2 * f * np.outer(z, y)
        return Sums(float(loss), float(np.sum(self._samples**2)), usage, g if gradient else None)

    def residuals(self, weights: Any, network: Network) -> Any:
        layers = self._layers(weights, network)
        return np.array([_residual(y, a @ w, network) for y, _, w, _, a in layers])

    def encode(self, weights: Any, network: Network) -> Any:
        codes = np.zeros((len(self._samples), len(weights)), weights.dtype)
        for code, y in zip(codes, self._samples, strict=True):
            active, _, a = _hidden(y, weights.astype(np.float64), network)
            code[active] = a
        return csr_array(codes)

    def batch(self, rows: Any, factor: float) -> Self:
        supports = None if self._supports is None else self._supports.take(rows)
        return type(self)(factor * self._samples[rows], supports, n_jobs=None)
