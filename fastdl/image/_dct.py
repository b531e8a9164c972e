"""The overcomplete discrete cosine dictionary."""

import math
from typing import Any

import numpy as np

from fastdl import _validation as check
from fastdl.image._layout import PatchSize, patch_sides


def overcomplete_dct(patch_size: PatchSize = 8, n_atoms: int = 256, *, n_channels: int = 1) -> Any:
    """Products of cosines down and across a patch, at finer steps of frequency than a basis has.

    Parameters
    ----------
    patch_size : int or (int, int)
        Height and width.
    n_atoms : int
        Any number. As many as a patch has values gives the orthonormal DCT-II, fewer gives its
        lowest frequencies, and more gives a dictionary that spans every patch.
    n_channels : int
        Colour atoms vary across the channels as a DCT basis does: grey, and opponent colours. The
        atoms beyond a basis are all grey, where photographs have their detail.

    Returns
    -------
    ndarray, (n_atoms, height · width · n_channels)
        Atoms of unit norm, flattened as `extract_patches` does. The first is constant, and the
        others have zero mean. A patch of one pixel has no frequencies, so its atoms repeat.

    Examples
    --------
    >>> overcomplete_dct(8, 256).shape
    (256, 64)
    >>> overcomplete_dct(2, 4).round(6)
    array([[ 0.5,  0.5,  0.5,  0.5],
           [ 0.5, -0.5,  0.5, -0.5],
           [ 0.5,  0.5, -0.5, -0.5],
           [ 0.5, -0.5, -0.5,  0.5]])
    """
    height, width = patch_sides(patch_size)
    n_atoms, n_channels = check.integer(n_atoms, "n_atoms"), check.integer(n_channels, "n_channels")
    area = height * width
    n_grey = max(n_atoms - (n_channels - 1) * area, min(area, -(-n_atoms // n_channels)))
    counts = np.diff(np.linspace(0, n_atoms - n_grey, n_channels).round().astype(int))
    blocks = [
        np.kron(_plane_waves(height, width, count), colour)
        for count, colour in zip([n_grey, *counts], cosines(n_channels, n_channels), strict=True)
    ]
    return np.concatenate(blocks)


def _plane_waves(height: int, width: int, count: int) -> Any:
    """The `count` lowest frequencies of the coarsest grid that has so many, in reading order."""
    excess = max(count / (height * width), 1)
    down = 1 if height == 1 else math.ceil(height * excess ** (1 if width == 1 else 0.5))
    across = max(width, -(-count // down))
    row, column = np.divmod(np.arange(down * across), across)
    kept = np.sort(np.argsort(np.hypot(row / down, column / across), kind="stable")[:count])
    waves = cosines(height, down)[row[kept], :, None] * cosines(width, across)[column[kept], None]
    return waves.reshape(count, height * width)


def cosines(length: int, count: int) -> Any:
    """`count` unit rows of `length` samples, evenly spaced in frequency."""
    waves = np.cos(np.outer(np.arange(count) * np.pi / count, np.arange(length) + 0.5))
    if length > 1:
        waves[1:] -= waves[1:].mean(axis=1, keepdims=True)
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)
