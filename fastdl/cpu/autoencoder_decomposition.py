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
from fastdl.cpu._blas import gemm
from fastdl.cpu._chunks import chunk_bounds, chunk_count, launches, read_only
from fastdl.cpu._jit import blas_kernel, helper, inline


@inline
def _support(
    support: Any, model: Any, published: bool, room: Any, error: Any, tallies: Any
) -> None:
    weights, dictionary, squares, atom_squares, bias, constants = model
    c, lambda1, lambda2, m1 = rows.four(constants, 0)
    s = constants[4]
    gathered, small, means = room
    k = len(support)
    x, out = gathered[: 2 * k], gathered[2 * k : 3 * k]
    mean, shifted = means[0], means[1]
    inner, pq, u = small[0, :k, : 2 * k], small[1, :k, : 2 * k], small[2, :k, :k]
    size = spread = trace = cross = zero = weights.dtype.type(0)
    for i in range(k):
        j = support[i]
        size += squares[j]
        spread += atom_squares[j]
        for f in range(0, x.shape[1], simd.lanes(x)):
            simd.store(x, (i, f), simd.load(weights, (j, f)))
            simd.store(x, (k + i, f), simd.load(dictionary, (j, f)))
    gram, m, p, q = inner[:, :k], inner[:, k:], pq[:, :k], pq[:, k:]
    if published:
        gemm(1.0, x[:k], False, x[k:], True, 0.0, m)
    else:
        gemm(1.0, x[:k], False, x, True, 0.0, inner)
    of_m = lambda2 * size - (zero if published else c)
    for i in range(k):
        total = square = zero
        for j in range(k):
            total += m[i, j]
            square += m[i, j] * m[i, j]
        mean[i] = m1 * total
        shifted[i] = mean[i] - bias[support[i]]
        trace += s * square + mean[i] * mean[i]
        cross += bias[support[i]] * mean[i]
    for i in range(k):
        for j in range(k):
            u[i, j] = s * m[i, j] + m1 * shifted[i]
            q[i, j] = of_m * (s * m[i, j] + m1 * mean[i]) - c * u[i, j]
            p[i, j] = shifted[i] * shifted[j]
    gemm(s, m, False, m, True, 1.0, p)
    own = lambda1 + lambda2 * trace
    if published:
        squared = simd.zeros(x)
        for f in range(0, x.shape[1], simd.lanes(x)):
            summed = simd.zeros(x)
            for i in range(k):
                summed += simd.load(x, (k + i, f))
            squared += summed * summed
        own += trace - cross - c * (s * spread + m1 * m1 * simd.total(squared))
    else:
        gemm(1.0, gram, False, u, False, 1.0, q)
    for i in range(k):
        tallies[support[i], 0] += p[i, i] + own
        tallies[support[i], 1] -= q[i, i]
        p[i, i] = q[i, i] = 0
    gemm(1.0, pq, False, x, False, 0.0, out)
    for i in range(k):
        for f in range(0, x.shape[1], simd.lanes(x)):
            place = support[i], f
            simd.store(error, place, simd.load(error, place) + simd.load(out, (i, f)))


@helper
def _chunk(
    starts: Any, atoms: Any, model: Any, published: bool, room: Any, error: Any, tallies: Any
) -> None:
    rows.clear(error)
    for i in range(len(starts) - 1):
        if starts[i + 1] > starts[i]:
            _support(atoms[starts[i] : starts[i + 1]], model, published, room, error, tallies)


@blas_kernel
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
    gathered: Any,
    small: Any,
    means: Any,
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
            (gathered[chunk], small[chunk], means[chunk]),
            errors[chunk],
            tallies[chunk],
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
        k = max(int(sizes.max()), 1)
        row_work = 4 * table.shape[1] * (sizes @ sizes / len(sizes) + 4 * k)
        total, tally = None, np.zeros((len(table), 2))
        for part in launches(len(sizes), max(row_work, 20_000)):
            count = part.stop - part.start
            n_chunks = chunk_count(count, row_work, table.size)
            shapes = (3 * k + 4, n), (4, k, 2 * k), (16, k)
            room = [rows.aligned((n_chunks, *shape), dtype) for shape in shapes]
            errors = rows.aligned((n_chunks, *table.shape), dtype)
            tallies = np.zeros((n_chunks, len(table), 2))
            inputs = starts[part.start : part.stop + 1], atoms, *model, network.published
            _decompose(*inputs, *room, errors, tallies, work=count * row_work, n_jobs=self._n_jobs)
            tally += tallies.sum(axis=0)
            total = rows.add_partial(total, errors, np.zeros(len(table)), table, n, self._n_jobs)
        return tally[:-1, 0].copy(), tally[:-1, 1].copy(), total
