"""Straightening atoms that are only ever used along with one other.

If the atom ``a − β b`` stands where ``a`` should, a sample that holds ``a`` pays for ``b`` as well.
With a fixed number of atoms in a code that costs only its smallest weight, so the gradient barely
shows it. The codes do: the weight of ``b`` follows the other's, with slope β.
"""

from typing import Any

from fastdl._protocols import Array
from fastdl._protocols.coding import Lasso, Omp
from fastdl._protocols.learning import Fit, Passes
from fastdl.solvers.learning.state import Problem, State
from fastdl.solvers.learning.update import unit_rows
from fastdl.solvers.reseeding import blocks
from fastdl.solvers.rows import dots

_LEAST_SLOPE = 0.3
# The partner must explain this much of an atom's company, or it is not worth a trial.
_LEAST_SHARE = 0.5
# With fewer samples than this, an atom's slopes are mostly chance.
_LEAST_USAGE = 5
_MAX_TRIALS = 3
# Shear comes from the start and from reseeding. Later, looking for it would only cost time.
_LAST_PROGRESS = 120


def straighten(xp: Any, batch: Passes, fit: Fit, problem: Problem, state: State) -> tuple[Fit, int]:
    """Straighten the state's atoms if that lowers the error. Returns their fit, and how many."""
    rule = problem.rule
    # A penalty straightens atoms by itself, and in a code of one atom none has company.
    if isinstance(rule, Lasso) or problem.one_atom or state.progress > _LAST_PROGRESS:
        return fit, 0
    if state.n_rounds % 2:  # A trial costs as much as a step, and most of them fail.
        return fit, 0
    atoms, usage = state.dictionary, fit.sums.usage
    partners, slopes = _steepest_slopes(xp, fit, atoms)
    steep = (xp.abs(slopes) > _LEAST_SLOPE) & (usage >= _LEAST_USAGE) & (usage[partners] > usage)
    rows = xp.flatnonzero(steep)
    for _ in range(_MAX_TRIALS):
        if not len(rows):
            break
        straight = atoms[rows] + slopes[rows, None] * atoms[partners[rows]]
        if problem.positive_atoms:
            straight = xp.maximum(straight, 0)
        proposal = atoms.copy()
        proposal[rows] = unit_rows(xp, straight, atoms[rows])
        trial = batch.fit(proposal, rule, state.scale)
        # A true find frees its partner from the atom's codes. A false one ties it to them.
        freed = (trial.sums.usage < usage)[partners[rows]]
        if not freed.all():
            rows = rows[freed]
        elif _cost(trial, rule) < _cost(fit, rule):
            state.dictionary, state.curvature = proposal, state.curvature.copy()
            state.curvature[rows] = 0
            return trial, len(rows)
        else:
            break
    return fit, 0


def _cost(fit: Fit, rule: Omp) -> float:
    """The error or, under an error target, the length of the codes."""
    return float(fit.sums.usage.sum()) if rule.tol else fit.sums.error


def _steepest_slopes(xp: Any, fit: Fit, atoms: Array) -> tuple[Array, Array]:
    """For each atom, the one whose weight follows its own most, and the slope if it stands out."""
    curvature = fit.sums.curvature
    # The rest of the fit that comes with a unit of each atom's weight.
    company = (fit.product(atoms) - curvature * atoms) / xp.where(curvature > 0, curvature, 1)
    partners = xp.empty(len(atoms), xp.intp)
    for rows in blocks(len(atoms), len(atoms)):
        slopes = xp.abs(company[rows] @ atoms.T)
        xp.fill_diagonal(slopes[:, rows], 0)
        partners[rows] = slopes.argmax(axis=1)
    slopes = dots(company, atoms[partners])[:, 0]
    return partners, slopes * (slopes**2 > _LEAST_SHARE * dots(company, company)[:, 0])
