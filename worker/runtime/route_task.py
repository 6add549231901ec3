"""The route step on Kafka: input partitions in, blocks and rejects out, in one transaction."""

import math
from collections.abc import Callable
from itertools import filterfalse

from confluent_kafka import KafkaError, Message, TopicPartition

from worker import logs
from worker.decode.registry import RegistryUnavailable
from worker.events import DELETE
from worker.kafka.background import Steps, in_background, is_finished
from worker.kafka.errors import log_or_raise
from worker.kafka.group import GroupMember
from worker.kafka.names import Partition
from worker.kafka.reader import Record, partition_of_message
from worker.kafka.reconnecting import ReconnectingConsumer
from worker.kafka.transactions import Transaction, TransactionalProducer
from worker.pipeline.blocks import Block, Edits, source_of
from worker.pipeline.route import Router, edits_of, forgotten_hashes
from worker.runtime.context import Context
from worker.runtime.intake import Intake, Rejected
from worker.runtime.offset_monitor import EndOffsets
from worker.runtime.resume import Resumption
from worker.storage.codec import pack
from worker.storage.forgets import Forgets
from worker.storage.requests import read_removals

_RECORDS_IN_BATCH = 5000
_FIRST_RECORD_BYTES = 80_000  # The size that a record is taken to have until one has been read.
_COMMIT_EVERY_S = 0.25
_COMMIT_EVERY_S_WHEN_BEHIND = 1.0  # Larger blocks are cheaper, and their events are late anyway.
_REGISTRY_PATIENCE_S = 2  # A lookup may take this long before the worker is not ready.
# Intake waits while a shard is this many routed records behind, plus some for each input partition.
_MOST_BACKLOG, _BACKLOG_FOR_INPUT = 400, 20


