"""One sparse direction."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._backends import Binding
from fastdl._results import Callback, Monitor, Result
from fastdl.solvers import trust_region
from fastdl.sphere._logcosh import checked_mu


@dataclass(frozen=True, kw_only=True, eq=False)
class Minimum(Result):
    """What `minimize` found.

    Attributes
    ----------
    q : array of shape (n_features,)
        A unit vector, for which ``samples @ q`` is as sparse as it gets nearby.
    value : float
        The objective there.
    mu : float
        The smoothing that was used.
    converged, n_iter
    stop_reason : {"minimum", "stalled", "max_iter", "callback"}
        "stalled" means that no step that the dtype can resolve lowers the objective.
    history : mapping
        ``"value"``, ``"gradient_norm"`` and ``"radius"``.
    """

    q: Any
    value: float
    mu: float


def minimize(
    samples: ArrayLike,
    mu: float | None = None,
    *,
    q0: ArrayLike | None = None,
    subproblem: str = "auto",
    tol: float = 1e-8,
    max_iter: int = 500,
    callback: Callback | None = None,
    verbose: bool = False,
    random_state: check.RandomState = None,
    backend: str | None = None,
    n_jobs: int | None = None,
) -> Minimum:
    """Minimise `LogCosh` over the unit sphere by a Riemannian trust region.

    It stops only where the curvature is not negative, so it leaves saddles and maxima. It does
    not whiten: on strongly correlated samples the minimiser is their direction of least variance,
    and `recover` is the function to use.

    Parameters
    ----------
    samples : array-like of shape (n_samples, n_features)
    mu : float, optional
        By default 0.01 times the root mean square of the samples' entries.
    q0 : array-like of shape (n_features,), optional
        The start, of any nonzero length. By default random.
    subproblem : {"auto", "exact", "cg"}
        Solve each step exactly from the Hessian, or by truncated conjugate gradients. "auto" is
        exact up to 128 features.
    tol : float
        The Riemannian gradient norm to reach, relative to the objective's typical size. The
        solver also stops when the dtype allows no better.
    max_iter : int
    callback : callable, optional
        Gets a dict with ``"n_iter"``, ``"q"`` and the history's keys. A true result stops the run.
    verbose : bool
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
    backend : str, optional
    n_jobs : int, optional

    Returns
    -------
    Minimum

    Examples
    --------
    >>> result = minimize(np.eye(2), mu=0.1, q0=[1, 1])  # starts on a maximum
    >>> result.converged, round(result.value, 3)
    (True, 0.465)
    """
    binding = Binding(samples, backend, n_jobs)
    n = binding.n_features
    rng = check.generator(random_state)
    tol = check.number(tol, "tol", at_least=0)
    check.choice(subproblem, "subproblem", ("auto", "exact", "cg"))
    exact = n <= trust_region.EXACT_FEATURES if subproblem == "auto" else subproblem == "exact"
    q = rng.standard_normal(n) if q0 is None else binding.backend.to_host(binding.rows(q0, "q0", 1))
    if not q.any():
        raise ValueError("q0 is zero, so it gives no direction")
    q = q.astype(np.float64) / np.abs(q).max()

    passes = binding.passes("sphere")
    largest = binding.largest or 1.0
    rms = largest * math.sqrt(float(passes.squared_norm(1 / largest)) / binding.n_samples / n)
    mu = checked_mu(0.01 * (rms or 1) if mu is None else mu, binding.dtype)
    problem = trust_region.Problem(passes, binding.backend, binding.dtype, mu, rms, exact)
    with binding.backend.scope(), Monitor("minimize", max_iter, callback, verbose) as monitor:
        q, value, reason = trust_region.minimize(problem, q / np.linalg.norm(q), tol, rng, monitor)
    return Minimum(
        q=binding.output(binding.backend.asarray(q)),
        value=value,
        mu=mu,
        **monitor.outcome(reason == "minimum", reason),
    )
