"""Images as samples."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from fastdl import _validation as check

__all__ = ["extract_patches"]


def extract_patches(
    image: ArrayLike,
    patch_size: int | tuple[int, int] = 8,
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

    Examples
    --------
    >>> extract_patches(np.arange(6).reshape(2, 3), 2)
    array([[0., 1., 3., 4.],
           [1., 2., 4., 5.]])
    """
    pixels = check.host_array(image, "image", (2, 3))
    if (pixels.ndim == 3) != (channel_axis is not None):
        raise ValueError(
            f"image has shape {pixels.shape}: give channel_axis for a 3-D image, and only then"
        )
    if channel_axis is None:
        pixels = pixels[..., None]
    else:
        axis = check.integer(channel_axis, "channel_axis", at_least=-3, at_most=2)
        pixels = np.moveaxis(pixels, axis, -1)
    sides = patch_size if isinstance(patch_size, tuple | list) else (patch_size, patch_size)
    size = tuple(check.integer(side, "patch_size") for side in sides)
    if len(size) != 2 or size[0] > pixels.shape[0] or size[1] > pixels.shape[1]:
        raise ValueError(f"patch_size {size} does not fit an image of {pixels.shape[:2]} pixels")
    stride = check.integer(stride, "stride")

    windows = sliding_window_view(pixels, (*size, pixels.shape[2]))[:, :, 0]
    tops, lefts = (np.append(np.arange(0, end - 1, stride), end - 1) for end in windows.shape[:2])
    count = len(tops) * len(lefts)
    if max_patches is not None and check.integer(max_patches, "max_patches") < count:
        chosen = np.sort(check.generator(random_state).choice(count, max_patches, replace=False))
    else:
        chosen = np.arange(count)
    row, column = np.divmod(chosen, len(lefts))
    patches = windows[tops[row], lefts[column]].reshape(len(chosen), -1)
    if remove_mean:
        patches -= patches.mean(axis=1, keepdims=True, dtype=np.float64)
    return patches
