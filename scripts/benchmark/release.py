"""The worker's speed against the last release's, taking turns on one broker."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from scripts.benchmark._kafka import bare_loop_cpu_s, own_broker, released, started, work_through
from scripts.benchmark._streams import GEO, Stream, embeddings
from scripts.report import Row

_ROUNDS = 12  # One round varies by a tenth.
_UNTIMED_EVENTS = 5000  # A worker imports some libraries only at its first records.


def rows(data: Path) -> Iterator[Row]:
    yield speed("geo", {**GEO}, Stream(), 500_000, least=0.95)
    vectors = Stream(384, in_base64=True)
    yield speed("384 dimensions in base64", embeddings(384), vectors, 100_000, least=2)


def speed(name: str, settings: dict[str, object], stream: Stream, count: int, least: float) -> Row:
    """Both workers read `count` events in each round, and take turns to go first."""
    settings = settings | {"seed": 1}  # The models' work varies with it, by a factor of up to 3.
    with own_broker() as broker, ExitStack() as stack:
        ours = stack.enter_context(started(broker, settings))
        with released():
            theirs = stack.enter_context(started(broker, settings))
        spent_s = []
        for turn, size in enumerate((_UNTIMED_EVENTS, *[count] * _ROUNDS)):
            records = list(stream.records(size))
            starts = ours.input_ends()
            order = (ours, theirs) if turn % 2 else (theirs, ours)
            cpu_s = {fleet: work_through(fleet, records).cpu_s for fleet in order}
            spent_s.append([cpu_s[ours], cpu_s[theirs], bare_loop_cpu_s(ours, starts, size)])
    rate, their_rate, bare_rate = (count / np.mean(spent_s[1:], axis=0)).tolist()
    return Row(
        f"Worker, {name}, against the last release",
        f"{rate / their_rate:.2f}× its speed ({rate:,.0f} and {their_rate:,.0f} events a "
        f"CPU-second, and {bare_rate:,.0f} for the bare loop)",
        f"≥ {least}×",
        rate >= least * their_rate,
    )
