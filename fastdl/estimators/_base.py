"""What the estimators share: everything that follows from having atoms and a coder."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fastdl import _validation as check
from fastdl._backends import blas_for
from fastdl.estimators._checks import (
    ALGORITHMS,
    as_samples,
    check_parameters,
    is_plain,
    split_missing,
)
from fastdl.estimators._codes import decode, dense, split_signs
from fastdl.estimators._encode import encode

_BLOCK_ENTRIES = 2**22


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Atoms and a way to code on them. A subclass's constructor sets the options that it offers."""

    _algorithms: ClassVar[tuple[str, ...]] = ALGORITHMS
    transform_algorithm: str
    transform_n_nonzero_coefs: int | None
    transform_alpha: float | None
    split_sign: bool
    sparse_output: bool
    backend: str | None
    n_jobs: int | None
    positive_code = False
    allow_nan = False
    transform_max_iter = 2**31

    def transform(self, X: ArrayLike) -> Any:
        """The codes of `X`: (n_samples, n_components), or twice as wide with `split_sign`."""
        return self._transform(X)

    def inverse_transform(self, X: ArrayLike) -> Any:
        """The samples that dense or sparse codes `X` stand for: (n_samples, n_features)."""
        atoms = self._atoms()
        if self.split_sign:
            atoms = np.concatenate([atoms, -atoms])
        codes = as_samples(X, accept_sparse="csr", ensure_all_finite=True)
        if isinstance(codes, np.ma.MaskedArray | np.memmap):  # These come back unchecked.
            codes = check.host_array(codes, "X", 2)
        if codes.shape[1] != len(atoms):
            raise ValueError(
                f"X has the wrong number of components. Expected {len(atoms)}, got "
                f"{codes.shape[1]}."
            )
        return self._decode(codes, atoms)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Minus the mean squared error of the observed entries of `X`, rebuilt from its codes."""
        atoms, samples = self._atoms(), self._validate(X, reset=False)
        (n_samples, n_features), total, count = samples.shape, 0.0, 0
        step = n_samples if check.is_dask(samples) else _BLOCK_ENTRIES // n_features + 1
        for start in range(0, n_samples, step):
            block = samples[start : start + step]
            values, mask = split_missing(block, self.allow_nan)
            residuals = values - self._decode(self._encode(block, atoms), atoms)
            seen = residuals if mask is None else np.where(mask, residuals, 0)
            total += float((seen.astype(np.float64) ** 2).sum())
            count += seen.size if mask is None else int(mask.sum())
        if not count:
            raise ValueError("X has no observed entry to score")
        return -total / count

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = self.allow_nan
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self._atoms()) * (2 if self.split_sign else 1)

    def _atoms(self) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.components_

    def _validate(self, X: Any, *, reset: bool, **options: Any) -> Any:
        """Check the parameters, and `X` against the features of the fit unless this is one."""
        check_parameters(vars(self))
        check.choice(self.transform_algorithm, "transform_algorithm", self._algorithms)
        samples = as_samples(X, estimator=self, **options)
        # scikit-learn takes longer to find nothing to say than a sample takes to code.
        unnamed = is_plain(X) and not hasattr(self, "feature_names_in_")
        if reset or not unnamed or X.shape[1] != getattr(self, "n_features_in_", X.shape[1]):
            named = X if hasattr(X, "columns") else samples
            validate_data(self, named, reset=reset, skip_check_array=True)
        return samples

    def _transform(self, X: Any) -> Any:
        atoms = self._atoms()
        codes = self._encode(self._validate(X, reset=False), atoms)
        codes = split_signs(codes) if self.split_sign else codes
        return codes if self.sparse_output else dense(codes)

    def _encode(self, X: Any, atoms: Any) -> Any:
        samples, mask = split_missing(X, self.allow_nan)
        return encode(
            samples,
            atoms,
            self.transform_algorithm,
            self.transform_n_nonzero_coefs,
            self._transform_alpha(),
            self.transform_max_iter,
            mask=mask,
            positive=self._positive(),
            backend=self.backend,
            n_jobs=self.n_jobs,
        )

    def _positive(self) -> bool:
        return self.positive_code

    def _transform_alpha(self) -> float | None:
        return self.transform_alpha

    def _decode(self, codes: Any, atoms: Any) -> Any:
        with blas_for(self.n_jobs):
            return decode(codes, atoms)


def random_source(random_state: check.RandomState) -> check.RandomState:
    """In scikit-learn, None means NumPy's global state, so that ``np.random.seed`` has effect."""
    return check_random_state(None) if random_state is None else random_state
