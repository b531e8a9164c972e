"""Continuing edges and texture into gaps, by making each window a sum of few plane waves.

Unlike a product of cosines, a plane wave has one direction, so a slanted edge needs few of them.
Each pass takes from the missing pixels what is faint in the spectra of the windows around them.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from fastdl.image._dct import cosines
from fastdl.image._layout import Size

# Pass by pass, the power below which a wave is faint, beside the geometric mean of the window's
# variance and the image's mean squared slope; and then the momentum. Narrow gaps settle sooner.
_WIDE, _NARROW = (np.geomspace(2, 0.002, 18), 0.65), (np.geomspace(0.25, 0.002, 12), 0.5)
# Passes above this share move only wide gaps. In narrow ones they would print a regular mask's own
# pattern on the image, too strongly for later passes to take it for faint.
_COARSE = 0.25
_RELAXATION = 2.0
# The power of a sine arch that tapers a window. The way back makes it up to a square.
_TAPER = 1.2
# Multiples of these spread the grid's offsets evenly over the plane.
_SHIFTS = 0.7548776662, 0.5698402910


def deep_pixels(observed: Any) -> Any:
    """The missing pixels of planes that have no observed one among the eight around them."""
    return ~_grown(observed)


def _grown(flags: Any) -> Any:
    flags = flags.copy()
    for rows in (flags, flags.swapaxes(-1, -2)):
        rows[..., 1:] |= rows[..., :-1]
        rows[..., :-1] |= rows[..., 1:]
    return flags


class Waves:
    """Windows whose `size` is twice a patch's, a patch apart, for `wide` gaps or narrow ones."""

    def __init__(self, patch: Size, n_channels: int, wide: bool, n_jobs: int | None) -> None:
        self._strides, self._n_jobs = patch, n_jobs
        self._shares, self._momentum = _WIDE if wide else _NARROW
        self.size = 2 * patch[0], 2 * patch[1]
        self._transform = _transform(*self.size, n_channels)

    def fill(self, planes: Any, missing: Any) -> None:
        """Improve `planes` where `missing` is 1, apart from a margin of a window all round.

        Both are float32 (channels, rows, columns).
        """
        from fastdl.cpu.spectra import Canvas, shrink  # Numba is slow to import.

        colours = self._transform.colours
        mixed = np.einsum("cd,dij->cij", colours, planes, order="C")
        canvas = Canvas(mixed, missing, np.zeros_like(planes))
        slopes = (np.diff(planes, axis=axis).ravel() for axis in (1, 2))
        slope = math.sqrt(sum(np.einsum("i,i", each, each) for each in slopes) / planes.size)
        scale = slope / math.sqrt(len(planes) * math.prod(self._strides))
        if self._shares[0] > _COARSE:
            wide = canvas._replace(missing=_grown(deep_pixels(missing == 0)).astype(np.float32))
        for turn, share in enumerate(self._shares):
            tops, lefts = (
                np.arange(int(turn * shift % 1 * side), length - 2 * side + 1, side)
                for shift, side, length in zip(
                    _SHIFTS, self._strides, planes.shape[1:], strict=True
                )
            )
            moving, level = wide if share > _COARSE else canvas, scale * share
            shrink(moving, (tops, lefts), self._transform, level, self._momentum, self._n_jobs)
        np.einsum("cd,cij->dij", colours, mixed, out=planes)


@lru_cache(maxsize=4)
def _transform(height: int, width: int, n_channels: int) -> Any:
    from fastdl.cpu.spectra import COLUMNS, ROWS, Transform

    def padded(table: Any, *multiples: int) -> Any:
        out = np.zeros([-(-n // m) * m for n, m in zip(table.shape, multiples, strict=True)], "f4")
        out[tuple(map(slice, table.shape))] = table
        return out

    (tall, down, up), (wide, across, back) = _axis(height), _axis(width)
    return Transform(
        height,
        width,
        # Grey and opponent colours, of which most edges need only the first.
        padded(cosines(n_channels, n_channels), 1, 1),
        padded(np.outer(tall, wide), ROWS, COLUMNS),
        padded(down, ROWS, ROWS),
        padded(across.T, COLUMNS, COLUMNS),
        padded(back, COLUMNS, COLUMNS),
        padded(up.T * _RELAXATION, ROWS, ROWS),
        padded(np.array([0, 0] + [1, -1] * (width // 2 - 1)), COLUMNS),
    )


def _axis(length: int) -> tuple[Any, Any, Any]:
    """Along one side of a window: the weights of its mean, and the waves there and back."""
    places = np.arange(length)
    arch = np.sin(np.pi * (places + 0.5) / length)
    frequencies = np.where(places == 1, 0.5, places // 2 / length)
    # Those between 0 and ½ stand for their negatives as well.
    counts = np.where(places > 1, 2, 1)
    angles = 2 * np.pi * np.outer(frequencies, places + 0.5)
    waves = np.where(places[:, None] % 2, np.sin(angles), np.cos(angles)) / length**0.5
    weights, back = arch ** (2 * _TAPER), counts[:, None] * waves * arch ** (2 - _TAPER)
    return weights / weights.sum(), waves * arch**_TAPER, back
