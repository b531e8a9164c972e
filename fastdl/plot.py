"""Pictures of dictionaries and fits. These need Matplotlib, which the ``plot`` extra installs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdl import _validation as check
from fastdl.metrics import match_atoms

__all__ = ["atoms", "convergence", "recovery"]

# What best shows progress, in order of preference among the things that solvers record.
_PROGRESS_KEYS = ("objective", "loss", "gradient_norm", "change")
# The share of its cell that a curve may fill.
_CURVE_ROOM = 0.88


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots()[1]


def atoms(
    dictionary: ArrayLike,
    shape: Sequence[int] | None = None,
    *,
    n_columns: int | None = None,
    ax: Any = None,
) -> Any:
    """Draw the atoms in a grid, in reading order, each scaled to its own largest magnitude.

    Parameters
    ----------
    dictionary : array-like, (n_atoms, n_features)
    shape : tuple of int, optional
        An atom's shape. ``(height, width)`` gives grey tiles and ``(height, width, 3)`` colour
        ones, with zero as mid-grey. ``(length,)`` gives curves. By default the first of a grey
        square, a colour square and a curve that fits.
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
    >>> tiles, curves = Figure().subplots(1, 2)
    >>> ax = atoms(np.eye(16), ax=tiles)
    >>> ax = atoms(np.eye(16), (16,), ax=curves)
    """
    rows = check.host_array(dictionary, "dictionary", 2)
    sides = _atom_shape(shape, rows.shape[1])
    if n_columns is None:
        n_columns = math.isqrt((len(rows) - 1) // (2 if len(sides) == 1 else 1)) + 1
    across = min(check.integer(n_columns, "n_columns"), len(rows))
    peaks = np.abs(rows).max(axis=1, keepdims=True)
    scaled = (rows / np.where(peaks > 0, peaks, 1)).reshape(-1, *sides)

    ax = _axes(ax)
    if len(sides) == 1:
        _draw_curves(ax, scaled, across)
    elif len(sides) == 2:
        ax.imshow(_mosaic(scaled, across), cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
    else:
        colours = _mosaic((scaled + 1) / 2, across)
        opacity = ~np.isnan(colours[..., :1])
        ax.imshow(np.dstack([np.nan_to_num(colours), opacity]), interpolation="nearest")
    ax.set_axis_off()
    return ax


def _atom_shape(shape: Any, n: int) -> tuple[int, ...]:
    if shape is None:
        grey, colour = (math.isqrt(n),) * 2, (*(math.isqrt(n // 3),) * 2, 3)
        return next(sides for sides in (grey, colour, (n,)) if math.prod(sides) == n)
    sides = tuple(check.integer(side, "shape") for side in np.atleast_1d(shape).tolist())
    if math.prod(sides) != n:
        raise ValueError(f"atoms of {n} features cannot have shape {sides}")
    if sides[2:] not in ((), (1,), (3,)):
        raise ValueError(f"shape must be (length,), (height, width) or (height, width, 3): {sides}")
    return sides[:2] if sides[2:] == (1,) else sides


def _mosaic(tiles: Any, across: int) -> Any:
    """One picture of all tiles, with NaN between them."""
    count, height, width, *channels = tiles.shape
    down = -(-count // across)
    cells = np.full((down * across, height + 1, width + 1, *channels), np.nan)
    cells[:count, :-1, :-1] = tiles
    grid = cells.reshape(down, across, *cells.shape[1:]).swapaxes(1, 2)
    return grid.reshape(down * (height + 1), across * (width + 1), *channels)[:-1, :-1]


def _draw_curves(ax: Any, curves: Any, across: int) -> None:
    """Each curve in a cell of unit size, over a line at its zero."""
    from matplotlib.collections import LineCollection

    row, column = np.divmod(np.arange(len(curves)), across)
    x = column[:, None] + np.linspace(0, _CURVE_ROOM, curves.shape[1])
    y = curves * (_CURVE_ROOM / 2) - row[:, None]
    ax.hlines(-row, x[:, 0], x[:, -1], color="0.85", linewidth=0.6)
    ax.add_collection(LineCollection(list(np.stack([x, y], axis=-1)), linewidths=1))
    ax.set(xlim=(_CURVE_ROOM - 1, across), ylim=(-row[-1] - 0.5, 0.5))


def convergence(result: Any, key: str | None = None, *, ax: Any = None, **style: Any) -> Any:
    """Draw one quantity of a solver's history against the iteration.

    The scale is logarithmic if the values are never negative and span more than a factor of 10.
    Iterations that recorded NaN are left out. Call it again on the same Axes to compare fits.

    Parameters
    ----------
    result : a solver's result, or its ``history``
    key : str, optional
        By default the objective or loss, or else the gradient's norm or the change.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.
    **style
        For ``Axes.plot``. A `label` also brings a legend.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> convergence({"objective": [9, 1, 0.1]}, ax=Figure().subplots()).get_yscale()
    'log'
    """
    history = getattr(result, "history", result)
    if not isinstance(history, Mapping):
        raise TypeError(f"result must be a solver's result or history, not {type(result).__name__}")
    keys = [name for name in history if np.asarray(history[name]).dtype.kind in "biuf"]
    if not keys:
        raise ValueError("the history holds no numbers: the solver took no iteration")
    if key is None:
        key = next((name for name in _PROGRESS_KEYS if name in keys), keys[0])
    values = check.real_array(history[check.choice(key, "key", keys)], key, 1).astype(float)
    recorded = np.flatnonzero(np.isfinite(values))

    ax = _axes(ax)
    ax.plot(recorded + 1, values[recorded], **style)
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    positive = drawn[drawn > 0]
    wide = len(positive) and drawn.min() >= 0 and positive.max() / 10 > positive.min()
    ax.set(xlabel="iteration", ylabel=key.replace("_", " "), yscale="log" if wide else "linear")
    ax.locator_params(axis="x", integer=True)
    if "label" in style:
        ax.legend()
    return ax


def recovery(
    dictionary: ArrayLike,
    truth: ArrayLike,
    threshold: float = 0.99,
    *,
    ax: Any = None,
    **style: Any,
) -> Any:
    """Draw each true atom's distance from its learned partner, closest first, on a log scale.

    The pairs are those of `metrics.match_atoms`. Call it again on the same Axes to compare fits.

    Parameters
    ----------
    dictionary, truth : array-like, (n_atoms, n_features)
        They may differ in their numbers of atoms.
    threshold : float
        The cosine above which an atom counts as recovered. A dashed line marks its distance.
    ax, **style
        As in `convergence`. The legend gives the number recovered after any `label`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = recovery([[0, 2], [1, 1]], np.eye(2), ax=Figure().subplots())
    >>> ax.get_legend_handles_labels()[1]
    ['1 of 2 recovered']
    """
    threshold = check.number(threshold, "threshold", at_least=0, at_most=1)
    match = match_atoms(dictionary, truth)
    count, eps = len(match.error), np.finfo(float).eps
    label = f"{np.sum(match.cosine > threshold)} of {count} recovered"
    style["label"] = f"{style['label']}: {label}" if "label" in style else label

    ax = _axes(ax)
    # An exact atom has no place on a log scale, so it is drawn at rounding error.
    distances = np.maximum(np.sort(match.error), eps)
    ax.plot(np.arange(1, count + 1), distances, **{"marker": ".", **style})
    ax.axhline(max(math.sqrt(2 - 2 * threshold), eps), color="0.5", linestyle="--", linewidth=1)
    ax.set(xlabel="true atoms, closest first", ylabel="distance to the learned atom", yscale="log")
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax
