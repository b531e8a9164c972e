"""Products with a block of samples that is in cache, for shapes at which BLAS is slow."""

from typing import Any

from fastdl.cpu._jit import inline
from fastdl.cpu._simd import lanes, load, load_first, prefetch, splat, store, totals, zeros

_VECTORS_AHEAD = 128
_VECTORS_IN_CACHE = 5000


@inline
def _look_ahead(block: Any, i: int, j: int) -> None:
    """Ask early for four vectors. The hardware does not look far enough ahead by itself."""
    for vector in range(4):
        prefetch(block, (i, j + (_VECTORS_AHEAD + vector) * lanes(block)))


@inline
def _four_rows(block: Any, i: int, j: int, whole: bool) -> Any:
    """The vector from column j of each of four rows. Unless `whole`, the rows may end in it."""
    if whole:
        a, b = load(block, (i, j)), load(block, (i + 1, j))
        return a, b, load(block, (i + 2, j)), load(block, (i + 3, j))
    left = block.shape[1] - j
    a, b = load_first(block, (i, j), left), load_first(block, (i + 1, j), left)
    return a, b, load_first(block, (i + 2, j), left), load_first(block, (i + 3, j), left)


@inline
def _sweep_vector(arrays: Any, i: int, j: int, jobs: Any, whole: bool, w: Any, s: Any) -> Any:
    """Add the rows behind, weighted by w, to out, and the products with those ahead to s."""
    ahead, q, _, behind, _, out = arrays
    if jobs[0]:
        _look_ahead(ahead, i, 4 * j)
        x, v = _four_rows(ahead, i, j, whole), load(q, j)
        s = s[0] + v * x[0], s[1] + v * x[1], s[2] + v * x[2], s[3] + v * x[3]
    if jobs[1]:
        x = _four_rows(behind, i, j, whole)
        store(out, j, load(out, j) + w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3])
    return s


@inline
def _sweep_rows(arrays: Any, start: int, stop: int, jobs: Any) -> None:
    """Rows in fours, of the block ahead, the block behind or both, as the constant `jobs` say."""
    ahead, _, z, _, weights, _ = arrays
    last, zero = (ahead.shape[1] - 1) // lanes(z) * lanes(z), zeros(z)
    for first in range(start, stop, 4):
        i, s = max(first, 0), (zero, zero, zero, zero)
        w = splat(weights[i]), splat(weights[i + 1]), splat(weights[i + 2]), splat(weights[i + 3])
        for j in range(0, last, lanes(z)):
            s = _sweep_vector(arrays, i, j, jobs, True, w, s)
        s = _sweep_vector(arrays, i, last, jobs, False, w, s)
        if jobs[0]:
            z[i], z[i + 1], z[i + 2], z[i + 3] = totals(s[0], s[1], s[2], s[3])


@inline
def sweep(ahead: Any, q: Any, z: Any, behind: Any, weights: Any, out: Any) -> None:
    """``z = ahead @ q`` and ``out += weights @ behind``, where either block may be empty.

    Taking them together hides the arithmetic on the block in cache behind the wait for the next.
    ahead, behind: (b, n); z, weights: (b,); q, out: (n,), zero-padded to whole vectors.
    """
    arrays, n_ahead, n_behind = (
        (ahead, q, z, behind, weights, out),
        len(ahead) & -4,
        len(behind) & -4,
    )
    both = min(n_ahead, n_behind)
    _sweep_rows(arrays, 0, both, (True, True))
    _sweep_rows(arrays, both, n_ahead, (True, False))
    _sweep_rows(arrays, both, n_behind, (False, True))
    for i in range(n_ahead, len(ahead)):
        product = z.dtype.type(0)
        for j in range(ahead.shape[1]):
            product += ahead[i, j] * q[j]
        z[i] = product
    for i in range(n_behind, len(behind)):
        for j in range(behind.shape[1]):
            out[j] += weights[i] * behind[i, j]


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


@inline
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
