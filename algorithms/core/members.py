"""What a snapshot tells of the members of a cluster: typical ones, or no more than a crowd.

Both work on parts. A part is a set of points that one shard summarises together: a micro-cluster
or a k-means cell.

Examples are typical members. Each shard proposes some of each part (`propose_examples`), and the
merge chooses among them (`choose_examples`).

Safe means are statistical disclosure control. Each shard reports the subjects of its parts
(`SubjectCounter`). The merge suppresses a mean that has too few subjects, and otherwise caps the
weight of its dominant subjects and rounds it (`safe_means`).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from algorithms.core.arrays import (
    Array,
    Ragged,
    distinct_rows,
    group_of_rows,
    grown,
    smallest_by_group,
)
from algorithms.core.compiled import kernel, loop, signed, unsigned
from algorithms.core.metric import squares_to_means
from algorithms.core.table import PointTable, VectorStore

_MOST_OVERSAMPLING = 8  # A part's sample is at most this many times its number of examples.
SAMPLED_POINTS = 50_000  # About how many of a shard's points are read to find examples.

_LEAST_POINT_WEIGHT = 0.01  # A lighter point does not count towards `min_subjects`.
_CAP = 3  # A subject carries at most 1 / min(_CAP, min_subjects) of a published mean.
_DOMINANT_SHARE = 0.25  # Of what is left of a part's weight without its heavier subjects.
_LEAST_CAPPED_SHARE = 1e-4  # With less weight left, a capped mean would be mostly rounding error.
_WEIGHT_UNITS = 2.0**28  # Whole numbers add up to the same in any order.
_END_US = np.iinfo(np.int64).max
_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)  # Of a hash's bits.


@dataclass(frozen=True)
class PartExamples:
    """The examples that one shard proposes.

    Part i has the next `counts[i]` ids, each with its squared distance from the part's mean.
    """

    counts: Array
    ids: Ragged
    squares: Array


def propose_examples(
    table: PointTable,
    vectors: Array,
    slots: Array,
    parts: Array,
    means: Array,
    most: int,
    half_life_us: int = 0,
) -> PartExamples:
    """Up to `most` of the `slots` in each part. Only the vectors of a sample are read.

    The sample goes by rank, so it depends on the live points alone. With a half-life it is a
    priority sample, in which a point's chance goes with its faded weight.
    """
    ranks = table.ranks[slots]
    count = len(means)
    keys = ranks.astype(np.float64)
    if half_life_us:
        keys = np.log2(keys + 1) - table.times_us[slots] / half_life_us
    size = min(max(SAMPLED_POINTS // max(count, 1), most), _MOST_OVERSAMPLING * most)
    sample = smallest_by_group(parts, count, keys, ranks, size)
    slots = slots[sample.values]
    parts = group_of_rows(sample)
    squares = np.empty(len(slots))
    squares_to_means(vectors, slots.astype(np.int64), means.astype(vectors.dtype), parts, squares)
    nearest = smallest_by_group(parts, count, squares, np.arange(len(slots)), most)
    ids = table.ids(slots[nearest.values])
    return PartExamples(nearest.lengths, ids, squares[nearest.values].astype(np.float32))


def choose_examples(
    proposed: Sequence[PartExamples], means: Array, clusters: Array, centers: Array, most: int
) -> list[list[str]]:
    """For each cluster, the ids that are likely to be nearest its centre, nearest first.

    `means` and `clusters` (or -1) are those of all shards' parts. All is in vector space.
    """
    if not len(centers):
        return []
    counts = np.concatenate([each.counts for each in proposed])
    squares = np.concatenate([each.squares for each in proposed])
    squares = squares + np.repeat(((means - centers[clusters]) ** 2).sum(axis=1), counts)
    rows, offsets = smallest_by_group(
        np.repeat(clusters, counts), len(centers), squares, np.arange(len(squares)), most
    )
    ids = Ragged.joined([each.ids for each in proposed]).take(rows).texts()
    return [ids[start:end] for start, end in pairwise(offsets.tolist())]


@dataclass(frozen=True)
class PartSubjects:
    """The subjects of each part: enough to tell exactly whether any union has `min_subjects`."""

    counts: Array  # Part i has the next `counts[i]` of the `subjects`.
    subjects: Array  # The hashes of each part's latest subjects, up to `min_subjects`.
    dominant_counts: Array  # Part i has the next `dominant_counts[i]` rows of the fields below.
    dominant_subjects: Array  # The hashes of the subjects that may need capping.
    shares: Array  # The subject's share of the part's weight.
    offsets: Array  # The mean of the subject's points, less the part's mean.
    variances: Array  # Of the subject's points, about their own mean.

    @classmethod
    def joined(cls, shards: Sequence["PartSubjects"]) -> "PartSubjects":
        return cls(
            *map(np.concatenate, zip(*(vars(each).values() for each in shards), strict=True))
        )

    def take(self, parts: Array) -> "PartSubjects":
        counts, subjects, dominant_counts, *dominant = vars(self).values()
        rows = _rows_of(dominant_counts, parts)
        own = counts[parts], subjects[_rows_of(counts, parts)], dominant_counts[parts]
        return PartSubjects(*own, *(column[rows] for column in dominant))


class ShardParts(NamedTuple):
    """The parts of the summary that a shard has just made."""

    means: Array
    sizes: Array
    of_slots: Callable[[Array], Array]  # The part of each live slot, or -1.
    members: Callable[[Array], Array]  # The slots in some parts, part by part.


class SafeMeans(NamedTuple):
    """The mean of each group of parts. Only the rows that are `is_safe` may be published."""

    is_safe: Array
    means: Array
    variances: Array  # With capped weights, about the mean as it is published.
    weights: Array


class SubjectCounter:
    """Finds the subjects of one shard's parts, and keeps them for the parts that do not change.

    A part has not changed if it has the same size and mean, and no slot whose id, subject or time
    is new. Fading changes no share within a part, and only ends the count of old subjects.
    """

    def __init__(self, table: PointTable, min_subjects: int, half_life_us: int) -> None:
        self._table = table
        self._min_subjects = min_subjects
        self._half_life_us = half_life_us
        self._stamps = np.zeros(0, np.uint64)  # By slot, a hash of its id, subject and time.
        self._keys = np.zeros((0, table.metric.width + 1))  # Each part's mean and size.
        # The last subjects, with the time of each one's latest point in the part.
        self._last: list[tuple[PartSubjects, Array]] = []

    def count(
        self, parts: ShardParts, subjects: Array, clock_us: int | None = None
    ) -> PartSubjects:
        """`subjects` has each slot's subject's hash, or 0. With a `clock_us` the points fade."""
        rows = self._last_rows(parts, subjects, _END_US if clock_us is None else clock_us)
        changed = np.flatnonzero(rows < 0)
        slots = parts.members(changed)
        of_slots = np.repeat(np.arange(len(changed)), parts.sizes[changed])
        found = [self._recount(slots, subjects, of_slots, parts.means[changed]), *self._last]
        rows += len(changed)
        rows[changed] = np.arange(len(changed))
        joined = PartSubjects.joined([each for each, _ in found])
        times_us = np.concatenate([times for _, times in found])[_rows_of(joined.counts, rows)]
        every = joined.take(rows)
        self._last = [(every, times_us)]
        if not self._half_life_us or clock_us is None:
            return every
        is_counted = clock_us - times_us <= -math.log2(_LEAST_POINT_WEIGHT) * self._half_life_us
        counted = np.repeat(np.arange(len(rows)), every.counts)[is_counted]
        counts = np.bincount(counted, minlength=len(rows))
        return replace(every, counts=counts, subjects=every.subjects[is_counted])

    def _last_rows(self, parts: ShardParts, subjects: Array, clock_us: int) -> Array:
        """Each part's row in the last count, or -1 if it has changed."""
        table = self._table
        old = len(self._keys)
        keys = np.column_stack([parts.means, parts.sizes]).astype(np.float64)
        firsts, numbers = distinct_rows(np.concatenate([self._keys, keys]))
        self._keys = keys
        rows = firsts[numbers[old:]]
        rows[(rows >= old) | (np.bincount(numbers)[numbers[old:]] != 2)] = -1
        self._stamps = grown(self._stamps, table.capacity)
        slots = np.empty(len(table), np.int64)
        columns = table.live[: table.extent], table.ranks, subjects, table.times_us
        count = _restamp(*columns, clock_us, self._stamps, slots)
        touched = parts.of_slots(slots[:count] if old else slots[:0])
        rows[touched[touched >= 0]] = -1
        return rows

    def _recount(
        self, slots: Array, subjects: Array, parts: Array, means: Array
    ) -> tuple[PartSubjects, Array]:
        table = self._table
        # Subjects' hashes are odd. A point without one is its own, under an even number.
        owners = subjects.take(slots)
        unowned = np.flatnonzero(owners == 0)
        owners[unowned] = table.ranks[slots[unowned]] << np.uint64(1)
        times_us = table.times_us.take(slots)
        points = [slots, owners, times_us, parts, np.ones(len(slots))]
        if self._half_life_us:
            ages_us = _latest(parts, len(means), times_us)[parts] - times_us
            points[-1] = units = np.rint(np.exp2(-ages_us / self._half_life_us) * _WEIGHT_UNITS)
            points = [column[units > 0] for column in points]
        return _subjects_of_parts(
            cast(VectorStore, table.store).vectors, points, means, self._min_subjects
        )


