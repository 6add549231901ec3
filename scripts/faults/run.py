"""One fault run from end to end."""

import re
import statistics
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import orjson

from scripts.faults.checks import Observed
from scripts.faults.clients import Feeder, Follower, Searcher, names_in
from scripts.faults.injector import FaultInjector
from scripts.faults.traffic import RADIUS, Traffic
from scripts.fleet import Fleet
from scripts.local_broker import LocalCluster
from worker.operations.snapshots import read_snapshots

SETTINGS = {
    "metric": "geo",
    "shards": 4,
    "seed": 1,
    "radius": RADIUS,
    "half_life": "none",
    "group_field": "group",
}
_SURGES = {"surge_window": "2s", "surge_history": "2m"}
_WORKERS = 2
_FIRST_EVENTS = 40_000


class Stall(NamedTuple):
    """The longest wait of an event that was sent during a fault."""

    kind: str
    producer_s: float  # Until the brokers had it.
    shoal_s: float  # Until a snapshot reflected it.


class Result(NamedTuple):
    observed: Observed
    stalls: list[Stall]
    restore_s: float  # The median.
    erased_after_s: float  # From the last event until the last search of the disks began.


def run(
    directory: Path,
    kinds: Iterable[str],
    seed: int,
    erase_within_s: int,
    on_stall: Callable[[Stall], None] = print,
) -> Result:
    """With a short `erase_within_s`, checkpoints and trims are always under way."""
    traffic = Traffic(seed)
    stalls = list[Stall]()
    stop_feeding = threading.Event()
    stop_reading = threading.Event()
    settings = SETTINGS | _SURGES | {"assignments": "true", "erase_within": f"{erase_within_s}s"}
    with (
        LocalCluster(directory / "kafka") as cluster,
        Fleet(cluster.bootstrap, directory, **settings) as fleet,
        Fleet(cluster.bootstrap, directory, **SETTINGS) as clean,
        ThreadPoolExecutor(max_workers=8) as pool,
    ):
        clean.inputs = [fleet.create_input(3, replicas=3)]
        fleet.send(traffic.ordinary() for _ in range(_FIRST_EVENTS))
        for _ in range(_WORKERS):
            fleet.start()
        snapshots = Follower(fleet, fleet.names.snapshots)
        assignments = Follower(fleet, fleet.names.assignments)
        erasures = Follower(fleet, fleet.names.erasures)
        surges = Follower(fleet, fleet.names.surges)
        searcher = Searcher(fleet, cluster, traffic, erasures)
        feeder = Feeder(fleet, traffic, snapshots)
        injector = FaultInjector(fleet, cluster, seed)
        readers = (snapshots, assignments, erasures, surges, searcher)
        threads = [pool.submit(each.run, stop_reading) for each in readers]
        try:
            fleet.balanced()
            fleet.caught_up()
            threads.append(feeding := pool.submit(feeder.run, stop_feeding))
            fleet.wait_for(lambda: feeder.batches, "the first events")
            first = _recover(fleet, feeder, threads)
            for kind in kinds:
                injector.inject(kind)
                end = _recover(fleet, feeder, threads)
                stalls.append(_stall(kind, feeder, first, end))
                on_stall(stalls[-1])
                first = end
            # Faults hold confirmations up. Only a search made amid later removals can find an id.
            fleet.wait_for(lambda: searcher.searches, "an erasure while the removals go on")
            stop_feeding.set()
            feeding.result()
            fed_at = time.monotonic()
            _recover(fleet, feeder, threads)
            clean.start()
            searched_at, on_disks = _await_erasure(fleet, cluster, traffic, 3 * erase_within_s)
            receipts = fleet.records(fleet.names.receipts)
            fleet.wait_for(lambda: searcher.confirmed >= len(receipts), "the last erasure")
        finally:
            stop_feeding.set()
            stop_reading.set()
        clean.caught_up()
        newest, _ = read_snapshots(clean.clients, clean.admin)
        observed = Observed(
            traffic,
            snapshots=[each.value for each in snapshots.records],
            assignments=[(each.key, each.value) for each in assignments.records],
            changes=fleet.records(fleet.names.changes),
            surges=[each.value for each in surges.records],
            receipts=fleet.records(fleet.names.receipts),
            erasures=fleet.records(fleet.names.erasures),
            searches=searcher.searches,
            rejects=fleet.records(fleet.names.rejects),
            clean={group: orjson.loads(record) for group, record in newest.by_group.items()},
            on_disks=on_disks,
        )
        return Result(observed, stalls, _median_restore_s(fleet), searched_at - fed_at)


def _recover(fleet: Fleet, feeder: Feeder, threads: list[Future[None]]) -> int:
    """Block until the batches so far are in a snapshot, and then those that were sent meanwhile.

    Those were held up too, which is not the next fault's doing. Returns the count of all.
    """
    _await_published(fleet, feeder, threads)
    return _await_published(fleet, feeder, threads)


def _await_published(fleet: Fleet, feeder: Feeder, threads: list[Future[None]]) -> int:
    count = len(feeder.batches)

    def look() -> bool:
        for thread in filter(Future.done, threads):
            thread.result()
        return feeder.is_published(count)

    fleet.wait_for(look, "a snapshot of the events so far")
    return count


def _stall(kind: str, feeder: Feeder, first: int, end: int) -> Stall:
    batches = feeder.batches[first:end]
    return Stall(
        kind,
        max(each.acknowledged_s - each.sent_s for each in batches if each.acknowledged_s),
        max(each.published_s - each.sent_s for each in batches if each.published_s),
    )


def _await_erasure(
    fleet: Fleet, cluster: LocalCluster, traffic: Traffic, patience_s: float
) -> tuple[float, list[set[str]]]:
    """The ids and subjects on each broker's disk, once none is a removed one's, and when."""
    give_up_at = time.monotonic() + patience_s
    while True:
        searched_at = time.monotonic()
        found = [names_in(fleet, each) for each in cluster.brokers]
        if set().union(*found) <= traffic.live_names() or searched_at > give_up_at:
            return searched_at, found
        time.sleep(2)


def _median_restore_s(fleet: Fleet) -> float:
    logs = "".join(path.read_text() for path in fleet.directory.glob(f"{fleet.name}-*.log"))
    return statistics.median(map(float, re.findall(r"reloaded=true seconds=(\S+)", logs, re.I)))
