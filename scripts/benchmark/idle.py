"""What a worker writes and spends while no input comes."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmark._kafka import log_bytes, own_broker, released, started, work_through
from scripts.benchmark._streams import GEO, LIVE_SHARE, Stream
from scripts.local_broker import LocalBroker
from scripts.report import Row

_POINTS = 100_000
_SHARDS = 256
_SECONDS = 30


def rows(data: Path) -> Iterator[Row]:
    written = []
    spent = []
    for release in (False, True):
        with own_broker() as broker, released(release):
            with started(broker, {**GEO}) as fleet:
                work_through(fleet, Stream().records(round(_POINTS / LIVE_SHARE)))
                time.sleep(3)
                before = log_bytes(broker.data, fleet.name)
                time.sleep(_SECONDS)
                written.append((log_bytes(broker.data, fleet.name) - before) * 60 / _SECONDS / 1e6)
            with started(broker, {**GEO, "shards": _SHARDS}) as fleet:
                work_through(fleet, Stream().records(10 * _SHARDS))
                time.sleep(5)
                worker_s = fleet.metric("process_cpu_seconds_total")
                broker_s = _cpu_s(broker)
                time.sleep(_SECONDS)
                worker_s = fleet.metric("process_cpu_seconds_total") - worker_s
                spent.append((worker_s / _SECONDS, (_cpu_s(broker) - broker_s) / _SECONDS))
    yield _row(f"An idle worker with {_POINTS:,} points: MB written in a minute", *written)
    for index, whose in enumerate(("worker", "broker")):
        what = f"{_SHARDS} idle shards: share of a core that the {whose} takes"
        yield _row(what, spent[0][index], spent[1][index])


def _row(what: str, ours: float, theirs: float) -> Row:
    measured = f"{ours:.2f}, or {ours / theirs:.2f}× the last release's"
    return Row(what, measured, "≤ 1.1×", ours <= theirs * 1.1)


def _cpu_s(broker: LocalBroker) -> float:
    """Needs Linux."""
    fields = Path(f"/proc/{broker.launch().pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
