"""Receipts and rejects that a shard keeps until the merger has published them."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array, Ragged
from worker.pipeline.blocks import NO_SUBJECT, Columns, Edits
from worker.pipeline.store.indexes import MAX_GROUPS
from worker.pipeline.store.ordering import OVER_GROUP_LIMIT, OVER_LIMIT, Outcomes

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