class RouteTask:
    _seeking: Steps[None] | None

    def __init__(
        self,
        context: Context,
        member: GroupMember,
        consumer: ReconnectingConsumer,
        producer: TransactionalProducer,
        find_resumption: Callable[[list[Partition]], Resumption],
    ) -> None:
        self._context, self._clock = context, context.clock
        self._member, self._consumer, self._producer = member, consumer, producer
        self._find_resumption = find_resumption
        self._static, self._dynamic = context.deployment.state.static, context.deployment.dynamic
        self._intake = Intake(context.settings, self._static.metric)
        self._record_bytes = _FIRST_RECORD_BYTES
        self._decoded_at = self._clock.monotonic()
        self._sent_at = -math.inf  # The first block tells the shards this worker's settings.
        self._reported_at = -math.inf
        context.metrics.input_age.since(self._clock.time())
        self._rewind()

    @property
    def not_ready_reason(self) -> str | None:
        if self._undecoded and self._clock.monotonic() - self._decoded_at > _REGISTRY_PATIENCE_S:
            return "waiting for the Schema Registry"
        return "finding the input's offsets" if self._seeking else None

    def run_once(self) -> bool:
        """Do a bounded amount of work. True if more is waiting."""
        self._member.poll()
        if self._consumer.reconnect_if_needed() or self._member.assignment != self._assignment:
            self._rewind()
        if self._seeking and is_finished(self._seeking):
            self._seeking = None
        if self._seeking:
            return False
        ends = self._context.monitor.newest
        self._note_ends(ends)
        is_paused = ends.backlog > _MOST_BACKLOG + _BACKLOG_FOR_INPUT * len(ends.inputs)
        is_busy = not is_paused and self._read()
        self._context.metrics.intake_paused.set(is_paused or bool(self._undecoded))
        self._report_lag()
        if self._positions != self._sent_positions:
            wait_s = _COMMIT_EVERY_S_WHEN_BEHIND if is_busy else _COMMIT_EVERY_S
        else:
            wait_s = math.inf if is_paused else self._context.deployment.schedule.idle_block_s
        is_full = self._read_bytes >= self._context.budget.bytes
        if is_full or self._clock.monotonic() - self._sent_at > wait_s:
            self._send()
        return is_busy

    def _rewind(self) -> None:
        """Drop all that is not committed, and read again from there."""
        self._consumer.client.unassign()
        self._context.metrics.input_lag.clear()
        self._assignment = dict(self._member.assignment)
        self._positions: dict[Partition, int] = {}
        self._sent_positions: dict[Partition, int] = {}
        self._start_router(Resumption({}))
        self._rejected: list[Rejected] = []
        self._read_bytes = 0
        self._undecoded: list[Message] = []
        self._seeking = self._seek() if self._assignment else None

    def _seek(self) -> Steps[None]:
        partitions = list(self._assignment)
        resumption = yield from in_background(
            lambda: self._find_resumption(partitions), "finding the input's offsets"
        )
        self._positions = resumption.offsets
        self._start_router(resumption)
        self._consumer.client.assign(
            [TopicPartition(*partition, start) for partition, start in self._positions.items()]
        )

    def _start_router(self, resumption: Resumption) -> None:
        token = self._context.deployment.state.token
        offsets = _by_source(resumption.offsets)
        self._router = Router(self._static, self._dynamic, offsets, token, resumption.fates)
        self._noted_ends: EndOffsets | None = None

    def _note_ends(self, ends: EndOffsets) -> None:
        if ends is not self._noted_ends:
            self._noted_ends = ends
            self._router.note_ends(_by_source(ends.inputs), int(ends.taken_s * 1000))

    def _read(self) -> bool:
        # Two batches fill a transaction, so fewer records are read at a time when they are large.
        batch_size = min(
            _RECORDS_IN_BATCH, self._context.budget.bytes // 2 // self._record_bytes + 1
        )
        messages = self._undecoded or self._consumer.client.consume(batch_size, 0)
        self._undecoded = []
        errors = list(filter(Message.error, messages))
        records = list(filterfalse(Message.error, messages)) if errors else messages
        requests = []
        topic = self._context.names.requests
        if topic in set(map(Message.topic, records)):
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
        is_full = len(messages) >= batch_size
        if records:
            self._context.metrics.input_age.since(self._clock.time())
            self._count_bytes(records)
        for message in errors:
            self._handle_error(message)
        return is_full

    def _add(self, edits: Edits) -> None:
        if ahead := self._router.add(edits, round(self._clock.time() * 1000)):
            self._context.metrics.clamped_times.inc(ahead)
            logs.warn("inserts have times in the future, and count as sent now", inserts=ahead)

    def _add_requests(self, messages: list[Message]) -> None:
        partition = partition_of_message(messages[0])
        records = [
            Record(each.offset() or 0, each.timestamp()[1] / 1000, each.value())
            for each in messages
        ]
        edits, causes = read_removals(self._static.metric, partition, records)
        self._add(edits)
        self._rejected += (Rejected(*partition, *each, True) for each in causes.items())
        self._positions[partition] = records[-1].offset + 1
        self._count_bytes(messages)

    def _count_bytes(self, records: list[Message]) -> None:
        sample = records[:: len(records) // 16 + 1]
        self._record_bytes = 100 + sum(map(len, sample)) // len(sample)
        self._read_bytes += self._record_bytes * len(records)

    def _handle_error(self, message: Message) -> None:
        partition, error = partition_of_message(message), message.error()
        assert error
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._rewind()  # The offset is out of range. `_seek` reports the lost records.
        elif error.code() != KafkaError._PARTITION_EOF:
            log_or_raise(error, f"reading {partition.topic}")
        elif partition in self._positions:
            # Transaction markers and aborted records take offsets, and are never delivered.
            self._positions[partition] = max(self._positions[partition], message.offset() or 0)

    def _send(self) -> None:
        names, metrics = self._context.names, self._context.metrics
        edits = self._router.take_edits()
        rejected = self._rejected
        self._rejected = []
        self._read_bytes = 0
        self._sent_at, self._sent_positions = self._clock.monotonic(), dict(self._positions)

        transaction = Transaction()
        transaction.offsets = self._sent_positions
        for shard, block in self._blocks(edits):
            transaction.put(Partition(names.routed, shard), pack(block))
        if edits:
            for forgets in self._forgets_of(edits):
                transaction.put(Partition(names.forgets), pack(forgets))
        transaction.put(Partition(names.rejects), (each.json() for each in rejected))
        if not self._producer.commit(transaction, self._member):
            self._rewind()
        elif rejected:
            metrics.events.labels("unknown", "rejected").inc(len(rejected))
            metrics.unreadable_removals.inc(sum(each.maybe_removal for each in rejected))
            logs.warn("records were rejected", see=names.rejects, cause=rejected[0].cause)

    def _blocks(self, edits: Edits | None) -> list[tuple[int, Block]]:
        context = self._context
        sources = list(_by_source(context.monitor.newest.inputs | self._positions))
        now_ms = round(self._clock.time() * 1000)
        assign_from = context.deployment.first_merger_state.assign_from
        self._noted_ends = None  # The offsets that are now sent may have reached them.
        return self._router.blocks(edits, _by_source(self._positions), sources, now_ms, assign_from)

    def _forgets_of(self, edits: Edits) -> list[Forgets]:
        """What a reset must know of these edits, whatever else is left of them by then."""
        records = list(Forgets.of_hashes(forgotten_hashes(self._static, edits)))
        is_requested = edits.sources == source_of(self._context.names.requests, 0)
        if (edits.ops[is_requested] == DELETE).any():
            records.append(Forgets(has_requested_deletes=True))
        return records

    def _report_lag(self) -> None:
        if self._clock.monotonic() - self._reported_at < _COMMIT_EVERY_S:
            return
        self._reported_at = self._clock.monotonic()
        ends = self._context.monitor.newest.inputs
        for partition, position in self._positions.items():
            if partition.topic != self._context.names.requests:
                lag = max(0, ends.get(partition, 0) - position)
                self._context.metrics.input_lag.labels(*partition).set(lag)


def _by_source(offsets: dict[Partition, int]) -> dict[int, int]:
    return {source_of(*partition): offset for partition, offset in offsets.items()}
