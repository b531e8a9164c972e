"""Compile every kernel without a GPU, and print what the compiler made of each, as JSON."""

import importlib
import json
import pkgutil
import re
import sys
from types import SimpleNamespace

import numpy as np
from cuda.bindings import nvjitlink

import fastdl.cuda
from fastdl.cuda import _compiler, _jit

CC = 90
# Widening a finished float32 number, to add it to a float64 table, is no float64 arithmetic.
_HARMLESS = re.compile(r"cvt\.f64\.f32|(atom|red)\.|(ld|st|mov)\.")


def every_kernel():
    for module in pkgutil.iter_modules(fastdl.cuda.__path__):
        importlib.import_module(f"fastdl.cuda.{module.name}")
    return _jit.KERNELS


def pretend_to_have_a_gpu():
    """Numba asks the driver for the device whenever it compiles a device function."""
    import numba.cuda.dispatcher

    gpu = SimpleNamespace(compute_capability=divmod(CC, 10))
    numba.cuda.dispatcher.get_current_device = lambda: gpu


def to_ptx(ir):
    with _compiler.linked(ir, CC, "-ptx") as linker:
        text = bytearray(nvjitlink.get_linked_ptx_size(linker))
        nvjitlink.get_linked_ptx(linker, text)
    return text.decode()


def examine(kernel, real):
    parameters = kernel.parameters(np.dtype(real))
    ir = _compiler.to_ir(kernel.function, parameters, CC)
    ptx, (binary, report) = to_ptx(ir), _compiler.assemble(ir, CC)
    declared = ptx[ptx.index(".entry") :].split(")")[0]
    sent = [[8] * (5 + 2 * ndim) if ndim else [dtype.itemsize] for dtype, ndim in parameters]
    doubles = set(re.findall(r"[\w.]+\.f64[\w.]*", ptx))
    return {
        "name": f"{kernel.name} {real}",
        "narrow": real == "float32" and not kernel.wide,
        "float64": sorted(each for each in doubles if not _HARMLESS.match(each)),
        "declared": [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", declared)],
        "sent": [size for sizes in sent for size in sizes],
        "entry": binary.entry.encode() + b"\0" in binary.cubin,
        "spilled": sum(map(int, re.findall(r"(\d+) bytes spill", report))),
        "stack": max(map(int, re.findall(r"(\d+) bytes stack frame", report))),
        "registers": int(re.search(r"[Uu]sed (\d+) registers", report)[1]),
    }


if __name__ == "__main__":
    pretend_to_have_a_gpu()
    kernels = [each for each in every_kernel() if re.search("|".join(sys.argv[1:]), each.name)]
    for each in kernels:
        for real in ("float32", "float64"):
            print(json.dumps(examine(each, real)), flush=True)
