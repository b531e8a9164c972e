"""One step of each coding method: read the residual's correlations, and change the active set.

OMP and the lasso both bring in the atom whose correlation most exceeds its penalty (zero for OMP)
and refit; the lasso and positive OMP let atoms go whose weights reach zero on the way. This is
Goldfarb and Idnani's method on the lasso's dual. It follows no path, so ties cannot mislead it, and
it ends only on seeing the optimality conditions hold.
"""

import math

import numpy as np

from fastdl.cpu import _active_set as active
from fastdl.cpu._active_set import CROSS, GAIN, KNOT, PENALTY, SIGN, SOLUTION, WEIGHT
from fastdl.cpu._coding_scan import scan
from fastdl.cpu._coding_state import (
    Settings,
    Slot,
    Tables,
    cross_products,
    project,
    update_residual,
)
from fastdl.cpu._jit import inline
from fastdl.cpu._simd import lanes, load, splat, store, zeros
from fastdl.cpu._simd_search import (
    absolute,
    fill,
    first_best,
    if_greater,
    lane_numbers,
    largest,
    like,
)

CONTINUE, DONE, FULL = range(3)

# Rounding error in a correlation, in units of eps · (‖sample‖ + ‖weights‖).
_NOISE = 2.0


@inline
def _noise(settings: Settings, slot: Slot) -> float:
    size = slot.state.norm + active.weight_norm(slot.table, slot.state.size)
    return float(_NOISE * settings.eps * slot.state.leniency * size)


@inline
def _release(slot: Slot, column: int) -> None:
    slot.bars[slot.support[column]] = slot.table[PENALTY, column]
    active.remove(slot.support, slot.table, slot.factor, slot.state.size, column)
    slot.state.size -= 1


@inline
def _admit(slot: Slot, atom: int, weight: float, gain: float, distance: float) -> None:
    """Make active the atom just projected, at squared `distance` from the others' span."""
    table, k = slot.table, slot.state.size
    active.append(table, slot.factor, k, distance)
    table[WEIGHT, k], table[GAIN, k], slot.support[k] = weight, gain, atom
    table[PENALTY, k], slot.bars[atom] = slot.bars[atom], np.inf
    slot.state.size = k + 1


@inline
def _enter(settings: Settings, tables: Tables, slot: Slot, atom: int) -> bool:
    """Add an atom to a least-squares fit.

    Returns False, with nothing changed, if the atom lies in the active span as far as can be told.
    """
    table, state, one = slot.table, slot.state, like(slot.table, 1)
    gain = slot.initial[atom] if len(tables.squares) else one
    cross_products(tables, slot, atom, gain)
    distance, spread, slope = project(tables, slot, atom, gain)
    helps = math.copysign(one, slot.correlations[atom]) * slope > 0
    if not (helps and distance > like(table, 2 * settings.eps) * spread):
        return False
    weight = slope / distance
    active.move(table, state.size, weight)
    state.error -= weight * slope
    state.fall = weight * math.sqrt(distance)
    _admit(slot, atom, weight, gain, distance)
    return True


@inline
def _enter_signed(settings: Settings, tables: Tables, slot: Slot, atom: int, excess: float) -> bool:
    """Raise an atom's weight until its correlation has fallen by `excess`, changing no signs.

    Returns what `_enter` does.
    """
    table, state = slot.table, slot.state
    one = like(table, 1)
    gain = slot.initial[atom] if len(tables.squares) else one
    sign = math.copysign(one, slot.correlations[atom])
    weight, excess = like(table, 0), like(table, excess)
    cross_products(tables, slot, atom, gain)
    while True:
        distance, spread, slope = project(tables, slot, atom, gain)
        floor = like(table, 2 * settings.eps) * spread
        distance = max(distance, floor)
        if settings.greedy and weight == 0:
            excess = sign * slope
            if excess <= 0:
                return False
        column, step = active.first_to_vanish(table, state.size, sign * excess / distance)
        if column < 0 and weight == 0 and distance == floor:
            return False
        active.move(table, state.size, step)
        weight += step
        state.error -= abs(step) * (excess + excess - abs(step) * distance)
        if column < 0:
            break
        excess = max(excess - abs(step) * distance, like(table, 0))
        if settings.greedy:
            slot.released[state.n_released] = slot.support[column]
            state.n_released += 1
        _release(slot, column)
    table[SIGN, state.size] = sign
    _admit(slot, atom, weight, gain, distance)
    return True


