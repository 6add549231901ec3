"""The route step on Kafka: input partitions in, blocks and rejects out, in one transaction."""

import time
from itertools import filterfalse

from confluent_kafka import KafkaError, Message, TopicPartition

from worker import logs
from worker.formats.registry import RegistryUnavailable
from worker.kafka.background import Task, in_background, is_finished
from worker.kafka.context import Context
from worker.kafka.faults import endure
from worker.kafka.forgets import Forgets
from worker.kafka.intake import Intake, Taken
from worker.kafka.membership import Membership
from worker.kafka.names import Place
from worker.kafka.reading import place_of
from worker.kafka.resume import input_starts
from worker.kafka.transactions import Outbox, Transactions
from worker.pipeline.blocks import Block, Edits, Progress, source_of
from worker.pipeline.route import edits_of, forgotten_hashes, route, rules_of

_RECORDS_IN_BATCH = 5000
_BYTES_IN_BATCH = 8_000_000
_COMMIT_EVERY_S = 0.25
_COMMIT_EVERY_S_WHEN_BEHIND = 1.0  # Larger blocks are cheaper, and their events are late anyway.
_COMMIT_BYTES = 16_000_000
_REGISTRY_RETRY_S = 5
# Intake waits while a shard is this many routed records behind. Each router adds some a second.
_MOST_BACKLOG, _BACKLOG_FOR_INPUT = 400, 20


