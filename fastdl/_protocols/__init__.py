"""What a backend offers.

A backend is a package that meets `Backend`. It has a module for each family of methods, whose
class ``Passes`` meets the protocol of the module with the same name here.
"""

from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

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

    def largest_magnitude(self, array: Array) -> float:
        """``max |array|`` without a temporary; NaN or infinity if any entry is not finite."""

    def scope(self) -> AbstractContextManager[object]:
        """The settings that a solver's own array operations need, for the length of a fit."""


class DeviceBackend(Backend, Protocol):
    """A backend whose arrays users can bring and keep."""

    sparse: Any
    """The namespace like `scipy.sparse` for the backend's arrays."""

    def adopt(self, array: Any) -> Array:
        """Any library's device array as a backend array, in its own dtype, layout and memory."""
