"""An image's axes and values, and where its patches lie. Inside, the channels come last."""

from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastdl import _validation as check

PatchSize: TypeAlias = int | tuple[int, int]
Size: TypeAlias = tuple[int, int]

_PROBED_VALUES = 2**12
# A value is very far from the rest at this many times their range.
_REACH = 100


def channels_last(array: Any, channel_axis: int | None) -> Any:
    """A (rows, columns, channels) view."""
    if (array.ndim == 3) != (channel_axis is not None):
        raise ValueError(
            f"image has shape {array.shape}: give channel_axis for a 3-D image, and only then"
        )
    if channel_axis is None:
        return array[..., None]
    axis = check.integer(channel_axis, "channel_axis", at_least=-3, at_most=2)
    return np.moveaxis(array, axis, -1)


def host_image(value: Any, name: str) -> Any:
    """`value` as a NumPy array, in its own dtype so that a large one is not copied."""
    return check.on_host(check.real_array(value, name, (2, 3)))


def finite_image(image: Any) -> Any:
    array = host_image(image, "image")
    check.require_finite(np.abs([float(array.max()), float(array.min())]).max(), "image")
    return array


def value_ranges(pixels: Any, observed: Any = None, *, trim: bool = False) -> tuple[Any, Any]:
    """The middle of each channel's values, and how far they lie from it.

    With `trim`, that leaves out a few values that lie very far from the rest.
    """
    halves = np.empty((2, pixels.shape[2]))
    for c in range(pixels.shape[2]):
        values = pixels[..., c] if observed is None else pixels[..., c][observed[..., c]]
        halves[:, c] = float(values.min()) / 2, float(values.max()) / 2
        check.require_finite(np.abs(halves[:, c]).max(), "image, where observed,")
        if trim:
            some = values.flat[:: values.size // _PROBED_VALUES + 1] / np.float64(2)
            some.sort()
            end = round(0.01 * (len(some) - 1))
            low, high = some[[end, -1 - end]].tolist()
            if reach := _REACH * (high - low):
                halves[:, c] = halves[:, c].clip(low - reach, high + reach)
    return halves[1] + halves[0], halves[1] - halves[0]


def editable_copy(array: Any) -> Any:
    """The array that a restored image is written to. Only two-valued images change their dtype."""
    return np.array(array, np.float64 if array.dtype == bool else array.dtype.newbyteorder("="))


def representable(values: Any, dtype: np.dtype) -> Any:
    """Float `values`, rounded and clipped so that they do not wrap or overflow in `dtype`."""
    if dtype.kind == "f":
        return values.clip(np.finfo(dtype).min, np.finfo(dtype).max)
    # Just inside the limit, which for 64 bits would itself round up to a float beyond it.
    highest = np.nextafter(float(np.iinfo(dtype).max), 0)
    return np.rint(values.clip(np.iinfo(dtype).min, highest))


def patch_sides(patch_size: Any) -> Size:
    sides = patch_size if isinstance(patch_size, tuple | list) else (patch_size, patch_size)
    if len(sides) != 2:
        raise ValueError(f"patch_size must be an integer or (height, width), not {patch_size}")
    return check.integer(sides[0], "patch_size"), check.integer(sides[1], "patch_size")


def grid(shape: tuple[int, ...], size: Size, stride: int) -> tuple[Any, Any]:
    """The rows and the columns at which patches start. The last of each is flush with the edge."""
    if size[0] > shape[0] or size[1] > shape[1]:
        raise ValueError(f"patch_size {size} does not fit an image of {shape[:2]} pixels")
    stride = check.integer(stride, "stride")
    tops, lefts = (
        np.append(np.arange(0, shape[k] - size[k], stride), shape[k] - size[k]) for k in (0, 1)
    )
    return tops, lefts


def covering_grid(shape: tuple[int, ...], size: Size, stride: int) -> tuple[Any, Any]:
    """A `grid` that leaves out no pixel."""
    starts = grid(shape, size, stride)
    if any(np.diff(starts[k]).max(initial=0) > size[k] for k in (0, 1)):
        raise ValueError(f"stride {stride} leaves gaps between patches of {size} pixels")
    return starts


def corners_at(starts: tuple[Any, Any], index: Any) -> Any:
    """The (N, 2) top left corners of a grid's patches, by their `index` in reading order."""
    row, column = np.divmod(index, len(starts[1]))
    return np.stack([starts[0][row], starts[1][column]], axis=1)


def all_corners(starts: tuple[Any, Any]) -> Any:
    tops, lefts = starts
    return np.stack([tops.repeat(len(lefts)), np.tile(lefts, len(tops))], axis=1)


def random_corners(starts: tuple[Any, Any], most: int | None, rng: np.random.Generator) -> Any:
    """At `most` so many of a grid's corners, in reading order."""
    count = len(starts[0]) * len(starts[1])
    if most is None or most >= count:
        return all_corners(starts)
    return corners_at(starts, np.sort(rng.choice(count, most, replace=False)))


def patches_at(pixels: Any, corners: Any, size: Size) -> Any:
    """A (N, height, width, channels) copy, in the pixels' dtype."""
    windows = sliding_window_view(pixels, (*size, pixels.shape[2]))[:, :, 0]
    return np.ascontiguousarray(windows[corners[:, 0], corners[:, 1]])
