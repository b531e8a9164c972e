"""Alpha, beta and e, from k × k matrices on each support.

With ``E[g_S | S] = P W_S + Q A_S``, and ``Σ = s I + m₁² 11ᵀ`` for the variance s, the terms in
m₁ and the bias collapse into outer products of ``z̄ = m₁ M 1`` and ``ā = z̄ − ε``::

    V = s M Mᵀ + ā āᵀ      U = s M + m₁ ā 1ᵀ      M Σ = s M + m₁ z̄ 1ᵀ

One table holds the rows of W and then those of A, so that ``[P Q]`` is applied as one matrix. If
the supports meet each pair of atoms many times, BLAS does all the work on the features instead: it
finds the inner products of every pair beforehand, and applies the sum of ``[P Q]`` afterwards.
"""

from typing import Any, NamedTuple

import numpy as np

from fastdl._protocols.autoencoder import Moments, Network, Supports
from fastdl.cpu import _simd as simd
from fastdl.cpu import autoencoder_rows as rows
from fastdl.cpu._aligned import allocate
from fastdl.cpu._chunks import add_up, chunk_bounds, launches, read_only
from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import inline
from fastdl.cpu._threads import single_threaded_blas
from fastdl.cpu.autoencoder_rows import four
from fastdl.cpu.autoencoder_tiles import add_product, inner_products

# Tables of pairs pay once the supports meet each pair this often, and while they stay in the cache.
_MEETINGS = 12
_MAX_PAIRS = 2**18
# Shorter rows are multiplied sooner than a pair is looked up.
_MIN_ROW_BYTES = 8 * simd.VECTOR_BYTES


@inline
def _products(table: Any, pairs: Any, left: Any, right: Any, symmetric: bool, out: Any) -> None:
    """``out[i, j] = table[left[i]] · table[right[j]]``, from `pairs` unless that is empty."""
    if len(pairs) == 0:
        inner_products(table, left, right, symmetric, out)
        return
    for i in range(len(left)):
        for j in range(len(right)):
            out[i, j] = pairs[left[i], right[j]]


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
    sources: Any, ramp: Any, k: int, model: Any, published: bool, room: Any, out: Any
) -> None:
    """Add one support of `k` atoms, as its rows of W and then of A, each filled up with spares.

    `ramp` is 0, 1, 2, … half as long. The k × k matrices are kept transposed, so that ``z̄`` and
    ``ā`` lie along their vectors.
    """
    table, pairs, squares, bias, constants = model
    c, lambda1, lambda2, m1 = four(constants, 0)
    s, count, (sums, tallies) = constants[4], len(ramp), out
    support, atoms = sources[:count], sources[count:]
    m, sm, gram, u = room[:count], room[count:], room[2 * count :], room[3 * count :]
    p, q, epsilon = room[4 * count :], room[5 * count :], room[6 * count]
    _products(table, pairs, atoms, support, False, m)
    size = zero = table.dtype.type(0)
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
    add_product(m, sm, ramp, count, ramp, p)
    trace = simd.total(traces)
    own = lambda1 + lambda2 * trace
    if published:
        energy = _expected_energy(atoms, table, squares, m1, s)
        own += trace - simd.total(crosses) - c * energy
    else:
        _products(table, pairs, support, support, True, gram)
        for i in range(count):
            for j in range(count):
                u[i, j] = sm[j, i] + m1 * epsilon[i]
        add_product(u, gram, ramp, count, ramp, q)
    for i in range(k):
        tallies[support[i], 0] += p[i, i] + own
        tallies[support[i], 1] -= q[i, i]
        p[i, i] = q[i, i] = 0
    if len(pairs):
        for j in range(len(sources)):
            for i in range(count):
                sums[sources[j], support[i]] += p[j, i]
    else:
        add_product(p, table, sources, table.shape[1], support, sums)


