"""The paper's online phase: points join micro-clusters, which fade and are pruned.

A shard's micro-clusters are the rows of a pool, and each has sums of its members.

Fading is forward decay, so stored weights never change. A point's weight doubles with each
half-life since the start of the epoch, and sums are divided by the weight of a point at the clock.
An epoch lasts _DIGIT_BITS half-lives, so starting a new one shifts the sums by one digit.
"""

import math
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array, grown
from algorithms.core.compiled import loop, step
from algorithms.core.metric import Metric
from algorithms.core.table import prefetch_ahead
from algorithms.denstream.density import SLACK, join_distance
from algorithms.denstream.grid import NONE, Grid, index_row, nearest, new_grid, unindex_row

_DIGITS = 3
_DIGIT_BITS = 24  # Leaves a float64 room to add up 2**29 digits exactly.
_BASE = 2.0**_DIGIT_BITS
# These terms follow those of the axes.
_WEIGHT = -2
_SQUARE = -1
# Just off one half, where the means of round numbers fall and rounding would pick the anchor.
_TO_NEAREST = 0.4990234567890123
_RESOLUTION = 2.0**-42  # A variance under this share of the mean's square is rounding error.

# The kinds of micro-cluster, which are also their layers in the grid.
_OUTLIER = 0
POTENTIAL = 1
COUNT, NEXT_SERIAL, CLOCK = range(3)  # The places in `MicroClusterPool.counters`.
NO_CLOCK = -(2**63)
_HEADER = np.dtype(
    [
        ("weight", "f8"),  # As in the sums: not yet faded to the clock.
        ("variance", "f8"),
        ("members", "i8"),  # How many live points it has, however far they have faded.
        ("born_us", "i8"),
        ("handle", "i8"),
        ("position", "i4"),  # In `MicroClusterPool.rows`.
        ("kind", "i4"),
    ]
)
# Each member stores a handle: the row in the low bits, and the row's generation in the high bits.
# Dropping a micro-cluster raises the generation, which invalidates all its handles at once.
_ROW_BITS = 28
_ROW_MASK = 2**_ROW_BITS - 1
NO_HANDLE = 0

_Digits = tuple[float, float, float]


class _Sums(NamedTuple):
    """Weighted sums of points, from which a point can be subtracted exactly.

    Floating-point sums keep rounding errors from every point that was ever in them. Here each term
    is split into integer digits, which are summed without carry, so nothing is rounded. A row
    depends only on the points now in it, to the bit.

    Positions are offsets from an anchor, the lattice point nearest to the mean. That keeps squares
    small however far away the origin is. Moving an anchor by whole lattice steps is exact too.
    """

    digits: Array  # By row, place (the highest first) and term (Σwx on each axis, Σw, Σw|x|²).
    anchors: Array  # By row and axis, in steps.
    step_length: float  # A power of two, so that scaling by it is exact.


class MicroClusterPool(NamedTuple):
    """A shard's micro-clusters. Each has the same row in the grid, the sums and the headers."""

    grid: Grid
    sums: _Sums
    headers: Array
    rows: Array  # The `counters[COUNT]` rows in use, then the free ones.
    counters: Array
    average_linkage: bool

    @classmethod
    def empty(
        cls, metric: Metric, radius: float, widest: float, shards: int, capacity: int
    ) -> "MicroClusterPool":
        """A pool of free rows. Points join by `radius`, and sums suit radii up to `widest`."""
        centers = np.zeros((capacity, metric.width), metric.dtype)
        grid = new_grid(
            centers, np.zeros(capacity, np.int64), join_distance(metric, radius, shards)
        )
        sums = _Sums(
            digits=np.zeros((capacity, _DIGITS, metric.width + 2)),
            anchors=np.zeros((capacity, metric.width)),
            step_length=2.0 ** math.ceil(math.log2(4 * widest)),
        )
        headers = np.zeros(capacity, _HEADER)
        rows = np.arange(capacity)
        headers["handle"] = rows + (1 << _ROW_BITS)
        counters = np.array([0, 0, NO_CLOCK])
        return cls(grid, sums, headers, rows, counters, metric.is_embedding)

    @property
    def used_rows(self) -> Array:
        return self.rows[: self.counters[COUNT]]

    def with_capacity(self, capacity: int) -> "MicroClusterPool":
        added = np.arange(len(self.rows), capacity)
        headers = grown(self.headers, capacity)
        headers["handle"][added] = added + (1 << _ROW_BITS)
        sums = self.sums._replace(
            digits=grown(self.sums.digits, capacity), anchors=grown(self.sums.anchors, capacity)
        )
        grid = self.grid.with_capacity(capacity)
        rows = np.concatenate([self.rows, added])
        pool = self._replace(grid=grid, sums=sums, headers=headers, rows=rows)
        _index_all(pool)
        return pool

    def rows_of(self, handles: Array) -> Array:
        """The row of each handle, or NONE if its micro-cluster was dropped."""
        rows = handles & _ROW_MASK
        return np.where(self.headers["handle"][rows] == handles, rows, NONE)


