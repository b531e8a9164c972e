"""Log-cosh sums over chunks."""

from functools import partial, partialmethod
from typing import Any

from fastdl._protocols import Array
from fastdl.distributed._chunks import Chunk, Chunks, Placement
from fastdl.distributed._passes import apply, call, total


def _bind(there: Placement, chunk: Chunk) -> Any:
    return there.passes("sphere", there.place(chunk)[0])


class Passes:
    """See `fastdl._protocols.sphere.Passes`."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks, self.n_samples = chunks, chunks.n_samples
        self._bound = chunks.parts.map(partial(_bind, chunks.there))

    def _sum(self, method: str, *args: Any) -> Any:
        return total(self._chunks, apply(self._chunks, self._bound, partial(call, method), *args))

    value = partialmethod(_sum, "value")
    value_and_gradient = partialmethod(_sum, "value_and_gradient")
    hessian = partialmethod(_sum, "hessian")
    hessian_vector = partialmethod(_sum, "hessian_vector")
    squared_norm = partialmethod(_sum, "squared_norm")
    moments = partialmethod(_sum, "moments")

    def take(self, indices: Any) -> Array:
        return self._chunks.select(indices).gather()[0]

    def over(self, samples: Array) -> Any:
        return self._chunks.here.passes("sphere", self._chunks.here.backend.asarray(samples))
