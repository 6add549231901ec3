"""A shard's live points, with all that it takes to order edits against them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from algorithms.core.arrays import Array, Ragged, grown
from algorithms.core.table import NO_SLOT, PointTable
from worker.events import INSERT
from worker.pipeline.blocks import Edits
from worker.pipeline.config import NO_WINDOW, DynamicConfig, StaticConfig
from worker.pipeline.route import id_hashes
from worker.pipeline.store.archive import TombstoneArchive
from worker.pipeline.store.capacity import MemoryUsage
from worker.pipeline.store.groups import NO_NUMBER, GroupIndex
from worker.pipeline.store.heap import Heap, push_all
from worker.pipeline.store.ordering import (
    EditBatch,
    Limits,
    Outcomes,
    StoreArrays,
    apply_edits,
    expire,
)
from worker.pipeline.store.subjects import SubjectIndex, add_subjects
from worker.pipeline.store.tombstones import NEVER, Tombstones, add_deletes, forget_rows, is_crowded
from worker.pipeline.store.trajectories import join_trajectories, stored_vertices

# The tables of tombstones, which remember removals.
BY_RANK = "rank"  # Deleted ids, hashed with the seed.
BY_SECRET = "secret"  # Subjects and forgotten ids, hashed with the secret.
ARCHIVED = "archived"  # Older deleted ids.
REMOVALS_UNTIL_ARCHIVE = 50_000
_NO_TEXTS = Ragged.of_texts([])


@dataclass(frozen=True)
class StoredPoints:
    ids: Ragged
    geometry: list[Array]
    times_us: Array
    subjects: Array
    groups: Ragged
    # Of each point's input record. The offset is -1 where it is not known.
    sources: Array
    offsets: Array
    timestamps_ms: Array


class PointStore:
    """Each call of `apply` or `load_points` is one batch of `table`, and leaves its journal."""

    def __init__(self, config: StaticConfig) -> None:
        self._config = config
        self.table = PointTable(config.metric, config.seed)
        self.subjects = SubjectIndex.empty()
        self.groups = GroupIndex(config.secret)
        self.usage = MemoryUsage(self.table, self.groups)
        self.sources, self.offsets, self._timestamps_ms = (np.zeros(0, np.int64) for _ in range(3))
        self.watermark_ms = NEVER
        self._window_us = NO_WINDOW
        self._clock_us, self._expired = np.array([NEVER]), np.array([0])
        self._heap_slots, self._heap_indices = np.zeros(0, np.int32), np.zeros(0, np.int32)
        self._tombstones = {BY_RANK: Tombstones.empty(), BY_SECRET: Tombstones.empty()}
        self._archive = TombstoneArchive()

    @property
    def clock_us(self) -> int | None:
        return None if self._clock_us[0] == NEVER else int(self._clock_us[0])

    @property
    def tombstone_count(self) -> int:
        return sum(int(each.used[0]) for each in self._tombstones.values()) + len(self._archive)

    def set_window(self, window_us: int) -> None:
        had_heap, self._window_us = self._window_us != NO_WINDOW, window_us
        if window_us != NO_WINDOW and not had_heap:
            self._follow_capacity()
            push_all(self._heap(), 0, self.table.live_slots().astype(np.int32))

    def set_watermark(self, watermark_ms: int) -> None:
        if watermark_ms < self.watermark_ms:
            # A new input has appeared. What has expired must stay so, as it would after a restore.
            self.purge_tombstones()
        self.watermark_ms = watermark_ms
        self._archive.drop_expired(watermark_ms)

    def advance_clock(self, clock_us: int | None) -> None:
        if clock_us is not None:
            self._clock_us[0] = max(self._clock_us[0], clock_us)

    def apply(
        self, edits: Edits | None, config: DynamicConfig, clock_us: int | None
    ) -> tuple[Outcomes | None, int]:
        """Carry out the edits, advance the clock, and count the points that left the window."""
        limits = self._limits(replace(config, max_points=self.usage.most_points(config, edits)))
        results = self._apply_edits(edits, limits) if edits else None
        if results is None:
            self.table.begin(_NO_TEXTS, additions=0, vertices=0)
            self.groups.begin(_NO_TEXTS)
        self.advance_clock(clock_us)
        while self._window_us != NO_WINDOW and not expire(self._arrays(), limits):
            self._grow_tombstones()
        self.groups.end(self.table.journal)
        self.usage.follow(self.table.journal)
        expired, self._expired[0] = int(self._expired[0]), 0
        return results, expired

    def archive_tombstones(self) -> None:
        table = self._tombstones[BY_RANK]
        self._archive.add(table.unexpired(self.watermark_ms), self.watermark_ms)
        self._tombstones[BY_RANK] = Tombstones.empty(REMOVALS_UNTIL_ARCHIVE)

    def purge_tombstones(self) -> None:
        self._archive.purge(self.watermark_ms)
        for kind, tombstones in self._tombstones.items():
            self._tombstones[kind] = tombstones.purged(self.watermark_ms)

    def add_forgets(self, hashes: Array) -> None:
        self.load_tombstones(BY_SECRET, forget_rows(hashes))

    def dump_tombstones(self, most_rows: int) -> Iterator[tuple[str, Array]]:
        for kind, tombstones in self._tombstones.items():
            for start in range(0, len(tombstones.rows), most_rows):
                yield kind, tombstones.unexpired(self.watermark_ms, slice(start, start + most_rows))
        yield from ((ARCHIVED, rows) for rows in self._archive.dump(self.watermark_ms, most_rows))

    def load_tombstones(self, kind: str, rows: Array) -> None:
        if kind == ARCHIVED:
            self._archive.add(rows, self.watermark_ms)
        else:
            self._tombstones[kind] = self._tombstones[kind].with_rows(rows)

    def dump_points(self, slots: Array) -> StoredPoints:
        return StoredPoints(
            ids=self.table.ids(slots),
            geometry=self.table.store.dump(slots),
            times_us=self.table.times_us[slots],
            subjects=self.subjects.hashes[slots],
            groups=self.groups.names(slots),
            sources=self.sources[slots],
            offsets=self.offsets[slots],
            timestamps_ms=self._timestamps_ms[slots],
        )

    def load_points(self, points: StoredPoints) -> Array:
        """Put stored points back, and return their slots."""
        slots = self.table.claim(points.ids, len(points.geometry[0]))
        self._follow_capacity()
        self.table.store.load(slots, points.geometry)
        self.table.times_us[slots] = points.times_us
        self.sources[slots], self.offsets[slots] = points.sources, points.offsets
        self._timestamps_ms[slots] = points.timestamps_ms
        self.groups.assign(slots, self.groups.begin(points.groups, limit=math.inf))
        self.groups.end(slots)
        self.usage.follow(slots)
        add_subjects(self.subjects, slots, points.subjects)
        if self._window_us != NO_WINDOW:
            push_all(self._heap(), len(self.table) - len(slots), slots)
        return slots

    def _apply_edits(self, edits: Edits, limits: Limits) -> Outcomes:
        additions = int(np.count_nonzero(edits.ops == INSERT))
        vertices = len(edits.points.values)
        if limits.appends:
            vertices = 2 * vertices + stored_vertices(self.table, edits.ids)
        hashed = self.table.begin(edits.ids, additions, vertices)
        groups, is_insert = self.groups.begin(edits.groups), ~edits.is_removal
        self._follow_capacity()
        self._recall_tombstones(hashed.ranks[is_insert], edits.timestamps_ms[is_insert])
        batch = EditBatch(
            hashed=hashed,
            id_hashes=id_hashes(self._config, edits.ids),
            ops=edits.ops,
            subjects=edits.subjects,
            is_over_group_limit=groups == NO_NUMBER,
            vertex_counts=edits.points.lengths,
            times_us=edits.times_us,
            sources=edits.sources,
            offsets=edits.offsets,
            timestamps_ms=edits.timestamps_ms,
        )
        slots, replaced = np.full((2, len(edits)), NO_SLOT, np.int32)
        outcomes = np.zeros(len(edits), np.uint8)
        clocks_us = np.zeros(len(edits), np.int64)
        results = Outcomes(outcomes, slots, replaced, np.zeros_like(slots), clocks_us)
        done = 0
        while (done := apply_edits(self._arrays(), limits, batch, results, done)) < len(edits):
            self._grow_tombstones()
        self._write_points(edits.points, results)
        accepted = np.flatnonzero(slots != NO_SLOT)
        self.groups.assign(slots[accepted], groups[accepted])
        if limits.appends:
            rows = accepted[batch.vertex_counts[accepted] > 0]
            join_trajectories(self.table, self.subjects.hashes, slots[rows], replaced[rows])
        return results

    def _recall_tombstones(self, ranks: Array, timestamps_ms: Array) -> None:
        """Put the archived tombstones that these inserts may meet back in the table."""
        rows = self._archive.find(ranks.view(np.int64), timestamps_ms, self.watermark_ms)
        table = self._tombstones[BY_RANK] = self._tombstones[BY_RANK].with_room(len(rows))
        add_deletes(table, rows, self.watermark_ms)

    def _write_points(self, points: Ragged, results: Outcomes) -> None:
        is_accepted, lengths = results.slots != NO_SLOT, points.lengths
        rows = np.flatnonzero(is_accepted & (lengths > 0))
        is_all = len(rows) == np.count_nonzero(lengths)
        accepted = Ragged.of_lengths(points.values, lengths[rows]) if is_all else points.take(rows)
        self.table.store.write(results.slots[rows], accepted)
        for row in np.flatnonzero(is_accepted & (lengths == 0)):
            self.table.store.share(results.slots[row], results.replaced[row])

    def _heap(self) -> Heap:
        return Heap(self._heap_slots, self._heap_indices, self.table.times_us)

    def _arrays(self) -> StoreArrays:
        return StoreArrays(
            table=self.table.index,
            timestamps_ms=self._timestamps_ms,
            sources=self.sources,
            offsets=self.offsets,
            subjects=self.subjects,
            heap=self._heap(),
            by_rank=self._tombstones[BY_RANK],
            by_secret=self._tombstones[BY_SECRET],
            clock_us=self._clock_us,
            expired=self._expired,
        )

    def _limits(self, config: DynamicConfig) -> Limits:
        own = config.clock_skew_ms, config.delete_memory_ms, config.max_points, config.appends
        return Limits(*own, self._window_us, self.watermark_ms)

    def _grow_tombstones(self) -> None:
        for kind, tombstones in self._tombstones.items():
            if is_crowded(tombstones):
                self._tombstones[kind] = tombstones.purged(self.watermark_ms)

    def _follow_capacity(self) -> None:
        capacity = self.table.capacity
        if capacity > len(self.sources):
            self.sources = grown(self.sources, capacity)
            self.offsets = grown(self.offsets, capacity)
            self._timestamps_ms = grown(self._timestamps_ms, capacity)
            self.subjects = self.subjects.grown(self.table.live)
            self.groups.grow(capacity)
        if self._window_us != NO_WINDOW:
            self._heap_slots = grown(self._heap_slots, capacity)
            self._heap_indices = grown(self._heap_indices, capacity)
