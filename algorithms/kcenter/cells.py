"""Divisions of a shard's points into cells, and the log of changes that they catch up on.

A Level picks its own centres, and VoronoiCells is given them. Both run the kernels of `repair.py`.
An update only adds to the SlotLog, so cells cost nothing until an answer needs them.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from algorithms.core.arrays import Array, grown, lazy_zeros
from algorithms.core.compiled import unchecked
from algorithms.core.table import PointTable, VectorStore
from algorithms.kcenter import repair
from algorithms.kcenter.merge import KCenterSummary, replaced
from algorithms.kcenter.repair import (
    BOX_WIDTH,
    CELL,
    CHUNK,
    LAST_RANK,
    NODE_BITS,
    STATE,
    CellArrays,
    ShardPoints,
    compact,
    pool_length,
)
from algorithms.kcenter.space import space_of
from algorithms.model import Work

_BUCKETS_PER_CELL = 32
_MAX_RANK_GROWTH = 4
_THRESHOLD_LEEWAY = 1.5
_MIN_LOG_LENGTH = 1024
_NO_NEW_CELLS = np.zeros(0, np.uint16), np.zeros(0)
_follow = unchecked(repair.follow_with_same_centers)


class SlotLog:
    """The slots that have lately changed, so that levels can be updated lazily.

    A position counts all changes ever made. The log keeps no more changes than there are live
    points. A level that is further behind is rebuilt, which is cheaper.
    """

    def __init__(self, table: PointTable) -> None:
        self.table = table
        self.end = 0
        self._start = 0  # The position of `_slots[0]`.
        self._needed = 0  # The first position that is kept.
        self._slots = np.empty(0, np.uint32)
        self._queue = np.empty(1, np.uint32)
        self._points: ShardPoints | None = None

    @property
    def points(self) -> ShardPoints:
        if self._points is None:
            table = self.table
            if len(self._queue) < (longest := table.capacity + CHUNK):
                self._queue = lazy_zeros((1 << longest.bit_length(),), self._queue.dtype)
            self._points = ShardPoints(
                space_of(table.store), table.ranks, self._live(), self._queue
            )
        return self._points

    def record(self, journal: Array) -> None:
        table = self.table
        points = self._points
        # The arrays of vectors last until the table grows.
        if points and (
            points.space.paths
            or points.live is not table.live
            or points.space.values is not cast(VectorStore, table.store).vectors
        ):
            self._points = None
        end = self.end + len(journal)
        if end - self._needed > _MIN_LOG_LENGTH:
            self.trim_before(end - max(len(table), _MIN_LOG_LENGTH))
        if self._needed > self.end:
            self._start = end
            self._needed = end
            self.end = end
            return
        if end - self._start > len(self._slots):
            kept = self.since(self._needed)
            self._slots = np.empty(2 * (end - self._needed) + _MIN_LOG_LENGTH, np.uint32)
            self._slots[: len(kept)] = kept
            self._start = self._needed
        if len(journal) == 1:
            self._slots[self.end - self._start] = max(entry := journal.item(), ~entry)
        else:
            self._slots[self.end - self._start : end - self._start] = np.maximum(journal, ~journal)
        self.end = end

    def trim_before(self, position: int) -> None:
        self._needed = max(self._needed, position)

    def holds(self, position: int) -> bool:
        return position >= self._needed

    def since(self, position: int) -> Array:
        return self._slots[position - self._start : self.end - self._start]

    def _live(self) -> Array:
        return self.table.live


class InlierLog(SlotLog):
    """A SlotLog of the table without its outliers. Call `exclude` before a level catches up."""

    def __init__(self, table: PointTable) -> None:
        super().__init__(table)
        self._is_inlier = np.zeros(0, np.bool_)
        self._excluded = np.zeros(0, np.int64)

    def record(self, journal: Array) -> None:
        super().record(journal)
        slots = np.maximum(journal, ~journal)
        self._is_inlier = grown(self._is_inlier, self.table.capacity)
        self._is_inlier[slots] = self.table.live[slots]

    def exclude(self, slots: Array) -> None:
        """Hide these slots in place of those hidden before."""
        self.record(np.setxor1d(self._excluded, slots))
        self._is_inlier[slots] = False
        self._excluded = slots

    def _live(self) -> Array:
        return self._is_inlier


class Cells:
    """A division into at most `limit` cells, each with members within `threshold` of its centre."""

    def __init__(self, threshold: float, limit: int, work: Work) -> None:
        self.threshold = threshold
        self.limit = limit
        self._work = work
        self._assigned_revision = 0
        cells = np.zeros(limit + 1, CELL)
        cells["tail"] = np.arange(1, limit + 2)
        self._arrays = CellArrays(
            state=np.zeros(1, STATE),
            cells=cells,
            owners=np.zeros(0, np.uint16),
            pool=np.zeros(0, np.uint32),
            bands=np.zeros(0, np.uint8),
            buckets=np.zeros(1 << (limit * _BUCKETS_PER_CELL).bit_length(), np.uint32),
            links=np.zeros(len(cells) << NODE_BITS, np.uint32),
        )
        state = self._state
        state["threshold"] = threshold
        state["boxes_per_unit"] = 1 / (threshold * BOX_WIDTH) if threshold else 0
        state["first_closed"] = 1
        state["pool_used"] = CHUNK

    @property
    def _state(self) -> Any:
        """A new view of the state. A kept one would no longer follow its array after a copy."""
        return self._arrays.state[0]

    def __len__(self) -> int:
        return int(self._state["open_cells"])

    @property
    def revision(self) -> int:
        """A counter that changes whenever the centres do."""
        return int(self._state["revision"])

    def numbers(self) -> Array:
        """The cells, in the order of their centres' ranks."""
        cells = self._arrays.cells
        numbers = np.flatnonzero(cells["is_open"])
        return numbers[np.argsort(cells["rank"][numbers])]

    def centers(self, numbers: Array) -> Array:
        return self._arrays.cells["slot"][numbers].astype(np.int64)

    def sizes(self, numbers: Array) -> Array:
        return self._arrays.cells["size"][numbers]

    def radii(self, numbers: Array) -> Array:
        return np.sqrt(self._arrays.cells["square"][numbers])

    def owners(self, slots: Array) -> Array:
        return self._arrays.owners[slots]

    def members(self, points: ShardPoints, number: int) -> Array:
        """The slots in a cell. Its list is compacted on the way, which changes no result."""
        compact(self._arrays, points, number)
        return points.queue[: self._arrays.cells["size"][number]].astype(np.int64)

    def assign_to_nearest(self, points: ShardPoints) -> None:
        """Give each point to its nearest centre. Until then it may be with any that covers it."""
        new_cells, xs = _NO_NEW_CELLS
        if self._assigned_revision != (revision := self.revision):
            cells = self._arrays.cells
            self._assigned_revision = revision
            new_cells = np.flatnonzero(cells["is_new"]).astype(np.uint16)
            new_cells = new_cells[np.argsort(cells["x"][new_cells])]
            xs = cells["x"][new_cells]
        repair.assign_to_nearest(self._arrays, points, new_cells, xs, np.empty_like(new_cells))
        self._count_work()

    def _fitted(self, points: ShardPoints) -> CellArrays:
        """The arrays, with room for all slots."""
        arrays = self._arrays
        slots = len(points.live)
        if len(arrays.owners) < slots:
            # Most of the pool is never written, and takes no memory unless it is copied.
            used = self._state["pool_used"]
            length = pool_length(slots, len(arrays.cells))
            self._arrays = arrays._replace(
                owners=grown(arrays.owners, slots),
                pool=grown(arrays.pool[:used], length),
                bands=grown(arrays.bands[:used], length),
            )
        return self._arrays

    def _count_work(self) -> None:
        state = self._state
        self._work.distance_evaluations += int(state["distance_evaluations"])
        self._work.reclusterings += int(state["reclusterings"])
        state["distance_evaluations"] = 0
        state["reclusterings"] = 0


