"""Products of a few rows with every atom, from a dictionary that is laid out for them once.

BLAS would copy the dictionary into such a layout for each block of rows, which for a few rows takes
longer than the product. A panel is a run of atoms, transposed: ``panels[p, f, j]`` is feature f of
atom ``p · width + j``, and zero past the last atom.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import intrinsic

from fastdl.cpu._aligned import allocate
from fastdl.cpu._jit import helper, inline
from fastdl.cpu._simd import VECTOR_BYTES, Vector, lanes, load_first, load_wide, splat_wide, store
from fastdl.cpu._simd_search import like

# The sums of six rows with a panel stay in registers, of which AVX has 16 and the others 32.
ROWS = 6
_REGISTERS = 2 if VECTOR_BYTES == 32 else 4


@intrinsic
def _square(typing: Any, array: Any) -> Any:
    """A tuple of as many zero vectors as each has lanes."""
    vector = Vector(array.dtype)
    kind = types.UniTuple(vector, vector.lanes)
    return kind(array), lambda context, *_: context.get_constant_null(kind)


@intrinsic
def _transposed(typing: Any, square: Any) -> Any:
    """The columns of a `_square`, by interleaving its halves once for each bit of an index."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, count = cgutils.unpack_tuple(builder, args[0]), len(square)
        turns = [lane + side for lane in range(count) for side in (0, count)]
        masks = [*map(ir.VectorType(ir.IntType(32), count), (turns[:count], turns[count:]))]
        for _ in range(count.bit_length() - 1):
            pairs = zip(rows[: count // 2], rows[count // 2 :], strict=True)
            rows = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        return context.make_tuple(builder, square, rows)

    return square(square), generate


@inline
def lay_out(atoms: Any, panels: Any) -> None:
    """Fill the panels. The atoms may be wider than a panel is long."""
    (count, n, width), side, square = panels.shape, lanes(atoms), _square(atoms)
    for p in range(count):
        for j in range(0, width, side):
            first = p * width + j
            for f in range(0, n, side):
                for i in range(side):
                    entries = n - f if first + i < len(atoms) else 0
                    square = tuple_setitem(square, i, load_first(atoms, (first + i, f), entries))
                square = _transposed(square)
                for i in range(side):
                    if f + i < n:
                        store(panels, (p, f + i, j), square[i])


@inline
def panel_shape(atoms: Any, h: int, n: int) -> tuple[int, int, int]:
    """That of the panels for h atoms of n features, in the dtype of `atoms`."""
    width = _REGISTERS * lanes(atoms)
    return -(-h // width), n, width


@helper
def panels_of(atoms: Any) -> Any:
    panels = allocate(panel_shape(atoms, *atoms.shape), atoms.dtype)
    lay_out(atoms, panels)
    return panels


@inline
def multiply(rows: Any, count: int, panels: Any, out: Any) -> None:
    """``out[:count] = rows[:count] @ atoms.T``. Each entry is summed in the features' order."""
    zero, last = splat_wide(like(out, 0), _REGISTERS), count - 1
    for p in range(len(panels)):
        start = p * panels.shape[2]
        for r in range(0, last, ROWS):
            # A short group repeats its last row.
            at = np.uintp(r), np.uintp(r + 1), np.uintp(min(r + 2, last))
            on = np.uintp(min(r + 3, last)), np.uintp(min(r + 4, last)), np.uintp(min(r + 5, last))
            a = b = c = d = e = g = zero
            for f in range(panels.shape[1]):
                column = load_wide(panels, (p, f, 0), _REGISTERS)
                a += splat_wide(rows[at[0], f], _REGISTERS) * column
                b += splat_wide(rows[at[1], f], _REGISTERS) * column
                c += splat_wide(rows[at[2], f], _REGISTERS) * column
                d += splat_wide(rows[on[0], f], _REGISTERS) * column
                e += splat_wide(rows[on[1], f], _REGISTERS) * column
                g += splat_wide(rows[on[2], f], _REGISTERS) * column
            store(out, (at[0], start), a)
            store(out, (at[1], start), b)
            store(out, (at[2], start), c)
            store(out, (on[0], start), d)
            store(out, (on[1], start), e)
            store(out, (on[2], start), g)
        if count % ROWS == 1:
            a = zero
            for f in range(panels.shape[1]):
                column = load_wide(panels, (p, f, 0), _REGISTERS)
                a += splat_wide(rows[np.uintp(last), f], _REGISTERS) * column
            store(out, (last, start), a)
