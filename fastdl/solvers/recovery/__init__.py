"""Complete dictionary recovery: which stage runs when, and on which samples."""

from typing import NamedTuple

import numpy as np

from fastdl._protocols import Array
from fastdl._results import Monitor
from fastdl.solvers.recovery import snapping
from fastdl.solvers.recovery.deflation import find_rows
from fastdl.solvers.recovery.descent import LAST_LEVEL, Descent, Report, fourth_moment_start
from fastdl.solvers.recovery.geometry import Rotations, Spheres, norms
from fastdl.solvers.recovery.rounding import Rounding, attested
from fastdl.solvers.recovery.unmixing import unmix
from fastdl.solvers.recovery.whitening import Whitened

# The search begins on a subset: so many samples a row, and at least so many.
_SUBSET = 200, 10_000
# Rounding again may sharpen a row that is a mixture too.
_UNMIXINGS = 3


class Solution(NamedTuple):
    dictionary: Array
    filters: Array
    """``codes = samples @ filters.T``."""
    exact: Array
    noise: Array
    """For each atom, the size below which its code is rounding error; 0 without exact zeros."""
    finished: bool


def recover(
    data: Whitened,
    *,
    orthogonal: bool,
    sequential: bool,
    eps: float,
    rng: np.random.Generator,
    monitor: Monitor,
) -> Solution:
    """Find the rows whose products with the whitened samples are sparsest, and invert them."""
    xp, rank = data.xp, len(data.filters)
    geometry = Rotations(xp, norms(xp, data.atoms)) if orthogonal else Spheres(xp, rank)
    rows, none = xp.eye(rank), xp.zeros(rank, bool)
    if rank == 1 or not monitor.running:
        return _solution(data, rows, none, xp.zeros(rank), rank == 1)

    def report(stage: str, rows: Array, change: float) -> bool:
        def state() -> dict[str, Array]:
            return {"dictionary": _solution(data, rows, none, none, False).dictionary}

        monitor.record(state, stage=stage, change=change)
        return monitor.running

    count = max(_SUBSET[0] * rank, _SUBSET[1])
    stages = [data.subset(count, rng), data] if data.n_samples >= 2 * count else [data]
    if sequential:
        rows, sharp = find_rows(data, rows[:0], rng, report, insist=False) or (rows, False)
        threshold = 2 * _narrow(data) if sharp and not orthogonal else None
    else:
        rows, threshold = fourth_moment_start(stages[0], rng, report), None
        if monitor.running and not orthogonal and rank <= snapping.MAX_RANK:
            rows, threshold = snapping.snap(stages[0], rows, eps, rng, report)
            stages = stages if threshold is None else [data]
    if threshold is not None:
        rounding, finished = Rounding(rows, threshold, ~none, eps, report), True
    else:
        descent = Descent(geometry, geometry.nearest(rows), data, report)
        finished = _descend(descent, stages, monitor)
        rounding = Rounding(descent.rows, 2 * descent.mu, descent.sharp, eps, report)
        if finished and not orthogonal:
            _repair(rounding, data, rng, report)

    # Rounding some rows of an orthogonal basis would leave it skew.
    if finished and bool(rounding.sharp.all() if orthogonal else rounding.sharp.any()):
        for stage in stages:
            finished = monitor.running and rounding.run(stage)
        for _ in range(_UNMIXINGS):
            if not (finished and unmix(data, rounding, rng)):
                break
            finished = rounding.run(data)
    rows = geometry.nearest(rounding.rows) if orthogonal else rounding.rows
    exact = attested(data, rounding, rng)
    if orthogonal:
        lengths = norms(xp, rounding.rows) / norms(xp, rows)
        moved = norms(xp, rows * lengths[:, None] - rounding.rows)
        exact = exact & (moved < rounding.threshold / 10)
    return _solution(data, rows, exact & ~rounding.mixed, rounding.threshold * exact, finished)


def _narrow(data: Whitened) -> Array:
    """A μ for rows that the linear program has rounded."""
    return data.xp.full(len(data.filters), LAST_LEVEL / 10)


def _descend(descent: Descent, stages: list[Whitened], monitor: Monitor) -> bool:
    """Use the samples up to the first stage that makes every row sharp."""
    finished = False
    for stage in stages:
        finished = monitor.running and descent.narrow(stage)
        if finished and bool(descent.sharp.all()):
            return True
    return finished and descent.finish(stages[-1])


def _repair(rounding: Rounding, data: Whitened, rng: np.random.Generator, report: Report) -> None:
    """Where most rows have zeros, look for the others again by the published pipeline."""
    found = int(rounding.sharp.sum())
    if len(rounding.rows) / 2 <= found < len(rounding.rows):
        repaired = find_rows(data, rounding.rows[rounding.sharp], rng, report, insist=True)
        if repaired is not None and repaired[1]:
            widths = [rounding.threshold[rounding.sharp], 2 * _narrow(data)[found:]]
            rounding.rows, rounding.threshold = repaired[0], data.xp.concatenate(widths)
            rounding.sharp = rounding.sharp | True


def _solution(data: Whitened, rows: Array, exact: Array, noise: Array, finished: bool) -> Solution:
    """Unit atoms in order of falling energy, each with its largest entry positive."""
    xp = data.xp
    atoms = xp.linalg.solve(rows.T, data.atoms)
    peaks = atoms[xp.arange(len(atoms)), abs(atoms).argmax(axis=1)]
    lengths = norms(xp, atoms) * xp.sign(peaks)
    order = xp.argsort(-abs(lengths) * norms(xp, rows))
    return Solution(
        (atoms / lengths[:, None])[order],
        ((rows * lengths[:, None]) @ data.filters)[order],
        exact[order],
        (noise * abs(lengths) * data.largest)[order],
        finished,
    )
