"""Removing white noise by sparse codes of overlapping patches."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl._backends import blas_for
from fastdl.image import _layout as layout
from fastdl.image._atoms import Effort, Model
from fastdl.image._layout import PatchSize
from fastdl.image._noise import channel_sigmas
from fastdl.image._overlap import Tile, as_planes, progress, tiles

# A code ends when its squared residual is within so many standard deviations above that of pure
# noise. Learning stops sooner, to keep the noise out of the atoms.
_CODING_MARGIN = 1.2
_LEARNING_MARGIN = 1.9
_EFFORT = Effort(sampled=256, batch=16, n_batches=16)
# Ratios of a channel's range to its noise, beyond which float32 and float64 cannot resolve it.
_FLOAT32_RANGE = 1e4
_FLOAT64_RANGE = 1e13


def denoise(
    image: ArrayLike,
    sigma: float | ArrayLike | None = None,
    *,
    dictionary: ArrayLike | None = None,
    patch_size: PatchSize = 8,
    n_atoms: int = 256,
    stride: int = 1,
    channel_axis: int | None = None,
    random_state: check.RandomState = 0,
    backend: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Any:
    """Remove white noise, with a dictionary learned from the noisy image itself.

    Every patch is coded by OMP until what is left is no more than noise, and the overlapping
    approximations are averaged.

    Parameters
    ----------
    image : array-like, 2-D, or 3-D with `channel_axis`
    sigma : float, or one for each channel, optional
        The noise's standard deviation in the image's own units, such as 25 for uint8 or 0.1 for
        values from 0 to 1. By default from `estimate_sigma`. A channel at 0 is left as it is.
    dictionary : array-like, (n_atoms, height · width · channels), optional
        Atoms to use without learning, as from `learn_dictionary` or `overcomplete_dct`.
    patch_size : int or (int, int)
        Height and width. Without `dictionary` they shrink to fit a smaller image.
    n_atoms : int
        How many atoms to learn; the DCT basis is added to them. An image with too few detailed
        patches to learn from gets cosines.
    stride : int
        The distance between patches. 2 codes a quarter as many, for a little more error.
    channel_axis : int, optional
        The colour axis. The channels are coded together.
    random_state : int, Generator, RandomState or None
    backend : str, optional
        Where patches are coded and atoms learned. The image stays on the host.
    n_jobs : int, optional
        The number of threads; every core by default.
    verbose : bool
        Show a progress bar.

    Returns
    -------
    ndarray
        With the shape, units and dtype of `image`. Integers are rounded and clipped.

    Examples
    --------
    >>> clean = np.kron(np.eye(4), np.full((16, 16), 100))
    >>> noisy = clean + np.random.default_rng(0).normal(0, 20, clean.shape)
    >>> bool(np.std(denoise(noisy, 20) - clean) < 8)
    True
    """
    array = layout.finite_image(image)
    pixels = layout.channels_last(array, channel_axis)
    model = Model(
        pixels.shape, dictionary, patch_size, n_atoms, _EFFORT, random_state, backend, n_jobs
    )
    starts = layout.covering_grid(pixels.shape, model.size, stride)
    noisy, result = _Whitened(pixels, sigma, n_jobs), layout.editable_copy(array)
    if not len(noisy.channels):
        return result
    atoms = noisy.learn(model) if model.given is None else noisy.whiten_atoms(model.given)
    approximate = model.approximator(atoms, tol=noisy.energy(model.size, _CODING_MARGIN))
    target = layout.channels_last(result, channel_axis)
    for tile in progress(tiles(starts, model.size), "denoise", verbose):
        block = approximate(noisy.read(tile), layout.all_corners(tile.starts))[tile.inner]
        values = layout.representable(noisy.unwhiten(block), result.dtype)
        target[*tile.block, noisy.channels] = values
    return result


def learn_dictionary(
    image: ArrayLike,
    sigma: float | ArrayLike | None = None,
    *,
    patch_size: PatchSize = 8,
    n_atoms: int = 256,
    channel_axis: int | None = None,
    random_state: check.RandomState = 0,
    backend: str | None = None,
    n_jobs: int | None = None,
) -> Any:
    """The atoms that `denoise` would use, to look at or to use on other images.

    The arguments are those of `denoise`. For a clean image, give as `sigma` the error in a pixel
    that a code may leave.

    Returns
    -------
    ndarray, (n_atoms + n_features, n_features)
        The learned atoms and then the DCT basis, at unit norm and flattened as `extract_patches`
        does. A channel without noise is zero in every atom, and adds none to the basis.

    Examples
    --------
    >>> learn_dictionary(np.tri(64), 0.05, patch_size=4, n_atoms=20).shape
    (36, 16)
    """
    pixels = layout.channels_last(layout.finite_image(image), channel_axis)
    model = Model(pixels.shape, None, patch_size, n_atoms, _EFFORT, random_state, backend, n_jobs)
    noisy = _Whitened(pixels, sigma, n_jobs)
    if not len(noisy.channels):
        raise ValueError("the image is constant or has no noise: give a sigma above zero")
    whitened = np.moveaxis(noisy.learn(model), 1, -1)
    atoms = np.zeros((*whitened.shape[:3], pixels.shape[2]), check.float_dtype(pixels))
    atoms[..., noisy.channels] = whitened * (noisy.sigmas / noisy.sigmas.max())
    rows = atoms.reshape(len(atoms), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class _Whitened:
    """The channels that have noise, centred and in units of it."""

    def __init__(self, pixels: Any, sigma: Any, n_jobs: int | None) -> None:
        with blas_for(n_jobs):
            sigmas = channel_sigmas(pixels) if sigma is None else _checked(sigma, pixels.shape[2])
        centres, radii = layout.value_ranges(pixels)
        self.channels = np.flatnonzero((sigmas > radii / _FLOAT64_RANGE) & (radii > 0))
        for c in np.flatnonzero((sigmas > 0) & (sigmas <= radii / _FLOAT64_RANGE)):
            _warn_if_swamped(pixels[..., c], sigmas[c])
        self._pixels, self._centres = pixels, centres[self.channels]
        radii = radii[self.channels]
        # Noise far above the range smooths no more, and would push the values towards underflow.
        self.sigmas = np.minimum(sigmas[self.channels] / 100, radii) * 100
        self._dtype = np.float32 if (radii / _FLOAT32_RANGE < self.sigmas).all() else np.float64

    def read(self, tile: Tile) -> Any:
        block = self._pixels[*tile.reach, self.channels]
        return as_planes((block - self._centres) / self.sigmas, self._dtype)

    def unwhiten(self, block: Any) -> Any:
        return block * self.sigmas + self._centres

    def whiten_atoms(self, atoms: Any) -> Any:
        gains = (self.sigmas.min() / self.sigmas)[:, None, None]
        return (atoms[:, self.channels] * gains).astype(self._dtype)

    def energy(self, size: layout.Size, margin: float) -> float:
        """A bound on the squared norm of the noise in a centred patch, which is chi-squared."""
        freedom = (math.prod(size) - 1) * len(self.channels)
        return freedom + margin * math.sqrt(2 * freedom)

    def learn(self, model: Model) -> Any:
        patches = model.sample(self.read, len(self.channels))
        atoms = model.learn(patches, self.energy(model.size, _LEARNING_MARGIN))
        if atoms is None:
            atoms = model.cosines(len(self.channels)).astype(patches.dtype)
        return model.with_basis(atoms)


def _warn_if_swamped(plane: Any, sigma: float) -> None:
    """Warn if noise that shows in the usual values is rounding error beside the largest."""
    usual = np.quantile(np.abs(plane[:: len(plane) // 64 + 1].astype(np.float64)), 0.25)
    if 0 < usual / _FLOAT32_RANGE < sigma:
        warnings.warn(
            f"a channel was left as it is, because its values span over {_FLOAT64_RANGE:g} times "
            "its noise; if some stand for missing data, fill them with inpaint first",
            stacklevel=4,
        )


def _checked(sigma: Any, n_channels: int) -> Any:
    values = np.atleast_1d(sigma)
    if values.shape not in ((1,), (n_channels,)):
        raise ValueError(
            f"sigma must be one number or one for each of the {n_channels} channels, but has "
            f"shape {values.shape}"
        )
    return np.resize([check.number(x, "sigma", at_least=0) for x in values.tolist()], n_channels)
