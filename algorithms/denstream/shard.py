"""DenStream on one shard: its micro-clusters, their summary and their checkpoint."""

from dataclasses import dataclass

import numpy as np

from algorithms.core.arrays import Array, grown, rows_by_group
from algorithms.core.table import PointTable, VectorStore
from algorithms.denstream import online
from algorithms.denstream.density import (
    SLACK,
    TOPIC_MICRO_CLUSTERS,
    Density,
    DenStreamSummary,
    MicroClusters,
    max_micro_clusters,
    max_summarized,
)
from algorithms.denstream.grid import NONE
from algorithms.denstream.merge import MicroClusterMembers
from algorithms.denstream.online import (
    CLOCK,
    COUNT,
    NEXT_SERIAL,
    NO_CLOCK,
    NO_HANDLE,
    POTENTIAL,
    MicroClusterPool,
    drop_all,
)
from algorithms.denstream.topics import fuse_nearest
from algorithms.model import Work

_LEAST_CAPACITY = 8
_MOST_FIRST_CAPACITY = 64
# For topics: the radii that the sums suit, and the weight at which a micro-cluster has faded away.
_WIDEST_TOPIC = 64.0
_FADED_WEIGHT = 1 / 32
_NO_CLOCKS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class DenStreamState:
    """The part of the model that cannot be recomputed from its points. A stored format.

    Micro-clusters come oldest first. It holds no position and no weight.
    """

    clock_us: int | None
    next_serial: int
    serials: Array
    is_potential: Array
    born_us: Array  # 0 for a potential micro-cluster, whose age no longer matters.