@inline
def _walk(
    starts: Any, atoms: Any, model: Any, published: bool, room: Any, lists: Any, out: Any
) -> None:
    sources, ramp, half = lists[0], lists[1], len(model[0]) // 2
    far = len(model[1]) == 0 and rows.outgrows_cache(model[0][:half])
    for i in range(len(ramp)):
        ramp[i] = i
    for i in range(len(starts) - 1):
        k = starts[i + 1] - starts[i]
        count = (k + 3) & -4
        for j in range(count):
            atom = atoms[starts[i] + j] if j < k else half - 1
            sources[j], sources[count + j] = atom, atom + half
        if far and i + 2 < len(starts):
            for place in range(starts[i + 1], starts[i + 2]):
                rows.fetch_row(model[0], atoms[place])
                rows.fetch_row(model[0], atoms[place] + half)
                rows.fetch_row(out[0], atoms[place])
        _support(sources[: 2 * count], ramp[:count], k, model, published, room, out)


class _Decomposing(NamedTuple):
    """The supports of one launch, of at most `k` atoms, and each chunk's sums."""

    starts: Any
    atoms: Any
    k: int
    model: Any
    published: bool
    sums: Any  # e, or with pairs ``[P Q]ᵀ``
    tallies: Any  # (chunks, h + 1, 2) for α and β


@Chunked
def _decompose(job: _Decomposing, n_chunks: int, chunk: int) -> int:
    start, stop = chunk_bounds(len(job.starts) - 1, n_chunks, chunk)
    out, lanes = (job.sums[chunk], job.tallies[chunk]), simd.lanes(job.sums)
    room = allocate((6 * job.k + 1, -(-job.k // lanes) * lanes), job.sums.dtype)
    lists = allocate((2, 2 * job.k), np.uintp)
    rows.clear(room)
    rows.clear(out[0])
    _walk(job.starts[start : stop + 1], job.atoms, job.model, job.published, room, lists, out)
    return 0


def _product(left: Any, right: Any) -> Any:
    with single_threaded_blas():  # For the same bits on any number of threads.
        return left @ right


class Passes:
    def __init__(self, weights: Any, supports: Supports, *, n_jobs: int | None) -> None:
        self._weights = read_only(weights)
        self._supports = supports
        self._n_jobs = n_jobs

    @np.errstate(over="ignore", invalid="ignore")  # An overflow shows in the result.
    def sums(self, dictionary: Any, network: Network, moments: Moments) -> tuple[Any, Any, Any]:
        starts, atoms = map(read_only, self._supports)
        (h, n), dtype, (m1, m2) = dictionary.shape, dictionary.dtype, moments
        table, squares = rows.padded_table(self._weights, read_only(dictionary))
        weights, sizes = table[: h + 1], starts[1:] - starts[:-1]
        k, meetings = max(int(sizes.max()) + 3 & -4, 4), int(sizes @ sizes)
        paired = (
            h * h <= min(meetings / _MEETINGS, _MAX_PAIRS) and table[0].nbytes >= _MIN_ROW_BYTES
        )
        pairs = _product(table, weights.T) if paired else np.empty((0, 0), dtype)
        height, width = (pairs if paired else weights).shape
        terms = network.scale, network.lambda1, network.lambda2, m1, m2 - m1**2
        model = table, pairs, squares, read_only(network.bias), np.array(terms, dtype)
        row_work = 4 * table.shape[1] * (meetings / len(sizes) + 4 * k)
        total: Any = None
        tally = np.zeros((h + 1, 2))
        for part in launches(len(sizes), max(row_work, 20_000)):
            n_chunks = rows.share_out(part.stop - part.start, row_work, height * width)
            sums = rows.empty_tables(n_chunks, height, width, dtype)
            tallies = np.zeros((n_chunks, h + 1, 2))
            some = starts[part.start : part.stop + 1]
            job = _Decomposing(some, atoms, k, model, network.published, sums, tallies)
            _decompose(job, dtype, n_chunks, self._n_jobs)
            tally += add_up(tallies)
            if paired:
                total = sums.sum(axis=0, dtype=np.float64) + (0 if total is None else total)
            else:
                total = rows.add_partial(total, sums, np.zeros(h), weights, n, self._n_jobs)
        if paired:
            total = _product(total[:, :h].T, table[:, :n])
        return tally[:-1, 0].copy(), tally[:-1, 1].copy(), total
