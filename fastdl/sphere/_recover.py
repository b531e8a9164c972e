"""The whole dictionary."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._backends import Binding
from fastdl._results import Callback, Monitor, Result
from fastdl.solvers import recovery
from fastdl.solvers.recovery.outliers import tame
from fastdl.solvers.recovery.whitening import whiten

_BLOCK_ENTRIES = 2**20
# The filters are divided by the largest entry, and must not overflow.
_SMALLEST = 1e-280


@dataclass(frozen=True, kw_only=True, eq=False)
class Recovery(Result):
    """What `recover` found.

    Attributes
    ----------
    dictionary : array of shape (rank, n_features)
        Unit atoms that span the samples, those that carry the most energy first.
    filters : array of shape (rank, n_features)
        The dense codes are ``samples @ filters.T``.
    rank : int
        The number of atoms.
    exact : array of bool, shape (rank,)
        The atoms whose codes are zero, to rounding error, on more distinct samples than any
        filter could be fitted to. If all are, the samples fit the model and this is their
        dictionary. Noisy data have none.
    thresholds : array of shape (rank,)
        The size below which an atom's code is rounding error; 0 if it has no exact zeros.
    converged, n_iter
    stop_reason : {"exact", "minimum", "stalled", "max_iter", "callback"}
    history : mapping
        ``"stage"``, and ``"change"``: the largest move of any row.
    """

    dictionary: Any = field(repr=False)
    filters: Any = field(repr=False)
    exact: Any = field(repr=False)
    thresholds: Any = field(repr=False)
    rank: int

    def codes(self, samples: ArrayLike) -> Any:
        """The codes of any samples as a CSR array, without the entries below `thresholds`."""
        return linear_codes(samples, self.filters, self.thresholds)


def linear_codes(samples: Any, filters: Any, thresholds: Any) -> Any:
    """`Recovery.codes`, for callers that keep only these two arrays."""
    binding = Binding(samples, None, None, lazy=True)
    rows, sparse, n = binding.samples, binding.sparse, binding.n_features
    if n != filters.shape[1]:
        raise ValueError(f"samples has {n} features, but the atoms {filters.shape[1]}")
    if binding.chunks:
        filters, thresholds = check.on_host(filters), check.on_host(thresholds)
        return binding.chunks.codes(lambda y, _: linear_codes(y, filters, thresholds), len(filters))
    step = max(1, _BLOCK_ENTRIES // len(filters))
    filters = binding.place(filters, binding.dtype).T
    thresholds = binding.place(thresholds, None)
    blocks = (rows[start : start + step] @ filters for start in range(0, len(rows), step))
    kept = [sparse.csr_array(each * (abs(each) > thresholds)) for each in blocks]
    return sparse.vstack(kept, "csr")


def recover(
    samples: ArrayLike,
    *,
    orthogonal: bool = False,
    n_atoms: int | None = None,
    method: str = "simultaneous",
    max_iter: int = 5000,
    callback: Callback | None = None,
    verbose: bool = False,
    random_state: check.RandomState = None,
    backend: str | None = None,
    n_jobs: int | None = None,
) -> Recovery:
    """Find the complete dictionary in which the samples are sparsest.

    It needs to know neither the sparsity nor the noise. If ``samples = codes @ dictionary`` with
    sparse codes, it returns that dictionary to rounding error, up to order and sign. The samples
    are not centred, since that would destroy the zeros.

    Parameters
    ----------
    samples : array-like of shape (n_samples, n_features)
        At least as many samples as features; a few hundred times as many is ample.
    orthogonal : bool
        Find an orthonormal basis.
    n_atoms : int, optional
        Work in at most this many principal directions. By default, in the samples' whole span.
    method : {"simultaneous", "sequential"}
        Search for all rows at once, or one by one as published, which is far slower.
    max_iter : int
        A limit on the iterations of all stages together.
    callback : callable, optional
        Gets a dict with ``"n_iter"``, ``"dictionary"`` and the history's keys. A true result
        stops the run.
    verbose : bool
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
    backend : str, optional
    n_jobs : int, optional

    Returns
    -------
    Recovery

    Examples
    --------
    >>> from fastdl import datasets, metrics
    >>> truth = datasets.random_dictionary(10, condition=5, random_state=0)
    >>> samples = datasets.bernoulli_gaussian_codes(5000, 10, 0.3, random_state=1) @ truth
    >>> result = recover(samples, random_state=0)
    >>> result.stop_reason, metrics.atom_error(result.dictionary, truth) < 1e-12
    ('exact', True)
    """
    sequential = check.choice(method, "method", ("simultaneous", "sequential")) == "sequential"
    orthogonal, rng = check.flag(orthogonal, "orthogonal"), check.generator(random_state)
    binding = Binding(samples, backend, n_jobs)
    n_samples, n = binding.n_samples, binding.n_features
    limit = n if n_atoms is None else check.integer(n_atoms, "n_atoms", at_most=n)
    if n_samples < n:
        raise ValueError(
            f"samples has fewer samples ({n_samples}) than features ({n}). Samples are rows: "
            "if yours are columns, pass the transposed array"
        )
    if binding.largest == 0:
        raise ValueError("samples is all zeros, so it has no dictionary")
    if binding.largest < _SMALLEST:
        raise ValueError(f"samples has no entry above {_SMALLEST:g}, too small to whiten: scale it")

    with binding.backend.scope(), Monitor("recover", max_iter, callback, verbose) as monitor:
        passes, largest = tame(binding.passes("sphere"), binding.backend, binding.largest, rng)
        data = whiten(passes, binding.backend, n, binding.dtype, largest, limit)
        found = recovery.recover(
            data,
            orthogonal=orthogonal,
            sequential=sequential,
            eps=float(np.finfo(binding.dtype).eps),
            rng=rng,
            monitor=monitor,
        )
    reason = monitor.stop_reason or "stalled"
    if found.finished:
        reason = "exact" if bool(found.exact.all()) else "minimum"
    return Recovery(
        dictionary=binding.output(found.dictionary),
        filters=binding.output(found.filters),
        exact=binding.output(found.exact) > 0,
        thresholds=binding.output(found.noise),
        rank=len(found.dictionary),
        **monitor.outcome(found.finished, reason),
    )
