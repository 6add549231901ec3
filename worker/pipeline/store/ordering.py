"""The rules that decide each edit's outcome, whatever order the input partitions are read in.

Edits of one partition come in the order of their offsets, so the later always wins. Between
partitions the record timestamp decides, and a delete also beats inserts up to the clock skew later.
"""

from typing import NamedTuple

import numpy as np

from algorithms.core import table
from algorithms.core.arrays import Array
from algorithms.core.compiled import loop, step
from algorithms.core.lists import END
from algorithms.core.machine import prefetch
from algorithms.core.table import NO_SLOT, SIZE, HashedIds, Index
from worker.events import DELETE, FORGET, INSERT, NULL_POINT
from worker.pipeline.blocks import NO_SUBJECT
from worker.pipeline.config import NO_WINDOW
from worker.pipeline.store.heap import Heap, push, remove
from worker.pipeline.store.subjects import SubjectIndex, add_subject, bucket_of, remove_subject
from worker.pipeline.store.tombstones import (
    FOREVER,
    Tombstones,
    add_delete,
    add_forget,
    deleted_up_to_ms,
    first_row,
    is_crowded,
)

OUTCOMES = (
    "inserted",
    "replaced",
    "superseded",  # A newer point has its id.
    "deleted",  # A removal that was read earlier beats it.
    "forgotten",
    "expired",
    "over_limit",
    "no_point",  # An update without coordinates, for an id that has no point.
    "applied",
    "absent",
    "lost",  # A delete found a point that is stamped too long after it.
    "null_point",
    "out_of_bounds",
    "over_group_limit",
)
INSERTED, REPLACED, SUPERSEDED, DELETED, FORGOTTEN, EXPIRED, OVER_LIMIT, NO_POINT = range(8)
APPLIED, ABSENT, LOST, WAS_NULL, WAS_OUT_OF_BOUNDS, OVER_GROUP_LIMIT = range(8, 14)
_TOMBSTONES_FULL = -1
_AHEAD = 8


class StoreArrays(NamedTuple):
    table: Index
    timestamps_ms: Array
    sources: Array
    offsets: Array
    subjects: SubjectIndex
    heap: Heap
    by_rank: Tombstones  # Ids that were deleted, or whose point has gone.
    by_secret: Tombstones  # Deleted subjects, and forgotten ids and subjects.
    # Single numbers, in arrays so that kernels can change them.
    clock_us: Array
    expired: Array


class Limits(NamedTuple):
    clock_skew_ms: int
    delete_memory_ms: int
    max_points: int
    appends: bool
    window_us: int
    watermark_ms: int


class EditBatch(NamedTuple):
    hashed: HashedIds
    id_hashes: Array
    ops: Array
    subjects: Array
    is_over_group_limit: Array
    vertex_counts: Array
    times_us: Array
    sources: Array
    offsets: Array
    timestamps_ms: Array


class Outcomes(NamedTuple):
    """By edit."""

    outcomes: Array
    slots: Array  # Where an insert's point goes, or NO_SLOT.
    replaced: Array  # The slot that its id had before.
    removed: Array  # How many live points a removal took.
    clocks_us: Array  # The clock after the edit. Models need it to be independent of batching.


@loop
def apply_edits(
    store: StoreArrays, limits: Limits, batch: EditBatch, results: Outcomes, row: int
) -> int:
    """Carry out edits from `row` on, and return the first that is not done.

    It stops early when a table of tombstones needs room. Starting an edit again does no harm.
    """
    while row < len(batch.ops) and expire(store, limits):
        if is_crowded(store.by_rank) or is_crowded(store.by_secret):
            break
        _look_ahead(store, batch, row)
        if batch.ops[row] == DELETE or batch.ops[row] == FORGET:
            outcome = _remove(store, limits, batch, results, row)
            if outcome == _TOMBSTONES_FULL:
                break
        else:
            outcome = _insert(store, limits, batch, results, row)
        results.outcomes[row] = outcome
        results.clocks_us[row] = store.clock_us[0]
        row += 1
    return row


@loop
def expire(store: StoreArrays, limits: Limits) -> bool:
    """Remove the points that are older than the window. False if the tombstones need room first."""
    while store.table.counts[SIZE] and limits.window_us != NO_WINDOW:
        oldest = store.heap.slots[0]
        if not _is_expired(limits, store.heap.times_us[oldest], store.clock_us[0]):
            break
        if is_crowded(store.by_rank):
            return False
        _remove_with_tombstone(store, limits, oldest)
        store.expired[0] += 1
    return True


