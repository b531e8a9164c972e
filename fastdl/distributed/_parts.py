"""A list of values that are made one at a time in this process, or all at once by Dask."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, ClassVar, Self


@dataclass(frozen=True)
class Parts(ABC):
    """Sources, and the functions that are still to be applied to each.

    Pending functions run as one task, so that what passes between them never leaves its worker.
    """

    sources: Sequence[Any]
    functions: tuple[Callable[..., Any], ...] = ()
    arguments: tuple[Sequence[Any] | None, ...] = ()
    remote: ClassVar[bool] = False
    """Whether each use costs a round of a scheduler."""

    def map(self, function: Callable[..., Any], each: Sequence[Any] | None = None) -> Self:
        """``function(part)`` for every part, or ``function(part, each[i])``. It is lazy."""
        return replace(
            self, functions=(*self.functions, function), arguments=(*self.arguments, each)
        )

    def pick(self, indices: Sequence[int]) -> Self:
        """Some of the parts."""
        arguments = tuple(each and [each[i] for i in indices] for each in self.arguments)
        return replace(self, sources=[self.sources[i] for i in indices], arguments=arguments)

    def _jobs(self) -> Iterator[tuple[Any, list[tuple[Any, ...]]]]:
        """Each source, with its own arguments for each function."""
        for i, source in enumerate(self.sources):
            yield source, [() if each is None else (each[i],) for each in self.arguments]

    @abstractmethod
    def keep(self) -> Self:
        """The same parts, held where they are made if there is room, for repeated use."""

    @abstractmethod
    def collect(self) -> list[Any]:
        """All the parts, here."""

    @abstractmethod
    def fold(self, combine: Callable[[Any, Any], Any]) -> Any:
        """The parts combined in pairs, in an order that depends only on their number."""


def apply_all(functions: Sequence[Any], value: Any, arguments: Sequence[Any]) -> Any:
    for function, own in zip(functions, arguments, strict=True):
        value = function(value, *own)
    return value


class LocalParts(Parts):
    """Only one part is in memory at a time, so none is ever kept."""

    def _values(self) -> Iterator[Any]:
        return (apply_all(self.functions, *job) for job in self._jobs())

    def keep(self) -> Self:
        return self

    def collect(self) -> list[Any]:
        return list(self._values())

    def fold(self, combine: Callable[[Any, Any], Any]) -> Any:
        return reduce(combine, self._values())
