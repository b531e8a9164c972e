"""What every solver reports, while it runs and when it stops."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, Self, TypeAlias

import numpy as np
from tqdm.auto import tqdm

from fastdl import _validation as check

Callback: TypeAlias = Callable[[dict[str, Any]], object]


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """How a solver ended.

    Attributes
    ----------
    converged : bool
        Whether it met its own stopping test. If not, it has warned, unless the callback stopped it.
    stop_reason : str
        ``"max_iter"``, ``"callback"``, or one of the solver's own words.
    n_iter : int
        The iterations it took.
    history : mapping of str to ndarray
        For each recorded quantity, one entry an iteration.
    """

    converged: bool
    stop_reason: str
    n_iter: int
    history: Mapping[str, Any] = field(repr=False)


class Monitor:
    """Counts a solver's iterations, and feeds the history, the progress bar and the callback."""

    def __init__(
        self, name: str, max_iter: int, callback: Callback | None = None, verbose: bool = False
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, not {type(callback).__name__}")
        self.name = name
        self.max_iter = check.integer(max_iter, "max_iter", at_least=0)
        self.n_iter = 0
        self.stop_reason = None if self.max_iter else "max_iter"
        self._callback = callback
        self._history: dict[str, list[Any]] = {}
        # Even a disabled bar starts a thread and takes a multiprocessing lock.
        self._bar = tqdm(desc=name, total=self.max_iter) if verbose else None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar is not None:
            self._bar.close()

    @property
    def running(self) -> bool:
        """Whether the solver may take another iteration."""
        return self.stop_reason is None

    def record(self, state: Callable[[], dict[str, Any]] = dict, /, **numbers: Any) -> None:
        """End an iteration. The callback gets `numbers` and the arrays that ``state()`` gives."""
        self.n_iter += 1
        for key, value in numbers.items():
            self._history.setdefault(key, []).append(value)
        if self._bar is not None:
            self._bar.set_postfix(numbers, refresh=False)
            self._bar.update()
        if self._callback and self._callback({"n_iter": self.n_iter, **numbers, **state()}):
            self.stop_reason = "callback"
        elif self.n_iter >= self.max_iter:
            self.stop_reason = "max_iter"

    def outcome(
        self, converged: bool, stop_reason: str | None = None, advice: str = ""
    ) -> dict[str, Any]:
        """The fields of `Result`. Call it from the public function, so that warnings point out."""
        stop_reason = stop_reason or self.stop_reason
        if not converged and stop_reason != "callback":
            # scikit-learn takes a second to import.
            from sklearn.exceptions import ConvergenceWarning

            warnings.warn(
                f"{self.name} stopped without converging after {self.n_iter} iterations "
                f"(stop_reason={stop_reason!r}){advice and ': '}{advice}",
                ConvergenceWarning,
                stacklevel=3,
            )
        return {
            "converged": converged,
            "stop_reason": stop_reason,
            "n_iter": self.n_iter,
            "history": {key: np.array(values) for key, values in self._history.items()},
        }
