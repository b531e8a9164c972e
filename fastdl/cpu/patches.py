"""Moving patches between an image and a matrix. Each channel is a plane, in both."""

import math
from typing import Any

from numba import prange

from fastdl.cpu._chunks import chunk_bounds, chunk_count, read_only
from fastdl.cpu._jit import helper, kernel
from fastdl.cpu._simd import lanes, load_first, splat, store_first, total, zeros
from fastdl.cpu._simd_search import like

# In multiply-adds, what it costs to move a pixel.
_PIXEL_WORK = 4
_BAND_WIDTH = 64


def gather(planes: Any, corners: Any, patches: Any, means: Any, n_jobs: int | None) -> None:
    """Fill `patches` with the pixels less their means, and `means` with those.

    planes: (c, rows, columns). corners: (N, 2). patches: (N, c, height, width). means: (N, c).
    """
    row_work = _PIXEL_WORK * math.prod(patches.shape[1:])
    n_chunks, work = chunk_count(len(patches), row_work), len(patches) * row_work
    _gather(read_only(planes), corners, patches, means, n_chunks, work=work, n_jobs=n_jobs)


def scatter(
    patches: Any, means: Any, weights: Any, corners: Any, sums: Any, n_jobs: int | None
) -> None:
    """Add the weighted patches, with their means, into `sums`, and the weights into its last plane.

    weights: (N,). sums: (c + 1, rows, columns).
    """
    work = _PIXEL_WORK * patches.size
    n_bands = 1 << (sums.shape[2] // _BAND_WIDTH // 2).bit_length()
    n_bands = min(n_bands, chunk_count(len(patches), work / len(patches)))
    _scatter(read_only(patches), means, weights, corners, sums, n_bands, work=work, n_jobs=n_jobs)


@helper
def expand(indptr: Any, indices: Any, values: Any, atoms: Any, out: Any) -> None:
    """``out = codes @ atoms`` for codes in CSR form. SciPy's product is ten times slower."""
    n = atoms.shape[1]
    for row in range(len(out)):
        for j in range(0, n, lanes(out)):
            sums = zeros(out)
            for i in range(indptr[row], indptr[row + 1]):
                sums += splat(values[i]) * load_first(atoms, (indices[i], j), n - j)
            store_first(out, (row, j), sums, n - j)


@kernel
def _gather(planes: Any, corners: Any, patches: Any, means: Any, n_chunks: int) -> None:
    for chunk in prange(n_chunks):
        start, stop = chunk_bounds(len(patches), n_chunks, chunk)
        _gather_rows(planes, corners, patches, means, start, stop)


@helper
def _gather_rows(
    planes: Any, corners: Any, patches: Any, means: Any, start: int, stop: int
) -> None:
    _, n_channels, height, width = patches.shape
    step, share = lanes(planes), like(planes, 1 / (height * width))
    for p in range(start, stop):
        top, left = corners[p, 0], corners[p, 1]
        for c in range(n_channels):
            parts = zeros(planes)
            for j in range(0, width, step):
                for i in range(height):
                    parts += load_first(planes, (c, top + i, left + j), width - j)
            mean = total(parts) * share
            for j in range(0, width, step):
                for i in range(height):
                    part = load_first(planes, (c, top + i, left + j), width - j) - splat(mean)
                    store_first(patches, (p, c, i, j), part, width - j)
            means[p, c] = mean


@kernel
def _scatter(patches: Any, means: Any, weights: Any, corners: Any, sums: Any, n_bands: int) -> None:
    # Patches overlap, so each thread owns a band of the image's columns and adds only to that.
    for band in prange(n_bands):
        start, stop = chunk_bounds(sums.shape[2], n_bands, band)
        _scatter_band(patches, means, weights, corners, sums, start, stop)


@helper
def _scatter_band(
    patches: Any, means: Any, weights: Any, corners: Any, sums: Any, start: int, stop: int
) -> None:
    count, n_channels, height, width = patches.shape
    for p in range(count):
        top, left, weight = corners[p, 0], corners[p, 1], splat(weights[p])
        end = min(width, stop - left)
        for j in range(max(0, start - left), end, lanes(sums)):
            for c in range(n_channels):
                mean = splat(means[p, c])
                for i in range(height):
                    at = c, top + i, left + j
                    part = weight * (load_first(patches, (p, c, i, j), end - j) + mean)
                    store_first(sums, at, load_first(sums, at, end - j) + part, end - j)
            for i in range(height):
                at = n_channels, top + i, left + j
                store_first(sums, at, load_first(sums, at, end - j) + weight, end - j)
