"""One step of each coding method, taken by a whole warp.

The methods are those of `fastdl.cpu._coding_steps`, which explains them.
"""

import math
from typing import Any

from fastdl.cuda import _coding_active as active
from fastdl.cuda._coding_active import CROSS, GAIN, GAP, KNOT, PENALTY, SIGN, SOLUTION, WEIGHT
from fastdl.cuda._coding_state import (
    BARS,
    CORRELATIONS,
    FALL,
    FAVOURITE,
    LAST_KNOT,
    LENIENCY,
    LEVEL,
    N_RELEASED,
    NORM,
    PROMISE,
    REPAIRS,
    SIZE,
    STEPS,
    WORTHWHILE,
    Method,
    Slot,
    Tables,
    correlation_of,
    cross_products,
    first_best,
    project,
    ridge,
    scan,
)
from fastdl.cuda._jit import WARP, device
from fastdl.cuda._runtime import cuda
from fastdl.cuda._warps import lane_index, warp_max

CONTINUE, DONE, FULL = range(3)
# After a scan of the lasso, the runners-up enter too while they keep this share of the best excess.
_SHARE = 0.25
# An excess of so many rounding errors needs no check of the weights, and so no fresh correlations.
_ROUGH = 1000


@device
def _weight_norm(slot: Slot) -> Any:
    squares = active.squared_norm(slot.table, WEIGHT, slot.counts[SIZE])
    return type(squares)(math.sqrt(squares))


@device
def _noise(method: Method, slot: Slot) -> Any:
    """The rounding error in a correlation."""
    size = slot.state[NORM] + _weight_norm(slot)
    return type(size)(2) * method.eps * slot.state[LENIENCY] * size


@device
def is_inexact(method: Method, slot: Slot) -> bool:
    """Whether rounding error may have left a finished code well short of the best one."""
    real, norm = slot.table.dtype.type, slot.state[NORM]
    doubt = _noise(method, slot) * _weight_norm(slot)
    unsure = method.keep_signs and not method.greedy and doubt > real(1e-3) * norm * norm
    return unsure or slot.state[LENIENCY] > real(1000)


@device
def _put(array: Any, index: Any, value: Any) -> None:
    """Write one entry for the whole warp."""
    cuda.syncwarp()
    if lane_index() == 0:
        array[index] = value
    cuda.syncwarp()


@device
def _release(slot: Slot, column: int) -> None:
    _put(slot.work, (BARS, slot.support[column]), slot.table[PENALTY, column])
    active.remove(slot.support, slot.table, slot.counts[SIZE], column)
    slot.counts[SIZE] -= 1


@device
def _append(method: Method, slot: Slot, atom: int, entries: Any, distance: Any) -> None:
    """Give an atom the next column, with `entries` as its weight, sign and gain."""
    table, k, real = slot.table, slot.counts[SIZE], slot.table.dtype.type
    cuda.syncwarp()
    active.extend_factor(table, k, distance)
    if lane_index() == 0:
        table[WEIGHT, k], table[SIGN, k], table[GAIN, k] = entries
        table[KNOT, k], slot.support[k] = real(0), atom
        if not method.plain:
            table[PENALTY, k], slot.work[BARS, atom] = slot.work[BARS, atom], real(math.inf)
    cuda.syncwarp()
    slot.counts[SIZE] += 1


@device
def _enter(
    method: Method, tables: Tables, slot: Slot, atom: int, excess: Any, correlation: Any
) -> bool:
    """Raise an atom's weight, refitting the others, until its correlation has fallen by `excess`.

    Returns False, with nothing changed, if the atom lies in the active span as far as can be told.
    """
    table, counts, real = slot.table, slot.counts, slot.table.dtype.type
    weight = zero = real(0)
    gain = slot.initial[atom] if len(slot.seen) else real(1)
    sign = real(1) if correlation > zero else real(-1)
    cross_products(tables, slot, atom, gain)
    while True:
        distance, spread, slope = project(tables, slot, atom, gain, correlation)
        floor = real(2) * method.eps * spread
        dependent, distance = not distance > floor, distance if distance > floor else floor
        if (method.greedy or not method.keep_signs) and weight == zero:
            excess = sign * slope
            if excess <= zero:
                return False
        column, step = -1, sign * excess / distance
        if method.keep_signs:
            column, step = active.first_to_vanish(table, counts[SIZE], step)
        if column < 0 and weight == zero and dependent:
            return False
        active.move(table, counts[SIZE], step)
        weight += step
        if column < 0:
            break
        excess = max(excess - abs(step) * distance, zero)
        if method.greedy:
            _put(slot.released, counts[N_RELEASED], slot.support[column])
            counts[N_RELEASED] += 1
        _release(slot, column)
    slot.state[FALL] = weight * real(math.sqrt(distance))
    _append(method, slot, atom, (weight, sign, gain), distance)
    return True


