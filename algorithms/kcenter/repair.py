"""The kernels that keep cells true to their definition as points come and go.

Centres are more than the reach apart, and every other point is within reach of a centre that
outranks it. Only one set of centres has both properties: the one that the greedy pass in order of
rank picks. So repairs may run in any order, and leave no trace of it.
"""

import math

import numpy as np

from algorithms.arrays import Array
from algorithms.compiled import loop, step
from algorithms.kcenter.grid import NODE_BITS, first_node, set_listed
from algorithms.kcenter.layout import NO_CELL, QUEUED, Layout, Points, center_of
from algorithms.kcenter.members import (
    EMPTY_LIST,
    enlist,
    enqueue,
    enqueue_outer,
    is_cluttered,
    mark_of,
    queued,
    release,
    relist,
)
from algorithms.kcenter.space import ROUNDING_MARGIN, Spot, locate, square
from algorithms.machine import prefetch, signed, unsigned

_LOOKAHEAD = 16
# In squares: a point stays with its centre if a rival is over twice as far from that as it is.
_SEPARATION = (2 * ROUNDING_MARGIN) ** 2


@loop
def withdraw(layout: Layout, points: Points, changed: Array) -> None:
    """Take slots that have changed out of their cells, and queue those that are live now."""
    state = layout.state[0]
    for slot in changed:
        number = signed(layout.owners[slot])
        if number == QUEUED:
            continue
        if number != NO_CELL:
            cell = layout.cells[number]
            layout.owners[slot] = NO_CELL
            cell.size -= 1
            if cell.slot == slot:
                close_cell(layout, points, number)
            elif is_cluttered(layout, number):
                relist(layout, points, number)
            cell.is_stale |= cell.farthest == slot
        if points.live[slot] and points.ranks[slot] <= state.horizon:
            enqueue(layout, points, slot)


@loop
def admit(layout: Layout, points: Points, extent: int) -> None:
    """Queue all points up to the horizon that have no cell."""
    horizon = layout.state[0].horizon
    for slot in range(unsigned(extent)):
        if points.ranks[slot] <= horizon and points.live[slot] and layout.owners[slot] == NO_CELL:
            enqueue(layout, points, slot)


@loop
def settle(layout: Layout, points: Points) -> None:
    """Give each queued point to a centre within reach, or make it one."""
    state = layout.state[0]
    while state.queue_head < state.queue_tail:
        slot = queued(points, state.queue_head)
        if state.queue_head + _LOOKAHEAD < state.queue_tail:
            upcoming = queued(points, state.queue_head + _LOOKAHEAD)
            prefetch(points.space.values, upcoming)
            prefetch(points.ranks, upcoming)
            prefetch(points.live, upcoming)
            prefetch(layout.owners, upcoming)
        state.queue_head += 1
        layout.owners[slot] = NO_CELL
        rank = points.ranks[slot]
        if points.live[slot] and rank <= state.horizon:
            spot = locate(points.space, slot)
            number, gap = _nearest(layout, points, spot, rank)
            if number == NO_CELL:
                _promote(layout, points, spot)
            else:
                enlist(layout, number, slot, mark_of(layout, gap))
                _stretch(layout, number, slot, gap)
    state.queue_head = state.queue_tail = 0


@loop
def tidy(layout: Layout, points: Points, fresh: Array, xs: Array, rivals: Array) -> None:
    """Let the `fresh` cells take the points that are nearest to them, and make all radii exact.

    They come in the order of `xs`, their first coordinates. `rivals` is scratch space as long.
    """
    state = layout.state[0]
    for number in range(1, len(layout.cells)):
        cell = layout.cells[number]
        if not cell.is_open:
            continue
        center, count = center_of(cell), 0
        limit, contested = _SEPARATION * cell.square, cell.square
        if cell.square:
            span = math.sqrt(limit)
            for position in range(np.searchsorted(xs, cell.x - span), len(xs)):
                if xs[position] > cell.x + span:
                    break
                other = fresh[position]
                state.distance_evaluations += 1
                gap = square(points.space, center, center_of(layout.cells[other]), limit)
                if gap <= limit and other != number:
                    rivals[count], contested = other, min(contested, gap / _SEPARATION)
                    count += 1
        if count or cell.is_stale:
            # Only outer members can move or be the farthest. If none of them stays, look deeper.
            least_mark, depth = mark_of(layout, contested), 2
            while _reassign(layout, points, number, rivals[:count], least_mark) < least_mark:
                least_mark, depth = least_mark - depth, 4 * depth
            if is_cluttered(layout, number):
                relist(layout, points, number)
        cell.is_fresh = cell.is_stale = False


