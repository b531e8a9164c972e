"""The paper's constants, and the quantities that its theorems bound."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from fastdl import _validation as check
from fastdl.autoencoder import _inputs
from fastdl.autoencoder._loss import Loss


def paper_constants(
    n_atoms: int, n_nonzero: int, *, m1: float, coherence: float, delta: float = 0.8
) -> dict[str, Any]:
    """The paper's `bias`, `scale`, `lambda1` and `lambda2`, as keywords for `Loss` and the rest.

    Parameters
    ----------
    n_atoms, n_nonzero : int
    m1 : float
        The mean of a nonzero coefficient.
    coherence : float
        The dictionary's, from `fastdl.metrics.coherence`.
    delta : float
        The radius of the ball around each atom in which the theorems hold.

    Examples
    --------
    >>> paper_constants(16, 2, m1=-1, coherence=0.25, delta=0.5)
    {'bias': 0.75, 'scale': 4.0, 'lambda1': 8.5, 'lambda2': -1.0}
    """
    h = check.integer(n_atoms, "n_atoms")
    k = check.integer(n_nonzero, "n_nonzero", at_most=h)
    delta = check.number(delta, "delta", at_least=0, at_most=1)
    coherence = check.number(coherence, "coherence", at_least=0, at_most=1)
    c = (1 - delta) ** 2
    bias = abs(check.number(m1, "m1")) * k * (delta + coherence) / 2
    return {"bias": bias, "scale": c * h, "lambda1": c * h * k + k * c, "lambda2": -1.0}


def support_recovery_rate(
    weights: ArrayLike, samples: ArrayLike, supports: Any, **options: Any
) -> float:
    """The share of samples on which exactly the units of the true support fire (Theorem 3.1).

    `options`, such as `bias` and `mirrored`, go to `Loss`.

    Examples
    --------
    A ReLU cannot fire on a negative coefficient:

    >>> support_recovery_rate(np.eye(2), [[1, 0], [0, -1]], [[0], [1]], bias=0.5)
    0.5
    """
    fired = Loss(check.host_array(samples, "samples", 2), **options).encode(weights)
    starts, atoms = _inputs.supports(supports, fired.shape[1], fired.shape[0])
    true = csr_array((np.ones(len(atoms), bool), atoms, starts), fired.shape)
    return float(np.mean(np.diff((fired.astype(bool) != true).indptr) == 0))


def action_error(weights: ArrayLike, dictionary: ArrayLike, codes: Any) -> Any:
    """``‖x Ŵ − x A‖`` for each row x of dense or sparse `codes` (Theorem 3.2).

    ``Ŵ`` is `weights` with unit rows, which are taken in the order and with the signs they have.

    Examples
    --------
    >>> action_error([[5, 0], [0, -1]], np.eye(2), [[1, 0], [0, 3]])
    array([0., 6.])
    """
    unit = check.unit_atoms(weights, "weights")
    atoms = check.host_array(dictionary, "dictionary", 2)
    if unit.shape != atoms.shape:
        raise ValueError(f"weights has shape {unit.shape}, but dictionary {atoms.shape}")
    if issparse(codes):
        codes = _inputs.sparse_rows(codes, "codes")
    else:
        codes = check.host_array(codes, "codes", 2)
    if codes.shape[1] != len(atoms):
        raise ValueError(f"codes has {codes.shape[1]} columns, but weights {len(atoms)} atoms")
    return np.linalg.norm(codes @ (unit - atoms), axis=1)
