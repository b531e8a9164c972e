"""The container: named arrays and values in one ``.npz``, under a JSON header."""

import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.npyio import NpzFile

VERSION = 1
_HEADER = "fastdl"
# What zipfile and NumPy raise, depending on which byte is wrong.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)


def write(path: Path, kind: str, entries: dict[str, Any]) -> None:
    """Store arrays as members, and all else in the header."""
    arrays = {name: each for name, each in entries.items() if isinstance(each, np.ndarray)}
    values = {name: each for name, each in entries.items() if name not in arrays}
    header = {"version": VERSION, "kind": kind, "values": values, "arrays": list(arrays)}
    members: dict[str, Any] = {_HEADER: np.array(json.dumps(header, allow_nan=False)), **arrays}
    with _replacing(path.resolve()) as file:
        np.savez(file, **members)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is complete and on the disk."""
    # Not from tempfile, whose files only their owner can read.
    draft = path.with_name(f".fastdl-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> tuple[str, dict[str, Any]]:
    """The kind and the entries that `write` was given."""
    with path.open("rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise ValueError(f"{path} was not written by fastdl.save: it is no .npz file")
        with _as_damage(path):
            archive: Any = NpzFile(file, allow_pickle=False)
            # NumPy parses a member before zipfile has reached its checksum.
            if member := archive.zip.testzip():
                raise ValueError(f"{member} fails its checksum")
        header = _header(path, archive)
        with _as_damage(path):
            arrays = {name: archive[name] for name in header["arrays"]}
        return header["kind"], header["values"] | arrays


def _header(path: Path, archive: NpzFile) -> dict[str, Any]:
    if _HEADER not in archive:
        raise ValueError(f"{path} was not written by fastdl.save: it has no {_HEADER!r} member")
    with _as_damage(path):
        header = json.loads(str(archive[_HEADER]))
    match header:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(
                f"{path} is in format {version}, but this release reads formats up to {VERSION}: "
                "upgrade the fastdl-numba package"
            )
        case {"version": 1, "kind": str(), "values": dict(), "arrays": list()}:
            return dict(header)
    raise ValueError(f"{path} is truncated or damaged: its header is incomplete")


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from error
