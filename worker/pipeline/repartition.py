"""Turning the state of some shards into checkpoints for another number of shards."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.hashing import keyed_hashes, rank_key
from worker.pipeline.assignments import AssignmentBatch
from worker.pipeline.checkpoint import (
    TOMBSTONES_IN_PART,
    CheckpointHeader,
    CheckpointPart,
    CheckpointPosition,
    slots_in_parts,
)
from worker.pipeline.progress import InputProgress, raise_each
from worker.pipeline.receipts import join_replies
from worker.pipeline.route import shards_of
from worker.pipeline.shard import Shard, ShardMetadata
from worker.pipeline.store.indexes import rows_by_value
from worker.pipeline.store.point_store import BY_SECRET
from worker.pipeline.store.tombstones import EXPIRY, HASH, SOURCE


def repartition(
    old: Iterable[Shard], shards: int, assigned: dict[int, int]
) -> Iterator[tuple[int, CheckpointPart]]:
    """Yield each part with its new shard. The parts have no numbers, and the headers come last.

    They have no model state either, so each new shard builds its models from its points.
    `assigned` has each old shard's last batch of assignments that was published.
    """
    headers = []
    by_secret = np.zeros((0, EXPIRY + 1), np.int64)
    assignments: dict[int, list[tuple[AssignmentBatch, Array]]] = defaultdict(list)
    for shard in old:
        store = shard.store
        headers.append(
            CheckpointHeader(
                CheckpointPosition(), shard.metadata, store.clock_us, store.watermark_ms
            )
        )
        for slots in slots_in_parts(shard):
            for index, rows in _by_shard(store.table.ranks[slots], shards):
                yield index, CheckpointPart(points=store.dump_points(slots[rows]))
        for batch in shard.metadata.assignments:
            if batch.epoch > assigned.get(shard.index, -1):
                ranks = keyed_hashes(batch.ids, rank_key(shard.static.seed))
                for index, rows in _by_shard(ranks, shards):
                    assignments[index].append((batch, rows))
        secret_rows = [by_secret]
        for kind, tombstones in store.dump_tombstones(TOMBSTONES_IN_PART):
            if kind == BY_SECRET:
                is_bar = tombstones[:, SOURCE] < 0
                secret_rows.append(tombstones[~is_bar])
                tombstones = tombstones[is_bar]
                ranks = ~tombstones[:, SOURCE]
            else:
                ranks = tombstones[:, HASH]
            for index, rows in _by_shard(ranks.view(np.uint64), shards):
                yield index, CheckpointPart(tombstones=(kind, tombstones[rows]))
        by_secret = _longest_lasting(np.concatenate(secret_rows))
        del shard, store
    for index in range(shards):
        # These hashes do not tell the shard of an id, and a subject's points may be in any.
        for start in range(0, len(by_secret), TOMBSTONES_IN_PART):
            rows = by_secret[start : start + TOMBSTONES_IN_PART]
            yield index, CheckpointPart(tombstones=(BY_SECRET, rows))
        yield index, CheckpointPart(header=_joined(headers, index, assignments[index]))


def _by_shard(ranks: Array, shards: int) -> Iterator[tuple[int, Array]]:
    return rows_by_value(shards_of(ranks, shards).astype(np.int16))


def _longest_lasting(tombstones: Array) -> Array:
    """One row for each hash."""
    tombstones = tombstones[np.argsort(-tombstones[:, EXPIRY], kind="stable")]
    return tombstones[np.unique(tombstones[:, HASH], return_index=True)[1]]


def _joined(
    headers: list[CheckpointHeader], index: int, batches: list[tuple[AssignmentBatch, Array]]
) -> CheckpointHeader:
    """Every old shard has read its whole log, so all have the same offsets."""
    old = [header.metadata for header in headers]
    progress = InputProgress()
    for metadata in old:
        for name, marks in vars(metadata.input).items():
            raise_each(getattr(progress, name), marks)
    epoch = max(each.epoch for each in old) + 1  # The merger has seen no higher one.
    metadata = ShardMetadata(
        config=max((each.config for each in old), key=lambda config: config.version),
        epoch=epoch + len(batches),
        assignments=[
            batch.take(rows, epoch + number)
            for number, (batch, rows) in enumerate(batches, start=1)
        ],
        input=progress,
        log_time_ms=max(each.log_time_ms for each in old),
        clock_moved_ms=max(filter(None, (each.clock_moved_ms for each in old)), default=None),
        had_window=any(each.had_window for each in old),
        pending=join_replies(*(each.pending for each in old)) if index == 0 else None,
    )
    clock_us = max((each.clock_us for each in headers if each.clock_us is not None), default=None)
    watermark_ms = min(header.watermark_ms for header in headers)
    # Pending assignments may name removed points, so a later checkpoint must replace this one.
    unerased_s = sorted({batch.log_time_ms // 1000 for batch, _ in batches})
    return CheckpointHeader(CheckpointPosition(0, 0, unerased_s), metadata, clock_us, watermark_ms)
