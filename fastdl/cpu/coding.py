"""Sparse coding on the CPU: choosing the tables, and gathering launches into one CSR matrix."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fastdl._protocols.coding import Codes, Lars, Lasso, Omp, Rule, Threshold
from fastdl.cpu import _coding_kernels as kernels
from fastdl.cpu._chunks import chunk_count, read_only
from fastdl.cpu._coding_state import Settings, Tables
from fastdl.cpu._coding_tables import prepare, with_gram, with_squares
from fastdl.cpu._indirect import OUT_OF_MEMORY, address_of

_GRAM_BYTES = 2**27
# Room for this many atoms a code at first. A launch that needs more is run again with twice that.
_FIRST_CAPACITY = 128
_LAUNCH_ENTRIES = 2**21
_LAUNCH_WORK = 4e10
_CHUNK_ROWS = 64

_bodies: dict[Any, int] = {}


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
        self._capacity = min(self._settings.limit + 1, _FIRST_CAPACITY)
        # A guess at the atoms in a code.
        self._steps = min(self._settings.limit, max(n // 4, 8))

    @cached_property
    def _masked_tables(self) -> Tables:
        return with_squares(self._tables)

    @cached_property
    def _plain_tables(self) -> Tables:
        """With the Gram matrix, if it fits and costs less than the products that it replaces."""
        h, _ = self._shape
        pays = self._n_samples is None or self._n_samples * (self._steps - 1) > h / 2
        fits = h * h * self._tables.atoms.itemsize <= _GRAM_BYTES
        return with_gram(self._tables, self._n_jobs) if pays and fits else self._tables

    def encode(self, samples: Any, mask: Any = None) -> Codes:
        n_rows, (h, n) = len(samples), self._shape
        samples = read_only(samples)
        mask = read_only(np.empty((n_rows, 0), bool) if mask is None else mask)
        indptr, norms = np.zeros(n_rows + 1, np.int64), np.zeros(n_rows)
        indices, values = np.empty(0, np.int32), np.empty(0, samples.dtype)
        start, n_inexact, capacity = 0, 0, self._capacity
        room = indices, values
        while start < n_rows:
            most = min(_LAUNCH_ENTRIES // capacity, int(_LAUNCH_WORK / (self._steps * h * n)))
            size = _even_share(n_rows - start, max(most, 2 * _CHUNK_ROWS))
            rows = slice(start, start + size)
            if len(room[0]) < size * capacity:
                room = np.empty(size * capacity, np.int32), np.empty(size * capacity, values.dtype)
            counts = np.empty(size, np.int64)
            batch = kernels.Batch(samples[rows], mask[rows], counts, norms[rows], *room, capacity)
            outcomes = self._launch(batch)
            if min(outcomes.tolist()) < 0:
                capacity *= 2
                continue
            # Growing in place, unlike joining pieces, never holds the codes twice.
            filled = indptr[start] + counts.sum()
            indices.resize(filled, refcheck=False)
            values.resize(filled, refcheck=False)
            kernels.pack(batch, len(outcomes), indptr[start:], indices, values)
            start, n_inexact = rows.stop, n_inexact + sum(outcomes.tolist())
        with np.errstate(over="ignore"):
            errors = None if isinstance(self._rule, Threshold) else np.square(norms, out=norms)
        return Codes(indptr, indices, values, errors, n_inexact)

    def _launch(self, batch: kernels.Batch) -> Any:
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
            kernels.threshold(batch, self._dictionary, alpha, positive, outcomes, **options)
        else:
            tables = self._masked_tables if batch.mask.size else self._plain_tables
            lars = isinstance(rule, Lars) or None
            args, key = (batch, self._settings, tables, lars), (batch.values.dtype, lars)
            if key not in _bodies:
                _bodies[key] = address_of(kernels.code_chunk, *args, 0, 0)
            kernels.code(_bodies[key], *args, outcomes, **options)
        if OUT_OF_MEMORY in outcomes.tolist():
            raise MemoryError(f"cannot allocate the factors of codes with {batch.capacity} atoms")
        return outcomes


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
