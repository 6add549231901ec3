"""Measuring workers, and the bare loop that they are compared with, on a real broker."""

import gc
import io
import os
import subprocess
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import orjson
from confluent_kafka import Producer, TopicPartition

from algorithms.core.arrays import Array
from scripts.benchmark._streams import Record
from scripts.fleet import Fleet, Snapshot, flush, produce, reflects
from scripts.local_broker import LocalBroker
from scripts.worker_process import ROOT
from worker.kafka.names import Partition
from worker.operations.snapshots import follow_snapshots

_LONGEST_TRANSACTION_MS = 900_000
_BURST = 1000  # Each has as many deletes as any other.
_LAST_RELEASE = "941ed92"


class Run(NamedTuple):
    cpu_s: float  # Of all workers, with their client threads.
    wall_s: float
    snapshot: Snapshot


@contextmanager
def own_broker() -> Iterator[LocalBroker]:
    with tempfile.TemporaryDirectory() as folder, LocalBroker(Path(folder)) as broker:
        yield broker


@contextmanager
def started(
    broker: LocalBroker, settings: dict[str, object], workers: int = 1, partitions: int = 3
) -> Iterator[Fleet]:
    with Fleet(broker.bootstrap, broker.directory, **settings) as fleet:
        fleet.create_input(partitions)
        for _ in range(workers):
            fleet.start()
        fleet.balanced()
        fleet.caught_up()
        yield fleet


def send(producer: Producer, topic: str, records: Iterable[Record]) -> None:
    for key, value in records:
        produce(producer, topic, value, key)
    flush(producer)


def work_through(fleet: Fleet, records: Iterable[Record]) -> Run:
    """Time workers on a backlog. A transaction hides it from them until all of it is there."""
    producer = fleet.producer(
        transactional_id=fleet.input, transaction_timeout_ms=_LONGEST_TRANSACTION_MS
    )
    producer.init_transactions()
    producer.begin_transaction()
    send(producer, fleet.input, records)
    ends = fleet.input_ends()
    cpu_s = fleet.metric("process_cpu_seconds_total")
    started_s = time.monotonic()
    producer.commit_transaction()
    # Followed, since polling for the newest would take a good part of the machine.
    snapshots = map(orjson.loads, follow_snapshots(fleet.clients, fleet.admin, threading.Event()))
    snapshot = next(each for each in snapshots if reflects(each, ends))
    wall_s = time.monotonic() - started_s
    return Run(fleet.metric("process_cpu_seconds_total") - cpu_s, wall_s, snapshot)


def bare_loop_cpu_s(fleet: Fleet, starts: dict[Partition, int], count: int) -> float:
    """Just read and parse the input, with the worker's client settings and no garbage collector."""
    with closing(fleet.clients.consumer()) as consumer:
        gc.disable()
        started_s = time.process_time()
        consumer.assign([TopicPartition(*place, start) for place, start in starts.items()])
        while count:
            for message in consumer.consume(min(count, 1000), 0.1):
                if not message.error():
                    orjson.loads(message.value() or b"")
                    count -= 1
        spent_s = time.process_time() - started_s
        gc.enable()
    return spent_s


def restore_s(fleet: Fleet) -> float:
    """Kill the one worker, and time its successor from assignment to its first snapshot."""
    fleet.kill(fleet.workers[0])
    worker = fleet.start()
    fleet.wait_for(lambda: worker.samples("shoal_shard_restoring"), "the assignment")
    assigned_s = time.monotonic()
    fleet.wait_for(lambda: worker.metric("shoal_snapshots_total"), "a snapshot")
    return time.monotonic() - assigned_s


def memory_bytes(fleet: Fleet) -> float:
    return fleet.metric("process_resident_memory_bytes")


def log_bytes(data: Path, name: str) -> int:
    """The size of one Shoal's topics on a broker's disk."""
    total = 0
    for segment in data.glob(f"{name}.*/*.log*"):
        with suppress(FileNotFoundError):
            total += segment.stat().st_size
    return total


def delays_s(fleet: Fleet, records: list[Record], rate: float) -> Array:
    """Send records to an input of one partition at `rate`, and time each burst until snapshots
    reflect it. It counts from when the burst was due, so a slow producer cannot flatter it."""
    (first,) = fleet.input_ends().values()
    starts = range(0, len(records), _BURST)
    with ThreadPoolExecutor() as pool:
        arrivals = pool.submit(_arrivals, fleet, first + len(records))
        producer = fleet.producer()
        began_s = time.monotonic()
        for start in starts:
            time.sleep(max(0, began_s + start / rate - time.monotonic()))
            for key, value in records[start : start + _BURST]:
                produce(producer, fleet.input, value, key)
            producer.poll(0)
        flush(producer)
        offsets, times_s = np.array(arrivals.result()).T
    ends = first + np.minimum(np.array(starts) + _BURST, len(records))
    return times_s[np.searchsorted(np.maximum.accumulate(offsets), ends)] - (
        began_s + np.array(starts) / rate
    )


@contextmanager
def released(is_wanted: bool = True) -> Iterator[None]:
    """Workers that start within it run the last release."""
    checkout = ROOT / ".cache" / _LAST_RELEASE
    if is_wanted and not checkout.exists():
        archive = subprocess.check_output(["git", "archive", _LAST_RELEASE], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(checkout, filter="data")
    variables = {"PYTHONSAFEPATH": "1", "PYTHONPATH": str(checkout)} if is_wanted else {}
    with mock.patch.dict(os.environ, variables):
        yield


def _arrivals(fleet: Fleet, end: int) -> list[tuple[int, float]]:
    """Each snapshot's offset, and when it was read."""
    arrivals = []
    for record in follow_snapshots(fleet.clients, fleet.admin, threading.Event()):
        arrivals.append((orjson.loads(record)["offsets"][fleet.input]["0"], time.monotonic()))
        if arrivals[-1][0] >= end:
            break
    return arrivals
