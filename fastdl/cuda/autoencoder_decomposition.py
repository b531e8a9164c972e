"""The expected proxy gradient ``P W_S + Q A_S`` on a GPU, a block of threads for each support.

With ``σ = m₂ − m₁²``, ``M = W_S A_Sᵀ``, ``G = W_S W_Sᵀ``, ``z̄ = m₁ M 1`` and ``d = z̄ − ε``::

    P = σ M Mᵀ + d dᵀ + (a number) I
    Q = −c U + (λ₂ F − [exact] c) (σ M + m₁ z̄ 1ᵀ) + [exact] G U,      U = σ M + m₁ d 1ᵀ

Where the supports hold many pairs of atoms, cuBLAS does all work on the features: it finds M and G
for every pair, and applies the sums of P and Q. Otherwise the kernel visits each support's rows.
"""

from typing import Any

import numpy as np

from fastdl._protocols.autoencoder import Moments, Network, Supports
from fastdl.cuda._arrays import BLOCK_ENTRIES, asarray, scratch_blocks
from fastdl.cuda._errors import explained_memory
from fastdl.cuda._jit import THREADS, WARP, WARPS, blocks_for, device, kernel
from fastdl.cuda._runtime import cuda, cupy
from fastdl.cuda._warps import lane_index, warp_dot, warp_in_block, warp_sum

_M1, _VARIANCE, _SCALE, _LAMBDA1, _LAMBDA2, _PUBLISHED = range(6)
# Three k × k tables and three vectors fit in this much shared memory up to k = 20.
_SHARED_ENTRIES = 1280
# About how many pairs of atoms cuBLAS handles in the time that a warp takes for one.
_PRODUCT_SPEED = 50


@device
def _row_facts(
    support: Any, i: int, weights: Any, dictionary: Any, products: Any, tables: Any
) -> Any:
    """Fill in row i of M and G. Returns, for that row, ``Σ M`` and ``Σ M²``."""
    m, g, _ = tables
    k, row = len(support), weights[support[i]]
    total = square = weights.dtype.type(0)
    if len(products):
        for other in range(lane_index(), k, WARP):
            m[i * k + other] = product = products[0, support[i], support[other]]
            g[i * k + other] = products[1, support[i], support[other]]
            total += product
            square += product * product
        return warp_sum(total), warp_sum(square)
    for other in range(k):
        product = warp_dot(row, dictionary[support[other]])
        overlap = warp_dot(row, weights[support[other]])
        total += product
        square += product * product
        if lane_index() == 0:
            m[i * k + other], g[i * k + other] = product, overlap
    return total, square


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
def _numbers(support: Any, dictionary: Any, g: Any, vectors: Any, terms: Any) -> tuple[Any, Any]:
    """P's multiple of I, and Q's multiple of ``M Σ``."""
    mean, d, squares = vectors
    k = len(support)
    size = trace = biased = dictionary.dtype.type(0)
    for i in range(k):
        size += g[i * k + i]
        trace += terms[_VARIANCE] * squares[i] + mean[i] * mean[i]
        biased += terms[_VARIANCE] * squares[i] + mean[i] * d[i]  # tr Z − ε · z̄
    own = terms[_LAMBDA1] + terms[_LAMBDA2] * trace
    if terms[_PUBLISHED]:
        own += biased - terms[_SCALE] * _energy(support, dictionary, terms)
        return own, terms[_LAMBDA2] * size
    return own, terms[_LAMBDA2] * size - terms[_SCALE]


@device
def _fill_q(tables: Any, vectors: Any, terms: Any, of_m: Any) -> None:
    (m, g, q), (mean, d, _) = tables, vectors
    k, m1, variance = len(d), terms[_M1], terms[_VARIANCE]
    for entry in range(cuda.threadIdx.x, k * k, THREADS):
        i, column = entry // k, entry % k
        spread = variance * m[entry]
        total = of_m * (spread + m1 * mean[i]) - terms[_SCALE] * (spread + m1 * d[i])
        if not terms[_PUBLISHED]:
            for j in range(k):
                total += g[i * k + j] * (variance * m[j * k + column] + m1 * d[j])
        q[entry] = total


@device
def _fill_p(p: Any, m: Any, d: Any, variance: Any) -> None:
    """P without its multiple of I."""
    k = len(d)
    for entry in range(cuda.threadIdx.x, k * k, THREADS):
        i, other = entry // k, entry % k
        total = m.dtype.type(0)
        for j in range(k):
            total += m[i * k + j] * m[other * k + j]
        p[entry] = variance * total + d[i] * d[other]


@device
def _add_entries(support: Any, p: Any, q: Any, own: Any, alpha: Any, beta: Any, sums: Any) -> None:
    """Add the diagonals to alpha and beta, and the rest to `sums` if that is not empty."""
    k = len(support)
    for entry in range(cuda.threadIdx.x, k * k, THREADS):
        atom, other = support[entry // k], support[entry % k]
        if atom == other:
            cuda.atomic.add(alpha, atom, p[entry] + own)
            cuda.atomic.add(beta, atom, -q[entry])
        elif len(sums):
            cuda.atomic.add(sums, (0, atom, other), p[entry])
            cuda.atomic.add(sums, (1, atom, other), q[entry])


@device
def _add_rows(support: Any, p: Any, q: Any, weights: Any, dictionary: Any, error: Any) -> None:
    k = len(support)
    for i in range(warp_in_block(), k, WARPS):
        for f in range(lane_index(), weights.shape[1], WARP):
            total = weights.dtype.type(0)
            for j in range(k):
                if j != i:
                    total += p[i * k + j] * weights[support[j], f]
                    total += q[i * k + j] * dictionary[support[j], f]
            cuda.atomic.add(error, (support[i], f), total)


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
    """scratch: (blocks, 3 k² + 3 k) for the largest k, if that is too much for shared memory.

    products, sums: (2, h, h), M and G and then P and Q; or empty, and the kernel adds to `error`.
    """
    shared = cuda.shared.array(_SHARED_ENTRIES, weights.dtype)
    for s in range(cuda.blockIdx.x, len(starts) - 1, cuda.gridDim.x):
        support = atoms[starts[s] : starts[s + 1]]
        k = len(support)
        room = shared if 3 * k * (k + 1) <= _SHARED_ENTRIES else scratch[cuda.blockIdx.x]
        tables = m, g, q = room[: k * k], room[k * k : 2 * k * k], room[2 * k * k : 3 * k * k]
        rest = room[3 * k * k :]
        vectors = mean, d, squares = rest[:k], rest[k : 2 * k], rest[2 * k : 3 * k]
        for i in range(warp_in_block(), k, WARPS):
            total, square = _row_facts(support, i, weights, dictionary, products, tables)
            if lane_index() == 0:
                mean[i], squares[i] = terms[_M1] * total, square
                d[i] = mean[i] - bias[support[i]]
        cuda.syncthreads()
        own, of_m = _numbers(support, dictionary, g, vectors, terms)
        _fill_q(tables, vectors, terms, of_m)
        cuda.syncthreads()
        _fill_p(g, m, d, terms[_VARIANCE])  # P takes the place of G.
        cuda.syncthreads()
        _add_entries(support, g, q, own, alpha, beta, sums)
        if not len(sums):
            _add_rows(support, g, q, weights, dictionary, error)
        cuda.syncthreads()


class Passes:
    """See `fastdl._protocols.autoencoder.DecompositionPasses`."""

    @explained_memory()
    def __init__(self, weights: Any, supports: Supports, *, n_jobs: int | None = None) -> None:
        self._weights = weights
        self._starts = asarray(supports.starts, np.int64)
        self._atoms = asarray(supports.atoms, np.int32)
        sizes = supports.starts[1:] - supports.starts[:-1]
        self._largest, n_pairs, h = int(sizes.max()), int((sizes * sizes).sum()), len(weights)
        self._tabled = h * h <= min(BLOCK_ENTRIES, _PRODUCT_SPEED * n_pairs)

    @explained_memory()
    def sums(self, dictionary: Any, network: Network, moments: Moments) -> tuple[Any, Any, Any]:
        weights, (m1, m2) = self._weights, moments
        numbers = m1, m2 - m1 * m1, network.scale, network.lambda1, network.lambda2
        terms = asarray(np.array([*numbers, network.published]), weights.dtype)
        needed = 3 * self._largest * (self._largest + 1)
        needed *= needed > _SHARED_ENTRIES
        blocks = scratch_blocks(blocks_for(len(self._starts) - 1, 1), needed)
        scratch = cupy.empty((blocks, needed), weights.dtype)
        if self._tabled:
            products = asarray(cupy.stack([weights @ dictionary.T, weights @ weights.T]))
        else:
            products = cupy.empty((0, 0, 0), weights.dtype)
        sums, error = cupy.zeros(products.shape), cupy.zeros(weights.shape)
        alpha, beta = cupy.zeros(len(weights)), cupy.zeros(len(weights))
        inputs = weights, dictionary, network.bias, terms, self._starts, self._atoms
        _decompose(blocks, *inputs, scratch, products, sums, alpha, beta, error)
        if self._tabled:
            error = sums[0] @ weights + sums[1] @ dictionary
        return alpha, beta, error
