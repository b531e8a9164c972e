"""The expected proxy gradient ``P W_S + Q A_S`` on a GPU, a warp for each support.

With ``σ = m₂ − m₁²``, ``M = W_S A_Sᵀ``, ``G = W_S W_Sᵀ``, ``z̄ = m₁ M 1`` and ``d = z̄ − ε``::

    P = σ M Mᵀ + d dᵀ + (a number) I
    Q = −c U + (λ₂ F − [exact] c) (σ M + m₁ z̄ 1ᵀ) + [exact] G U,      U = σ M + m₁ d 1ᵀ

Where the supports hold many pairs of atoms, cuBLAS does all work on the features: it finds M and G
for every pair, and applies the sums of P and Q. Otherwise the kernel visits each support's rows.
"""

from typing import Any, NamedTuple

import numpy as np

from fastdl._protocols.autoencoder import Moments, Network, Supports
from fastdl.cuda._arrays import BLOCK_ENTRIES, asarray, scratch_blocks
from fastdl.cuda._errors import explained_memory
from fastdl.cuda._jit import WARP, WARPS, blocks_for, device, kernel
from fastdl.cuda._runtime import cuda, cupy
from fastdl.cuda._warps import lane_index, warp_count, warp_dot, warp_in_block, warp_index, warp_sum

_M1, _VARIANCE, _SCALE, _LAMBDA1, _LAMBDA2, _PUBLISHED = range(6)
# A warp's `_Tables` fit in this much shared memory up to k = 21.
_SHARED_ENTRIES = 1088
_SHARED_SHAPE = WARPS, _SHARED_ENTRIES
# A warp works on two rows of a table at a time, a half on each.
_HALF = WARP // 2
# About how many pairs of atoms cuBLAS handles in the time that a warp takes for one.
_PRODUCT_SPEED = 50


class _Tables(NamedTuple):
    """What a warp knows of its support. Rows of M and G are `pitch` apart."""

    support: Any
    pitch: int  # Odd, so that a column is read without bank conflicts.
    m: Any
    g: Any
    mean: Any  # z̄
    d: Any
    g_d: Any  # G d
    rows: Any  # Two rows of P and then two of Q, without their diagonals.


def _entries_for(k: int) -> int:
    return k * (2 * (k | 1) + 7)


_entries_on_device = device(_entries_for)


@device
def _tables(support: Any, room: Any) -> _Tables:
    k = len(support)
    size = k * (k | 1)
    rest = room[2 * size :]
    return _Tables(support, k | 1, room, room[size:], rest, rest[k:], rest[2 * k :], rest[3 * k :])


@device
def _at(tables: _Tables, row: int, column: int) -> Any:
    return np.uint32(row * tables.pitch + column)


@device
def _look_up(tables: _Tables, products: Any) -> None:
    support, i = tables.support, lane_index() // _HALF
    while i < len(support):
        atom, other = np.uint32(support[i]), lane_index() % _HALF
        while other < len(support):
            pair, at = (atom, np.uint32(support[other])), _at(tables, i, other)
            tables.m[at], tables.g[at] = products[0][pair], products[1][pair]
            other += _HALF
        i += 2


@device
def _multiply(tables: _Tables, weights: Any, dictionary: Any) -> None:
    support = tables.support
    for i in range(len(support)):
        for other in range(len(support)):
            product = warp_dot(weights[support[i]], dictionary[support[other]])
            overlap = warp_dot(weights[support[i]], weights[support[other]])
            if lane_index() == 0:
                tables.m[_at(tables, i, other)], tables.g[_at(tables, i, other)] = product, overlap


@device
def _energy(support: Any, dictionary: Any, terms: Any) -> Any:
    """``tr(Σ A_S A_Sᵀ)``, the expected ``‖y‖²``."""
    total = zero = dictionary.dtype.type(0)
    for f in range(lane_index(), dictionary.shape[1], WARP):
        mean = square = zero
        for place in range(len(support)):
            entry = dictionary[support[place], f]
            mean += terms[_M1] * entry
            square += entry * entry
        total += mean * mean + terms[_VARIANCE] * square
    return warp_sum(total)


