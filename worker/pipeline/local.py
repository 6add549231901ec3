"""The three steps chained in one process, with no broker between them."""

import time
from dataclasses import replace

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.table import PointTable
from algorithms.model import Work
from worker.events import DELETE, FORGET, INSERT, OP_NAMES, Events
from worker.metrics import Metrics
from worker.models.model import MergeInput
from worker.pipeline import checkpoint
from worker.pipeline.blocks import Block
from worker.pipeline.config import DynamicConfig, StaticConfig, models_of
from worker.pipeline.group_models import repeat_journal
from worker.pipeline.merge import MergeOutput, Merger, MergerState
from worker.pipeline.outbox import RefusedInsert, join_replies
from worker.pipeline.route import Router, edits_of
from worker.pipeline.shard import new_shard
from worker.pipeline.snapshot import SnapshotFormat, most_snapshot_bytes
from worker.pipeline.summary import Summarizer

_SOURCE = 0


class LocalPipeline:
    """Events count as one partition whose offsets are their rows, so line order decides."""

    def __init__(self, static: StaticConfig, dynamic: DynamicConfig, vectors: str = "json") -> None:
        # There is no other partition to wait for, so no delete needs to be remembered.
        dynamic = replace(dynamic, has_assignments=False, clock_skew_ms=0, delete_memory_ms=0)
        self._router = Router(static, dynamic, {_SOURCE: 0})
        self._static = static
        self._dynamic = dynamic
        self._metrics = Metrics()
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


# A small run of every step, so that all kernels are compiled before a worker joins its groups.


_POINTS = 3000
_MOST_NUMBERS = 200_000


def warm_up(static: StaticConfig, dynamic: DynamicConfig) -> None:
    static = replace(static, shards=min(2, static.shards))
    if dynamic.has_groups:
        warm_up_models(static, dynamic)  # A large group's table is changed in the same way.
        table = PointTable(static.metric, static.seed)
        hashed = table.begin(Ragged.of_texts(["0"]), additions=1, vertices=1)
        repeat_journal(table.index, hashed, np.ones(1, np.bool_))
    dynamic = replace(dynamic, max_points=_POINTS, has_groups=False)
    pipeline = LocalPipeline(static, dynamic)
    (ids, points) = _sample(static)
    subjects = Ragged.of_texts([str(row % 9) for row in range(ids.size)])
    first_row = 0
    for op, rows in [*_batches(ids.size), (FORGET, np.arange(1))]:
        own_points = points.take(rows).emptied(np.full(len(rows), op != INSERT))
        own_subjects = subjects.take(rows).emptied(np.full(len(rows), op == DELETE))
        ops = np.full(len(rows), op, np.uint8)
        times_us = np.ones(len(rows), np.int64)
        offsets = first_row + np.arange(len(rows))
        pipeline.feed(Events(offsets, ops, ids.take(rows), own_subjects, own_points, times_us, {}))
        pipeline.publish()
        first_row += len(rows)

    first, *parts = checkpoint.dump(pipeline.shards[0], checkpoint.CheckpointPosition())
    assert first.header
    loader = checkpoint.CheckpointLoader(static, dynamic, 0, Metrics(), first.header)
    for part in parts:
        loader.add(part)
    loader.shard.finish_rebuild()
    loader.shard.store.purge_tombstones()
    Summarizer(loader.shard).summarize()


def warm_up_models(static: StaticConfig, dynamic: DynamicConfig) -> None:
    """The models' kernels without the point store's, so that another process can compile those."""
    shards = min(2, static.shards)
    (ids, points) = _sample(static)
    for model in models_of(replace(static, shards=shards), dynamic).values():
        table = PointTable(static.metric, static.seed)
        last = MergeInput(None, 0, False, 1, 1)
        shard = model.new_shard(table)
        for op, rows in _batches(ids.size):
            own_ids = ids.take(rows)
            shard.apply(
                table.insert(own_ids, points.take(rows)) if op == INSERT else table.delete(own_ids)
            )
            model.advance(shard, 1)
            summary = model.summarize(shard, table, np.zeros(table.capacity, np.uint64))
            answer = model.merge([summary] * shards, last, Work())
            last = last._replace(state=answer.state, next_label=answer.next_label)
        if model.keeps_history:
            restored = model.new_shard(table)
            slots = table.live_slots().astype(np.int32)
            model.load(restored, model.dump(shard))
            model.load_points(restored, slots, model.dump_points(shard, slots))


def _sample(static: StaticConfig) -> tuple[Ragged, Ragged]:
    metric = static.metric
    count = min(_POINTS, _MOST_NUMBERS // metric.dimensions)
    shape = (count, 2, metric.dimensions) if metric.has_paths else (count, metric.dimensions)
    points = metric.checked(np.random.default_rng(0).uniform(1, 80, shape))
    return Ragged.of_texts(list(map(str, range(count)))), points


def _batches(count: int) -> list[tuple[int, Array]]:
    """Models take other paths for a few changes than for many."""
    return [(INSERT, np.arange(count)), (DELETE, np.arange(0, count, 3)), (INSERT, np.arange(12))]
