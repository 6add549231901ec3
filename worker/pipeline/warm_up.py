"""A small run of every step, so that all kernels are compiled before a worker joins its groups."""

from dataclasses import replace

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.table import PointTable
from algorithms.model import Work
from worker.events import DELETE, FORGET, INSERT, Events
from worker.metrics import Metrics
from worker.models.model import MergeInput
from worker.pipeline import checkpoint
from worker.pipeline.config import DynamicConfig, StaticConfig, models_of
from worker.pipeline.group_models import repeat_journal
from worker.pipeline.local import LocalPipeline
from worker.pipeline.summarizer import Summarizer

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
    pipeline, (ids, points) = LocalPipeline(static, dynamic), _sample(static)
    subjects, first_row = Ragged.of_texts([str(row % 9) for row in range(ids.size)]), 0
    for op, rows in [*_batches(ids.size), (FORGET, np.arange(1))]:
        own_points = points.take(rows).emptied(np.full(len(rows), op != INSERT))
        own_subjects = subjects.take(rows).emptied(np.full(len(rows), op == DELETE))
        ops, times_us = np.full(len(rows), op, np.uint8), np.ones(len(rows), np.int64)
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
    shards, (ids, points) = min(2, static.shards), _sample(static)
    for model in models_of(replace(static, shards=shards), dynamic).values():
        table, last = PointTable(static.metric, static.seed), MergeInput(None, 0, False, 1, 1)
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
            restored, slots = model.new_shard(table), table.live_slots().astype(np.int32)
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
