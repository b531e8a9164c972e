"""A short way from the start to sharp rows: reweighted least squares on a few samples.

Where zeros are exact, a few of them fix a row, and so few that its own Hessian is affordable.
"""

import math
from typing import Any

import numpy as np

from fastdl._protocols import Array
from fastdl._protocols.sphere import TRUNCATED
from fastdl.solvers.recovery.descent import Report
from fastdl.solvers.recovery.rounding import Zeros, error_floor
from fastdl.solvers.recovery.whitening import Whitened

# A step costs the fourth power of the rank, and is wasted on data without zeros.
MAX_RANK = 32
# So many samples a row, and at least so many. Half of them may be all zeros.
_SAMPLES = 10, 100
# The lower quartile of a row's |z| stands for its error, and weights fade at this multiple of it.
_REACH = 4
# It goes on while the typical error shrinks by this factor, and must end below this size.
_PROGRESS, _SHARP = 0.7, 1e-6
# Under more rounding error than this, its thresholds would take in codes that are not zero.
_COARSE = 1e-5
# The zeros of a true row hold about as large a share of every other code. Those of a mixture of
# rows hold none of the codes that it mixes.
_LEAST_SHARE = 0.7


def snap(
    data: Whitened, rows: Array, eps: float, rng: np.random.Generator, report: Report
) -> tuple[Array, Array | None]:
    """Nearby rows that all have sharp zeros throughout `data`, and a threshold for each.

    Without thresholds, the rows are for the descent to go on from.
    """
    backend, rank, floor = data.backend, len(rows), error_floor(data, eps)
    if floor > _COARSE:
        return rows, None
    samples = backend.to_host(data.sample(max(_SAMPLES[0] * rank, _SAMPLES[1]), rng))
    samples = samples[samples.any(axis=1)].T
    if samples.shape[1] < _SAMPLES[0] * rank / 2:
        return rows, None
    quartile = samples.shape[1] // 4
    found, moves, before = backend.to_host(rows), np.zeros(rank), math.inf
    while True:
        z = found @ samples
        # A quartile can vanish while a row still mixes two codes, so the last move counts too.
        errors = np.maximum(np.partition(abs(z), quartile)[:, quartile], moves * moves + floor)
        typical = np.log(errors).mean()
        if errors.max() < 10 * floor or not typical < before + math.log(_PROGRESS):
            break
        step, before = _reweighted(z, _REACH * errors[:, None]), typical
        found, moves = found + step @ found, abs(step).max(axis=1)
        if not report("snap", backend.asarray(found), float(moves.max())):
            return backend.asarray(found), None
    if errors.max() < max(_SHARP, 10 * floor):
        found, width = backend.asarray(found), backend.asarray(100 * errors)
        squares = data.moments(found / width[:, None], TRUNCATED, np.float64)[2] * width**2
        if Zeros(data.xp, found, squares).least_share() > _LEAST_SHARE:
            return found, width
    return rows, None


def _reweighted(z: Any, reach: Any) -> Any:
    """The step E for which each row of ``(I + E) @ z`` is least where it is now within `reach`."""
    rank, identity = len(z), np.eye(len(z))
    weights = 1 / (1 + (z / reach) ** 2) ** 2
    hessians = ((weights[:, None] * z).reshape(rank * rank, -1) @ z.T).reshape(rank, rank, rank)
    # Raising a row's own entry only scales its solution. The ridge is for codes that never occur.
    hessians += identity * (identity[:, None] + 1e-9)
    solutions = np.linalg.solve(hessians, identity[..., None])[..., 0]
    return solutions / solutions.diagonal()[:, None] - identity
