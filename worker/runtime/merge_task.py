"""The merge step on Kafka: summaries in; all that is published, and the stream's clock, out."""

import math
from dataclasses import replace
from functools import partial
from itertools import islice

from worker import logs
from worker.erasure.confirming import Confirmer, DeletionWatch
from worker.erasure.trimming import KeyedLog, RequestLog
from worker.kafka.admin import Watermarks
from worker.kafka.background import Steps, advance, in_background
from worker.kafka.names import Partition
from worker.kafka.reader import Cursor, LogReader
from worker.kafka.transactions import Transaction, Written
from worker.metrics import SNAPSHOTS
from worker.pipeline.blocks import Block, partition_of, source_of
from worker.pipeline.clock import shortest_span_us
from worker.pipeline.merge import MergeOutput, Merger
from worker.pipeline.outbox import PendingReplies
from worker.pipeline.snapshot import SnapshotFormat, encode_receipt
from worker.pipeline.summary import ShardErasure, Summary
from worker.runtime.context import Context
from worker.runtime.intake import Rejected
from worker.runtime.task import Task
from worker.storage.codec import Unpacker, pack
from worker.storage.log import load_merger_state, stopping_if_unreadable

_SNAPSHOT_KEY = b"snapshot"
_SLICE_S = 0.3  # How long one turn may solve groups.
_CHECK_IDLE_EVERY_S = 0.5  # Without a new summary, only timers can make something due.
_HEARTBEAT_BYTES = 300_000  # A heartbeat repeats the oldest snapshots, up to this size.
_MOST_REFRESHED = 500  # Groups in one transaction.
_ASSIGNMENT_BYTES = 160  # About what one takes, with its key and the overhead of its record.
_CLOCK_STEPS = 20  # An idle clock moves at least this often in a window or a half-life.