@device
def _numbers(tables: _Tables, dictionary: Any, bias: Any, terms: Any) -> tuple[Any, Any]:
    """Fill in the vectors. Returns P's multiple of I, and Q's multiple of ``M Σ``."""
    support, _, m, g, mean, d, g_d, _ = tables
    k = len(support)
    size = trace = biased = zero = m.dtype.type(0)
    for i in range(lane_index(), k, WARP):
        total = square = zero
        for j in range(k):
            total += m[_at(tables, i, j)]
            square += m[_at(tables, i, j)] * m[_at(tables, i, j)]
        mean[i] = terms[_M1] * total
        d[i] = mean[i] - bias[support[i]]
        size += g[_at(tables, i, i)]
        trace += terms[_VARIANCE] * square + mean[i] * mean[i]
        biased += terms[_VARIANCE] * square + mean[i] * d[i]  # tr Z − ε · z̄
    cuda.syncwarp()
    for i in range(lane_index(), k, WARP):
        total = zero
        for j in range(k):
            total += g[_at(tables, i, j)] * d[j]
        g_d[i] = total
    cuda.syncwarp()
    own, of_m = (
        terms[_LAMBDA1] + terms[_LAMBDA2] * warp_sum(trace),
        terms[_LAMBDA2] * warp_sum(size),
    )
    if terms[_PUBLISHED]:
        return own + warp_sum(biased) - terms[_SCALE] * _energy(support, dictionary, terms), of_m
    return own, of_m - terms[_SCALE]


@device
def _p_and_q(tables: _Tables, i: int, other: int, terms: Any, of_m: Any) -> tuple[Any, Any]:
    """An entry of P without its multiple of I, and the same entry of Q."""
    support, _, m, g, mean, d, g_d, _ = tables
    m1, variance, j = terms[_M1], terms[_VARIANCE], 0
    m_m = g_m = m.dtype.type(0)
    while j < len(support):
        m_m += m[_at(tables, i, j)] * m[_at(tables, other, j)]
        g_m += g[_at(tables, i, j)] * m[_at(tables, j, other)]
        j += 1
    spread = variance * m[_at(tables, i, other)]
    q = of_m * (spread + m1 * mean[i]) - terms[_SCALE] * (spread + m1 * d[i])
    if not terms[_PUBLISHED]:
        q += variance * g_m + m1 * g_d[i]
    return variance * m_m + d[i] * d[other], q


@device
def _add_rows(tables: _Tables, first: int, weights: Any, dictionary: Any, error: Any) -> None:
    """Add rows `first` and the next of ``P W_S + Q A_S``."""
    support, rows, k = tables.support, tables.rows, len(tables.support)
    cuda.syncwarp()
    for f in range(lane_index(), weights.shape[1], WARP):
        upper = lower = weights.dtype.type(0)
        for j in range(k):
            w, a = weights[support[j], f], dictionary[support[j], f]
            upper += rows[j] * w + rows[2 * k + j] * a
            lower += rows[k + j] * w + rows[3 * k + j] * a
        cuda.atomic.add(error, (support[first], f), upper)
        if first + 1 < k:
            cuda.atomic.add(error, (support[first + 1], f), lower)
    cuda.syncwarp()


