"""The published pipeline: one row at a time, by trust region, linear program and deflation."""

from typing import Any

import numpy as np
from scipy.linalg import null_space

from fastdl._protocols import Array
from fastdl._results import Monitor
from fastdl.solvers import trust_region
from fastdl.solvers.recovery.descent import Report
from fastdl.solvers.recovery.whitening import Whitened

_MU = 0.01
# Samples for the search and for the linear program: so many a row, and at least so many.
_SEARCH_SAMPLES = 200, 5000
_PROGRAM_SAMPLES = 20, 2000


def find_rows(
    data: Whitened, known: Array, rng: np.random.Generator, report: Report, *, insist: bool
) -> tuple[Array, bool] | None:
    """Complete the rows `known` to a basis, and say whether every new row has exact zeros.

    With `insist`, give up at the first row that has none, and return None.
    """
    backend, rank = data.backend, len(data.filters)
    samples = data.sample(max(_SEARCH_SAMPLES[0] * rank, _SEARCH_SAMPLES[1]), rng)
    few = backend.to_host(data.sample(max(_PROGRAM_SAMPLES[0] * rank, _PROGRAM_SAMPLES[1]), rng))
    rows, all_sharp = backend.to_host(known), True
    rest = null_space(rows).T if len(rows) else np.eye(rank)
    basis = np.vstack([rows, rest])
    while len(rest):
        passes = data.passes.over(samples @ backend.asarray(rest.T))
        exact = len(rest) <= trust_region.EXACT_FEATURES
        problem = trust_region.Problem(passes, backend, np.dtype(np.float64), _MU, 1.0, exact)
        start = rng.standard_normal(len(rest))
        start /= np.linalg.norm(start)
        found, _, _ = trust_region.minimize(problem, start, 1e-4, rng, Monitor("row", 200))
        guess = found @ rest
        row, sharp = _round(few, guess)
        if insist and not sharp:
            return None
        all_sharp &= sharp
        rows = np.vstack([rows, row])
        rest = null_space(rows).T
        basis = np.vstack([rows, rest])
        if not report("deflation", backend.asarray(basis), float(np.linalg.norm(row - guess))):
            return backend.asarray(basis), False
    return backend.asarray(basis), all_sharp


def _round(samples: Any, guess: Any) -> tuple[Any, bool]:
    """``min ‖samples @ q‖₁`` subject to ``guess · q = 1``, and whether that q has exact zeros."""
    from scipy.optimize import linprog  # Slow to import.

    # The dual has only a constraint a feature: max λ subject to u @ samples = λ guess, |u| ≤ 1.
    count, rank = samples.shape
    solution = linprog(
        np.append(np.zeros(count), -1),
        A_eq=np.column_stack([samples.T, -guess]),
        b_eq=np.zeros(rank),
        bounds=[(-1, 1)] * count + [(None, None)],
        options={"presolve": False},
    )
    if not solution.success:
        return guess, False
    row = solution.eqlin.marginals / np.linalg.norm(solution.eqlin.marginals)
    norms = np.linalg.norm(samples, axis=1)
    zeros = np.abs(samples @ row) < 1e-4 * norms
    # Every vertex of the program has rank − 1 zeros.
    return row, bool(zeros.sum() > 2 * rank + 0.02 * count)
