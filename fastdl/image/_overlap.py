"""Replacing overlapping patches by their sparse approximations, a bounded number at a time.

Patches and atoms here are (N, channels, height, width), unlike the public ones.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from fastdl.coding import Coder
from fastdl.image._layout import Size

_TILE_SIDE = 512
_BATCH_ENTRIES = 2**20


def batches(n_patches: int, n_features: int) -> Iterator[slice]:
    step = max(_BATCH_ENTRIES // n_features, 1)
    for start in range(0, n_patches, step):
        yield slice(start, min(start + step, n_patches))


def progress(steps: Sequence[Any], name: str, verbose: bool) -> Iterable[Any]:
    return tqdm(steps, desc=name) if verbose else steps


class Tile(NamedTuple):
    """A block of an image, with every patch that touches it."""

    block: tuple[slice, ...]
    reach: tuple[slice, ...]
    """The pixels under those patches."""
    inner: tuple[slice, ...]
    """The block, counted from the corner of `reach`, as are the patches' `starts`."""
    starts: tuple[Any, Any]


def tiles(starts: tuple[Any, Any], size: Size) -> list[Tile]:
    """Blocks that partition the image under a covering grid."""
    return [Tile(*zip(*spans, strict=True)) for spans in product(*map(_spans, starts, size))]


def _spans(starts: Any, side: int) -> Iterator[tuple[slice, slice, slice, Any]]:
    length = starts[-1] + side
    count = math.ceil(length / _TILE_SIDE)
    for k in range(count):
        low, high = length * k // count, length * (k + 1) // count
        near = starts[starts.searchsorted(low - side, "right") : starts.searchsorted(high)]
        first, end = near[0], near[-1] + side
        yield slice(low, high), slice(first, end), slice(low - first, high - first), near - first


def as_planes(pixels: Any, dtype: Any) -> Any:
    """`pixels`, stored a channel at a time as the kernels want them."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(pixels, -1, 0), dtype), 0, -1)


class Average:
    """The weighted mean of patches over an image of the given (rows, columns, channels)."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, n_jobs: int | None) -> None:
        self._sums, self._n_jobs = np.zeros((shape[2] + 1, *shape[:2]), dtype), n_jobs

    def add(self, patches: Any, means: Any, weights: Any, corners: Any) -> None:
        """patches: (N, channels, height, width), to which the (N, channels) `means` are added."""
        from fastdl.cpu import asarray  # Numba is slow to import.
        from fastdl.cpu.patches import scatter

        scatter(asarray(patches), means, weights, corners, self._sums, self._n_jobs)

    def start_from(self, pixels: Any, weight: float) -> None:
        np.multiply(np.moveaxis(pixels, -1, 0), weight, out=self._sums[:-1])
        self._sums[-1] = weight

    def pixels(self) -> Any:
        """The mean, which is zero where no patch has been. It takes the place of the sums."""
        sums, weights = self._sums[:-1], self._sums[-1]
        sums /= np.maximum(weights, np.finfo(weights.dtype).tiny, out=weights)
        return np.moveaxis(sums, 0, -1)


def centred_patches(pixels: Any, corners: Any, size: Size, n_jobs: int | None) -> tuple[Any, Any]:
    """The (N, channels, height, width) patches without their channels' means, and those means."""
    from fastdl.cpu.patches import gather

    patches = np.empty((len(corners), pixels.shape[2], *size), pixels.dtype)
    means = np.empty(patches.shape[:2], pixels.dtype)
    gather(np.ascontiguousarray(np.moveaxis(pixels, -1, 0)), corners, patches, means, n_jobs)
    return patches, means


class Approximator:
    """Codes patches by OMP on (n_atoms, channels, height, width) `atoms`, leaving their means."""

    def __init__(self, atoms: Any, *, backend: str | None, n_jobs: int | None, **rule: Any) -> None:
        self._size, self._n_jobs = atoms.shape[2:], n_jobs
        self._atoms = atoms.reshape(len(atoms), -1)
        self._coder = Coder(self._atoms, "omp", backend=backend, n_jobs=n_jobs, **rule)

    def __call__(self, pixels: Any, corners: Any, inertia: float = 0) -> Any:
        """The mean of the approximated patches at `corners`, and of `pixels` at that weight."""
        from fastdl.cpu.patches import expand

        average = Average(pixels.shape, pixels.dtype, self._n_jobs)
        pixels = as_planes(pixels, pixels.dtype)
        atoms = np.ascontiguousarray(self._atoms, pixels.dtype)
        if inertia:
            average.start_from(pixels, inertia)
        for batch in batches(len(corners), self._atoms.shape[1]):
            patches, means = centred_patches(pixels, corners[batch], self._size, self._n_jobs)
            rows = patches.reshape(len(patches), -1)
            codes = self._coder.encode(rows)
            # Every atom in a code lets some noise through, so short codes deserve more trust.
            weights = 1 / np.sqrt(1 + np.diff(codes.indptr), dtype=pixels.dtype)
            expand(codes.indptr, codes.indices, codes.data, atoms, rows)
            average.add(patches, means, weights, corners[batch])
        return average.pixels()
