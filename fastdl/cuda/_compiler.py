"""From a Python kernel to machine code for one kind of GPU, with a disk cache."""

import hashlib
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.misc.appdirs import user_cache_dir

from fastdl.cuda._runtime import cuda


class Parameter(NamedTuple):
    """A kernel's argument: a C-contiguous array, or a scalar if `ndim` is 0."""

    dtype: np.dtype
    ndim: int


class Binary(NamedTuple):
    entry: str
    cubin: bytes


def to_ir(function: Callable[..., None], parameters: Sequence[Parameter], cc: int) -> bytes:
    """The kernel in NVIDIA's form for link-time optimisation, for a capability such as 90.

    The linker would assemble PTX as if it might be called from elsewhere: it would then expect a
    warp to have diverged, and wait for the result of every atomic addition.
    """
    types = []
    for dtype, ndim in parameters:
        scalar = getattr(cuda.types, dtype.name if dtype.kind != "b" else "boolean")
        types.append(cuda.types.Array(scalar, ndim, "C") if ndim else scalar)
    options = {"cc": divmod(cc, 10), "device": False, "abi": "numba", "output": "ltoir"}
    return cuda.compile(function, tuple(types), **options)[0]


@contextmanager
def linked(ir: bytes, cc: int, *more: str) -> Iterator[int]:
    """A linker that has finished with the kernel, given `more` options."""
    from cuda.bindings import nvjitlink

    options = [f"-arch=sm_{cc}", "-lto", "-Xptxas=-v", "-no-cache", *more]
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, ir, len(ir), "kernel")
        nvjitlink.complete(linker)
        yield linker
    finally:
        nvjitlink.destroy(linker)


def assemble(ir: bytes, cc: int) -> tuple[Binary, str]:
    """Machine code and the assembler's report. A driver refuses PTX from a newer toolkit."""
    from cuda.bindings import nvjitlink

    with linked(ir, cc) as linker:
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        report = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, report)
    (entry,) = re.findall(r"entry function '([\w$]+)'", report.decode())
    return Binary(entry, bytes(cubin)), report.decode()


def _sources_digest() -> bytes:
    """A digest of everything that a kernel may depend on."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for folder in ("cuda", "_formulas", "_protocols"):
        for path in sorted((package / folder).glob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


_SOURCES = _sources_digest()  # Now, while the files are the ones being imported.


def cached(key: Any, build: Callable[[], Binary]) -> Binary:
    """What `build` gave for this key and these sources before, if an undamaged file has it."""
    folder = Path(numba.config.CACHE_DIR or user_cache_dir("numba")) / "fastdl-cuda"
    versions = [version(name) for name in ("numba", "numba-cuda", "cuda-bindings")]
    path = folder / hashlib.sha256(repr((key, versions)).encode()).hexdigest()
    with suppress(OSError):
        content = path.read_bytes()
        if content[:32] == _seal(content[32:]):
            entry, cubin = content[32:].split(b"\n", 1)
            return Binary(entry.decode(), cubin)
    binary = build()
    payload = binary.entry.encode() + b"\n" + binary.cubin
    with suppress(OSError):  # An unwritable folder costs a later compilation, not this call.
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f"{uuid.uuid4().hex}.tmp"
        draft.write_bytes(_seal(payload) + payload)
        os.replace(draft, path)
    return binary


def _seal(payload: bytes) -> bytes:
    return hashlib.sha256(_SOURCES + payload).digest()
