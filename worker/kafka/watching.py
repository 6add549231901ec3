"""Reading what Shoal publishes."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import orjson
from confluent_kafka import KafkaException

from worker.kafka.admin import Admin, Span
from worker.kafka.clients import Clients
from worker.kafka.faults import endure
from worker.kafka.names import Place
from worker.kafka.reading import CutError, Entry, Logs, read_span


def newest_snapshot(clients: Clients, admin: Admin) -> Entry | None:
    for place, span in admin.spans(admin.places([clients.names.snapshots])).items():
        # Markers and aborted records may lie between the newest snapshot and the log's end.
        end, reach = span.end, 4
        while end > span.start:
            start = max(span.start, end - reach)
            if found := deque(read_span(clients, place, Span(start, end)), maxlen=1):
                return found.pop()
            end, reach = start, reach * 4
    return None


def follow_snapshots(clients: Clients, admin: Admin, stop: threading.Event) -> Iterator[bytes]:
    """Yield the newest snapshot, then each later one, through any outage."""
    while not stop.is_set():
        try:
            if newest := newest_snapshot(clients, admin):
                with closing(Logs(clients)) as logs:
                    cursor = logs.open(Place(clients.names.snapshots), newest.offset)
                    while not stop.is_set():
                        logs.poll(wait_s=0.2)
                        yield from (entry.value for entry in cursor.entries() if entry.value)
        except CutError:
            continue
        except KafkaException as error:
            endure(error, "reading snapshots")
        stop.wait(0.5)


class SnapshotFeed:
    """Keeps the newest snapshot at hand for other threads."""

    newest: bytes | None = None

    @contextmanager
    def following(self, clients: Clients, admin: Admin, stop: threading.Event) -> Iterator[None]:
        """Follow in the background. Whichever side ends first sets `stop` for the other."""

        def follow() -> None:
            for record in follow_snapshots(clients, admin, stop):
                self.newest = record

        with ThreadPoolExecutor() as pool:
            following = pool.submit(follow)
            following.add_done_callback(lambda _: stop.set())
            try:
                yield
            finally:
                stop.set()
        following.result()


def receipts_end(clients: Clients, admin: Admin) -> int:
    place = Place(clients.names.receipts)
    return admin.ends([place])[place] if admin.places([place.topic]) else 0


def await_receipt(
    clients: Clients, admin: Admin, request: str, start: int, timeout_s: float
) -> dict[str, Any] | None:
    """Block for the first receipt for `request` from the offset `start` on."""
    place, deadline = Place(clients.names.receipts), time.monotonic() + timeout_s
    while time.monotonic() < deadline and not admin.places([place.topic]):
        time.sleep(0.5)
    with closing(Logs(clients)) as logs:
        cursor = logs.open(place, start)
        while time.monotonic() < deadline:
            logs.poll(wait_s=0.2)
            for entry in cursor.entries():
                if entry.value and (receipt := orjson.loads(entry.value))["request"] == request:
                    return receipt
    return None
