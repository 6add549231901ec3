"""The CPU time of each step with no broker between them, from which docs/figures.md sizes."""

import gc
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from scripts.benchmark._streams import GEO, Stream
from scripts.report import Row
from worker.configuration import load_settings
from worker.formats.records import RecordDecoder
from worker.mapping import Mapping
from worker.metrics import Metrics
from worker.pipeline.blocks import Block, Edits
from worker.pipeline.codec import pack
from worker.pipeline.merge import Memory, Merger
from worker.pipeline.plan import plan_of, shape_of, stream_metric
from worker.pipeline.rehearsal import rehearse
from worker.pipeline.route import edits_of, route, rules_of
from worker.pipeline.shard import Shard

_ROUNDS, _EVENTS_IN_ROUND, _EVENTS_IN_BATCH = 8, 200_000, 5000


def rows(data: Path) -> Iterator[Row]:
    gc.disable()
    yield from map(_steps, (1, 12, 100))
    gc.enable()


def _steps(shard_count: int) -> Row:
    settings = load_settings({**GEO, "shards": str(shard_count)}, {}, None)
    plan = plan_of(settings, shape_of(settings, stream_metric(settings), seed=0), b"")
    rehearse(plan)
    stream, metrics, spent_s = Stream(), Metrics(), defaultdict[str, float](float)
    decoder, last = RecordDecoder(plan.shape.metric, Mapping()), Block(0, rules_of(settings))
    shards = [Shard(plan, index, metrics) for index in range(shard_count)]
    merger, zeros = Merger(plan, [], Memory(), metrics), np.zeros(_EVENTS_IN_BATCH, np.int64)

    @contextmanager
    def timed(step: str) -> Iterator[None]:
        started_s = time.process_time()
        yield
        spent_s[step] += time.process_time() - started_s

    for _ in range(_ROUNDS):
        runs = []
        for _ in range(_EVENTS_IN_ROUND // _EVENTS_IN_BATCH):
            keys, values = map(list, zip(*stream.records(_EVENTS_IN_BATCH), strict=True))
            with timed("route"):
                events, _ = decoder.decode(values, keys, zeros, time.time_ns() // 1000)
                runs.append(edits_of(plan, events, zeros, events.rows, zeros))
        with timed("route"):
            blocks = list(route(plan, Edits.joined(runs), last))
        with timed("apply"):
            for index, block in blocks:
                shards[index].apply(block)
        with timed("summary"):
            summaries = [shard.summarize() for shard in shards]
        with timed("merge"):
            merger.merge(summaries, 0)
    event_us = {step: spent_s[step] / stream.sent * 1e6 for step in spent_s}
    summary_bytes = sum(map(len, pack(summaries[0])))
    return Row(
        f"Steps with {shard_count} shard(s), and a snapshot every {_EVENTS_IN_ROUND:,} geo events",
        f"route {event_us['route']:.2f} µs and apply {event_us['apply']:.2f} µs an event; "
        f"a summary {spent_s['summary'] / _ROUNDS / shard_count * 1000:.1f} ms and "
        f"{summary_bytes / 1000:.0f} kB; a merge {spent_s['merge'] / _ROUNDS * 1000:.0f} ms",
    )
