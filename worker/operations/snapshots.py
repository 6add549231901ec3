"""Reading what Shoal publishes."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import Any

import msgspec
import orjson
from confluent_kafka import KafkaException

from worker import logs
from worker.errors import ShoalError
from worker.kafka.admin import Admin, Watermarks
from worker.kafka.clients import Clients
from worker.kafka.errors import log_or_raise
from worker.kafka.names import Partition
from worker.kafka.reader import LogReader, OffsetOutOfRangeError, Record, read_range


def newest_snapshot(clients: Clients, admin: Admin) -> Record | None:
    for partition, log in admin.watermarks(admin.partitions([clients.names.snapshots])).items():
        # Markers and aborted records may lie between the newest snapshot and the log's end.
        end = log.end
        reach = 4
        while end > log.start:
            start = max(log.start, end - reach)
            if found := deque(read_range(clients, partition, Watermarks(start, end)), maxlen=1):
                return found.pop()
            end = start
            reach = reach * 4
    return None


class _GroupHeader(msgspec.Struct):
    group: str | None = None
    points: int = 1


class NewestSnapshots:
    """The newest snapshot of each group that has points. Without groups, there is one under ""."""

    def __init__(self) -> None:
        self.by_group: dict[str, bytes] = {}
        self.points: dict[str, int] = {}
        self.offsets: dict[str, int] = {}
        self.last: bytes | None = None  # Of any group, also of an emptied one.
        self.has_groups = False

    def add(self, record: bytes, offset: int = 0) -> None:
        try:
            header = msgspec.json.decode(record, type=_GroupHeader)
        except msgspec.DecodeError:
            header = _GroupHeader()  # Whoever uses the record will say what is wrong with it.
        if self.has_groups != (header.group is not None):
            self.by_group = {}
            self.points = {}
            self.offsets = {}
            self.has_groups = header.group is not None
        group = header.group or ""
        if header.points or not self.has_groups:
            self.by_group[group] = record
            self.points[group] = header.points
            self.offsets[group] = offset
        elif group in self.by_group:
            del self.by_group[group], self.points[group], self.offsets[group]
        self.last = record


def read_snapshots(clients: Clients, admin: Admin) -> tuple[NewestSnapshots, int]:
    """Block for every group's newest snapshot, and the offset of the last, or -1."""
    snapshots = NewestSnapshots()
    partition = Partition(clients.names.snapshots)
    if not ((newest := newest_snapshot(clients, admin)) and newest.value):
        return snapshots, -1
    snapshots.add(newest.value, newest.offset)
    if not snapshots.has_groups:
        return snapshots, newest.offset
    # Ask for the start before the end: a current snapshot is written again before it is trimmed.
    snapshots = NewestSnapshots()
    start = admin.watermarks([partition])[partition].start
    for record in read_range(
        clients, partition, Watermarks(start, admin.ends([partition])[partition])
    ):
        if record.value:
            snapshots.add(record.value, record.offset)
            newest = record
    return snapshots, newest.offset


def follow_snapshots(clients: Clients, admin: Admin, stop: threading.Event) -> Iterator[bytes]:
    """Yield each group's newest snapshot, then each later one, through any outage."""
    for records, _ in _follow(clients, admin, stop):
        yield from records


def _follow(
    clients: Clients, admin: Admin, stop: threading.Event
) -> Iterator[tuple[list[bytes], NewestSnapshots]]:
    """Yield new records, and the newest snapshots with them. After a reset there are none."""
    while not stop.is_set():
        try:
            snapshots, offset = read_snapshots(clients, admin)
            yield list(snapshots.by_group.values() or filter(None, [snapshots.last])), snapshots
            if offset >= 0:
                for record in _read_after(clients, admin, offset, snapshots, stop):
                    yield [record], snapshots
        except OffsetOutOfRangeError:
            continue
        except KafkaException as error:
            log_or_raise(error, "reading snapshots")
        stop.wait(0.5)


