"""The atoms that one sample uses, with a factor of their Gram matrix that can grow and shrink.

A warp owns a ``table`` with a column for each active atom. Under its named rows lies the factor R,
whose rows are an orthonormal basis of the atoms' span, as weights on the atoms. So ``RᵀR`` is the
inverse Gram matrix, and a solve is two products with a lane for each entry, where a triangular
solve would be serial. The table's width is odd, so R is read either way without bank conflicts.

Every lane computes every scalar for itself from the same entries, so all take the same branches.
A function that writes does so between two barriers, and any lane may then read any entry.
The loops of every step are ``while`` loops, for the reason given in `_warps`.
"""

import math
from typing import Any

from fastdl.cuda._jit import WARP, device
from fastdl.cuda._runtime import cuda
from fastdl.cuda._warps import lane_index

WEIGHT = 0
SIGN = 1  # The sign that the weight must keep.
PENALTY = 2  # The magnitude of the atom's correlation at the optimum.
GAIN = 3  # What gives the atom unit norm under the mask.
KNOT = 4  # LARS only: the weight at the path's last knot.
CROSS = 5  # The inner product with the atom that is entering.
SOLUTION, GAP, WORK = 6, 7, 8  # Scratch.
FACTOR = 9  # The first row of R.


def table_shape(capacity: int) -> tuple[int, int]:
    return FACTOR + capacity, capacity | 1


@device
def squared_norm(table: Any, row: int, k: int) -> Any:
    total, i = table.dtype.type(0), 0
    while i < k:
        total += table[row, i] * table[row, i]
        i += 1
    return total


@device
def _combine_basis(table: Any, k: int, column: int) -> Any:
    """One entry of ``WORK @ R``."""
    total, i = table.dtype.type(0), 0
    while i < k:
        total += table[WORK, i] * table[FACTOR + i, column]
        i += 1
    return total


@device
def solve(table: Any, k: int, given: int, out: int) -> Any:
    """``table[out] = Gram⁻¹ table[given]``. Returns ``given · out``."""
    cuda.syncwarp()
    row = lane_index()
    while row < k:
        total, i = table.dtype.type(0), 0
        while i < k:
            total += table[FACTOR + row, i] * table[given, i]
            i += 1
        table[WORK, row] = total
        row += WARP
    cuda.syncwarp()
    column = lane_index()
    while column < k:
        table[out, column] = _combine_basis(table, k, column)
        column += WARP
    cuda.syncwarp()
    return squared_norm(table, WORK, k)


@device
def move(table: Any, k: int, step: Any) -> None:
    """``WEIGHT −= step · SOLUTION``."""
    cuda.syncwarp()
    i = lane_index()
    while i < k:
        table[WEIGHT, i] -= step * table[SOLUTION, i]
        i += WARP
    cuda.syncwarp()


@device
def first_to_vanish(table: Any, k: int, step: Any) -> tuple[int, Any]:
    """The column whose sign `move` would break first, or −1, and the step that reaches it."""
    column, zero = -1, table.dtype.type(0)
    i = 0
    while i < k:
        if table[SIGN, i] * (table[WEIGHT, i] - step * table[SOLUTION, i]) < zero:
            column = i
            if table[SIGN, i] * table[WEIGHT, i] <= zero:
                return column, zero
            step = table[WEIGHT, i] / table[SOLUTION, i]
        i += 1
    return column, step


@device
def extend_factor(table: Any, k: int, distance: Any) -> None:
    """Add the atom just solved for, at squared `distance` from the span. It has no barriers."""
    real = table.dtype.type
    inverse = real(1) / real(math.sqrt(distance))
    i = lane_index()
    while i < k:
        table[FACTOR + k, i], table[FACTOR + i, k] = -inverse * table[SOLUTION, i], real(0)
        i += WARP
    if lane_index() == 0:
        table[FACTOR + k, k] = inverse


@device
def remove(support: Any, table: Any, k: int, column: int) -> None:
    """Take out one of k atoms, and put the last in its place.

    A Householder reflection of the basis leaves the atom in the last basis vector alone.
    """
    real, last = table.dtype.type, k - 1
    squares = real(0)
    for i in range(k):
        squares += table[FACTOR + i, column] * table[FACTOR + i, column]
    norm, corner = real(math.sqrt(squares)), table[FACTOR + last, column]
    cuda.syncwarp()
    for i in range(lane_index(), last, WARP):
        table[WORK, i] = table[FACTOR + i, column]
    if lane_index() == 0:
        table[WORK, last] = corner + real(math.copysign(norm, corner))
    cuda.syncwarp()
    for other in range(lane_index(), k, WARP):
        across = _combine_basis(table, k, other) / (norm * (norm + abs(corner)))
        for i in range(last):
            table[FACTOR + i, other] -= table[WORK, i] * across
    cuda.syncwarp()
    for row in range(lane_index(), FACTOR + last, WARP):
        table[row, column] = table[row, last]
    if lane_index() == 0:
        support[column] = support[last]
    cuda.syncwarp()


@device
def copy_over(support: Any, table: Any, to_support: Any, to_table: Any) -> None:
    """Copy a full table into the corner of a larger one."""
    cuda.syncwarp()
    for i in range(lane_index(), len(support), WARP):
        to_support[i] = support[i]
        for row in range(len(table)):
            to_table[row, i] = table[row, i]
    cuda.syncwarp()
