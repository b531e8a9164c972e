"""Finding the largest entry of a long row with vector registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastdl.cpu._jit import inline
from fastdl.cpu._simd import Vector, call, splat, zeros


@intrinsic
def if_greater(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` if ``left > right``, and `otherwise` if not or if either is NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return left(left, left, left, left), generate


@intrinsic
def absolute(typing: Any, vector: Any) -> Any:
    """The magnitude of each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, f"llvm.fabs.{vector.suffix}", args[0].type, list(args))

    return vector(vector), generate


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """The largest lane. None may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.{vector.suffix}"
        return call(builder, name, args[0].type.element, list(args), fastmath=("nnan", "nsz"))

    return vector.dtype(vector), generate


@intrinsic
def nonzero_lanes(typing: Any, vector: Any) -> Any:
    """An integer whose bit i says that lane i is not zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered("!=", args[0], ir.Constant(args[0].type, None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.int64(vector), generate


@intrinsic
def lane_numbers(typing: Any, array: Any) -> Any:
    """0, 1, 2, ... as a vector of the array's dtype."""
    kind = Vector(array.dtype)
    numbers = [float(lane) for lane in range(kind.lanes)]
    return kind(array), lambda context, *_: ir.Constant(context.get_value_type(kind), numbers)


@intrinsic
def like(typing: Any, array: Any, value: Any) -> Any:
    """A number in the array's dtype."""
    if not isinstance(value, types.Number):
        return None
    return array.dtype(array, value), lambda context, builder, _, args: context.cast(
        builder, args[1], value, array.dtype
    )


@inline
def first_best(row: Any, best: Any, where: Any) -> tuple[int, float]:
    """End a search of `row`: the least `where` of the lanes with the largest `best`, and that."""
    top = largest(best)
    places = if_greater(splat(top), best, splat(like(row, len(row))), where)
    first = -largest(zeros(row) - places)
    return np.intp(first), top  # type: ignore[return-value]
