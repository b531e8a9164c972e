"""Samples that come in chunks: a Dask array, or a file or host array too large to convert whole.

Every learner needs only sums over samples. So the passes here run the ``cpu`` or ``cuda`` passes on
each chunk and add up the results, and the solvers cannot tell the difference. Users call nothing in
this package: they pass their array where samples go.
"""

from fastdl.distributed._chunks import Chunks, split_dask, split_host

__all__ = ["Chunks", "split_dask", "split_host"]
