"""A disk cache for compiled kernels that is never stale and never fails a call.

Numba's own cache misses changes to helpers in other files, raises on a damaged index or an
unwritable folder, and lets two processes give one file name to different signatures.
"""

import hashlib
import os
import pickle
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache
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


class _Files:
    """One file a signature, headed by a digest of the sources and of its own contents."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder = Path(folder)
        self._name = name

    def _path(self, key: Any) -> Path:
        variant = repr((key, numba.config.BOUNDSCHECK)).encode()
        return self._folder / f"{self._name}.{hashlib.sha256(variant).hexdigest()[:16]}.nbc"

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            content = self._path(key).read_bytes()
            if content[:32] == _seal(content[32:]):
                return pickle.loads(content[32:])
        return None

    def save(self, key: Any, data: Any) -> None:
        payload = dumps(data)
        draft = self._folder / f"{uuid.uuid4().hex}.tmp"
        try:
            draft.write_bytes(_seal(payload) + payload)
            os.replace(draft, self._path(key))
        finally:
            draft.unlink(missing_ok=True)


def _seal(payload: bytes) -> bytes:
    return hashlib.sha256(_sources_digest() + payload).digest()


class _KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(self._cache_path, self._impl.filename_base)

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk costs a later compilation, not this call.
            super().save_overload(signature, data)


def enable_cache(dispatcher: Any) -> Any:
    """Give a Numba dispatcher the cache, if any folder for it is writable."""
    _sources_digest()  # Now, while the files are the ones that were imported.
    try:
        dispatcher._cache = _KernelCache(dispatcher.py_func)
    except RuntimeError:
        dispatcher._cache = NullCache()
    return dispatcher
