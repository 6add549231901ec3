"""With `append`, an insert adds its vertex to the trajectory that its id has.

A delete that is read late must remove the vertices that were sent before it, and no others. So the
source, the offset and the timestamp of each vertex's record are kept.
"""

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.metric import MAX_VERTICES
from algorithms.core.table import NO_SLOT, PointTable
from worker.pipeline.store.tombstones import NEVER

SOURCE, OFFSET, TIMESTAMP = range(3)
_NO_RECORDS = np.zeros((0, 3), np.int64)


class Trajectories:
    """The records of the vertices of one table's trajectories."""

    def __init__(self, table: PointTable) -> None:
        self._table = table
        self._records: dict[int, Array] = {}  # By slot, a row for each vertex.

    def count_vertices(self, ids: Ragged) -> int:
        """How many vertices the trajectories of these ids have now."""
        slots = np.unique(self._table.slots(ids))
        return len(self._table.store.read(slots[slots != NO_SLOT]).values)

    def join(self, slots: Array, extended: Array, records: Array) -> None:
        """Put the vertices of each extended slot before those of the slot that extends it.

        `records` has a row for each of `slots`. Past the limit, the oldest vertices go.
        """
        chains: dict[int, list[int]] = {}  # By a trajectory's newest slot, all of its slots.
        for row, (slot, old) in enumerate(zip(slots.tolist(), extended.tolist(), strict=True)):
            self._records[slot] = records[row : row + 1].copy()
            if old != NO_SLOT:
                chains[slot] = chains.pop(old, [old])
                chains[slot].append(slot)
        for slot, chain in chains.items():
            if self._table.live[slot]:
                joined = np.concatenate([self.records_of(each) for each in chain])
                self._records[slot] = joined[-MAX_VERTICES:]
                vertices = self._table.store.read(np.array(chain)).values[-MAX_VERTICES:]
                whole = Ragged(vertices, np.array([0, len(vertices)]))
                self._table.store.write(np.array([slot]), whole)

    def records_of(self, slot: int) -> Array:
        """A row for each vertex. Vertices that were not appended count as older than any delete."""
        if slot in self._records:
            return self._records[slot]
        vertices = len(self._table.store.read(np.array([slot])).values)
        return np.full((vertices, 3), NEVER)

    def drop_removed(self) -> None:
        """Let go of the slots that the table's last batch removed."""
        if self._records:
            journal = self._table.journal
            for slot in (~journal[journal < 0]).tolist():
                self._records.pop(slot, None)

    def dump(self, slots: Array) -> Ragged | None:
        """The records of these slots' vertices, or None if no vertex was appended."""
        if not self._records:
            return None
        parts = [self._records.get(slot, _NO_RECORDS) for slot in slots.tolist()]
        return Ragged.of_lengths(np.concatenate(parts), np.array(list(map(len, parts))))

    def load(self, slots: Array, records: Ragged) -> None:
        for row in np.flatnonzero(records.lengths).tolist():
            self._records[int(slots[row])] = records.row(row).copy()
