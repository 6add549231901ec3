"""The memory of remembered deletes, in a shard with no broker."""

import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from scripts.benchmark._streams import GEO
from scripts.report import Row
from worker.cli.options import settings_of
from worker.config.mapping import Mapping
from worker.decode.records import RecordDecoder
from worker.metrics import Metrics
from worker.pipeline.blocks import Block
from worker.pipeline.config import StaticConfig, dynamic_config, stream_metric
from worker.pipeline.route import edits_of, route
from worker.pipeline.shard import new_shard

_BATCH = 10_000
_FEW = 200_000
_MANY = 1_200_000
_DELETE = b'{"op":"delete","id":"%016x"}'


def rows(data: Path) -> Iterator[Row]:
    settings = settings_of(**GEO)
    static = StaticConfig(stream_metric(settings), 1, seed=0, secret=b"")
    dynamic = dynamic_config(settings, static.metric)
    now_ms = time.time_ns() // 1_000_000
    decoder = RecordDecoder(static.metric, Mapping())
    shard = new_shard(static, dynamic, 0, Metrics())

    def delete(first: int, end: int) -> None:
        """One a millisecond."""
        for start in range(first, end, _BATCH):
            numbers = np.arange(start, start + _BATCH)
            values: list[bytes | None] = [_DELETE % at for at in range(start, start + _BATCH)]
            times_ms = now_ms - _MANY + numbers
            events, _ = decoder.decode(values, [None] * _BATCH, times_ms)
            edits = edits_of(static, events, np.zeros_like(numbers), numbers, times_ms)
            for _, block in route(static, edits, Block(now_ms, dynamic)):
                shard.apply(block, int(times_ms[-1]))

    delete(0, _BATCH)  # Loads the kernels.
    tracemalloc.start()
    delete(_BATCH, _FEW)
    few_bytes = tracemalloc.get_traced_memory()[0]
    few = shard.store.tombstone_count
    delete(_FEW, _MANY)
    more_bytes = tracemalloc.get_traced_memory()[0] - few_bytes
    tracemalloc.stop()
    each = more_bytes / (shard.store.tombstone_count - few)
    what = f"Memory for each remembered delete, from {few:,} to {shard.store.tombstone_count:,}"
    yield Row(what, f"{each:.0f} bytes", "≤ 32", each <= 32)
