"""What groups and assignments cost: memory, the delay of a delete, and speed."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import orjson

from scripts.benchmark._kafka import delays_s, memory_bytes, own_broker, started, work_through
from scripts.benchmark._streams import GEO, Record, Stream
from scripts.local_broker import LocalBroker
from scripts.report import Row

_SETTINGS: dict[str, object] = {"metric": "geo", "radius": "500m", "half_life": "1d"}
_RATE = 10_000
_SECONDS = 20
_ASSIGNED_EVENTS = 400_000
_ROUNDS = 2


class Cities:
    """Groups of one size. Each has a few crowds within some kilometres of its centre."""

    def __init__(self, groups: int, size: int) -> None:
        self._random = random = np.random.default_rng(0)
        centres = random.uniform((-170, -55), (170, 65), (groups, 1, 2))
        self._crowds = centres + random.normal(0, 0.03, (groups, 8, 2))
        self._live = np.zeros((groups, size), np.int64)
        self._numbers = count()

    def fill(self) -> Iterator[Record]:
        groups, size = self._live.shape
        return (self._insert(group, at) for at in range(size) for group in range(groups))

    def churn(self, events: int) -> Iterator[Record]:
        """A random point is deleted and another takes its place, again and again."""
        for group, at in self._random.integers(self._live.shape, size=(events // 2, 2)).tolist():
            id_ = b"%016x" % self._live[group, at]
            yield id_, b'{"op":"delete","id":"%b"}' % id_
            yield self._insert(group, at)

    def _insert(self, group: int, at: int) -> Record:
        number = self._live[group, at] = next(self._numbers)
        point = self._random.normal(self._crowds[group, number % 7], 0.005).round(6).tolist()
        event = {"id": f"{number:016x}", "point": point, "city": f"city {group}"}
        return b"%016x" % number, orjson.dumps(event)


def rows(data: Path) -> Iterator[Row]:
    with own_broker() as broker:
        yield from _memory(broker)
        yield _delay(broker, groups=20, size=50_000, most_s=3)
        yield _delay(broker, groups=1000, size=100, most_s=10)
        yield _assignments(broker)


def _memory(broker: LocalBroker) -> Iterator[Row]:
    sizes = []
    records = list(Cities(10_000, 100).fill())
    for grouping in ({"group_field": "city"}, {}):
        with started(broker, _SETTINGS | grouping) as fleet:
            wall_s = work_through(fleet, records).wall_s
            sizes.append(memory_bytes(fleet))
        if grouping:
            yield Row("10,000 new groups of 100 geo points, until all are out", f"{wall_s:.0f} s")
    what = "Memory for 10,000 groups of 100 geo points, against the same points in one"
    measured = f"{sizes[0] / sizes[1]:.2f}× ({sizes[0] / 1e6:.0f} and {sizes[1] / 1e6:.0f} MB)"
    yield Row(what, measured, "≤ 1.5×", sizes[0] <= 1.5 * sizes[1])


def _delay(broker: LocalBroker, groups: int, size: int, most_s: float) -> Row:
    cities = Cities(groups, size)
    with started(broker, _SETTINGS | {"group_field": "city"}, partitions=1) as fleet:
        work_through(fleet, cities.fill())
        delays = delays_s(fleet, list(cities.churn(_RATE * _SECONDS)), _RATE)
    median_s, slow_s = np.quantile(delays, [0.5, 0.99]).tolist()
    return Row(
        f"A delete's way out of the snapshot at {_RATE:,} events a second, with "
        f"{groups:,} busy groups of {size:,}",
        f"99% within {slow_s:.2f} s, half within {median_s:.2f} s",
        f"99% within {most_s} s",
        slow_s <= most_s,
    )


def _assignments(broker: LocalBroker) -> Row:
    with (
        started(broker, {**GEO}) as plain,
        started(broker, {**GEO, "assignments": "true"}) as labelled,
    ):
        spent_s = np.zeros(2)
        stream = Stream()
        for _ in range(_ROUNDS):
            records = list(stream.records(_ASSIGNED_EVENTS))
            spent_s += [work_through(fleet, records).cpu_s for fleet in (plain, labelled)]
    share = float(spent_s[0] / spent_s[1])
    return Row("Speed with `assignments`, against without", f"{share:.2f}×", "≥ 0.5×", share >= 0.5)