@device
def _add_support(tables: _Tables, model: Any, products: Any, out: Any) -> None:
    (weights, dictionary, bias, terms), (sums, alpha, beta, error) = model, out
    support, k, zero = tables.support, len(tables.support), weights.dtype.type(0)
    cuda.syncwarp()
    if len(products):
        _look_up(tables, products)
    else:
        _multiply(tables, weights, dictionary)
    cuda.syncwarp()
    own, of_m = _numbers(tables, dictionary, bias, terms)
    half, first = lane_index() // _HALF, 0
    while first < k:
        i, other = first + half, lane_index() % _HALF
        while i < k and other < k:
            p, q = _p_and_q(tables, i, other, terms, of_m)
            pair = np.uint32(support[i]), np.uint32(support[other])
            if i == other:
                cuda.atomic.add(alpha, pair[0], p + own)
                cuda.atomic.add(beta, pair[0], -q)
                p = q = zero
            elif len(sums):
                cuda.atomic.add(sums[0], pair, p)
                cuda.atomic.add(sums[1], pair, q)
            if not len(sums):
                tables.rows[half * k + other], tables.rows[(2 + half) * k + other] = p, q
            other += _HALF
        if not len(sums):
            _add_rows(tables, first, weights, dictionary, error)
        first += 2


@kernel(
    "real[:, :], real[:, :], real[:], real[:], int64[:], int32[:], real[:, :], real[:, :, :], "
    "float64[:, :, :], float64[:], float64[:], float64[:, :]"
)
def _decompose(
    weights: Any,
    dictionary: Any,
    bias: Any,
    terms: Any,
    starts: Any,
    atoms: Any,
    scratch: Any,
    products: Any,
    sums: Any,
    alpha: Any,
    beta: Any,
    error: Any,
) -> None:
    """scratch: (warps, entries), for the tables of supports too large for shared memory.

    products, sums: (2, h, h), M and G and then P and Q; or empty, and the kernel adds to `error`.
    """
    shared = cuda.shared.array(_SHARED_SHAPE, weights.dtype)
    model, out = (weights, dictionary, bias, terms), (sums, alpha, beta, error)
    for s in range(warp_index(), len(starts) - 1, warp_count()):
        support = atoms[starts[s] : starts[s + 1]]
        # Two calls, so that the compiler knows which memory each one reads.
        if _entries_on_device(len(support)) <= _SHARED_ENTRIES:
            _add_support(_tables(support, shared[warp_in_block()]), model, products, out)
        else:
            _add_support(_tables(support, scratch[warp_index()]), model, products, out)


class Passes:
    """See `fastdl._protocols.autoencoder.DecompositionPasses`."""

    @explained_memory()
    def __init__(self, weights: Any, supports: Supports, *, n_jobs: int | None = None) -> None:
        self._weights = weights
        self._starts = asarray(supports.starts, np.int64)
        self._atoms = asarray(supports.atoms, np.int32)
        self._largest = int((supports.starts[1:] - supports.starts[:-1]).max())
        # Uneven supports have more pairs of atoms than this.
        n_pairs, h = len(self._atoms) ** 2 / (len(self._starts) - 1), len(weights)
        self._tabled = h * h <= min(BLOCK_ENTRIES // 2, _PRODUCT_SPEED * n_pairs)

    @explained_memory()
    def sums(self, dictionary: Any, network: Network, moments: Moments) -> tuple[Any, Any, Any]:
        weights, (m1, m2) = self._weights, moments
        numbers = m1, m2 - m1 * m1, network.scale, network.lambda1, network.lambda2
        terms = asarray(np.array([*numbers, network.published]), weights.dtype)
        needed = _entries_for(self._largest)
        needed *= needed > _SHARED_ENTRIES
        blocks = scratch_blocks(blocks_for(len(self._starts) - 1, WARPS), WARPS * needed)
        scratch = cupy.empty((blocks * WARPS, needed), weights.dtype)
        if self._tabled:
            products = cupy.empty((2, len(weights), len(weights)), weights.dtype)
            weights.dot(dictionary.T, out=products[0])
            weights.dot(weights.T, out=products[1])
        else:
            products = cupy.empty((0, 0, 0), weights.dtype)
        sums, error = cupy.zeros(products.shape), cupy.zeros(weights.shape)
        alpha, beta = cupy.zeros((2, len(weights)))
        inputs = weights, dictionary, network.bias, terms, self._starts, self._atoms
        _decompose(blocks, *inputs, scratch, products, sums, alpha, beta, error)
        if self._tabled:
            error = sums[0] @ weights + sums[1] @ dictionary
        return alpha, beta, error