class OnlineParameters(NamedTuple):
    """The settings, as the kernels take them."""

    max_variance: float  # ε², in vector space.
    potential_weight: float  # βμ.
    share: float  # The part of the stream that this shard sees, and so of each threshold.
    half_life_us: int  # 0 if nothing fades.
    period_us: int  # The time between prunings.


class SlotColumns(NamedTuple):
    """The columns of a shard's points that the kernels use, each by slot."""

    vectors: Array
    times_us: Array
    handles: Array  # The point's micro-cluster, or NO_HANDLE.


# Applying updates, and the passing of time.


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
        prefetch_ahead(journal, done, points.vectors, points.times_us, points.handles)
        is_added = journal[done] >= 0
        slot = journal[done] if is_added else ~journal[done]
        point = points.vectors[slot]
        time_us = points.times_us[slot]
        clock_us = time_us if is_added else pool.counters[CLOCK]
        if len(clocks_us):
            clock_us = max(clock_us, clocks_us[done])
        if clock_us > pool.counters[CLOCK]:
            advance(pool, params, clock_us)
        weight, epochs = _weigh(params, time_us, pool.counters[CLOCK])
        if not is_added:
            row = _row_of(pool, points.handles[slot])
        elif 0 < _DIGIT_BITS * params.half_life_us < pool.counters[CLOCK] - time_us:
            row = NONE  # The point is so late that it has faded away.
        else:
            row = _choose(pool, params, point, weight / (1 << _DIGIT_BITS * epochs))
            if row == NONE:
                if pool.counters[COUNT] == len(pool.rows):
                    return done
                row = _open_row(pool)
        points.handles[slot] = pool.headers[row].handle if is_added and row != NONE else NO_HANDLE
        if row != NONE:
            _add(pool.sums, row, point, weight if is_added else -weight, epochs)
            pool.headers[row].members += 1 if is_added else -1
            if is_added:
                _promote(pool, params, row, weight / (1 << _DIGIT_BITS * epochs))
            _refresh(pool, row)
    return len(journal)


@loop
def find_handles(handles: Array, wanted: Array, slots: Array) -> int:
    """List the slots whose handle is the one that is `wanted` of its row, and return how many."""
    count = 0
    for slot, handle in enumerate(handles):
        slots[count] = slot
        count += wanted[handle & _ROW_MASK] == handle
    return count


@loop
def restore_members(
    pool: MicroClusterPool, params: OnlineParameters, points: SlotColumns, slots: Array
) -> None:
    """Add restored or moved points to the sums of the rows that their handles name."""
    for slot in slots:
        row = _row_of(pool, points.handles[slot])
        weight, epochs = _weigh(params, points.times_us[slot], pool.counters[CLOCK])
        if row != NONE:
            pool.headers[row].members += 1
        if row != NONE and epochs < _DIGITS:
            _add(pool.sums, row, points.vectors[slot], weight, epochs)
            _refresh(pool, row)


@loop
def advance(pool: MicroClusterPool, params: OnlineParameters, clock_us: int) -> None:
    """Move the clock forward. One long step has the effect of any series of short ones."""
    before_us = pool.counters[CLOCK]
    if params.half_life_us and pool.counters[COUNT]:
        if clock_us // params.period_us > before_us // params.period_us:
            _prune(pool, params, clock_us - clock_us % params.period_us)
        epochs = _epoch(params, clock_us) - _epoch(params, before_us)
        if epochs:
            # Backwards, because a dropped row's position is taken by the last one.
            for position in range(pool.counters[COUNT] - 1, -1, -1):
                row = pool.rows[position]
                _shift(pool.sums, row, epochs)
                _refresh(pool, row)
    pool.counters[CLOCK] = clock_us


