"""Inserts and removals that a shard keeps until they are published on `NAME.assignments`."""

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
from worker.pipeline.store.indexes import NO_GROUP, rows_by_value
from worker.pipeline.store.ordering import Outcomes
from worker.pipeline.store.point_store import PointStore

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