@inline
def _is_complete(settings: Settings, tables: Tables, slot: Slot, noise: float) -> bool:
    """Whether an OMP code has reached either of its limits."""
    state = slot.state
    if state.size == settings.limit:
        return True
    target = settings.radius * state.scale
    # The running error cancels badly, so it only says when to look.
    near = target > 0 and state.error <= target * target + 32 * noise * state.norm
    return near and update_residual(tables, slot) <= target


@inline
def omp_step(settings: Settings, tables: Tables, slot: Slot) -> int:
    """A step of OMP with weights of either sign."""
    noise = _noise(settings, slot)
    atom, excess = scan(settings, tables, slot, noise, False)
    if not excess > noise:
        return DONE
    if slot.state.size == len(slot.support):
        return FULL
    if not _enter(settings, tables, slot, atom):
        if not settings.order_recursive:
            return DONE
        slot.bars[atom], slot.state.fall = np.inf, np.inf
    return DONE if _is_complete(settings, tables, slot, noise) else CONTINUE


@inline
def _drift(tables: Tables, slot: Slot) -> float:
    """Put in CROSS how far each active correlation is from its due. Returns the largest gap."""
    table = slot.table
    worst = like(table, 0)
    for i in range(slot.state.size):
        atom = slot.support[i]
        ridge = tables.ridges[atom] * table[GAIN, i] * table[GAIN, i] * table[WEIGHT, i]
        table[CROSS, i] = table[SIGN, i] * table[PENALTY, i] + ridge - slot.correlations[atom]
        worst = max(worst, abs(table[CROSS, i]))
    return float(worst)


@inline
def _repair(slot: Slot) -> None:
    """Refine the weights by the gaps in CROSS. The more often it is needed, the less is asked."""
    table, state = slot.table, slot.state
    active.solve(table, slot.factor, state.size, CROSS, SOLUTION)
    column, step = active.first_to_vanish(table, state.size, like(table, 1))
    active.move(table, state.size, step)
    if column >= 0:
        _release(slot, column)
    state.repairs += 1
    if state.repairs > 2:
        state.leniency *= 1.5


@inline
def _readmit(slot: Slot, noise: float, atom: int, excess: float) -> tuple[int, float]:
    """A non-negative refit is complete only when none of the atoms it let go would help again."""
    for i in range(slot.state.n_released):
        other = slot.released[i]
        if slot.correlations[other] > noise:
            slot.state.n_released -= 1
            slot.released[i] = slot.released[slot.state.n_released]
            return np.intp(other), slot.correlations[other]  # type: ignore[return-value]
    slot.state.n_released = 0
    return atom, excess


@inline
def signed_step(settings: Settings, tables: Tables, slot: Slot) -> int:
    """A step of the lasso or of positive OMP."""
    state = slot.state
    noise = _noise(settings, slot)
    atom, excess = scan(settings, tables, slot, noise, True)
    if state.n_released:
        atom, excess = _readmit(slot, noise, atom, excess)
    fine, size = not settings.greedy and excess < 1000 * noise, state.size
    if fine and _drift(tables, slot) > max(noise, excess / 4):
        _repair(slot)
        return CONTINUE
    if not excess > noise:
        # The lasso's objective can be off by about the noise times the weights' norm.
        doubt = noise * active.weight_norm(slot.table, size)
        if not settings.greedy and doubt > 1e-3 * state.norm * state.norm:
            state.leniency = np.inf
        return DONE
    if size == len(slot.support):
        return FULL
    if not _enter_signed(settings, tables, slot, atom, excess):
        if settings.greedy:
            return DONE
        state.leniency *= 2
    if fine and state.size <= size:
        state.leniency *= 1.05  # Atoms that differ by rounding error could swap for ever.
    return DONE if settings.greedy and _is_complete(settings, tables, slot, noise) else CONTINUE


