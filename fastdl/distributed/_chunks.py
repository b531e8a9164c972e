"""The samples of one call, as chunks of rows."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import scipy.sparse

from fastdl import _validation as check
from fastdl._backends import backend_named
from fastdl._protocols import Array, Backend
from fastdl.distributed._parts import LocalParts, Parts

if TYPE_CHECKING:
    from fastdl.distributed._dask import DaskParts


class Chunk(NamedTuple):
    """Some rows, in whatever dtype and layout they came."""

    samples: Any
    mask: Any = None


@dataclass(frozen=True)
class Placement:
    """How a chunk is to be worked on, wherever it is."""

    name: str
    dtype: np.dtype
    n_jobs: int | None

    @property
    def backend(self) -> Backend:
        return backend_named(self.name)

    def place(self, chunk: Chunk) -> tuple[Array, Array | None]:
        """The samples and the mask as backend arrays."""
        samples = check.real_array(chunk.samples, "samples", 2)
        if self.name != "cuda":
            samples = check.on_host(samples)
        mask = None if chunk.mask is None else self.backend.asarray(chunk.mask, bool)
        return self.backend.asarray(samples, self.dtype), mask

    def passes(self, family: str, samples: Array, *args: Any) -> Any:
        module = importlib.import_module(f"fastdl.{self.name}.{family}")
        return module.Passes(samples, *args, n_jobs=self.n_jobs)

    def largest(self, chunk: Chunk) -> float:
        samples, mask = self.place(chunk)
        seen = samples if mask is None else self.backend.xp.where(mask, samples, 0)
        return self.backend.largest_magnitude(seen, self.n_jobs)


@dataclass(frozen=True)
class Chunks:
    """Chunk i is ``parts[i]``, a `Chunk` with the rows from ``starts[i]`` to ``starts[i + 1]``."""

    parts: Parts
    starts: Any
    n_features: int
    here: Placement
    """For rows that have been gathered into this process."""
    there: Placement
    """For a chunk."""

    @property
    def n_samples(self) -> int:
        return int(self.starts[-1])

    @property
    def remote(self) -> bool:
        """Whether each pass costs a round of the scheduler."""
        return self.parts.remote

    @property
    def _sizes(self) -> tuple[int, ...]:
        return tuple(np.diff(self.starts).tolist())

    def spans(self) -> list[slice]:
        return [slice(int(start), int(stop)) for start, stop in pairwise(self.starts)]

    def largest_magnitude(self) -> float:
        """Of the observed entries."""
        return float(self.parts.map(self.there.largest).fold(np.maximum))

    def masked(self, mask: Any) -> "Chunks":
        """The same with a mask, which has the samples' shape or that of one row."""
        if not check.is_dask(mask):
            mask = check.on_host(mask)
            rows = [mask if mask.ndim == 1 else mask[span] for span in self.spans()]
            return replace(self, parts=self.parts.map(_with_mask, rows))
        return replace(
            self, parts=cast("DaskParts", self.parts).beside(mask, self._sizes).map(_pair_up)
        )

    def select(self, rows: Any) -> "Chunks":
        """The increasing `rows`, still in their chunks."""
        cuts = np.searchsorted(rows, self.starts)
        used = np.flatnonzero(np.diff(cuts)).tolist()
        own = [rows[cuts[i] : cuts[i + 1]] - self.starts[i] for i in used]
        parts = self.parts.pick(used).map(_select, own)
        return replace(self, parts=parts, starts=np.append(cuts[used], len(rows)))

    def gather(self) -> tuple[Array, Array | None]:
        """All the rows and their mask, as backend arrays in this process."""
        samples, masks = zip(*self.parts.collect(), strict=True)
        mask = None if masks[0] is None else np.concatenate(masks)
        return self.here.place(Chunk(np.concatenate(samples), mask))

    def codes(self, encode: Callable[..., Any], n_atoms: int) -> Any:
        """``encode(samples, mask)`` for every chunk: a CSR array, or a lazy Dask array of them."""
        parts = self.parts.map(partial(_encode, encode))
        if not self.remote:
            return scipy.sparse.vstack(parts.collect(), format="csr")
        meta = scipy.sparse.csr_array((0, 0), dtype=self.there.dtype)
        return cast("DaskParts", parts).stack(self._sizes, n_atoms, meta)


def _with_mask(chunk: Chunk, mask: Any) -> Chunk:
    return Chunk(chunk.samples, np.broadcast_to(mask, chunk.samples.shape))


def _pair_up(pair: tuple[Any, Any]) -> Chunk:
    return _with_mask(Chunk(pair[0]), check.require_flags(pair[1], "mask"))


def _select(chunk: Chunk, rows: Any) -> Chunk:
    return Chunk(chunk.samples[rows], None if chunk.mask is None else chunk.mask[rows])


def _encode(encode: Callable[..., Any], chunk: Chunk) -> Any:
    codes = encode(*chunk)
    return codes if scipy.sparse.issparse(codes) else scipy.sparse.csr_array(codes.get())


def split_host(samples: Any, block_bytes: int, name: str, n_jobs: int | None) -> Chunks:
    """Views of a NumPy array, each of about `block_bytes` once converted."""
    (n_samples, n), dtype = samples.shape, check.float_dtype(samples)
    starts = np.append(
        np.arange(0, n_samples, max(1, block_bytes // (n * dtype.itemsize))), n_samples
    )
    parts = LocalParts([Chunk(samples[start:stop]) for start, stop in pairwise(starts)])
    placement = Placement(name, dtype, n_jobs)
    return Chunks(parts, starts, n, placement, placement)


def split_dask(samples: Any, name: str, n_jobs: int | None) -> Chunks:
    """The chunks of a checked Dask array, made whole rows, without the empty ones."""
    from fastdl.distributed._dask import DaskParts  # Dask is optional.

    rows = samples.rechunk({1: -1})
    sizes = np.array(rows.chunks[0])
    parts = DaskParts.of(rows).pick(np.flatnonzero(sizes).tolist()).map(Chunk)
    here = Placement(name, check.float_dtype(samples), n_jobs)
    # The scheduler already gives every core a task.
    there = replace(here, n_jobs=n_jobs or 1)
    return Chunks(parts, np.append(0, sizes[sizes > 0].cumsum()), rows.shape[1], here, there)
