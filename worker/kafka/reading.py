"""Reading logs from offsets of our choosing, apart from any group."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from worker.errors import ShoalError
from worker.kafka.admin import Admin, Span
from worker.kafka.clients import Clients
from worker.kafka.faults import TIMEOUT_S, endure
from worker.kafka.names import Place
from worker.pipeline.codec import Unpacker, UnreadableError, Value

_RECORDS_IN_POLL = 32


class CutError(Exception):
    """The log no longer has the offset that was to be read next."""


class Entry(NamedTuple):
    offset: int
    time_s: float
    value: bytes | None


class Cursor:
    """One log's records as they arrive. `position` also passes markers and aborted records."""

    def __init__(self, place: Place, position: int) -> None:
        self.place, self.position = place, position
        self.inbox: deque[Message] = deque()

    def entries(self) -> Iterator[Entry]:
        """Take what has arrived, without blocking."""
        while self.inbox:
            message = self.inbox.popleft()
            offset, error = message.offset() or 0, message.error()
            if error is None:
                self.position = offset + 1
                yield Entry(offset, message.timestamp()[1] / 1000, message.value())
            elif error.code() == KafkaError._PARTITION_EOF:
                self.position = max(self.position, offset)
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise CutError
            else:
                endure(error, f"reading {self.place.topic}")


class Logs:
    """One consumer that feeds any number of cursors."""

    def __init__(self, clients: Clients) -> None:
        self._consumer = clients.lasting_consumer()
        self._cursors: dict[Place, Cursor] = {}

    def open(self, place: Place, position: int) -> Cursor:
        self.drop(place)
        self._consumer.client.incremental_assign([TopicPartition(*place, position)])
        self._cursors[place] = Cursor(place, position)
        return self._cursors[place]

    def drop(self, place: Place) -> None:
        if self._cursors.pop(place, None):
            self._consumer.client.incremental_unassign([TopicPartition(*place)])

    def poll(self, wait_s: float = 0) -> bool:
        """Hand a bounded number of records to their cursors. True if there were any."""
        if self._consumer.renew_if_stranded():
            self._read_again()
        messages = self._consumer.client.consume(_RECORDS_IN_POLL, 0)
        if not messages and wait_s:
            messages = self._consumer.client.consume(1, wait_s)
        for message in messages:
            if cursor := self._cursors.get(place_of(message)):
                cursor.inbox.append(message)
            elif (error := message.error()) and not message.topic():
                endure(error, "reading")
        return bool(messages)

    def close(self) -> None:
        self._consumer.client.close()

    def _read_again(self) -> None:
        for place, cursor in self._cursors.items():
            cursor.inbox.clear()
            self._consumer.client.incremental_assign([TopicPartition(*place, cursor.position)])


def place_of(message: Message) -> Place:
    return Place(message.topic() or "", message.partition() or 0)


def read_span(clients: Clients, place: Place, span: Span) -> Iterator[Entry]:
    """Block to yield the committed records in `span`. Raises KafkaException if they don't come."""
    if span.start >= span.end:
        return
    with closing(Logs(clients)) as logs:
        cursor, heard_at = logs.open(place, span.start), time.monotonic()
        while cursor.position < span.end:
            if logs.poll(wait_s=0.1):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > 3 * TIMEOUT_S:
                raise _interrupted(f"{place.topic} gives no records")
            try:
                yield from (entry for entry in cursor.entries() if entry.offset < span.end)
            except CutError:
                raise _interrupted(f"{place.topic} was trimmed while it was read") from None


def read_values(
    clients: Clients, admin: Admin, place: Place, kind: type[Value], end: int | None = None
) -> Iterator[Value]:
    """Block to yield all that an internal log holds now, or holds below `end`."""
    span, unpacker = admin.spans([place])[place], Unpacker(kind)
    for entry in read_span(clients, place, span if end is None else Span(span.start, end)):
        with stopping_if_unreadable(place, entry):
            value = unpacker.feed(entry.value)
        if value is not None:
            yield value


@contextmanager
def stopping_if_unreadable(place: Place, entry: Entry) -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        raise ShoalError(
            f"the record at offset {entry.offset} of {place.topic} partition {place.partition} "
            f"{error}. Shoal does not go on without its state: see docs/operations.md"
        ) from None


def _interrupted(cause: str) -> KafkaException:
    return KafkaException(KafkaError(KafkaError._TIMED_OUT, cause))
