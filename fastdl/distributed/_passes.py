"""What the chunked passes of every family share."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastdl.distributed._chunks import Chunks, Placement
from fastdl.distributed._parts import Parts

# One round reads this much ahead for small minibatches. A minibatch of over a quarter of it has
# work enough for a round of its own, and stays on the workers.
READ_AHEAD_BYTES = 2**26
_MAX_DRAWS = 256


def moved(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value` with every array in it converted, through tuples and dataclasses."""
    if isinstance(value, tuple):
        items = [moved(item, convert) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if is_dataclass(value) and not isinstance(value, type):
        changes = {each.name: moved(getattr(value, each.name), convert) for each in fields(value)}
        return replace(value, **changes)
    return convert(value) if hasattr(value, "shape") and not np.isscalar(value) else value


def add(left: Any, right: Any) -> Any:
    """The sum of two results of the same form, with arrays in float64."""
    if isinstance(left, tuple):
        items = list(map(add, left, right))
        return left._make(items) if hasattr(left, "_make") else tuple(items)
    if isinstance(left, np.ndarray):
        return np.add(left, right, dtype=np.float64)
    return None if left is None else left + right


def run(there: Placement, function: Callable[..., Any], args: tuple[Any, ...], part: Any) -> Any:
    """``function(part, *args)`` where the part is. `args` arrive on the host."""
    with there.backend.scope():
        return function(part, *moved(args, there.backend.asarray))


def call(method: str, part: Any, *args: Any, **options: Any) -> Any:
    return getattr(part, method)(*args, **options)


def _to_host(there: Placement, result: Any) -> Any:
    return moved(result, there.backend.to_host)


def apply(chunks: Chunks, parts: Parts, function: Callable[..., Any], *args: Any) -> Parts:
    """``function(part, *args)`` for every part, lazily. The results stay on the backend."""
    return parts.map(partial(run, chunks.there, function, moved(args, chunks.here.backend.to_host)))


def total(chunks: Chunks, parts: Parts, combine: Callable[[Any, Any], Any] = add) -> Any:
    """The parts combined, as backend arrays in this process."""
    result = parts.map(partial(_to_host, chunks.there)).fold(combine)
    return moved(result, chunks.here.backend.asarray)


def _row_bytes(chunks: Chunks) -> int:
    return chunks.n_features * chunks.there.dtype.itemsize


def stays(chunks: Chunks, n_rows: int) -> bool:
    """Whether a minibatch should be worked on in its chunks, and not gathered."""
    size = n_rows * _row_bytes(chunks)
    return size > READ_AHEAD_BYTES // 4 if chunks.remote else size > 4 * READ_AHEAD_BYTES


def read_ahead(
    chunks: Chunks, passes: Any, gather: Callable[[Any], Any], draws: Iterator[Any]
) -> Iterator[tuple[Any, Any]]:
    """`fastdl._protocols.ReadsAhead.read_ahead`: one round gathers the rows of many draws.

    The minibatches are still those that the same samples would give in memory.
    """
    ahead: list[Any] = []
    for draw in draws:
        if not ahead and stays(chunks, len(draw)):
            yield passes, draw
            continue
        ahead.append(draw)
        size = sum(map(len, ahead))
        if len(ahead) == _MAX_DRAWS or size * _row_bytes(chunks) >= READ_AHEAD_BYTES:
            union = np.unique(np.concatenate(ahead))
            pool = gather(union)
            yield from ((pool, np.searchsorted(union, rows)) for rows in ahead)
            ahead = []