@loop
def unit_weight(params: OnlineParameters, clock_us: int) -> float:
    """What a point at the clock weighs in the sums."""
    return _weigh(params, clock_us, clock_us)[0]


@step
def _epoch(params: OnlineParameters, time_us: int) -> int:
    return time_us // (_DIGIT_BITS * params.half_life_us)


@step
def _weigh(params: OnlineParameters, time_us: int, clock_us: int) -> tuple[float, int]:
    """A point's weight in its own epoch, and how many epochs ago that was."""
    if not params.half_life_us:
        return 1.0, 0
    half_lives = time_us % (_DIGIT_BITS * params.half_life_us) / params.half_life_us
    return np.exp2(half_lives), _epoch(params, clock_us) - _epoch(params, time_us)


@step
def _choose(pool: MicroClusterPool, params: OnlineParameters, point: Array, weight: float) -> int:
    """The nearest potential micro-cluster if it takes the point, else the nearest outlier one."""
    for kind in range(POTENTIAL, _OUTLIER - 1, -1):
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
    """Make an outlier micro-cluster a potential one if the added weight takes it past βμ."""
    header = pool.headers[row]
    if header.kind == _OUTLIER:
        weight = (header.weight + added_weight) / unit_weight(params, pool.counters[CLOCK])
        if weight > params.potential_weight * params.share * (1 + SLACK):
            header.kind = POTENTIAL
            header.born_us = 0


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
        if header.kind == _OUTLIER:  # The paper's ξ.
            age_fading = np.exp2((header.born_us - time_us) / params.half_life_us)
            least = (1 - age_fading * period_fading) / (1 - period_fading)
        if header.weight * fading < least * params.share * (1 - SLACK):
            _drop(pool, row)


# The rows of the pool.


@step
def _row_of(pool: MicroClusterPool, handle: int) -> int:
    row = handle & _ROW_MASK
    return row if pool.headers[row].handle == handle else NONE


@step
def _open_row(pool: MicroClusterPool) -> int:
    """Start an empty outlier micro-cluster. A row must be free."""
    row = pool.rows[pool.counters[COUNT]]
    header = pool.headers[row]
    header.position = pool.counters[COUNT]
    header.born_us = pool.counters[CLOCK]
    pool.grid.serials[row] = pool.counters[NEXT_SERIAL]
    pool.counters[COUNT] += 1
    pool.counters[NEXT_SERIAL] += 1
    return row


@step
def _refresh(pool: MicroClusterPool, row: int) -> None:
    """Recompute a row's header, centre and grid cell from its sums."""
    header = pool.headers[row]
    header.weight = _total_weight(pool.sums, row)
    if header.weight == 0:
        _drop(pool, row)
    else:
        header.variance = _describe(pool.sums, row, pool.grid.centers[row])
        if pool.average_linkage:
            pool.grid.variances[row] = header.variance
        index_row(pool.grid, row, header.kind)


@loop
def _drop(pool: MicroClusterPool, row: int) -> None:
    """Wipe a row. The last row in use takes its position."""
    unindex_row(pool.grid, row)
    pool.sums.digits[row] = 0.0
    pool.sums.anchors[row] = 0.0
    pool.grid.centers[row] = 0
    pool.grid.variances[row] = 0.0
    header = pool.headers[row]
    header.weight = 0.0
    header.variance = 0.0
    header.members = 0
    header.born_us = 0
    header.kind = _OUTLIER
    header.handle += 1 << _ROW_BITS
    pool.counters[COUNT] -= 1
    last = pool.rows[pool.counters[COUNT]]
    pool.rows[header.position] = last
    pool.headers[last].position = header.position
    pool.rows[pool.counters[COUNT]] = row


@loop
def drop_all(pool: MicroClusterPool, rows: Array) -> None:
    for row in rows:
        _drop(pool, row)


@loop
def _index_all(pool: MicroClusterPool) -> None:
    for row in pool.rows[: pool.counters[COUNT]]:
        index_row(pool.grid, row, pool.headers[row].kind)


