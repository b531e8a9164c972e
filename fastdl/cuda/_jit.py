"""Declaring and launching kernels.

numba-cuda compiles a kernel and CuPy launches it. So it runs on CuPy's current device and stream,
in order with the array operations around it, and is the very code that the tests compile.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastdl.cuda import _compiler
from fastdl.cuda._compiler import Parameter
from fastdl.cuda._runtime import cuda, cupy

# Every launch has a one-dimensional grid of blocks of this many threads.
THREADS = 128
WARP = 32
WARPS = THREADS // WARP

# Every kernel of the modules imported so far.
KERNELS: list["Kernel"] = []

# Compiles a function into the kernels that call it.
device = cuda.jit(device=True, forceinline=True)


class Kernel:
    """A kernel, compiled for a dtype and a kind of GPU when it is first launched on them."""

    def __init__(self, function: Callable[..., None], signature: str, wide: bool) -> None:
        self.function = function
        self.wide = wide
        # A factory's kernels differ in the constants that they close over.
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        constants = [each for each in cells if not callable(each)]
        self.name = f"{function.__module__}.{function.__qualname__}{constants or ''}"
        found = re.findall(r"(\w+)(\[[:, ]+\])?", signature)
        self._declared = [(kind, axes.count(":")) for kind, axes in found]
        self._first_real = [kind == "real" and ndim > 0 for kind, ndim in self._declared].index(
            True
        )
        KERNELS.append(self)

    def parameters(self, real: np.dtype) -> list[Parameter]:
        return [
            Parameter(real if kind == "real" else np.dtype(kind), ndim)
            for kind, ndim in self._declared
        ]

    def __call__(self, blocks: int, *args: Any) -> None:
        """Launch `blocks` blocks, without waiting for them."""
        real = args[self._first_real].dtype
        function, parameters = _load(self, real, cupy.cuda.runtime.getDevice())
        flat: list[Any] = []
        for place, (value, (dtype, ndim)) in enumerate(zip(args, parameters, strict=True)):
            if not ndim:
                flat.append(dtype.type(value))
            elif (
                isinstance(value, cupy.ndarray)
                and (value.dtype, value.ndim) == (dtype, ndim)
                and value.flags.c_contiguous
            ):
                # Numba's layout of an array. The two zeros are pointers that only the host uses.
                flat += 0, 0, value.size, dtype.itemsize, value.data.ptr
                flat += *value.shape, *value.strides
            else:
                raise TypeError(
                    f"argument {place} of {self.name} must be a C-contiguous "
                    f"{ndim}-D {dtype} device array"
                )
        if blocks:
            function((blocks,), (THREADS,), tuple(flat))


def kernel(signature: str, *, wide: bool = False) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel, with a signature such as ``"real[:, :], int32[:], real, int64"``.

    ``real`` is float32 or float64, as the first such array has it. Arrays are C-contiguous, and
    flags are ``int64``. Only a `wide` kernel may do float64 arithmetic where ``real`` is float32.
    """
    return lambda function: Kernel(function, signature, wide)


@cache
def _load(kernel: Kernel, real: np.dtype, device_id: int) -> tuple[Any, list[Parameter]]:
    parameters = kernel.parameters(real)
    return _function(kernel, parameters, device_id), parameters


def _function(kernel: Kernel, parameters: list[Parameter], device_id: int) -> Any:
    gpu = cupy.cuda.Device(device_id)
    cc = int(gpu.compute_capability)
    gpu.use()  # Numba would make device 0 current in a thread that has no context yet.
    binary = _compiler.cached(
        (kernel.name, parameters, cc),
        lambda: _compiler.assemble(_compiler.to_ir(kernel.function, parameters, cc), cc)[0],
    )
    module = cupy.cuda.Module()
    module.load(binary.cubin)
    return module.get_function(binary.entry)


@cache
def _resident_blocks(device_id: int) -> int:
    facts = cupy.cuda.Device(device_id).attributes
    return facts["MultiProcessorCount"] * (facts["MaxThreadsPerMultiProcessor"] // THREADS)


def blocks_for(n_tasks: int, per_block: int) -> int:
    """The blocks for a kernel that strides over its tasks: no more than fill the GPU."""
    return min(-(-n_tasks // per_block), _resident_blocks(cupy.cuda.runtime.getDevice()))
