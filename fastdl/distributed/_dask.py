"""Parts that Dask's active scheduler makes.

The graphs are written out here: through ``dask.delayed`` a round took three times as long.
"""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar, Self

import dask
import dask.array
import numpy as np
from dask.core import flatten
from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef

from fastdl.distributed._parts import Parts, apply_all

# Up to this many parts, the client talks to each task directly. Beyond it, the extra steps of
# sharing the arguments and of combining results on the workers cost less than the traffic.
_DIRECT = 32
_FAN_IN = 8


def _new_name() -> str:
    return f"fastdl-{uuid.uuid4().hex}"


def _blocks(array: Any) -> tuple[list[TaskRef], dict[Any, Any]]:
    keys, graph = array.__dask_keys__(), array.__dask_graph__()
    # Optimising drops the futures of persisted blocks, and a cluster forgets what no future holds.
    futures = {key: value for key, value in graph.items() if isinstance(value, TaskRef)}
    optimized = array.__dask_optimize__(graph, keys)
    return [TaskRef(key) for key in flatten(keys)], {**optimized, **futures}


@dataclass(frozen=True)
class DaskParts(Parts):
    """The sources refer to `graph`, so whatever a dead worker held can be made again."""

    graph: Mapping[Any, Any] = field(default_factory=dict)
    remote: ClassVar[bool] = True

    @classmethod
    def of(cls, array: Any) -> Self:
        """The blocks of a Dask array."""
        sources, graph = _blocks(array)
        return cls(sources, graph=graph)

    def beside(self, array: Any, sizes: tuple[int, ...]) -> Self:
        """Each bare source, paired with its `sizes` rows of a Dask array, or with all of a row."""
        others, graph = _blocks(array.rechunk((sizes, -1) if array.ndim == 2 else -1))
        others *= len(sizes) // len(others)
        pairs = [List(*pair) for pair in zip(self.sources, others, strict=True)]
        return type(self)(pairs, graph={**self.graph, **graph})

    def _tasks(self, name: str) -> tuple[list[Any], dict[Any, Any]]:
        """A key for each part, and the graph that makes them."""
        graph, keys = dict(self.graph), [(name, i, 0) for i in range(len(self.sources))]
        functions: Any = DataNode(f"arguments-{name}", self.functions)
        if len(keys) > _DIRECT:
            graph[functions.key], functions = functions, TaskRef(functions.key)
        for key, (source, own) in zip(keys, self._jobs(), strict=True):
            graph[key] = Task(key, apply_all, functions, source, DataNode(None, own))
        return keys, cull(graph, keys)[0]

    def stack(self, sizes: tuple[int, ...], n_columns: int, meta: Any) -> Any:
        """The parts as the rows of a lazy Dask array."""
        name = _new_name()
        return dask.array.Array(self._tasks(name)[1], name, (sizes, (n_columns,)), meta=meta)

    def keep(self) -> Self:
        # Only the graph of this array is used, so its shape need not be true.
        kept = self.stack((1,) * len(self.sources), 1, np.empty((0, 0), object))
        return self.of(kept.persist(optimize_graph=False))

    def collect(self) -> list[Any]:
        return _compute(*self._tasks(_new_name()))

    def fold(self, combine: Callable[[Any, Any], Any]) -> Any:
        keys, graph = self._tasks(_new_name())
        while len(keys) > _DIRECT:
            name, groups = (
                _new_name(),
                [keys[i : i + _FAN_IN] for i in range(0, len(keys), _FAN_IN)],
            )
            keys = [(name, i) for i in range(len(groups))]
            for key, group in zip(keys, groups, strict=True):
                graph[key] = Task(key, reduce, combine, List(*map(TaskRef, group)))
        return reduce(combine, _compute(keys, graph))


def _compute(keys: list[Any], graph: dict[Any, Any]) -> list[Any]:
    return list(dask.base.get_scheduler(cls=dask.array.Array)(graph, keys))
