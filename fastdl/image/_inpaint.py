"""Filling in missing pixels: by a membrane, then by plane waves, and last by the image's own atoms.

Each stage improves the guess of the one before. Coding only the observed pixels of a patch would
leave its missing ones free to swing.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl.image import _layout as layout
from fastdl.image._atoms import Effort, Model
from fastdl.image._layout import PatchSize, Size
from fastdl.image._overlap import Approximator, progress, tiles
from fastdl.image._waves import Waves, deep_pixels

_EFFORT = Effort(sampled=16, batch=4, n_batches=2)
# The atoms in a code, pass by pass, for a patch of 64 values.
_LENGTHS = 8, 12
# The squared residuals at which codes end, beside the mean squared norm of a centred patch.
_CODING_ERROR = 0.01
_LEARNING_ERROR = 0.1
# Nearly all the error lies in the patches whose gaps are steep, so only they are coded.
_STEEP_SHARE, _LEAST_PATCHES = 0.25, 1000
# The weight of the guess beside the patches' approximations, and the share of the step to those.
_INERTIA, _RELAXATION = 1.5, 1.4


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
    """Fill in missing pixels, with plane waves and then atoms learned from the image itself.

    Edges and texture are carried across gaps up to about a patch wide. The inside of a larger hole
    is filled smoothly. No atoms are learned if every missing pixel touches an observed one, or if
    the image has too few patches.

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
    model = Model(
        pixels.shape, dictionary, patch_size, n_atoms, _EFFORT, random_state, backend, n_jobs
    )
    blocks = [tile.block for tile in tiles(layout.grid(pixels.shape, model.size, 1), model.size)]
    # One hot pixel would otherwise take all the precision of the float32 guess.
    centres, radii = layout.value_ranges(pixels, observed, trim=True)
    if observed.all():
        return layout.editable_copy(array)

    from fastdl.cpu.membrane import fill_smoothly  # Numba is slow to import.

    scales = np.where(radii > 0, radii, radii.max() or 1)
    guess = np.moveaxis(np.empty((pixels.shape[2], *pixels.shape[:2]), np.float32), 0, -1)
    # A channel at a time, as NumPy is slow to broadcast along so short an axis.
    for c, (centre, radius) in enumerate(zip(centres, radii, strict=True)):
        for block in blocks:
            offsets = np.where(observed[*block, c], pixels[*block, c], centre) - centre
            guess[..., c][block] = offsets.clip(-radius, radius) / scales[c]
        fill_smoothly(guess[..., c], np.logical_not(observed[..., c], order="C"))
    boxes = [box for block in blocks if (box := _holes_in(block, observed))]
    wide = any(deep_pixels(np.moveaxis(observed[block], -1, 0)).any() for block in blocks)
    waves = Waves(model.size, pixels.shape[2], wide, check.n_jobs(n_jobs))
    for box in progress(boxes, "inpaint, by waves", verbose):
        _improve(guess, observed, box, waves.size, waves.fill)
    # In narrow gaps the waves come closer than learned atoms do.
    if (wide or model.given is not None) and (passes := _approximators(model, guess, scales)):
        code = partial(_code_steep_patches, passes, model.size)
        for box in progress(boxes, "inpaint, by atoms", verbose):
            _improve(guess, observed, box, model.size, code)

    result = layout.editable_copy(array)
    target = layout.channels_last(result, channel_axis)
    for box, c in product(boxes, range(len(radii))):
        missing = ~observed[*box, c]
        values = guess[*box, c][missing] * radii[c] + centres[c]
        target[*box, c][missing] = layout.representable(values, result.dtype)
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


def _holes_in(block: tuple[slice, ...], observed: Any) -> tuple[slice, ...]:
    """The least box that holds a block's missing pixels; empty if there are none."""
    whole = np.moveaxis(observed[block], -1, 0).all(axis=0)
    places = [part.start + np.flatnonzero(~whole.all(axis=1 - k)) for k, part in enumerate(block)]
    return tuple(slice(each[0], each[-1] + 1) for each in places if len(each))


def _improve(
    guess: Any, observed: Any, box: tuple[slice, ...], margins: Size, fill: Callable[..., None]
) -> None:
    """Run ``fill(planes, missing)`` on a box and its margins, mirrored at the image's edge."""
    reach, pads, inner = [], [(0, 0)], []
    for part, margin, length in zip(box, margins, guess.shape[:2], strict=True):
        before, after = min(part.start, margin), min(length - part.stop, margin)
        reach.append(slice(part.start - before, part.stop + after))
        pads.append((margin - before, margin - after))
        inner.append(slice(margin, -margin))
    planes, missing = (
        np.pad(np.moveaxis(array, -1, 0), pads, "symmetric").astype(np.float32, "C", copy=False)
        for array in (guess[*reach], ~observed[*reach])
    )
    fill(planes, missing)
    guess[box] = np.moveaxis(planes[:, *inner].clip(-1, 1), 0, -1)


def _approximators(model: Model, guess: Any, scales: Any) -> list[Approximator]:
    """One for each pass, on the given atoms or on those learned from the guess, if any can be."""
    patches = model.sample(lambda tile: guess[tile.reach], guess.shape[2])
    energy = float(np.einsum("pcij,pcij->p", patches, patches).mean(dtype=np.float64))
    if model.given is None:
        # Typical patches do as well here as atoms for longer codes, and are found much sooner.
        atoms = model.learn(patches, _LEARNING_ERROR * energy, n_nonzero=1)
        if atoms is None:
            return []
        atoms = model.with_basis(atoms)
    else:
        atoms = model.given * (scales.min() / scales)[:, None, None]
    lengths = (max(round(usual * math.sqrt(atoms[0].size / 64)), 1) for usual in _LENGTHS)
    return [model.approximator(atoms, n_nonzero=k, tol=_CODING_ERROR * energy) for k in lengths]


def _code_steep_patches(passes: list[Approximator], size: Size, planes: Any, missing: Any) -> None:
    """Draw the missing pixels towards their patches' approximations, on a grid that shifts."""
    steepness = np.zeros(planes.shape[1:], planes.dtype)
    for plane, gaps in zip(planes, missing, strict=True):
        down, across = plane[2:, 1:-1] - plane[:-2, 1:-1], plane[1:-1, 2:] - plane[1:-1, :-2]
        steepness[1:-1, 1:-1] += (down * down + across * across) * gaps[1:-1, 1:-1]
    strides = [max(round(side * 3 / 8), 1) for side in size]
    for turn, approximate in enumerate(passes):
        tops, lefts = (
            np.arange(turn * stride // len(passes), length - side + 1, stride)
            for stride, length, side in zip(strides, steepness.shape, size, strict=True)
        )
        corners = _steepest(steepness, (tops, lefts), size)
        fitted = approximate(np.moveaxis(planes, 0, -1), corners, _INERTIA)
        step = np.moveaxis(fitted, -1, 0)
        step -= planes
        step *= missing
        planes += _RELAXATION * step


def _steepest(steepness: Any, starts: tuple[Any, Any], size: Size) -> Any:
    """The corners of those patches of a grid that hold the most steepness, in reading order."""
    for places, side in zip(starts, size, strict=True):
        steepness = reduce(np.add, [steepness[places + i] for i in range(side)]).T.copy()
    scores = steepness.ravel()
    chosen = np.flatnonzero(scores > 0)
    count = max(round(_STEEP_SHARE * len(chosen)), _LEAST_PATCHES)
    if count < len(chosen):
        chosen = np.sort(chosen[np.argpartition(-scores[chosen], count)[:count]])
    return layout.corners_at(starts, chosen)
