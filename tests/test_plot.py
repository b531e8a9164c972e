import numpy as np
import pytest
from matplotlib.figure import Figure

from fastdl import plot, sphere


@pytest.fixture
def ax():
    return Figure().subplots()


def test_atoms_are_tiled_at_full_contrast(ax):
    assert plot.atoms([[2, -4], [0, 0], [1, 1]], (1, 2), ax=ax) is ax
    gap = np.nan
    expected = [[0.5, -1, gap, 0, 0], [gap] * 5, [1, 1, gap, gap, gap]]
    np.testing.assert_array_equal(ax.images[0].get_array().filled(gap), expected)


def test_colour_atoms_have_clear_gaps(ax):
    plot.atoms([[2, 0, -2], [0, 1, 0]], ax=ax)
    expected = [[[1, 0.5, 0, 1], [0, 0, 0, 0], [0.5, 1, 0.5, 1]]]
    np.testing.assert_array_equal(ax.images[0].get_array(), expected)


def test_other_atoms_are_curves_in_their_own_cells(ax):
    plot.atoms([[0, 4], [1, -1], [0, 0]], n_columns=2, ax=ax)
    curves = np.array(ax.collections[-1].get_segments())
    np.testing.assert_allclose(curves[:, 0, 0], [0, 1, 0])
    np.testing.assert_allclose(curves[..., 1], [[0, 0.44], [0.44, -0.44], [-1, -1]])


@pytest.mark.parametrize(
    ("shape", "message"), [((3, 3), "cannot have"), ((2, 2, 2), "must be"), ((-2, -4), "at least")]
)
def test_bad_shapes_are_refused(shape, message, ax):
    with pytest.raises(ValueError, match=message):
        plot.atoms(np.eye(8), shape, ax=ax)


def test_convergence_of_a_solver(ax, rng):
    result = sphere.minimize(rng.laplace(size=(200, 3)), random_state=0, backend="reference")
    plot.convergence(result, ax=ax, label="first")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), result.history["gradient_norm"])
    assert (ax.get_ylabel(), ax.get_yscale()) == ("gradient norm", "log")
    assert ax.get_legend().get_texts()[0].get_text() == "first"


def test_convergence_skips_gaps_and_keeps_negative_values_in_view(ax):
    plot.convergence({"stage": ["a"] * 3, "change": [100, np.nan, 1]}, ax=ax)
    assert (ax.lines[0].get_xydata().tolist(), ax.get_yscale()) == ([[1, 100], [3, 1]], "log")
    assert plot.convergence({"value": [1, -1]}, ax=ax).get_yscale() == "linear"


@pytest.mark.parametrize(
    ("history", "message"),
    [({"loss": [1]}, "one of 'loss'"), ({}, "no iteration"), ([1, 2], "result or history")],
)
def test_bad_histories_are_refused(history, message, ax):
    with pytest.raises((ValueError, TypeError), match=message):
        plot.convergence(history, "value", ax=ax)


def test_recovery_sorts_the_distances(ax):
    plot.recovery([[0, 3, 4], [-2, 0, 0]], np.eye(3), ax=ax, label="fit")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [0, 0.4**0.5, 1], atol=1e-15)
    assert ax.get_legend().get_texts()[0].get_text() == "fit: 1 of 3 recovered"
    ax.figure.draw_without_rendering()


def test_a_figure_is_made_when_none_is_given():
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure = plot.atoms(np.eye(4)).figure
    assert plt.fignum_exists(figure.number)
    plt.close(figure)