# The exact sums.


@step
def _add(sums: _Sums, row: int, point: Array, weight: float, shifts: int) -> None:
    """Add a point, or with a negative weight take it out.

    The weight's size is from 1 to 2**_DIGIT_BITS, as it was `shifts` calls of `_shift` ago.
    """
    digits = sums.digits[row]
    anchor = sums.anchors[row]
    is_first = _total_weight(sums, row) == 0
    weights = _to_digits(weight, shifts)
    scale = 1 / sums.step_length
    for axis in range(len(point)):  # This loop runs on vector units, which the next cannot.
        _accumulate(digits, axis, _to_digits(weight * _on_lattice(point[axis] * scale)[1], shifts))
    square = 0.0
    for axis in range(len(point)):
        own, offset = _on_lattice(point[axis] * scale)
        square += offset * offset
        if is_first:
            anchor[axis] = own
        elif own != anchor[axis]:
            _translate(
                digits, axis, own - anchor[axis], weights, _to_digits(weight * offset, shifts)
            )
    _accumulate(digits, _WEIGHT, weights)
    _accumulate(digits, _SQUARE, _to_digits(weight * square, shifts))


@step
def _on_lattice(position: float) -> tuple[float, float]:
    """A position's own lattice point, and its offset from that. The digits encode the offset."""
    own = np.floor(position + _TO_NEAREST)
    return own, position - own


@step
def _total_weight(sums: _Sums, row: int) -> float:
    return _value(sums.digits[row], _WEIGHT)


@step
def _describe(sums: _Sums, row: int, center: Array) -> float:
    """Write the mean of a row that has weight to `center`, and return its mean square radius."""
    digits = sums.digits[row]
    anchor = sums.anchors[row]
    share = 1 / _total_weight(sums, row)
    offset_square = 0.0
    for axis in range(len(center)):
        offset = _value(digits, axis) * share
        if not -_TO_NEAREST <= offset < 1 - _TO_NEAREST:
            _move_anchor(digits, anchor, axis, np.floor(offset + _TO_NEAREST))
            offset = _value(digits, axis) * share
        center[axis] = (anchor[axis] + offset) * sums.step_length
        offset_square += offset * offset
    variance = _value(digits, _SQUARE) * share - offset_square
    return variance * sums.step_length**2 if variance > _RESOLUTION * offset_square else 0.0


@loop
def _shift(sums: _Sums, row: int, places: int) -> None:
    """Divide a row's weights by 2**_DIGIT_BITS, `places` times. The lowest digits fall off."""
    digits = sums.digits[row]
    for place in range(_DIGITS - 1, -1, -1):
        for term in range(digits.shape[1]):
            digits[place, term] = digits[place - places, term] if place >= places else 0.0


@step
def _to_digits(value: float, shifts: int) -> _Digits:
    """Split a value into whole digits, which are then moved down by `shifts` places."""
    high = np.rint(value)
    rest = (value - high) * _BASE
    middle = np.rint(rest)
    if shifts == 0:
        return high, middle, np.rint((rest - middle) * _BASE)
    if shifts == 1:
        return 0.0, high, middle
    return 0.0, 0.0, high if shifts == 2 else 0.0


@step
def _accumulate(digits: Array, term: int, added: _Digits) -> None:
    for place in range(_DIGITS):
        digits[place, term] += added[place]


@step
def _value(digits: Array, term: int) -> float:
    return digits[0, term] + (digits[1, term] + digits[2, term] / _BASE) / _BASE


@step
def _translate(digits: Array, axis: int, steps: float, weights: _Digits, linear: _Digits) -> None:
    """Move the points whose Σw and Σwx are given by whole steps along an axis."""
    for place in range(_DIGITS):
        digits[place, _SQUARE] += steps * (2 * linear[place] + steps * weights[place])
        digits[place, axis] += steps * weights[place]


@loop
def _move_anchor(digits: Array, anchor: Array, axis: int, steps: float) -> None:
    weights = digits[:, _WEIGHT]
    linear = digits[:, axis]
    moved = anchor[axis] + steps
    _translate(
        digits,
        axis,
        anchor[axis] - moved,
        (weights[0], weights[1], weights[2]),
        (linear[0], linear[1], linear[2]),
    )
    anchor[axis] = moved
