"""The merge step on Kafka: summaries in; all that is published, and the stream's clock, out."""

import math
from dataclasses import replace
from itertools import count, islice

from worker import logs
from worker.erasure.trimming import KeyedLog, RequestLog, report_unerased
from worker.kafka.admin import Watermarks
from worker.kafka.background import Steps, in_background, is_finished
from worker.kafka.names import Partition
from worker.kafka.reader import Cursor, LogReader, OffsetOutOfRangeError
from worker.kafka.transactions import Transaction, Written
from worker.pipeline.blocks import Block, partition_of, source_of
from worker.pipeline.clock import shortest_span_us
from worker.pipeline.merge import MergeOutput, Merger
from worker.pipeline.outbox import PendingReplies
from worker.pipeline.snapshot import SnapshotFormat, encode_receipt
from worker.pipeline.summary import Summary
from worker.runtime.context import Context, Deployment
from worker.runtime.intake import Rejected
from worker.storage.codec import Unpacker, pack
from worker.storage.log import load_merger_state, stopping_if_unreadable
from worker.storage.shards import note_removal

SNAPSHOT_KEY = b"snapshot"
_SNAPSHOTS = "snapshots"  # Stands in for a shard in the erasure metric.
_SLICE_S = 0.3  # How long one turn may solve groups.
_CHECK_IDLE_EVERY_S = 0.5  # Without a new summary, only timers can make something due.
_HEARTBEAT_BYTES = 300_000  # A heartbeat repeats the oldest snapshots, up to this size.
_MOST_REFRESHED = 500  # Groups in one transaction.
_FIRST_GROUP_BYTES = 10_000  # What a group is taken to add to a transaction, until one has.
_ASSIGNMENT_BYTES = 160  # About what one takes, with its key and the overhead of its record.
_CLOCK_STEPS = 20  # An idle clock moves at least this often in a window or a half-life.


