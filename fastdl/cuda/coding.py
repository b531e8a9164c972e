"""Sparse coding on a GPU: choosing the tables, and gathering launches into one CSR matrix."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fastdl._protocols.coding import Codes, Lars, Lasso, Omp, Rule, Threshold
from fastdl.cuda import _coding_kernels as kernels
from fastdl.cuda import _coding_rows as rows
from fastdl.cuda._arrays import asarray, row_blocks, scratch_blocks
from fastdl.cuda._coding_active import table_shape
from fastdl.cuda._coding_state import N_WORK, TILE
from fastdl.cuda._errors import explained_memory
from fastdl.cuda._jit import WARP, WARPS, blocks_for
from fastdl.cuda._runtime import cupy

_GRAM_BYTES = 2**30
# cuBLAS multiplies about this many times faster than a warp that reads the atoms for one sample.
_BLAS_ADVANTAGE = 16
# Room for this many atoms a code at first. A launch that needs more is run again with twice that.
_FIRST_CAPACITY = 128


class Coder:
    """See `fastdl._protocols.coding.Coder`."""

    @explained_memory()
    def __init__(
        self, dictionary: Any, rule: Rule, *, n_samples: int | None, n_jobs: int | None
    ) -> None:
        self._blocks = (
            _Thresholder(dictionary, rule)
            if isinstance(rule, Threshold)
            else _Pursuer(dictionary, rule, n_samples)
        )

    @explained_memory()
    def encode(self, samples: Any, mask: Any = None) -> Codes:
        if mask is None:
            mask = cupy.empty((len(samples), 0), bool)
        pieces = self._blocks.encode(samples, mask)
        indptr, filled = [pieces[0].indptr], len(pieces[0].indices)
        for piece in pieces[1:]:
            indptr.append(piece.indptr[1:] + filled)
            filled += len(piece.indices)
        _, indices, values, n_inexact = zip(*pieces, strict=True)
        return Codes(_joined(indptr), _joined(indices), _joined(values), sum(n_inexact))


class _Thresholder:
    def __init__(self, dictionary: Any, rule: Threshold) -> None:
        self._dictionary, self._positive = dictionary.copy(), rule.positive
        self._alpha = min(rule.alpha, float(np.finfo(dictionary.dtype).max))

    def encode(self, samples: Any, mask: Any) -> list[Codes]:
        pieces, (h, n) = [], self._dictionary.shape
        for part in row_blocks(len(samples), 2 * h + n):
            block = cupy.where(mask[part], samples[part], 0) if mask.size else samples[part]
            values = block @ self._dictionary.T
            lengths = cupy.zeros(1 + len(block), np.int64)
            indices = cupy.empty(values.shape, np.int32)
            blocks = blocks_for(len(block), WARPS)
            rows.shrink(blocks, values, self._alpha, self._positive, lengths[1:], indices)
            pieces.append(_packed(lengths.cumsum(), indices, values))
        return pieces


class _Pursuer:
    """OMP, the lasso and LARS."""

    def __init__(self, dictionary: Any, rule: Omp | Lasso | Lars, n_samples: int | None) -> None:
        (h, n), dtype = dictionary.shape, dictionary.dtype
        self._rule, self._limits, self._many_calls = rule, np.finfo(dtype), n_samples is None
        self._limit = min(h, n) if isinstance(rule, Lasso) else min(rule.n_nonzero or h, h, n)
        self._atoms, self._norms = cupy.empty((h, n), dtype), cupy.empty((2, h), dtype)
        root_l2, tiny = math.sqrt(rule.l2 if isinstance(rule, Lasso) else 0), self._limits.tiny
        rows.normalize(blocks_for(h, WARPS), dictionary, root_l2, tiny, self._atoms, *self._norms)
        self._transposed = cupy.zeros((n, h + -h % (TILE * WARP)), dtype)
        self._transposed[:, :h] = self._atoms.T
        steps = min(self._limit, max(n // 4, 8))  # A guess at the atoms in a code.
        pays = n_samples is None or _BLAS_ADVANTAGE * n_samples * steps > h
        self._use_gram = pays and h * h * dtype.itemsize <= _GRAM_BYTES
        self._publish()

    @cached_property
    def _gram(self) -> Any:
        gram = self._atoms @ self._transposed
        self._publish()
        return gram

    def _publish(self) -> None:
        """Threads may share a coder for many calls, and each may be on a stream of its own."""
        if self._many_calls:
            cupy.cuda.runtime.deviceSynchronize()

    def encode(self, samples: Any, mask: Any) -> list[Codes]:
        asarray(self._atoms)  # It refuses to go on if they are on another GPU.
        # The lasso makes room for an atom before it knows that another will leave.
        capacity = min(self._limit + isinstance(self._rule, Lasso), _FIRST_CAPACITY)
        pieces, (n, width), start = [], self._transposed.shape, 0
        while start < len(samples):
            size = next(row_blocks(len(samples) - start, width + 2 * n + 2 * capacity)).stop
            piece = self._attempt(
                samples[start : start + size], mask[start : start + size], capacity
            )
            if piece is None:
                capacity *= 2
            else:
                pieces.append(piece)
                start += size
        return pieces

    def _scaled(self, samples: Any, mask: Any) -> tuple[Any, Any]:
        rule = self._rule
        # LARS scales the bars by its own level.
        alpha = rule.alpha if isinstance(rule, Lasso) else -1 if isinstance(rule, Lars) else 0
        numbers = self._limits.maxexp - 3, alpha, rule.tol if isinstance(rule, Omp) else 0
        scaled = cupy.empty(samples.shape, samples.dtype)
        facts = cupy.empty((len(samples), rows.N_FACTS), samples.dtype)
        rows.scale_samples(blocks_for(len(samples), WARPS), samples, mask, *numbers, scaled, facts)
        return scaled, facts

    def _dense_products(self, scaled: Any, seen: Any) -> tuple[Any, Any]:
        """`Slot.initial` for each sample, and `Tables.matrix`."""
        if seen.size:
            return seen @ cupy.square(self._transposed), self._transposed
        if not self._use_gram:
            return seen, self._transposed
        return scaled @ self._transposed, self._gram

    def _attempt(self, samples: Any, mask: Any, capacity: int) -> Codes | None:
        """Code a block, unless a code needs more than `capacity` atoms."""
        count, dtype = len(samples), samples.dtype
        (scaled, facts), seen = self._scaled(samples, mask), mask.astype(dtype)
        initial, matrix = self._dense_products(scaled, seen)
        kind, options = _kind_and_options(self._rule, has_gram=matrix is not self._transposed)
        blocks, scratch = _scratch(count, max(self._atoms.shape), capacity, dtype)
        lengths, tallies = cupy.zeros(1 + count, np.int64), cupy.zeros(2, np.int64)
        room = cupy.empty((count, capacity), np.int32), cupy.empty((count, capacity), dtype)
        inputs = scaled, seen, initial, facts, self._atoms, matrix, *self._norms
        numbers = options, self._limit, self._limits.eps
        kernels.CODERS[kind](blocks, *inputs, *numbers, *scratch, lengths[1:], *room, tallies)
        indptr = lengths.cumsum()  # Queued while the kernel runs.
        n_full, n_inexact = tallies.tolist()
        return None if n_full else _packed(indptr, *room, n_inexact)


def _kind_and_options(rule: Omp | Lasso | Lars, *, has_gram: bool) -> tuple[int, int]:
    options = kernels.HAS_GRAM * has_gram + kernels.POSITIVE * rule.positive
    if not isinstance(rule, Omp):
        return kernels.LASSO if isinstance(rule, Lasso) else kernels.LARS, options
    kind = kernels.OMP_WITH_OPTIONS if rule.positive or rule.order_recursive else kernels.PLAIN_OMP
    return kind, options + kernels.ORDER_RECURSIVE * rule.order_recursive


def _scratch(count: int, width: int, capacity: int, dtype: np.dtype) -> tuple[int, list[Any]]:
    """The blocks for `count` samples, and the scratch arrays of their warps."""
    table = table_shape(capacity) if capacity > kernels.SHARED_ATOMS else (0, 0)
    parts = [((N_WORK, width), dtype), ((2, capacity), np.dtype(np.uint32)), (table, dtype)]
    entries = WARPS * sum(math.prod(shape) for shape, _ in parts)
    blocks = scratch_blocks(blocks_for(count, WARPS), entries)
    return blocks, [cupy.empty((blocks * WARPS, *shape), kind) for shape, kind in parts]


def _packed(indptr: Any, indices: Any, values: Any, n_inexact: int = 0) -> Codes:
    total = int(indptr[-1])
    codes = Codes(indptr, cupy.empty(total, np.int32), cupy.empty(total, values.dtype), n_inexact)
    rows.pack(blocks_for(len(values), WARPS), values, indices, indptr, codes.values, codes.indices)
    return codes


def _joined(arrays: Any) -> Any:
    return arrays[0] if len(arrays) == 1 else cupy.concatenate(arrays)
