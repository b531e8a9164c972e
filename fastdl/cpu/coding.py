"""Sparse coding on the CPU: choosing the tables, and gathering launches into one CSR matrix."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fastdl._protocols.coding import Codes, Lars, Lasso, Omp, Rule, Threshold
from fastdl.cpu._chunks import chunk_count, read_only
from fastdl.cpu._coding_batch import Batch, block_rows, pack
from fastdl.cpu._coding_kernels import code
from fastdl.cpu._coding_state import Settings, Tables
from fastdl.cpu._coding_tables import prepare, with_gram, with_squares
from fastdl.cpu._coding_threshold import threshold
from fastdl.cpu._indirect import OUT_OF_MEMORY

_GRAM_BYTES = 2**27
# With so few features, a product with the dictionary is cheaper than reading a Gram matrix that
# is too large for the cache.
_FEW_FEATURES, _CACHED_GRAM_BYTES = 16, 2**19
# Room for this many atoms a code at first. A launch that needs more is run again with twice that.
_FIRST_CAPACITY = 128
_LAUNCH_ENTRIES = 2**21
# Ctrl-C waits for a launch, so one does about this many multiply-adds at most.
_LAUNCH_WORK = 1e10
_CHUNK_ROWS = 64


class Coder:
    """See `fastdl._protocols.coding.Coder`."""

    def __init__(
        self, dictionary: Any, rule: Rule, *, n_samples: int | None, n_jobs: int | None
    ) -> None:
        self._rule, self._n_samples, self._n_jobs = rule, n_samples, n_jobs
        self._shape = h, n = dictionary.shape
        if isinstance(rule, Threshold):
            self._dictionary = dictionary.copy()
            self._capacity, self._steps = h, 1
            return
        l2 = rule.l2 if isinstance(rule, Lasso) else 0.0
        self._tables = prepare(dictionary, l2)
        self._settings = _settings(rule, min(h, n), float(np.finfo(dictionary.dtype).eps))
        # The lasso makes room for an atom before it knows that another will leave.
        self._capacity = min(self._settings.limit + isinstance(rule, Lasso), _FIRST_CAPACITY)
        # A guess at the atoms in a code.
        self._steps = min(self._settings.limit, max(n // 4, 8))

    @cached_property
    def _masked_tables(self) -> Tables:
        return with_squares(self._tables)

    @cached_property
    def _plain_tables(self) -> Tables:
        """With the Gram matrix, if it fits and costs less than the products that it replaces."""
        h, n = self._shape
        pays = self._n_samples is None or self._n_samples * (self._steps - 1) > h / 2
        room = _CACHED_GRAM_BYTES if n <= _FEW_FEATURES else _GRAM_BYTES
        fits = h * h * self._tables.atoms.itemsize <= room
        return with_gram(self._tables, self._n_jobs) if pays and fits else self._tables

    def encode(self, samples: Any, mask: Any = None) -> Codes:
        n_rows = len(samples)
        samples = read_only(samples)
        mask = read_only(np.empty((n_rows, 0), bool) if mask is None else mask)
        indptr = np.zeros(n_rows + 1, np.int64)
        indices, values = np.empty(0, np.int32), np.empty(0, samples.dtype)
        start, filled, n_inexact, capacity = 0, 0, 0, self._capacity
        length = capacity  # Of a code. Assume the worst, until launches show otherwise.
        while start < n_rows:
            size = _even_share(n_rows - start, self._launch_rows(length, capacity, mask.size > 0))
            rows, room = slice(start, start + size), slice(filled, filled + size * capacity)
            if not filled:  # Untouched memory is free, but growing would copy it.
                entries = min(n_rows, 2 * size) * capacity
                indices, values = np.empty(entries, np.int32), np.empty(entries, samples.dtype)
            elif room.stop > len(indices):
                _resize(indices, values, room.stop)
            outputs = np.empty(size, np.int64), indices[room], values[room]
            batch = Batch(samples[rows], mask[rows], *outputs, capacity)
            outcomes = self._launch(batch)
            if min(outcomes) < 0:
                length = capacity = 2 * capacity
                continue
            pack(batch, len(outcomes), indptr[start:])
            length = max(int(indptr[rows.stop] - filled) // size, length // 2, 1)
            start, filled, n_inexact = rows.stop, indptr[rows.stop], n_inexact + sum(outcomes)
        _resize(indices, values, filled)
        return Codes(indptr, indices, values, n_inexact)

    def _launch_rows(self, length: int, capacity: int, masked: bool) -> int:
        """The most samples for one launch, if their codes have `length` atoms."""
        h, n = self._shape
        work = h * n
        if not isinstance(self._rule, Threshold):
            gram = not masked and len(self._plain_tables.gram) > 0
            # Where atoms can leave a code, several steps go to each that stays.
            steps = length * (4 if isinstance(self._rule, Lasso) or self._rule.positive else 1)
            work += steps * (h * (length if gram else n + 16) + 4 * length**2 + 2000)
        most = min(_LAUNCH_ENTRIES // capacity, int(_LAUNCH_WORK / work))
        return max(most, 2 * min(_CHUNK_ROWS, block_rows.py_func(h, n)))

    def _launch(self, batch: Batch) -> list[int]:
        """Fill a batch. Returns each chunk's outcome."""
        rule, size, (h, n) = self._rule, len(batch.samples), self._shape
        row_work = h * (n / 8 + self._steps**2) + 500 * self._steps
        n_chunks = chunk_count(size, row_work)
        while n_chunks > 2 and n_chunks * _CHUNK_ROWS > size:
            n_chunks //= 2
        outcomes = np.zeros(n_chunks, np.int64)
        options: dict[str, Any] = {"work": size * row_work, "n_jobs": self._n_jobs}
        if isinstance(rule, Threshold):
            alpha, positive = float(rule.alpha), bool(rule.positive)
            threshold(batch, self._dictionary, alpha, positive, outcomes, **options)
        else:
            tables = self._masked_tables if batch.mask.size else self._plain_tables
            code(batch, self._settings, tables, isinstance(rule, Lars), outcomes, **options)
        if OUT_OF_MEMORY in outcomes.tolist():
            raise MemoryError(f"cannot allocate the factors of codes with {batch.capacity} atoms")
        return list(outcomes.tolist())


def _resize(indices: Any, values: Any, size: int) -> None:
    """Grow or shrink in place, which unlike joining pieces never holds the codes twice."""
    indices.resize(size, refcheck=False)
    values.resize(size, refcheck=False)


def _even_share(remaining: int, most: int) -> int:
    """The size of the fewest equal parts of `remaining` that are no larger than `most`."""
    return -(-remaining // -(-remaining // most))


def _settings(rule: Omp | Lasso | Lars, rank: int, eps: float) -> Settings:
    positive = bool(rule.positive)
    if isinstance(rule, Lasso):
        return Settings(rank, 0.0, float(rule.alpha), positive, True, False, False, eps)
    limit = int(min(rule.n_nonzero or rank, rank))
    if isinstance(rule, Omp):
        radius, recursive = math.sqrt(rule.tol), bool(rule.order_recursive)
        return Settings(limit, radius, 0.0, positive, positive, True, recursive, eps)
    return Settings(limit, 0.0, 0.0, positive, False, False, False, eps)
