"""The route step on Kafka: input partitions in, blocks and rejects out, in one transaction.

`RouteTask` does that. The functions after it find where its reading goes on after a rebalance or a
restart, and stop the worker if input was lost in between, since removals may have been.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from worker import logs
from worker.config.values import spell_duration
from worker.decode.registry import RegistryUnavailable
from worker.errors import ShoalError
from worker.events import DELETE
from worker.kafka.admin import Admin, Watermarks
from worker.kafka.background import Steps, in_background
from worker.kafka.clients import Clients, ReconnectingConsumer
from worker.kafka.errors import log_or_raise
from worker.kafka.group import GroupMember
from worker.kafka.names import Partition
from worker.kafka.reader import Record, partition_of_message, read_range
from worker.kafka.transactions import Transaction
from worker.pipeline.blocks import Edits, source_of
from worker.pipeline.merge import MergerState
from worker.pipeline.reread import Fates, Reread, Survey
from worker.pipeline.route import Router, edits_of, forgets_of
from worker.pipeline.store.tombstones import FOREVER, NEVER
from worker.runtime.context import Context, EndOffsets
from worker.runtime.intake import Intake, Rejected
from worker.runtime.task import Task
from worker.storage.codec import pack
from worker.storage.log import read_merger_state
from worker.storage.removals import Forgets, read_removals, read_survey

_RECORDS_IN_BATCH = 5000
_FIRST_RECORD_BYTES = 80_000  # The size that a record is taken to have until one has been read.
_COMMIT_EVERY_S = 0.25
_COMMIT_EVERY_S_WHEN_BEHIND = 1.0  # Larger blocks are cheaper, and their events are late anyway.
_FETCH_GAP_S = 1.0  # During a backlog, no fetch takes longer to bring records.
_REGISTRY_PATIENCE_S = 2  # A lookup may take this long before the worker is not ready.
# Intake waits while a shard is this many routed records behind, plus some for each input partition.
_MOST_BACKLOG = 400
_BACKLOG_FOR_INPUT = 20


class Resumption(NamedTuple):
    """Where a router goes on, and what it must know of the last reset."""

    offsets: dict[Partition, int]
    fates: Fates | None = None


class RouteTask(Task):
    """Reads this worker's share of the input and the requests, and sends each edit to its shard.

    Its only state is its offsets, so a restore just finds those. Unlike the other tasks it lasts
    through rebalances, and starts over at each. With no partitions it only sends idle blocks.
    """

    def __init__(
        self,
        context: Context,
        member: GroupMember,
        consumer: ReconnectingConsumer,
        find_resumption: Callable[[list[Partition]], Resumption],
    ) -> None:
        super().__init__(context)
        self._member = member
        self._consumer = consumer
        self._find_resumption = find_resumption
        self._static = self._deployment.state.static
        self._intake = Intake(context.settings, self._static.metric)
        self._record_bytes = _FIRST_RECORD_BYTES
        self._decoded_at = self._clock.monotonic()
        self._received_at = -math.inf
        self._sent_at = -math.inf  # The first block tells the shards this worker's settings.
        self._reported_at = -math.inf
        self._metrics.input_age.since(self._clock.time())
        self._start_over()

    def _start_over(self) -> None:
        self.close()
        self._assignment = self._member.assignment
        self._start_router(Resumption({}))
        self._sent_positions: dict[Partition, int] = {}
        self._rejected: list[Rejected] = []
        self._read_bytes = 0
        self._undecoded: list[Message] = []  # They wait for the Schema Registry.
        self._is_paused = False  # Whether it waits for a shard that is far behind.
        self.is_busy = False  # Whether more input is waiting.
        self._restoring = self._restore() if self._assignment else None

    def _start_router(self, resumption: Resumption) -> None:
        self._positions = resumption.offsets  # The offset after the last record that was read.
        self._router = Router(
            self._static,
            self._deployment.dynamic,
            _by_source(resumption.offsets),
            self._deployment.state.token,
            resumption.fates,
            self._deployment.inherited_forgets,
        )
        self._noted_ends: EndOffsets | None = None

    @property
    def not_ready_reason(self) -> str | None:
        if self._undecoded and self._clock.monotonic() - self._decoded_at > _REGISTRY_PATIENCE_S:
            return "waiting for the Schema Registry"
        return "finding the input's offsets" if self._restoring else None

    @property
    def has_backlog(self) -> bool:
        """Whether more than a batch is waiting, in the client or on the brokers.

        An open transaction can hide records for long, so the brokers' count only while some arrive.
        """
        is_arriving = self._clock.monotonic() - self._received_at < _FETCH_GAP_S
        return self.is_busy or (is_arriving and sum(self._lags().values()) > self._batch_size)

    @property
    def _batch_size(self) -> int:
        """Two batches fill a transaction, so fewer records are read at a time if they are large."""
        return min(_RECORDS_IN_BATCH, self._context.budget.bytes // 2 // self._record_bytes + 1)

    def poll(self) -> None:
        if self._consumer.reconnect_if_needed() or self._member.assignment != self._assignment:
            self._start_over()
        super().poll()

    def write(self, transaction: Transaction) -> None:
        """Add the blocks, forgets and rejects of all that was read since the last time."""
        if self._restoring or not self._is_send_due():
            return
        edits = self._router.take_edits()
        rejected = self._rejected
        self._rejected = []
        self._read_bytes = 0
        self._sent_at = self._clock.monotonic()
        self._sent_positions = dict(self._positions)
        self._noted_ends = None  # The offsets that are now sent may have reached them.

        transaction.offsets |= self._positions
        sources = list(_by_source(self._context.monitor.newest.inputs | self._positions))
        now_ms = round(self._clock.time() * 1000)
        assign_from = self._deployment.first_merger_state.assign_from
        offsets = _by_source(self._positions)
        behind = [source_of(*each) for each in self._positions if self._is_behind(each)]
        blocks = self._router.blocks(edits, offsets, sources, now_ms, assign_from, behind)
        for shard, block in blocks:
            transaction.put(Partition(self._names.routed, shard), pack(block))
        if edits:
            self._put_forgets(edits, transaction)
        if rejected:
            transaction.put(Partition(self._names.rejects), (each.json() for each in rejected))
            transaction.on_commit.append(lambda _: self._report_rejected(rejected))

    def close(self) -> None:
        self._consumer.client.unassign()
        self._metrics.input_lag.clear()

    def _restore(self) -> Steps[None]:
        find = partial(self._find_resumption, list(self._assignment))
        resumption = yield from in_background(find, "finding the input's offsets")
        self._start_router(resumption)
        self._consumer.client.assign(
            [TopicPartition(*partition, start) for partition, start in self._positions.items()]
        )

    def _read(self) -> None:
        ends = self._context.monitor.newest
        if ends is not self._noted_ends:
            self._noted_ends = ends
            self._router.note_ends(_by_source(ends.inputs), int(ends.taken_s * 1000))
        self._is_paused = ends.backlog > _MOST_BACKLOG + _BACKLOG_FOR_INPUT * len(ends.inputs)
        self.is_busy = not self._is_paused and self._take_batch()
        self._metrics.intake_paused.set(self._is_paused or bool(self._undecoded))
        self._report_lag()

    def _is_behind(self, partition: Partition) -> bool:
        """Whether an input is known to have records that have yet to be read."""
        client = self._consumer.client
        _, fetched_end = client.get_watermark_offsets(TopicPartition(*partition), cached=True)
        end = max(fetched_end, self._context.monitor.newest.inputs.get(partition, 0))
        return partition.topic != self._names.requests and self._positions[partition] < end

    def _is_send_due(self) -> bool:
        if self._positions != self._sent_positions:
            wait_s = _COMMIT_EVERY_S_WHEN_BEHIND if self.is_busy else _COMMIT_EVERY_S
        else:
            wait_s = math.inf if self._is_paused else self._schedule.idle_block_s
        is_full = self._read_bytes >= self._context.budget.bytes
        return is_full or self._clock.monotonic() - self._sent_at > wait_s

    def _take_batch(self) -> bool:
        """Decode the next records, and hand their edits to the router. True if more may wait."""
        batch_size = self._batch_size
        messages = self._undecoded or self._consumer.client.consume(batch_size, 0)
        self._undecoded = []
        errors = list(filter(Message.error, messages))
        records = list(filterfalse(Message.error, messages)) if errors else messages
        requests = []
        topic = self._names.requests
        if topic in map(Message.topic, records):
            requests = [each for each in records if each.topic() == topic]
            records = [each for each in records if each.topic() != topic]
        try:
            batches = self._intake.take(records)
        except RegistryUnavailable:
            self._undecoded = messages
            return False
        self._decoded_at = self._clock.monotonic()
        for batch in batches:
            columns = batch.sources, batch.offsets, batch.timestamps_ms
            self._add(edits_of(self._static, batch.events, *columns))
            self._rejected += batch.rejected
            self._positions |= batch.positions
        if requests:
            self._add_requests(requests)
        if records:
            self._received_at = self._decoded_at
            self._metrics.input_age.since(self._clock.time())
            self._count_bytes(records)
        for message in errors:
            self._handle_error(message)
        return len(messages) >= batch_size and not self._restoring

    def _add(self, edits: Edits, are_requests: bool = False) -> None:
        if ahead := self._router.add(edits, round(self._clock.time() * 1000), are_requests):
            self._metrics.clamped_times.inc(ahead)
            logs.warn("inserts have times in the future, and count as sent now", inserts=ahead)

    def _add_requests(self, messages: list[Message]) -> None:
        partition = partition_of_message(messages[0])
        records = [
            Record(each.offset() or 0, each.timestamp()[1] / 1000, each.value())
            for each in messages
        ]
        edits, causes = read_removals(self._static.metric, partition, records)
        self._add(edits, are_requests=True)
        self._rejected += (Rejected(*partition, *each, True) for each in causes.items())
        self._positions[partition] = records[-1].offset + 1
        self._count_bytes(messages)

    def _count_bytes(self, records: list[Message]) -> None:
        sample = records[:: len(records) // 16 + 1]
        self._record_bytes = 100 + sum(map(len, sample)) // len(sample)
        self._read_bytes += self._record_bytes * len(records)

    def _handle_error(self, message: Message) -> None:
        partition = partition_of_message(message)
        error = message.error()
        assert error
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._start_over()  # The offset is out of range. The restore reports the lost records.
        elif error.code() != KafkaError._PARTITION_EOF:
            log_or_raise(error, f"reading {partition.topic}")
        elif partition in self._positions:
            # Transaction markers and aborted records take offsets, and are never delivered.
            self._positions[partition] = max(self._positions[partition], message.offset() or 0)

    def _put_forgets(self, edits: Edits, transaction: Transaction) -> None:
        """Add what a reset must know of these edits, whatever else is left of them by then."""
        partition = Partition(self._names.forgets)
        for forgets in Forgets.of_rows(forgets_of(self._static, edits)):
            transaction.put(partition, pack(forgets))
        is_requested = edits.sources == source_of(self._names.requests, 0)
        if (edits.ops[is_requested] == DELETE).any():
            transaction.put(partition, pack(Forgets(has_requested_deletes=True)))

    def _report_rejected(self, rejected: list[Rejected]) -> None:
        self._metrics.events.labels("unknown", "rejected").inc(len(rejected))
        self._metrics.unreadable_removals.inc(sum(each.maybe_removal for each in rejected))
        logs.warn("records were rejected", see=self._names.rejects, cause=rejected[0].cause)

    def _report_lag(self) -> None:
        if self._clock.monotonic() - self._reported_at < _COMMIT_EVERY_S:
            return
        self._reported_at = self._clock.monotonic()
        for partition, lag in self._lags().items():
            self._metrics.input_lag.labels(*partition).set(lag)

    def _lags(self) -> dict[Partition, int]:
        ends = self._context.monitor.newest.inputs
        return {
            partition: max(0, ends.get(partition, 0) - position)
            for partition, position in self._positions.items()
            if partition.topic != self._names.requests
        }


def _by_source(offsets: dict[Partition, int]) -> dict[int, int]:
    return {source_of(*partition): offset for partition, offset in offsets.items()}


def find_resumption(context: Context, clients: Clients, partitions: list[Partition]) -> Resumption:
    """Block to find where reading of `partitions` goes on."""
    admin = context.admin
    reread = context.deployment.first_merger_state.reread
    inputs = {*context.settings.input_topics(), context.names.requests}
    reread = reread.for_topics(admin.ids(inputs & reread.topic_ids.keys()))
    offsets = _find_start_offsets(context, clients, partitions, reread)
    survey = Survey()
    if any(offset < reread.ends.get(source_of(*at), 0) for at, offset in offsets.items()):
        # Retention may have dropped records since the reset.
        lost_until_ms = find_lost_until_ms(clients, admin, context.settings.input_topics())
        reread = replace(reread, complete_from_ms=max(reread.complete_from_ms, lost_until_ms))
        if reread.survey_range:
            survey = read_survey(clients, admin, reread.survey_range)
    return Resumption(offsets, Fates(context.deployment.state.static, reread, survey))


def find_lost_until_ms(clients: Clients, admin: Admin, topics: Iterable[str]) -> int:
    """Block for the timestamp before which retention may have dropped an insert's delete.

    A single partition loses an insert before its delete, so there it is NEVER.
    """
    logs = admin.watermarks(admin.partitions(topics))
    lost_until_ms = NEVER
    for partition, log in logs.items():
        if log.start > 0 and len(logs) > 1:
            first = next(read_range(clients, partition, log), None)
            lost_until_ms = max(lost_until_ms, round(first.time_s * 1000) if first else FOREVER)
    return lost_until_ms


def _find_start_offsets(
    context: Context, clients: Clients, partitions: list[Partition], reread: Reread
) -> dict[Partition, int]:
    """Block to find the offset from which to read each of `partitions`."""
    admin = context.admin
    starts = admin.committed(context.names.route_group, partitions, settled=True)
    watermarks = admin.watermarks(partitions)
    kept_s = {topic: _tombstones_kept_s(admin, topic) for topic in {at.topic for at in partitions}}
    # The group's offsets may have expired or been wound back. The last snapshot's are never ahead
    # of them, and shards skip what they are sent twice.
    are_invalid = any(starts.get(each, -1) < watermarks[each].start for each in partitions)
    needs_state = are_invalid or any(map(math.isfinite, kept_s.values()))
    state = (read_merger_state(clients, admin) if needs_state else None) or MergerState()
    for partition, (first, end) in watermarks.items():
        source = source_of(*partition)
        committed = starts.get(partition)
        known = [each for each in (committed, state.offsets.get(source)) if each is not None]
        # After a reset, reading starts at the first record, and must get to where it was.
        offset = max(known, default=min(first, reread.below.get(source, first)))
        if partition.topic == context.names.requests:
            offset = max(offset, first)  # Only what is applied is trimmed.
        _require_offset(context, partition, offset, Watermarks(first, end))
        away_s = context.clock.time() - state.read_at_ms.get(source, math.inf) / 1000
        if offset < end and away_s > kept_s[partition.topic]:
            kept = spell_duration(kept_s[partition.topic])
            cause = f"was not read for longer than its delete.retention.ms of {kept}"
            _report_lost_input(context, partition, f"is compacted, and {cause}")
        starts[partition] = max(offset, first)
    return starts


def _tombstones_kept_s(admin: Admin, topic: str) -> float:
    """How long compaction leaves a topic's null records: for ever, unless it is compacted."""
    try:
        config = admin.topic_config(topic)
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise
        logs.info("cannot tell whether an input is compacted: allow DescribeConfigs", topic=topic)
        return math.inf
    if "compact" not in config.get("cleanup.policy", "") or "delete.retention.ms" not in config:
        return math.inf
    return int(config["delete.retention.ms"]) / 1000


def _require_offset(context: Context, partition: Partition, offset: int, log: Watermarks) -> None:
    if offset > log.end:
        raise ShoalError(
            f"{partition.topic} partition {partition.number} ends at offset {log.end}, but was "
            f"read up to {offset}: it was made again or has lost records. Rebuild the state with "
            "`shoal reset`"
        )
    if offset < log.start:
        cause = f"no longer has the offsets {offset} to {log.start - 1}, which were never read"
        _report_lost_input(context, partition, cause)


def _report_lost_input(context: Context, partition: Partition, cause: str) -> None:
    loss = f"{partition.topic} partition {partition.number} {cause}, so removals may be missing"
    if not context.settings.skip_lost_input:
        raise ShoalError(
            f"{loss}. Run once with --skip-lost-input, and send those removals again: "
            "see docs/operations.md"
        )
    logs.warn(f"skipping lost input: {loss}")
