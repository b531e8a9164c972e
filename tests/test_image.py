"""Denoising, inpainting and the estimate of noise."""

import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from skimage.restoration import inpaint_biharmonic

from benchmarks.workloads.image import holes, scattered, scratches
from examples import restore
from fastdl.image import (
    _overlap,
    denoise,
    estimate_sigma,
    inpaint,
    learn_dictionary,
    overcomplete_dct,
)
from tests.support import assert_close

GREY = data.camera()[100:228, 180:308]
COLOUR = data.astronaut()[60:156, 160:256]
SMALL = GREY[30:54, 20:50].astype(float)

# Both restorers as functions of the image alone.
both = pytest.mark.parametrize(
    "restorer",
    [
        denoise,
        lambda image, **options: inpaint(image, scattered(SMALL.shape), **options),
    ],
    ids=["denoise", "inpaint"],
)


def with_noise(image, sigma):
    return np.random.default_rng(1).normal(image, sigma)


def test_learning_beats_cosines():
    noisy = with_noise(GREY, 25)
    cosines = restore.psnr(denoise(noisy, 25, dictionary=overcomplete_dct()), GREY)
    assert restore.psnr(denoise(noisy, 25), GREY) > cosines + 0.5 > restore.psnr(noisy, GREY) + 8


def test_channels_are_better_coded_together():
    noisy = with_noise(COLOUR, 25)
    apart = np.dstack([denoise(noisy[..., c], 25) for c in range(3)])
    together = denoise(noisy, 25, channel_axis=-1)
    assert restore.psnr(together, COLOUR) > restore.psnr(apart, COLOUR) + 1
    first = denoise(np.moveaxis(noisy, -1, 0), 25, channel_axis=0)
    np.testing.assert_array_equal(np.moveaxis(first, 0, -1), together)


def test_each_channel_has_its_own_noise():
    clean = np.dstack([COLOUR, np.full(COLOUR.shape[:2], 255)])
    noisy = with_noise(clean, [0, 10, 40, 0])
    result = denoise(noisy, [0, 10, 40, 5], channel_axis=2)
    errors = np.std(result - clean, axis=(0, 1))
    assert (errors <= [0, 6, 12, 0]).all()
    atoms = learn_dictionary(noisy, [0, 10, 40, 5], channel_axis=2)
    np.testing.assert_allclose(np.linalg.norm(atoms, axis=1), 1)
    assert_close(denoise(noisy, [0, 10, 40, 5], dictionary=atoms, channel_axis=2), result, 1e-4)


@pytest.mark.parametrize("sigma", [5, 25, 60])
def test_noise_is_estimated(sigma):
    assert estimate_sigma(with_noise(GREY, sigma)) == pytest.approx(sigma, rel=0.06)
    sigmas = sigma * np.array([1, 2, 3])
    estimates = estimate_sigma(with_noise(COLOUR, sigmas), channel_axis=-1)
    grain = estimate_sigma(COLOUR, channel_axis=-1)  # The photograph's own.
    assert estimates == pytest.approx(np.hypot(sigmas, grain), rel=0.1)


def test_borders_and_clipping_do_not_hide_the_noise():
    noisy = with_noise(GREY, 15)
    assert estimate_sigma(np.pad(noisy, 16)) == pytest.approx(15, rel=0.1)
    assert estimate_sigma(noisy.clip(25, 255)) == pytest.approx(15, rel=0.1)


@pytest.mark.parametrize("image", [np.full((20, 20), 7), np.tri(64), np.ones((1, 1))])
def test_an_image_without_noise_is_copied(image):
    result = denoise(image)
    np.testing.assert_array_equal(result, image)
    assert result is not image
    with pytest.raises(ValueError, match="no noise"):
        learn_dictionary(image)


def test_noise_too_faint_for_float32_is_still_removed():
    clean = np.kron(np.eye(2), np.ones((32, 32)))
    noisy = with_noise(clean, 1e-9)
    assert np.std((denoise(noisy, 1e-9) - clean)[:20, :20]) < 0.3e-9


def specks(shape):
    return np.random.default_rng(0).random(shape) < 0.9


