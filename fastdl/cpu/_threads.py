"""When Numba's threads may be used, and keeping BLAS's out of their way."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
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
        self.blas_users: set[object] = set()
        self.blas_threads: list[tuple[Callable[[int], object], int]] = []

    def after_fork(self) -> None:
        self.layer_is_dead = bool(_layer())
        self.launch_lock = threading.Lock()
        self.blas_lock = threading.Lock()
        self.blas_users = set()
        self.restore_blas()

    def limit_blas(self) -> None:
        for get_count, set_count in _blas_libraries():
            if (count := get_count()) != 1:
                self.blas_threads.append((set_count, count))
                set_count(1)

    def restore_blas(self) -> None:
        while self.blas_threads:
            set_count, count = self.blas_threads.pop()
            set_count(count)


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


def run_parallel(build: Callable[[], Any], args: tuple[Any, ...], n_jobs: int | None) -> bool:
    """Run ``build()(*args)`` on `n_jobs` threads. Returns False, having done nothing, if unsafe."""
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
            build()(*args)
            return True
        numba.set_num_threads(count)
        try:
            build()(*args)
        finally:
            numba.set_num_threads(before)
        return True
    finally:
        lock.release()


@cache
def _blas_libraries() -> list[tuple[Callable[[], int], Callable[[int], object]]]:
    """How to get and set each library's number of threads.

    From threadpoolctl 3.8, the first thread to use the public setter owns OpenBLAS, and the others
    are ignored. The host could then set no limit, and another thread could not lift ours.
    """
    return [
        (each.get_num_threads, getattr(each, "_real_set_num_threads", each.set_num_threads))
        for each in ThreadpoolController().select(user_api="blas").lib_controllers
    ]


class single_threaded_blas:
    """Hold BLAS to one thread: its spinning workers would take the cores from Numba's.

    The limit is process-wide, so the first user sets it and the last one lifts it.
    """

    def __enter__(self) -> None:
        try:
            with _state.blas_lock:
                _state.blas_users.add(self)
                if not _state.blas_threads:
                    _state.limit_blas()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        with _state.blas_lock:
            _state.blas_users.discard(self)  # A forked child began anew, and does not list it.
            if not _state.blas_users:
                _state.restore_blas()
