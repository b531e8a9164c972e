"""Restoration on every backend. This runs on GPU machines too, so it needs no photographs."""

import numpy as np

from fastdl import omp
from fastdl.image import denoise, extract_patches, inpaint, overcomplete_dct
from tests.support import assert_close


def test_denoising_matches_its_definition(backend, rng):
    noisy, atoms = rng.normal(100 * np.tri(7, 8), 10), overcomplete_dct(4, 25)
    sums, weights = np.zeros((2, *noisy.shape))
    tol = 10**2 * (15 + 1.2 * 30**0.5)
    for (top, left), patch in zip(np.ndindex(4, 5), extract_patches(noisy, 4), strict=True):
        code = omp([patch - patch.mean()], atoms, tol=tol, backend="reference")
        place, weight = np.s_[top : top + 4, left : left + 4], (1 + code.nnz) ** -0.5
        sums[place] += weight * (code @ atoms + patch.mean()).reshape(4, 4)
        weights[place] += weight
    result = denoise(noisy, 10, dictionary=atoms, patch_size=4, backend=backend)
    assert_close(result, sums / weights, 1e-6)


def test_inpainting_uses_a_given_dictionary(backend):
    stripes, mask = np.tile([1.0, -1.0], (4, 3)), np.arange(24).reshape(4, 6) != 8
    result = inpaint(stripes * mask, mask, dictionary=[[1, -1] * 2], patch_size=2, backend=backend)
    np.testing.assert_allclose(result, stripes, atol=0.1)
