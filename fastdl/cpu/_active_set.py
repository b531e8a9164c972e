"""The atoms that one sample uses, with a factor of their Gram matrix that can grow and shrink.

The factor R holds an orthonormal basis of the k atoms' span, each basis vector a row of weights on
the atoms, so that ``RᵀR`` is the inverse Gram matrix. R and Rᵀ are both kept: every solve is then
two sums of rows, which vectorise where triangular solves would not.

- ``support``: (capacity,) the atoms.
- ``table``: (N_ROWS, width) a column for each atom, and the rows named below.
- ``factor``: (2, capacity, width) R and Rᵀ. Past column k they are zero to the end of the vector.
"""

import math
from typing import Any

import numpy as np

from fastdl.cpu._jit import inline
from fastdl.cpu._simd import lanes, load, splat, store, total, zeros
from fastdl.cpu._simd_search import like

# Numba would compile a function again for each plain constant that is passed to it.
_row: Any = np.intp
# Rows that stay with their atom.
WEIGHT = _row(0)  # Zero past column k, like the factor.
SIGN = _row(1)  # The sign that the weight must keep.
PENALTY = _row(2)  # The magnitude of the atom's correlation at the optimum.
GAIN = _row(3)  # What gives the atom unit norm under the mask.
KNOT = _row(4)  # LARS only: the weight at the path's last knot.
CROSS = _row(5)  # The inner product with the atom that is entering.
# Scratch rows.
SOLUTION = _row(6)
GAP = _row(7)
WORK = _row(8)
N_ROWS = 9


@inline
def _sum_rows(table: Any, out: int, weights: Any, matrix: Any, k: int) -> Any:
    """``table[out] = weights[:k] @ matrix[:k, :k]``. Returns its squared norm."""
    squares = zeros(table)
    for start in range(0, k, lanes(table)):
        even = odd = zeros(table)
        for pair in range(k >> 1):
            even += splat(weights[2 * pair]) * load(matrix, (2 * pair, start))
            odd += splat(weights[2 * pair + 1]) * load(matrix, (2 * pair + 1, start))
        if k & 1:
            even += splat(weights[k - 1]) * load(matrix, (k - 1, start))
        even += odd
        store(table, (out, start), even)
        squares += even * even
    return total(squares)


@inline
def solve(table: Any, factor: Any, k: int, given: int, out: int) -> tuple[float, float]:
    """``table[out] = Gram⁻¹ table[given]``. Returns ``given · out`` and ``‖out‖²``."""
    projected = _sum_rows(table, WORK, table[given], factor[1], k)
    return projected, _sum_rows(table, out, table[WORK], factor[0], k)


@inline
def move(table: Any, k: int, step: float) -> None:
    """``WEIGHT −= step · SOLUTION``."""
    length = splat(like(table, step))
    for start in range(0, k, lanes(table)):
        moved = load(table, (WEIGHT, start)) - length * load(table, (SOLUTION, start))
        store(table, (WEIGHT, start), moved)


@inline
def first_to_vanish(table: Any, k: int, step: float) -> tuple[int, float]:
    """The column whose sign `move` would break first, or −1, and the step that reaches it."""
    column = -1
    for i in range(k):
        if table[SIGN, i] * (table[WEIGHT, i] - step * table[SOLUTION, i]) < 0:
            column = i
            if table[SIGN, i] * table[WEIGHT, i] <= 0:
                return column, like(table, 0)
            step = table[WEIGHT, i] / table[SOLUTION, i]
    return column, step


@inline
def weight_norm(table: Any, k: int) -> float:
    """``‖WEIGHT‖``."""
    squares = zeros(table)
    for start in range(0, k, lanes(table)):
        weights = load(table, (WEIGHT, start))
        squares += weights * weights
    return math.sqrt(total(squares))


@inline
def append(table: Any, factor: Any, k: int, distance: float) -> None:
    """Extend the factor by the atom just solved for, at squared `distance` from the span."""
    if k % lanes(table) == 0:
        store(table, (WEIGHT, k), zeros(table))
        store(table, (SOLUTION, k), zeros(table))
        for i in range(k):
            store(factor, (0, i, k), zeros(table))
            store(factor, (1, i, k), zeros(table))
    inverse = like(table, 1) / math.sqrt(like(table, distance))
    for start in range(0, k + 1, lanes(table)):
        store(factor, (0, k, start), splat(-inverse) * load(table, (SOLUTION, start)))
        store(factor, (1, k, start), zeros(table))
    for i in range(k):
        factor[1, i, k] = -inverse * table[SOLUTION, i]
    factor[0, k, k] = factor[1, k, k] = inverse


@inline
def remove(support: Any, table: Any, factor: Any, k: int, column: int) -> None:
    """Take out one of k atoms, and put the last in its place.

    A Householder reflection of the basis leaves the atom in the last basis vector alone.
    """
    last = k - 1
    squares = zeros(table)
    for start in range(0, k, lanes(table)):
        part = load(factor, (1, column, start))
        store(table, (WORK, start), part)
        squares += part * part
    norm, corner = math.sqrt(total(squares)), factor[1, column, last]
    table[WORK, last] = corner + math.copysign(norm, corner)
    _sum_rows(table, SOLUTION, table[WORK], factor[0], k)
    scale = splat(like(table, 1) / (norm * (norm + abs(corner))))
    for start in range(0, k, lanes(table)):
        across, down = scale * load(table, (SOLUTION, start)), scale * load(table, (WORK, start))
        for i in range(k):
            row = load(factor, (0, i, start)) - splat(table[WORK, i]) * across
            store(factor, (0, i, start), row)
            row = load(factor, (1, i, start)) - splat(table[SOLUTION, i]) * down
            store(factor, (1, i, start), row)
        store(factor, (1, column, start), load(factor, (1, last, start)))
    for i in range(last):
        factor[0, i, column] = factor[0, i, last]
        factor[0, i, last] = factor[1, i, last] = 0
    for name in range(SOLUTION):
        table[name, column] = table[name, last]
    table[WEIGHT, last] = 0
    support[column] = support[last]
