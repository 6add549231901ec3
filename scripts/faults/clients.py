"""What runs beside the workers, each on a thread: a producer, consumers and a search of disks."""

import random
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from scripts.faults.checks import Search
from scripts.faults.traffic import GROUP_SHARES, NAME_PATTERN, Traffic
from scripts.fleet import Fleet, centres, flush, produce, reflects
from scripts.local_broker import LocalBroker, LocalCluster
from worker.kafka.names import Partition
from worker.kafka.reader import LogReader, OffsetOutOfRangeError, partition_of_message

_EVENTS_IN_BATCH = 50
_BATCH_EVERY_S = 0.2
_BATCHES_IN_CROWD = 25


@dataclass
class Batch:
    """Events that were sent together. Times are monotonic."""

    sent_s: float
    unacknowledged: int
    acknowledged_s: float | None = None
    published_s: float | None = None  # When the first snapshot that reflects them arrived.
    ends: dict[Partition, int] = field(default_factory=dict)

    def on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error:
            raise KafkaException(error)
        self.ends[partition_of_message(message)] = (message.offset() or 0) + 1
        self.unacknowledged -= 1
        if not self.unacknowledged:
            self.acknowledged_s = time.monotonic()


class Arrival(NamedTuple):
    at_s: float
    key: str
    value: Any


class Follower:
    """Reads each record of a topic once, unless it is trimmed while the reader is cut off."""

    def __init__(self, fleet: Fleet, topic: str) -> None:
        self.records: list[Arrival] = []
        self._fleet = fleet
        self._partition = Partition(topic)
        self._position = 0

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(0.1):
            with suppress(OffsetOutOfRangeError, KafkaException):
                self._read(stop)

    def _read(self, stop: threading.Event) -> None:
        start = self._fleet.admin.watermarks([self._partition])[self._partition].start
        with closing(LogReader(self._fleet.clients)) as reader:
            cursor = reader.open(self._partition, max(self._position, start))
            while not stop.is_set():
                reader.poll(wait_s=0.1)
                for record in cursor.records():
                    key = (record.key or b"").decode()
                    value = orjson.loads(record.value or b"null")
                    self.records.append(Arrival(time.monotonic(), key, value))
                    self._position = record.offset + 1


class Searcher:
    """Searches the brokers' files for removed ids as soon as an erasure is confirmed."""

    def __init__(
        self, fleet: Fleet, cluster: LocalCluster, traffic: Traffic, erasures: Follower
    ) -> None:
        self.searches: list[Search] = []
        self.confirmed = 0  # The erasures that a search has followed.
        self._fleet = fleet
        self._brokers = cluster.brokers
        self._removed_by = traffic.removed_by
        self._erasures = erasures.records

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(0.05):
            if (confirmed := len(self._erasures)) > self.confirmed:
                found = set().union(*(names_in(self._fleet, each) for each in self._brokers))
                requests = {at for at, ids in self._removed_by.copy().items() if ids & found}
                self.searches.append(Search(confirmed, requests))
                self.confirmed = confirmed


def names_in(fleet: Fleet, broker: LocalBroker) -> set[str]:
    """The ids and subjects in the files of Shoal's topics."""
    found: set[bytes] = set()
    for file in broker.data.glob(f"{fleet.name}.*/*"):
        if "index" in file.name:
            continue
        # A segment is renamed before it is deleted.
        for path in (file, file.with_name(f"{file.name}.deleted")):
            with suppress(FileNotFoundError):
                found.update(NAME_PATTERN.findall(path.read_bytes()))
    return {name.decode() for name in found}


class Feeder:
    """A plain producer. It sends ordinary events, and removes centres as a moderator would."""

    def __init__(self, fleet: Fleet, traffic: Traffic, snapshots: Follower) -> None:
        self.batches: list[Batch] = []
        self._fleet = fleet
        self._traffic = traffic
        self._snapshots = snapshots.records
        self._published = 0
        self._seen = 0

    def run(self, stop: threading.Event) -> None:
        # Idempotence keeps the order of an id's events. All timeouts are the client's defaults.
        producer = Producer(
            {
                "bootstrap.servers": self._fleet.clients.bootstrap,
                "enable.idempotence": True,
                "partitioner": "murmur2_random",
                "log_level": 0,
            }
        )
        choose = random.Random(0).choice
        while not stop.is_set():
            events = [self._traffic.ordinary() for _ in range(_EVENTS_IN_BATCH)]
            if len(self.batches) % _BATCHES_IN_CROWD == 0:
                events += self._traffic.next_crowd()
            published = self._newest_centres(choose(list(GROUP_SHARES)))
            if published and (removal := self._traffic.moderation(choose(published))):
                events.append(removal)
            self.batches.append(batch := Batch(time.monotonic(), len(events)))
            for event in events:
                value = orjson.dumps(event)
                key = event.get("id")
                produce(producer, self._fleet.input, value, key, on_delivery=batch.on_delivery)
            while (left_s := batch.sent_s + _BATCH_EVERY_S - time.monotonic()) > 0:
                producer.poll(left_s)
        flush(producer)

    def _newest_centres(self, group: str) -> list[str]:
        newest_first = reversed(self._snapshots)
        return next((centres(each.value) for each in newest_first if each.key == group), [])

    def is_published(self, count: int) -> bool:
        """Whether snapshots have reflected the first `count` batches."""
        while self._published < count and self._seen < len(self._snapshots):
            batch = self.batches[self._published]
            if batch.acknowledged_s is None:
                break
            arrived_s, _, snapshot = self._snapshots[self._seen]
            if reflects(snapshot, batch.ends):
                batch.published_s = arrived_s
                self._published += 1
            else:
                self._seen += 1
        return self._published >= count
