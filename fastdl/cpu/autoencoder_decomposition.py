"""Alpha, beta and e, from k × k matrices on each support.

With ``E[g_S | S] = P W_S + Q A_S``, and ``Σ = s I + m₁² 11ᵀ`` for the variance s, the terms in
m₁ and the bias collapse into outer products of ``z̄ = m₁ M 1`` and ``ā = z̄ − ε``::

    V = s M Mᵀ + ā āᵀ      U = s M + m₁ ā 1ᵀ      M Σ = s M + m₁ z̄ 1ᵀ
"""

from typing import Any

import numpy as np
from numba import prange

from fastdl._protocols.autoencoder import Moments, Network, Supports
from fastdl.cpu import _simd as simd
from fastdl.cpu import autoencoder_rows as rows
from fastdl.cpu._chunks import chunk_bounds, chunk_count, launches, read_only
from fastdl.cpu._jit import helper, inline, kernel
from fastdl.cpu.autoencoder_rows import four


@inline
def _inner_products(left: Any, right: Any, rows_of: Any, symmetric: bool, out: Any) -> None:
    """``out[i, j] = left[rows_of[i]] · right[rows_of[j]]``, two by four at a time."""
    for i in range(0, len(rows_of), 2):
        x, y = left[rows_of[i]], left[rows_of[i + 1]]
        for j in range(0, i + 1 if symmetric else len(rows_of), 4):
            group = four(rows_of, j)
            s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = simd.zeros(x)
            for f in range(0, len(x), simd.lanes(x)):
                u, v, w = simd.load(x, f), simd.load(y, f), _load_four(right, group, f)
                s0, s1, s2, s3 = s0 + u * w[0], s1 + u * w[1], s2 + u * w[2], s3 + u * w[3]
                t0, t1, t2, t3 = t0 + v * w[0], t1 + v * w[1], t2 + v * w[2], t3 + v * w[3]
            out[i, j], out[i, j + 1] = simd.total(s0), simd.total(s1)
            out[i, j + 2], out[i, j + 3] = simd.total(s2), simd.total(s3)
            out[i + 1, j], out[i + 1, j + 1] = simd.total(t0), simd.total(t1)
            out[i + 1, j + 2], out[i + 1, j + 3] = simd.total(t2), simd.total(t3)
    if symmetric:
        for i in range(4, len(rows_of)):
            for j in range(i & -4):
                out[j, i] = out[i, j]


@inline
def _load_four(table: Any, group: Any, f: int) -> Any:
    a, b = simd.load(table, (group[0], f)), simd.load(table, (group[1], f))
    return a, b, simd.load(table, (group[2], f)), simd.load(table, (group[3], f))


@inline
def _store_four(table: Any, group: Any, f: int, vectors: Any) -> None:
    simd.store(table, (group[0], f), vectors[0])
    simd.store(table, (group[1], f), vectors[1])
    simd.store(table, (group[2], f), vectors[2])
    simd.store(table, (group[3], f), vectors[3])


@inline
def _add_product(transposed: Any, table: Any, rows_of: Any, width: int, out: Any) -> None:
    """``out[rows_of] += transposed.T @ table[rows_of]``, four rows by two vectors at a time."""
    lanes = simd.lanes(table)
    for i in range(0, len(rows_of), 4):
        group = four(rows_of, i)
        for f in range(0, width, 2 * lanes):
            g = f + lanes if f + lanes < width else f  # An odd last vector is computed twice.
            s0, s1, s2, s3 = _load_four(out, group, f)
            t0, t1, t2, t3 = _load_four(out, group, g)
            for j in range(len(rows_of)):
                u, v = simd.load(table, (rows_of[j], f)), simd.load(table, (rows_of[j], g))
                a, b = transposed[j, i], transposed[j, i + 1]
                w = rows.splat_four((a, b, transposed[j, i + 2], transposed[j, i + 3]))
                s0, s1, s2, s3 = s0 + u * w[0], s1 + u * w[1], s2 + u * w[2], s3 + u * w[3]
                t0, t1, t2, t3 = t0 + v * w[0], t1 + v * w[1], t2 + v * w[2], t3 + v * w[3]
            _store_four(out, group, f, (s0, s1, s2, s3))
            _store_four(out, group, g, (t0, t1, t2, t3))


@inline
def _expected_energy(support: Any, dictionary: Any, squares: Any, m1: Any, s: Any) -> Any:
    """``E ‖y‖² = tr(Σ A_S A_Sᵀ)``."""
    spread, squared = squares.dtype.type(0), simd.zeros(dictionary)
    for i in range(len(support)):
        spread += squares[support[i]]
    for f in range(0, dictionary.shape[1], simd.lanes(dictionary)):
        summed = simd.zeros(dictionary)
        for i in range(len(support)):
            summed += simd.load(dictionary, (support[i], f))
        squared += summed * summed
    return s * spread + m1 * m1 * simd.total(squared)