class DenStreamShard:
    """The ShardModel that keeps a table's points in micro-clusters, which are its parts.

    It runs the kernels of `online.py`, and gives them room when the pool is full.
    """

    def __init__(self, table: PointTable, density: Density, shards: int) -> None:
        if not isinstance(table.store, VectorStore):
            raise ValueError("DenStream needs the metric geo, euclidean or cosine")
        self.work = Work()
        self._table = table
        self._store = table.store
        self._density = density
        self._max_rows = max_micro_clusters(table.metric)
        self._max_summarized = max_summarized(table.metric, shards)
        radius = widest = float(table.metric.chord(density.join_radius)) * (1 + SLACK)
        thresholds = float(density.potential_weight), 1 / shards
        if density.radius is None:
            most = min(max(2 * TOPIC_MICRO_CLUSTERS // shards, 512), TOPIC_MICRO_CLUSTERS)
            self._max_rows = self._max_summarized = most
            widest = _WIDEST_TOPIC
            thresholds = 1.0, _FADED_WEIGHT
        self._params = online.OnlineParameters(
            radius**2, *thresholds, density.half_life_us, density.pruning_period_us
        )
        capacity = min(max(len(table), _LEAST_CAPACITY), _MOST_FIRST_CAPACITY)
        self.pool = MicroClusterPool.empty(table.metric, radius, widest, shards, capacity)
        self._handles = np.zeros(0, np.int64)
        self._waiting = np.zeros(0, np.int32)  # The slots of points that are ahead of the clock.
        # Each row's index in the last summary, and in the last dump.
        self._part_of_row = self._dumped_of_row = np.full(capacity + 1, NONE, np.int32)

    @property
    def clock_us(self) -> int | None:
        clock_us = int(self.pool.counters[CLOCK])
        return None if clock_us == NO_CLOCK else clock_us

    def apply(self, journal: Array) -> None:
        """Apply a batch in which each added point moves the clock to its own time."""
        self._apply(journal, _NO_CLOCKS)

    def follow(self, journal: Array, clocks_us: Array) -> None:
        """Apply a batch of a stream that has a clock of its own, which is given for each entry.

        A point that is ahead of that clock would fade all others. It stays in no micro-cluster
        until the clock reaches it.
        """
        if not self._params.half_life_us or not len(journal):
            self._apply(journal, _NO_CLOCKS)
            return
        clocks_us = np.maximum(clocks_us, self.pool.counters[CLOCK])
        is_ahead = self._table.times_us[np.maximum(journal, ~journal)] > clocks_us
        last_us = clocks_us[-1]
        if is_ahead.any():
            ahead = journal[is_ahead]
            waiting = np.concatenate([self._waiting, ahead[ahead >= 0]])
            self._waiting = np.setdiff1d(waiting, ~ahead[ahead < 0], assume_unique=True)
            journal = journal[~is_ahead]
            clocks_us = clocks_us[~is_ahead]
        if len(reached := self._take_reached(last_us)):
            times_us = self._table.times_us[reached]
            positions = np.searchsorted(clocks_us, times_us)
            journal = np.insert(journal, positions, reached)
            clocks_us = np.insert(clocks_us, positions, times_us)
        self._apply(journal, clocks_us)

    def advance(self, clock_us: int) -> None:
        """Fade and prune up to the stream's clock, and add the points that it reaches."""
        if len(reached := self._take_reached(clock_us)):
            self._apply(reached, _NO_CLOCKS)
        if clock_us > self.pool.counters[CLOCK]:
            online.advance(self.pool, self._params, clock_us)

    def summarize(self) -> DenStreamSummary:
        """Describe the heaviest micro-clusters that reach this shard's share of βμ."""
        pool = self.pool
        params = self._params
        unit = online.unit_weight(params, self.clock_us or 0)
        least = params.potential_weight * params.share * unit * (1 - SLACK)
        eligible = (pool.headers["weight"] >= least).nonzero()[0]
        rows = self._oldest_first(self._heaviest(eligible, self._max_summarized))
        self._part_of_row = self._numbered(rows)
        # The other rows' points may be in a hotspot too, so they follow as far as there is room.
        others = pool.used_rows[self._part_of_row[pool.used_rows] == NONE]
        outliers = self._oldest_first(self._heaviest(others, self._max_summarized - len(rows)))
        return DenStreamSummary(
            self.clock_us,
            pool.grid.serials[rows],
            pool.grid.centers.take(rows, axis=0),
            pool.headers["variance"][rows],
            pool.headers["weight"][rows] / unit,
            len(eligible) - len(rows),
            pool.grid.centers.take(outliers, axis=0),
            pool.headers["members"][np.concatenate([rows, outliers])],
        )

    def parts(self, slots: Array) -> Array:
        return self._part_of_row[self._rows(slots)]

    def slots_in(self, parts: Array) -> Array:
        """The live slots in some parts of the summary just made, which ascend, part by part."""
        slots = self._slots_in_rows(np.flatnonzero(np.isin(self._part_of_row, parts)))
        return slots[rows_by_group(self.parts(slots), len(self._part_of_row)).values]

    def micro_clusters_of(self, slots: Array) -> MicroClusterMembers:
        """What `label_members` needs to label live slots, as of the summary just made."""
        return self._members_of_rows(self._rows(slots))

    def dump(self) -> DenStreamState:
        """The state for a checkpoint. `memberships` then gives each point's place in it."""
        pool = self.pool
        rows = self._oldest_first(pool.used_rows)
        self._dumped_of_row = self._numbered(rows)
        return DenStreamState(
            self.clock_us,
            int(pool.counters[NEXT_SERIAL]),
            pool.grid.serials[rows],
            pool.headers["kind"][rows] == POTENTIAL,
            pool.headers["born_us"][rows],
        )

    def memberships(self, slots: Array) -> Array:
        """The micro-cluster of each live slot in the state just dumped, or -1 if it has none."""
        return self._dumped_of_row[self._rows(slots)]

    def restore(self, state: DenStreamState) -> None:
        """Begin to restore a fresh model. It is ready once all its points are adopted."""
        count = len(state.serials)
        pool = self.pool = self.pool.with_capacity(max(count, len(self.pool.rows)))
        pool.counters[COUNT] = count
        pool.counters[NEXT_SERIAL] = state.next_serial
        pool.counters[CLOCK] = NO_CLOCK if state.clock_us is None else state.clock_us
        pool.grid.serials[:count] = state.serials
        headers = pool.headers[:count]
        headers["kind"] = state.is_potential
        headers["born_us"] = state.born_us
        headers["position"] = np.arange(count)

    def adopt(self, slots: Array, memberships: Array) -> None:
        """Add points that were restored to the table, with their dumped memberships."""
        points = self._points()
        handles = self.pool.headers["handle"][memberships]
        points.handles[slots] = np.where(memberships == NONE, NO_HANDLE, handles)
        online.restore_members(self.pool, self._params, points, np.array(slots, np.int32))
        if self._params.half_life_us:
            ahead = slots[self._table.times_us[slots] > self.pool.counters[CLOCK]]
            self._waiting = np.concatenate([self._waiting, ahead], dtype=np.int32)

    def _apply(self, journal: Array, clocks_us: Array) -> None:
        points = self._points()
        while True:
            done = online.apply_journal(self.pool, self._params, points, journal, clocks_us)
            if done == len(journal):
                break
            journal = journal[done:]
            clocks_us = clocks_us[done:]
            self._make_room()
        self.work.distance_evaluations = int(self.pool.grid.evaluations[0])

    def _take_reached(self, clock_us: int) -> Array:
        """End the wait of the points that are not after `clock_us`. Returns them, oldest first."""
        if not len(self._waiting):
            return self._waiting
        is_reached = self._table.times_us[self._waiting] <= clock_us
        reached = self._waiting[is_reached]
        self._waiting = self._waiting[~is_reached]
        return reached[np.lexsort((self._table.ranks[reached], self._table.times_us[reached]))]

    def _rows(self, slots: Array) -> Array:
        return self.pool.rows_of(self._handles[slots])

    def _slots_in_rows(self, rows: Array) -> Array:
        handles = np.full(len(self.pool.rows), -1)
        handles[rows] = self.pool.headers["handle"][rows]
        slots = np.empty(len(self._handles) + 1, np.int64)
        return slots[: online.find_handles(self._handles, handles, slots)]

    def _members_of_rows(self, rows: Array) -> MicroClusterMembers:
        distinct = np.flatnonzero(np.bincount(rows[rows != NONE]))
        means = self.pool.grid.centers.take(distinct, axis=0)
        return MicroClusterMembers(
            self._numbered(distinct)[rows], self._part_of_row[distinct], means
        )

    def _points(self) -> online.SlotColumns:
        self._handles = grown(self._handles, self._table.capacity)
        return online.SlotColumns(self._store.vectors, self._table.times_us, self._handles)

    def _make_room(self) -> None:
        """Double the pool. At its limit, free a quarter: drop the lightest, or fuse for topics."""
        pool = self.pool
        rows = pool.used_rows
        if len(rows) < self._max_rows:
            self.pool = pool.with_capacity(min(2 * len(rows), self._max_rows))
        elif self._density.radius:
            drop_all(pool, np.setdiff1d(rows, self._heaviest(rows, len(rows) * 3 // 4)))
        else:
            self._fuse(rows[np.lexsort((pool.grid.serials[rows], -pool.headers["weight"][rows]))])

    def _fuse(self, rows: Array) -> None:
        """Fuse near micro-clusters. The members of each group move to its first row."""
        pool = self.pool
        headers = pool.headers[rows]
        weights = headers["weight"] / online.unit_weight(self._params, self.clock_us or 0)
        micro = MicroClusters(pool.grid.centers[rows], headers["variance"], weights)
        groups = fuse_nearest(micro, len(rows) * 3 // 4)
        handles = headers["handle"][np.unique(groups, return_index=True)[1][groups]]
        is_moved = handles != headers["handle"]
        slots = self._slots_in_rows(rows[is_moved]).astype(np.int32)
        self._handles[slots] = handles[self._numbered(rows)[self._rows(slots)]]
        drop_all(pool, rows[is_moved])
        online.restore_members(pool, self._params, self._points(), slots)

    def _heaviest(self, rows: Array, count: int) -> Array:
        """At most `count` of the rows, in any order. Among equals the newer ones are taken."""
        if len(rows) <= count:
            return rows
        order = np.lexsort((self.pool.grid.serials[rows], self.pool.headers["weight"][rows]))
        return rows[order[len(rows) - count :]]

    def _oldest_first(self, rows: Array) -> Array:
        return rows[self.pool.grid.serials[rows].argsort()]

    def _numbered(self, rows: Array) -> Array:
        """By row, its index in `rows` or NONE. A last entry maps NONE to itself."""
        numbers = np.full(len(self.pool.rows) + 1, NONE, np.int32)
        numbers[rows] = np.arange(len(rows))
        return numbers
