"""Small matrix products on rows picked from a table, with tiles of sums held in registers.

Lists of rows are filled up to a multiple of four, as in `fastdl.cpu.autoencoder_rows`.
"""

from typing import Any

from fastdl.cpu import _simd as simd
from fastdl.cpu._jit import inline
from fastdl.cpu.autoencoder_rows import four, splat_four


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
def _add_multiples(sums: Any, u: Any, w: Any) -> Any:
    return sums[0] + u * w[0], sums[1] + u * w[1], sums[2] + u * w[2], sums[3] + u * w[3]


@inline
def inner_products(table: Any, left: Any, right: Any, symmetric: bool, out: Any) -> None:
    """``out[i, j] = table[left[i]] · table[right[j]]``, two by four at a time."""
    zero = simd.zeros(table)
    for j in range(0, len(right), 4):
        group = four(right, j)
        for i in range(j if symmetric else 0, len(left), 2):
            s = t = zero, zero, zero, zero
            for f in range(0, table.shape[1], simd.lanes(table)):
                w = _load_four(table, group, f)
                s = _add_multiples(s, simd.load(table, (left[i], f)), w)
                t = _add_multiples(t, simd.load(table, (left[i + 1], f)), w)
            x, y = out[i, j:], out[i + 1, j:]
            x[0], x[1], x[2], x[3] = simd.totals(s[0], s[1], s[2], s[3])
            y[0], y[1], y[2], y[3] = simd.totals(t[0], t[1], t[2], t[3])
    if symmetric:
        for i in range(4, len(left)):
            for j in range(i & -4):
                out[j, i] = out[i, j]


@inline
def _add_strip(
    transposed: Any, table: Any, sources: Any, f: int, vectors: int, targets: Any, out: Any
) -> None:
    """The columns of `add_product` from f on, for one to three `vectors`: a constant."""
    g, e = f + simd.lanes(table), f + 2 * simd.lanes(table)
    for i in range(0, len(targets), 4):
        group = four(targets, i)
        s = _load_four(out, group, f)
        t = _load_four(out, group, g) if vectors > 1 else s
        u = _load_four(out, group, e) if vectors > 2 else s
        for j in range(len(sources)):
            row, w = sources[j], splat_four(four(transposed[j], i))
            s = _add_multiples(s, simd.load(table, (row, f)), w)
            if vectors > 1:
                t = _add_multiples(t, simd.load(table, (row, g)), w)
            if vectors > 2:
                u = _add_multiples(u, simd.load(table, (row, e)), w)
        _store_four(out, group, f, s)
        if vectors > 1:
            _store_four(out, group, g, t)
        if vectors > 2:
            _store_four(out, group, e, u)


@inline
def add_product(
    transposed: Any, table: Any, sources: Any, width: int, targets: Any, out: Any
) -> None:
    """``out[targets] += transposed.T @ table[sources]``, in strips that stay in the first cache."""
    f, lanes = 0, simd.lanes(table)
    if width <= lanes:
        _add_strip(transposed, table, sources, 0, 1, targets, out)
        return
    while f < width:
        left = (width - f + lanes - 1) // lanes
        if left == 3 or left > 4:  # Never leave one vector: its four sums would wait on each other.
            _add_strip(transposed, table, sources, f, 3, targets, out)
            f += 3 * lanes
        else:
            _add_strip(transposed, table, sources, f, 2, targets, out)
            f += 2 * lanes
