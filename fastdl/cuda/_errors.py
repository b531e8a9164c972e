"""What can go wrong with a GPU, each with its remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

INSTALL = (
    'Run pip install "fastdl-numba[cuda13]", or "fastdl-numba[cuda12]" if nvidia-smi reports '
    "CUDA 12"
)


class UnavailableError(RuntimeError):
    """The CUDA backend cannot run here. The message says why, and what to do."""


def unavailable(cause: str, remedy: str) -> UnavailableError:
    return UnavailableError(f'The CUDA backend {cause}. {remedy}, or pass backend="cpu".')


@contextmanager
def explained_memory() -> Iterator[None]:
    """Give the device's out-of-memory error a remedy. It also serves as a decorator."""
    from cupy.cuda.memory import OutOfMemoryError

    try:
        yield
    except OutOfMemoryError as error:
        raise MemoryError(
            f"The GPU has too little free memory ({error}). Use float32 or fewer samples, free "
            'other device arrays, or pass backend="cpu".'
        ) from None
