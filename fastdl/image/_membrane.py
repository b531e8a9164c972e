"""The first guess at missing pixels: a membrane stretched between the observed ones."""

from typing import Any

import numpy as np

_STEPS = 2


def fill_smoothly(plane: Any, observed: Any) -> None:
    """Replace a plane's missing pixels, which are zero: first at half the size."""
    if observed.all():
        return
    quarters = [np.s_[i::2, j::2] for i in (0, 1) for j in (0, 1)]
    coarse, counts = np.zeros_like(plane[::2, ::2]), np.zeros(plane[::2, ::2].shape, np.uint8)
    overlaps = [tuple(map(slice, plane[quarter].shape)) for quarter in quarters]
    for quarter, overlap in zip(quarters, overlaps, strict=True):
        coarse[overlap] += plane[quarter]
        counts[overlap] += observed[quarter]
    coarse /= np.maximum(counts, 1)
    fill_smoothly(coarse, counts > 0)
    missing = ~observed
    for quarter, overlap in zip(quarters, overlaps, strict=True):
        plane[quarter] += coarse[overlap] * missing[quarter]
    for _ in range(_STEPS):
        for rows, free in ((plane, missing), (plane.T, missing.T)):
            # A third of each difference flows to either side, and none over the edge.
            flow = rows[1:] - rows[:-1]
            flow /= 3
            rows[:-1] += flow * free[:-1]
            rows[1:] -= flow * free[1:]
