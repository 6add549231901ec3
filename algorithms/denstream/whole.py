"""DenStream with the whole stream in one shard, which answers for itself."""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array
from algorithms.denstream.density import Density
from algorithms.denstream.merge import DenStreamAnswer, DenStreamLabels, merge_denstream
from algorithms.denstream.roster import Roster, enrol
from algorithms.denstream.shard import DenStreamShard
from algorithms.denstream.summary import max_micro_clusters
from algorithms.labels import NO_LABEL
from algorithms.table import PointTable


class _Labelling(NamedTuple):
    of_row: Array
    rows_of_label: dict[int, Array]


class WholeStream(DenStreamShard):
    """It summarises in full and can list members. An answer is worked out when first needed."""

    def __init__(self, table: PointTable, density: Density) -> None:
        super().__init__(table, density, shards=1)
        self._max_summarized = max_micro_clusters(table.metric)
        self._roster = Roster.empty()
        self._memory = DenStreamLabels()
        self._answer: DenStreamAnswer | None = None
        self._labelling: _Labelling | None = None

    def apply(self, journal: Array) -> None:
        if len(journal):
            super().apply(journal)
            self._roster = self._roster.with_room(len(self._pool.rows), self._table.capacity)
            enrol(self._roster, self._pool, self._tickets, journal)
            self._answer = self._labelling = None

    def answer(self) -> DenStreamAnswer:
        if self._answer is None:
            self._answer = merge_denstream(
                [self.summarize()], self._table.metric, self._density, self._memory, self.work
            )
            self._memory = self._answer.memory
        return self._answer

    def label_of(self, slots: Array) -> Array:
        return self._labelled().of_row[self._rows(slots)]

    def members(self, label: int) -> Array:
        """The slots that have a label. Raises KeyError if no cluster has it."""
        rows = self._labelled().rows_of_label.get(label)
        if rows is None:
            raise KeyError("no cluster has this label")
        return self._roster.members(rows)

    def _labelled(self) -> _Labelling:
        if self._labelling is None:
            of_row = self._label_rows(self.answer(), shard=0)
            rows = np.flatnonzero(of_row != NO_LABEL)
            rows = rows[np.argsort(of_row[rows])]
            labels, starts = np.unique(of_row[rows], return_index=True)
            groups = zip(labels.tolist(), np.split(rows, starts)[1:], strict=True)
            self._labelling = _Labelling(of_row, dict(groups))
        return self._labelling
