"""Filling in missing pixels, by approximating the patches around them again and again.

Coding only the observed pixels of a patch leaves its missing ones free to swing. Here a guess
stands in for them, and each pass improves it with longer codes, on a grid that has shifted.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl.image import _layout as layout
from fastdl.image._atoms import Model
from fastdl.image._layout import PatchSize, Size
from fastdl.image._overlap import Approximator, as_planes, progress, tiles

# The atoms in a code, pass by pass, for a patch of 64 values. The dictionary is learned between.
_FIRST_LENGTHS = np.geomspace(2, 10, 9)
_SECOND_LENGTHS = np.geomspace(2, 14, 18)
_LEARNING_LENGTH = 6
# The squared residuals at which codes end, beside the mean squared norm of a centred patch.
_CODING_ERROR = 0.0025
_LEARNING_ERROR = 0.01
# A patch is mostly drawn back to the guess that it holds, so the plain step falls short.
_RELAXATION = 1.8
_SMOOTHING_STEPS = 5


def inpaint(
    image: ArrayLike,
    mask: ArrayLike,
    *,
    dictionary: ArrayLike | None = None,
    patch_size: PatchSize = 8,
    n_atoms: int = 256,
    channel_axis: int | None = None,
    random_state: check.RandomState = 0,
    backend: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Any:
    """Fill in missing pixels, with a dictionary learned from the damaged image itself.

    Edges and texture are carried across gaps up to about a patch wide. The inside of a larger hole
    is filled smoothly.

    Parameters
    ----------
    image : array-like, 2-D, or 3-D with `channel_axis`
        The missing pixels may hold anything, NaN included.
    mask : array-like of bool, with the shape of the image or of one channel
        True where a pixel is **observed**, as everywhere in fastdl. scikit-image's is the opposite.
    dictionary, patch_size, n_atoms, channel_axis, random_state, backend, n_jobs, verbose
        As in `denoise`.

    Returns
    -------
    ndarray
        With the shape, units and dtype of `image`. The observed pixels are unchanged, and the
        others lie within their range.

    Examples
    --------
    >>> stripes = np.tile([0, 0, 90, 90], (32, 8))
    >>> mask = np.ones(stripes.shape, bool)
    >>> mask[14:17, 14:17] = False
    >>> bool(np.abs(inpaint(stripes * mask, mask) - stripes).max() < 5)
    True
    """
    array = layout.host_image(image, "image")
    pixels = layout.channels_last(array, channel_axis)
    observed = _checked_mask(mask, array.shape, pixels.shape, channel_axis)
    model = Model(pixels.shape, dictionary, patch_size, n_atoms, random_state, backend, n_jobs)
    blocks = tiles(layout.grid(pixels.shape, model.size, 1), model.size)
    # One hot pixel would otherwise take all the precision of the float32 guess.
    centres, radii = layout.value_ranges(pixels, observed, trim=True)
    if observed.all():
        return layout.editable_copy(array)

    scales = np.where(radii > 0, radii, radii.max() or 1)
    guess = np.moveaxis(np.empty((pixels.shape[2], *pixels.shape[:2]), np.float32), 0, -1)
    for block in (tile.block for tile in blocks):
        offsets = np.where(observed[block], pixels[block], centres) - centres
        guess[block] = offsets.clip(-radii, radii) / scales
    for c in range(pixels.shape[2]):
        _fill_smoothly(guess[..., c], observed[..., c])
    _refine(model, guess, observed, scales, verbose)

    result = layout.editable_copy(array)
    target = layout.channels_last(result, channel_axis)
    for block in (tile.block for tile in blocks):
        values = layout.representable(guess[block] * radii + centres, result.dtype)
        np.copyto(target[block], values, "unsafe", ~observed[block])
    return result


def _checked_mask(
    mask: Any, given_shape: tuple[int, ...], shape: tuple[int, ...], channel_axis: int | None
) -> Any:
    """The mask as a boolean view of (rows, columns, channels) `shape`."""
    array = check.require_flags(layout.host_image(mask, "mask"), "mask")
    if array.shape not in (given_shape, shape[:2]):
        raise ValueError(f"mask has shape {array.shape}, but image has shape {given_shape}")
    observed = layout.channels_last(array, channel_axis if array.ndim == 3 else None)
    if not all(observed[..., c].any() for c in range(observed.shape[2])):
        raise ValueError("mask leaves a channel with no observed pixel; True means observed")
    return np.broadcast_to(observed.astype(bool, copy=False), shape)


def _fill_smoothly(plane: Any, observed: Any) -> None:
    """Replace a plane's missing pixels, which are zero, by a membrane: first at half the size."""
    from scipy.ndimage import uniform_filter  # Slow to import.

    if observed.all():
        return
    quarters = [np.s_[i::2, j::2] for i in (0, 1) for j in (0, 1)]
    coarse, counts = np.zeros_like(plane[::2, ::2]), np.zeros(plane[::2, ::2].shape, np.uint8)
    overlaps = [tuple(map(slice, plane[quarter].shape)) for quarter in quarters]
    for quarter, overlap in zip(quarters, overlaps, strict=True):
        coarse[overlap] += plane[quarter]
        counts[overlap] += observed[quarter]
    coarse /= np.maximum(counts, 1)
    _fill_smoothly(coarse, counts > 0)
    missing = ~observed
    for quarter, overlap in zip(quarters, overlaps, strict=True):
        np.copyto(plane[quarter], coarse[overlap], where=missing[quarter])
    for _ in range(_SMOOTHING_STEPS):
        np.copyto(plane, uniform_filter(plane, 3), where=missing)


