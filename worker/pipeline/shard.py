"""The second step: a shard applies its blocks to its points and its models."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from algorithms.model import Work
from worker.events import OP_NAMES
from worker.metrics import Metrics
from worker.pipeline.assignments import AssignmentBatch
from worker.pipeline.blocks import NO_SUBJECT, Block, Edits
from worker.pipeline.config import DynamicConfig, StaticConfig
from worker.pipeline.costs import SHARED, charged
from worker.pipeline.progress import InputProgress
from worker.pipeline.receipts import PendingReplies, join_replies
from worker.pipeline.shard_groups import ShardGroups
from worker.pipeline.store.ordering import INSERTED, LOST, OUTCOMES, REPLACED, Outcomes
from worker.pipeline.store.point_store import REMOVALS_UNTIL_ARCHIVE, PointStore
from worker.pipeline.summary import ShardProgress

_MOST_PENDING_ASSIGNMENTS = 300_000


@dataclass
class ShardMetadata:
    """A shard's state besides its points, tombstones and models."""

    config: DynamicConfig
    version: int = 0  # Rises whenever the points, the clock or the models change.
    changed_at_ms: int | None = None  # The log time of the first change since the last rebuild.
    # Since tombstones were last archived. It is stored, so a replay archives at the same block.
    removals: int = 0
    input: InputProgress = field(default_factory=InputProgress)
    pending: PendingReplies | None = None
    assignments: list[AssignmentBatch] = field(default_factory=list)
    is_merger_assigning: bool = False  # After a reset, it first waits for more input.


