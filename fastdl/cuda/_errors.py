"""What can go wrong with a GPU, each with its remedy."""

from contextlib import ContextDecorator

INSTALL = (
    'Run pip install "fastdl-numba[cuda13]", or "fastdl-numba[cuda12]" if nvidia-smi reports '
    "CUDA 12"
)


class UnavailableError(RuntimeError):
    """The CUDA backend cannot run here. The message says why, and what to do."""


def unavailable(cause: str, remedy: str) -> UnavailableError:
    return UnavailableError(f'The CUDA backend {cause}. {remedy}, or pass backend="cpu".')


class explained_memory(ContextDecorator):
    """Give the device's out-of-memory error a remedy. It also serves as a decorator."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, MemoryError):
            return
        from cupy.cuda.memory import OutOfMemoryError

        if isinstance(error, OutOfMemoryError):
            raise MemoryError(
                f"The GPU has too little free memory ({error}). Use float32 or fewer samples, "
                'free other device arrays, or pass backend="cpu".'
            ) from None