_COUNTERS = WeakKeyDictionary[object, SubjectCounter]()


def counter_of(
    shard: object, table: PointTable, min_subjects: int, half_life_us: int = 0
) -> SubjectCounter:
    """The counter of a shard's model, which lasts as long as that does."""
    return _COUNTERS.setdefault(shard, SubjectCounter(table, min_subjects, half_life_us))


@loop
def _restamp(
    live: Array,
    ranks: Array,
    subjects: Array,
    times_us: Array,
    clock_us: int,
    stamps: Array,
    slots: Array,
) -> int:
    """List the live slots whose stamp is new, and return how many there are.

    A point that is ahead of the clock may yet join a part, so its stamp changes with the clock.
    """
    count = 0
    for slot in range(unsigned(len(live))):
        time_us = unsigned(min(times_us[slot], clock_us))
        stamp = ((ranks[slot] + time_us) * _ODD + subjects[slot]) * unsigned(live[slot])
        if stamp != stamps[slot]:
            stamps[slot] = stamp
            if live[slot]:
                slots[count] = slot
                count += 1
    return count


def _subjects_of_parts(
    vectors: Array,
    points: list[Array],
    means: Array,
    min_subjects: int,
) -> tuple[PartSubjects, Array]:
    """Find the latest and the dominant subjects of each part, and the times of the latest."""
    slots, subjects, times_us, parts, units = points
    count = len(means)
    totals = np.bincount(parts, units, count)
    firsts, pair_of_point = _pairs(parts, subjects)
    pair_units = np.bincount(pair_of_point, units, len(firsts))
    pair_times_us = _latest(pair_of_point, len(firsts), times_us)
    pair_parts = parts[firsts]
    pair_subjects = subjects[firsts]
    counted = smallest_by_group(pair_parts, count, -pair_times_us, pair_subjects, min_subjects)

    top = smallest_by_group(pair_parts, count, -pair_units, pair_subjects, min(_CAP, min_subjects))
    top_parts = group_of_rows(top)
    top_units = pair_units[top.values]
    starts = top.offsets[top_parts]
    before = np.cumsum(top_units) - top_units
    left = totals[top_parts] - (before - before[starts])
    is_dominant = top_units > _DOMINANT_SHARE * left
    dominant = top.values[is_dominant]
    dominant_parts = top_parts[is_dominant]

    row_of_pair = np.full(len(firsts), -1)
    row_of_pair[dominant] = np.arange(len(dominant))
    offsets = np.zeros((len(dominant), means.shape[1]))
    squares = np.zeros(len(dominant))
    anchors = means[dominant_parts].astype(np.float64)
    own = np.flatnonzero((row_of_pair >= 0)[pair_of_point])  # The dominant subjects' points.
    shares = units[own] / pair_units[pair_of_point[own]]
    rows = row_of_pair[pair_of_point[own]]
    _add_offsets(vectors, slots[own].astype(np.int64), shares, rows, anchors, offsets, squares)
    found = PartSubjects(
        counted.lengths,
        subjects[firsts[counted.values]],
        np.bincount(dominant_parts, minlength=count),
        subjects[firsts[dominant]],
        pair_units[dominant] / totals[dominant_parts],
        offsets.astype(vectors.dtype),
        np.maximum(squares - (offsets**2).sum(axis=1), 0),
    )
    return found, pair_times_us[counted.values]


