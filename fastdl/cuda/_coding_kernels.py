"""The kernel in which a warp takes a sample all the way to its code."""

import math
from typing import Any

import numpy as np

from fastdl.cuda import _coding_active as active
from fastdl.cuda._coding_active import GAIN, WEIGHT, WORK
from fastdl.cuda._coding_rows import ALPHA, ERROR, TOLERANCE, UNSCALE
from fastdl.cuda._coding_state import (
    BARS,
    CORRELATIONS,
    FALL,
    LENIENCY,
    N_COUNTS,
    N_STATE,
    NORM,
    PROMISE,
    SIZE,
    STEPS,
    WORTHWHILE,
    Method,
    Slot,
    Tables,
    update_residual,
)
from fastdl.cuda._coding_steps import CONTINUE, DONE, FULL, is_inexact, lars_step, pursuit_step
from fastdl.cuda._jit import WARP, WARPS, Kernel, device, kernel
from fastdl.cuda._runtime import cuda
from fastdl.cuda._warps import lane_index, warp_count, warp_in_block, warp_index

# The methods that have a kernel each, which spares registers.
PLAIN_OMP, OMP_WITH_OPTIONS, LASSO, LARS = KINDS = range(4)
# The bits of `options`.
POSITIVE, ORDER_RECURSIVE, HAS_GRAM = 1, 2, 4
# The entries of `tallies`: the samples whose codes did not fit, and those that are inexact.
N_FULL, N_INEXACT = range(2)
# A code of up to this many atoms has its table in shared memory. A longer one moves out.
SHARED_ATOMS = 32
_SHARED_SUPPORTS = WARPS, SHARED_ATOMS
_SHARED_TABLES = WARPS, *active.table_shape(SHARED_ATOMS)
_STEPS_AN_ATOM = 200  # A guard against cycling. Two is usual.


@device
def _method(kind: int, options: int, limit: int, capacity: int, eps: Any) -> Method:
    """With `kind` a constant, the compiler drops what the method has no use for."""
    plain = kind == PLAIN_OMP
    positive = not plain and (options & POSITIVE) != 0
    greedy = plain or kind == OMP_WITH_OPTIONS
    keep_signs = kind == LASSO or (greedy and positive)
    recursive = kind == OMP_WITH_OPTIONS and (options & ORDER_RECURSIVE) != 0
    return Method(limit, capacity, positive, keep_signs, greedy, recursive, plain, eps)


@device
def _begin(method: Method, tables: Tables, slot: Slot, facts: Any) -> None:
    """Give each atom its bar, first turning squared norms under a mask into gains."""
    real = facts.dtype.type
    for i in range(N_COUNTS):
        slot.counts[i] = 0
    slot.state[NORM] = real(math.sqrt(facts[ERROR]))
    slot.state[LENIENCY], slot.state[FALL] = real(1), real(math.inf)
    slot.state[PROMISE] = slot.state[WORTHWHILE] = real(0)
    if method.plain and not len(slot.seen):
        return
    cuda.syncwarp()
    j = lane_index()
    while j < len(tables.atoms):
        bar = facts[ALPHA] * tables.inverse_norms[j]
        if len(slot.seen):
            square = slot.initial[j] + tables.ridges[j]
            seen = square > real(16) * method.eps * method.eps
            slot.initial[j] = real(1) / real(math.sqrt(square)) if seen else real(0)
            bar *= slot.initial[j]
        if not method.plain:
            slot.work[CORRELATIONS, j], slot.work[BARS, j] = real(0), bar
        j += WARP
    cuda.syncwarp()


@device
def _slot(fixed: Any, room: Any) -> Slot:
    """Only `room` ever changes. Were it the whole slot, its counts would leave the registers."""
    sample, seen, initial, work, released, counts, state = fixed
    return Slot(sample, seen, initial, work, released, counts, state, room[0], room[1])


