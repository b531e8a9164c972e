"""The expected proxy gradient ``P W_S + Q A_S``, one support at a time."""

from typing import Any

import numpy as np

from fastdl._protocols.autoencoder import Moments, Network, Supports


def _coefficients(w: Any, a: Any, epsilon: Any, network: Network, moments: Moments) -> Any:
    """P and Q, for the rows `w` of the weights and `a` of the dictionary."""
    m1, m2 = moments
    c, identity, one = network.scale, np.eye(len(w)), np.ones(len(w))
    sigma = (m2 - m1**2) * identity + m1**2 * np.outer(one, one)
    m = w @ a.T
    mean = m1 * m @ one
    z = m @ sigma @ m.T
    u = m @ sigma - m1 * np.outer(epsilon, one)
    v = z - np.outer(mean, epsilon) - np.outer(epsilon, mean) + np.outer(epsilon, epsilon)
    p = v + (network.lambda1 + network.lambda2 * np.trace(z)) * identity
    q = -c * u + network.lambda2 * np.sum(w**2) * m @ sigma
    if network.published:
        p += (np.trace(z) - epsilon @ mean - c * np.trace(sigma @ a @ a.T)) * identity
    else:
        q += w @ w.T @ u - c * m @ sigma
    return p, q


class Passes:
    def __init__(self, weights: Any, supports: Supports, *, n_jobs: int | None) -> None:
        self._weights = weights.astype(np.float64)
        self._supports = np.split(supports.atoms, supports.starts[1:-1])

    def sums(self, dictionary: Any, network: Network, moments: Moments) -> tuple[Any, Any, Any]:
        weights, dictionary = self._weights, dictionary.astype(np.float64)
        bias = network.bias.astype(np.float64)
        alpha, beta, error = np.zeros(len(weights)), np.zeros(len(weights)), np.zeros(weights.shape)
        for support in self._supports:
            w, a = weights[support], dictionary[support]
            p, q = _coefficients(w, a, bias[support], network, moments)
            alpha[support] += np.diag(p)
            beta[support] -= np.diag(q)
            error[support] += (p - np.diag(np.diag(p))) @ w + (q - np.diag(np.diag(q))) @ a
        return alpha, beta, error
