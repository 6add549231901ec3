"""DenStream on one shard: its micro-clusters, their summary and their checkpoint."""

from dataclasses import dataclass

import numpy as np

from algorithms.arrays import Array, grown
from algorithms.denstream import online
from algorithms.denstream.density import JOIN_RADII, SLACK, Density
from algorithms.denstream.grid import NONE
from algorithms.denstream.merge import DenStreamAnswer, label_outliers
from algorithms.denstream.pool import (
    CLOCK,
    COUNT,
    NEXT_SERIAL,
    NO_CLOCK,
    NO_TICKET,
    POTENTIAL,
    Pool,
    drop_all,
)
from algorithms.denstream.summary import DenStreamSummary, max_micro_clusters, max_summarized
from algorithms.labels import NO_LABEL
from algorithms.model import Work
from algorithms.stores import VectorStore
from algorithms.table import PointTable

_FIRST_CAPACITY = 64


@dataclass(frozen=True)
class DenStreamState:
    """What cannot be worked out from the members of the micro-clusters, which come oldest first.

    This is a stored format. It holds no position and no weight.
    """

    clock_us: int | None
    next_serial: int
    serials: Array
    is_potential: Array
    born_us: Array  # 0 for a potential micro-cluster, whose age no longer matters.


class DenStreamShard:
    """A ShardModel whose parts are micro-clusters."""

    def __init__(self, table: PointTable, density: Density, shards: int) -> None:
        if not isinstance(table.store, VectorStore):
            raise ValueError("DenStream needs the metric geo, euclidean or cosine")
        self.work = Work()
        self._table, self._store, self._density = table, table.store, density
        self._max_summarized = max_summarized(table.metric, shards)
        radius = float(table.metric.chord(density.radius)) * (1 + SLACK)
        self._rules = online.Rules(
            radius**2,
            float(density.potential_weight),
            1 / shards,
            density.half_life_us,
            density.pruning_period_us,
        )
        pool = Pool.empty(self._store.vectors, radius, JOIN_RADII * radius)
        self._pool = pool.with_room(_FIRST_CAPACITY)
        self._tickets = np.zeros(0, np.int64)
        self._part_of_row = self._dumped_of_row = self._numbered(self._pool.used_rows)

    @property
    def clock_us(self) -> int | None:
        clock_us = int(self._pool.counters[CLOCK])
        return None if clock_us == NO_CLOCK else clock_us

    def apply(self, journal: Array) -> None:
        points = self._points()
        while (done := online.follow(self._pool, self._rules, points, journal)) < len(journal):
            journal = journal[done:]
            self._make_room()
        self.work.distance_evaluations = int(self._pool.grid.evaluations[0])

    def advance(self, clock_us: int) -> None:
        """Let time pass up to the stream's clock."""
        if clock_us > self._pool.counters[CLOCK]:
            online.advance(self._pool, self._rules, clock_us)

    def summarize(self) -> DenStreamSummary:
        pool, rules = self._pool, self._rules
        unit = online.unit_weight(rules, self.clock_us or 0)
        least = rules.potential_weight * rules.share * unit * (1 - SLACK)
        eligible = np.flatnonzero(pool.cards["weight"] >= least)
        rows = self._oldest_first(self._heaviest(eligible, self._max_summarized))
        self._part_of_row = self._numbered(rows)
        return DenStreamSummary(
            self.clock_us,
            pool.grid.serials[rows],
            pool.grid.centers.take(rows, axis=0),
            pool.cards["variance"][rows],
            pool.cards["weight"][rows] / unit,
            len(eligible) - len(rows),
        )

    def parts(self, slots: Array) -> Array:
        return self._part_of_row[self._rows(slots)]

    def labels(self, slots: Array, answer: DenStreamAnswer, shard: int) -> Array:
        """The label of each live slot, or -1. The summary just made was number `shard`."""
        return self._label_rows(answer, shard)[self._rows(slots)]

    def dump(self) -> DenStreamState:
        pool = self._pool
        rows = self._oldest_first(pool.used_rows)
        self._dumped_of_row = self._numbered(rows)
        return DenStreamState(
            self.clock_us,
            int(pool.counters[NEXT_SERIAL]),
            pool.grid.serials[rows],
            pool.cards["kind"][rows] == POTENTIAL,
            pool.cards["born_us"][rows],
        )

    def memberships(self, slots: Array) -> Array:
        """The micro-cluster of each live slot in the state just dumped, or -1 if it has none."""
        return self._dumped_of_row[self._rows(slots)]

    def restore(self, state: DenStreamState) -> None:
        """Begin to restore a fresh model. It is ready once all its points are adopted."""
        count = len(state.serials)
        pool = self._pool = self._pool.with_room(max(count, _FIRST_CAPACITY))
        pool.counters[COUNT], pool.counters[NEXT_SERIAL] = count, state.next_serial
        pool.counters[CLOCK] = NO_CLOCK if state.clock_us is None else state.clock_us
        pool.grid.serials[:count] = state.serials
        cards = pool.cards[:count]
        cards["kind"], cards["born_us"] = state.is_potential, state.born_us
        cards["position"] = np.arange(count)

    def adopt(self, slots: Array, memberships: Array) -> None:
        """Take in points that were put back in the table, with their dumped memberships."""
        points = self._points()
        tickets = self._pool.cards["ticket"][memberships]
        points.tickets[slots] = np.where(memberships == NONE, NO_TICKET, tickets)
        online.readmit(self._pool, self._rules, points, np.array(slots, np.int32))

    def _rows(self, slots: Array) -> Array:
        return self._pool.rows_of(self._tickets[slots])

    def _label_rows(self, answer: DenStreamAnswer, shard: int) -> Array:
        """By row, its members' label. A last entry is for NONE."""
        labels = np.append(answer.label_of_part[shard], NO_LABEL)[self._part_of_row]
        rows = self._pool.used_rows
        left = rows[labels[rows] == NO_LABEL]
        means = self._pool.grid.centers.take(left, axis=0)
        labels[left] = label_outliers(answer, self._table.metric, self._density, means)
        return labels

    def _points(self) -> online.Points:
        self._tickets = grown(self._tickets, self._table.capacity)
        return online.Points(self._store.vectors, self._table.times_us, self._tickets)

    def _make_room(self) -> None:
        capacity, most = len(self._pool.rows), max_micro_clusters(self._table.metric)
        if capacity < most:
            self._pool = self._pool.with_room(min(2 * capacity, most))
        else:
            rows = self._pool.used_rows
            drop_all(self._pool, np.setdiff1d(rows, self._heaviest(rows, most * 3 // 4)))

    def _heaviest(self, rows: Array, count: int) -> Array:
        """At most `count` of the rows, in any order. Among equals the newer ones are taken."""
        if len(rows) <= count:
            return rows
        weights = self._pool.cards["weight"][rows]
        least = np.partition(weights, -count)[-count]
        heavier, equal = rows[weights > least], rows[weights == least]
        wanted = count - len(heavier)
        newest = np.argpartition(self._pool.grid.serials[equal], -wanted)[-wanted:]
        return np.concatenate([heavier, equal[newest]])

    def _oldest_first(self, rows: Array) -> Array:
        return rows[np.argsort(self._pool.grid.serials[rows])]

    def _numbered(self, rows: Array) -> Array:
        """By row, its index in `rows` or NONE. A last entry maps NONE to itself."""
        numbers = np.full(len(self._pool.rows) + 1, NONE, np.int32)
        numbers[rows] = np.arange(len(rows))
        return numbers