@step
def _look_ahead(store: StoreArrays, batch: EditBatch, row: int) -> None:
    """Overlap the cache misses of the next edits, which would otherwise be most of their cost."""
    if row + 2 * _AHEAD >= len(batch.ops):
        return
    index, far, near = store.table, row + 2 * _AHEAD, row + _AHEAD
    prefetch(index.buckets, table.bucket_of(index, batch.hashed.ranks[far]))
    prefetch(store.by_rank.rows, first_row(store.by_rank, batch.hashed.ranks[far]))
    prefetch(store.subjects.buckets.first, bucket_of(store.subjects, batch.subjects[far]))
    slot = index.buckets[table.bucket_of(index, batch.hashed.ranks[near])]
    if slot == NO_SLOT:
        return
    prefetch(index.ranks, slot)
    prefetch(index.chain, slot)
    if batch.ops[near] != INSERT:
        prefetch(index.id_starts, slot)
        prefetch(index.id_lengths, slot)
        prefetch(store.sources, slot)
        prefetch(store.timestamps_ms, slot)
        prefetch(store.subjects.hashes, slot)
        prefetch(store.subjects.buckets.following, slot)
        prefetch(store.subjects.buckets.preceding, slot)


@step
def _insert(
    store: StoreArrays, limits: Limits, batch: EditBatch, results: Outcomes, row: int
) -> int:
    source, timestamp_ms = batch.sources[row], batch.timestamps_ms[row]
    rank, position = batch.hashed.ranks[row], (timestamp_ms, source)
    old = table.find(store.table, batch.hashed, row)
    follows_old = old != NO_SLOT and store.sources[old] == source
    is_from_other_source = old != NO_SLOT and not follows_old
    if is_from_other_source and (store.timestamps_ms[old], store.sources[old]) > position:
        return SUPERSEDED
    if (
        deleted_up_to_ms(store.by_secret, batch.id_hashes[row], source, limits.watermark_ms)
        == FOREVER
    ):
        return FORGOTTEN
    if timestamp_ms <= deleted_up_to_ms(store.by_rank, rank, source, limits.watermark_ms):
        if follows_old:
            _remove_with_tombstone(store, limits, old)
        return DELETED

    outcome = _check_insert(store, limits, batch, row, old)
    subject, extends = batch.subjects[row], limits.appends and old != NO_SLOT
    if extends and outcome in (EXPIRED, WAS_OUT_OF_BOUNDS):
        return outcome  # One bad vertex does not end a trajectory.
    if extends and subject == NO_SUBJECT:
        subject = store.subjects.hashes[old]
    if old != NO_SLOT:
        _remove_point(store, limits, old)
    if outcome not in (INSERTED, REPLACED):
        _block_older_inserts(store, limits, rank, source, timestamp_ms)
        return outcome
    slot = table.add(store.table, batch.hashed, row)
    store.timestamps_ms[slot], store.sources[slot] = timestamp_ms, source
    # An update that keeps its point cannot be replayed without the record that brought the point.
    is_whole = batch.vertex_counts[row] > 0 and not extends
    store.offsets[slot] = batch.offsets[row] if is_whole else store.offsets[old]
    store.clock_us[0] = max(store.clock_us[0], batch.times_us[row])
    store.heap.times_us[slot] = batch.times_us[row]
    add_subject(store.subjects, slot, subject)
    if limits.window_us != NO_WINDOW:
        push(store.heap, store.table.counts[SIZE] - 1, slot)
    results.slots[row], results.replaced[row] = slot, old
    return outcome


@step
def _check_insert(store: StoreArrays, limits: Limits, batch: EditBatch, row: int, old: int) -> int:
    """The outcome of an insert that is the newest for its id."""
    if batch.subjects[row] != NO_SUBJECT:
        limit_ms = deleted_up_to_ms(
            store.by_secret, batch.subjects[row], batch.sources[row], limits.watermark_ms
        )
        if batch.timestamps_ms[row] <= limit_ms:
            return FORGOTTEN if limit_ms == FOREVER else DELETED
    if batch.ops[row] != INSERT:
        return WAS_NULL if batch.ops[row] == NULL_POINT else WAS_OUT_OF_BOUNDS
    if _is_expired(limits, batch.times_us[row], store.clock_us[0]):
        return EXPIRED
    if batch.is_over_group_limit[row]:
        return OVER_GROUP_LIMIT
    if old != NO_SLOT:
        return REPLACED
    if batch.vertex_counts[row] == 0:
        return NO_POINT
    if store.table.counts[SIZE] < limits.max_points:
        return INSERTED
    if limits.window_us == NO_WINDOW:
        return OVER_LIMIT
    expires_oldest = _is_expired(
        limits, store.heap.times_us[store.heap.slots[0]], batch.times_us[row]
    )
    return INSERTED if expires_oldest else OVER_LIMIT


