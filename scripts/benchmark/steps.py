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
from worker.cli.options import settings_of
from worker.config.mapping import Mapping
from worker.decode.records import RecordDecoder
from worker.pipeline.blocks import Block, Edits
from worker.pipeline.config import StaticConfig, dynamic_config, stream_metric
from worker.pipeline.local import LocalPipeline, warm_up
from worker.pipeline.route import edits_of, route
from worker.pipeline.summary import Summarizer
from worker.storage.codec import pack

_ROUNDS = 8
_EVENTS_IN_ROUND = 200_000
_EVENTS_IN_BATCH = 5000


def rows(data: Path) -> Iterator[Row]:
    gc.disable()
    yield from map(_steps, (1, 12, 100))
    gc.enable()


def _steps(shard_count: int) -> Row:
    settings = settings_of(**GEO, shards=shard_count)
    static = StaticConfig(stream_metric(settings), shard_count, seed=0, secret=b"")
    dynamic = dynamic_config(settings, static.metric)
    warm_up(static, dynamic)
    stream = Stream()
    spent_s = defaultdict[str, float](float)
    decoder = RecordDecoder(static.metric, Mapping())
    last = Block(0, dynamic)
    pipeline = LocalPipeline(static, dynamic)
    zeros = np.zeros(_EVENTS_IN_BATCH, np.int64)
    shards = pipeline.shards
    merger = pipeline.merger
    summarizers = list(map(Summarizer, shards))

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
                events, _ = decoder.decode(values, keys, zeros)
                runs.append(edits_of(static, events, zeros, events.rows, zeros))
        with timed("route"):
            blocks = list(route(static, Edits.joined(runs), last))
        with timed("apply"):
            for index, block in blocks:
                shards[index].apply(block, time.time_ns() // 1_000_000)
        with timed("summary"):
            summaries = [summarizer.summarize() for summarizer in summarizers]
        with timed("merge"):
            for index, summary in enumerate(summaries):
                merger.add(index, summary)
            merger.merge(0)
    event_us = {step: spent_s[step] / stream.sent * 1e6 for step in spent_s}
    summary_bytes = sum(map(len, pack(summaries[0])))
    return Row(
        f"Steps with {shard_count} shard(s), and a snapshot every {_EVENTS_IN_ROUND:,} geo events",
        f"route {event_us['route']:.2f} µs and apply {event_us['apply']:.2f} µs an event; "
        f"a summary {spent_s['summary'] / _ROUNDS / shard_count * 1000:.1f} ms and "
        f"{summary_bytes / 1000:.0f} kB; a merge {spent_s['merge'] / _ROUNDS * 1000:.0f} ms",
    )