class MergeTask:
    """It runs on the worker that the group `NAME.merge` gives the partition of `NAME.merges`."""

    def __init__(self, context: Context, reader: LogReader) -> None:
        self._context = context
        self._reader = reader
        self._clock = context.clock
        self._schedule = context.deployment.schedule
        names = context.names
        self._shards = range(context.deployment.state.static.shards)
        self._partitions = [Partition(names.summaries, shard) for shard in self._shards]
        self._snapshots = KeyedLog[str](Partition(names.snapshots), context.trimmer)
        self._merges = KeyedLog[str](Partition(names.merges), context.trimmer)
        self._requests = RequestLog(Partition(names.requests), context.trimmer, context.clock)
        self._unerased_s: list[int] = []
        self._group_bytes = _FIRST_GROUP_BYTES
        self._round_began_at = -math.inf
        self._refreshed_at = -math.inf
        self._clock_sent_at = -math.inf
        self._clock_every_s = _idle_clock_period_s(context.deployment)
        context.metrics.snapshot_age.since(self._clock.time())
        self.on_abort()

    @property
    def is_restoring(self) -> bool:
        return self._merger is None

    def on_abort(self) -> None:
        """Start from what is committed, which after a failed transaction only Kafka knows."""
        self._merger: Merger | None = None
        self._restoring = self._restore()
        self._cursors: list[tuple[Cursor, Unpacker[Summary]]] = []
        self._heard_from: set[int] = set()
        self._awaits_summary = False  # The summaries in the log may be from workers long gone.
        self._removals: list[tuple[int, int, int]] = []  # A shard, its epoch, and when read.
        self._sent_clock_us: int | None = None
        self._check_at = -math.inf
        for partition in (*self._partitions, self._merges.partition):
            self._reader.drop(partition)

    def read(self) -> None:
        try:
            if self._merger:
                self._follow(self._merger)
            else:
                is_finished(self._restoring)
        except OffsetOutOfRangeError:
            self.on_abort()
        logs = self._snapshots.partition, self._merges.partition
        erased_s = self._context.trimmer.erased_before_s(*logs)
        report_unerased(self._unerased_s, erased_s, self._context.metrics, _SNAPSHOTS)

    def write(self, transaction: Transaction) -> None:
        """Add snapshots and the clock, if they are due."""
        merger = self._merger
        dynamic = self._context.deployment.dynamic
        now_s = self._clock.monotonic()
        due_at = max(self._round_began_at + self._schedule.interval_s, self._check_at)
        if merger is None or (now_s < due_at and not merger.is_mid_round):
            return
        self._check_at = now_s + _CHECK_IDLE_EVERY_S
        # During a change of settings, wait until all shards have it.
        if not ((config := merger.table.config) and config.version >= dynamic.version):
            return
        merger.catch_up(round(self._clock.time() * 1e6))
        clock_us = self._clock_to_send(merger)
        output = self._publish(merger, transaction) if self._is_snapshot_due(merger) else None
        if clock_us is not None or (output and (output.replies or output.assignments)):
            now_ms = round(self._clock.time() * 1000)
            state = merger.state
            block = Block(now_ms, dynamic, clock_us=clock_us, replied=state.offsets)
            # What expires while the input is read again has had its null assignment.
            is_reread = self._is_before(merger, state.assign_from)
            block = replace(block, is_reread=is_reread, token=self._context.deployment.state.token)
            for shard in self._shards:
                own = replace(block, assigned=state.assigned.get(shard))
                transaction.put(Partition(self._context.names.routed, shard), pack(own))
        if output:
            replied = merger.state.offsets.get(source_of(*self._requests.partition), 0)
            self._requests.erase_below(replied, transaction)
        if transaction.records:
            # With an offset in it, the transaction fails if this worker is no longer the merger.
            transaction.offsets[self._merges.partition] = merger.state.sequence

    def close(self) -> None:
        metrics = self._context.metrics
        for partition in (*self._partitions, self._merges.partition):
            self._reader.drop(partition)
            metrics.summary_age.remove(partition.number)
        metrics.snapshot_age.remove()
        metrics.event_time_lag.remove()
        metrics.unerased_age.remove(_SNAPSHOTS)
        metrics.ratio.clear()
        metrics.clusters.clear()
        metrics.groups.set(0)
        metrics.report_waiting(())

    def _restore(self) -> Steps[None]:
        context = self._context
        merges = self._merges.partition
        deployment = context.deployment
        watermarks = yield from in_background(self._locate, "restoring the merger")
        stored = yield from load_merger_state(self._reader, merges, watermarks[merges])
        merger = Merger(
            deployment.state.static,
            context.settings.input_topics(),
            stored or deployment.first_merger_state,
            SnapshotFormat(context.settings.vectors, deployment.snapshot_bytes),
            context.metrics,
        )
        cursors = [self._reader.open(each, watermarks[each].start) for each in self._partitions]
        self._cursors = [(cursor, Unpacker(Summary)) for cursor in cursors]
        # An older summary than the last merger saw could bring back a forgotten point.
        while any(cursor.position < watermarks[cursor.partition].end for cursor in cursors):
            yield
            self._follow(merger)
        self._removals = []
        self._heard_from = set()
        self._awaits_summary = stored is not None
        if stored:
            # What the last merger left is not known.
            note_removal(self._unerased_s, self._clock.time())
        self._merger = merger

    def _locate(self) -> dict[Partition, Watermarks]:
        admin = self._context.admin
        merges = self._merges.partition
        # This waits until the last merger's transaction is decided, so the ends come after it.
        admin.committed(self._context.names.merge_group, [merges], settled=True)
        return admin.watermarks([merges, *self._partitions])

    def _follow(self, merger: Merger) -> None:
        for cursor, unpacker in self._cursors:
            for record in cursor.records():
                with stopping_if_unreadable(cursor.partition, record):
                    summary = unpacker.feed(record.value)
                if summary:
                    shard = cursor.partition.number
                    merger.add(shard, summary)
                    self._heard_from.add(shard)
                    self._check_at = -math.inf
                    self._removals += ((shard, *each) for each in summary.removals_read_ms.items())
                    self._context.metrics.summary_age.since(record.time_s, shard)

    def _clock_to_send(self, merger: Merger) -> int | None:
        now_s = self._clock.time()
        context = self._context
        table = merger.table
        ends = context.monitor.oldest_recent(now_s) if context.settings.idle_clock else None
        is_idle = ends is not None and all(
            table.offsets.get(source_of(*partition), 0) >= end
            for partition, end in ends.inputs.items()
            if partition != self._requests.partition
        )
        clock_us = merger.clock.advance(table.clock_us, is_idle, round(now_s * 1e6))
        wait_s = self._clock_every_s
        if table.is_any_shard_behind(table.clock_us):
            wait_s = self._schedule.interval_s
        is_known = all(summary.clock_us == clock_us for summary in table.newest.values())
        is_early = self._clock.monotonic() - self._clock_sent_at < wait_s
        if is_known or is_early or clock_us == self._sent_clock_us:
            return None
        self._sent_clock_us = clock_us
        self._clock_sent_at = self._clock.monotonic()
        return clock_us

    def _is_before(self, merger: Merger, offsets: dict[int, int]) -> bool:
        """Whether the shards have yet to reach `offsets`, as far as the input still has them."""
        return any(
            merger.table.offsets.get(source_of(*at), 0) < min(end, offsets.get(source_of(*at), 0))
            for at, end in self._context.monitor.newest.inputs.items()
        )

    def _is_snapshot_due(self, merger: Merger) -> bool:
        # Until the input is read as far as before a reset, it could show deleted points.
        if self._is_before(merger, merger.state.publish_from):
            logs.warn("no snapshot is published until the state is rebuilt after the reset")
            return False
        if self._awaits_summary and not self._heard_from:
            return merger.table.offsets != merger.state.offsets
        # With no news, a snapshot says that all shards are alive, and lets old ones be trimmed.
        is_heartbeat = len(self._heard_from) == len(self._shards)
        has_stale = bool(
            self._heard_from and list(islice(self._snapshots.stale(self._clock.time()), 1))
        )
        return is_heartbeat or has_stale or merger.has_news

    def _publish(self, merger: Merger, transaction: Transaction) -> MergeOutput:
        names = self._context.names
        now_s = self._clock.time()
        began_at = self._clock.monotonic()
        if not merger.is_mid_round:
            self._round_began_at = began_at
        budget_bytes = self._context.budget.bytes
        most_groups = budget_bytes // self._group_bytes + 1
        most_refreshed = min(most_groups, _MOST_REFRESHED)
        merger.most_assignments = budget_bytes // _ASSIGNMENT_BYTES
        refresh = list(islice(self._snapshots.stale(now_s), most_refreshed))
        if not merger.table.changed or began_at - self._refreshed_at > self._schedule.heartbeat_s:
            refresh += self._snapshots.oldest(min(budget_bytes, _HEARTBEAT_BYTES))
            self._refreshed_at = began_at
        self._heard_from = set()
        self._awaits_summary = False
        now_us = round(now_s * 1e6)
        solved = count()

        def has_room() -> bool:
            return next(solved) < most_groups and self._clock.monotonic() < began_at + _SLICE_S

        output = merger.merge(now_us, has_room, refresh)

        has_groups = bool(merger.table.config and merger.table.config.has_groups)
        for group, snapshot in output.snapshots.items():
            key = group.encode() if has_groups else SNAPSHOT_KEY
            transaction.put(self._snapshots.partition, [snapshot], key)
        stale = islice(self._merges.stale(now_s), most_refreshed)
        groups = {name: merger.state.groups.get(name) for name in stale} | output.state.groups
        transaction.put(self._merges.partition, pack(replace(output.state, groups=groups)))
        for group, change in output.changes:
            transaction.put(Partition(names.changes), [change], group.encode())
        if output.snapshots:
            self._group_bytes = transaction.bytes // len(output.snapshots)
        if output.assignments:
            transaction.put_keyed(Partition(names.assignments), *output.assignments)
        if output.replies:
            self._put_replies(merger, output.replies, now_us, transaction)

        def on_commit(written: Written) -> None:
            sizes = {name: len(snapshot) for name, snapshot in output.snapshots.items()}
            if sizes:
                offset = written[self._snapshots.partition]
                keys = merger.state.groups.keys()
                self._snapshots.wrote(offset, self._clock.time(), sizes, keys)
            sizes = {name: len(state.models) for name, state in groups.items() if state}
            offset = written[self._merges.partition]
            keys = merger.state.groups.keys()
            self._merges.wrote(offset, self._clock.time(), sizes, keys)
            self._report(merger, output)

        transaction.on_commit.append(on_commit)
        return output

    def _put_replies(
        self, merger: Merger, replies: PendingReplies, now_us: int, transaction: Transaction
    ) -> None:
        names = self._context.names
        schedule = self._schedule
        erased_by_us = now_us + round(schedule.deadline_s * 1e6) if schedule.is_promised else None
        for receipt in (receipts := replies.receipts()):
            record = encode_receipt(receipt, merger.state.sequence, now_us, erased_by_us)
            transaction.put(Partition(names.receipts), [record], receipt.request.encode())
        for source, offset, cause in replies.refused():
            rejected = Rejected(merger.topic_of(source), partition_of(source), offset, cause)
            transaction.put(Partition(names.rejects), [rejected.json()])
        transaction.on_commit.append(lambda _: self._context.metrics.receipts.inc(len(receipts)))

    def _report(self, merger: Merger, output: MergeOutput) -> None:
        metrics = self._context.metrics
        now_s = self._clock.time()
        table = merger.table
        metrics.snapshots.inc(len(output.snapshots))
        metrics.changes.inc(len(output.changes))
        metrics.assignments.inc(len(output.assignments.keys) if output.assignments else 0)
        metrics.snapshot_age.since(now_s)
        metrics.event_time_lag.since(table.clock_us and table.clock_us / 1e6)
        metrics.groups.set(len(merger.published))
        metrics.report_waiting(table.changed)
        if not merger.is_mid_round:
            sections = [group.sections for group in merger.published.values()]
            for model in table.newest[0].config.models:
                metrics.clusters.labels(model).set(
                    sum(at.cluster_counts.get(model, 0) for at in sections)
                )
                if ratios := [each.ratios[model] for each in sections if model in each.ratios]:
                    metrics.ratio.labels(model).set(max(ratios))
        epochs = table.solved_progress.epochs
        removals = self._removals
        self._removals = []
        for shard, epoch, read_ms in removals:
            if epoch > epochs[shard]:
                self._removals.append((shard, epoch, read_ms))
            else:
                metrics.removal_delay.observe(max(0, now_s - read_ms / 1000))
                note_removal(self._unerased_s, now_s)


def _idle_clock_period_s(deployment: Deployment) -> float:
    """Just under the shards' heartbeat, so that one summary serves both, unless points age fast."""
    shortest_s = shortest_span_us(deployment.state.static, deployment.dynamic) / 1e6 or math.inf
    return min(0.8 * deployment.schedule.heartbeat_s, shortest_s / _CLOCK_STEPS)
