"""One step of each coding method: read the residual's correlations, and change the active set.

OMP and the lasso are one method. Both bring in the atom whose correlation most exceeds its penalty
(zero for OMP) and refit; the lasso and positive OMP let atoms go whose weights reach zero on the
way. This is Goldfarb and Idnani's method on the lasso's dual. It follows no path, so ties cannot
mislead it, and it ends only on seeing the optimality conditions hold.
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
from fastdl.cpu._simd import lanes, load, splat, zeros
from fastdl.cpu._simd_search import absolute, first_best, if_greater, lane_numbers, like

CONTINUE, DONE, FULL = range(3)

# Rounding error in a correlation, in units of eps · (‖sample‖ + ‖weights‖).
_NOISE = 2.0


@inline
def _noise(settings: Settings, slot: Slot) -> float:
    size = slot.state.norm + active.weight_norm(slot.table, slot.state.size)
    return float(_NOISE * settings.eps * slot.state.leniency * size)


@inline
def is_inexact(settings: Settings, slot: Slot) -> bool:
    """Whether rounding error may have left a finished code well short of the best one.

    The lasso's objective can be off by about the noise in a correlation times the weights' norm.
    """
    state = slot.state
    doubt = _noise(settings, slot) * active.weight_norm(slot.table, state.size)
    unsure = settings.keep_signs and not settings.greedy and doubt > 1e-3 * state.norm**2
    return bool(unsure or state.leniency > 1000)


@inline
def _release(slot: Slot, column: int) -> None:
    slot.bars[slot.support[column]] = slot.table[PENALTY, column]
    active.remove(slot.support, slot.table, slot.factor, slot.state.size, column)
    slot.state.size -= 1


@inline
def _enter(settings: Settings, tables: Tables, slot: Slot, atom: int, excess: float) -> bool:
    """Raise an atom's weight, refitting the others, until its correlation has fallen by `excess`.

    Returns False, with nothing changed, if the atom lies in the active span as far as can be told.
    """
    table, state = slot.table, slot.state
    one = like(table, 1)
    gain = slot.initial[atom] if len(tables.squares) else one
    sign = math.copysign(one, slot.correlations[atom])
    weight, excess = like(table, 0), like(table, excess)
    least_squares = settings.greedy or not settings.keep_signs
    cross_products(tables, slot, atom, gain)
    while True:
        distance, spread, slope = project(tables, slot, atom, gain)
        floor = like(table, 2 * settings.eps) * spread
        distance = max(distance, floor)
        if least_squares and weight == 0:
            excess = sign * slope
            if excess <= 0:
                return False
        column, step = -1, sign * excess / distance
        if settings.keep_signs:
            column, step = active.first_to_vanish(table, state.size, step)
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
    k = state.size
    state.fall = weight * math.sqrt(distance)
    active.append(table, slot.factor, k, distance)
    table[WEIGHT, k], table[SIGN, k], table[GAIN, k] = weight, sign, gain
    table[PENALTY, k], slot.bars[atom] = slot.bars[atom], np.inf
    slot.support[k] = atom
    state.size += 1
    return True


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
def pursuit_step(settings: Settings, tables: Tables, slot: Slot) -> int:
    """A step of OMP or of the lasso."""
    state = slot.state
    noise = _noise(settings, slot)
    atom, excess = scan(settings, tables, slot, noise)
    if state.n_released:
        atom, excess = _readmit(slot, noise, atom, excess)
    fine, size = not settings.greedy and excess < 1000 * noise, state.size
    if fine and _drift(tables, slot) > max(noise, excess / 4):
        _repair(slot)
        return CONTINUE
    if not excess > noise:
        return DONE
    if state.size == len(slot.support):
        return FULL
    if not _enter(settings, tables, slot, atom, excess):
        if settings.order_recursive:
            slot.bars[atom], state.fall = np.inf, np.inf
        elif settings.greedy:
            return DONE
        else:
            state.leniency *= 2
    if fine and state.size <= size:
        state.leniency *= 1.05  # Atoms that differ by rounding error could swap for ever.
    if settings.greedy:
        if state.size == settings.limit:
            return DONE
        target = settings.radius * state.scale
        # The running error cancels badly, so it only says when to look.
        near = target > 0 and state.error <= target * target + 32 * noise * state.norm
        if near and update_residual(tables, slot) <= target:
            return DONE
    return CONTINUE


@inline
def _next_entry(settings: Settings, slot: Slot, noise: float) -> tuple[int, float]:
    """The atom that first catches up with the active ones, or −1, and how far along that is."""
    ends = slot.correlations
    level, least = splat(like(ends, slot.state.level)), splat(like(ends, noise))
    tiny, stride = splat(like(ends, noise * settings.eps)), splat(like(ends, lanes(ends)))
    best = where = zero = zeros(ends)
    place = lane_numbers(zero)
    for start in range(0, len(ends), lanes(ends)):
        end, knot = load(ends, start), load(slot.knot, start)
        pull = end if settings.positive else absolute(end)
        gap = level * load(slot.bars, start) - if_greater(end, zero, knot, zero - knot)
        speed = if_greater(pull, least, pull / if_greater(tiny, gap, tiny, gap), zero)
        best, where = if_greater(speed, best, speed, best), if_greater(speed, best, place, where)
        place += stride
    atom, score = first_best(best, where, len(ends))
    return (atom if score > 0 else -1), 1 / (1 + score)


@inline
def _start_path(slot: Slot) -> None:
    """Put the first knot at no weights, and at a level that no correlation exceeds."""
    level = like(slot.bars, 0)
    for j in range(len(slot.bars)):
        slot.knot[j] = slot.correlations[j]
        if slot.bars[j] > 0:
            level = max(level, abs(slot.correlations[j]) / slot.bars[j])
    slot.state.level = level


@inline
def lars_step(settings: Settings, tables: Tables, slot: Slot) -> int:
    """A step of LARS. The path runs straight from KNOT towards WEIGHT, the least-squares fit."""
    table, state, k = slot.table, slot.state, slot.state.size
    noise = _noise(settings, slot)
    scan(settings, tables, slot, noise)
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
    for j in range(len(knot)):
        knot[j] += part * (slot.correlations[j] - knot[j])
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
    elif _enter(settings, tables, slot, atom, abs(slot.correlations[atom])):
        table[KNOT, k] = 0
    else:
        slot.bars[atom] = np.inf
    return CONTINUE
