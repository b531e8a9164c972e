import numpy as np
import pytest
from sklearn.feature_extraction.image import extract_patches_2d

from fastdl.image import extract_patches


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
