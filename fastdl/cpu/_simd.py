"""Vector registers as Numba values.

LLVM vectorises long loops by itself, but on rows of a few dozen features it spends most of its
time in scalar remainders, and it cannot hold a tile of sums in registers. A vector here has the
machine's width, and supports the four operations. An index is an int or a tuple of ints, and
the last axis must be contiguous. These functions exist only in compiled code.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastdl.cpu._jit import FASTMATH

_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = get_host_cpu_features()
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16

_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, registers: int = 1) -> None:
        self.dtype = dtype
        self.lanes = registers * VECTOR_BYTES * 8 // dtype.bitwidth
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"
        super().__init__(name=f"Vector({self.lanes} x {dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def call(builder: Any, name: str, result: Any, args: list[Any], **options: Any) -> Any:
    """Emit a call to one of LLVM's intrinsics."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, **options)


def broadcast(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT, count), None))


def _pointer(context: Any, builder: Any, signature: Any, args: Any, count: Any = None) -> Any:
    """The address of ``args[0][args[1]]``. Under bounds checking, `count` entries must fit."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    pairs = [(args[1], index_type)]
    if isinstance(index_type, types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True))
    index = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    if context.enable_boundscheck and count is not None:
        with builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            last = builder.add(index[-1], builder.sub(count, count.type(1)))
            for end in (index, [*index[:-1], last]):
                cgutils.get_item_pointer(context, builder, array_type, array, end, boundscheck=True)
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _place(context: Any, builder: Any, signature: Any, args: Any, masked: bool) -> tuple[Any, Any]:
    """A vector's address and, if `masked`, the lanes that the last argument counts."""
    kind = next(k for k in (signature.return_type, *signature.args) if isinstance(k, Vector))
    count = cgutils.intp_t(kind.lanes)
    mask = None
    if masked:
        wanted = context.cast(builder, args[-1], signature.args[-1], types.intp)
        count = builder.select(builder.icmp_signed("<", wanted, count), wanted, count)
        lane = ir.Constant(ir.VectorType(_INT, kind.lanes), list(range(kind.lanes)))
        limit = broadcast(builder, builder.trunc(count, _INT), kind.lanes)
        mask = builder.icmp_signed("<", lane, limit)
    pointer = _pointer(context, builder, signature, args, count)
    return builder.bitcast(pointer, context.get_value_type(kind).as_pointer()), mask


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """How many of the array's entries fill a vector."""
    return types.intp(array), lambda *_: cgutils.intp_t(Vector(array.dtype).lanes)


@intrinsic
def zeros(typing: Any, array: Any) -> Any:
    """A vector of zeros in the array's dtype."""
    kind = Vector(array.dtype)
    return kind(array), lambda context, *_: ir.Constant(context.get_value_type(kind), None)


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A vector with the float `value` in every lane."""
    kind = Vector(value)
    return kind(value), lambda _, builder, __, args: broadcast(builder, args[0], kind.lanes)


@intrinsic(prefer_literal=True)
def splat_wide(typing: Any, value: Any, registers: Any) -> Any:
    """Like `splat`, for a vector that fills a constant number of registers."""
    kind = Vector(value, registers.literal_value)
    return kind(value, registers), lambda _, build, __, args: broadcast(build, args[0], kind.lanes)


def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, _ = _place(context, builder, signature, args, masked=False)
    return builder.load(pointer, typ=context.get_value_type(signature.return_type), align=1)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at ``array[index]``."""
    return Vector(array.dtype)(array, index), _load


@intrinsic(prefer_literal=True)
def load_wide(typing: Any, array: Any, index: Any, registers: Any) -> Any:
    """Like `load`, for a vector that fills a constant number of registers."""
    return Vector(array.dtype, registers.literal_value)(array, index, registers), _load