@step
def _remove(
    store: StoreArrays, limits: Limits, batch: EditBatch, results: Outcomes, row: int
) -> int:
    outcome = ABSENT
    if batch.subjects[row] != NO_SUBJECT:
        outcome = _remove_subject(store, limits, batch, results, row)
        if outcome == _TOMBSTONES_FULL:
            return outcome
    if batch.hashed.ids.offsets[row + 1] == batch.hashed.ids.offsets[row]:
        return outcome
    if batch.ops[row] == FORGET:
        add_forget(store.by_secret, batch.id_hashes[row])
    else:
        _remember_delete(store.by_rank, limits, batch, row, batch.hashed.ranks[row])
    slot = table.find(store.table, batch.hashed, row)
    if slot == NO_SLOT:
        return outcome
    if not _beats(store, limits, batch, row, slot):
        return LOST
    if batch.ops[row] != FORGET and batch.sources[row] == store.sources[slot]:
        _remove_with_tombstone(store, limits, slot)  # It may be later than the delete's limit.
    else:
        _remove_point(store, limits, slot)
    results.removed[row] += 1
    return LOST if outcome == LOST else APPLIED


@step
def _remove_subject(
    store: StoreArrays, limits: Limits, batch: EditBatch, results: Outcomes, row: int
) -> int:
    subject, outcome = batch.subjects[row], APPLIED
    if batch.ops[row] == FORGET:
        add_forget(store.by_secret, subject)
    else:
        _remember_delete(store.by_secret, limits, batch, row, subject)
    slot = store.subjects.buckets.first[bucket_of(store.subjects, subject)]
    while slot != END:
        after = store.subjects.buckets.following[slot]
        if store.subjects.hashes[slot] == subject:
            if not _beats(store, limits, batch, row, slot):
                outcome = LOST
            elif is_crowded(store.by_rank):
                return _TOMBSTONES_FULL
            else:
                _remove_with_tombstone(store, limits, slot)
                results.removed[row] += 1
        slot = after
    return outcome


@step
def _beats(store: StoreArrays, limits: Limits, batch: EditBatch, row: int, slot: int) -> bool:
    return (
        batch.ops[row] == FORGET
        or batch.sources[row] == store.sources[slot]
        or batch.timestamps_ms[row] + limits.clock_skew_ms >= store.timestamps_ms[slot]
    )


@step
def _is_expired(limits: Limits, time_us: int, clock_us: int) -> bool:
    return limits.window_us != NO_WINDOW and time_us < clock_us - limits.window_us


@step
def _remember_delete(
    tombstones: Tombstones, limits: Limits, batch: EditBatch, row: int, hash_: np.uint64
) -> None:
    limit_ms = batch.timestamps_ms[row] + limits.clock_skew_ms
    expiry_ms = max(limit_ms, batch.timestamps_ms[row] + limits.delete_memory_ms)
    add_delete(tombstones, hash_, batch.sources[row], limit_ms, expiry_ms, limits.watermark_ms)


@step
def _block_older_inserts(
    store: StoreArrays, limits: Limits, rank: np.uint64, source: int, timestamp_ms: int
) -> None:
    """An insert whose point is gone must still beat older inserts on slower partitions."""
    expiry_ms = timestamp_ms + limits.clock_skew_ms
    add_delete(store.by_rank, rank, source, timestamp_ms, expiry_ms, limits.watermark_ms)


@step
def _remove_with_tombstone(store: StoreArrays, limits: Limits, slot: int) -> None:
    _block_older_inserts(
        store, limits, store.table.ranks[slot], store.sources[slot], store.timestamps_ms[slot]
    )
    _remove_point(store, limits, slot)


@step
def _remove_point(store: StoreArrays, limits: Limits, slot: int) -> None:
    table.remove(store.table, slot)
    remove_subject(store.subjects, slot)
    if limits.window_us != NO_WINDOW:
        remove(store.heap, store.table.counts[SIZE], slot)
