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
from fastdl.cpu._coding_state import Settings, Slot, Tables, cross_products, update_residual
from fastdl.cpu._jit import inline
from fastdl.cpu._simd_search import best_excess, like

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
def _enter(settings: Settings, tables: Tables, slot: Slot, atom: int, excess: float) -> bool:
    """Raise an atom's weight, refitting the others, until its correlation has fallen by `excess`.

    Returns False, with nothing changed, for an atom that lies in the active span and cannot help.
    """
    table, state = slot.table, slot.state
    one = like(table, 1)
    gain = slot.initial[atom] if len(tables.squares) else one
    sign = math.copysign(one, slot.correlations[atom])
    weight, excess = like(table, 0), like(table, excess)
    cross_products(tables, slot, atom, gain)
    while True:
        projected, length = active.solve(table, slot.factor, state.size)
        floor = like(table, 2 * settings.eps) * (one + length)
        distance = max(one - projected, floor)
        column, step = -1, sign * excess / distance
        if settings.keep_signs:
            column, step = active.first_to_vanish(table, state.size, step)
        if column < 0 and distance == floor and weight == 0:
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
    active.solve(table, slot.factor, state.size)
    column, step = active.first_to_vanish(table, state.size, like(table, 1))
    active.move(table, state.size, step)
    if column >= 0:
        _release(slot, column)
    state.repairs += 1
    if state.repairs > 2:
        state.leniency *= 1.5


@inline
def _best_after_refit(settings: Settings, slot: Slot, noise: float) -> tuple[int, float]:
    """The atom that would leave the least residual, and its correlation's magnitude, or zero.

    That takes every atom's distance from the active span. The last step took one unit vector from
    the residual, so the change in the correlations shows each atom's part along that vector.
    """
    now, before, distances, scores = slot.correlations, slot.path[0], slot.path[1], slot.path[2]
    zero, one, floor = like(now, 0), like(now, 1), like(now, 4 * settings.eps)
    first, least = slot.state.steps == 0, like(now, noise)
    inverse = zero if first else like(now, 1 / slot.state.fall)
    for j in range(len(now)):
        distance = one if first else distances[j] - ((before[j] - now[j]) * inverse) ** 2
        usable = (distance > floor) & (abs(now[j]) > least)
        scores[j] = now[j] * now[j] / distance if usable else zero
        before[j], distances[j] = now[j], distance
    atom, score = best_excess(scores, slot.bars, True)
    return atom, abs(now[atom]) if score > 0 else zero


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
    if settings.order_recursive:
        atom, excess = _best_after_refit(settings, slot, noise)
    else:
        atom, excess = best_excess(slot.correlations, slot.bars, settings.positive)
    if state.n_released:
        atom, excess = _readmit(slot, noise, atom, excess)
    if not settings.greedy and excess < 1000 * noise:
        if _drift(tables, slot) > max(noise, excess / 4):
            _repair(slot)
            return CONTINUE
        state.leniency *= 1.05  # Atoms that differ by rounding error could swap for ever.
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
def _next_entry(settings: Settings, slot: Slot) -> tuple[int, float]:
    """The atom that first catches up with the active ones, or −1, and how far along that is."""
    ends, knot, scores = slot.correlations, slot.path[0], slot.path[1]
    zero, level = like(ends, 0), like(ends, slot.state.level)
    noise = like(ends, _noise(settings, slot))
    tiny = noise * like(ends, settings.eps)
    for j in range(len(ends)):
        pull = ends[j] if settings.positive else abs(ends[j])
        gap = level * slot.bars[j] - (knot[j] if ends[j] > 0 else -knot[j])
        scores[j] = pull / max(gap, tiny) if pull > noise else zero
    atom, score = best_excess(scores, slot.path[2], True)
    return (atom if score > 0 else -1), 1 / (1 + score)


@inline
def _start_path(slot: Slot) -> None:
    """Put the first knot at no weights, and at a level that no correlation exceeds."""
    level = like(slot.bars, 0)
    for j in range(len(slot.bars)):
        slot.path[0, j], slot.path[2, j] = slot.correlations[j], 0
        if slot.bars[j] > 0:
            level = max(level, abs(slot.correlations[j]) / slot.bars[j])
    slot.state.level = level


@inline
def lars_step(settings: Settings, tables: Tables, slot: Slot) -> int:
    """A step of LARS. The path runs straight from KNOT towards WEIGHT, the least-squares fit."""
    table, state, k = slot.table, slot.state, slot.state.size
    if state.steps == 0:
        _start_path(slot)
    atom, share = _next_entry(settings, slot)
    column = -1
    for i in range(k if settings.positive else 0):
        if table[WEIGHT, i] < 0 and table[KNOT, i] < share * (table[KNOT, i] - table[WEIGHT, i]):
            column, share = i, table[KNOT, i] / (table[KNOT, i] - table[WEIGHT, i])
    state.level *= 1 - share
    part, knot = like(table, share), slot.path[0]
    for i in range(k):
        table[KNOT, i] += part * (table[WEIGHT, i] - table[KNOT, i])
    for j in range(len(knot)):
        knot[j] += part * (slot.correlations[j] - knot[j])
    if column >= 0:
        for i in range(k):
            table[CROSS, i] = i == column
        active.solve(table, slot.factor, k)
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