@inline
def _support(
    support: Any, ramp: Any, k: int, model: Any, published: bool, room: Any, out: Any
) -> None:
    """Add one support of `k` atoms, filled up with the spare row. `ramp` is 0, 1, 2, … as long.

    The k × k matrices are kept transposed, so that ``z̄`` and ``ā`` lie along their vectors.
    """
    weights, dictionary, squares, atom_squares, bias, constants = model
    c, lambda1, lambda2, m1 = four(constants, 0)
    s, count, (error, tallies) = constants[4], len(support), out
    m, sm, gram, u = four(room, 0)
    p, q, epsilon = room[4], room[5], room[6, 0]
    _inner_products(dictionary, weights, support, False, m)
    size = zero = weights.dtype.type(0)
    for i in range(count):
        size += squares[support[i]]
        epsilon[i] = bias[support[i]] if i < k else zero
    of_m = simd.splat(lambda2 * size - (zero if published else c))
    traces = crosses = simd.zeros(m)
    for f in range(0, count, simd.lanes(m)):
        total = square = simd.zeros(m)
        for j in range(count):
            column = simd.load_first(m, (j, f), count - f)
            total += column
            square += column * column
        mean, threshold = simd.splat(m1) * total, simd.load_first(epsilon, f, count - f)
        shifted = mean - threshold
        traces += simd.splat(s) * square + mean * mean
        crosses += threshold * mean
        simd.store(epsilon, f, shifted)  # From here on it holds ā.
        for j in range(count):
            scaled = simd.splat(s) * simd.load_first(m, (j, f), count - f)
            column = scaled + simd.splat(m1) * shifted
            simd.store(sm, (j, f), scaled)
            simd.store(q, (j, f), of_m * (scaled + simd.splat(m1) * mean) - simd.splat(c) * column)
    for j in range(count):
        for f in range(0, count, simd.lanes(m)):
            simd.store(p, (j, f), simd.splat(epsilon[j]) * simd.load(epsilon, f))
    _add_product(m, sm, ramp, count, p)
    trace = simd.total(traces)
    own = lambda1 + lambda2 * trace
    if published:
        energy = _expected_energy(support, dictionary, atom_squares, m1, s)
        own += trace - simd.total(crosses) - c * energy
    else:
        _inner_products(weights, weights, support, True, gram)
        for i in range(count):
            for j in range(count):
                u[i, j] = sm[j, i] + m1 * epsilon[i]
        _add_product(u, gram, ramp, count, q)
    for i in range(k):
        tallies[support[i], 0] += p[i, i] + own
        tallies[support[i], 1] -= q[i, i]
        p[i, i] = q[i, i] = 0
    _add_product(p, weights, support, weights.shape[1], error)
    _add_product(q, dictionary, support, weights.shape[1], error)


@inline
def _walk(
    starts: Any, atoms: Any, model: Any, published: bool, room: Any, lists: Any, out: Any
) -> None:
    support, ramp = lists[0], lists[1]
    for i in range(len(ramp)):
        ramp[i] = i
    for i in range(len(starts) - 1):
        k = starts[i + 1] - starts[i]
        count = (k + 3) & -4
        for j in range(count):
            support[j] = atoms[starts[i] + j] if j < k else len(model[0]) - 1
        _support(support[:count], ramp[:count], k, model, published, room, out)


@helper
def _chunk(starts: Any, atoms: Any, model: Any, published: bool, room: Any, out: Any) -> None:
    rows.clear(out[0])
    _walk(starts, atoms, model, published, room, np.empty((2, room.shape[1]), np.intp), out)


@kernel
def _decompose(
    starts: Any,
    atoms: Any,
    weights: Any,
    dictionary: Any,
    squares: Any,
    atom_squares: Any,
    bias: Any,
    constants: Any,
    published: bool,
    room: Any,
    errors: Any,
    tallies: Any,
) -> None:
    """errors: (n_chunks, h + 1, padded n), tallies: (n_chunks, h + 1, 2) for alpha and beta."""
    for chunk in prange(len(errors)):
        start, stop = chunk_bounds(len(starts) - 1, len(errors), chunk)
        _chunk(
            starts[start : stop + 1],
            atoms,
            (weights, dictionary, squares, atom_squares, bias, constants),
            published,
            room[chunk],
            (errors[chunk], tallies[chunk]),
        )


class Passes:
    def __init__(self, weights: Any, supports: Supports, *, n_jobs: int | None) -> None:
        self._weights = read_only(weights)
        self._supports = supports
        self._n_jobs = n_jobs

    def sums(self, dictionary: Any, network: Network, moments: Moments) -> tuple[Any, Any, Any]:
        starts, atoms = map(read_only, self._supports)
        n, dtype, (m1, m2) = dictionary.shape[1], dictionary.dtype, moments
        table, squares = rows.padded_table(self._weights)
        dictionary, atom_squares = rows.padded_table(read_only(dictionary))
        constants = np.array(
            [network.scale, network.lambda1, network.lambda2, m1, m2 - m1**2], dtype
        )
        model = table, dictionary, squares, atom_squares, read_only(network.bias), constants
        sizes = np.diff(starts)
        k = max(int(sizes.max()) + 3 & -4, 4)
        row_work = 4 * table.shape[1] * (sizes @ sizes / len(sizes) + 4 * k)
        total, tally = None, np.zeros((len(table), 2))
        for part in launches(len(sizes), max(row_work, 20_000)):
            count = part.stop - part.start
            n_chunks = chunk_count(count, row_work, table.size)
            # Matrices to spare keep the chunks' scratch off each other's cache lines.
            room = rows.aligned((n_chunks, 7 + 64 // k, k, k), dtype)
            room.fill(0)
            errors = rows.aligned((n_chunks, *table.shape), dtype)
            tallies = np.zeros((n_chunks, len(table), 2))
            inputs = starts[part.start : part.stop + 1], atoms, *model, network.published
            _decompose(*inputs, room, errors, tallies, work=count * row_work, n_jobs=self._n_jobs)
            tally += tallies.sum(axis=0)
            total = rows.add_partial(total, errors, np.zeros(len(table)), table, n, self._n_jobs)
        return tally[:-1, 0].copy(), tally[:-1, 1].copy(), total
