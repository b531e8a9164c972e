import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dct, dctn
from scipy.sparse import csr_array
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

from fastdl.cpu.membrane import fill_smoothly
from fastdl.cpu.patches import expand
from fastdl.cpu.spectra import Canvas, shrink
from fastdl.image import _waves, assemble_patches, extract_patches, overcomplete_dct
from fastdl.image._layout import all_corners, grid
from fastdl.image._overlap import centred_patches
from tests.support import TOLERANCE, assert_close


def test_matches_scikit_learn(rng):
    image = rng.integers(256, size=(9, 11, 3), dtype=np.uint8)
    expected = extract_patches_2d(image, (3, 4)).reshape(-1, 36)
    np.testing.assert_array_equal(extract_patches(image, (3, 4), channel_axis=-1), expected)
    first = np.moveaxis(image, -1, 0)
    np.testing.assert_array_equal(extract_patches(first, (3, 4), channel_axis=0), expected)


def test_a_stride_covers_every_pixel():
    patches = extract_patches(np.arange(70).reshape(7, 10), 3, stride=3)
    assert (len(patches), set(patches.flat)) == (12, set(range(70)))


def test_a_random_choice_without_means(dtype, rng):
    image = rng.random((20, 20)).astype(dtype)
    before = image.copy()
    patches = extract_patches(image, 4, max_patches=50, remove_mean=True, random_state=0)
    assert (np.unique(patches, axis=0).shape, patches.dtype) == ((50, 16), dtype)
    np.testing.assert_allclose(patches.mean(axis=1), 0, atol=1e-7)
    np.testing.assert_array_equal(image, before)


@pytest.mark.parametrize(
    ("shape", "message"), [((9, 9, 3), "channel_axis"), ((5, 9), "does not fit"), ((9,), "2-D")]
)
def test_bad_images_are_refused(shape, message):
    with pytest.raises(ValueError, match=message):
        extract_patches(np.ones(shape))


@pytest.mark.parametrize(("shape", "size"), [((9, 11, 3), (3, 4)), ((40, 300, 2), (5, 19))])
def test_assembly_matches_scikit_learn(shape, size, dtype, rng):
    patches = rng.random(extract_patches(np.ones(shape), size, channel_axis=2).shape).astype(dtype)
    expected = reconstruct_from_patches_2d(patches.reshape(-1, *size, shape[2]), shape)
    image = assemble_patches(patches, shape, size, channel_axis=2)
    assert image.dtype == dtype
    assert_close(image, expected, TOLERANCE[dtype])
    serial = assemble_patches(patches, shape, size, channel_axis=2, n_jobs=1)
    np.testing.assert_array_equal(image, serial)


@given(st.tuples(*[st.integers(1, 20)] * 5), st.sampled_from([None, 0, 1, -1]))
def test_assembly_undoes_extraction(numbers, channel_axis):
    height, width, below, beside, stride = numbers
    shape = [height + below - 1, width + beside - 1]
    if channel_axis is not None:
        shape.insert(channel_axis % 3, 3)
    image = np.random.default_rng(0).random(shape)
    options = {"stride": min(stride, height, width), "channel_axis": channel_axis}
    patches = extract_patches(image, (height, width), **options)
    assert_close(assemble_patches(patches, shape, (height, width), **options), image, 1e-14)


@pytest.mark.parametrize("size", [(1, 1), (8, 8), (3, 21)])
def test_the_gather_kernel_matches_numpy(size, dtype, rng):
    image = rng.random((30, 40, 2)).astype(dtype)
    patches, means = centred_patches(image, all_corners(grid(image.shape, size, 1)), size, None)
    expected = np.moveaxis(extract_patches_2d(image, size), -1, 1)
    assert_close(means, expected.mean(axis=(2, 3)), TOLERANCE[dtype])
    assert_close(patches + means[..., None, None], expected, TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("shape", "stride", "message"),
    [
        ((5, 5), 1, r"gives \(16, 4\)"),
        ((5, 5), 3, "gaps"),
        ((9,), 1, "2 or 3"),
        ((0, 5), 1, "least"),
    ],
)
def test_patches_that_do_not_make_the_image_are_refused(shape, stride, message):
    with pytest.raises(ValueError, match=message):
        assemble_patches(np.ones((4, 4)), shape, 2, stride=stride)


