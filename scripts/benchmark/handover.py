"""Gaps between snapshots while workers join and leave, with 2M points on 4 shards."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from pathlib import Path

import orjson

from scripts.benchmark._kafka import own_broker, send, started, work_through
from scripts.benchmark._streams import GEO, Stream
from scripts.fleet import Fleet
from scripts.report import Row
from worker.operations.snapshots import follow_snapshots

_POINTS = 2_000_000
_SHARDS = 4
_INSERTS = 80
_DELETES = 20
_TICK_S = 0.1
_SETTLE_S = 5
_MOST_GAP_S = 5

Arrival = tuple[float, int]  # When a snapshot came, and how many events it reflects.


def rows(data: Path) -> Iterator[Row]:
    stream = Stream(with_deletes=False)
    stop = threading.Event()
    arrivals = list[Arrival]()
    with (
        own_broker() as broker,
        started(broker, {**GEO, "shards": _SHARDS}) as fleet,
        ThreadPoolExecutor() as pool,
    ):
        work_through(fleet, stream.records(_POINTS))
        threads = [
            pool.submit(_feed, fleet, stream, stop),
            pool.submit(_watch, fleet, arrivals, stop),
        ]
        try:
            time.sleep(3 * _SETTLE_S)
            yield Row("Longest gap between snapshots at rest", _gaps(fleet, arrivals, list)[1])
            changes: dict[str, Callable[[], object]] = {
                "a worker joins": fleet.start,
                "a worker leaves by SIGTERM": lambda: _stop(fleet, is_merger=False),
                "another joins": fleet.start,
                "the merger's worker leaves by SIGTERM": lambda: _stop(fleet, is_merger=True),
            }
            for what, change in changes.items():
                gap_s, measured = _gaps(fleet, arrivals, change)
                yield Row(f"… when {what}", measured, f"≤ {_MOST_GAP_S} s", gap_s <= _MOST_GAP_S)
        finally:
            stop.set()
        for thread in threads:
            thread.result()


def _gaps(fleet: Fleet, arrivals: list[Arrival], change: Callable[[], object]) -> tuple[float, str]:
    """The longest gap from `change` until all shards are in service again, and it in words."""
    first = len(arrivals) - 1
    change()
    fleet.balanced()
    fleet.caught_up()
    time.sleep(_SETTLE_S)
    seen = arrivals[first:]
    now_s = time.monotonic()
    first_seen_s = {events: at_s for at_s, events in reversed(seen)}
    gap_s = _longest_gap([*(at_s for at_s, _ in seen), now_s])
    still_s = _longest_gap([*sorted(first_seen_s.values()), now_s])
    return gap_s, f"{gap_s:.1f} s; `offsets` stood still for {still_s:.1f} s"


def _longest_gap(times_s: list[float]) -> float:
    return max(later - earlier for earlier, later in pairwise(times_s))


def _stop(fleet: Fleet, is_merger: bool) -> None:
    (worker,) = (each for each in fleet.workers if each.is_merger() == is_merger)
    fleet.stop(worker)


def _feed(fleet: Fleet, stream: Stream, stop: threading.Event) -> None:
    producer = fleet.producer()
    while not stop.wait(_TICK_S):
        send(producer, fleet.input, chain(stream.records(_INSERTS), stream.deletes(_DELETES)))


def _watch(fleet: Fleet, arrivals: list[Arrival], stop: threading.Event) -> None:
    for record in filter(None, follow_snapshots(fleet.clients, fleet.admin, stop)):
        offsets = orjson.loads(record)["offsets"][fleet.input]
        arrivals.append((time.monotonic(), sum(offsets.values())))
