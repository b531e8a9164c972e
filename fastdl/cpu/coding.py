"""Sparse coding on the CPU: gathering a method's launches into one CSR matrix."""

from typing import Any

import numpy as np

from fastdl._protocols.coding import Codes, Rule, Threshold
from fastdl.cpu._chunks import chunk_count, read_only
from fastdl.cpu._coding_batch import Batch, pack
from fastdl.cpu._coding_kernels import OUTGROWN
from fastdl.cpu._coding_methods import Stepping, Thresholding

_LAUNCH_ENTRIES = 2**21
# Ctrl-C waits for a launch, so one does about this many multiply-adds at most.
_LAUNCH_WORK = 1e10
_LEAST_ROWS = 64
_CHUNK_ROWS = 64
_NO_MASK = read_only(np.empty((0, 0), bool))


class Coder:
    """See `fastdl._protocols.coding.Coder`."""

    def __init__(
        self, dictionary: Any, rule: Rule, *, n_samples: int | None, n_jobs: int | None
    ) -> None:
        self._method = (
            Thresholding(dictionary, rule, n_samples)
            if isinstance(rule, Threshold)
            else Stepping(dictionary, rule, n_samples, n_jobs)
        )
        self._n_jobs = n_jobs

    def encode(self, samples: Any, mask: Any = None) -> Codes:
        method, n_rows, masked = self._method, len(samples), mask is not None
        samples, mask = read_only(samples), read_only(mask) if masked else _NO_MASK
        indptr = np.zeros(n_rows + 1, np.int64)
        start, filled, n_inexact, capacity = 0, 0, 0, method.capacity
        length = capacity  # Of a code. Assume the worst, until launches show otherwise.
        while True:
            size, n_chunks = n_rows - start, 1
            if size > 1:
                size, n_chunks = self._next_launch(size, length, capacity, masked)
            stop = start + size
            if not filled:  # Untouched memory is free, but growing would copy it.
                entries = (size if stop == n_rows else 2 * size) * capacity
                indices, values = np.empty(entries, np.int32), np.empty(entries, samples.dtype)
            elif filled + size * capacity > entries:
                entries = _resize(indices, values, filled + size * capacity)
            rows, seen, ends = samples, mask, indptr
            if size < n_rows:
                rows, seen, ends = samples[start:stop], mask[start:stop], indptr[start : stop + 1]
            batch = Batch(rows, seen, ends, indices, values, capacity)
            outcomes = method.run(method.job(batch, masked), method.kind, n_chunks, self._n_jobs)
            if OUTGROWN in outcomes:
                length = capacity = 2 * capacity
                continue
            if n_chunks > 1:
                pack(ends, indices, values, capacity, n_chunks)
            before, filled, n_inexact = filled, ends.item(size), n_inexact + sum(outcomes)
            if stop == n_rows:
                if filled < entries:
                    _resize(indices, values, filled)
                return Codes(indptr, indices, values, n_inexact)
            start, length = stop, max((filled - before) // size, length // 2, 1)

    def _next_launch(self, left: int, length: int, capacity: int, masked: bool) -> tuple[int, int]:
        """How many of the rows `left` to code now, in how many chunks, at `length` atoms a code."""
        size = left
        if left > _LEAST_ROWS:
            work = self._method.most_work(length, masked)
            most = max(min(_LAUNCH_ENTRIES // capacity, int(_LAUNCH_WORK / work)), _LEAST_ROWS)
            size = -(-left // -(-left // most))  # The fewest equal parts.
        n_chunks = chunk_count(size, self._method.row_work)
        while n_chunks > 2 and n_chunks * _CHUNK_ROWS > size:
            n_chunks //= 2
        return size, n_chunks


def _resize(indices: Any, values: Any, size: int) -> int:
    """Grow or shrink in place, which unlike joining pieces never holds the codes twice."""
    indices.resize(size, refcheck=False)
    values.resize(size, refcheck=False)
    return size
