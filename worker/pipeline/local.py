"""The three steps chained in one process, with no broker between them."""

import time
from dataclasses import replace

import numpy as np

from worker.events import DELETE, FORGET, OP_NAMES, Events
from worker.metrics import Metrics
from worker.pipeline.blocks import Block
from worker.pipeline.config import DynamicConfig, StaticConfig
from worker.pipeline.merge import MergeOutput, Merger, MergerState
from worker.pipeline.receipts import RefusedInsert, join_replies
from worker.pipeline.route import Router, edits_of
from worker.pipeline.shard import new_shard
from worker.pipeline.snapshot import SnapshotFormat, most_snapshot_bytes
from worker.pipeline.summarizer import Summarizer

_SOURCE = 0


class LocalPipeline:
    """Events count as one partition whose offsets are their rows, so line order decides."""

    def __init__(self, static: StaticConfig, dynamic: DynamicConfig, vectors: str = "json") -> None:
        # There is no other partition to wait for, so no delete needs to be remembered.
        dynamic = replace(dynamic, has_assignments=False, clock_skew_ms=0, delete_memory_ms=0)
        self._router = Router(static, dynamic, {_SOURCE: 0})
        self._static, self._dynamic, self._metrics = static, dynamic, Metrics()
        self.shards = [new_shard(static, dynamic, at, self._metrics) for at in range(static.shards)]
        format = SnapshotFormat(vectors, most_snapshot_bytes(static.metric))
        self.merger = Merger(static, [], MergerState(), format, self._metrics)

    def feed(self, events: Events) -> list[RefusedInsert]:
        """Apply events, and return those that a shard refused."""
        if not len(events):
            return []
        now_ms = time.time_ns() // 1_000_000
        # A receipt tells whether a removal by subject has found a point on any shard.
        by_subject = np.isin(events.ops, (DELETE, FORGET)) & (events.ids.lengths == 0)
        requests = {row: OP_NAMES[events.ops[row]] for row in np.flatnonzero(by_subject).tolist()}
        events = replace(events, requests=requests)
        sources = np.full(len(events), _SOURCE)
        edits = edits_of(self._static, events, sources, events.rows, np.full(len(events), now_ms))
        self._router.add(edits, now_ms)
        self._router.note_ends({_SOURCE: 0}, now_ms)
        offsets = {_SOURCE: int(events.rows[-1]) + 1}
        for index, block in self._router.blocks(self._router.take_edits(), offsets, [_SOURCE], 0):
            self.shards[index].apply(block, now_ms)
        pending = join_replies(*(shard.metadata.pending for shard in self.shards))
        clocks = [each.store.clock_us for each in self.shards if each.store.clock_us is not None]
        from_merger = Block(0, self._dynamic, clock_us=max(clocks, default=None), replied=offsets)
        for shard in self.shards:
            shard.apply(from_merger, now_ms)
        for receipt in pending.receipts() if pending else ():
            self._metrics.events.labels(receipt.request, "absent").inc(not receipt.removed)
        return pending.refused() if pending else []

    def count(self, op: str, outcome: str) -> int:
        """How many events had this outcome, such as ("insert", "replaced")."""
        labels = {"op": op, "outcome": outcome}
        return int(self._metrics.registry.get_sample_value("shoal_events_total", labels) or 0)

    def publish(self) -> MergeOutput:
        for shard in self.shards:
            self.merger.add(shard.index, Summarizer(shard).summarize())
        return self.merger.merge(time.time_ns() // 1000)