@pytest.mark.parametrize("damage", [specks, scattered, scratches, holes])
def test_inpainting_beats_the_biharmonic_method(damage):
    clean = data.brick()[:128, :128]
    mask = damage(clean.shape)
    result = inpaint(np.where(mask, clean, np.nan), mask)
    np.testing.assert_array_equal(result[mask], clean[mask])
    peer = 255 * inpaint_biharmonic(clean, ~mask)
    assert restore.psnr(result, clean) > restore.psnr(peer, clean) + 1


@pytest.mark.parametrize("hole", [0, 4])
@pytest.mark.parametrize("across", [0, 1], ids=["interlaced", "chequered"])
def test_a_regular_mask_leaves_no_pattern(across, hole):
    clean = data.grass()[:128, :128]
    rows, columns = np.indices(clean.shape)
    mask = (rows + across * columns) % 2 == 0
    mask[50 : 50 + hole, 50 : 50 + hole] = False
    peer = 255 * inpaint_biharmonic(clean, ~mask)
    assert restore.psnr(inpaint(clean * mask, mask), clean) > restore.psnr(peer, clean) - 1


def test_learned_atoms_improve_on_the_waves_where_shapes_repeat():
    clean = data.page()[:128, :192]
    mask = scratches(clean.shape)
    cosines = inpaint(clean * mask, mask, dictionary=overcomplete_dct(8, 64))
    assert restore.psnr(inpaint(clean * mask, mask), clean) > restore.psnr(cosines, clean) + 0.1


@pytest.mark.parametrize(
    ("side", "gap", "learns"),
    [
        (64, np.s_[9:11], False),
        (64, np.s_[9:12, 9:12], True),
        (64, np.s_[:, -2:], True),
        (24, np.s_[9:12, 9:12], False),
    ],
)
def test_atoms_are_learned_for_wide_gaps_from_enough_patches(side, gap, learns):
    clean, mask = data.grass()[:side, :side] / 255, np.ones((side, side), bool)
    mask[gap] = False
    one, other = (inpaint(clean * mask, mask, random_state=seed) for seed in (0, 1))
    assert np.array_equal(one, other) != learns


def test_each_channel_may_have_its_own_mask():
    clean = np.moveaxis(COLOUR, -1, 0)
    mask = scattered(clean.shape)
    result = inpaint(clean * mask, mask, channel_axis=0)
    apart = np.array([inpaint(*pair) for pair in zip(clean * mask, mask, strict=True)])
    assert restore.psnr(result, clean) > restore.psnr(apart, clean) + 2


def test_a_large_hole_is_filled_smoothly():
    ramp = np.add.outer(np.arange(100.0), np.arange(100))
    mask = np.pad(np.zeros((50, 50), bool), 25, constant_values=True)
    assert np.abs(inpaint(ramp * mask, mask) - ramp).max() < 10


def test_extreme_masks():
    np.testing.assert_array_equal(inpaint(SMALL, np.ones(SMALL.shape)), SMALL)
    one = np.arange(SMALL.size).reshape(SMALL.shape) == 0
    assert (inpaint(SMALL, one) == SMALL[0, 0]).all()


@given(st.tuples(*[st.integers(1, 14)] * 4), st.integers(1, 3))
def test_any_size_works(sides, n_channels):
    image = with_noise(np.zeros((*sides[:2], n_channels)), 1)
    mask = scattered(sides[:2])
    mask[0, 0] = True
    options = {"patch_size": sides[2:], "n_atoms": 5, "channel_axis": -1}
    for result in (denoise(image, **options), inpaint(image, mask, **options)):
        assert result.shape == image.shape
        assert np.abs(result).max() <= 2 * np.abs(image).max()


@pytest.mark.parametrize("stride", [1, 3, 8])
def test_tiles_and_batches_leave_no_seams(stride, monkeypatch):
    noisy, options = with_noise(GREY[:50, :70], 20), {"dictionary": overcomplete_dct()}
    whole = denoise(noisy, 20, stride=stride, **options)
    monkeypatch.setattr(_overlap, "_TILE_SIDE", 20)
    monkeypatch.setattr(_overlap, "_BATCH_ENTRIES", 64 * 100)
    assert_close(denoise(noisy, 20, stride=stride, **options), whole, 1e-4)


