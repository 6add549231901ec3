"""The worker's speed against the last release's, taking turns on one broker."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from scripts.benchmark._kafka import bare_loop_cpu_s, own_broker, released, started, work_through
from scripts.benchmark._streams import GEO, Stream
from scripts.report import Row

_EVENTS = 500_000
_ROUNDS = 4


def rows(data: Path) -> Iterator[Row]:
    with own_broker() as broker, ExitStack() as stack:
        ours = stack.enter_context(started(broker, {**GEO}))
        with released():
            theirs = stack.enter_context(started(broker, {**GEO}))
        spent_s = np.zeros(3)
        stream = Stream()
        for _ in range(_ROUNDS):
            records = list(stream.records(_EVENTS))
            starts = ours.input_ends()
            workers_s = [work_through(fleet, records).cpu_s for fleet in (ours, theirs)]
            spent_s += [*workers_s, bare_loop_cpu_s(ours, starts, _EVENTS)]
    ours_s, theirs_s, bare_s = spent_s.tolist()
    yield Row(
        "Worker, geo, against the last release",
        f"{theirs_s / ours_s:.2f}× its speed "
        f"({bare_s / ours_s:.3f}× and {bare_s / theirs_s:.3f}× the bare loop's)",
        "≥ 0.95×",
        theirs_s >= 0.95 * ours_s,
    )
