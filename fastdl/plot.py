"""Pictures of dictionaries. These need Matplotlib, which the ``plot`` extra installs."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check

__all__ = ["atoms"]


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots()[1]


def atoms(
    dictionary: ArrayLike,
    shape: tuple[int, int] | None = None,
    *,
    n_columns: int | None = None,
    ax: Any = None,
) -> Any:
    """Draw the atoms as a grid of grey tiles, each at full contrast with zero as mid-grey.

    Parameters
    ----------
    dictionary : array-like of shape (n_atoms, n_features)
    shape : (int, int), optional
        An atom's height and width. By default square.
    n_columns : int, optional
        By default the grid is about square.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = atoms(np.eye(16), ax=Figure().subplots())
    """
    rows = check.host_array(dictionary, "dictionary", 2)
    count, n = rows.shape
    height, width = (check.integer(side, "shape") for side in shape or (math.isqrt(n),) * 2)
    if height * width != n:
        raise ValueError(f"atoms of {n} features are not {height} × {width}: give their shape")
    across = (
        math.isqrt(count - 1) + 1 if n_columns is None else check.integer(n_columns, "n_columns")
    )
    down = -(-count // across)

    peaks = np.abs(rows).max(axis=1, keepdims=True)
    tiles = np.full((down * across, height + 1, width + 1), np.nan)
    tiles[:count, :-1, :-1] = (rows / np.where(peaks > 0, peaks, 1)).reshape(count, height, width)
    grid = tiles.reshape(down, across, height + 1, width + 1).swapaxes(1, 2)
    picture = grid.reshape(down * (height + 1), -1)[:-1, :-1]

    ax = _axes(ax)
    ax.imshow(picture, cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
    ax.set_axis_off()
    return ax
