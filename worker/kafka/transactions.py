"""All writing by the worker: records and offsets go together, or not at all."""

import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from worker.kafka.background import on_own_thread
from worker.kafka.clients import Clients
from worker.kafka.faults import TIMEOUT_S, endure
from worker.kafka.membership import Membership
from worker.kafka.names import Place
from worker.kafka.reading import place_of
from worker.metrics import Metrics
from worker.pipeline.codec import pack

_RECORDS_IN_FLIGHT = 50_000
_REBALANCING = {
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.UNKNOWN_MEMBER_ID,
}

Written = dict[Place, int]  # The offset of a transaction's first record in each log.


class Outbox:
    """One transaction, gathered in memory so that it is open on the broker only for a moment."""

    def __init__(self) -> None:
        self.records: list[tuple[Place, bytes | None, bytes]] = []
        self.offsets: dict[Place, int] = {}
        self.when_committed: list[Callable[[Written], None]] = []
        self.bytes = 0

    def put(self, place: Place, values: Iterable[bytes], key: bytes | None = None) -> None:
        for value in values:
            self.records.append((place, key, value))
            self.bytes += len(value)

    def pack(self, place: Place, value: object) -> None:
        self.put(place, pack(value))


class Transactions:
    def __init__(self, clients: Clients, record_bytes: int, metrics: Metrics) -> None:
        self._clients, self._metrics = clients, metrics
        self._config = {
            "transactional.id": f"{clients.names.prefix}.{secrets.token_hex(8)}",
            "message.max.bytes": record_bytes + 100_000,
        }
        self._producer: Producer | None = None

    def commit(self, outbox: Outbox, membership: Membership) -> bool:
        """Block until the outcome. After False the transaction may or may not have committed."""
        written: Written = {}
        try:
            self._write(self._ready_producer(), outbox, membership, written)
        except KafkaException as error:
            self._metrics.transaction_failures.inc()
            is_rebalance = error.args[0].code() in _REBALANCING
            if not is_rebalance:
                endure(error, "a transaction")
            self._abort()
            if not is_rebalance:
                self._producer = None  # It may be stranded (renewable.py).
            return False
        for follow_up in outbox.when_committed:
            follow_up(written)
        return True

    def _write(
        self, producer: Producer, outbox: Outbox, membership: Membership, written: Written
    ) -> None:
        def note(error: KafkaError | None, message: Message) -> None:
            if error is None:
                written.setdefault(place_of(message), message.offset() or 0)

        producer.begin_transaction()
        # 1. Offsets first: the group fences a worker that lost its partitions before it can put
        #    bytes that have since been erased back on the broker's disk.
        if outbox.offsets:
            self._send_offsets(producer, outbox.offsets, membership.credentials)
        # 2. The records.
        for count, (place, key, value) in enumerate(outbox.records, start=1):
            producer.produce(place.topic, value, key, place.partition, on_delivery=note)
            if count % _RECORDS_IN_FLIGHT == 0 and producer.flush(TIMEOUT_S):
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        # 3. The commit. Until it is decided, a new owner waits for our offsets.
        producer.commit_transaction(TIMEOUT_S)

    def _send_offsets(
        self, producer: Producer, offsets: dict[Place, int], credentials: Any
    ) -> None:
        if credentials is None:
            raise KafkaException(KafkaError(KafkaError.UNKNOWN_MEMBER_ID))
        listed = [TopicPartition(*place, offset) for place, offset in offsets.items()]
        # After a broker's restart this call can ignore its timeout and block for ever
        # (confluentinc/librdkafka#5456). Its producer is then left behind; the next one fences it.
        send = partial(producer.send_offsets_to_transaction, listed, credentials, TIMEOUT_S)
        try:
            on_own_thread(send).result(TIMEOUT_S + 1)
        except TimeoutError:
            self._producer = None
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None

    def _ready_producer(self) -> Producer:
        if self._producer is None:
            producer = self._clients.producer(self._config)
            producer.init_transactions(TIMEOUT_S)  # This also ends what the last one left open.
            self._producer = producer
        return self._producer

    def _abort(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with suppress(KafkaException):
                producer.abort_transaction(TIMEOUT_S / 2)
                self._producer = producer
