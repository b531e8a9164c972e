import numpy as np
import pytest
from matplotlib.figure import Figure

from fastdl import plot


def test_atoms_are_tiled_at_full_contrast():
    ax = plot.atoms([[2, -4], [0, 0], [1, 1]], (1, 2), ax=Figure().subplots())
    gap = np.nan
    expected = [[0.5, -1, gap, 0, 0], [gap] * 5, [1, 1, gap, gap, gap]]
    np.testing.assert_array_equal(ax.images[0].get_array().filled(gap), expected)


def test_atoms_that_are_not_square_need_a_shape():
    with pytest.raises(ValueError, match="give their shape"):
        plot.atoms(np.eye(3))