def _read_after(
    clients: Clients, admin: Admin, offset: int, snapshots: NewestSnapshots, stop: threading.Event
) -> Iterator[bytes]:
    """Add and yield the records after `offset`, until the topic has lost one of `snapshots`."""
    partition = Partition(clients.names.snapshots)
    with closing(LogReader(clients)) as reader:
        cursor = reader.open(partition, offset + 1)
        checked_at = time.monotonic()
        while not stop.is_set():
            reader.poll(wait_s=0.2)
            for record in cursor.records():
                offset = record.offset
                if record.value:
                    snapshots.add(record.value, offset)
                    yield record.value
            if time.monotonic() - checked_at > 1:
                checked_at = time.monotonic()
                oldest = min([offset, *snapshots.offsets.values()])
                log = admin.watermarks(admin.partitions([partition.topic])).get(partition)
                if not log or oldest < log.start or offset >= log.end:
                    return


class SnapshotFeed:
    """Keeps the newest snapshots for other threads."""

    def __init__(self) -> None:
        self.snapshots = NewestSnapshots()

    @contextmanager
    def following(self, clients: Clients, admin: Admin, stop: threading.Event) -> Iterator[None]:
        """Read the topic to its end, then follow it in the background.

        `stop` is set when the body ends or the reader fails.
        """
        has_read = threading.Event()

        def follow() -> None:
            for _, snapshots in _follow(clients, admin, stop):
                self.snapshots = snapshots
                has_read.set()

        with in_thread(follow, stop):
            while not (has_read.wait(0.05) or stop.is_set()):
                pass
            yield


@contextmanager
def in_thread(run: Callable[[], object], stop: threading.Event) -> Iterator[None]:
    """Call `run` beside the body. Whichever ends first sets `stop` for the other."""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        running.add_done_callback(lambda _: stop.set())
        try:
            yield
        finally:
            stop.set()
    running.result()


def receipts_end(clients: Clients, admin: Admin) -> int:
    partition = Partition(clients.names.receipts)
    return admin.ends([partition])[partition] if admin.partitions([partition.topic]) else 0


def await_receipt(
    clients: Clients, admin: Admin, request: str, removal: str, start: int, timeout_s: float
) -> dict[str, Any] | None:
    """Block for the receipt of one removal, from the offset `start` on."""
    partition = Partition(clients.names.receipts)
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline and not admin.partitions([partition.topic]):
        time.sleep(0.5)
    with closing(LogReader(clients)) as reader:
        cursor = reader.open(partition, start)
        while time.monotonic() < deadline:
            reader.poll(wait_s=0.2)
            for receipt in (orjson.loads(each.value) for each in cursor.records() if each.value):
                # The receipts of Shoal 0.1 have no `removal`.
                if receipt["request"] == request and receipt.get("removal") in (removal, None):
                    return receipt
    return None


# Following the newest records of `NAME.changes`.


KEPT = 50_000  # Of all groups together.
LISTED = 200  # Of one group.


class ChangeFeed:
    """Keeps recent changes for other threads."""

    def __init__(self) -> None:
        self._changes: deque[dict[str, Any]] = deque(maxlen=KEPT)

    def add(self, record: bytes) -> None:
        with suppress(orjson.JSONDecodeError):
            if isinstance(change := orjson.loads(record), dict):
                self._changes.appendleft(change)

    def of_group(self, group: str) -> list[dict[str, Any]]:
        """Newest first. Without groups, all are in the group ""."""
        changes = (each for each in self._changes.copy() if (each.get("group") or "") == group)
        return list(islice(changes, LISTED))

    def follow(self, clients: Clients, admin: Admin, stop: threading.Event) -> None:
        """Block until `stop`. No Kafka error ends it, because the map works without changes."""
        while not stop.is_set():
            try:
                self._read(clients, admin, stop)
            except ShoalError as error:
                logs.warn("the map lists no changes", cause=str(error))
                stop.wait(60)
            stop.wait(1)

    def _read(self, clients: Clients, admin: Admin, stop: threading.Event) -> None:
        partition = Partition(clients.names.changes)
        try:
            if not (log := admin.watermarks(admin.partitions([partition.topic])).get(partition)):
                return
            self._changes.clear()
            with closing(LogReader(clients)) as reader, suppress(OffsetOutOfRangeError):
                cursor = reader.open(partition, max(log.start, log.end - KEPT))
                while not stop.is_set():
                    reader.poll(wait_s=0.2)
                    for record in cursor.records():
                        self.add(record.value or b"")
        except KafkaException as error:
            log_or_raise(error, "reading changes")
