"""Sparse codes of samples on a given dictionary."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from fastdl import _validation as check
from fastdl._backends import NAMES, Binding
from fastdl._csr import as_csr
from fastdl._masks import bind_masked
from fastdl._precise_lasso import precise_coder
from fastdl._protocols import Array
from fastdl._protocols import coding as protocol
from fastdl._protocols.coding import Rule
from fastdl._rules import RULES, check_names, make_rule

# The kernels count atoms in the lanes of float32 vectors.
MAX_ATOMS = 2**24


def omp(
    samples: ArrayLike,
    dictionary: ArrayLike,
    n_nonzero: int | None = None,
    *,
    tol: float | None = None,
    positive: bool = False,
    order_recursive: bool = False,
    mask: ArrayLike | None = None,
    backend: str | None = None,
    n_jobs: int | None = None,
) -> csr_array:
    """Code samples by orthogonal matching pursuit.

    Each step adds the atom with the largest ``|residual · atom| / ‖atom‖`` and refits. A code ends
    at `n_nonzero` atoms, at `tol`, or when no atom can lower the residual, whichever comes first.

    Parameters
    ----------
    samples : array-like, (n_samples, n_features)
        The masked entries of a NumPy masked array are missing.
    dictionary : array-like, (n_atoms, n_features)
        Atoms of any norm. Repeated and zero atoms do no harm.
    n_nonzero : int, optional
        The most atoms in a code. Without `tol` either, a tenth of the features, and at least 1.
    tol : float, optional
        The squared residual norm at which to stop. A sample already within it gets an empty code.
    positive : bool
        Select by signed correlation and keep the weights non-negative.
    order_recursive : bool
        Select the atom that leaves the least residual after the refit, as SPAMS does. The fit is
        a little closer and takes a little longer. It cannot be combined with `positive`.
    mask : array-like of bool, (n_samples, n_features) or (n_features,), optional
        True where an entry is observed. The other entries may hold anything, NaN included.
    backend : str, optional
    n_jobs : int, optional
        The number of threads; every core by default.

    Returns
    -------
    codes : csr_array, (n_samples, n_atoms)
        ``samples ≈ codes @ dictionary``. float32 for float32 samples, and otherwise float64.

    Examples
    --------
    >>> omp([[3, 2, 1]], np.eye(3), 2).toarray()
    array([[3., 2., 0.]])
    >>> omp([[3, 2, 1]], np.eye(3), tol=5).toarray()
    array([[3., 0., 0.]])
    """
    options = {
        "n_nonzero": n_nonzero,
        "tol": tol,
        "positive": positive,
        "order_recursive": order_recursive,
    }
    return _encode_once(samples, dictionary, mask, backend, n_jobs, "omp", options)


def lasso(
    samples: ArrayLike,
    dictionary: ArrayLike,
    alpha: float,
    *,
    l2: float = 0.0,
    positive: bool = False,
    mask: ArrayLike | None = None,
    backend: str | None = None,
    n_jobs: int | None = None,
) -> csr_array:
    """Code each sample y by the x that minimises ``½‖y − x D‖² + alpha ‖x‖₁ + ½ l2 ‖x‖²``.

    The solution is exact to rounding error, also on ties and on repeated or coherent atoms.

    Parameters
    ----------
    samples, dictionary, mask, backend, n_jobs
        As in `omp`.
    alpha : float
        The weight of the ℓ₁ penalty, at least 0.
    l2 : float
        The weight of the ridge penalty, which makes this the elastic net.
    positive : bool
        Minimise over non-negative x.

    Returns
    -------
    codes : csr_array, (n_samples, n_atoms)

    Examples
    --------
    >>> lasso([[2, -2, 0.3]], np.eye(3), 0.5).toarray()
    array([[ 1.5, -1.5,  0. ]])
    """
    options = {"alpha": alpha, "l2": l2, "positive": positive}
    return _encode_once(samples, dictionary, mask, backend, n_jobs, "lasso", options)


def lars(
    samples: ArrayLike,
    dictionary: ArrayLike,
    n_nonzero: int | None = None,
    *,
    positive: bool = False,
    mask: ArrayLike | None = None,
    backend: str | None = None,
    n_jobs: int | None = None,
) -> csr_array:
    """Code samples by least-angle regression, stopped where one more atom would enter.

    Parameters
    ----------
    samples, dictionary, mask, backend, n_jobs
        As in `omp`. Atoms compete by their plain correlations, so a longer one enters sooner.
    n_nonzero : int, optional
        The most atoms in a code. By default a tenth of the features, and at least 1.
    positive : bool
        Follow the path of the positive lasso, on which a weight that reaches zero leaves.

    Returns
    -------
    codes : csr_array, (n_samples, n_atoms)

    Examples
    --------
    >>> lars([[4, -3, 1]], np.eye(3), 2).toarray()
    array([[ 3., -2.,  0.]])
    """
    options = {"n_nonzero": n_nonzero, "positive": positive}
    return _encode_once(samples, dictionary, mask, backend, n_jobs, "lars", options)


def soft_threshold(
    samples: ArrayLike,
    dictionary: ArrayLike,
    alpha: float,
    *,
    positive: bool = False,
    mask: ArrayLike | None = None,
    backend: str | None = None,
    n_jobs: int | None = None,
) -> csr_array:
    """Code samples by shrinking ``samples @ dictionary.T`` towards zero by `alpha`.

    Parameters
    ----------
    samples, dictionary, mask, backend, n_jobs
        As in `omp`. A missing entry counts as zero.
    alpha : float
        The threshold, at least 0.
    positive : bool
        Keep only the positive weights.

    Returns
    -------
    codes : csr_array, (n_samples, n_atoms)

    Examples
    --------
    >>> soft_threshold([[4, -3, 1]], np.eye(3), 2).toarray()
    array([[ 2., -1.,  0.]])
    """
    options = {"alpha": alpha, "positive": positive}
    return _encode_once(samples, dictionary, mask, backend, n_jobs, "soft_threshold", options)


class Coder:
    """A dictionary and a method, prepared once for many calls. Threads may share one.

    Parameters
    ----------
    dictionary : array-like, (n_atoms, n_features)
        It is copied.
    method : {"omp", "lasso", "lars", "soft_threshold"}
    backend, n_jobs
        As in `omp`.
    **options
        The method's own arguments, such as `n_nonzero`, `alpha` or `positive`.

    Examples
    --------
    >>> coder = Coder(np.eye(3), "lasso", alpha=0.5)
    >>> coder.encode([[2, 0, 1]]).toarray()
    array([[1.5, 0. , 0.5]])
    """

    def __init__(
        self,
        dictionary: ArrayLike,
        method: str = "omp",
        *,
        backend: str | None = None,
        n_jobs: int | None = None,
        **options: Any,
    ) -> None:
        self._dictionary = check.host_array(dictionary, "dictionary", 2).copy()
        check_names(method, options)
        self._rule = make_rule(method, self._dictionary.shape[1], options)
        self._backend = backend if backend is None else check.choice(backend, "backend", NAMES)
        self._n_jobs = n_jobs
        self._prepared: dict[tuple[str, np.dtype], protocol.Coder] = {}

    def encode(self, samples: ArrayLike, mask: ArrayLike | None = None) -> csr_array:
        """The codes of `samples`, as the method's function gives them."""
        binding, observed = bind_masked(samples, mask, self._backend, self._n_jobs, lazy=True)
        if binding.chunks:
            return _encode_chunks(binding, self._dictionary, self._rule)
        key = binding.name, binding.dtype
        if key not in self._prepared or binding.n_features != self._dictionary.shape[1]:
            atoms = binding.rows(self._dictionary, "dictionary")
            self._prepared[key] = _backend_coder(binding, atoms, self._rule, None)
        codes = self._prepared[key].encode(binding.samples, observed)
        return as_csr(binding, codes, len(self._dictionary), stacklevel=3)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_prepared": {}}


