"""Models in files: a versioned ``.npz`` without pickle, which every later release opens."""

import os
from pathlib import Path
from typing import Any

from fastdl.io import _archive, _packing

__all__ = ["load", "save"]


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a model to a file, whole or not at all.

    Parameters
    ----------
    model : object
        A fitted estimator, a `Learner` or `autoencoder.Trainer`, the result of `learn`,
        `sphere.recover` or `autoencoder.train`, or the ``state`` of a fit. What belongs to this
        process or machine is left out: `backend`, `n_jobs`, `verbose`, `callback` and a
        `random_state` that is no int.
    path : path-like
        The file's exact name. If saving fails, a file that was there is left as it was.

    Examples
    --------
    >>> import fastdl, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(fastdl.SparseCoder([[1, 0], [0, 1]]), f"{folder}/coder.npz")
    ...     load(f"{folder}/coder.npz").transform([[3, 2]])
    array([[3., 0.]])
    """
    kind, entries = _packing.pack(model)
    _archive.write(Path(path), kind, entries)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, in this release or an earlier one. No code in the file is run.

    Returns
    -------
    model : object
        Of the class that was saved, with NumPy arrays wherever it was fitted.

    Raises
    ------
    ValueError
        If the file is damaged, was not written by `save`, or is in a newer format.
    """
    kind, entries = _archive.read(Path(path))
    try:
        return _packing.unpack(kind, entries)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} does not hold a model that fastdl can use: {error}") from error
