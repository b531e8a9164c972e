"""Products with a block of samples that is in cache, for shapes at which BLAS is slow."""

from typing import Any

from fastdl.cpu._jit import helper, inline
from fastdl.cpu._simd import lanes, load, load_first, prefetch, splat, store, totals, zeros

_VECTORS_AHEAD = 128
_VECTORS_IN_CACHE = 5000


@inline
def _look_ahead(block: Any, i: int, j: int) -> None:
    """Ask early for four vectors. The hardware does not look far enough ahead by itself."""
    for vector in range(4):
        prefetch(block, (i, j + (_VECTORS_AHEAD + vector) * lanes(block)))


@inline
def _project_four(block: Any, i0: int, q: Any, out: Any) -> None:
    """Four rows of ``out = block @ q``. The last row stands in for any that are missing."""
    b, n = block.shape
    width = lanes(block)
    whole = (n - 1) // width * width
    i1, i2, i3 = min(i0 + 1, b - 1), min(i0 + 2, b - 1), min(i0 + 3, b - 1)
    s0 = s1 = s2 = s3 = zeros(block)
    for j in range(0, whole, width):
        _look_ahead(block, i0, 4 * j)
        v = load(q, j)
        s0 += v * load(block, (i0, j))
        s1 += v * load(block, (i1, j))
        s2 += v * load(block, (i2, j))
        s3 += v * load(block, (i3, j))
    _look_ahead(block, i0, 4 * whole)
    v = load(q, whole)
    s0 += v * load_first(block, (i0, whole), n - whole)
    s1 += v * load_first(block, (i1, whole), n - whole)
    s2 += v * load_first(block, (i2, whole), n - whole)
    s3 += v * load_first(block, (i3, whole), n - whole)
    out[i0], out[i0 + 1], out[i0 + 2], out[i0 + 3] = totals(s0, s1, s2, s3)


@inline
def _accumulate_four(block: Any, i: int, weights: Any, out: Any) -> None:
    """Four rows of ``out += weights @ block``, or as many as are left."""
    b, n = block.shape
    width = lanes(block)
    whole = (n - 1) // width * width
    if i + 4 > b:
        for row in range(i, b):
            for j in range(n):
                out[j] += weights[row] * block[row, j]
        return
    w0, w1 = splat(weights[i]), splat(weights[i + 1])
    w2, w3 = splat(weights[i + 2]), splat(weights[i + 3])
    for j in range(0, whole, width):
        s = load(out, j) + w0 * load(block, (i, j)) + w1 * load(block, (i + 1, j))
        store(out, j, s + w2 * load(block, (i + 2, j)) + w3 * load(block, (i + 3, j)))
    s = load(out, whole) + w0 * load_first(block, (i, whole), n - whole)
    s += w1 * load_first(block, (i + 1, whole), n - whole)
    s += w2 * load_first(block, (i + 2, whole), n - whole)
    s += w3 * load_first(block, (i + 3, whole), n - whole)
    store(out, whole, s)


@inline
def sweep(ahead: Any, q: Any, z: Any, behind: Any, weights: Any, out: Any) -> None:
    """``z = ahead @ q`` and ``out += weights @ behind``, where either block may be empty.

    Taking them in turns hides the arithmetic on the block in cache behind the wait for the next.
    ahead, behind: (b, n); z, weights: (b,), padded to four; q, out: (n,), zero-padded to vectors.
    """
    for i in range(0, max(len(ahead), len(behind)), 4):
        if i < len(ahead):
            _project_four(ahead, max(i, 0), q, z)
        if i < len(behind):
            _accumulate_four(behind, max(i, 0), weights, out)


@inline
def _gram_tile(panel: Any, i: int, j: int, stop: int, out: Any, upcoming: Any, first: int) -> None:
    """Four rows by three vectors of ``panelᵀ panel``, in twelve registers, up to column `stop`."""
    j1, j2 = j + lanes(panel), j + 2 * lanes(panel)
    a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = zeros(panel)
    for k in range(len(panel)):
        prefetch(upcoming, (0, (first + k) * lanes(panel)))
        x0, x1, x2 = load(panel, (k, j)), load(panel, (k, j1)), load(panel, (k, j2))
        a, b = splat(panel[k, i]), splat(panel[k, i + 1])
        a0, a1, a2 = a0 + a * x0, a1 + a * x1, a2 + a * x2
        b0, b1, b2 = b0 + b * x0, b1 + b * x1, b2 + b * x2
        c, d = splat(panel[k, i + 2]), splat(panel[k, i + 3])
        c0, c1, c2 = c0 + c * x0, c1 + c * x1, c2 + c * x2
        d0, d1, d2 = d0 + d * x0, d1 + d * x1, d2 + d * x2
    for row, sums in enumerate(((a0, a1, a2), (b0, b1, b2), (c0, c1, c2), (d0, d1, d2))):
        store(out, (i + row, j), load(out, (i + row, j)) + sums[0])
        if j1 < stop:
            store(out, (i + row, j1), load(out, (i + row, j1)) + sums[1])
        if j2 < stop:
            store(out, (i + row, j2), load(out, (i + row, j2)) + sums[2])


@helper
def add_gram(panel: Any, n: int, out: Any, upcoming: Any) -> None:
    """Add ``panelᵀ panel`` to the upper triangle of out, and leave the rest unspecified.

    panel: (b, n padded to whole vectors, at least three); out: (n + 3, n padded to whole vectors).
    Memory would be idle meanwhile, so this also brings the first of the rows `upcoming` into cache.
    """
    span, fetched = 3 * lanes(panel), 0
    # From the right, so that the ragged strip is the one with the fewest rows.
    for stop in range(-(-n // lanes(panel)) * lanes(panel), 0, -span):
        for i in range(0, min(stop, n), 4):
            _gram_tile(panel, max(i, 0), max(stop - span, 0), stop, out, upcoming, fetched)
            fetched = min(fetched + len(panel), _VECTORS_IN_CACHE)
