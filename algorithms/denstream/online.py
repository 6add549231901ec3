"""The paper's online phase: merging points into micro-clusters, fading and pruning.

Fading is forward decay, so stored weights never change. A point's weight doubles with each
half-life since the start of the epoch, and sums are divided by the weight of a point at the clock.
An epoch lasts DIGIT_BITS half-lives, so starting a new one shifts the sums by one digit.
"""

from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.compiled import loop, step
from algorithms.core.machine import prefetch
from algorithms.denstream.density import SLACK
from algorithms.denstream.grid import NONE, nearest
from algorithms.denstream.pool import (
    CLOCK,
    COUNT,
    NO_HANDLE,
    OUTLIER,
    POTENTIAL,
    MicroClusterPool,
    drop,
    open_row,
    refresh,
    row_of,
)
from algorithms.denstream.sums import DIGIT_BITS, DIGITS, add, shift

_AHEAD = 8


class OnlineParameters(NamedTuple):
    max_variance: float  # ε², in vector space.
    potential_weight: float  # βμ.
    share: float  # The part of the stream that this shard sees, and so of each threshold.
    half_life_us: int  # 0 if nothing fades.
    period_us: int


class SlotColumns(NamedTuple):
    """Columns by slot."""

    vectors: Array
    times_us: Array
    handles: Array


@loop
def apply_journal(
    pool: MicroClusterPool,
    params: OnlineParameters,
    points: SlotColumns,
    journal: Array,
    clocks_us: Array,
) -> int:
    """Apply entries until one may need a row and none is free. Returns how many were applied.

    The clock moves to each added point's time, and to each entry's `clocks_us` if there are any.
    """
    for done in range(len(journal)):
        _prefetch_ahead(points, journal, done)
        is_added = journal[done] >= 0
        slot = journal[done] if is_added else ~journal[done]
        point, time_us = points.vectors[slot], points.times_us[slot]
        clock_us = time_us if is_added else pool.counters[CLOCK]
        if len(clocks_us):
            clock_us = max(clock_us, clocks_us[done])
        if clock_us > pool.counters[CLOCK]:
            advance(pool, params, clock_us)
        weight, epochs = _weigh(params, time_us, pool.counters[CLOCK])
        if not is_added:
            row = row_of(pool, points.handles[slot])
        elif _has_faded_away(params, time_us, pool.counters[CLOCK]):
            row = NONE
        else:
            row = _choose(pool, params, point, weight / (1 << DIGIT_BITS * epochs))
            if row == NONE:
                if pool.counters[COUNT] == len(pool.rows):
                    return done
                row = open_row(pool)
        points.handles[slot] = pool.headers[row].handle if is_added and row != NONE else NO_HANDLE
        if row != NONE:
            add(pool.sums, row, point, weight if is_added else -weight, epochs)
            if is_added:
                _promote(pool, params, row, weight / (1 << DIGIT_BITS * epochs))
            refresh(pool, row)
    return len(journal)


@loop
def restore_members(
    pool: MicroClusterPool, params: OnlineParameters, points: SlotColumns, slots: Array
) -> None:
    """Add restored points to the sums of the rows that their handles name."""
    for slot in slots:
        row = row_of(pool, points.handles[slot])
        weight, epochs = _weigh(params, points.times_us[slot], pool.counters[CLOCK])
        if row != NONE and epochs < DIGITS:
            add(pool.sums, row, points.vectors[slot], weight, epochs)
            refresh(pool, row)


@loop
def advance(pool: MicroClusterPool, params: OnlineParameters, clock_us: int) -> None:
    """Move the clock forward. One long step has the effect of any series of short ones."""
    before_us = pool.counters[CLOCK]
    if params.half_life_us and pool.counters[COUNT]:
        if clock_us // params.period_us > before_us // params.period_us:
            _prune(pool, params, clock_us - clock_us % params.period_us)
        epochs = _epoch(params, clock_us) - _epoch(params, before_us)
        if epochs:
            _shift_all(pool, epochs)
    pool.counters[CLOCK] = clock_us


@loop
def unit_weight(params: OnlineParameters, clock_us: int) -> float:
    """What a point at the clock weighs in the sums."""
    return _weigh(params, clock_us, clock_us)[0]


@step
def _prefetch_ahead(points: SlotColumns, journal: Array, done: int) -> None:
    """A removed point, or one in a reused slot, is rarely in the processor's cache."""
    entry = journal[min(done + _AHEAD, len(journal) - 1)]
    slot = max(entry, ~entry)
    prefetch(points.vectors, slot)
    prefetch(points.times_us, slot)
    prefetch(points.handles, slot)


@step
def _epoch(params: OnlineParameters, time_us: int) -> int:
    return time_us // (DIGIT_BITS * params.half_life_us)


@step
def _weigh(params: OnlineParameters, time_us: int, clock_us: int) -> tuple[float, int]:
    """A point's weight in its own epoch, and how many epochs ago that was."""
    if not params.half_life_us:
        return 1.0, 0
    half_lives = time_us % (DIGIT_BITS * params.half_life_us) / params.half_life_us
    return np.exp2(half_lives), _epoch(params, clock_us) - _epoch(params, time_us)


@step
def _has_faded_away(params: OnlineParameters, time_us: int, clock_us: int) -> bool:
    return 0 < DIGIT_BITS * params.half_life_us < clock_us - time_us


@step
def _choose(pool: MicroClusterPool, params: OnlineParameters, point: Array, weight: float) -> int:
    """The nearest potential micro-cluster if it takes the point, else the nearest outlier one."""
    for kind in range(POTENTIAL, OUTLIER - 1, -1):
        row, square = nearest(pool.grid, point, kind)
        if row != NONE:
            if pool.average_linkage:  # Within the grid's limit, the radius cannot pass ε.
                return row
            header = pool.headers[row]
            kept = header.weight / (header.weight + weight)
            variance = kept * (header.variance + (1 - kept) * square)
            # Removals can leave a radius above ε. Then a point that does not widen it may join.
            if variance <= max(params.max_variance, header.variance):
                return row
    return NONE


@step
def _promote(
    pool: MicroClusterPool, params: OnlineParameters, row: int, added_weight: float
) -> None:
    header = pool.headers[row]
    if header.kind == OUTLIER:
        weight = (header.weight + added_weight) / unit_weight(params, pool.counters[CLOCK])
        if weight > params.potential_weight * params.share * (1 + SLACK):
            header.kind, header.born_us = POTENTIAL, 0


@loop
def _prune(pool: MicroClusterPool, params: OnlineParameters, time_us: int) -> None:
    """Drop what is too light at `time_us`, which is ahead of the clock."""
    clock_us = pool.counters[CLOCK]
    fading = np.exp2((clock_us - time_us) / params.half_life_us) / unit_weight(params, clock_us)
    period_fading = np.exp2(-params.period_us / params.half_life_us)
    for position in range(pool.counters[COUNT] - 1, -1, -1):
        row = pool.rows[position]
        header = pool.headers[row]
        least = params.potential_weight
        if header.kind == OUTLIER:  # The paper's ξ.
            age_fading = np.exp2((header.born_us - time_us) / params.half_life_us)
            least = (1 - age_fading * period_fading) / (1 - period_fading)
        if header.weight * fading < least * params.share * (1 - SLACK):
            drop(pool, row)


@loop
def _shift_all(pool: MicroClusterPool, epochs: int) -> None:
    for position in range(pool.counters[COUNT] - 1, -1, -1):
        row = pool.rows[position]
        shift(pool.sums, row, epochs)
        refresh(pool, row)