class Shard:
    """While it is rebuilding, it must be neither changed, summarised nor dumped."""

    def __init__(
        self,
        static: StaticConfig,
        index: int,
        metadata: ShardMetadata,
        metrics: Metrics,
        has_models: bool = True,
    ) -> None:
        self.static, self.index = static, index
        self.metadata, self.has_models = metadata, has_models
        self.store = PointStore(static)
        self.store.set_window(metadata.config.window_us)
        self.groups = ShardGroups(static, metadata.config, self.store, metrics)
        # The groups that have yet to be summarised, each with the progress before its change.
        self.changed: dict[str, ShardProgress] = {}
        self.removals_read_ms: dict[int, int] = {}
        self._metrics = metrics
        self._rebuilding: Iterator[None] | None = None

    @property
    def config(self) -> DynamicConfig:
        return self.metadata.config

    @property
    def progress(self) -> ShardProgress:
        metadata = self.metadata
        return ShardProgress(dict(metadata.input.offsets), self.store.clock_us, metadata.version)

    @property
    def has_assignment_backlog(self) -> bool:
        rows = sum(batch.ids.size for batch in self.metadata.assignments)
        return self.metadata.is_merger_assigning and rows > _MOST_PENDING_ASSIGNMENTS

    @property
    def is_rebuilding(self) -> bool:
        return self._rebuilding is not None

    def apply(self, block: Block, log_time_ms: int = 0, is_replay: bool = False) -> bool:
        """Apply a block to the points, and then to the models.

        Returns whether it removed or dropped a point, whose bytes must then be erased.
        """
        store, metadata, before = self.store, self.metadata, self.progress
        if has_new_config := block.config.version > self.config.version:
            metadata.config = block.config
            store.set_window(block.config.window_us)
        with charged(self._metrics, SHARED, Work()) as cost:
            store.set_watermark(metadata.input.watermark_ms(block))
            edits = block.edits and self._unseen(block.edits)
            results, expired = store.apply(edits, block.config, block.clock_us)
            metadata.input.advance(block)
            cost.updates = len(store.table.journal)
        if cost.updates or store.clock_us != before.clock_us:
            metadata.version += 1
            if self.has_models:
                self._mark_changed(self.groups.update(results, metadata.version), before)
        self._update_pending(block, edits, results, log_time_ms)
        if not is_replay:
            self._count(edits, results, expired, block.sent_ms)

        # A periodic rebuild ends the influence of removed points, and of the order of updates.
        is_due = self._is_rebuild_due(block, log_time_ms, cost.updates > 0 or has_new_config)
        if is_due or has_new_config:
            metadata.version += 1
            self.begin_rebuild(drop_history=is_due)
            names = self.groups.sizes()
            self._mark_changed(
                names if has_new_config else filter(self.groups.is_large, names), before
            )
        inserted = int(np.count_nonzero(results.outcomes == INSERTED)) if results else 0
        removals = expired + len(block.edits or ()) - inserted
        metadata.removals += removals
        if metadata.removals >= REMOVALS_UNTIL_ARCHIVE:
            store.archive_tombstones()
            metadata.removals = 0
        return has_new_config or removals > 0

    def begin_rebuild(self, drop_history: bool = False) -> None:
        """Begin to build the models that are missing, or that have other parameters now."""
        if self.has_models:
            self._rebuilding = self.groups.build(self.config, drop_history, self.metadata.version)

    def rebuild_step(self) -> bool:
        """Do a bounded part of a rebuild. False once it is done."""
        if self._rebuilding and next(self._rebuilding, True):
            self._rebuilding = None
        return self.is_rebuilding

    def finish_rebuild(self) -> None:
        while self.rebuild_step():
            pass

    def _mark_changed(self, groups: Iterable[str], before: ShardProgress) -> None:
        for name in groups:
            self.changed.setdefault(name, before)

    def _unseen(self, edits: Edits) -> Edits:
        """Input is read again after its offsets expire or are wound back. It counts once."""
        seen = edits.are_below(self.metadata.input.offsets)
        return edits.take(np.flatnonzero(~seen)) if seen.any() else edits

    def _is_rebuild_due(self, block: Block, now_ms: int, has_changed: bool) -> bool:
        metadata, period_ms = self.metadata, block.config.rebuild_after_ms
        if period_ms and has_changed and metadata.changed_at_ms is None:
            metadata.changed_at_ms = now_ms
        if not period_ms or metadata.changed_at_ms is None:
            return False
        if is_due := now_ms >= metadata.changed_at_ms + period_ms:
            metadata.changed_at_ms = None
            self._metrics.rebuilds.inc()
        return is_due

    def _update_pending(
        self, block: Block, edits: Edits | None, results: Outcomes | None, log_time_ms: int
    ) -> None:
        """Queue receipts, rejects and assignments, and drop those that are published."""
        metadata, store = self.metadata, self.store
        if edits and results:
            replies = PendingReplies.of(edits, results, int(store.subjects.unowned[0]))
            metadata.pending = join_replies(metadata.pending, replies)
        if self.config.has_assignments and len(store.table.journal) and not block.is_reread:
            metadata.assignments.append(
                AssignmentBatch.of(store, results, metadata.version, log_time_ms)
            )
        if block.replied and (pending := metadata.pending):
            metadata.pending = pending.take(np.flatnonzero(~pending.are_below(block.replied)))
        if block.assigned is not None:
            metadata.is_merger_assigning = True
            metadata.assignments = [
                batch for batch in metadata.assignments if batch.version > block.assigned
            ]

    def _count(
        self, edits: Edits | None, results: Outcomes | None, expired: int, read_ms: int
    ) -> None:
        self._metrics.expired_points.inc(expired)
        if not (edits and results):
            return
        is_removal, outcomes = edits.is_removal, results.outcomes
        if is_removal.any():
            self.removals_read_ms.setdefault(self.metadata.version, read_ms)
        is_kept = (outcomes == REPLACED) & (edits.points.lengths == 0)
        self._metrics.kept_points.inc(int(is_kept.sum()))
        kinds = edits.ops * len(OUTCOMES) + outcomes
        if self.index > 0:
            # Every shard gets a subject's removal. The first counts it, and others only a loss.
            kinds = kinds[~is_removal | (edits.subjects == NO_SUBJECT) | (outcomes == LOST)]
        for kind, count in enumerate(np.bincount(kinds).tolist()):
            if count:
                op, outcome = divmod(kind, len(OUTCOMES))
                self._metrics.events.labels(OP_NAMES[op], OUTCOMES[outcome]).inc(count)


def new_shard(
    static: StaticConfig,
    dynamic: DynamicConfig,
    index: int,
    metrics: Metrics,
    has_models: bool = True,
) -> Shard:
    shard = Shard(static, index, ShardMetadata(dynamic), metrics, has_models)
    shard.begin_rebuild()
    shard.finish_rebuild()
    return shard
