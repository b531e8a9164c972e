"""An exponential that vectorises, which Numba's call into libm does not."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastdl.cpu._simd import call

# By bit width: the mantissa's bits, the exponent's bias, and the series' length for |r| ≤ log(2)/2.
_FORMAT = {32: (23, 127, 7), 64: (52, 1023, 13)}
# log 2 in two parts, the first so short that its product with any exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 0.693359375, -2.1219444005469058e-4


@intrinsic
def exp_and_expm1(typing: Any, x: Any) -> Any:
    """``exp(x)`` and ``exp(x) − 1`` for ``x ≤ 0``, each to rounding error. Underflow gives 0.

    It is written in LLVM's terms because the kernels' fast-math flags would undo the split of
    log 2, and the precision with it.
    """
    mantissa, bias, terms = _FORMAT[x.bitwidth]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real, integer = args[0].type, ir.IntType(x.bitwidth)

        def fma(*operands: Any) -> Any:
            values = [real(v) if isinstance(v, float) else v for v in operands]
            return call(builder, f"llvm.fmuladd.f{x.bitwidth}", real, values)

        # x = k log 2 + r. Adding `shift` rounds k, and leaves k + bias in the lowest bits.
        lowest = real(-bias * math.log(2))
        clipped = builder.select(builder.fcmp_ordered(">", args[0], lowest), args[0], lowest)
        shift = float(2**mantissa + bias)
        shifted = fma(clipped, 1 / math.log(2), shift)
        k = builder.fsub(shifted, real(shift))
        r = fma(k, -_LOG2_LOW, fma(k, -_LOG2_HIGH, clipped))
        power = builder.shl(builder.bitcast(shifted, integer), integer(mantissa))
        power = builder.bitcast(power, real)

        square = builder.fmul(r, r)
        halves = {degree % 2: 1 / math.factorial(degree) for degree in (terms, terms - 1)}
        for degree in range(terms - 2, 1, -1):
            halves[degree % 2] = fma(halves[degree % 2], square, 1 / math.factorial(degree))
        small = fma(fma(halves[1], r, halves[0]), square, r)  # exp(r) − 1
        results = fma(power, small, power), fma(power, small, builder.fsub(power, real(1.0)))
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(x, 2)(x), generate
