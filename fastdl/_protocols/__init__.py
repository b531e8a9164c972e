"""What a backend offers.

A backend is a package that meets `Backend`. It has a module for each family of methods, whose
class ``Passes`` meets the protocol of the module with the same name here.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, runtime_checkable

# An array of the backend's own type.
Array: TypeAlias = Any


class Backend(Protocol):
    """Where arrays live and how they get there."""

    xp: Any
    """The NumPy-like namespace for the backend's arrays."""

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        """A C-contiguous backend array, copied only if it has to be."""

    def to_host(self, array: Array) -> Any:
        """The same values as a NumPy array."""

    def largest_magnitude(self, array: Array, n_jobs: int | None = 1) -> float:
        """``max |array|`` without a temporary; NaN or infinity if any entry is not finite."""

    def scope(self) -> AbstractContextManager[object]:
        """The settings that a solver's own array operations need, for the length of a fit."""


class DeviceBackend(Backend, Protocol):
    """A backend whose arrays users can bring and keep."""

    sparse: Any
    """The namespace like `scipy.sparse` for the backend's arrays."""

    def free_bytes(self) -> int:
        """How much more the device's memory can hold."""

    def adopt(self, array: Any) -> Array:
        """Any library's device array as a backend array, in its own dtype, layout and memory."""


@runtime_checkable
class ReadsAhead(Protocol):
    """Passes for which fetching many minibatches at once costs little more than fetching one."""

    def read_ahead(self, draws: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
        """For each array of sorted rows, passes that hold those samples, and their rows there."""
