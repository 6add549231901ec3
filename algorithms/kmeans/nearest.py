"""Keeping each point with its nearest site. Of two equally near, the one of lower rank wins."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array
from algorithms.compiled import loop, simd, step
from algorithms.kmeans.clustering import wide_square
from algorithms.kmeans.sites import ROUNDS, VACANT, Diagram
from algorithms.metric import rough_square

_BLOCK_VALUES = 1 << 16
# With fewer sites, a matrix product spends its time on copying the points.
_MIN_PRODUCT_SITES = 20


class Contest(NamedTuple):
    """Sites of one round, and a block of points. Lengths are squared, from a common origin, and
    lowered by more than any rounding, so that an estimate from them is never too high."""

    number: int
    places: Array
    site_lengths: Array
    point_lengths: Array
    products: Array  # By site and point.


def challenge(diagram: Diagram, slots: Array, places: Array) -> int:
    """Let the sites in the sorted `places` take points, and return how many pairs there were.

    A fast estimate rules out most pairs. Its rounding may depend on the batch, so it decides
    nothing: the pairs that are left are measured one by one.
    """
    if not len(places) or not len(slots):
        return 0
    vectors = diagram.vectors
    width, origin = vectors.shape[1], vectors[diagram.sites[places[0]]].copy()
    digits, terms = np.finfo(vectors.dtype), 2 * (width + 8)
    shrink, underflow = 1 - terms * digits.eps, terms * digits.tiny
    if len(places) < _MIN_PRODUCT_SITES:
        _scan(diagram, slots, places, float(shrink), float(underflow))
        return len(slots) * len(places)
    sites = vectors[diagram.sites[places]] - origin
    lengths = np.einsum("ij,ij->i", sites, sites) * shrink - underflow
    edges = np.searchsorted(places, np.arange(ROUNDS + 1) * (len(diagram.sites) // ROUNDS))
    runs = [slice(start, end) for start, end in pairwise(edges)]
    rows = max(128, _BLOCK_VALUES // max(width, len(places)))
    block, scratch = np.empty((rows, width), vectors.dtype), np.zeros((4, rows), vectors.dtype)
    for start in range(0, len(slots), rows):
        some = slots[start : start + rows]
        _gather(vectors, some, origin, block, scratch[3])
        products, own = sites @ block[: len(some)].T, scratch[3] * shrink
        for number, run in enumerate(runs):
            if run.start < run.stop:
                contest = Contest(number, places[run], lengths[run], own, products[run])
                _decide(diagram, contest, some, scratch)
    return len(slots) * len(places)


def release(diagram: Diagram, slots: Array) -> None:
    """Make slots forget their nearest sites."""
    diagram.places[:, slots], diagram.squares[:, slots] = VACANT, np.inf
    diagram.touched[slots] = True


@loop
def evict(diagram: Diagram, slots: Array, lost: Array, orphans: Array) -> None:
    """Mark, by round, the slots whose site is in the mask `lost`. They fall back on the round
    before, so only that one round's sites need to challenge them."""
    for index, slot in enumerate(slots):
        place, square = VACANT, np.inf
        for number in range(ROUNDS):
            holder = diagram.places[number, slot]
            if holder == VACANT or lost[holder]:
                diagram.places[number, slot], diagram.squares[number, slot] = place, square
                orphans[number, index] = True
            place, square = diagram.places[number, slot], diagram.squares[number, slot]
        diagram.touched[slot] |= orphans[ROUNDS - 1, index]


@loop
def _scan(diagram: Diagram, slots: Array, places: Array, shrink: float, underflow: float) -> None:
    vectors, round_size = diagram.vectors, len(diagram.sites) // ROUNDS
    for slot in slots:
        for place in places:
            estimate = rough_square(vectors[slot], vectors[diagram.sites[place]])
            if estimate * shrink - underflow <= diagram.squares[place // round_size, slot]:
                _measure(diagram, slot, place, place // round_size)


@simd
def _gather(vectors: Array, slots: Array, origin: Array, block: Array, lengths: Array) -> None:
    for row, slot in enumerate(slots):
        vector, offsets, length = vectors[slot], block[row], vectors.dtype.type(0)
        for axis in range(len(origin)):
            offset = vector[axis] - origin[axis]
            offsets[axis] = offset
            length += offset * offset
        lengths[row] = length


@loop
def _decide(diagram: Diagram, contest: Contest, slots: Array, scratch: Array) -> None:
    # The index is kept as a float, so that the search runs on vector units.
    lowest, runner_up, likeliest = scratch[0], scratch[1], scratch[2]
    for row in range(len(slots)):
        lowest[row] = runner_up[row] = np.inf
    for index, length in enumerate(contest.site_lengths):
        products, mark = contest.products[index], scratch.dtype.type(index)
        for row in range(len(slots)):
            estimate = length - (products[row] + products[row])
            best, second, leader = lowest[row], runner_up[row], likeliest[row]
            beaten = best if estimate < best else estimate
            runner_up[row] = beaten if beaten < second else second
            likeliest[row] = mark if estimate < best else leader
            lowest[row] = estimate if estimate < best else best
    squares = diagram.squares[contest.number]
    for row, slot in enumerate(slots):
        own = np.float64(contest.point_lengths[row])
        if own + lowest[row] <= squares[slot]:
            _measure(diagram, slot, contest.places[int(likeliest[row])], contest.number)
        if own + runner_up[row] <= squares[slot]:
            for index, length in enumerate(contest.site_lengths):
                if own + length - 2 * contest.products[index, row] <= squares[slot]:
                    _measure(diagram, slot, contest.places[index], contest.number)


@step
def _measure(diagram: Diagram, slot: int, place: int, first_round: int) -> None:
    site, ranks = diagram.sites[place], diagram.ranks
    distance = wide_square(diagram.vectors[slot], diagram.vectors[site])
    for number in range(first_round, ROUNDS):
        least, holder = diagram.squares[number, slot], diagram.places[number, slot]
        if distance > least or (distance == least and ranks[site] >= ranks[diagram.sites[holder]]):
            return
        diagram.places[number, slot], diagram.squares[number, slot] = place, distance
    diagram.touched[slot] = True
