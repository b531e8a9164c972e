"""Sums of each sample's residual over the atoms of its code."""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from fastdl.cpu._aligned import aligned_empty
from fastdl.cpu._chunks import chunk_bounds
from fastdl.cpu._coding_state import TILE, subtract_rows
from fastdl.cpu._jit import helper, inline, kernel
from fastdl.cpu._simd import lanes, load, load_first, splat, store, total, zeros
from fastdl.cpu._simd_search import if_greater, like


class Coded(NamedTuple):
    """Samples and their codes in CSR form. The codes are already multiplied by `scale`."""

    samples: Any  # (rows, n)
    mask: Any  # (rows, n), or (rows, 0) for none
    indptr: Any
    indices: Any
    values: Any
    scale: float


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
    width = lanes(vector)
    for start in range(0, len(vector), TILE * width):
        a, b = load(vector, start), load(vector, start + width)
        c, d = load(vector, start + 2 * width), load(vector, start + 3 * width)
        for i in range(len(rows)):
            row, weight = np.uintp(rows[i]), splat(weights[i])
            if squared:
                weight *= weight
            for offset, part in enumerate((a, b, c, d)):
                at = row, start + offset * width
                store(table, at, load(table, at) + weight * part)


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
                tallies[atom, 0] += 1
                tallies[atom, 1] += abs(weights[i])
                tallies[atom, 2] += weights[i] * weights[i]


@helper
def _accumulate_chunk(
    coded: Coded, atoms: Any, rows: Any, tables: Any, tallies: Any, errors: Any, chunk: int
) -> None:
    scratch = aligned_empty((1, 2, atoms.shape[1]), atoms.dtype)[0]
    for f in range(atoms.shape[1]):
        scratch[0, f] = 0
    share = len(tables) // len(tallies)
    own = tables[chunk * share : (chunk + 1) * share]
    _accumulate_rows(coded, atoms, rows, own, tallies[chunk], errors, scratch)


@kernel
def accumulate(
    coded: Coded, atoms: Any, start: int, stop: int, tables: Any, tallies: Any, errors: Any
) -> None:
    """Add to each chunk's sums. With no room for `errors`, the samples count as zero.

    tables: (chunks, h, padded n) for ``Xᵀ R``, or twice as many, with ``(X ∘ X)ᵀ M`` after each;
    tallies: (chunks, h, 3) for the sums of 1, ``|x|`` and ``x²``; errors: (rows,) or (0,).
    """
    for chunk in prange(len(tallies)):
        first, last = chunk_bounds(stop - start, len(tallies), chunk)
        rows = start + first, start + last
        _accumulate_chunk(coded, atoms, rows, tables, tallies, errors, np.intp(chunk))


@helper
def residuals(coded: Coded, atoms: Any, rows: Any, out: Any) -> None:
    """The residuals of the given samples. out: (len(rows), padded n)."""
    seen = np.zeros(atoms.shape[1], atoms.dtype)
    for i in range(len(rows)):
        _residual(coded, atoms, rows[i], coded.samples.shape[1], seen, out[i])
