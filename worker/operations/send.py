"""Writes events to an input topic, as `shoal send` and `shoal forget` do."""

import secrets
import time

import numpy as np
import orjson

from algorithms.core.metric import Metric
from worker.config.mapping import Mapping
from worker.config.settings import Settings
from worker.decode.encode import encode_events
from worker.decode.points import vertex_metric
from worker.decode.records import RecordDecoder
from worker.errors import UsageError
from worker.events import DELETE, Events
from worker.kafka.admin import Admin
from worker.kafka.clients import Clients
from worker.kafka.producer import BlockingProducer
from worker.pipeline.blocks import source_of
from worker.pipeline.receipts import removal_name
from worker.runtime.intake import OWN_FORMAT

_ANY_PARTITION = -1
_BROKER_DEFAULT = -1
_PROPERTIES = {
    "partitioner": "murmur2_random",
    "linger.ms": 20,
    "message.timeout.ms": 60_000,
}


def forget_record(id_: str | None, subject: str | None, request: str) -> bytes:
    """Raises UsageError unless workers would honour all of it."""
    named = {"id": id_, "subject": subject, "request": request}
    try:
        record = orjson.dumps({"op": "forget"} | {key: text for key, text in named.items() if text})
    except orjson.JSONEncodeError:
        raise UsageError("the id, subject and request must be valid Unicode") from None
    decoder = RecordDecoder(Metric("geo"), Mapping())
    events, _ = decoder.decode([record], [None], np.zeros(1, np.int64))
    read = (*events.ids.texts(), *events.subjects.texts(), *events.requests.values())
    if read != (id_ or "", subject or "", request):
        raise UsageError("the id, subject or request is longer than its limit in docs/events.md")
    return record


def send_forget(clients: Clients, topic: str, record: bytes) -> str:
    """Block until the topic has the record, and return the `removal` that its receipt will have."""
    producer = BlockingProducer(clients, _PROPERTIES | {"delivery.report.only.error": False})
    producer.send(topic, record, _random_key(), headers=[OWN_FORMAT])
    producer.flush()
    sent = producer.last_delivered
    assert sent
    return removal_name(source_of(topic, sent.partition()), sent.offset() or 0)


class Sender:
    def __init__(self, settings: Settings, clients: Clients, admin: Admin) -> None:
        self.topic = settings.input_topics()[0]
        self.sent = 0  # Records. The broker has them after `flush`.
        self._append = settings.mapping().append
        self._skew_s = settings.clock_skew
        self._partition = _ANY_PARTITION
        if not admin.partitions([self.topic]):
            admin.create(self.topic, _BROKER_DEFAULT, _BROKER_DEFAULT, {})
        self._producer = BlockingProducer(clients, _PROPERTIES)

    def send_events(self, events: Events, metric: Metric, with_times: bool) -> None:
        written_as = vertex_metric(metric) if self._append else metric
        keys, values = encode_events(events, written_as, with_times)
        by_subject = np.flatnonzero((events.ops == DELETE) & (events.subjects.lengths > 0))
        first_by_subject = by_subject[0] if len(by_subject) else None
        for row, (key, value) in enumerate(zip(keys, values, strict=True)):
            if row == first_by_subject and self._partition == _ANY_PARTITION:
                # Only offsets can order a subject's delete against inserts under any id. So the
                # rest goes to one partition, once it is clearly later than all that went before.
                self.flush()
                time.sleep(self._skew_s + 0.01)
                self._partition = 0
            self.send(key, value)

    def send_vertices(self, events: Events, metric: Metric) -> None:
        """Send whole trajectories to workers that append: a delete, and then each vertex."""
        for key, value in zip(*encode_events(events, metric, with_times=True), strict=True):
            record = orjson.loads(value)
            self.send(key, orjson.dumps({"op": "delete", "id": record["id"]}))
            for vertex in record.get("point") or ():
                self.send(key, orjson.dumps(record | {"point": vertex}))

    def send(self, key: bytes | None, value: bytes) -> None:
        self._producer.send(
            self.topic, value, key or _random_key(), partition=self._partition, headers=[OWN_FORMAT]
        )
        self.sent += 1

    def flush(self) -> None:
        """Block until the broker has all that was sent."""
        self._producer.flush()


def _random_key() -> bytes:
    """A compacted topic refuses records without a key."""
    return secrets.token_hex(8).encode()