class MergeTask(Task):
    """Reads the summaries of all shards, and publishes what follows from them.

    It runs on the worker that the group `NAME.merge` gives the partition of `NAME.merges`.
    """

    def __init__(self, context: Context, reader: LogReader) -> None:
        super().__init__(context)
        self._reader = reader
        self._shards = range(self._deployment.state.static.shards)
        self._summaries = [Partition(self._names.summaries, shard) for shard in self._shards]
        self._snapshots = KeyedLog[str](Partition(self._names.snapshots), context.trimmer)
        self._merges = KeyedLog[str](Partition(self._names.merges), context.trimmer)
        self._requests = RequestLog(Partition(self._names.requests), context.trimmer, self._clock)
        self._watch = DeletionWatch()
        self._round_began_at = -math.inf
        self._refreshed_at = -math.inf
        self._clock_sent_at = -math.inf
        # An idle clock is sent just before the shards' heartbeat, so that one summary serves both,
        # and more often if points age fast.
        span_us = shortest_span_us(self._deployment.state.static, self._deployment.dynamic)
        step_s = span_us / 1e6 / _CLOCK_STEPS or math.inf
        self._clock_every_s = min(0.8 * self._schedule.heartbeat_s, step_s)
        self._metrics.snapshot_age.since(self._clock.time())
        self._start_over()

    def _start_over(self) -> None:
        self._merger: Merger | None = None  # Until it is restored.
        self._restoring = self._restore()
        self._cursors: list[tuple[Cursor, Unpacker[Summary]]] = []
        self._heard_from: set[int] = set()  # The shards with a summary since the last snapshot.
        self._awaits_summary = False  # The summaries in the log may be from workers long gone.
        self._removals: list[tuple[int, int, int]] = []  # A shard, its epoch, and when read.
        self._confirmer: Confirmer | None = None
        self._confirming: Steps[None] | None = None
        self._unsolved: list[tuple[int, ShardErasure]] = []  # With its shard.
        # By shard: what is published now has no trace of a point removed before this time.
        self._clean_before_s = [-math.inf for _ in self._shards]
        self._read_to_s = -math.inf  # The shards have all input that was sent before this time.
        self._next_ends = self._context.monitor.newest  # The ends that they are to reach next.
        self._sent_clock_us: int | None = None
        self._check_at = -math.inf
        for partition in (*self._summaries, self._merges.partition):
            self._reader.drop(partition)

    @property
    def unerased_since_s(self) -> float | None:
        return self._confirmer.unerased_since_s if self._confirmer else None

    def write(self, transaction: Transaction) -> None:
        """Add snapshots and the clock, if they are due."""
        merger = self._merger
        now_s = self._clock.monotonic()
        due_at = max(self._round_began_at + self._schedule.interval_s, self._check_at)
        if merger is None or (now_s < due_at and not merger.is_mid_round):
            return
        self._check_at = now_s + _CHECK_IDLE_EVERY_S
        self._metrics.unerased_age.since(self.unerased_since_s, SNAPSHOTS)
        # During a change of settings, wait until all shards have it.
        config = merger.table.config
        if not config or config.version < self._deployment.dynamic.version:
            return
        merger.catch_up()
        self._follow_input(merger)
        clock_us = self._advance_clock(merger)
        output = None
        # Until the input is read as far as before a reset, a snapshot could show deleted points.
        if self._is_before(merger, merger.state.publish_from):
            logs.warn("no snapshot is published until the state is rebuilt after the reset")
        elif self._is_snapshot_due(merger):
            output = self._publish(merger, transaction)
            self._check_at = -math.inf  # Groups may have changed again during the round.
        if clock_us is not None or (output and (output.replies or output.assignments)):
            self._put_blocks(merger, clock_us, transaction)
        if output:
            replied = merger.state.offsets.get(source_of(*self._requests.partition), 0)
            self._requests.erase_below(replied, transaction)
        if transaction.records:
            transaction.offsets[self._merges.partition] = merger.state.sequence

    def close(self) -> None:
        for partition in (*self._summaries, self._merges.partition):
            self._reader.drop(partition)
        self._metrics.drop_merger()

    def _restore(self) -> Steps[None]:
        merges = self._merges.partition
        settings = self._context.settings
        watermarks = yield from in_background(self._locate, "restoring the merger")
        stored = yield from load_merger_state(self._reader, merges, watermarks[merges])
        merger = Merger(
            self._deployment.state.static,
            settings.input_topics(),
            stored or self._deployment.first_merger_state,
            SnapshotFormat(settings.vectors, self._deployment.snapshot_bytes),
            self._metrics,
        )
        erasure = replace(merger.state.erasure, deadline_s=self._deployment.promised_s)
        if merger.state.publish_from:  # After a reset, input of any age comes again.
            erasure = replace(erasure, since_s=-math.inf)
        confirmer = Confirmer(Partition(self._names.erasures), erasure, self._schedule, self._clock)
        self._confirmer = confirmer
        # A state that has yet to tell is of an earlier release, or new. Its input is taken as read.
        self._read_to_s = min(erasure.since_s, self._clock.time())
        cursors = [self._reader.open(each, watermarks[each].start) for each in self._summaries]
        self._cursors = [(cursor, Unpacker(Summary)) for cursor in cursors]
        # An older summary than the last merger saw could bring back a forgotten point.
        while any(cursor.position < watermarks[cursor.partition].end for cursor in cursors):
            yield
            self._follow(merger)
        self._removals = []
        self._heard_from = set()
        self._awaits_summary = stored is not None
        if evidence := self._context.evidence:
            trimmed_before_s = partial(self._trimmed_before_s, merger)
            self._confirming = confirmer.follow(evidence, self._watch, trimmed_before_s)
        self._merger = merger

    def _locate(self) -> dict[Partition, Watermarks]:
        """Block for the ranges of the logs to restore from."""
        merges = self._merges.partition
        # This waits until the last merger's transaction is decided, so the ends come after it.
        self._context.admin.committed(self._names.merge_group, [merges], settled=True)
        return self._context.admin.watermarks([merges, *self._summaries])

    def _read(self) -> None:
        assert self._merger
        self._follow(self._merger)
        if self._confirming:
            advance(self._confirming)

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
                    self._metrics.summary_age.since(record.time_s, shard)
                    if summary.erasure and self._confirmer:
                        self._confirmer.note_removals(summary.erasure.unerased_s)
                        self._unsolved.append((shard, summary.erasure))

    def _follow_input(self, merger: Merger) -> None:
        """Note how far the input is read. A busy one is never at its newest ends."""
        newest = self._context.monitor.newest
        for ends in (self._next_ends, newest):
            offsets = {source_of(*partition): end for partition, end in ends.inputs.items()}
            if not (self._deployment.reads_input and self._is_before(merger, offsets)):
                self._read_to_s = ends.taken_s
                self._next_ends = newest

    def _trimmed_before_s(self, merger: Merger) -> float:
        """Acknowledged trims erase from all trimmed logs what was removed before this time."""
        own = [self._snapshots.partition, self._merges.partition]
        if self._context.monitor.newest.inputs.get(self._requests.partition):
            own.append(self._requests.partition)
        summaries = map(merger.table.newest.get, self._shards)
        return min(
            self._context.trimmer.trimmed_before_s(*own),
            *(at.erasure.trimmed_before_s if at and at.erasure else -math.inf for at in summaries),
        )

    def _advance_clock(self, merger: Merger) -> int | None:
        """Move the stream's clock on. Returns its time if the shards must now be sent it."""
        now_s = self._clock.time()
        table = merger.table
        is_idle = self._context.settings.idle_clock and self._is_input_read(merger, now_s)
        clock_us = merger.advance_clock(is_idle, round(now_s * 1e6))
        is_behind = table.is_any_shard_behind(table.clock_us)
        wait_s = self._schedule.interval_s if is_behind else self._clock_every_s
        is_known = all(summary.clock_us == clock_us for summary in table.newest.values())
        is_early = self._clock.monotonic() - self._clock_sent_at < wait_s
        if is_known or is_early or clock_us == self._sent_clock_us:
            return None
        self._sent_clock_us = clock_us
        self._clock_sent_at = self._clock.monotonic()
        return clock_us

    def _is_input_read(self, merger: Merger, now_s: float) -> bool:
        """Whether the shards have all the input that a worker which keeps up has read by now."""
        ends = self._context.monitor.oldest_recent(now_s)
        return ends is not None and all(
            merger.table.offsets.get(source_of(*partition), 0) >= end
            for partition, end in ends.inputs.items()
            if partition != self._requests.partition
        )

    def _is_before(self, merger: Merger, offsets: dict[int, int]) -> bool:
        """Whether the shards have yet to reach `offsets`, as far as the input still has them."""
        return any(
            merger.table.offsets.get(source_of(*at), 0) < min(end, offsets.get(source_of(*at), 0))
            for at, end in self._context.monitor.newest.inputs.items()
        )

    def _is_snapshot_due(self, merger: Merger) -> bool:
        if self._awaits_summary and not self._heard_from:
            return merger.table.offsets != merger.state.offsets
        # With no news, a snapshot says that all shards are alive, and lets old ones be trimmed.
        is_heartbeat = len(self._heard_from) == len(self._shards)
        has_stale = next(self._snapshots.stale(self._clock.time()), None) is not None
        has_news = merger.has_news or bool(self._confirmer and self._confirmer.has_news)
        return is_heartbeat or (has_stale and bool(self._heard_from)) or has_news

    def _publish(self, merger: Merger, transaction: Transaction) -> MergeOutput:
        """Merge as many groups as fit, and add the snapshots and all that goes with them."""
        now_s = self._clock.time()
        began_at = self._clock.monotonic()
        if not merger.is_mid_round:
            self._round_began_at = began_at
        budget_bytes = self._context.budget.bytes
        merger.most_assignments = budget_bytes // _ASSIGNMENT_BYTES
        refresh = _stale_within(self._snapshots, now_s, budget_bytes)
        if not merger.table.changed or began_at - self._refreshed_at > self._schedule.heartbeat_s:
            refresh += self._snapshots.oldest(min(budget_bytes, _HEARTBEAT_BYTES))
            self._refreshed_at = began_at
        self._heard_from = set()
        self._awaits_summary = False
        now_us = round(now_s * 1e6)
        since_s = min(self._read_to_s, merger.unassigned_since_s)
        output = merger.merge(now_us, self._room_for(budget_bytes, began_at + _SLICE_S), refresh)

        has_groups = bool(merger.table.config and merger.table.config.has_groups)
        for group, snapshot in output.snapshots.items():
            key = group.encode() if has_groups else _SNAPSHOT_KEY
            transaction.put(self._snapshots.partition, [snapshot], key)
        stale = _stale_within(self._merges, now_s, budget_bytes)
        groups = {name: merger.state.groups.get(name) for name in stale} | output.state.groups
        assert self._confirmer
        erasure = self._confirmer.write(transaction, budget_bytes // 2, since_s)
        state = replace(output.state, groups=groups, erasure=erasure)
        transaction.put(self._merges.partition, pack(state))
        for topic, group, change, _ in output.changes:
            transaction.put(Partition(self._names.topic(topic)), [change], group.encode())
        if output.assignments:
            transaction.put_keyed(Partition(self._names.assignments), *output.assignments)
        if output.replies:
            self._put_replies(merger, output.replies, now_us, transaction)

        def on_commit(written: Written) -> None:
            live = merger.state.groups.keys()
            clean_before_s = self._take_solved(merger.table.solved_progress.epochs)
            if sizes := {name: len(snapshot) for name, snapshot in output.snapshots.items()}:
                self._snapshots.wrote(written, now_s, sizes, live, clean_before_s)
            sizes = {name: len(state.models) for name, state in groups.items() if state}
            self._merges.wrote(written, now_s, sizes, live, clean_before_s)
            self._report(merger, output)

        transaction.on_commit.append(on_commit)
        return output

    def _take_solved(self, epochs: list[int]) -> float:
        """What is solved up to `epochs` has no trace of a point removed before this time."""
        for shard, erasure in self._unsolved:
            if erasure.epoch <= epochs[shard]:
                self._clean_before_s[shard] = erasure.clean_before_s
        self._unsolved = [(at, each) for at, each in self._unsolved if each.epoch > epochs[at]]
        return min(self._clean_before_s)

    def _put_blocks(self, merger: Merger, clock_us: int | None, transaction: Transaction) -> None:
        """Tell each shard the clock, and which of its receipts and assignments are published."""
        block = Block(
            round(self._clock.time() * 1000),
            self._deployment.dynamic,
            # What expires while the input is read again has had its null assignment.
            is_reread=self._is_before(merger, merger.state.assign_from),
            clock_us=clock_us,
            replied=merger.state.offsets,
            token=self._deployment.state.token,
        )
        for shard in self._shards:
            own = replace(block, assigned=merger.state.assigned.get(shard))
            transaction.put(Partition(self._names.routed, shard), pack(own))

    def _put_replies(
        self, merger: Merger, replies: PendingReplies, now_us: int, transaction: Transaction
    ) -> None:
        promised_s = self._deployment.promised_s
        erased_by_us = now_us + round(promised_s * 1e6) if math.isfinite(promised_s) else None
        receipts = replies.receipts()
        for receipt in receipts:
            record = encode_receipt(receipt, merger.state.sequence, now_us, erased_by_us)
            transaction.put(Partition(self._names.receipts), [record], receipt.request.encode())
        for source, offset, cause in replies.refused():
            rejected = Rejected(merger.topic_of(source), partition_of(source), offset, cause)
            transaction.put(Partition(self._names.rejects), [rejected.json()])
        transaction.on_commit.append(lambda _: self._metrics.receipts.inc(len(receipts)))

    def _report(self, merger: Merger, output: MergeOutput) -> None:
        metrics = self._metrics
        now_s = self._clock.time()
        table = merger.table
        metrics.snapshots.inc(len(output.snapshots))
        for change in output.changes:
            (metrics.surges.labels(change.state) if change.state else metrics.changes).inc()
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
        # Each removal stays until a snapshot reflects it.
        for shard, epoch, read_ms in self._removals:
            if epoch <= epochs[shard]:
                metrics.removal_delay.observe(max(0, now_s - read_ms / 1000))
        self._removals = [(shard, at, ms) for shard, at, ms in self._removals if at > epochs[shard]]


def _stale_within(log: KeyedLog[str], now_s: float, most_bytes: int) -> list[str]:
    """The groups to write again, as far as one transaction has room for them."""
    both = zip(log.stale(now_s), log.oldest(most_bytes), strict=False)
    return [name for name, _ in islice(both, _MOST_REFRESHED)]
