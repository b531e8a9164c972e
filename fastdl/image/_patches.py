"""Cutting an image into patches, and putting them together again."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl.image import _layout as layout
from fastdl.image._layout import PatchSize
from fastdl.image._overlap import Average, batches


def extract_patches(
    image: ArrayLike,
    patch_size: PatchSize = 8,
    *,
    stride: int = 1,
    max_patches: int | None = None,
    remove_mean: bool = False,
    channel_axis: int | None = None,
    random_state: check.RandomState = None,
) -> Any:
    """Cut an image into flattened patches, one a row, in reading order.

    Parameters
    ----------
    image : array-like, 2-D, or 3-D with `channel_axis`
        Values are kept as they are: uint8 gives float64 from 0 to 255.
    patch_size : int or (int, int)
        Height and width.
    stride : int
        The distance between patches. The last row and column of patches lie flush with the
        image's edge, so up to a stride of the patch size every pixel is covered.
    max_patches : int, optional
        Keep only a random choice of this many.
    remove_mean : bool
        Subtract each patch's own mean.
    channel_axis : int, optional
        The colour axis. A patch is flattened as (height, width, channel).
    random_state : int, Generator or RandomState, optional

    Returns
    -------
    ndarray, (n_patches, height · width · channels)

    Examples
    --------
    >>> extract_patches(np.arange(6).reshape(2, 3), 2)
    array([[0., 1., 3., 4.],
           [1., 2., 4., 5.]])
    """
    pixels = layout.channels_last(layout.finite_image(image), channel_axis)
    size = layout.patch_sides(patch_size)
    most = None if max_patches is None else check.integer(max_patches, "max_patches")
    starts = layout.grid(pixels.shape, size, stride)
    corners = layout.random_corners(starts, most, check.generator(random_state))
    patches = layout.patches_at(pixels, corners, size).reshape(len(corners), -1)
    patches = patches.astype(check.float_dtype(pixels), copy=False)
    if remove_mean:
        patches -= patches.mean(axis=1, keepdims=True, dtype=np.float64)
    return patches


def assemble_patches(
    patches: ArrayLike,
    image_shape: tuple[int, ...],
    patch_size: PatchSize = 8,
    *,
    stride: int = 1,
    channel_axis: int | None = None,
    n_jobs: int | None = None,
) -> Any:
    """Undo `extract_patches`: each pixel is the mean of the patches that cover it.

    Parameters
    ----------
    patches : array-like, (n_patches, height · width · channels)
        All of them, in reading order.
    image_shape : tuple of int
        The shape of the image, with its channel axis if it has one.
    patch_size, stride, channel_axis
        As they were given to `extract_patches`.
    n_jobs : int, optional
        The number of threads; every core by default.

    Returns
    -------
    ndarray
        float32 for float32 patches, and otherwise float64.

    Examples
    --------
    >>> assemble_patches([[0, 2], [4, 6]], (1, 3), (1, 2))
    array([[0., 3., 6.]])
    """
    rows = check.host_array(patches, "patches", 2)
    shape = tuple(check.integer(side, "image_shape") for side in np.atleast_1d(image_shape))
    if len(shape) not in (2, 3):
        raise ValueError(f"image_shape must have 2 or 3 entries, but is {shape}")
    image, size = np.empty(shape, rows.dtype), layout.patch_sides(patch_size)
    pixels = layout.channels_last(image, channel_axis)
    starts, n_channels = layout.covering_grid(pixels.shape, size, stride), pixels.shape[2]
    expected = len(starts[0]) * len(starts[1]), math.prod(size) * n_channels
    if rows.shape != expected:
        raise ValueError(
            f"patches has shape {rows.shape}, but an image of shape {shape} gives {expected} "
            f"with patch_size {size} and stride {stride}"
        )
    average = Average(pixels.shape, rows.dtype, check.n_jobs(n_jobs))
    for batch in batches(*expected):
        planar = np.moveaxis(rows[batch].reshape(-1, *size, n_channels), -1, 1)
        corners = layout.corners_at(starts, np.arange(batch.start, batch.stop))
        means, weights = np.zeros(planar.shape[:2], rows.dtype), np.ones(len(planar), rows.dtype)
        average.add(planar, means, weights, corners)
    pixels[...] = average.pixels()
    return image