class Router:
    _seeking: Task[None] | None

    def __init__(self, context: Context, transactions: Transactions) -> None:
        self._context, self._transactions = context, transactions
        self._intake = Intake(context.settings, context.footing.plan.shape.metric)
        self._consumer = context.clients.lasting_consumer()
        self.membership = Membership(
            context.clients, context.names.route_group, context.settings.input_topics()
        )
        self._batch_size = 100
        self._sent_at = time.monotonic()
        self._rewind()

    @property
    def obstacle(self) -> str | None:
        if self._undecoded:
            return "waiting for the Schema Registry"
        return "finding the input's offsets" if self._seeking else None

    def turn(self) -> bool:
        """Do a bounded amount of work. True if more is waiting."""
        self.membership.poll()
        if self._consumer.renew_if_stranded() or self.membership.tenures != self._tenures:
            self._rewind()
        if self._seeking and is_finished(self._seeking):
            self._seeking = None
        if self._seeking:
            return False
        outlook = self._context.janitor.outlook
        is_held = outlook.backlog > _MOST_BACKLOG + _BACKLOG_FOR_INPUT * len(outlook.input_ends)
        is_busy = not is_held and self._read()
        self._context.metrics.intake_paused.set(is_held or bool(self._undecoded))
        has_news = self._positions != self._sent_positions
        news_s = _COMMIT_EVERY_S_WHEN_BEHIND if is_busy else _COMMIT_EVERY_S
        wait_s = news_s if has_news else self._context.footing.timing.heartbeat_s
        if time.monotonic() - self._sent_at >= wait_s or self._taken_bytes >= _COMMIT_BYTES:
            self._report_lag()
            if has_news or not is_held:
                self._send()
        return is_busy

    def close(self) -> None:
        self.membership.close()
        self._consumer.client.close()

    def _rewind(self) -> None:
        """Forget all that is not committed, and read again from there."""
        self._consumer.client.unassign()
        self._context.metrics.input_lag.clear()
        self._tenures = dict(self.membership.tenures)
        self._positions: dict[Place, int] = {}
        self._sent_positions: dict[Place, int] = {}
        self._read_to_ms: dict[Place, int] = {}
        self._taken: list[Taken] = []
        self._taken_bytes = 0
        self._undecoded: list[Message] = []
        self._decode_at = 0.0
        self._seeking = self._seek() if self._tenures else None

    def _seek(self) -> Task[None]:
        places = list(self._tenures)
        self._positions = yield from in_background(
            lambda: input_starts(self._context, places), "finding the input's offsets"
        )
        self._consumer.client.assign(
            [TopicPartition(*at, start) for at, start in self._positions.items()]
        )

    def _read(self) -> bool:
        if time.monotonic() < self._decode_at:
            return False
        messages = self._undecoded or self._consumer.client.consume(self._batch_size, 0)
        self._undecoded = []
        notices = list(filter(Message.error, messages))
        records = list(filterfalse(Message.error, messages)) if notices else messages
        try:
            taken = self._intake.take(records)
        except RegistryUnavailable as error:
            logs.warn("waiting for the Schema Registry", cause=str(error))
            self._undecoded, self._decode_at = messages, time.monotonic() + _REGISTRY_RETRY_S
            return False
        self._taken += taken
        for last_records in (run.last_records for run in taken):
            for place, (offset, stamp_ms) in last_records.items():
                self._positions[place], self._read_to_ms[place] = offset + 1, stamp_ms
        is_full = len(messages) >= self._batch_size
        if records:
            self._size_batches(records)
        for notice in notices:
            self._heed(notice)
        return is_full

    def _size_batches(self, records: list[Message]) -> None:
        """Read fewer records at a time when they are large."""
        sample = records[:: len(records) // 16 + 1]
        record_bytes = 100 + sum(map(len, sample)) // len(sample)
        self._batch_size = min(_RECORDS_IN_BATCH, _BYTES_IN_BATCH // record_bytes + 1)
        self._taken_bytes += record_bytes * len(records)

    def _heed(self, notice: Message) -> None:
        place, error = place_of(notice), notice.error()
        assert error
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._rewind()  # Seeking will tell what is lost.
        elif error.code() != KafkaError._PARTITION_EOF:
            endure(error, f"reading {place.topic}")
        elif place in self._positions:
            # Transaction markers and aborted records take offsets, and are never delivered.
            self._positions[place] = max(self._positions[place], notice.offset() or 0)

    def _send(self) -> None:
        context, plan = self._context, self._context.footing.plan
        taken, self._taken, self._taken_bytes = self._taken, [], 0
        self._sent_at, self._sent_positions = time.monotonic(), dict(self._positions)
        runs = [
            edits_of(plan, run.events, run.sources, run.offsets, run.stamps_ms) for run in taken
        ]
        edits = Edits.joined(runs) if runs else None
        rejected = [each for run in taken for each in run.rejected]

        outbox = Outbox()
        outbox.offsets = self._sent_positions
        for shard, block in route(plan, edits, self._last_block()):
            outbox.pack(Place(context.names.routed, shard), block)
        if edits:
            for forgets in Forgets.in_pieces(forgotten_hashes(plan, edits)):
                outbox.pack(Place(context.names.forgets), forgets)
        outbox.put(Place(context.names.rejects), (each.json() for each in rejected))
        if not self._transactions.commit(outbox, self.membership):
            self._rewind()
        elif rejected:
            context.metrics.events.labels("unknown", "rejected").inc(len(rejected))
            context.metrics.unreadable_removals.inc(sum(each.maybe_removal for each in rejected))
            logs.warn("records were rejected", see=context.names.rejects, cause=rejected[0].cause)

    def _last_block(self) -> Block:
        outlook, now_ms = self._context.janitor.outlook, time.time_ns() // 1_000_000
        read_to_ms = {place: min(stamp_ms, now_ms) for place, stamp_ms in self._read_to_ms.items()}
        for place, position in self._positions.items():
            if position >= outlook.input_ends.get(place, position + 1):
                read_to_ms[place] = int(outlook.taken_s * 1000)
        progress = Progress(
            offsets={source_of(*place): offset for place, offset in self._positions.items()},
            read_to_ms={source_of(*place): stamp_ms for place, stamp_ms in read_to_ms.items()},
        )
        inputs = [source_of(*place) for place in outlook.input_ends.keys() | self._positions]
        return Block(now_ms, rules_of(self._context.settings), inputs, progress=progress)

    def _report_lag(self) -> None:
        ends = self._context.janitor.outlook.input_ends
        for place, position in self._positions.items():
            lag = max(0, ends.get(place, 0) - position)
            self._context.metrics.input_lag.labels(*place).set(lag)
