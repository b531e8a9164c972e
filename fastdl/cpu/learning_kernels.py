"""Sums of each sample's residual over the atoms of its code."""

from typing import Any, NamedTuple

import numpy as np

from fastdl.cpu._aligned import allocate
from fastdl.cpu._chunks import chunk_bounds
from fastdl.cpu._coding_state import TILE, subtract_rows
from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import helper, inline
from fastdl.cpu._simd import (
    lanes,
    load,
    load_first,
    load_wide,
    splat,
    splat_wide,
    store,
    total,
    zeros,
)
from fastdl.cpu._simd_search import if_greater, like


class Coded(NamedTuple):
    """Samples and their codes in CSR form. The codes are already multiplied by `scale`."""

    samples: Any  # (rows, n)
    mask: Any  # (rows, n), or (rows, 0) for none
    indptr: Any
    indices: Any
    values: Any
    scale: float


class Summing(NamedTuple):
    """The rows of one launch, and each chunk's sums."""

    coded: Coded
    atoms: Any  # (h, padded n)
    start: int
    stop: int
    tables: Any  # (chunks, 1 or 2, h, padded n) for ``Xᵀ R`` and ``(X ∘ X)ᵀ M``
    tallies: Any  # (chunks, 3, h) for the sums of 1, ``|x|`` and ``x²``
    errors: Any  # (rows,), or (0,) if the samples are to count as zero


@inline
def _residual(coded: Coded, atoms: Any, row: int, n: int, seen: Any, out: Any) -> float:
    """``out = mask ∘ (scale · sample[:n] − code @ atoms)``. Returns its squared norm.

    seen, out: (padded n,). `seen` gets the mask as ones and zeros, if there is one.
    """
    factor = splat(like(out, coded.scale))
    for start in range(0, len(out), lanes(out)):
        store(out, start, factor * load_first(coded.samples, (row, start), n - start))
    support = coded.indices[coded.indptr[row] : coded.indptr[row + 1]]
    subtract_rows(out, out, atoms, support, coded.values[coded.indptr[row] :], len(support))
    for f in range(coded.mask.shape[1]):
        seen[f] = coded.mask[row, f]
    squares = zero = zeros(out)
    for start in range(0, len(out), lanes(out)):
        part = load(out, start)
        if coded.mask.shape[1]:
            part = if_greater(load(seen, start), zero, part, zero)
            store(out, start, part)
        squares += part * part
    return float(total(squares))


@inline
def _add_to_rows(table: Any, rows: Any, weights: Any, squared: bool, vector: Any) -> None:
    """``table[rows] += outer(weights, vector)``, or with the squares of the weights."""
    for start in range(0, len(vector), TILE * lanes(vector)):
        tile = load_wide(vector, start, TILE)
        for i in range(len(rows)):
            at = np.uintp(rows[i]), start
            weight = splat_wide(weights[i] * weights[i] if squared else weights[i], TILE)
            store(table, at, load_wide(table, at, TILE) + weight * tile)


@inline
def _clear(tables: Any) -> None:
    for table in range(len(tables)):
        for row in range(tables.shape[1]):
            for start in range(0, tables.shape[2], lanes(tables)):
                store(tables, (table, row, start), zeros(tables))


@inline
def _accumulate_rows(
    coded: Coded, atoms: Any, rows: Any, tables: Any, tallies: Any, errors: Any, scratch: Any
) -> None:
    seen, residual = scratch[0], scratch[1]
    n = coded.samples.shape[1] if len(errors) else 0
    for row in range(rows[0], rows[1]):
        error = _residual(coded, atoms, row, n, seen, residual)
        first, last = coded.indptr[row], coded.indptr[row + 1]
        support, weights = coded.indices[first:last], coded.values[first:last]
        for table in range(len(tables)):
            _add_to_rows(tables[table], support, weights, table > 0, scratch[1 - table])
        if len(errors):
            errors[row] = error
            for i in range(len(support)):
                atom = np.uintp(support[i])
                tallies[0, atom] += 1
                tallies[1, atom] += abs(weights[i])
                tallies[2, atom] += weights[i] * weights[i]


@Chunked
def accumulate(job: Summing, n_chunks: int, chunk: int) -> int:
    """Add to a chunk's sums, which the launch that starts at row 0 first clears."""
    atoms, tables = job.atoms, job.tables[chunk]
    scratch = allocate((1, 2, atoms.shape[1]), atoms.dtype)
    _clear(scratch)
    if not job.start:  # Here, so that a table stays in the cache of the thread that fills it.
        _clear(tables)
    first, last = chunk_bounds(job.stop - job.start, n_chunks, chunk)
    rows = job.start + first, job.start + last
    _accumulate_rows(job.coded, atoms, rows, tables, job.tallies[chunk], job.errors, scratch[0])
    return 0


@helper
def residuals(coded: Coded, atoms: Any, rows: Any, out: Any) -> None:
    """The residuals of the given samples. out: (len(rows), padded n)."""
    seen = np.zeros(atoms.shape[1], atoms.dtype)
    for i in range(len(rows)):
        _residual(coded, atoms, rows[i], coded.samples.shape[1], seen, out[i])
