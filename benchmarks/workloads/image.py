"""Denoising and inpainting photographs that ship with scikit-image, learning included."""

import joblib
import numpy as np

from fastdl import image

from ..workload import Case, Workload

SIGMA = 25


def photograph(name, side, colour=False):
    """The middle of a photograph, as float32 from 0 to 255."""
    from skimage import color, data

    pixels = getattr(data, name)()
    if pixels.ndim == 3 and not colour:
        pixels = 255 * color.rgb2gray(pixels)
    top, left = (max(length - side, 0) // 2 for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side].astype(np.float32)


def negative_psnr(clean):
    return lambda result: 10 * np.log10(np.mean((result - clean) ** 2, dtype=np.float64) / 255**2)


def spams_pipeline(noisy):
    """Elad and Aharon's method in float32, with their weight of 30 / sigma on the noisy image."""
    import spams

    patches = image.extract_patches(noisy, 8)
    means = patches.mean(axis=1, keepdims=True)
    patches -= means
    error, threads = 64 * (1.15 * SIGMA) ** 2, {"numThreads": joblib.cpu_count()}
    atoms = spams.trainDL(
        patches.T, K=256, mode=4, lambda1=error, iter=200, batchsize=512, verbose=False, **threads
    )
    codes = spams.omp(patches.T, atoms, L=64, eps=error, lambda1=0.0, **threads)
    fitted = codes.T @ atoms.T
    fitted += means
    down, across = (np.convolve(np.ones(length - 7), np.ones(8)) for length in noisy.shape)
    share = 30 / SIGMA / (30 / SIGMA + np.outer(down, across))
    return (1 - share) * image.assemble_patches(fitted, noisy.shape, 8) + share * noisy


def denoise(name, side):
    clean = photograph(name, side)
    noisy = clean + SIGMA * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    return Case(
        run=lambda: image.denoise(noisy, SIGMA),
        quality=negative_psnr(clean),
        peers={"SPAMS": lambda: lambda: spams_pipeline(noisy)},
    )


def scattered(shape):
    return np.random.default_rng(0).random(shape) < 0.5


def scratches(shape):
    row, column = np.indices(shape)
    return ((row + 2 * column) % 61 >= 7) & ((3 * row - column) % 97 >= 9)


def holes(shape):
    row, column = np.indices(shape)
    return ((row + 24) % 48 >= 12) | ((column + 24) % 48 >= 12)


def inpaint(name, side, damage, colour=False):
    clean = photograph(name, side, colour)
    observed = {"scattered": scattered, "scratches": scratches, "holes": holes}[damage]
    mask, axis = observed(clean.shape[:2]), -1 if colour else None
    damaged = clean * (mask[..., None] if colour else mask)

    def with_biharmonic():
        from skimage.restoration import inpaint_biharmonic

        # Solving each hole apart is the faster way when they are small and separate.
        options = {"channel_axis": axis, "split_into_regions": damage == "holes"}
        return lambda: inpaint_biharmonic(damaged, ~mask, **options)

    return Case(
        run=lambda: image.inpaint(damaged, mask, channel_axis=axis),
        quality=negative_psnr(clean),
        peers={"biharmonic": with_biharmonic},
    )


def _workload(build, acceptable, **options):
    name = "_".join([build.__name__, *(x if isinstance(x, str) else k for k, x in options.items())])
    return Workload(
        name, build, options | {"side": 512}, options | {"side": 64}, "−PSNR", -acceptable
    )


WORKLOADS = [
    _workload(denoise, 26, name="camera"),
    _workload(denoise, 26, name="astronaut"),
    _workload(denoise, 30, name="brick"),
    _workload(denoise, 28, name="coffee"),
    _workload(denoise, 23, name="grass"),
    _workload(inpaint, 28, name="camera", damage="scattered"),
    _workload(inpaint, 28, name="camera", damage="scratches"),
    _workload(inpaint, 28, name="camera", damage="holes"),
    _workload(inpaint, 36, name="brick", damage="scratches"),
    _workload(inpaint, 28, name="astronaut", damage="scratches", colour=True),
]
