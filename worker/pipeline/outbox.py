"""A shard's outbox: what it keeps until the merger has published it.

Replies are the receipts of removals and the rejects of inserts. Assignments are the inserts and
removals that go to `NAME.assignments`. Both are part of the shard's state and travel in its
summaries. They are dropped when a block from the merger says that they are published, so no crash
loses one.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.hashing import keyed_hashes, rank_key
from algorithms.core.table import NO_SLOT
from worker.pipeline.blocks import NO_SUBJECT, Columns, Edits
from worker.pipeline.store.indexes import MAX_GROUPS, NO_GROUP, rows_by_value
from worker.pipeline.store.ordering import OVER_GROUP_LIMIT, OVER_LIMIT, Outcomes
from worker.pipeline.store.point_store import PointStore

REJECT_CAUSES = {
    OVER_LIMIT: "the shard already holds max-points live points",
    OVER_GROUP_LIMIT: f"the shard already holds {MAX_GROUPS} groups",
}
_BY_ID = -1


class Receipt(NamedTuple):
    request: str
    removed: int
    unowned: int | None  # For a removal by subject: the live points that have no subject.
    removal: str


def removal_name(source: int, offset: int) -> str:
    """Names a removal's input record, since several removals may have the same request."""
    return f"{source:x}-{offset}"


class RefusedInsert(NamedTuple):
    source: int
    offset: int
    cause: str


@dataclass(frozen=True)
class PendingReplies(Columns):
    """A shard repeats these in every summary until they are published, so no crash loses one."""

    outcomes: Array
    removed: Array
    unowned: Array
    requests: Ragged

    @classmethod
    def of(cls, edits: Edits, results: Outcomes, unowned: int) -> "PendingReplies | None":
        is_refused = np.isin(results.outcomes, list(REJECT_CAUSES), kind="table")
        rows = np.flatnonzero(is_refused | ((edits.requests.lengths > 0) & edits.is_removal))
        if not len(rows):
            return None
        return cls(
            sources=edits.sources[rows],
            offsets=edits.offsets[rows],
            outcomes=results.outcomes[rows],
            removed=results.removed[rows],
            unowned=np.where(edits.subjects[rows] == NO_SUBJECT, _BY_ID, unowned),
            requests=edits.requests.take(rows),
        )

    def between(self, published: dict[int, int], offsets: dict[int, int]) -> "PendingReplies":
        """Those that the offsets have just passed, so that each is published exactly once."""
        return self.take(np.flatnonzero(self.are_below(offsets) & ~self.are_below(published)))

    def ends_of_first_refused(self, most: int) -> dict[int, int]:
        """For each source that has more than its share of `most` refused inserts, the offset of
        the first one past that share."""
        is_refused = np.isin(self.outcomes, list(REJECT_CAUSES), kind="table")
        sources = np.unique(self.sources[is_refused]).tolist()
        ends = {}
        for source in sources:
            offsets = np.sort(self.offsets[is_refused & (self.sources == source)])
            if len(offsets) > (share := max(1, most // len(sources))):
                ends[source] = int(offsets[share])
        return ends

    def receipts(self) -> list[Receipt]:
        """One for each removal, however many shards it reached."""
        removed: Counter[tuple[int, int, str]] = Counter()
        unowned: Counter[tuple[int, int, str]] = Counter()
        for row, request in enumerate(self.requests.texts()):
            if request and self.outcomes[row] not in REJECT_CAUSES:
                removal = self.sources[row], self.offsets[row], request
                removed[removal] += int(self.removed[row])
                if self.unowned[row] != _BY_ID:
                    unowned[removal] += int(self.unowned[row])
        return [
            Receipt(key[2], removed[key], unowned.get(key), removal_name(*key[:2]))
            for key in sorted(removed)
        ]

    def refused(self) -> list[RefusedInsert]:
        rows = zip(
            self.sources.tolist(), self.offsets.tolist(), self.outcomes.tolist(), strict=True
        )
        return sorted(
            RefusedInsert(source, offset, REJECT_CAUSES[outcome])
            for source, offset, outcome in rows
            if outcome in REJECT_CAUSES
        )


def join_replies(*parts: PendingReplies | None) -> PendingReplies | None:
    present = list(filter(None, parts))
    return PendingReplies.joined(present) if present else None


# Takes a group and points. Gives the sequence of the group's snapshot, and labels by model.
Labeller = Callable[[str, Ragged], tuple[int, dict[str, Array]]]


class AssignmentRecords(NamedTuple):
    keys: list[bytes]
    values: list[bytes | None]  # None for a removal.


@dataclass(frozen=True)
class AssignmentBatch:
    """The changes of one block, in order."""

    epoch: int  # Of the shard, after the block.
    log_time_ms: int
    ids: Ragged
    is_insert: Array
    groups: Ragged  # These two have a row for each insert.
    points: Ragged

    @classmethod
    def of(
        cls, store: PointStore, results: Outcomes | None, epoch: int, log_time_ms: int
    ) -> "AssignmentBatch":
        """From the store's last batch. A replacement counts as an insert alone."""
        journal = store.table.journal
        if results:
            journal = journal[~np.isin(~journal, results.replaced[results.replaced != NO_SLOT])]
        is_insert = journal >= 0
        ids = store.table.ids(np.where(is_insert, journal, ~journal))
        slots = journal[is_insert]
        inserted = store.groups.names(slots), store.table.store.read(slots)
        return cls(epoch, log_time_ms, ids, is_insert, *inserted)

    def take(self, rows: Array, epoch: int) -> "AssignmentBatch":
        inserts = (np.cumsum(self.is_insert) - 1)[rows[self.is_insert[rows]]]
        columns = self.is_insert[rows], self.groups.take(inserts), self.points.take(inserts)
        return AssignmentBatch(epoch, self.log_time_ms, self.ids.take(rows), *columns)


def assignment_records(
    batches: Sequence[AssignmentBatch], has_groups: bool, label: Labeller
) -> AssignmentRecords:
    """In the batches' order. Each group's inserts are labelled together."""
    ids = np.array(Ragged.joined([each.ids for each in batches]).texts(), object)
    groups = Ragged.joined([each.groups for each in batches])
    points = Ragged.joined([each.points for each in batches])
    insert_rows = np.flatnonzero(np.concatenate([each.is_insert for each in batches]))
    values = np.full(len(ids), None, object)
    encode = msgspec.json.Encoder().encode
    hashes = keyed_hashes(groups, rank_key(0)) * np.uint64(has_groups)
    for _, inserts in rows_by_value(hashes):
        group = groups.row(inserts[0]).tobytes().decode() if has_groups else NO_GROUP
        sequence, labels = label(group, points.take(inserts))
        rows = insert_rows[inserts]
        columns = (column.tolist() for column in labels.values())
        records = map(_record_type(*labels), ids[rows], repeat(group), repeat(sequence), *columns)
        values[rows] = np.fromiter(map(encode, records), object, len(rows))
    return AssignmentRecords(list(map(str.encode, ids)), values.tolist())


@cache
def _record_type(*models: str) -> type[msgspec.Struct]:
    return msgspec.defstruct("Assignment", ["id", "group", "sequence", *models], gc=False)
