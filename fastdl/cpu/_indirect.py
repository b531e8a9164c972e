"""Running a large compiled function on each chunk of a job, through its address.

Numba copies a callee into its caller and optimises it again, several times over for a ``prange``
loop. For a large body that takes longer than compiling the body did. Each copy may
also order its sums differently, whereas one body gives the same bits on any number of threads, and
whether it was just compiled or comes from the cache. For that it must sum only in `inline` code.
"""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from fastdl.cpu._jit import addressed, kernel
from fastdl.cpu._references import Reference, refer
from fastdl.cpu._threads import run_parallel

_OUT_OF_MEMORY = -(2**31)


class Chunked:
    """Wraps ``body(job, n_chunks, chunk) -> int``, whose `job` refers to a named tuple."""

    def __init__(self, body: Callable[[Any, int, int], int]) -> None:
        self._body = addressed(body)
        self._compiled: dict[Hashable, tuple[int, Any, Any]] = {}
        self._types: dict[Hashable, Any] = {}

    def __call__(self, job: Any, kind: Hashable, n_chunks: int, n_jobs: int | None) -> list[int]:
        """Each chunk's outcome. Jobs of one `kind` must have one Numba type."""
        if kind not in self._compiled:
            self._compiled[kind] = self._compile(numba.typeof(job))
        if numba.config.BOUNDSCHECK:
            self._check(job, kind)
        (address, serial, parallel), outcomes = self._compiled[kind], np.empty(n_chunks, np.int64)
        if n_chunks == 1 or not run_parallel(parallel, (address, job, outcomes), n_jobs):
            serial(address, job, outcomes)
        results = outcomes.tolist()
        if _OUT_OF_MEMORY in results:
            raise MemoryError(f"cannot allocate the scratch arrays of {self._body.__module__}")
        return results

    def _check(self, job: Any, kind: Hashable) -> None:
        """A job of another type would be misread, with no error."""
        found = numba.typeof(job)
        if found != self._types.setdefault(kind, found):
            raise TypeError(f"a job of {found} follows one of {self._types[kind]}")

    def _compile(self, job: Any) -> tuple[int, Any, Any]:
        """The body's address, and `_run` without the dispatchers that would type each job again."""
        inner, outer = (Reference(job), types.intp, types.intp), (types.intp, job, types.int64[::1])
        self._body.compile(inner)
        body = self._body.overloads[inner]
        address = body.library.get_pointer_to_function(body.fndesc.llvm_func_name)
        return address, _run.serial.compile(outer), cache(lambda: _run.parallel.compile(outer))


@intrinsic
def _call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a function that returns an int64, on a tuple of the types that it was compiled for.

    Kernels raise only when they cannot allocate, which gives `_OUT_OF_MEMORY`.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention, kinds = context.call_conv, tuple(arguments)
        prototype = convention.get_function_type(types.int64, kinds)
        function = builder.inttoptr(args[0], prototype.as_pointer())
        values = cgutils.unpack_tuple(builder, args[1])
        status, result = convention.call_function(builder, function, types.int64, kinds, values)
        return builder.select(status.is_error, result.type(_OUT_OF_MEMORY), result)

    return types.int64(types.intp, arguments), generate


@kernel
def _run(address: int, job: Any, outcomes: Any) -> None:
    shared = refer(job)
    for turn in prange(len(outcomes)):
        # A thread takes a run of turns: scatter them, as neighbouring samples are alike in cost.
        chunk = np.intp(turn) * 37 % len(outcomes)
        outcomes[chunk] = _call(address, (shared, len(outcomes), chunk))