@loop
def open_cell(layout: Layout, points: Points, slot: int) -> int:
    state = layout.state[0]
    number = state.first_closed
    cell = layout.cells[number]
    state.first_closed = cell.tail
    cell.slot, cell.x, cell.y, cell.z = locate(points.space, slot)
    cell.rank, cell.square, cell.farthest, cell.tail = points.ranks[slot], 0.0, slot, EMPTY_LIST
    cell.is_open, cell.is_fresh, cell.is_stale = True, True, False
    set_listed(layout, number, points.space.width, cell.is_open)
    state.open_cells += 1
    state.revision += 1
    return number


@loop
def close_cell(layout: Layout, points: Points, number: int) -> None:
    state, cell = layout.state[0], layout.cells[number]
    state.reclusterings += cell.size > 1
    release(layout, points, number)
    cell.is_open = cell.is_fresh = False
    set_listed(layout, number, points.space.width, cell.is_open)
    cell.tail, state.first_closed = state.first_closed, number
    state.open_cells -= 1
    state.revision += 1


@step
def _nearest(layout: Layout, points: Points, spot: Spot, rank: int) -> tuple[int, float]:
    """The nearest centre within reach that the point may join. Ties go to the lower rank."""
    state = layout.state[0]
    best, least, evaluations = signed(NO_CELL), state.reach * state.reach, 0
    node = first_node(layout, spot)
    while node:
        number = signed(node >> NODE_BITS)
        cell = layout.cells[unsigned(number)]
        if cell.rank <= rank or not state.is_ranked:
            gap = square(points.space, spot, center_of(cell), least)
            evaluations += 1
            if gap == least and (best == NO_CELL or cell.rank < layout.cells[best].rank):
                best = number
            best = number if gap < least else best
            least = min(gap, least)
            if not state.seeks_nearest and best != NO_CELL:
                break
        node = layout.links[node]
    state.distance_evaluations += evaluations
    return best, least


@step
def _stretch(layout: Layout, number: int, slot: int, gap: float) -> None:
    cell = layout.cells[unsigned(number)]
    if gap > cell.square:
        cell.square, cell.farthest = gap, slot


@loop
def _promote(layout: Layout, points: Points, spot: Spot) -> None:
    """Make a centre of a point that none covers. It outranks all centres within its reach."""
    state, slot = layout.state[0], points.queue.dtype.type(spot[0])
    limit = state.reach * state.reach
    node = first_node(layout, spot)
    while node:
        number = signed(node >> NODE_BITS)
        node = layout.links[node]
        state.distance_evaluations += 1
        if square(points.space, spot, center_of(layout.cells[number]), limit) <= limit:
            close_cell(layout, points, number)
            node = first_node(layout, spot)
    if state.open_cells == len(layout.cells) - 1:
        # Out of cells: bring the horizon in, to just before the last centre.
        last, last_rank = signed(NO_CELL), points.ranks[slot]
        for number in range(1, len(layout.cells)):
            if layout.cells[number].rank > last_rank:
                last, last_rank = number, layout.cells[number].rank
        state.horizon = last_rank - unsigned(1)
        if last == NO_CELL:
            return
        close_cell(layout, points, last)
    enlist(layout, open_cell(layout, points, spot[0]), slot, signed(0))


@loop
def _reassign(layout: Layout, points: Points, number: int, rivals: Array, least_mark: int) -> int:
    """Give each of a cell's outer members to the nearest of its centre and the rivals.

    The cell's radius becomes that of those which stay. Returns its mark.
    """
    state, cell = layout.state[0], layout.cells[number]
    enqueue_outer(layout, points, number, least_mark)
    count, center = state.queue_tail, center_of(cell)
    cell.square, cell.farthest = 0.0, cell.slot
    for position in range(min(count, _LOOKAHEAD)):
        prefetch(points.space.values, queued(points, position))
    for position in range(count):
        if position + _LOOKAHEAD < count:
            prefetch(points.space.values, queued(points, position + _LOOKAHEAD))
        slot = queued(points, position)
        spot = locate(points.space, slot)
        best, least = number, square(points.space, spot, center, np.inf)
        for other in rivals:
            rival = layout.cells[other]
            gap = square(points.space, spot, center_of(rival), least)
            is_nearer = gap < least or (gap == least and rival.rank < layout.cells[best].rank)
            if is_nearer and (rival.rank <= points.ranks[slot] or not state.is_ranked):
                best, least = signed(other), gap
        if best == number:
            layout.owners[slot] = number
        else:
            cell.size -= 1
            enlist(layout, best, slot, mark_of(layout, least))
        _stretch(layout, best, slot, least)
    state.distance_evaluations += count * (1 + len(rivals))
    state.queue_tail = 0
    return mark_of(layout, cell.square)
