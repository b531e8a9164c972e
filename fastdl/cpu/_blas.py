"""SciPy's BLAS for kernels, on row-major views, adding into the output.

``np.dot`` in Numba can do neither: it copies a view whose rows are apart, and it overwrites. The
routines are linked by name, which keeps the kernels that call them cacheable.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from fastdl.cpu._jit import inline

for _name in ("sgemm", "dgemm"):
    _address = get_cython_function_address("scipy.linalg.cython_blas", _name)
    binding.add_symbol(f"fastdl_{_name}", _address)

_PLAIN, _TRANSPOSED = b"NT"


@intrinsic
def _gemm(typing: Any, arguments: Any) -> Any:
    """Call ?gemm by Fortran's rules: every argument by address, integers in 32 bits."""
    dtype = next(kind.dtype for kind in arguments if isinstance(kind, types.Array))
    if any(isinstance(kind, types.Array) and kind.dtype != dtype for kind in arguments):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = []
        values = cgutils.unpack_tuple(builder, args[0])
        for position, (kind, value) in enumerate(zip(arguments, values, strict=True)):
            if isinstance(kind, types.Array):
                pointer = context.make_array(kind)(context, builder, value).data
            else:
                integer = types.int8 if position < 2 else types.int32
                target = dtype if isinstance(kind, types.Float) else integer
                value = context.cast(builder, value, kind, target)
                pointer = cgutils.alloca_once_value(builder, value)
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        name = "fastdl_sgemm" if dtype == types.float32 else "fastdl_dgemm"
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), pointers)

    return types.void(arguments), generate


@inline
def _leading(matrix: Any) -> int:
    return max(matrix.strides[0] // matrix.itemsize, matrix.shape[1], 1)


@inline
def gemm(
    alpha: float, a: Any, transpose_a: bool, b: Any, transpose_b: bool, beta: float, out: Any
) -> None:
    """``out = alpha op(a) @ op(b) + beta out``. Each row of each matrix must be contiguous."""
    inner = a.shape[0] if transpose_a else a.shape[1]
    # BLAS is column-major, so it computes the transpose: op(b)ᵀ op(a)ᵀ.
    first = _TRANSPOSED if transpose_b else _PLAIN
    second = _TRANSPOSED if transpose_a else _PLAIN
    sizes = (first, second, out.shape[1], out.shape[0], inner)
    operands = (float(alpha), b, _leading(b), a, _leading(a), float(beta), out, _leading(out))
    _gemm(sizes + operands)