@device
def _drift(tables: Tables, slot: Slot) -> Any:
    """Put in GAP how far each active correlation is from its due. Returns the largest gap."""
    table, worst = slot.table, slot.table.dtype.type(0)
    cuda.syncwarp()
    for i in range(lane_index(), slot.counts[SIZE], WARP):
        due = table[SIGN, i] * table[PENALTY, i] + ridge(tables, slot, i) * table[WEIGHT, i]
        table[GAP, i] = due - slot.work[CORRELATIONS, slot.support[i]]
    cuda.syncwarp()
    for i in range(slot.counts[SIZE]):
        worst = max(worst, abs(table[GAP, i]))
    return worst


@device
def _repair(slot: Slot) -> None:
    """Refine the weights by the gaps in GAP. The more often it is needed, the less is asked."""
    table, k, real = slot.table, slot.counts[SIZE], slot.table.dtype.type
    active.solve(table, k, GAP, SOLUTION)
    column, step = active.first_to_vanish(table, k, real(1))
    active.move(table, k, step)
    if column >= 0:
        _release(slot, column)
    slot.counts[REPAIRS] += 1
    if slot.counts[REPAIRS] > 2:
        slot.state[LENIENCY] *= real(1.5)


@device
def _readmit(slot: Slot, noise: Any) -> int:
    """An atom that the present non-negative refit let go and that would help again, or −1."""
    for i in range(slot.counts[N_RELEASED]):
        atom = slot.released[i]
        if slot.work[CORRELATIONS, atom] > noise:
            slot.counts[N_RELEASED] -= 1
            _put(slot.released, i, slot.released[slot.counts[N_RELEASED]])
            return atom
    slot.counts[N_RELEASED] = 0
    return -1


@device
def _next_atom(method: Method, tables: Tables, slot: Slot, noise: Any) -> tuple[int, Any, Any]:
    """As `scan`. But the lasso's optimum is the same in any order, so a runner-up may do."""
    if method.greedy:
        return scan(method, tables, slot, noise)
    state, real = slot.state, slot.table.dtype.type
    least = max(state[WORTHWHILE], real(_ROUGH) * noise)
    atom, excess = first_best(state[PROMISE], slot.counts[FAVOURITE])
    correlation = real(0)
    if excess > least:
        correlation = correlation_of(tables, slot, atom)
        excess = (correlation if method.positive else abs(correlation)) - slot.work[BARS, atom]
    if not excess > least:
        atom, excess, correlation = scan(method, tables, slot, noise)
        state[WORTHWHILE] = real(_SHARE) * excess
    if atom == slot.counts[FAVOURITE]:
        state[PROMISE] = real(0)
    return atom, excess, correlation


@device
def pursuit_step(method: Method, tables: Tables, slot: Slot) -> int:
    """A step of OMP or of the lasso."""
    real, size, noise = slot.table.dtype.type, slot.counts[SIZE], _noise(method, slot)
    atom, excess, correlation = _next_atom(method, tables, slot, noise)
    again = _readmit(slot, noise) if method.greedy and method.positive else -1
    if again >= 0:
        atom = again
        excess = correlation = slot.work[CORRELATIONS, atom]
    fine = not method.greedy and excess < real(_ROUGH) * noise
    if fine and _drift(tables, slot) > max(noise, excess / real(4)):
        _repair(slot)
        return CONTINUE
    if not excess > noise:
        return DONE
    if size == method.capacity:
        return FULL
    if not _enter(method, tables, slot, atom, excess, correlation):
        if method.order_recursive:
            _put(slot.work, (BARS, atom), real(math.inf))
            slot.state[FALL] = real(math.inf)
        elif method.greedy:
            return DONE
        else:
            slot.state[LENIENCY] *= real(2)
    if fine and slot.counts[SIZE] <= size:
        slot.state[LENIENCY] *= real(1.05)  # Atoms that differ by rounding could swap for ever.
    return DONE if method.greedy and slot.counts[SIZE] == method.limit else CONTINUE


