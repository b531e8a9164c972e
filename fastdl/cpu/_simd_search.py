"""Finding the largest entry of a long row with vector registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastdl.cpu._jit import inline
from fastdl.cpu._simd import Vector, call, lanes, load, splat, zeros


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
def best_excess(values: Any, bars: Any, signed: bool) -> tuple[int, float]:
    """The first j with the largest ``|values[j]| − bars[j]``, and that excess, or 0 if negative.

    With `signed`, no magnitude is taken. `bars` fills whole vectors, and has at most 2²⁴ entries.
    """
    best = where = zeros(values)
    place = lane_numbers(values)
    stride = splat(like(values, lanes(values)))
    mirror = splat(like(values, 1 if signed else -1))
    for tile in range(len(bars) // lanes(values)):
        value = load(values, tile * lanes(values))
        mirrored = value * mirror
        excess = if_greater(value, mirrored, value, mirrored) - load(bars, tile * lanes(values))
        where = if_greater(excess, best, place, where)
        best = if_greater(excess, best, excess, best)
        place = place + stride
    top = largest(best)
    first = -largest(zeros(values) - if_greater(splat(top), best, place, where))
    return np.intp(first), top  # type: ignore[return-value]
