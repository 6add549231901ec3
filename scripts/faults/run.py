"""One fault run from end to end."""

import random
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import orjson
from confluent_kafka import KafkaException

from scripts.faults.checks import Record
from scripts.faults.strikes import SESSION_S, WORKERS, Strikes
from scripts.faults.traffic import RADIUS, Traffic
from scripts.fleet import Fleet, Snapshot, centres, flush, produce
from scripts.local_broker import LocalBroker
from worker.kafka.names import Place
from worker.kafka.reading import CutError, Logs

SETTINGS = {
    "metric": "geo",
    "shards": 4,
    "seed": 1,
    "radius": RADIUS,
    "half_life": "none",
    "snapshot_interval": "0.25s",
    "erase_within": "30s",  # Checkpoints and trims are then always under way.
    "kafka_session_timeout_ms": SESSION_S * 1000,
    "kafka_heartbeat_interval_ms": 300,
    "kafka_max_poll_interval_ms": 30_000,
    "kafka_transaction_timeout_ms": 5000,
}
_FIRST_EVENTS = 100_000
_EVENTS_IN_TICK, _TICK_S = 100, 0.2


def run(
    directory: Path, faults: int, seed: int, tell: Callable[[str], None] = print
) -> tuple[Record, Counter[str]]:
    """What was seen, and how many faults of each kind were dealt."""
    traffic, snapshots = Traffic(seed), list[Snapshot]()
    stop_feeding, stop_watching = threading.Event(), threading.Event()
    with (
        LocalBroker(directory / "kafka") as broker,
        Fleet(broker.bootstrap, directory, **SETTINGS) as fleet,
        Fleet(broker.bootstrap, directory, **SETTINGS) as clean,
        ThreadPoolExecutor() as pool,
    ):
        clean.inputs = [fleet.create_input(3)]
        fleet.send(traffic.ordinary() for _ in range(_FIRST_EVENTS))
        for _ in range(WORKERS):
            fleet.start()
        fleet.balanced()
        strikes = Strikes(fleet, broker, seed)
        watching = pool.submit(_watch, fleet, snapshots, stop_watching)
        feeding = pool.submit(_feed, fleet, traffic, snapshots, stop_feeding)
        try:
            for number in range(1, faults + 1):
                strikes.strike()
                tell(f"fault {number} of {faults}: {traffic.count:,} events sent")
            stop_feeding.set()
            feeding.result()
            last = fleet.caught_up()["sequence"]
            fleet.wait_for(lambda: snapshots[-1]["sequence"] >= last, "the last snapshot")
        finally:
            stop_feeding.set()
            stop_watching.set()
        watching.result()
        clean.start()
        receipts, rejects = map(fleet.records, (fleet.names.receipts, fleet.names.rejects))
        return Record(traffic, snapshots, receipts, rejects, clean.caught_up()), strikes.dealt


def _feed(fleet: Fleet, traffic: Traffic, snapshots: list[Snapshot], stop: threading.Event) -> None:
    """Send ordinary events, and remove published centres as a moderator would."""
    producer, choose = fleet.producer(message_timeout_ms=0), random.Random(0).choice
    while not stop.wait(_TICK_S):
        events = [traffic.ordinary() for _ in range(_EVENTS_IN_TICK)]
        published = centres(snapshots[-1]) if snapshots else []
        if published and (removal := traffic.moderation(choose(published))):
            events.append(removal)
        for event in events:
            produce(producer, fleet.input, orjson.dumps(event), event.get("id"))
        producer.poll(0)
    flush(producer)


def _watch(fleet: Fleet, snapshots: list[Snapshot], stop: threading.Event) -> None:
    """Read each snapshot once, unless it is trimmed while this reader is still reconnecting."""
    place, position = Place(fleet.names.snapshots), 0
    while not stop.wait(0.1):
        with suppress(CutError, KafkaException), closing(Logs(fleet.clients)) as logs:
            cursor = logs.open(place, max(position, fleet.admin.spans([place])[place].start))
            while not stop.is_set():
                logs.poll(wait_s=0.1)
                for entry in cursor.entries():
                    snapshots.append(orjson.loads(entry.value or b""))
                    position = entry.offset + 1