@device
def _start_path(slot: Slot, h: int) -> None:
    """Put the first knot at no weights, and at a level that no correlation exceeds."""
    work = slot.work
    level = zero = work.dtype.type(0)
    for j in range(lane_index(), h, WARP):  # LAST_KNOT needs no barrier: a lane reads only its own.
        work[LAST_KNOT, j] = work[CORRELATIONS, j]
        if work[BARS, j] > zero:
            level = max(level, abs(work[CORRELATIONS, j]) / work[BARS, j])
    slot.state[LEVEL] = warp_max(level)


@device
def _next_entry(method: Method, slot: Slot, h: int, noise: Any) -> tuple[int, Any]:
    """The atom that first catches up with the active ones, or −1, and how far along that is."""
    work, real, tiny = slot.work, slot.work.dtype.type, noise * method.eps
    atom, best, tie = 0, real(0), real(4) * noise
    for i in range(slot.counts[SIZE]):  # Only ties at the start enter in order or are passed over.
        if slot.table[KNOT, i] != real(0):
            tie = real(-math.inf)
    tied_speed = real(0) if slot.counts[SIZE] == method.limit else real(math.inf)
    j = lane_index()
    while j < h:
        end, knot = work[CORRELATIONS, j], work[LAST_KNOT, j]
        pull = end if method.positive else abs(end)
        gap = slot.state[LEVEL] * work[BARS, j] - (knot if end > real(0) else -knot)
        speed = tied_speed if tie > gap else pull / (tiny if tiny > gap else gap)
        if pull > noise and speed > best:
            atom, best = j, speed
        j += WARP
    atom, best = first_best(best, atom)
    return atom, real(1) / (real(1) + best)


@device
def _advance(slot: Slot, h: int, share: Any, last: bool) -> None:
    """Move the knot a share of the way. The `last` knot is the code."""
    table, work = slot.table, slot.work
    slot.state[LEVEL] *= type(share)(1) - share
    cuda.syncwarp()
    for i in range(lane_index(), slot.counts[SIZE], WARP):
        table[KNOT, i] += share * (table[WEIGHT, i] - table[KNOT, i])
        if last:
            table[WEIGHT, i] = table[KNOT, i]
    for j in range(lane_index(), h, WARP):
        work[LAST_KNOT, j] += share * (work[CORRELATIONS, j] - work[LAST_KNOT, j])
    cuda.syncwarp()


@device
def _refit_without(slot: Slot, column: int) -> None:
    table, k, real = slot.table, slot.counts[SIZE], slot.table.dtype.type
    for i in range(lane_index(), k, WARP):  # See `cross_products` on barriers.
        table[CROSS, i] = real(1) if i == column else real(0)
    active.solve(table, k, CROSS, SOLUTION)
    active.move(table, k, table[WEIGHT, column] / table[SOLUTION, column])
    _release(slot, column)


@device
def lars_step(method: Method, tables: Tables, slot: Slot) -> int:
    """A step of LARS. The path runs straight from KNOT towards WEIGHT, the least-squares fit."""
    table, k, h, real = slot.table, slot.counts[SIZE], len(tables.atoms), slot.table.dtype.type
    noise = _noise(method, slot)
    scan(method, tables, slot, noise)
    if slot.counts[STEPS] == 0:
        _start_path(slot, h)
    atom, share = _next_entry(method, slot, h, noise)
    column = -1
    for i in range(k if method.positive else 0):
        span = table[KNOT, i] - table[WEIGHT, i]
        if table[WEIGHT, i] < real(0) and table[KNOT, i] < share * span:
            column, share = i, table[KNOT, i] / span
    last = column < 0 and (atom < 0 or k == method.limit)
    _advance(slot, h, share, last)
    if last:
        return DONE
    if column >= 0:
        _refit_without(slot, column)
        return CONTINUE
    if k == method.capacity:
        return FULL
    correlation = slot.work[CORRELATIONS, atom]
    if not _enter(method, tables, slot, atom, abs(correlation), correlation):
        _put(slot.work, (BARS, atom), real(math.inf))
    return CONTINUE
