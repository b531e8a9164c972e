"""The autoencoder's passes over chunks."""

from functools import partial
from typing import Any

import numpy as np

from fastdl._protocols import Array
from fastdl._protocols.autoencoder import Network, Sums, Supports
from fastdl.distributed._chunks import Chunk, Chunks, Placement
from fastdl.distributed._parts import Parts
from fastdl.distributed._passes import apply, call, moved, read_ahead, stays, total


def _bind(there: Placement, factor: float, chunk: Chunk, supports: Supports | None) -> Any:
    samples, _ = there.place(chunk)
    return there.passes("autoencoder", samples if factor == 1 else factor * samples, supports)


class Passes:
    """See `fastdl._protocols.autoencoder.Passes`, but for ``encode``, which is `Chunks.codes`."""

    def __init__(self, chunks: Chunks, supports: Supports | None = None, factor: float = 1) -> None:
        self._chunks, self._factor = chunks, factor
        self._supports: Supports | None = moved(supports, chunks.here.backend.to_host)

    def _supports_of(self, rows: Any) -> Supports | None:
        return self._supports and self._supports.take(rows)

    def _each(self, method: Any, *args: Any) -> Parts:
        chunks = self._chunks
        spans = (np.arange(span.start, span.stop) for span in chunks.spans())
        own = [self._supports_of(rows) for rows in spans]
        bound = chunks.parts.map(partial(_bind, chunks.there, self._factor), own)
        return apply(chunks, bound, method, *args)

    def sums(self, weights: Array, network: Network, *, gradient: bool = True) -> Sums:
        each = self._each(partial(call, "sums", gradient=gradient), weights, network)
        return Sums(*total(self._chunks, each))

    def residuals(self, weights: Array, network: Network) -> Array:
        each = self._each(partial(call, "residuals"), weights, network)
        return total(self._chunks, each, lambda *pair: np.concatenate(pair))

    def _gathered(self, rows: Any, factor: float = 1) -> Any:
        samples, _ = self._chunks.select(rows).gather()
        samples *= self._factor * factor
        return self._chunks.here.passes("autoencoder", samples, self._supports_of(rows))

    def batch(self, rows: Any, factor: float) -> Any:
        if stays(self._chunks, len(rows)):
            return Passes(self._chunks.select(rows), self._supports_of(rows), self._factor * factor)
        return self._gathered(rows, factor)

    def read_ahead(self, draws: Any) -> Any:
        return read_ahead(self._chunks, self, self._gathered, draws)