def _encode_once(
    samples: Any,
    dictionary: Any,
    mask: Any,
    backend: str | None,
    n_jobs: int | None,
    method: str,
    options: dict[str, Any],
) -> csr_array:
    binding, observed = bind_masked(samples, mask, backend, n_jobs, lazy=True)
    rule = make_rule(method, binding.n_features, options)
    if binding.chunks:
        return _encode_chunks(binding, dictionary, rule)
    atoms = binding.rows(dictionary, "dictionary")
    coder = _backend_coder(binding, atoms, rule, binding.n_samples)
    return as_csr(binding, coder.encode(binding.samples, observed), len(atoms), stacklevel=4)


def _encode_chunks(binding: Binding, dictionary: Any, rule: Rule) -> Any:
    """Code chunk by chunk, with a coder that each process prepares once."""
    atoms = binding.backend.to_host(binding.rows(dictionary, "dictionary"))
    method = next(name for name, kind in RULES.items() if isinstance(rule, kind))
    n_jobs = binding.chunks.there.n_jobs
    coder = Coder(atoms, method, backend=binding.name, n_jobs=n_jobs, **rule._asdict())
    return binding.chunks.codes(coder.encode, len(atoms))


def _backend_coder(
    binding: Binding, dictionary: Array, rule: Rule, n_samples: int | None
) -> protocol.Coder:
    """The bound backend's coder, prepared for about `n_samples` samples."""
    if len(dictionary) > MAX_ATOMS:
        raise ValueError(f"dictionary has {len(dictionary)} atoms, but the limit is {MAX_ATOMS}")
    kind: type[protocol.Coder] = binding.family("coding").Coder
    return precise_coder(
        binding.backend, kind, dictionary, rule, n_samples=n_samples, n_jobs=binding.n_jobs
    )
