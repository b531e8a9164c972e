"""Sparse coding on the CPU: choosing the tables, and gathering launches into one CSR matrix."""

import math
from typing import Any

import numpy as np

from fastdl._protocols.coding import Codes, Lars, Lasso, Omp, Rule, Threshold
from fastdl.cpu._chunks import chunk_count, read_only
from fastdl.cpu._coding_batch import Batch, pack
from fastdl.cpu._coding_kernels import OUTGROWN, Coding, code
from fastdl.cpu._coding_state import Settings, Tables
from fastdl.cpu._coding_tables import prepare, with_gram, with_squares
from fastdl.cpu._coding_threshold import Shrinking, threshold
from fastdl.cpu._indirect import OUT_OF_MEMORY
from fastdl.cpu._panels import ROWS, panels_of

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
_EPS = {np.dtype(kind): float(np.finfo(kind).eps) for kind in (np.float32, np.float64)}
_NO_MASK = read_only(np.empty((0, 0), bool))


class Coder:
    """See `fastdl._protocols.coding.Coder`."""

    def __init__(
        self, dictionary: Any, rule: Rule, *, n_samples: int | None, n_jobs: int | None
    ) -> None:
        self._rule, self._n_samples, self._n_jobs = rule, n_samples, n_jobs
        self._shape = h, n = dictionary.shape
        # Few rows spare the cache, and many repay reading a large dictionary.
        self._block = ROWS * (4 if h * n <= 2**15 else max(min(2**16 // h, 8), 2))
        if isinstance(rule, Threshold):
            self._panels = panels_of(read_only(dictionary))
            self._capacity, self._steps = h, 1
            return
        lasso = isinstance(rule, Lasso)
        self._bare = prepare(dictionary, rule.l2 if isinstance(rule, Lasso) else 0.0)
        self._tables: dict[bool, Tables] = {}
        self._settings = _settings(rule, min(h, n), _EPS[dictionary.dtype])
        # The lasso makes room for an atom before it knows that another will leave.
        self._capacity = min(self._settings.limit + lasso, _FIRST_CAPACITY)
        # A guess at the atoms in a code.
        self._steps = min(self._settings.limit, max(n // 4, 8))

    def encode(self, samples: Any, mask: Any = None) -> Codes:
        n_rows, dtype, masked = len(samples), samples.dtype, mask is not None
        samples, mask = read_only(samples), read_only(mask) if masked else _NO_MASK
        indptr = np.zeros(n_rows + 1, np.int64)
        start, filled, n_inexact, capacity = 0, 0, 0, self._capacity
        length = capacity  # Of a code. Assume the worst, until launches show otherwise.
        while True:
            size = self._launch_rows(n_rows - start, length, capacity, masked)
            if not filled:  # Untouched memory is free, but growing would copy it.
                entries = min(n_rows, 2 * size) * capacity
                indices, values = np.empty(entries, np.int32), np.empty(entries, dtype)
            elif filled + size * capacity > len(indices):
                _resize(indices, values, filled + size * capacity)
            stop = start + size
            ends = indptr[start : stop + 1]
            batch = Batch(samples[start:stop], mask[start:stop], ends, indices, values, capacity)
            outcomes = self._launch(batch, size, masked)
            if OUTGROWN in outcomes:
                length = capacity = 2 * capacity
                continue
            if len(outcomes) > 1:
                pack(ends, indices, values, capacity, len(outcomes))
            before, filled, n_inexact = filled, ends.item(size), n_inexact + sum(outcomes)
            if stop == n_rows:
                _resize(indices, values, filled)
                return Codes(indptr, indices, values, n_inexact)
            start, length = stop, max((filled - before) // size, length // 2, 1)

    def _tables_for(self, masked: bool) -> Tables:
        if masked not in self._tables:
            tables = self._bare
            if masked:
                tables = with_squares(tables)
            elif self._gram_pays():
                tables = with_gram(tables, self._n_jobs)
            self._tables[masked] = tables
        return self._tables[masked]

    def _gram_pays(self) -> bool:
        """Whether the Gram matrix costs less than the products that it replaces, and fits."""
        h, n = self._shape
        if self._n_samples is not None and self._n_samples * (self._steps - 1) <= h / 2:
            return False
        room = _CACHED_GRAM_BYTES if n <= _FEW_FEATURES else _GRAM_BYTES
        return h * h * self._bare.atoms.itemsize <= room

    def _launch_rows(self, remaining: int, length: int, capacity: int, masked: bool) -> int:
        """How many of the remaining samples to launch next, if their codes have `length` atoms."""
        least = 2 * self._block
        if remaining <= least:
            return remaining
        h, n = self._shape
        work = h * n
        if not isinstance(self._rule, Threshold):
            gram = len(self._tables_for(masked).gram) > 0
            # Where atoms can leave a code, several steps go to each that stays.
            steps = length * (4 if isinstance(self._rule, Lasso) or self._rule.positive else 1)
            work += steps * (h * (length if gram else n + 16) + 4 * length**2 + 2000)
        most = max(min(_LAUNCH_ENTRIES // capacity, int(_LAUNCH_WORK / work)), least)
        return -(-remaining // -(-remaining // most))  # The fewest equal parts.

    def _launch(self, batch: Batch, size: int, masked: bool) -> list[int]:
        """Fill a batch of `size` samples. Returns each chunk's outcome."""
        rule, (h, n), dtype = self._rule, self._shape, batch.values.dtype
        row_work = h * (n / 8 + self._steps**2) + 500 * self._steps
        n_chunks = chunk_count(size, row_work)
        while n_chunks > 2 and n_chunks * _CHUNK_ROWS > size:
            n_chunks //= 2
        block, work = min(self._block, size), size * row_work
        if isinstance(rule, Threshold):
            low, high = -math.inf if rule.positive else -float(rule.alpha), float(rule.alpha)
            shrinking = Shrinking(batch, block, self._panels, low, high)
            outcomes = threshold(shrinking, dtype, n_chunks, work, self._n_jobs)
        else:
            lars = isinstance(rule, Lars) or None
            coding = Coding(batch, block, self._settings, self._tables_for(masked), lars)
            outcomes = code(coding, (dtype, lars), n_chunks, work, self._n_jobs)
        if OUT_OF_MEMORY in outcomes:
            raise MemoryError(f"cannot allocate the factors of codes with {batch.capacity} atoms")
        return outcomes


def _resize(indices: Any, values: Any, size: int) -> None:
    """Grow or shrink in place, which unlike joining pieces never holds the codes twice."""
    indices.resize(size, refcheck=False)
    values.resize(size, refcheck=False)


def _settings(rule: Omp | Lasso | Lars, rank: int, eps: float) -> Settings:
    positive = bool(rule.positive)
    if isinstance(rule, Lasso):
        return Settings(rank, 0.0, float(rule.alpha), positive, True, False, False, eps)
    limit = int(min(rule.n_nonzero or rank, rank))
    if isinstance(rule, Omp):
        radius, recursive = math.sqrt(rule.tol), bool(rule.order_recursive)
        return Settings(limit, radius, 0.0, positive, positive, True, recursive, eps)
    return Settings(limit, 0.0, 0.0, positive, False, False, False, eps)
