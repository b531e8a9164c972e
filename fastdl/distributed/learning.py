"""The passes of dictionary learning over chunks."""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from fastdl._protocols import Array
from fastdl._protocols.coding import Lasso, Omp
from fastdl._protocols.learning import Sums
from fastdl.distributed._chunks import Chunk, Chunks, Placement
from fastdl.distributed._parts import Parts
from fastdl.distributed._passes import apply, call, read_ahead, stays, total


def _bind(there: Placement, chunk: Chunk) -> Any:
    return there.passes("learning", *there.place(chunk))


class Passes:
    """See `fastdl._protocols.learning.Passes`. The mask comes as part of the chunks."""

    def __init__(self, chunks: Chunks, mask: None = None) -> None:
        self._chunks, self.n_samples = chunks, chunks.n_samples

    def _gathered(self, rows: Any) -> Any:
        return self._chunks.here.passes("learning", *self._chunks.select(rows).gather())

    def batch(self, rows: Any) -> Any:
        if stays(self._chunks, len(rows)):
            return Passes(self._chunks.select(rows))
        return self._gathered(rows)

    def read_ahead(self, draws: Any) -> Any:
        return read_ahead(self._chunks, self, self._gathered, draws)

    def observed(self) -> Array:
        return self._gathered(np.arange(self.n_samples)).observed()

    def fit(self, dictionary: Array, rule: Omp | Lasso, scale: float) -> "Fit":
        chunks = self._chunks
        bound = chunks.parts.map(partial(_bind, chunks.there))
        return Fit(
            chunks, apply(chunks, bound, partial(call, "fit"), dictionary, rule, scale).keep()
        )


class Fit:
    """See `fastdl._protocols.learning.Fit`. Each chunk's fit stays beside the chunk."""

    def __init__(self, chunks: Chunks, fits: Parts) -> None:
        self._chunks, self._fits = chunks, fits
        error, *tables = total(chunks, fits.map(attrgetter("sums")))
        self.sums = Sums(error, *(table.astype(chunks.here.dtype) for table in tables))

    def product(self, direction: Array) -> Array:
        products = apply(self._chunks, self._fits, partial(call, "product"), direction)
        return total(self._chunks, products).astype(self._chunks.here.dtype)

    def worst(self, count: int) -> tuple[Array, Array]:
        each = apply(self._chunks, self._fits, partial(call, "worst"), count)
        residuals, samples = total(self._chunks, each, partial(_worse, count))
        return residuals, samples


def _worse(count: int, left: tuple[Any, Any], right: tuple[Any, Any]) -> tuple[Any, Any]:
    residuals, samples = map(np.concatenate, zip(left, right, strict=True))
    rows = np.argsort(-np.linalg.norm(residuals, axis=1), kind="stable")[:count]
    return residuals[rows], samples[rows]