@intrinsic
def load_first(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """Like `load`, reading at most `count` entries. The other lanes are zero."""
    kind = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, mask = _place(context, builder, signature, args, masked=True)
        rest = ir.Constant(context.get_value_type(kind), None)
        name = f"llvm.masked.load.{kind.suffix}.p0"
        return call(builder, name, rest.type, [pointer, _INT(1), mask, rest])

    return kind(array, index, count), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector, starting at ``array[index]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, _ = _place(context, builder, signature, args, masked=False)
        builder.store(args[2], pointer, align=1)

    fits = isinstance(vector, Vector) and vector.dtype == array.dtype
    return (types.void(array, index, vector), generate) if fits else None


@intrinsic
def store_first(typing: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """Like `store`, writing at most `count` entries."""
    kind = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, mask = _place(context, builder, signature, args, masked=True)
        name = f"llvm.masked.store.{kind.suffix}.p0"
        call(builder, name, ir.VoidType(), [args[2], pointer, _INT(1), mask])

    return types.void(array, index, kind, count), generate


@intrinsic
def transpose(typing: Any, source: Any, corner: Any, target: Any, other: Any) -> Any:
    """Copy a square of vectors from one matrix's `corner` to the other's, with its axes swapped."""
    kind, pair = Vector(source.dtype), types.UniTuple(types.intp, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def row(side: int, i: int) -> Any:
            matrix, index = args[side : side + 2]
            top = builder.add(builder.extract_value(index, 0), cgutils.intp_t(i))
            at = matrix, builder.insert_value(index, top, 0)
            return _place(context, builder, kind(signature.args[side], pair), at, masked=False)[0]

        count, mask = kind.lanes, ir.VectorType(_INT, kind.lanes)
        vector = context.get_value_type(kind)
        rows = [builder.load(row(0, i), typ=vector, align=1) for i in range(count)]
        # Swap each bit of the row with that of the lane.
        for bit in (1 << place for place in range(count.bit_length() - 1)):
            picks = [count + lane - bit if lane & bit else lane for lane in range(count)]
            masks = mask(picks), mask([pick + bit for pick in picks])
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], masks[i & bit > 0])
                for i in range(count)
            ]
        for i in range(count):
            builder.store(rows[i], row(2, i), align=1)

    fits = source.dtype == target.dtype
    return (types.void(source, pair, target, pair), generate) if fits else None


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = context.get_constant(vector.dtype, -0.0)
        name = f"llvm.vector.reduce.fadd.{vector.suffix}"
        return call(builder, name, zero.type, [zero, args[0]], fastmath=FASTMATH)

    return vector.dtype(vector), generate


@intrinsic
def totals(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The `total` of each of four vectors, in half the instructions."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fold(left: Any, right: Any, picks: list[int], gap: int) -> Any:
            masks = ([pick + offset for pick in picks] for offset in (0, gap))
            kind = ir.VectorType(_INT, len(picks))
            parts = [builder.shuffle_vector(left, right, kind(mask)) for mask in masks]
            return builder.fadd(*parts)

        # Interleave while adding neighbours, until lane i belongs to vector i mod 4.
        count = a.lanes
        pairs = [i + side for i in range(0, count, 2) for side in (0, count)]
        left, right = fold(args[0], args[1], pairs, 1), fold(args[2], args[3], pairs, 1)
        order = ir.VectorType(_INT, 2 * count)([i + k for i in pairs for k in (0, 1)])
        both = builder.shuffle_vector(left, right, order)
        while both.type.count > 4:
            half = both.type.count // 2
            both = fold(both, both, list(range(half)), half)
        sums = [builder.extract_element(both, _INT(i)) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(a.dtype, 4)(a, a, a, a), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of ``array[index]``, which may lie past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_pointer(context, builder, signature, args), cgutils.voidptr_t)
        read, locality, data = _INT(0), _INT(2), _INT(1)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, read, locality, data])

    return types.void(array, index), generate


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    def result(left: Any, right: Any) -> Any:
        return left if isinstance(left, Vector) and left == right else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=FASTMATH)

    for function in operators:
        type_callable(function)(lambda _: result)
        lower_builtin(function, Vector, Vector)(generate)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)
