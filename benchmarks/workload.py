"""What a row of the workload table holds."""

import hashlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    """A workload with its data made.

    `run` is the timed call. Each of `peers` imports and prepares a peer, and returns its timed
    call. `quality` scores what any of these calls returned, so a fast wrong answer shows.
    """

    run: Callable[[], object]
    quality: Callable[[object], float]
    peers: dict[str, Callable[[], Callable[[], object]]] = field(default_factory=dict)
    floor: Callable[[], object] | None = None
    """A call that stands for the hardware's limit, such as one read of the samples."""


@dataclass(frozen=True)
class Workload:
    """`build` makes a `Case` from the keywords of `full`, or of `small` for a smoke test."""

    name: str
    build: Callable[..., Case]
    full: dict
    small: dict
    measure: str
    """What `Case.quality` measures. Lower is better."""
    acceptable: float
    """The quality that fastdl must reach at the small size."""
    iterative: bool = False
    """Whether `Case.run` returns a result with ``n_iter``."""
    available: Callable[[], bool] = lambda: True

    @property
    def version(self):
        """Changes with the workload, so that asv compares only like with like."""
        source = inspect.getsource(self.build) + repr(self.full)
        return hashlib.sha256(source.encode()).hexdigest()
