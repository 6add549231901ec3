"""The route step on Kafka: input partitions in, blocks and rejects out, in one transaction."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import filterfalse

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from worker import logs
from worker.decode.registry import RegistryUnavailable
from worker.kafka.background import Steps, in_background, is_finished
from worker.kafka.errors import log_or_raise
from worker.kafka.group import GroupMember
from worker.kafka.names import Partition
from worker.kafka.reader import partition_of_message
from worker.kafka.reconnecting import ReconnectingConsumer
from worker.kafka.transactions import Transaction, TransactionalProducer
from worker.pipeline.blocks import Block, Edits, source_of
from worker.pipeline.route import clamp_times, edits_of, forgotten_hashes, route
from worker.runtime.context import Context
from worker.runtime.intake import Intake, Rejected
from worker.storage.codec import pack
from worker.storage.forgets import Forgets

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
        find_start_offsets: Callable[[list[Partition]], dict[Partition, int]],
    ) -> None:
        self._context, self._clock = context, context.clock
        self._member, self._consumer, self._producer = member, consumer, producer
        self._find_start_offsets = find_start_offsets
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
        self._read_to_ms: dict[Partition, int] = {}
        self._edits: list[Edits] = []
        self._rejected: list[Rejected] = []
        self._read_bytes = 0
        self._undecoded: list[Message] = []
        self._seeking = self._seek() if self._assignment else None

    def _seek(self) -> Steps[None]:
        partitions = list(self._assignment)
        self._positions = yield from in_background(
            lambda: self._find_start_offsets(partitions), "finding the input's offsets"
        )
        self._consumer.client.assign(
            [TopicPartition(*partition, start) for partition, start in self._positions.items()]
        )

    def _read(self) -> bool:
        # Two batches fill a transaction, so fewer records are read at a time when they are large.
        batch_size = min(
            _RECORDS_IN_BATCH, self._context.budget.bytes // 2 // self._record_bytes + 1
        )
        messages = self._undecoded or self._consumer.client.consume(batch_size, 0)
        self._undecoded = []
        errors = list(filter(Message.error, messages))
        records = list(filterfalse(Message.error, messages)) if errors else messages
        try:
            batches = self._intake.take(records)
        except RegistryUnavailable:
            self._undecoded = messages
            return False
        self._decoded_at = self._clock.monotonic()
        for batch in batches:
            columns = batch.sources, batch.offsets, batch.timestamps_ms
            self._edits.append(self._clamped(edits_of(self._static, batch.events, *columns)))
            self._rejected += batch.rejected
            for partition, (offset, timestamp_ms) in batch.last_records.items():
                self._positions[partition], self._read_to_ms[partition] = offset + 1, timestamp_ms
        is_full = len(messages) >= batch_size
        if records:
            self._context.metrics.input_age.since(self._clock.time())
            self._count_bytes(records)
        for message in errors:
            self._handle_error(message)
        return is_full

    def _clamped(self, edits: Edits) -> Edits:
        now_us = round(self._clock.time() * 1e6)
        if ahead := clamp_times(edits, self._dynamic.clock_skew_ms, now_us):
            self._context.metrics.clamped_times.inc(ahead)
            logs.warn("inserts have times in the future, and count as sent now", inserts=ahead)
        return edits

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
        edits, rejected = Edits.joined(self._edits) if self._edits else None, self._rejected
        self._edits, self._rejected, self._read_bytes = [], [], 0
        self._sent_at, self._sent_positions = self._clock.monotonic(), dict(self._positions)

        transaction = Transaction()
        transaction.offsets = self._sent_positions
        for shard, block in self._blocks(edits):
            transaction.put(Partition(names.routed, shard), pack(block))
        if edits:
            for forgets in Forgets.in_pieces(forgotten_hashes(self._static, edits)):
                transaction.put(Partition(names.forgets), pack(forgets))
        transaction.put(Partition(names.rejects), (each.json() for each in rejected))
        if not self._producer.commit(transaction, self._member):
            self._rewind()
        elif rejected:
            metrics.events.labels("unknown", "rejected").inc(len(rejected))
            metrics.unreadable_removals.inc(sum(each.maybe_removal for each in rejected))
            logs.warn("records were rejected", see=names.rejects, cause=rejected[0].cause)

    def _blocks(self, edits: Edits | None) -> Iterator[tuple[int, Block]]:
        template = self._block_template()
        assign_from = self._context.deployment.first_merger_state.assign_from
        if edits and (is_reread := edits.are_below(assign_from)).any():
            first = replace(template, offsets={}, read_to_ms={}, is_reread=True)
            yield from route(self._static, edits.take(np.flatnonzero(is_reread)), first)
            edits = edits.take(np.flatnonzero(~is_reread))
        yield from route(self._static, edits, template)

    def _block_template(self) -> Block:
        ends, now_ms = self._context.monitor.newest, round(self._clock.time() * 1000)
        read_to_ms = {at: min(time_ms, now_ms) for at, time_ms in self._read_to_ms.items()}
        for partition, position in self._positions.items():
            if position >= ends.inputs.get(partition, position + 1):
                read_to_ms[partition] = int(ends.taken_s * 1000)
        return Block(
            now_ms,
            self._dynamic,
            token=self._context.deployment.state.token,
            sources=[source_of(*partition) for partition in ends.inputs.keys() | self._positions],
            offsets={source_of(*at): offset for at, offset in self._positions.items()},
            read_to_ms={source_of(*at): time_ms for at, time_ms in read_to_ms.items()},
        )

    def _report_lag(self) -> None:
        if self._clock.monotonic() - self._reported_at < _COMMIT_EVERY_S:
            return
        self._reported_at = self._clock.monotonic()
        ends = self._context.monitor.newest.inputs
        for partition, position in self._positions.items():
            lag = max(0, ends.get(partition, 0) - position)
            self._context.metrics.input_lag.labels(*partition).set(lag)