@inline
def _next_entry(settings: Settings, slot: Slot, noise: float) -> tuple[int, float]:
    """The atom that first catches up with the active ones, or −1, and how far along that is.

    Atoms that tie at the start enter in order. Those with no room are passed over, or the path
    would end before it began.
    """
    ends, k, started = slot.correlations, slot.state.size, False
    for i in range(k):
        started |= slot.table[KNOT, i] != 0
    best = where = zero = zeros(ends)
    level, least, tiny = fill(zero, slot.state.level), fill(zero, noise), noise * settings.eps
    tie = fill(zero, -np.inf if started else 4 * noise)
    tied_speed = fill(zero, 0 if k == settings.limit else np.inf)
    for start in range(0, len(ends), lanes(ends)):
        end, knot = load(ends, start), load(slot.knot, start)
        pull = end if settings.positive else absolute(end)
        gap = level * load(slot.bars, start) - if_greater(end, zero, knot, zero - knot)
        speed = pull / if_greater(fill(zero, tiny), gap, fill(zero, tiny), gap)
        speed = if_greater(pull, least, if_greater(tie, gap, tied_speed, speed), zero)
        where = if_greater(speed, best, fill(zero, start), where)
        best = if_greater(speed, best, speed, best)
    atom, score = first_best(best, where + lane_numbers(where), len(ends))
    return (atom if score > 0 else -1), 1 / (1 + score)


@inline
def _start_path(slot: Slot) -> None:
    """Put the first knot at no weights, and at a level that no correlation exceeds."""
    level = zero = zeros(slot.bars)
    for start in range(0, len(slot.bars), lanes(slot.bars)):
        correlations, bars = load(slot.correlations, start), load(slot.bars, start)
        store(slot.knot, start, correlations)
        heights = if_greater(bars, zero, absolute(correlations) / bars, zero)
        level = if_greater(heights, level, heights, level)
    slot.state.level = largest(level)


@inline
def lars_step(settings: Settings, tables: Tables, slot: Slot) -> int:
    """A step of LARS. The path runs straight from KNOT towards WEIGHT, the least-squares fit."""
    table, state, k = slot.table, slot.state, slot.state.size
    noise = _noise(settings, slot)
    scan(settings, tables, slot, noise, True)
    if state.steps == 0:
        _start_path(slot)
    atom, share = _next_entry(settings, slot, noise)
    column = -1
    for i in range(k if settings.positive else 0):
        if table[WEIGHT, i] < 0 and table[KNOT, i] < share * (table[KNOT, i] - table[WEIGHT, i]):
            column, share = i, table[KNOT, i] / (table[KNOT, i] - table[WEIGHT, i])
    state.level *= 1 - share
    part, knot = like(table, share), slot.knot
    for i in range(k):
        table[KNOT, i] += part * (table[WEIGHT, i] - table[KNOT, i])
    for start in range(0, len(knot), lanes(knot)):
        last = load(knot, start)
        store(knot, start, last + splat(part) * (load(slot.correlations, start) - last))
    if column >= 0:
        for i in range(k):
            table[CROSS, i] = i == column
        active.solve(table, slot.factor, k, CROSS, SOLUTION)
        active.move(table, k, table[WEIGHT, column] / table[SOLUTION, column])
        _release(slot, column)
    elif atom < 0 or k == settings.limit:
        for i in range(k):
            table[WEIGHT, i] = table[KNOT, i]
        return DONE
    elif k == len(slot.support):
        return FULL
    elif _enter(settings, tables, slot, atom):
        table[KNOT, k] = 0
    else:
        slot.bars[atom] = np.inf
    return CONTINUE
