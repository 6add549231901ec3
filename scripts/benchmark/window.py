"""Whether a steady window holds memory and topics steady."""

import time
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmark._kafka import (
    log_bytes,
    memory_bytes,
    own_broker,
    send,
    started,
)
from scripts.benchmark._streams import GEO, Stream
from scripts.report import Row

# The first ten are for settling: a broker keeps trimmed segments for a minute or two.
_WINDOWS = 20
_WINDOW_EVENTS = 300_000
_WINDOW_WALL_S = 12


def rows(data: Path) -> Iterator[Row]:
    # Time runs a few dozen times faster than in the stream, so remembered deletes must too.
    settings = {**GEO, "window": _WINDOW_EVENTS / 1000, "delete_memory": "5s"}
    stream = Stream()
    peaks = list[tuple[float, float]]()
    with own_broker() as broker, started(broker, settings) as fleet:
        producer = fleet.producer()
        for _ in range(_WINDOWS):
            memory = 0.0
            disk = 0.0
            for _ in range(_WINDOW_WALL_S):
                due_s = time.monotonic() + 1
                send(producer, fleet.input, stream.records(_WINDOW_EVENTS // _WINDOW_WALL_S))
                memory = max(memory, memory_bytes(fleet))
                disk = max(disk, log_bytes(broker.data, fleet.name))
                time.sleep(max(0, due_s - time.monotonic()))
            peaks.append((memory, disk))
    for what, sizes in zip(("Memory", "Shoal's topics"), zip(*peaks, strict=True), strict=True):
        growth = max(sizes[-5:]) / max(sizes[-10:-5])
        yield Row(
            f"{what} under a steady window: the peak in the last five of {_WINDOWS} windows",
            f"{max(sizes[-5:]) / 1e6:.0f} MB, or {growth:.2f}× that in the five before",
            "the last five within 10% of the five before",
            growth <= 1.1,
        )
