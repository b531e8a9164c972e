"""Saving a long fit as it goes."""

import os
import time
from pathlib import Path
from typing import Any

from fastdl import _validation as check
from fastdl.io import load, save


class Checkpoint:
    """A callback for `learn` or `train` that keeps the fit's state in a file.

    Each write replaces the file whole, so a fit may be killed at any moment. Given `state`, and
    the same samples and options, the next run goes on as if it had not been.

    Parameters
    ----------
    path : str or path
    seconds : float
        The least time between writes. The first iteration is always written.

    Examples
    --------
    >>> import tempfile, numpy as np, fastdl
    >>> folder = tempfile.TemporaryDirectory()
    >>> checkpoint = Checkpoint(f"{folder.name}/fit.npz")
    >>> result = fastdl.learn(np.eye(3), 3, state=checkpoint.state, callback=checkpoint)
    >>> checkpoint.state.n_steps
    1
    >>> folder.cleanup()
    """

    def __init__(self, path: str | os.PathLike[str], seconds: float = 60) -> None:
        self._path = Path(path)
        self._seconds = check.number(seconds, "seconds", at_least=0)
        self._due = -float("inf")

    @property
    def state(self) -> Any:
        """What the file holds, or None if there is no file yet."""
        return load(self._path) if self._path.exists() else None

    def __call__(self, progress: dict[str, Any]) -> None:
        if "state" not in progress:
            raise TypeError("only learn and train have a state that a Checkpoint can keep")
        if time.monotonic() >= self._due:
            save(progress["state"], self._path)
            self._due = time.monotonic() + self._seconds
