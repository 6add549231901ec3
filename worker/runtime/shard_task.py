"""The shard step on Kafka: restore one shard, follow its log, and write summaries and checkpoints.

A shard's state depends only on committed blocks. So a failed transaction or a rebalance never
spoils it: at worst, what it wrote is written again.
"""

import math
from dataclasses import replace
from itertools import count

from worker import logs
from worker.erasure.trimming import Checkpointer, KeyedLog, report_unerased
from worker.kafka.admin import Watermarks
from worker.kafka.background import Steps, in_background, is_finished
from worker.kafka.names import Partition
from worker.kafka.reader import Cursor, LogReader, OffsetOutOfRangeError
from worker.kafka.transactions import Transaction, Written
from worker.pipeline.outbox import AssignmentBatch
from worker.pipeline.summary import Summarizer
from worker.runtime.context import Context
from worker.storage.codec import pack
from worker.storage.shards import ShardRestorer, ShardState

_SLICE_S = 0.06  # How long one turn may summarise. The merger must be able to solve as many groups.
_FIRST_GROUP_BYTES = 10_000  # What a group is taken to add to a summary, until one has.
_ASSIGNMENT_BYTES_BESIDES_ID_AND_POINT = 30


class ShardTask:
    """A restore has a reader of its own, so that its records do not delay the shards in service."""

    _restoring: Steps[None] | None
    _cursor: Cursor | None
    _checkpointer: Checkpointer
    _summarizer: Summarizer | None
    _summaries: KeyedLog[str | int]
    _summarized_at: float
    _is_summary_due: bool
    _unsent: list[AssignmentBatch]  # They did not fit the last summary.
    _committed: int
    committed_at: float

    def __init__(
        self,
        context: Context,
        reader: LogReader,
        restore_reader: LogReader,
        index: int,
        state: ShardState | None = None,
    ) -> None:
        self._context = context
        self._index = index
        self._clock = context.clock
        self._reader = reader
        self._restore_reader = restore_reader
        deployment = context.deployment
        names = context.names
        self._restorer = ShardRestorer(
            names, deployment.state, deployment.inherited_forgets, context.metrics
        )
        self._routed, self._checkpoints = self._restorer.partitions(index)
        summaries = Partition(names.summaries, index)
        self._summaries = KeyedLog(summaries, context.trimmer)
        self._group_bytes = _FIRST_GROUP_BYTES
        self._begin(state)

    @property
    def is_restoring(self) -> bool:
        return self._restoring is not None

    @property
    def is_busy(self) -> bool:
        """Whether it has work that waits for no record."""
        return self._is_frozen or self.is_summarizing

    @property
    def is_summarizing(self) -> bool:
        return self._is_summary_due or self._is_mid_round

    @property
    def _is_mid_round(self) -> bool:
        return bool(self._unsent or (self._summarizer and self._summarizer.is_mid_round))

    @property
    def _is_frozen(self) -> bool:
        return self._checkpointer.is_writing or bool(self.state and self.state.shard.is_rebuilding)

    def read(self) -> None:
        """Work through what has arrived, or do a step of a restore or a rebuild."""
        try:
            if self._restoring:
                if is_finished(self._restoring):
                    self._restoring = None
            elif self.state and self._is_frozen:
                self.state.shard.rebuild_step()
                self._pause()
            else:
                self._follow()
        except OffsetOutOfRangeError:
            self._begin(None)  # A newer owner has trimmed the log.

    def write(self, transaction: Transaction, is_summary_time: bool) -> None:
        """Add what is due, or keep it for the next turn if other shards have used up the budget."""
        if (state := self.state) is None:
            return
        self._report(state)
        if self._restoring or state.shard.is_rebuilding:
            return
        self._is_summary_due |= is_summary_time
        if transaction.bytes >= self._context.budget.bytes:
            return
        records_before = len(transaction.records)
        now_s = self._clock.monotonic()
        if self.is_summarizing:
            self._write_summary(state, transaction)
        self._is_summary_due = False
        self._checkpointer.write(state, transaction)
        is_commit_due = state.offset != self._committed and now_s - self.committed_at >= 1
        if len(transaction.records) > records_before or is_commit_due:
            # With the offset in it, the transaction fails if the shard is no longer ours.
            # While many assignments are unpublished, the old offset stays. That lag pauses intake.
            is_held = state.shard.has_assignment_backlog and self._committed >= 0
            self._committed = self._committed if is_held else state.offset
            transaction.offsets[self._routed] = self._committed
            self.committed_at = now_s

    def on_abort(self) -> None:
        self._checkpointer.on_abort()
        self._summarizer = None
        self._committed = -1
        self._unsent = []

    def close(self) -> None:
        self._reader.drop(self._routed)
        self._restore_reader.drop(self._routed)
        self._restore_reader.drop(self._checkpoints)
        self._context.metrics.drop_shard(self._index)

    def _begin(self, state: ShardState | None) -> None:
        self.close()
        self.state = state
        self._restoring = self._restore()
        context = self._context
        self._checkpointer = Checkpointer(
            self._routed,
            self._checkpoints,
            context.trimmer,
            context.clock,
            context.budget,
            context.metrics,
        )
        self._cursor = None
        self._summarizer = None
        self._is_summary_due = False
        self._unsent = []
        self._summarized_at = -math.inf
        self.committed_at = -math.inf
        self._committed = -1
        self._replayed_below = -1

    def _restore(self) -> Steps[None]:
        metrics = self._context.metrics
        reader = self._restore_reader
        started_s = self._clock.monotonic()
        metrics.restoring.labels(self._index).set(1)
        self._replayed_below, watermarks = yield from in_background(
            self._locate, "locating a shard"
        )
        log = watermarks[self._routed]
        checkpoints = watermarks[self._checkpoints]
        found = None
        if is_reloaded := self.state is None or self.state.offset < log.start:
            self.state = None
            self.state, found = yield from self._restorer.load(reader, self._index, checkpoints)
            metrics.restores.inc()
        assert self.state
        if checkpoints.end > 0:
            self._checkpointer.resume_after(found)
        # A summary from before the log's end could publish a point whose removal has a receipt.
        yield from self._restorer.replay(reader, self.state, log, self._replayed_below)
        seconds = self._clock.monotonic() - started_s
        points = len(self.state.shard.store.table)
        metrics.restoring.labels(self._index).set(0)
        metrics.restore_seconds.inc(seconds)
        logs.info(
            "shard in service",
            shard=self._index,
            points=points,
            reloaded=is_reloaded,
            seconds=round(seconds, 2),
        )

    def _locate(self) -> tuple[int, dict[Partition, Watermarks]]:
        admin = self._context.admin
        group = self._context.names.shard_group
        # This waits until the last owner's transaction is decided, so the ends come after it.
        committed = admin.committed(group, [self._routed], settled=True)
        return committed.get(self._routed, -1), self._restorer.locate(admin, self._index)

    def _follow(self) -> None:
        state = self.state
        assert state
        self._cursor = self._cursor or self._reader.open(self._routed, state.offset)
        for _ in state.follow(self._cursor, self._replayed_below):
            if state.shard.is_rebuilding:
                break

    def _pause(self) -> None:
        """The shard must hold still, and its records must not pile up meanwhile."""
        if self._cursor and self._cursor.inbox:
            self._reader.drop(self._routed)
            self._cursor = None

    def _write_summary(self, state: ShardState, transaction: Transaction) -> None:
        """A round of summaries begins when it is time, and may take several transactions."""
        shard = state.shard
        log = self._summaries
        started_s = self._clock.monotonic()
        summarizer = self._summarizer = self._summarizer or Summarizer(shard)
        heartbeat_s = self._context.deployment.schedule.heartbeat_s
        stale = [key for key in log.stale(self._clock.time()) if isinstance(key, str)]
        is_heartbeat = started_s - self._summarized_at >= heartbeat_s * 0.9
        if not (self._is_mid_round or summarizer.has_news or stale or is_heartbeat):
            return
        room_bytes = self._context.budget.bytes - transaction.bytes
        summarized = count(1)

        def has_room() -> bool:
            is_early = self._clock.monotonic() < started_s + _SLICE_S
            return is_early and next(summarized) * self._group_bytes < room_bytes

        summary = summarizer.summarize(has_room, stale)
        self._unsent += summary.assignments
        summary = replace(summary, assignments=self._take_unsent(state, room_bytes))
        self._summarized_at = started_s
        transaction.put(log.partition, pack(summary))
        # A batch of assignments is sent once, and stays in the log until it is published.
        sizes: dict[str | int, int] = {at: len(each.models) for at, each in summary.groups.items()}
        if sizes:
            self._group_bytes = sum(sizes.values()) // len(sizes)
        sizes |= {batch.epoch: 0 for batch in summary.assignments}
        keys: set[str | int] = {
            *shard.groups.sizes(),
            *(batch.epoch for batch in shard.metadata.assignments),
        }

        def on_commit(written: Written) -> None:
            log.wrote(written[log.partition], self._clock.time(), sizes, keys)

        transaction.on_commit.append(on_commit)

    def _take_unsent(self, state: ShardState, room_bytes: int) -> list[AssignmentBatch]:
        """The oldest batches that are still pending, until one has filled the room."""
        pending = {batch.epoch for batch in state.shard.metadata.assignments}
        taken = []
        while self._unsent and room_bytes > 0:
            if (batch := self._unsent.pop(0)).epoch in pending:
                taken.append(batch)
                room_bytes -= batch.ids.values.nbytes + batch.points.values.nbytes
                room_bytes -= batch.ids.size * _ASSIGNMENT_BYTES_BESIDES_ID_AND_POINT
        return taken

    def _report(self, state: ShardState) -> None:
        context = self._context
        summaries = self._summaries.partition
        erased_s = context.trimmer.erased_before_s(self._routed, self._checkpoints, summaries)
        report_unerased(state.unerased_s, erased_s, context.metrics, self._index)
        context.metrics.live_points.labels(self._index).set(len(state.shard.store.table))
        fullness = state.shard.store.usage.fullness(context.deployment.dynamic)
        context.metrics.fullness.labels(self._index).set(fullness)
        context.metrics.remembered_removals.labels(self._index).set(
            state.shard.store.tombstone_count
        )
        lag = context.monitor.newest.routed[self._routed] - state.offset
        context.metrics.shard_lag.labels(self._index).set(max(0, lag))
