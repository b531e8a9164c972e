"""Atoms as the tied weights of a ReLU autoencoder."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl import autoencoder
from fastdl._results import Callback
from fastdl.estimators._base import Transformer, random_source
from fastdl.estimators._checks import ALGORITHMS

_OPTIONS = ("optimizer", "learning_rate", "relative_bias", "mirrored", "output_relu", "reseed")


class SparseAutoencoder(Transformer):
    """Learn atoms with `fastdl.autoencoder.train`, and code by one product and a threshold.

    Parameters
    ----------
    n_components : int, optional
        The number of atoms. By default the rows of `dict_init`, or else the features.
    optimizer, learning_rate, batch_size, relative_bias, mirrored, output_relu, reseed
        As in `fastdl.autoencoder.train`.
    max_iter, callback, verbose, random_state
        As in `fastdl.autoencoder.train`.
    dict_init : array-like, (n_components, n_features), optional
        The atoms to start from.
    transform_algorithm : {"network", "omp", "lasso_lars", "lasso_cd", "lars", "threshold"}
        "network" is the hidden layer, scaled so that ``X ≈ codes @ components_``. The others are as
        in `SparseCoder`, and give non-negative codes unless `mirrored`.
    transform_n_nonzero_coefs, transform_alpha, split_sign, sparse_output, n_jobs, backend
        As in `SparseCoder`.

    Attributes
    ----------
    components_ : ndarray, (n_components, n_features)
        The weights, with unit rows.
    network_ : dict
        The keywords with which ``fastdl.autoencoder.Loss(X, **network_)`` is the trained network.
    state_ : fastdl.autoencoder.State
        What `partial_fit` goes on from.
    n_steps_ : int
        The batches so far.
    n_iter_ : int
        The rounds that `fit` took.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names.

    Examples
    --------
    >>> from fastdl import datasets, metrics
    >>> truth = datasets.random_dictionary(48, 40, random_state=0)
    >>> X = datasets.fixed_sparsity_codes(4000, 48, 2, random_state=1) @ truth
    >>> metrics.recovery_rate(SparseAutoencoder(48, random_state=2).fit(X).components_, truth)
    1.0
    """

    _algorithms = ("network", *ALGORITHMS)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        optimizer: str = "adam",
        learning_rate: float = 0.3,
        batch_size: int | None = None,
        relative_bias: float | None = None,
        mirrored: bool = True,
        output_relu: bool = False,
        reseed: bool = True,
        dict_init: ArrayLike | None = None,
        max_iter: int = 200,
        transform_algorithm: str = "network",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        split_sign: bool = False,
        sparse_output: bool = False,
        callback: Callback | None = None,
        verbose: int = False,
        random_state: check.RandomState = None,
        n_jobs: int | None = None,
        backend: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.relative_bias = relative_bias
        self.mirrored = mirrored
        self.output_relu = output_relu
        self.reseed = reseed
        self.dict_init = dict_init
        self.max_iter = max_iter
        self.transform_algorithm = transform_algorithm
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_alpha = transform_alpha
        self.split_sign = split_sign
        self.sparse_output = sparse_output
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Train on `X`, (n_samples, n_features)."""
        result = autoencoder.train(
            self._validate(X, reset=True),
            batch_size=self.batch_size,
            max_iter=self.max_iter,
            callback=self.callback,
            verbose=bool(self.verbose),
            **self._options(self.dict_init, self.n_components),
        )
        self.n_iter_, self.n_steps_ = result.n_iter, result.state.n_steps
        return self._adopt(result)

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Take one step on the batch `X`. About four samples an atom make the most of it."""
        first = not hasattr(self, "components_")
        samples = self._validate(X, reset=first)
        start = (self.dict_init, self.n_components) if first else (self.components_, None)
        # If the user has set atoms of their own, training starts afresh from those.
        resumes = hasattr(self, "state_") and np.array_equal(self.components_, self.state_.weights)
        state = self.state_ if resumes else None
        trainer = autoencoder.Trainer(**self._options(*start), state=state)
        trainer.partial_fit(samples)
        self.n_steps_ = getattr(self, "n_steps_", 0) + 1
        return self._adopt(trainer)

    def _options(self, atoms: Any, count: int | None) -> dict[str, Any]:
        if atoms is not None:
            atoms = check.host_array(atoms, "dict_init", 2)
            if atoms.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"dict_init has shape {atoms.shape}, but X has {self.n_features_in_} features"
                )
        return {name: getattr(self, name) for name in (*_OPTIONS, "backend", "n_jobs")} | {
            "n_atoms": count or (self.n_features_in_ if atoms is None else len(atoms)),
            "init": atoms,
            "random_state": random_source(self.random_state),
        }

    def _adopt(self, trained: Any) -> Self:
        self.state_, self.network_ = trained.state, trained.network
        self.components_ = trained.state.weights.copy()
        return self

    def _encode(self, X: Any, atoms: Any) -> Any:
        if self.transform_algorithm != "network":
            return super()._encode(X, atoms)
        # Dividing the weights and the bias by the scale divides the hidden layer by it.
        scale = self.network_["scale"]
        network = self.network_ | {"relative_bias": self.network_["relative_bias"] / scale}
        loss = autoencoder.Loss(X, **network, backend=self.backend, n_jobs=self.n_jobs)
        return loss.encode(atoms / scale)

    def _positive(self) -> bool:
        return not self.network_["mirrored"]

    def _decode(self, codes: Any, atoms: Any) -> Any:
        samples = super()._decode(codes, atoms)
        return np.maximum(samples, 0) if self.network_["output_relu"] else samples
