"""Rounding without a linear program: fit each row to the samples on which it is about zero."""

import numpy as np

from fastdl._protocols import Array
from fastdl._protocols.sphere import TRUNCATED
from fastdl.solvers.recovery.descent import Report
from fastdl.solvers.recovery.whitening import Whitened

# The threshold follows the size of the near-zeros at this distance.
_MARGIN = 8
_MAX_STEPS = 200


class Rounding:
    """Least squares on ``|z| < threshold`` for the `sharp` rows, with a threshold that tightens.

    It ends at the noise on the zeros, which for exact data is their rounding error.
    """

    def __init__(self, rows: Array, sharp: Array, mu: Array, eps: float, report: Report) -> None:
        self.rows, self.sharp, self.threshold = rows, sharp, 2 * mu
        self.exact = sharp & False
        self._eps, self._report = eps, report

    def run(self, data: Whitened) -> bool:
        """False means that it did not finish."""
        xp, rank = data.xp, len(self.rows)
        beside = 1 - xp.eye(rank)
        floor = self._eps * np.sqrt(rank) * data.condition * xp.linalg.norm(self.rows, axis=1)
        length, step, slope = xp.ones(rank), xp.zeros((rank, rank)), xp.zeros(rank)
        for _ in range(_MAX_STEPS):
            width = self.threshold
            _, slopes, squares = data.moments(self.rows / width[:, None], TRUNCATED, np.float64)
            gradient, squares = beside * slopes * width * width[:, None], squares * width**2
            covariance = self.rows @ self.rows.T
            shares = beside * squares / xp.diag(covariance)
            mass = xp.maximum(shares.sum(axis=1) / (rank - 1), 1e-300)
            error = xp.sqrt(xp.diag(squares) / mass)

            # Barzilai and Borwein's step length makes up for what the model of the Hessian misses.
            bend = (gradient * step).sum(axis=1) - slope
            length = xp.where(
                bend > 0, xp.clip(-length * slope / xp.maximum(bend, 1e-300), 0.1, 2), 1
            )
            scales = xp.sqrt(xp.maximum(shares, 1e-4 * mass[:, None]))
            step = -(length * self.sharp)[:, None] * _solve(xp, covariance, scales, gradient)
            slope = (gradient * step).sum(axis=1)
            move = step @ self.rows
            self.rows = self.rows + move

            tighter = xp.minimum(width, xp.maximum(_MARGIN * error, 100 * floor))
            self.threshold = xp.where(self.sharp, tighter, width)
            self.exact = self.sharp & (error < 10 * floor) & (mass * data.n_samples > rank)
            change = xp.linalg.norm(move, axis=1)
            uncertainty = error * np.sqrt(rank / data.n_samples)
            settled = (change < 0.1 * uncertainty) & (self.threshold > 0.5 * width)
            if not self._report("rounding", self.rows, float(change.max())):
                return False
            if bool((settled | (error < floor) | ~self.sharp).all()):
                return True
        return False


def _solve(xp: Array, covariance: Array, scales: Array, gradient: Array) -> Array:
    """Newton's step for each row i, if its zeros have the covariance of all samples, rescaled.

    That Hessian is ``scales[i, j] covariance[j, k] scales[i, k]`` without row and column i.
    """
    inverse = xp.linalg.inv(covariance)
    free = (gradient / scales) @ inverse
    return (free - (xp.diag(free) / xp.diag(inverse))[:, None] * inverse) / scales
