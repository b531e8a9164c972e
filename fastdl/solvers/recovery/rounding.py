"""Rounding without a linear program: fit each row to the samples on which it is about zero."""

import itertools
import math
from typing import Any

import numpy as np

from fastdl._protocols import Array
from fastdl._protocols.sphere import TRUNCATED
from fastdl.solvers.recovery.descent import Report
from fastdl.solvers.recovery.geometry import norms
from fastdl.solvers.recovery.whitening import Whitened

# The threshold follows the size of the near-zeros at this distance.
_MARGIN = 8.0
# A row whose near-zeros do not shrink by half in so many steps is left where it is.
_PATIENCE = 25
# A smaller move changes the set of near-zeros by far less than its model misses anyway.
_SAME_ZEROS = 1e-4
# The samples in which to look for distinct zeros, in turn: so many a row, and at least so many.
_WITNESSES = (10, 100), (200, 10_000)


def error_floor(data: Whitened, eps: float) -> float:
    """The rounding error on the zeros of a unit row."""
    return eps * math.sqrt(len(data.filters)) * data.condition


class Rounding:
    """Least squares on ``|z| < threshold`` for the `sharp` rows, with a threshold that tightens.

    It ends at the noise on the zeros, which for exact data is their rounding error.
    """

    def __init__(
        self, rows: Array, threshold: Array, sharp: Array, eps: float, report: Report
    ) -> None:
        self.rows, self.sharp, self.threshold = rows, sharp, threshold
        self.exact = self.mixed = sharp & False
        self.eps, self._report = eps, report

    def run(self, data: Whitened) -> bool:
        """False means that it was stopped."""
        xp, rank = data.xp, len(self.rows)
        floor = error_floor(data, self.eps) * norms(xp, self.rows)
        narrowest, uncertainty = 100 * floor, 0.1 * math.sqrt(rank / data.n_samples)
        moving, earlier, largest, lengths = self.sharp, math.inf, math.inf, _StepLengths(xp, rank)
        for count in itertools.count():
            width, column = self.threshold, self.threshold[:, None]
            _, slopes, squares = data.moments(self.rows / column, TRUNCATED, np.float64)
            if count % _PATIENCE == 0 or largest > _SAME_ZEROS:
                zeros = Zeros(xp, self.rows, squares * width**2)
            error = width * xp.sqrt(squares.diagonal() / zeros.mass)
            if count % _PATIENCE == 0:
                moving, earlier = moving & (error < 0.5 * earlier), error

            gradient = slopes * width * column
            direction = zeros.solve(gradient)
            move = ((lengths.next(gradient, direction) * moving)[:, None] * direction).dot(
                self.rows
            )
            self.rows, change = self.rows - move, norms(xp, move)
            tighter = xp.minimum(width, xp.maximum(_MARGIN * error, narrowest))
            self.threshold, largest = xp.where(moving, tighter, width), float(change.max())
            running = self._report("rounding", self.rows, largest)
            unsettled = (change >= uncertainty * error) | (tighter <= 0.5 * width)
            if not (running and xp.count_nonzero(moving & unsettled & (error >= floor))):
                break
        self.exact = self.sharp & (error < 10 * floor) & (zeros.mass * data.n_samples > rank)
        return running


class Zeros:
    """Each row's near-zeros, taken to have the covariance of all samples, rescaled.

    Row i's Hessian is then ``scales[i, j] covariance[j, k] scales[i, k]``, without j or k = i.
    `squares` holds the means of zⱼ² over the near-zeros of zᵢ.
    """

    def __init__(self, xp: Any, rows: Array, squares: Array) -> None:
        self._xp, covariance = xp, rows @ rows.T
        shares = (1.0 - xp.eye(len(rows))) * squares / covariance.diagonal()
        self.mass = xp.maximum(shares.sum(axis=1) / (len(rows) - 1), 1e-300)
        self._scales = xp.sqrt(xp.maximum(shares, 1e-4 * self.mass[:, None]))
        self._inverse = xp.linalg.inv(covariance)
        self._pivoted = self._inverse / self._inverse.diagonal()[:, None]

    def least_share(self) -> float:
        """The smallest part of a code that lies in another row's near-zeros, over their mass."""
        return float((self._scales**2 / self.mass[:, None] + self._xp.eye(len(self.mass))).min())

    def solve(self, gradient: Array) -> Array:
        """Apply the inverse of each row's Hessian to that row of `gradient`."""
        free = (gradient / self._scales).dot(self._inverse)
        return (free - free.diagonal()[:, None] * self._pivoted) / self._scales


class _StepLengths:
    """Barzilai and Borwein's, one a row. They make up for what the model of the Hessian misses."""

    def __init__(self, xp: Any, rank: int) -> None:
        self._xp, self._direction = xp, xp.zeros((rank, rank))
        self._length, self._slope = xp.ones(rank), xp.zeros(rank)

    def next(self, gradient: Array, direction: Array) -> Array:
        xp = self._xp
        bend = self._slope - (gradient * self._direction).sum(axis=1)
        length = self._length * self._slope / xp.maximum(bend, 1e-300)
        self._length = xp.where(bend > 0.0, xp.minimum(xp.maximum(length, 0.1), 2.0), 1.0)
        self._direction, self._slope = direction, (gradient * direction).sum(axis=1)
        return self._length


def attested(data: Whitened, rounding: Rounding, rng: np.random.Generator) -> Array:
    """The exact rows that are zero on more distinct samples than any row could be fitted to.

    A row can be fitted to ``rank − 1`` samples, and copies of those would pass for many zeros.
    """
    if not bool(rounding.exact.any()):
        return rounding.exact
    rows, threshold, exact = map(
        data.backend.to_host, (rounding.rows, rounding.threshold, rounding.exact)
    )
    rank = len(rows)
    for each, least in _WITNESSES:
        samples = data.backend.to_host(data.sample(max(each * rank, least), rng))
        # Copies share a projection, up to its sign and rounding error.
        keys = np.rint(abs(samples @ rng.standard_normal(rank)) / rounding.eps ** (2 / 3))
        keys, firsts = np.unique(keys, return_index=True)
        distinct = samples[firsts[keys > 0]]
        zeros = (abs(distinct @ rows.T) < threshold).sum(axis=0)
        if zeros[exact].min() >= rank:
            return rounding.exact
    # With no more distinct samples than rows, they are the atoms.
    return data.backend.asarray(exact & (zeros >= rank - (len(distinct) == rank)))
