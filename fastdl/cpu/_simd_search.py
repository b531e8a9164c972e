"""Finding the largest entry of a long row with vector registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastdl.cpu._jit import inline
from fastdl.cpu._simd import broadcast, call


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
def root(typing: Any, vector: Any) -> Any:
    """The square root of each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, f"llvm.sqrt.{vector.suffix}", args[0].type, list(args))

    return vector(vector), generate


@intrinsic
def count_greater(typing: Any, left: Any, right: Any) -> Any:
    """In how many lanes ``left > right``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(left.lanes))
        return builder.ctpop(builder.zext(flags, ir.IntType(64)))

    return types.int64(left, left), generate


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
def lane_numbers(typing: Any, vector: Any) -> Any:
    """0, 1, 2, ... as a vector like the one given."""
    numbers = [float(lane) for lane in range(vector.lanes)]
    return vector(vector), lambda context, *_: ir.Constant(context.get_value_type(vector), numbers)


@intrinsic
def like(typing: Any, array: Any, value: Any) -> Any:
    """A number in the array's dtype."""
    if not isinstance(value, types.Number):
        return None
    return array.dtype(array, value), lambda context, builder, _, args: context.cast(
        builder, args[1], value, array.dtype
    )


@intrinsic
def fill(typing: Any, vector: Any, value: Any) -> Any:
    """A vector like the one given, with a number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, context.cast(builder, args[1], value, vector.dtype), vector.lanes)

    return vector(vector, value), generate


@inline
def first_best(best: Any, where: Any, past: int) -> tuple[int, float]:
    """End a search: the least `where` of the lanes with the largest `best`, and that score.

    Every place is below `past`.
    """
    top = largest(best)
    places = if_greater(fill(best, top), best, fill(best, past), where)
    return np.intp(-largest(fill(best, 0) - places)), top  # type: ignore[return-value]