def _refine(model: Model, guess: Any, observed: Any, scales: Any, verbose: bool) -> None:
    """Run every pass, on cosines and then on atoms learned from their result."""
    n_channels = guess.shape[2]

    def sample() -> Any:
        return model.sample(lambda tile: guess[tile.reach], n_channels)

    def length(usual: float) -> int:
        return max(round(usual * math.sqrt(math.prod(model.size) * n_channels / 64)), 1)

    energy = _mean_energy(sample())
    if model.given is None:
        atoms = model.with_basis(model.cosines(n_channels))
    else:
        atoms = model.given * (scales.min() / scales)[:, None, None]
    schedule = list(enumerate([*_FIRST_LENGTHS, *_SECOND_LENGTHS]))
    for turn, usual in progress(schedule, "inpaint", verbose):
        if turn == len(_FIRST_LENGTHS) and model.given is None:
            learned = model.learn(sample(), _LEARNING_ERROR * energy, length(_LEARNING_LENGTH))
            atoms = model.with_basis(learned)
        rule = {"n_nonzero": length(usual), "tol": _CODING_ERROR * energy}
        _improve(guess, observed, model.approximator(atoms, **rule), model.size, turn)


def _mean_energy(patches: Any) -> float:
    return float(np.einsum("pcij,pcij->p", patches, patches).mean(dtype=np.float64))


def _improve(guess: Any, observed: Any, approximate: Approximator, size: Size, turn: int) -> None:
    """One pass over the patches that hold a missing pixel."""
    for tile in tiles(_shifted_grid(guess.shape, size, turn), size):
        missing = ~as_planes(observed[tile.reach], bool)
        if not missing[tile.inner].any():
            continue
        corners = layout.all_corners(tile.starts)[_touching(missing.any(axis=2), tile.starts, size)]
        old, new = guess[tile.block], approximate(guess[tile.reach], corners)[tile.inner]
        old += _RELAXATION * (new - old) * missing[tile.inner]
        old.clip(-1, 1, out=old)


def _shifted_grid(shape: tuple[int, ...], size: Size, turn: int) -> tuple[Any, Any]:
    """A covering grid. Successive turns take every offset of its stride, along diagonals."""
    strides = [max(round(side * 3 / 8), 1) for side in size]
    offsets = turn + turn // strides[1], turn
    tops, lefts = (
        np.unique([0, *range(offset % stride, length - side, stride), length - side])
        for offset, stride, length, side in zip(offsets, strides, shape[:2], size, strict=True)
    )
    return tops, lefts


def _touching(marked: Any, starts: tuple[Any, Any], size: Size) -> Any:
    """Whether each patch of a grid, in reading order, holds a marked pixel."""
    for axis in (0, 1):
        marked = marked[starts[axis][:, None] + np.arange(size[axis])].any(axis=1).T.copy()
    return marked.ravel()
