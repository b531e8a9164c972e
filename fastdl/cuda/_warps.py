"""A thread's place in the grid, and reductions over warps and blocks.

Every thread of a warp must reach a warp function, and every thread of a block a block function.
Places are 64-bit, because the constants they are multiplied by are.

An innermost strided loop is a ``while``: over a ``range`` with a step, Numba spends about twenty
instructions a turn on the iterator and on negative indices.
"""

from typing import Any

from fastdl.cuda._jit import THREADS, WARP, WARPS, device
from fastdl.cuda._runtime import cuda

ALL_LANES = 0xFFFFFFFF
QUARTER = WARP // 4


@device
def lane_index() -> int:
    return cuda.threadIdx.x & (WARP - 1)


@device
def warp_in_block() -> int:
    return cuda.threadIdx.x >> 5


@device
def warp_index() -> int:
    return cuda.blockIdx.x * WARPS + warp_in_block()


@device
def warp_count() -> int:
    return cuda.gridDim.x * WARPS


@device
def thread_index() -> int:
    return cuda.blockIdx.x * THREADS + cuda.threadIdx.x


@device
def thread_count() -> int:
    return cuda.gridDim.x * THREADS


@device
def sum_across(value: Any, first: int, stop: int) -> Any:
    """The sum over the lanes that differ only in the bits from `first` up to `stop`."""
    while first < stop:
        value += cuda.shfl_xor_sync(ALL_LANES, value, first)
        first *= 2
    return value


@device
def warp_sum(value: Any) -> Any:
    """The sum over a warp, the same in every lane."""
    return sum_across(value, 1, WARP)


@device
def _two_sums(low: Any, high: Any, bit: int) -> Any:
    """Lanes that differ in `bit` add up `low` in the one without it, and `high` in the other."""
    kept, given = (high, low) if lane_index() & bit else (low, high)
    return kept + cuda.shfl_xor_sync(ALL_LANES, given, bit)


@device
def four_sums(a: Any, b: Any, c: Any, d: Any) -> Any:
    """The warp's sum of `a` in its first quarter, of `b` in the next and so on, in six shuffles."""
    pair = _two_sums(a, c, 2 * QUARTER), _two_sums(b, d, 2 * QUARTER)
    return sum_across(_two_sums(pair[0], pair[1], QUARTER), 1, QUARTER)


@device
def from_quarters(value: Any) -> tuple[Any, Any, Any, Any]:
    """The value of each quarter of the warp, in every lane."""
    return (
        cuda.shfl_sync(ALL_LANES, value, 0),
        cuda.shfl_sync(ALL_LANES, value, QUARTER),
        cuda.shfl_sync(ALL_LANES, value, 2 * QUARTER),
        cuda.shfl_sync(ALL_LANES, value, 3 * QUARTER),
    )


@device
def running_sum(value: Any) -> Any:
    """The sum over this lane and those before it."""
    for bit in range(5):
        before = cuda.shfl_up_sync(ALL_LANES, value, 1 << bit)
        if lane_index() >= 1 << bit:
            value += before
    return value


@device
def warp_max(value: Any) -> Any:
    """The maximum over a warp, in every lane. NaN wins."""
    for bit in range(5):
        value = larger(value, cuda.shfl_xor_sync(ALL_LANES, value, 1 << bit))
    return value


@device
def larger(left: Any, right: Any) -> Any:
    """The maximum of two numbers. NaN wins."""
    return left if left > right or left != left else right


@device
def block_sum(value: Any, room: Any) -> Any:
    """The sum over a block, in every thread. room: shared (WARPS,), free again on return."""
    value = warp_sum(value)
    if lane_index() == 0:
        room[warp_in_block()] = value
    cuda.syncthreads()
    value = room[0]
    for warp in range(1, WARPS):
        value += room[warp]
    cuda.syncthreads()
    return value


@device
def warp_dot(left: Any, right: Any) -> Any:
    """The inner product of two rows, in every lane. Lane l reads entries l, l + 32 and so on."""
    total = left.dtype.type(0)
    f = lane_index()
    while f < len(left):
        total += left[f] * right[f]
        f += WARP
    return warp_sum(total)
