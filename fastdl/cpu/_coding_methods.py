"""A rule and a dictionary as jobs for the coding kernels, with what a sample will cost."""

import math
from typing import Any

import numpy as np

from fastdl._protocols.coding import Lars, Lasso, Omp, Threshold
from fastdl.cpu._chunks import read_only
from fastdl.cpu._coding_batch import Batch
from fastdl.cpu._coding_kernels import Coding, code
from fastdl.cpu._coding_state import Settings, Tables
from fastdl.cpu._coding_tables import prepare, with_gram, with_squares
from fastdl.cpu._coding_threshold import Shrinking, threshold
from fastdl.cpu._panels import NO_PANELS, panels_of

_GRAM_BYTES = 2**27
# With so few features, a product with the dictionary is cheaper than reading a Gram matrix that
# is too large for the cache.
_FEW_FEATURES, _CACHED_GRAM_BYTES = 16, 2**19
# Room for this many atoms a code at first. A launch that needs more is run again with twice that.
_FIRST_CAPACITY = 128
# For so few samples, laying out the dictionary would be a good part of thresholding.
_FEW_SAMPLES = 96
_EPS = {np.dtype(kind): float(np.finfo(kind).eps) for kind in (np.float32, np.float64)}


class Thresholding:
    """Soft thresholding. The members mean what those of `Stepping` do."""

    run = threshold

    def __init__(self, dictionary: Any, rule: Threshold, n_samples: int | None) -> None:
        (h, n), self._atoms, self._high = dictionary.shape, read_only(dictionary), float(rule.alpha)
        self._low = -math.inf if rule.positive else -self._high
        self.kind, self.capacity, self.row_work = dictionary.dtype, h, h * (n / 8 + 1) + 500
        few = n_samples is not None and n_samples <= _FEW_SAMPLES
        self._panels = NO_PANELS[self.kind] if few else panels_of(self._atoms)

    def job(self, batch: Batch, masked: bool) -> Shrinking:
        return Shrinking(batch, self._atoms, self._panels, self._low, self._high)

    def most_work(self, length: int, masked: bool) -> float:
        return float(self._atoms.size)


class Stepping:
    """OMP, the lasso or LARS.

    A `job` is for `run`, and has the type that `kind` stands for. A code has room for `capacity`
    atoms at first, and `row_work` is a guess at its cost for sharing it among threads.
    """

    run = code

    def __init__(
        self, dictionary: Any, rule: Omp | Lasso | Lars, n_samples: int | None, n_jobs: int | None
    ) -> None:
        (h, n), dtype, positive = dictionary.shape, dictionary.dtype, bool(rule.positive)
        limit, eps, l2, lars, signed = min(h, n), _EPS[dtype], 0.0, None, None
        if isinstance(rule, Lasso):
            self._settings = Settings(limit, 0.0, float(rule.alpha), positive, False, False, eps)
            # It makes room for an atom before it knows that another will leave.
            capacity, l2, signed = limit + 1, rule.l2, True
        else:
            capacity = limit = int(min(rule.n_nonzero or limit, limit))
            if isinstance(rule, Omp):
                radius, recursive = math.sqrt(rule.tol), bool(rule.order_recursive)
                self._settings = Settings(limit, radius, 0.0, positive, True, recursive, eps)
                signed = positive or None
            else:
                self._settings, lars = Settings(limit, 0.0, 0.0, positive, False, False, eps), True
        steps = min(limit, n // 4 if n > 32 else 8)  # A guess at the atoms in a code.
        self.kind, self.capacity = (dtype, lars, signed), min(capacity, _FIRST_CAPACITY)
        self.row_work = h * (n / 8 + steps * steps) + 500 * steps
        self._bare, self._n_jobs = prepare(dictionary, l2), n_jobs
        # The Gram matrix must fit, and cost less than the products that it replaces.
        pays = n_samples is None or n_samples * (steps - 1) >= h
        room = _CACHED_GRAM_BYTES if n <= _FEW_FEATURES else _GRAM_BYTES
        self._tables = {} if pays and h * h * dtype.itemsize <= room else {False: self._bare}

    def job(self, batch: Batch, masked: bool) -> Coding:
        _, lars, signed = self.kind
        return Coding(batch, self._settings, self._tables_for(masked), lars, signed)

    def most_work(self, length: int, masked: bool) -> float:
        """The multiply-adds that a code of `length` atoms may take."""
        tables, settings = self._tables_for(masked), self._settings
        h, n = len(tables.atoms), tables.panels.shape[1]
        # Where atoms can leave a code, several steps go to each that stays.
        steps = length * (4 if self.kind[2] or settings.positive else 1)
        sweep = h * (length if len(tables.gram) else n + 16)
        return float(h * n + steps * (sweep + 4 * length**2 + 2000))

    def _tables_for(self, masked: bool) -> Tables:
        if masked not in self._tables:
            bare = self._bare
            self._tables[masked] = with_squares(bare) if masked else with_gram(bare, self._n_jobs)
        return self._tables[masked]