def test_inpainting_in_tiles_is_as_good(monkeypatch):
    mask = scratches(GREY.shape)
    whole = restore.psnr(inpaint(GREY, mask), GREY)
    monkeypatch.setattr(_overlap, "_TILE_SIDE", 50)
    assert restore.psnr(inpaint(GREY, mask), GREY) > whole - 0.3


def test_denoising_needs_no_more_memory_for_a_larger_image():
    def extra_bytes(side):
        image = np.resize(GREY, (side, side))
        tracemalloc.start()
        try:
            denoise(image, 40, stride=8)
            return tracemalloc.get_traced_memory()[1] - image.nbytes
        finally:
            tracemalloc.stop()

    denoise(GREY, 10)  # Compile.
    assert extra_bytes(2048) < extra_bytes(1024) + 2**20 < 2**26


def test_threads_do_not_change_the_result():
    noisy, mask = with_noise(GREY, 20), scattered(GREY.shape)
    np.testing.assert_array_equal(denoise(noisy), denoise(noisy, n_jobs=1))
    np.testing.assert_array_equal(inpaint(GREY, mask), inpaint(GREY, mask, n_jobs=1))


@both
@pytest.mark.parametrize(("scale", "offset"), [(2.0**-900, 0), (2.0**900, 0), (1, 2.0**30)])
def test_units_do_not_matter(restorer, scale, offset):
    assert_close((restorer(SMALL * scale + offset) - offset) / scale, restorer(SMALL), 1e-3)


@pytest.mark.parametrize("kind", [np.uint8, np.int16, np.uint64, np.float16, np.float32])
def test_the_dtype_is_kept_and_never_wraps(kind):
    top = np.iinfo(kind).max if np.issubdtype(kind, np.integer) else np.finfo(kind).max
    image = np.tri(24, dtype=kind) * kind(top)
    for result in (denoise(image, float(top) / 10), inpaint(image, scattered(image.shape))):
        assert result.dtype == kind
        assert np.mean(np.abs(result.astype(float) - image)) < float(top) / 20


@both
@pytest.mark.parametrize(
    "options",
    [
        {"patch_size": 0},
        {"patch_size": (2, 2, 2)},
        {"n_atoms": 0},
        {"dictionary": np.eye(9)},
        {"channel_axis": 0},
        {"backend": "gpu"},
        {"n_jobs": 0},
        {"random_state": -1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_options_are_named(restorer, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        restorer(SMALL, **options)


def test_huge_patches_are_refused():
    with pytest.raises(ValueError, match="limit of 4096 values"):
        denoise(GREY, 10, patch_size=100)


@pytest.mark.parametrize("sigma", [-1, np.nan, np.inf, [1, 2], "auto", True])
def test_bad_sigmas_are_refused(sigma):
    with pytest.raises((ValueError, TypeError), match="sigma"):
        denoise(SMALL, sigma)


@pytest.mark.parametrize(
    ("mask", "message"),
    [(np.ones((3, 3)), "shape"), (SMALL, "only True"), (SMALL < 0, "True means observed")],
)
def test_bad_masks_are_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        inpaint(SMALL, mask)


@both
def test_verbose_shows_a_bar(restorer, capsys):
    restorer(SMALL, verbose=True)
    assert "100%" in capsys.readouterr().err


def test_example(tmp_path, capsys):
    restore.main(48, tmp_path)
    psnr = {k: float(x) for k, x in re.findall(r"(\w+): (\S+) dB", capsys.readouterr().out)}
    assert psnr["denoised"] > psnr["noisy"] + 5
    assert psnr["inpainted"] > psnr["damaged"] + 15
    assert (tmp_path / "restore.png").exists()


def test_a_hot_pixel_does_not_spoil_the_inpainting_elsewhere(rng):
    clean = np.tile([0.0, 0, 90, 90], (48, 12))
    mask = rng.random(clean.shape) < 0.8
    clean[0, 0], mask[0, 0] = 1e12, True
    restored = inpaint(clean * mask, mask)
    assert restored[0, 0] == 1e12
    assert np.abs(restored - clean)[16:, 16:].mean() < 2


def test_denoise_warns_if_a_no_data_value_swamps_the_noise(rng):
    noisy = rng.normal(100, 10, (16, 16))
    noisy[:2] = -3.4e38
    with pytest.warns(UserWarning, match="missing data") as caught:
        denoise(noisy, 10)
    assert caught[0].filename == __file__