def safe_means(
    parts: tuple[Array, Array, Array],
    subjects: PartSubjects,
    groups: Array,
    count: int,
    min_subjects: int,
) -> SafeMeans:
    """The mean of each group of parts. `parts` are their means, variances and weights.

    `groups` has each part's group, or -1.
    """
    part_means, part_variances, part_weights = parts
    of_entry = np.repeat(groups, subjects.counts)
    distinct = of_entry[_pairs(of_entry, subjects.subjects)[0]]
    is_safe = np.bincount(distinct + 1, minlength=count + 1)[1:] >= min_subjects

    # A dominant subject's excess is taken off by one more part, of negative weight.
    weights = _sums(groups, count, part_weights)
    of_dominant = np.repeat(np.arange(len(groups)), subjects.dominant_counts)
    excess = _excess(
        groups[of_dominant],
        subjects.dominant_subjects,
        subjects.shares * part_weights[of_dominant],
        weights,
        min(_CAP, min_subjects),
    )
    groups = np.concatenate([groups, groups[of_dominant]])
    dominant_means = part_means[of_dominant] + subjects.offsets.astype(np.float64)
    part_means = np.concatenate([part_means, dominant_means])
    part_variances = np.concatenate([part_variances, subjects.variances])
    part_weights = np.concatenate([part_weights, -excess])
    capped = _sums(groups, count, part_weights)
    is_safe &= capped > _LEAST_CAPPED_SHARE * weights
    # Rows of unsafe groups are never used, but must not divide by zero.
    divisors = np.where(is_safe, capped, 1)
    means = _sums(groups, count, part_means * part_weights[:, None]) / divisors[:, None]

    def variances_about(centers: Array) -> Array:
        rows = np.flatnonzero(groups >= 0)
        squares = ((part_means[rows] - centers[groups[rows]]) ** 2).sum(axis=1)
        costs = (squares + part_variances[rows]) * part_weights[rows]
        return np.maximum(np.bincount(groups[rows], costs, count), 0) / divisors

    errors = np.sqrt(variances_about(means) / np.maximum(capped, 1) / means.shape[1])
    means = rounded(means, errors[:, None])
    variances = variances_about(means)
    return SafeMeans(is_safe, means, rounded(variances, variances / 16), weights)


