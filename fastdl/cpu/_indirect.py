"""Calling a compiled function through its address.

Numba copies a callee into its caller and optimises it again, several times over for a ``prange``
loop. For a large body that takes longer than compiling the body did.
"""

from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

OUT_OF_MEMORY = -(2**31)


def address_of(function: Any, *args: Any) -> int:
    """Where the code of a `helper` or `addressed` function starts, for arguments of these types."""
    signature = tuple(map(numba.typeof, args))
    function.compile(signature)
    compiled = function.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a function that returns an int64, on a tuple of the types that `address_of` saw.

    Kernels raise only when they cannot allocate, which gives `OUT_OF_MEMORY`.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention, kinds = context.call_conv, tuple(arguments)
        prototype = convention.get_function_type(types.int64, kinds)
        function = builder.inttoptr(args[0], prototype.as_pointer())
        values = cgutils.unpack_tuple(builder, args[1])
        status, result = convention.call_function(builder, function, types.int64, kinds, values)
        return builder.select(status.is_error, result.type(OUT_OF_MEMORY), result)

    return types.int64(types.intp, arguments), generate
