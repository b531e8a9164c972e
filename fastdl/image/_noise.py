"""Estimating the level of white noise in an image."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl.image import _layout as layout
from fastdl.image._dct import overcomplete_dct

_SIDE = 8
_MAX_PATCHES = 12_000
# Of the patches, the smoothest tenth is measured, but enough of them for a steady estimate.
_SHARE = 0.1
_LEAST_PATCHES = 300


def estimate_sigma(image: ArrayLike, *, channel_axis: int | None = None) -> Any:
    """The standard deviation of white noise in an image, in the image's own units.

    It is measured at high frequencies, in the patches that have the least at low frequencies. White
    noise is independent between the two, so that choice avoids texture without avoiding noise.

    Parameters
    ----------
    image : array-like, 2-D, or 3-D with `channel_axis`
    channel_axis : int, optional

    Returns
    -------
    float, or with `channel_axis` an array with one entry a channel

    Examples
    --------
    >>> ramp = np.add.outer(np.arange(100), np.arange(100))
    >>> round(estimate_sigma(ramp + np.random.default_rng(0).normal(0, 5, ramp.shape)))
    5
    """
    sigmas = channel_sigmas(layout.channels_last(layout.finite_image(image), channel_axis))
    return float(sigmas[0]) if channel_axis is None else sigmas


def channel_sigmas(pixels: Any) -> Any:
    size = min(_SIDE, pixels.shape[0]), min(_SIDE, pixels.shape[1])
    starts = layout.grid(pixels.shape, size, 1)
    corners = layout.random_corners(starts, _MAX_PATCHES, np.random.default_rng(0))
    planes = (pixels[..., c : c + 1] for c in range(pixels.shape[2]))
    return np.array([_sigma(layout.patches_at(plane, corners, size)[..., 0]) for plane in planes])


def _sigma(patches: Any) -> float:
    count, height, width = patches.shape
    rows = patches.reshape(count, -1).astype(np.float64)
    lows, highs = rows.min(axis=1), rows.max(axis=1)
    if np.mean(lows == highs) > 0.5:  # A drawing. Fewer constant patches would be a border.
        return 0.0
    # Clipping cuts the noise short.
    usable = (lows < highs) & (lows > lows.min()) & (highs < highs.max())
    rows = rows[usable if usable.sum() >= _LEAST_PATCHES else lows < highs]
    peak = max(highs.max(), -lows.min())
    squares = np.square((rows / peak) @ overcomplete_dct((height, width), height * width).T)
    frequencies = np.add.outer(np.arange(height) / height, np.arange(width) / width).ravel()
    low, high = np.split(np.argsort(frequencies, kind="stable")[1:], [(height * width - 1) // 2])
    order = np.argsort(squares[:, low].sum(axis=1), kind="stable")
    smoothest = squares[order[: max(int(_SHARE * len(rows)), _LEAST_PATCHES)]]
    return float(peak * np.sqrt(np.median(smoothest[:, high].mean(axis=0))))