def _excess(groups: Array, subjects: Array, weights: Array, totals: Array, cap: int) -> Array:
    """How much of each weight must go for no subject to have over 1 / `cap` of its group."""
    rows = np.flatnonzero(groups >= 0)
    firsts, pair_of_row = _pairs(groups[rows], subjects[rows])
    pair_groups = groups[rows[firsts]]
    pair_weights = np.bincount(pair_of_row, weights[rows])

    # With the j heaviest subjects capped, each may weigh as much as the rest / (cap - j).
    top = smallest_by_group(pair_groups, len(totals), -pair_weights, firsts, cap - 1)
    limits = totals / cap
    rest = totals.copy()
    for place in range(cap - 1):
        has = np.flatnonzero(top.lengths > place)
        rest[has] -= pair_weights[top.values[top.offsets[has] + place]]
        limits[has] = np.minimum(limits[has], rest[has] / (cap - place - 1))
    excess = np.zeros(len(weights))
    excess[rows] = (
        weights[rows] * np.maximum(1 - limits[pair_groups] / pair_weights, 0)[pair_of_row]
    )
    return excess


def rounded(values: Array, steps: Array) -> Array:
    """Round values to multiples of the power of two above each step.

    Exact means that differ by one point, in two models or two snapshots, would give that point by
    subtraction. Rounded to their standard error they lose nothing that a reader could use.
    """
    exponents = np.frexp(steps)[1]
    return np.where(steps > 0, np.ldexp(np.rint(np.ldexp(values, -exponents)), exponents), values)


@kernel
def _pairs(groups: Array, subjects: Array) -> tuple[Array, Array]:
    """A row of each distinct pair of a group and a subject's hash, and the pair of each row."""
    firsts = np.empty(len(groups), np.int64)
    pair_of_row = np.empty(len(groups), np.int64)
    buckets = np.full(2 * len(groups) + 1, -1, np.int32)
    count = 0
    for row in range(len(groups)):
        mixed = (subjects[row] + unsigned(groups[row]) * _ODD) * _ODD
        at = signed((mixed >> _HALF) * unsigned(len(buckets)) >> _HALF)  # It needs no division.
        while buckets[at] >= 0 and (
            subjects[firsts[buckets[at]]] != subjects[row]
            or groups[firsts[buckets[at]]] != groups[row]
        ):
            at = at - 1 if at else len(buckets) - 1
        if buckets[at] < 0:
            buckets[at] = count
            firsts[count] = row
            count += 1
        pair_of_row[row] = buckets[at]
    return firsts[:count], pair_of_row


def _rows_of(counts: Array, parts: Array) -> Array:
    """The rows of some parts, where part i has the next `counts[i]` rows."""
    return Ragged.of_lengths(np.arange(counts.sum()), counts).take(parts).values


def _latest(groups: Array, count: int, times_us: Array) -> Array:
    latest_us = np.full(count, -_END_US)
    np.maximum.at(latest_us, groups, times_us)
    return latest_us


def _sums(groups: Array, count: int, values: Array) -> Array:
    sums = np.zeros((count + 1, *values.shape[1:]))
    np.add.at(sums, groups, values)
    return sums[:count]


@loop
def _add_offsets(
    vectors: Array,
    slots: Array,
    shares: Array,
    rows: Array,
    anchors: Array,
    offsets: Array,
    squares: Array,
) -> None:
    for point in range(len(slots)):
        row = rows[point]
        vector = vectors[slots[point]]
        for axis in range(len(vector)):
            offset = vector[axis] - anchors[row, axis]
            offsets[row, axis] += shares[point] * offset
            squares[row] += shares[point] * offset**2