@device
def _write_code(
    method: Method, tables: Tables, slot: Slot, unscale: Any, indices: Any, values: Any
) -> int:
    """Write the weights in the caller's units, by ascending atom. Returns how many."""
    table, support, k, zero = slot.table, slot.support, slot.counts[SIZE], values.dtype.type(0)
    cuda.syncwarp()
    for i in range(lane_index(), k, WARP):
        value = table[WEIGHT, i] * table[GAIN, i] * (unscale * tables.inverse_norms[support[i]])
        table[WORK, i] = value if abs(table[WEIGHT, i]) > method.eps * slot.state[NORM] else zero
    cuda.syncwarp()
    for i in range(lane_index(), k, WARP):
        if table[WORK, i] != zero:
            rank = 0
            for other in range(k):
                rank += 1 if table[WORK, other] != zero and support[other] < support[i] else 0
            indices[rank], values[rank] = support[i], table[WORK, i]
    count = 0
    for i in range(k):
        count += 1 if table[WORK, i] != zero else 0
    return count


def _coder(kind: int) -> Kernel:
    step = lars_step if kind == LARS else pursuit_step

    @device
    def solve(method: Method, tables: Tables, fixed: Any, room: Any, spare: Any, facts: Any) -> Any:
        """Step to the code. Returns the last status, and the room in use."""
        _begin(method, tables, _slot(fixed, room), facts)
        tolerance, error, real = facts[TOLERANCE], facts[ERROR], facts.dtype.type
        status = CONTINUE if error > tolerance else DONE
        while True:
            slot = _slot(fixed, room)
            size = slot.counts[SIZE]
            if status == CONTINUE and (not tables.has_gram or (size > 0 and tolerance > real(0))):
                error = update_residual(tables, slot)
            if status != CONTINUE or (method.greedy and error <= tolerance):
                return status, room
            if size == len(slot.support) and size < method.capacity:
                active.copy_over(slot.support, slot.table, spare[0], spare[1])
                room = spare
            elif slot.counts[STEPS] > _STEPS_AN_ATOM * (size + len(slot.sample)):
                status, slot.state[LENIENCY] = DONE, real(math.inf)
            else:
                status = step(method, tables, slot)
                slot.counts[STEPS] += 1

    @kernel(
        "real[:, :], real[:, :], real[:, :], real[:, :], real[:, :], real[:, :], real[:], real[:], "
        "int64, int64, real, real[:, :, :], uint32[:, :, :], real[:, :, :], "
        "int64[:], int32[:, :], real[:, :], int64[:]"
    )
    def code(
        samples: Any,
        seen: Any,
        initial: Any,
        facts: Any,
        atoms: Any,
        matrix: Any,
        inverse_norms: Any,
        ridges: Any,
        options: int,
        limit: int,
        eps: Any,
        work: Any,
        lists: Any,
        spare_tables: Any,
        lengths: Any,
        indices: Any,
        values: Any,
        tallies: Any,
    ) -> None:
        """Code each sample into its row of `indices` and `values`.

        The scratch arrays have an entry for each warp: `work` as in `Slot`, `lists` (2, capacity)
        for the released atoms and a long code's support, and `spare_tables` for its table.
        """
        supports = cuda.shared.array(_SHARED_SUPPORTS, np.uint32)
        shared_tables = cuda.shared.array(_SHARED_TABLES, samples.dtype)
        counts = cuda.local.array(N_COUNTS, np.int32)
        state = cuda.local.array(N_STATE, samples.dtype)
        method = _method(kind, options, limit, indices.shape[1], eps)
        tables = Tables(atoms, matrix, (options & HAS_GRAM) != 0, inverse_norms, ridges)
        me, here = warp_index(), warp_in_block()
        for i in range(me, len(samples), warp_count()):
            fixed = samples[i], seen[i], initial[i], work[me], lists[me, 0], counts, state
            room, spare = (supports[here], shared_tables[here]), (lists[me, 1], spare_tables[me])
            status, room = solve(method, tables, fixed, room, spare, facts[i])
            slot = _slot(fixed, room)
            length = _write_code(method, tables, slot, facts[i, UNSCALE], indices[i], values[i])
            if lane_index() == 0:
                lengths[i] = length
                if status == FULL or is_inexact(method, slot):
                    cuda.atomic.add(tallies, N_FULL if status == FULL else N_INEXACT, 1)

    return code


CODERS = {kind: _coder(kind) for kind in KINDS}
