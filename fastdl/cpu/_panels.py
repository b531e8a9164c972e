"""Products of a few rows with every atom, from a dictionary that is laid out for them once.

BLAS would copy the dictionary into such a layout for each block of rows, which for a few rows takes
longer than the product. A panel is a run of atoms, transposed: ``panels[p, f, j]`` is feature f of
atom ``p · width + j``, and zero past the last atom.
"""

from typing import Any

import numpy as np

from fastdl.cpu._aligned import allocate
from fastdl.cpu._jit import helper, inline
from fastdl.cpu._simd import VECTOR_BYTES, lanes, load_wide, splat_wide, store, transpose, zeros
from fastdl.cpu._simd_search import like

# The sums of six rows with a panel stay in registers, of which AVX has 16 and the others 32.
ROWS = 6
_REGISTERS = 2 if VECTOR_BYTES == 32 else 4
NO_PANELS: dict[Any, Any] = {np.dtype(kind): np.empty((0, 0, 0), kind) for kind in ("f4", "f8")}


@inline
def place(atoms: Any, first: int, panel: Any, j: int) -> None:
    """Put a vector's worth of atoms, from `first` on, in a panel from column j on."""
    n, side = len(panel), lanes(atoms)
    for f in range(0, n, side):
        if first + side <= len(atoms) and f + side <= n:
            transpose(atoms, (first, f), panel, (f, j))
        else:
            for i in range(f, min(f + side, n)):
                store(panel, (i, j), zeros(atoms))
                for lane in range(min(side, len(atoms) - first)):
                    panel[i, j + lane] = atoms[first + lane, i]


@inline
def lay_out(atoms: Any, panels: Any) -> None:
    """Fill the panels from the first atoms."""
    for p in range(len(panels)):
        for j in range(0, panels.shape[2], lanes(atoms)):
            place(atoms, p * panels.shape[2] + j, panels[p], j)


@inline
def panel_shape(atoms: Any, h: int, n: int) -> tuple[int, int, int]:
    """That of the panels for h atoms of n features, in the dtype of `atoms`."""
    width = _REGISTERS * lanes(atoms)
    return -(-h // width), n, width


@inline
def block_rows(h: int, n: int) -> int:
    """How many rows to multiply at once: few spare the cache, and many repay reading the panels."""
    return ROWS * (4 if h * n <= 2**15 else max(min(2**16 // h, 8), 2))


@helper
def panels_of(atoms: Any) -> Any:
    panels = allocate(panel_shape(atoms, *atoms.shape), atoms.dtype)
    lay_out(atoms, panels)
    return panels


@inline
def _multiply_groups(rows: Any, count: int, panel: Any, j: int, registers: int, out: Any) -> None:
    """The columns of a product from j on that fill so many `registers`, which is a constant."""
    zero, last = splat_wide(like(out, 0), registers), count - 1
    for r in range(0, count, ROWS):
        # A short group repeats its last row.
        at = np.uintp(r), np.uintp(r + 1), np.uintp(r + 2)
        on = np.uintp(min(r + 3, last)), np.uintp(min(r + 4, last)), np.uintp(min(r + 5, last))
        a = b = c = d = e = g = zero
        for f in range(len(panel)):
            column = load_wide(panel, (f, j), registers)
            a += splat_wide(rows[at[0], f], registers) * column
            b += splat_wide(rows[at[1], f], registers) * column
            c += splat_wide(rows[at[2], f], registers) * column
            d += splat_wide(rows[on[0], f], registers) * column
            e += splat_wide(rows[on[1], f], registers) * column
            g += splat_wide(rows[on[2], f], registers) * column
        store(out, (at[0], j), a)
        store(out, (at[1], j), b)
        store(out, (at[2], j), c)
        store(out, (on[0], j), d)
        store(out, (on[1], j), e)
        store(out, (on[2], j), g)


@inline
def multiply(rows: Any, count: int, panels: Any, h: int, out: Any) -> None:
    """``out[:count] = rows[:count] @ atoms[:h].T``, padded. Sums run in the features' order."""
    grouped, width = count - count % ROWS if count % ROWS < 3 else count, panels.shape[2]
    for p in range(len(panels)):
        panel, part, left = panels[p], out[:, p * width :], h - p * width
        if 2 * left > width:
            _multiply_groups(rows, grouped, panel, 0, _REGISTERS, part)
        else:
            for j in range(0, width, lanes(out)):
                if j < left:
                    _multiply_groups(rows, grouped, panel, j, 1, part)
                else:
                    for r in range(grouped):
                        store(part, (r, j), zeros(out))
        if grouped < count:  # A sum waits for its last term, so two rows are as quick as one.
            one, other = np.uintp(grouped), np.uintp(count - 1)
            a = b = splat_wide(like(out, 0), _REGISTERS)
            for f in range(len(panel)):
                column = load_wide(panel, (f, 0), _REGISTERS)
                a += splat_wide(rows[one, f], _REGISTERS) * column
                b += splat_wide(rows[other, f], _REGISTERS) * column
            store(part, (one, 0), a)
            store(part, (other, 0), b)
