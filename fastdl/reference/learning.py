"""The sums of dictionary learning, from dense codes."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastdl import reference
from fastdl._precise_lasso import precise_coder
from fastdl._protocols.coding import Lasso, Omp
from fastdl._protocols.learning import Sums
from fastdl.reference.coding import Coder


class Passes:
    """See `fastdl._protocols.learning.Passes`."""

    def __init__(self, samples: Any, mask: Any = None, *, n_jobs: int | None = None) -> None:
        self._samples, self._mask, self.n_samples = samples, mask, len(samples)

    def batch(self, rows: Any) -> "Passes":
        return Passes(self._samples[rows], None if self._mask is None else self._mask[rows])

    def observed(self) -> Any:
        return self._samples if self._mask is None else np.where(self._mask, self._samples, 0)

    def fit(self, dictionary: Any, rule: Omp | Lasso, scale: float) -> "Fit":
        coder = precise_coder(
            reference, Coder, dictionary, rule, n_samples=self.n_samples, n_jobs=None
        )
        indptr, indices, values = coder.encode(self._samples, self._mask)[:3]
        codes = csr_array((values, indices, indptr), (self.n_samples, len(dictionary))).toarray()
        y, x = scale * self.observed().astype(np.float64), scale * codes.astype(np.float64)
        return Fit(y, x, np.ones((len(y), 1)) if self._mask is None else self._mask, dictionary)


class Fit:
    """See `fastdl._protocols.learning.Fit`."""

    def __init__(self, y: Any, x: Any, mask: Any, dictionary: Any) -> None:
        self._y, self._x, self._mask, self._dtype = y, x, mask, dictionary.dtype
        self._residuals = r = mask * (y - x @ dictionary)
        arrays = (x != 0).sum(0), np.abs(x).sum(0), (x * x).sum(0), (x * x).T @ mask, x.T @ r
        self.sums = Sums(float(np.sum(r * r)), *(array.astype(self._dtype) for array in arrays))

    def product(self, direction: Any) -> Any:
        return (self._x.T @ (self._mask * (self._x @ direction))).astype(self._dtype)

    def worst(self, count: int) -> tuple[Any, Any]:
        rows = np.argsort(-np.linalg.norm(self._residuals, axis=1), kind="stable")[:count]
        return self._residuals[rows].astype(self._dtype), self._y[rows].astype(self._dtype)
