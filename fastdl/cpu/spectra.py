"""Shrinking the spectra of an image's overlapping windows, in float32.

A window's transform is a small matrix product down and another across. Both are real, so each
coefficient belongs to a product of a cosine or sine down and one across. The four of one frequency
hold two plane waves, which slant opposite ways.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from fastdl.cpu._aligned import allocate
from fastdl.cpu._chunks import chunk_bounds, chunk_count
from fastdl.cpu._indirect import Chunked
from fastdl.cpu._jit import inline
from fastdl.cpu._simd import (
    VECTOR_BYTES,
    lanes,
    load,
    load_first,
    splat,
    store,
    store_first,
    total,
    zeros,
)

# The tables have zeros up to a multiple of these many rows and columns.
ROWS, COLUMNS = 8, VECTOR_BYTES // 4
# About the rounding error of values near 1, squared. Its own square is still far from underflow.
_LEAST_POWER = np.float32(1e-15)


class Transform(NamedTuple):
    """A windowed Fourier transform. Both sides are even.

    Coefficients come in pairs along each axis, the cosine and sine of one frequency. The first
    pair is of the lowest and the highest frequency, which have one coefficient each.
    """

    height: int
    width: int
    colours: Any  # (c, c) each colour's share of each channel; orthogonal
    weights: Any  # (height, width) of the mean, which is taken out first
    down: Any  # (height, height)
    across: Any  # (width, width)
    back: Any  # (width, width)
    up: Any  # (height, height)
    signs: Any  # (width,) 0, 0 and then 1, −1 in turn


class Canvas(NamedTuple):
    """An image whose missing pixels are on the move."""

    planes: Any  # (c, rows, columns) in the transform's colours
    missing: Any  # (c, rows, columns) ones and zeros, for the image's own channels
    velocity: Any  # As `planes`


class _Half(NamedTuple):
    """Every other row of windows, so that no two threads meet. The odd ones end a pass."""

    canvas: Canvas
    transform: Transform
    tops: Any
    lefts: Any
    odd: int
    share: Any
    momentum: Any


def shrink(
    canvas: Canvas,
    starts: tuple[Any, Any],
    transform: Transform,
    share: float,
    momentum: float,
    n_jobs: int | None,
) -> None:
    """Add to the velocity what is faint in each window, and take that from the missing pixels.

    Of a wave with power p the faint part is t / (p + t), where t is `share` times the norm of the
    window's coefficients. The windows are half their height apart, in at least two rows.
    """
    (tops, lefts), size = starts, (transform.height, transform.width)
    row_work = len(lefts) * len(canvas.planes) * math.prod(size) * sum(size) / 4
    n_chunks = chunk_count(len(tops) // 2, row_work)
    for odd in (0, 1):
        job = _Half(canvas, transform, tops, lefts, odd, np.float32(share), np.float32(momentum))
        _shrink(job, None, n_chunks, n_jobs)


@Chunked
def _shrink(job: _Half, n_chunks: int, chunk: int) -> int:
    canvas, tops, (height, width) = job.canvas, job.tops, job.transform.weights.shape
    spectra = allocate((len(canvas.planes) + 1, height + 1, width), canvas.planes.dtype)
    first, last = chunk_bounds((len(tops) + 1 - job.odd) // 2, n_chunks, chunk)
    for row in range(2 * first + job.odd, 2 * last, 2):
        _shrink_windows(canvas, tops[row], job.lefts, job.transform, job.share, spectra)
        if job.odd:
            stop = tops[row + 2] if row + 2 < len(tops) else canvas.planes.shape[1]
            for i in range(tops[row] if row > 1 else 0, stop):
                _move(canvas, i, job.transform.colours, job.momentum, spectra)
    return 0


@inline
def _shrink_windows(
    canvas: Canvas, top: int, lefts: Any, transform: Transform, share: Any, spectra: Any
) -> None:
    spare, n_channels = spectra[-1], len(spectra) - 1
    for left in lefts:
        if not _any(canvas.missing, top, left, transform):
            continue
        power = np.float32(0)
        for c in range(n_channels):
            _gather(canvas.planes[c], top, left, transform, spectra[c])
            _sandwich(transform.down, spectra[c], transform.across, spare)
            power += _squares(spectra[c])
        level = share * math.sqrt(power) + _LEAST_POWER
        for c in range(n_channels):
            _keep_faint(spectra[c], transform, level)
            _sandwich(transform.up, spectra[c], transform.back, spare)
            _scatter(spectra[c], top, left, transform, canvas.velocity[c])


@inline
def _any(missing: Any, top: int, left: int, transform: Transform) -> bool:
    parts = zeros(missing)
    for c in range(len(missing)):
        for j in range(0, transform.width, lanes(missing)):
            for i in range(transform.height):
                parts += load_first(missing, (c, top + i, left + j), transform.width - j)
        if total(parts) > 0:
            return True
    return False


@inline
def _gather(plane: Any, top: int, left: int, transform: Transform, out: Any) -> None:
    """A window without its mean."""
    parts = zeros(out)
    for j in range(0, transform.width, lanes(out)):
        for i in range(transform.height):
            part = load_first(plane, (top + i, left + j), transform.width - j)
            parts += part * load(transform.weights, (i, j))
            store(out, (i, j), part)
    mean = splat(total(parts))
    for j in range(0, transform.width, lanes(out)):
        for i in range(len(out)):
            store(out, (i, j), load(out, (i, j)) - mean if i < transform.height else zeros(out))


@inline
def _sandwich(left: Any, middle: Any, right: Any, spare: Any) -> None:
    """``middle = left @ middle @ right``."""
    _multiply(left, middle, spare)
    _multiply(spare, right, middle)


@inline
def _multiply(left: Any, right: Any, out: Any) -> None:
    """All of `out` but its last row. Eight sums at a time keep the multipliers busy."""
    for top in range(0, len(out) - 1, ROWS):
        rows = left[top:]
        for j in range(0, out.shape[1], lanes(out)):
            a = b = c = d = e = f = g = h = zeros(out)
            for k in range(left.shape[1]):
                row, column = load(right, (k, j)), rows[:, np.uintp(k)]
                a, b = a + splat(column[0]) * row, b + splat(column[1]) * row
                c, d = c + splat(column[2]) * row, d + splat(column[3]) * row
                e, f = e + splat(column[4]) * row, f + splat(column[5]) * row
                g, h = g + splat(column[6]) * row, h + splat(column[7]) * row
            for i, sums in enumerate((a, b, c, d, e, f, g, h)):
                store(out, (top + i, j), sums)


@inline
def _squares(spectrum: Any) -> Any:
    parts = zeros(spectrum)
    for j in range(0, spectrum.shape[1], lanes(spectrum)):
        for i in range(len(spectrum)):
            parts += load(spectrum, (i, j)) * load(spectrum, (i, j))
    return total(parts)


@inline
def _keep_faint(spectrum: Any, transform: Transform, level: Any) -> None:
    """The last row is zero, and stands in for the partner that each of the first two lacks."""
    bar, half, last = splat(level), splat(level * np.float32(0.5)), len(spectrum) - 1
    for j in range(0, transform.width, lanes(spectrum)):
        signs = load(transform.signs, j)
        for pair in range(-1, transform.height // 2):
            rows = (2 * pair, 2 * pair + 1) if pair > 0 else (pair + 1, last)
            a, b = load(spectrum, (rows[0], j)), load(spectrum, (rows[1], j))
            turned_a, turned_b = signs * _swap_pairs(a), signs * _swap_pairs(b)
            p, q, r, s = a + turned_b, b - turned_a, a - turned_b, b + turned_a
            rising, falling = p * p + q * q + bar, r * r + s * s + bar
            common = half / (rising * falling)
            store(spectrum, (rows[0], j), common * (p * falling + r * rising))
            if pair > 0:
                store(spectrum, (rows[1], j), common * (q * falling + s * rising))


@intrinsic
def _swap_pairs(typing: Any, vector: Any) -> Any:
    order = ir.VectorType(ir.IntType(32), vector.lanes)([i ^ 1 for i in range(vector.lanes)])
    return vector(vector), lambda _, builder, __, args: builder.shuffle_vector(*args, *args, order)


@inline
def _scatter(window: Any, top: int, left: int, transform: Transform, out: Any) -> None:
    for j in range(0, transform.width, lanes(out)):
        for i in range(transform.height):
            at, count = (top + i, left + j), transform.width - j
            store_first(out, at, load_first(out, at, count) + load(window, (i, j)), count)


@inline
def _move(canvas: Canvas, row: int, colours: Any, momentum: Any, steps: Any) -> None:
    """Move a row of pixels, in only their missing channels. `steps` is scratch."""
    planes, missing, velocity = canvas
    for j in range(0, planes.shape[2], lanes(planes)):
        count = planes.shape[2] - j
        for channel in range(len(planes)):
            step = zeros(planes)
            for c in range(len(planes)):
                step += splat(colours[c, channel]) * load_first(velocity, (c, row, j), count)
            store(steps, (channel, 0, 0), step * load_first(missing, (channel, row, j), count))
        for c in range(len(planes)):
            step, at = zeros(planes), (c, row, j)
            for channel in range(len(planes)):
                step += splat(colours[c, channel]) * load(steps, (channel, 0, 0))
            store_first(planes, at, load_first(planes, at, count) - step, count)
            store_first(velocity, at, step * splat(momentum), count)