class Level(Cells):
    """The clustering for one guess β, with a threshold of 2β.

    Points are visited in order of rank, and each that no centre covers becomes a centre. The level
    has failed if that makes more than `capacity` centres. The first `capacity + 1` prove the
    failure, so a failed level ignores all points past a rank just above theirs, and with them most
    updates.
    """

    def __init__(self, threshold: float, capacity: int, work: Work) -> None:
        super().__init__(threshold, capacity + capacity // 8 + 4, work)
        self.capacity = capacity
        self._state["is_ranked"] = True

    @property
    def has_failed(self) -> bool:
        return len(self) > self.capacity

    def first_centers(self) -> Array:
        """The slots of all centres, or of those that prove the level's failure."""
        return self.centers(self.numbers()[: self.capacity + 1])

    def catch_up(self, table: PointTable, points: ShardPoints, changed: Array) -> None:
        """Repair the level after changes, and take in later ranks until it fails or has all."""
        repair.remove_changed(self._fitted(points), points, changed)
        repair.assign_queued(self._arrays, points)
        while not self.has_failed and (max_rank := int(self._state["max_rank"])) < LAST_RANK:
            # Early ranks go first, so that few centres are made only to be displaced.
            first_max_rank = LAST_RANK // max(len(table), 1) * (self.capacity + 1)
            self._state["max_rank"] = min(
                max(max_rank, first_max_rank) * _MAX_RANK_GROWTH, LAST_RANK
            )
            repair.enqueue_unassigned(self._arrays, points, table.extent)
            repair.assign_queued(self._arrays, points)
        self._count_work()


class VoronoiCells(Cells):
    """The cells of given centres. Each point is with the nearest, and within `threshold`."""

    @classmethod
    def around(cls, threshold: float, limit: int, work: Work) -> "VoronoiCells":
        """Use a larger threshold, so the cells can be reused when the needed one changes."""
        return cls(threshold * _THRESHOLD_LEEWAY, limit, work)

    def can_serve(self, threshold: float) -> bool:
        return threshold <= self.threshold <= threshold * _THRESHOLD_LEEWAY**2

    def follow(
        self,
        points: ShardPoints,
        changed: Array,
        levels: tuple[Array, Array, Array],
        last: "ShardPartition",
    ) -> "ShardPartition | None":
        """`last` after these changes, or None if the `levels` may not keep their centres."""
        space = points.space
        has_followed, has_same_radii, evaluations = _follow(
            (space.values.dtype, space.paths is None),
            self._fitted(points),
            points,
            changed,
            *levels,
            last.numbers,
            last.summary.radii,
        )
        self._work.distance_evaluations += evaluations
        if not has_followed:
            return None
        return last if has_same_radii else last.with_fields(radii=self.radii(last.numbers))

    def catch_up(
        self, table: PointTable, points: ShardPoints, changed: Array, centers: Array
    ) -> None:
        """Catch up on changes, and move to these centres."""
        repair.remove_changed(self._fitted(points), points, changed)
        numbers = self.numbers()
        present = self.centers(numbers)
        for number in numbers[~np.isin(present, centers)].tolist():
            repair.close_cell(self._arrays, points, number)
        for slot in centers[~np.isin(centers, present)].tolist():
            repair.open_cell(self._arrays, points, slot)
        if self._state["max_rank"] != LAST_RANK:
            self._state["max_rank"] = LAST_RANK
            repair.enqueue_unassigned(self._arrays, points, table.extent)
            # No point was placed before these centres were there.
            self._arrays.cells["is_new"] = False
        repair.assign_queued(self._arrays, points)


class ShardPartition(NamedTuple):
    """A summary, together with the cells that it describes.

    Its centres are valid until the cells' revision changes.
    """

    cells: Cells
    revision: int
    numbers: Array  # The cell of each part.
    part_of_cell: Array  # -1 for a cell that is left out.
    summary: KCenterSummary

    @classmethod
    def of(cls, table: PointTable, cells: Cells, numbers: Array | None = None) -> "ShardPartition":
        """Describe the cells `numbers`, or all of them."""
        numbers = cells.numbers() if numbers is None else numbers
        slots = cells.centers(numbers)
        summary = KCenterSummary.of(table, slots, cells.sizes(numbers), cells.radii(numbers))
        part_of_cell = np.full(cells.limit + 1, -1)
        part_of_cell[numbers] = np.arange(len(numbers))
        return cls(cells, cells.revision, numbers, part_of_cell, summary)

    def with_fields(self, **fields: Any) -> "ShardPartition":
        return self._replace(summary=replaced(self.summary, **fields))

    def current_summary(self) -> KCenterSummary:
        """The summary with the cells' present sizes. It shares all its other fields."""
        return replaced(self.summary, sizes=self.cells.sizes(self.numbers))

    def parts(self, slots: Array) -> Array:
        return self.part_of_cell[self.cells.owners(slots)]
