"""Telling why a fit that has come to rest is of no use, and what would change that."""

import math

import numpy as np

from fastdl._protocols import Array, Backend
from fastdl._protocols.coding import Lasso
from fastdl._protocols.learning import Passes
from fastdl.solvers.learning.state import Problem, State, draw, offset_of, typical_norm

# So many times the usual size, a sample outweighs all the others that its atoms meet in a round.
_HUGE = 15
# One such sample for this many atoms spoils the others. Fewer cost an atom each at most, unless
# they are so many times larger again.
_ATOMS_SPOILED, _ENORMOUS = 8, 20
# Two huge samples an atom are too few to learn from. They are counted in so many usual batches.
_FEW_AN_ATOM, _COUNTED_BATCHES, _COUNTED_ENTRIES = 2, 200, 2**22
# The offset over the spread, and the atoms' mean squared cosine with it, at which they stall.
_FAR, _ALONG = 10, 0.8


def why_unused(backend: Backend, passes: Passes, problem: Problem, state: State) -> str | None:
    """If no code has held an atom, the setting that would change that."""
    if state.curvature.any():
        return None
    rows = _probe(passes, problem.usual_batch, state)
    rule, typical = problem.rule, typical_norm(backend.to_host(rows))
    if not typical:
        return "the samples are zero"
    if isinstance(rule, Lasso):
        low, high = typical / 50, typical / 2
        return f"alpha={rule.alpha:g} is too large; try between {low:.2g} and {high:.2g}"
    if rule.tol:
        return f"max_error={rule.tol:g} is too large; try below {typical * typical / 2:.2g}"
    return "no atom correlates with any sample in the way that the options allow"


def why_stalled(
    backend: Backend, passes: Passes, problem: Problem, state: State, largest: float | None
) -> tuple[str, str] | None:
    """A stop reason and advice, if the samples make the test for stopping pass too early.

    The test compares moves with the objective. Huge samples swell that, and atoms along an offset
    hardly move. `largest` is the samples' largest magnitude, if it is known.
    """
    rows = _probe(passes, problem.usual_batch, state)
    if largest is None or largest > _HUGE * _sizes(backend, rows, problem)[1]:
        size = min(_COUNTED_BATCHES * problem.usual_batch, _COUNTED_ENTRIES // rows.shape[1])
        sizes, usual = _sizes(backend, _probe(passes, max(size, len(rows)), state), problem)
        excess = (largest or float(sizes[0])) / usual
        n_huge = np.count_nonzero(sizes > _HUGE * usual)
        if n_huge * _ATOMS_SPOILED >= problem.n_atoms or excess > _HUGE * _ENORMOUS:
            return "outliers", (
                f"a few samples are up to {excess:.0f} times the size of the rest and draw the "
                "atoms to themselves; remove or normalise them"
            )
    direction, ratio = offset_of(backend, rows)
    along = np.square(backend.to_host(state.dictionary) @ direction).mean()
    # Positive atoms, and codes of one atom, have no better way to fit an offset.
    bound = problem.one_atom or problem.positive_atoms or problem.n_atoms == 1
    if not bound and ratio > _FAR and along > _ALONG:
        return "offset", (
            f"the samples' mean is {ratio:.0f} times their spread, and the atoms lie along it; "
            "subtract it"
        )
    return None


def _probe(passes: Passes, size: int, state: State) -> Array:
    return draw(passes, size, state.generator()).observed()


def _sizes(backend: Backend, rows: Array, problem: Problem) -> tuple[Array, float]:
    """Each row's largest magnitude in falling order, and the first that is not among a few."""
    sizes = np.sort(backend.to_host(backend.xp.abs(rows).max(axis=1)))[::-1]
    usual = float(sizes[min(_FEW_AN_ATOM * problem.n_atoms, int(np.count_nonzero(sizes)) // 10)])
    return sizes, usual or math.inf
