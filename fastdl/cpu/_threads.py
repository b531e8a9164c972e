"""When Numba's threads may be used, and keeping BLAS's out of their way."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numba
import scipy.linalg  # noqa: F401 (its BLAS must be loaded before the controller looks for it)
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import ThreadpoolController

_PF_FORKNOEXEC = 0x40


def _layer() -> str | None:
    """The name of Numba's threading layer, or None before it has started."""
    with suppress(ValueError):
        return str(numba.threading_layer())
    return None


def _is_forked_child() -> bool:
    """Whether Linux says that this process was forked and has not called exec since."""
    with suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _PF_FORKNOEXEC)
    return False


class _State:
    """What this process knows about its threads."""

    def __init__(self) -> None:
        # A threading layer does not survive a fork: OpenMP kills a child that uses it.
        self.layer_is_dead = sys.platform == "linux" and bool(_layer()) and _is_forked_child()
        self.launch_lock = threading.Lock()
        self.blas_lock = threading.Lock()
        self.blas_users = 0
        self.blas_threads: list[tuple[Any, int]] = []

    def after_fork(self) -> None:
        self.layer_is_dead = bool(_layer())
        self.launch_lock = threading.Lock()
        self.blas_lock = threading.Lock()
        self.blas_users = 0
        self.restore_blas()

    def restore_blas(self) -> None:
        while self.blas_threads:
            library, count = self.blas_threads.pop()
            library.set_num_threads(count)


_state = _State()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_state.after_fork)
    # A child forked while another thread compiles would wait for that thread's lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@cache
def _start_layer() -> tuple[str | None, int]:
    """Start Numba's threads. Returns the layer, and the cores that any CPU quota leaves."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()
    # Numba fixes the start method in passing, after which the host could not choose one.
    if start_method is None:
        multiprocessing.set_start_method(None, force=True)
    return _layer(), joblib.cpu_count()


def compile_parallel(dispatcher: Any, signature: tuple[Any, ...]) -> None:
    """Compile a parallel build, which starts the threads as running it would."""
    _start_layer()
    dispatcher.compile(signature)


def run_parallel(dispatcher: Any, args: tuple[Any, ...], n_jobs: int | None) -> bool:
    """Run a parallel build on `n_jobs` threads. Returns False, not having run it, if unsafe."""
    lock = _state.launch_lock
    if n_jobs == 1 or _state.layer_is_dead or not lock.acquire(blocking=False):
        return False
    try:
        layer, cores = _start_layer()
        # Concurrent use aborts workqueue, and the host's own kernels do not take our lock.
        if layer == "workqueue" and threading.current_thread() is not threading.main_thread():
            return False
        before = numba.get_num_threads()
        if n_jobs is None or n_jobs < 0:
            count = min(before, cores) + 1 + (n_jobs or -1)
        else:
            count = min(n_jobs, numba.config.NUMBA_NUM_THREADS)
        if count <= 1:
            return False
        if count == before:
            dispatcher(*args)
            return True
        numba.set_num_threads(count)
        try:
            dispatcher(*args)
        finally:
            numba.set_num_threads(before)
        return True
    finally:
        lock.release()


@cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread: its spinning workers would take the cores from Numba's.

    The limit is process-wide, so the first user sets it and the last one lifts it.
    """
    lock = _state.blas_lock
    with lock:
        _state.blas_users += 1
    try:
        with lock:
            if not _state.blas_threads:
                _state.blas_threads = [(lib, lib.get_num_threads()) for lib in _blas_libraries()]
                for library, _ in _state.blas_threads:
                    library.set_num_threads(1)
        yield
    finally:
        if lock is _state.blas_lock:  # Otherwise this is a forked child, which began anew.
            with lock:
                _state.blas_users -= 1
                if not _state.blas_users:
                    _state.restore_blas()
