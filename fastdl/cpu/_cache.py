"""A disk cache for compiled kernels that is never stale and never fails a call.

Numba's own cache misses changes to helpers in other files, raises on a damaged index or an
unwritable folder, cannot read a folder that it cannot write, and lets two processes give one file
name to different signatures.
"""

import hashlib
import os
import pickle
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numba
from numba.core import caching
from numba.core.serialize import dumps


@cache
def _sources_digest() -> bytes:
    """A digest of everything that compiled code may depend on."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256(numba.__version__.encode())
    for folder in ("cpu", "_formulas"):
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


class _Locator(caching.InTreeCacheLocator):
    """The folders in which Numba would keep a function, whether or not they are writable."""

    def __init__(self, function: Any, file: str) -> None:
        super().__init__(function, file)
        kinds = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        if numba.config.CACHE_DIR:
            kinds = [caching.UserProvidedCacheLocator]
        self.folders = [Path(kind(function, file).get_cache_path()) for kind in kinds]

    def ensure_cache_path(self) -> None:
        """`_Files.save` makes the folder, when there is something to put in it."""


class _Files:
    """One file a signature, headed by a digest of the sources and of its own contents."""

    def __init__(self, folders: list[Path], name: str) -> None:
        self._folders = folders
        self._name = name

    def _paths(self, key: Any) -> list[Path]:
        variant = hashlib.sha256(repr((key, numba.config.BOUNDSCHECK)).encode()).hexdigest()
        return [folder / f"{self._name}.{variant[:16]}.nbc" for folder in self._folders]

    def load(self, key: Any) -> Any:
        for path in self._paths(key):
            with suppress(OSError):
                content = path.read_bytes()
                if content[:32] == _seal(content[32:]):
                    return pickle.loads(content[32:])
        return None

    def save(self, key: Any, data: Any) -> None:
        payload = dumps(data)
        for path in self._paths(key):
            with suppress(OSError):  # A read-only or full disk costs only a later compilation.
                _write_atomically(path, _seal(payload) + payload)
                return


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _seal(payload: bytes) -> bytes:
    return hashlib.sha256(_sources_digest() + payload).digest()


class _Serializer(caching.CompileResultCacheImpl):
    _locator_classes: ClassVar[list[type]] = [_Locator]


class _KernelCache(caching.FunctionCache):
    _impl_class = _Serializer

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        folders = _Locator(function, function.__code__.co_filename).folders
        self._cache_file = _Files(folders, self._impl.filename_base)


def enable_cache(dispatcher: Any) -> Any:
    """Give a Numba dispatcher the cache, unless its source is not a file."""
    _sources_digest()  # Now, while the files are the ones that were imported.
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(dispatcher.py_func)
    return dispatcher