def test_a_complete_dct_is_scipys():
    transform = dctn(np.eye(24).reshape(24, 4, 6), axes=(1, 2), norm="ortho").reshape(24, 24)
    assert_close(overcomplete_dct((4, 6), 24), transform.T, 1e-14)


@given(st.integers(1, 8), st.integers(2, 8), st.integers(1, 4), st.integers(1, 300))
def test_dct_atoms_have_unit_norm_and_full_rank(height, width, n_channels, n_atoms):
    atoms = overcomplete_dct((height, width), n_atoms, n_channels=n_channels)
    assert atoms.shape == (n_atoms, height * width * n_channels)
    assert np.linalg.matrix_rank(atoms) == min(atoms.shape)
    np.testing.assert_allclose(np.linalg.norm(atoms, axis=1), 1)
    np.testing.assert_allclose(atoms[1:].mean(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize("n_features", [1, 16, 37])
def test_codes_expand_to_their_product(rng, dtype, n_features):
    dense = (rng.normal(size=(9, 6)) * np.tri(9, 6, -1)).astype(dtype)
    codes, atoms = csr_array(dense), rng.normal(size=(6, n_features)).astype(dtype)
    out = np.full((9, n_features), np.nan, dtype)
    expand(codes.indptr, codes.indices, codes.data, atoms, out)
    assert_close(out, dense @ atoms, TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("n_channels", "height", "width"), [(1, 16, 16), (3, 6, 22), (2, 2, 2), (1, 18, 4)]
)
def test_shrinking_spectra_matches_the_fft(rng, n_channels, height, width):
    shape = n_channels, 3 * height + 1, 3 * width
    planes, velocity = rng.normal(size=(2, *shape)).astype(np.float32)
    missing = (rng.random(shape) < 1 / (height * width * n_channels)).astype(np.float32)
    tops = np.arange(1, shape[1] - height + 1, height // 2)
    lefts = np.arange(0, shape[2] - width + 1, width // 2)
    arch = np.outer(*(np.sin(np.pi * (np.arange(n) + 0.5) / n) for n in (height, width)))
    taper, colours = arch**_waves._TAPER, dct(np.eye(n_channels), axis=0, norm="ortho")
    # The kernel's norm is that of real coefficients, which hold half of most waves' power.
    halves = np.outer(*(np.where(np.arange(n) % (n // 2), 0.5, 1) for n in (height, width)))
    step = velocity.astype(np.float64)
    for top, left in all_corners((tops, lefts)):
        place = np.s_[:, top : top + height, left : left + width]
        window = np.tensordot(colours, planes[place], 1)
        window -= np.sum(window * taper**2, axis=(1, 2), keepdims=True) / np.sum(taper**2)
        waves = np.fft.fft2(window * taper, norm="ortho")
        bar = 0.1 * np.sum(halves * np.abs(waves) ** 2) ** 0.5
        faint = np.fft.ifft2(waves * bar / (np.abs(waves) ** 2 + bar), norm="ortho").real
        step[place] += np.tensordot(colours.T, faint, 1) * arch**2 / taper * _waves._RELAXATION

    def mixed(array):
        return np.tensordot(colours, array, 1).astype(np.float32)

    canvas = Canvas(mixed(planes), missing, mixed(velocity))
    shrink(canvas, (tops, lefts), _waves._transform(height, width, n_channels), 0.1, 0.5, None)
    assert missing.any()
    assert_close(canvas.planes, mixed(planes - step * missing), 1e-5)
    assert_close(canvas.velocity, mixed(0.5 * step * missing), 1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (7, 10), (33, 40)])
def test_a_membrane_lies_between_the_observed_pixels(rng, shape):
    missing = rng.random(shape) < 0.8
    missing[0, 0] = False
    given = np.where(missing, 0, rng.uniform(1, 2, shape)).astype(np.float32)
    plane = given.copy()
    fill_smoothly(plane, missing)
    np.testing.assert_array_equal(plane[~missing], given[~missing])
    assert 1 <= plane.min() <= plane.max() <= 2
