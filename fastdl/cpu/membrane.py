"""The first guess at missing pixels: a membrane stretched between the observed ones."""

from typing import Any

import numpy as np

from fastdl.cpu._jit import helper

_STEPS = 2
# This share of each difference between neighbours flows to either side, and none over the edge.
_FLOW = np.float32(1 / 3)


def fill_smoothly(plane: Any, missing: Any) -> None:
    """Replace a float32 plane's missing pixels, which are zero: first at half the size."""
    if not missing.any():
        return
    height, width = plane.shape
    shape = (height + 1) // 2, (width + 1) // 2
    coarse, empty = np.empty(shape, np.float32), np.empty(shape, bool)
    _coarsen(plane, missing, coarse, empty)
    fill_smoothly(coarse, empty)
    _refine(plane, missing, coarse, np.zeros((_STEPS + 1, width + 1), np.float32))


@helper
def _coarsen(plane: Any, missing: Any, coarse: Any, empty: Any) -> None:
    """The mean of what is observed in each two by two pixels, and whether nothing is."""
    height, width = plane.shape
    for i in range(len(coarse)):
        # A last odd row or column counts twice, which leaves its mean as it is.
        top, bottom = np.uintp(2 * i), np.uintp(min(2 * i + 1, height - 1))
        for j in range(coarse.shape[1]):
            left, right = np.uintp(2 * j), np.uintp(min(2 * j + 1, width - 1))
            upper = plane[top, left] + plane[top, right]
            count = 4 - missing[top, left] - missing[top, right]
            count = count - missing[bottom, left] - missing[bottom, right]
            total = upper + plane[bottom, left] + plane[bottom, right]
            coarse[i, j], empty[i, j] = total / np.float32(max(count, 1)), count == 0


@helper
def _refine(plane: Any, missing: Any, coarse: Any, flows: Any) -> None:
    """Start the missing pixels from `coarse`, and relax. flows: (steps + 1, width + 1) zeros."""
    (height, width), across = plane.shape, flows[-1]
    for i in range(height):
        for j in range(width):
            plane[i, j] += coarse[np.uintp(i >> 1), np.uintp(j >> 1)] * np.float32(missing[i, j])
    for step in range(len(flows) - 1):
        for i in range(height):
            row, below, free = plane[i], plane[min(i + 1, height - 1)], missing[i]
            for j in range(width):
                down = (below[j] - row[j]) * _FLOW
                row[j] += (down - flows[step, j]) * np.float32(free[j])
                flows[step, j] = down
            for j in range(width - 1):
                across[j + 1] = (row[j + 1] - row[j]) * _FLOW
            for j in range(width):
                row[j] += (across[j + 1] - across[j]) * np.float32(free[j])
