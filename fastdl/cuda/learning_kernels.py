"""Residuals of coded samples, and their sums over the samples that use each atom.

The sums are gathered atom by atom. Atomic additions would make a fit differ from run to run.
"""

from typing import Any

from fastdl.cuda._jit import WARP, kernel
from fastdl.cuda._warps import lane_index, warp_count, warp_index, warp_sum


@kernel(
    "real[:, :], bool[:, :], int64[:], int32[:], real[:], real[:, :], real, int64[:], real[:, :], "
    "real[:]"
)
def residuals(
    samples: Any,
    mask: Any,
    indptr: Any,
    indices: Any,
    values: Any,
    atoms: Any,
    scale: Any,
    rows: Any,
    out: Any,
    errors: Any,
) -> None:
    """``out = (mask ∘ (scale · samples − codes @ atoms))[rows]``, a warp for each row.

    mask: as `samples`, or with no columns. errors: the rows' squared norms, or empty.
    """
    zero = samples.dtype.type(0)
    for place in range(warp_index(), len(rows), warp_count()):
        i, squares = rows[place], zero
        code, weights = indices[indptr[i] : indptr[i + 1]], values[indptr[i] : indptr[i + 1]]
        for f in range(lane_index(), samples.shape[1], WARP):
            left = zero
            if not mask.size or mask[i, f]:
                left = scale * samples[i, f] if scale != zero else zero
                entry = 0
                while entry < len(code):
                    left -= weights[entry] * atoms[code[entry], f]
                    entry += 1
            out[place, f] = left
            squares += left * left
        if len(errors):
            squares = warp_sum(squares)
            if lane_index() == 0:
                errors[place] = squares


@kernel("int64[:], int64[:], real[:], real[:, :], real[:, :, :]")
def sum_by_atom(starts: Any, users: Any, weights: Any, rows: Any, out: Any) -> None:
    """``Xᵀ rows`` for X in CSC form, with ``|X|ᵀ 1`` and ``(X ∘ X)ᵀ 1`` as two more columns.

    out: (parts, h, n + 2). A warp takes 32 features of one part of an atom's users.
    """
    (parts, h, _), n, zero = out.shape, rows.shape[1], rows.dtype.type(0)
    tiles = (n + WARP - 1) // WARP
    for task in range(warp_index(), parts * h * tiles, warp_count()):
        part, atom, f = task // (h * tiles), task // tiles % h, task % tiles * WARP + lane_index()
        if f >= n:
            continue
        start, usage = starts[atom], starts[atom + 1] - starts[atom]
        total = magnitude = energy = zero
        entry, stop = start + usage * part // parts, start + usage * (part + 1) // parts
        while entry < stop:
            weight = weights[entry]
            total += weight * rows[users[entry], f]
            magnitude += abs(weight)
            energy += weight * weight
            entry += 1
        out[part, atom, f] = total
        if f == 0:
            out[part, atom, n], out[part, atom, n + 1] = magnitude, energy
