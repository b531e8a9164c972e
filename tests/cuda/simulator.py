"""A small GPU in Python: a greenlet for each thread, with shuffles, votes and barriers.

Each thread runs as far as it may, and each warp too, in rising or falling order. So a missing
barrier reads poisoned or stale memory in one of the orders, and a divergent one is an error. It
cannot see a race between updates that should have been atomic.
"""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
from greenlet import getcurrent, greenlet

from tests.cuda import strict_cupy
from tests.cuda.strict_cupy import module, traffic

WARP = 32
# Three blocks fill this GPU, so that small inputs make kernels stride.
ATTRIBUTES = {"MultiProcessorCount": 1, "MaxThreadsPerMultiProcessor": 384}
SHARED_BYTES = 48 * 1024

state = SimpleNamespace(reverse=False, offered=None, shared={}, scheduler=None)
_thread, _block, _threads, _blocks = (SimpleNamespace(x=0) for _ in range(4))


def _exchange(value, mask=0xFFFFFFFF, scope="warp"):
    """Wait for the other threads of the scope, and return the value of each lane."""
    assert mask == 0xFFFFFFFF, "only whole warps are simulated"
    caller = sys._getframe(2)
    state.scheduler.switch(((scope, id(caller.f_code), caller.f_lasti), value))
    return state.offered


def _poisoned(shape, dtype):
    return strict_cupy.cupy.empty(shape, dtype)._values


def _shared_array(shape, dtype):
    caller = sys._getframe(1)
    site = id(caller.f_code), caller.f_lasti
    if site not in state.shared:
        state.shared[site] = _poisoned(shape, dtype)
        assert sum(each.nbytes for each in state.shared.values()) <= SHARED_BYTES
    return state.shared[site]


def _atomic(combine):
    def update(array, index, value):
        old = array[index]
        array[index] = combine(old, array.dtype.type(value))
        return old

    return update


def _shifted(offered, delta):
    lane = _thread.x % WARP
    return offered[lane + delta if 0 <= lane + delta < WARP else lane]


cuda = module(
    "numba.cuda",
    threadIdx=_thread,
    blockIdx=_block,
    blockDim=_threads,
    gridDim=_blocks,
    jit=lambda **options: lambda function: function,
    is_available=lambda: True,
    shared=SimpleNamespace(array=_shared_array),
    local=SimpleNamespace(array=_poisoned),
    atomic=SimpleNamespace(add=_atomic(np.add), max=_atomic(max), min=_atomic(min)),
    syncthreads=lambda: _exchange(None, scope="block") and None,
    syncwarp=lambda mask=0xFFFFFFFF: _exchange(None, mask) and None,
    shfl_sync=lambda mask, value, lane: _exchange(value, mask)[lane % WARP],
    shfl_xor_sync=lambda mask, value, bits: _exchange(value, mask)[(_thread.x % WARP) ^ bits],
    shfl_up_sync=lambda mask, value, delta: _shifted(_exchange(value, mask), -delta),
    shfl_down_sync=lambda mask, value, delta: _shifted(_exchange(value, mask), delta),
    ballot_sync=lambda mask, vote: sum(1 << i for i, on in enumerate(_exchange(vote, mask)) if on),
    any_sync=lambda mask, vote: any(_exchange(vote, mask)),
    all_sync=lambda mask, vote: all(_exchange(vote, mask)),
    popc=lambda bits: int(bits).bit_count(),
    ffs=lambda bits: (int(bits) & -int(bits)).bit_length(),
)


def _in_order(count):
    return range(count)[:: -1 if state.reverse else 1]


def _run_warp(threads, first):
    """Run a warp to its next block barrier, and return that, or None at the kernel's end."""
    lanes = _in_order(WARP)
    while True:
        sites, offered = set(), [None] * WARP
        for lane in lanes:
            _thread.x = first + lane
            site, offered[lane] = threads[first + lane].switch() or (None, None)
            sites.add(site)
        assert len(sites) == 1, f"the lanes of a warp wait at different places: {sites}"
        state.offered = offered
        if site is None or site[0] == "block":
            return site


def run(function, blocks, threads, args):
    """Run a kernel on NumPy arrays."""
    assert 0 < blocks < 2**31
    assert 0 < threads <= 1024
    assert threads % WARP == 0
    state.scheduler, _blocks.x, _threads.x = getcurrent(), blocks, threads
    with np.errstate(all="ignore"):
        for _block.x in _in_order(blocks):
            state.shared = {}
            running = [greenlet(lambda: function(*args)) for _ in range(threads)]
            for each in running:
                each.gr_context = getcurrent().gr_context  # It holds NumPy's error state.
            sites = {"start"}
            while sites != {None}:
                sites = {_run_warp(running, WARP * warp) for warp in _in_order(threads // WARP)}
                assert len(sites) == 1, f"warps wait at different barriers: {sites}"


def _unpack(flat, parameters):
    """A kernel's arguments, from the words that a driver would be given."""
    words = iter(flat)
    for dtype, ndim in parameters:
        if not ndim:
            value = next(words)
            assert value.dtype == dtype
            yield value if dtype.kind == "f" else int(value)
            continue
        _, _, size, itemsize, address, *axes = (next(words) for _ in range(5 + 2 * ndim))
        memory = (ctypes.c_char * (size * itemsize)).from_address(address)
        yield np.frombuffer(memory, dtype).reshape(axes[:ndim])
    assert next(words, None) is None


def _function(kernel, parameters, device_id):
    def launch(grid, block, flat):
        traffic["launches"] += 1
        run(kernel.function, *grid, *block, list(_unpack(flat, parameters)))

    return launch


def install():
    """Take the place of CuPy, numba-cuda and the compiler, for the rest of this process."""
    import numba

    memory = module("cupy.cuda.memory", OutOfMemoryError=strict_cupy.OutOfMemoryError)
    runtime = module(
        "cupy.cuda.runtime",
        getDevice=lambda: strict_cupy.machine.device,
        getDeviceCount=lambda: 1,
        memGetInfo=lambda: (2**33, 2**33),
        deviceSynchronize=lambda: None,
    )
    strict_cupy.cupy.cuda = module(
        "cupy.cuda",
        memory=memory,
        runtime=runtime,
        Device=lambda index: SimpleNamespace(attributes=ATTRIBUTES),
    )
    strict_cupy.cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 0)
    numba.cuda = cuda
    modules = strict_cupy.cupy, strict_cupy.cupyx, strict_cupy.cupyx.scipy, strict_cupy.sparse
    finder = module("cuda.pathfinder", DynamicLibNotFoundError=OSError, load_nvidia_dynamic_lib=str)
    for each in (*modules, memory, finder, cuda, module("numba.cuda.np.arrayobj")):
        sys.modules[each.__name__] = each

    from fastdl.cuda import _jit

    _jit._function = _function
