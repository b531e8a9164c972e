"""What the states of the minibatch solvers have in common."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

from fastdl._protocols import Array, Backend


@dataclass(eq=False)
class Resumable:
    """A state of only arrays and numbers, from which its solver goes on exactly."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type in (int, float):  # A file gives them back as arrays.
                setattr(self, field.name, field.type(getattr(self, field.name)))

    def moved(self, convert: Callable[[Array], Array]) -> Self:
        """A copy with each array converted. Solvers replace arrays, and never write to them."""
        arrays = {k: convert(v) for k, v in vars(self).items() if not isinstance(v, int | float)}
        return replace(self, **arrays)

    def snapshot(self, backend: Backend) -> Self:
        """A copy on the host that shares no memory, for a callback to keep or change."""
        return self.moved(lambda array: backend.to_host(array).copy())
