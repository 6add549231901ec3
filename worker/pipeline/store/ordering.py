"""The rules that decide what each edit does to a shard's points.

Edits of one partition come in the order of their offsets, so the later always wins. Between
partitions the record timestamp decides, and a delete also beats inserts up to the clock skew later.
A forget beats every insert. A removal leaves a tombstone, so the result is the same in whatever
order the partitions are read. The one exception is a delete with a request: it gets a receipt, so
it removes the point that it finds, however the two are stamped.

While the input is read again after a reset, each edit also has a fate: see `reread.py`.
"""

from typing import NamedTuple

import numpy as np

from algorithms.core import table
from algorithms.core.arrays import Array
from algorithms.core.compiled import loop, prefetch, step
from algorithms.core.hashing import keyed_hash
from algorithms.core.lists import END
from algorithms.core.table import NO_SLOT, SIZE, HashedIds, Index
from worker.events import DELETE, FORGET, INSERT, NULL_POINT
from worker.pipeline.blocks import HAD_TOMBSTONE, NEW, NO_SUBJECT, STAYS_GONE, WAS_LIVE, WAS_READ
from worker.pipeline.config import NO_WINDOW
from worker.pipeline.store.indexes import (
    Heap,
    SubjectIndex,
    add_subject,
    as_former,
    bucket_of,
    is_owner,
    push,
    remove,
    remove_subject,
)
from worker.pipeline.store.tombstones import (
    FOREVER,
    NEVER,
    Tombstones,
    add_bar,
    add_delete,
    add_forget,
    deleted_up_to_ms,
    first_row,
    is_barred,
    is_crowded,
    is_forgotten,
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
_AHEAD = 16

# A point that was live at a reset has survived all older removals, so it must meet only the
# tombstones of new ones. Those are filed a second time, under their hash with this bit flipped.
SINCE_RESET = np.uint64(1 << 62)
# An old insert that was not live has this much taken off its timestamp, so any removal beats it.
_LONG_AGO_MS = 1 << 52


class StoreArrays(NamedTuple):
    """A shard's points and tombstones, as the kernels see them. Columns are by slot."""

    table: Index
    timestamps_ms: Array
    sources: Array
    offsets: Array
    was_live: Array  # Whether the point came back from before a reset.
    subjects: SubjectIndex
    heap: Heap
    by_rank: Tombstones  # Ids that were deleted, or whose point has gone.
    by_secret: Tombstones  # Deleted subjects, and forgotten ids and subjects.
    id_key: Array  # The key of the hashes of forgotten ids.
    # Single numbers, in arrays so that kernels can change them.
    clock_us: Array
    expired: Array


class Limits(NamedTuple):
    """The settings and the times under which one block is applied."""

    now_ms: int  # When the broker got the block.
    watermark_ms: int
    clock_skew_ms: int
    delete_memory_ms: int
    max_points: int
    max_reread_points: int  # The limit for old inserts that were not live at a reset.
    appends: bool
    window_us: int
    clock_step_us: int  # How far one insert may move the clock on its own.
    is_rereading: bool


class EditBatch(NamedTuple):
    """One block's edits, with the columns that the store has worked out."""

    hashed: HashedIds
    id_hashes: Array
    ops: Array
    subjects: Array
    has_request: Array
    is_over_group_limit: Array
    vertex_counts: Array
    times_us: Array
    stream_times_us: Array
    sources: Array
    offsets: Array
    timestamps_ms: Array
    fates: Array


class Outcomes(NamedTuple):
    """What each edit did."""

    outcomes: Array
    slots: Array  # Where an insert's point goes, or NO_SLOT.
    replaced: Array  # The slot that its id had before.
    extended: Array  # The same, if the insert adds its vertex to that slot's trajectory.
    removed: Array  # How many live points a removal took.
    clocks_us: Array  # The clock after the edit. Models need it to be independent of batching.


@loop
def apply_edits(
    store: StoreArrays, limits: Limits, batch: EditBatch, results: Outcomes, row: int
) -> int:
    """Carry out edits from `row` on, and return the first that is not done.

    It stops early when a table of tombstones needs room. Starting an edit again does no harm.
    """
    while row < len(batch.ops):
        if is_crowded(store.by_rank) or is_crowded(store.by_secret):
            break
        expire(store, limits)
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
def expire(store: StoreArrays, limits: Limits) -> None:
    """Remove the points that are older than the window.

    They leave no tombstone, since in a backfill that would keep one for every point.
    """
    while store.table.counts[SIZE] and limits.window_us != NO_WINDOW:
        oldest = store.heap.slots[0]
        if not _is_expired(limits, store.heap.times_us[oldest], store.clock_us[0]):
            break
        _remove_point(store, limits, oldest)
        store.expired[0] += 1


@step
def _look_ahead(store: StoreArrays, batch: EditBatch, row: int) -> None:
    """Start to load the hash buckets of a later edit. In a large table, waiting for them would be
    a third of an edit's cost."""
    later = min(row + _AHEAD, len(batch.ops) - 1)
    rank = batch.hashed.ranks[later]
    prefetch(store.table.buckets, table.bucket_of(store.table, rank))
    prefetch(store.by_rank.rows, first_row(store.by_rank, rank))
    prefetch(store.subjects.buckets.first, bucket_of(store.subjects, batch.subjects[later]))


# Inserts.


@step
def _insert(
    store: StoreArrays, limits: Limits, batch: EditBatch, results: Outcomes, row: int
) -> int:
    """Carry out an edit that is no removal, and return its outcome."""
    source = batch.sources[row]
    rank = batch.hashed.ranks[row]
    subject = batch.subjects[row]
    old = table.find(store.table, batch.hashed, row)
    follows_old = old != NO_SLOT and store.sources[old] == source
    is_new = batch.fates[row] in (NEW, HAD_TOMBSTONE)
    # A reset knows only a point's first record. Its further vertices and updates follow that.
    was_live = not is_new and (
        batch.fates[row] == WAS_LIVE or (follows_old and store.was_live[old])
    )
    timestamp_ms = batch.timestamps_ms[row] - (0 if is_new or was_live else _LONG_AGO_MS)
    salt = SINCE_RESET if was_live else np.uint64(0)

    # 1. It is dropped if its id was forgotten, has a newer point, or was deleted later.
    if is_forgotten(store.by_secret, batch.id_hashes[row]):
        return FORGOTTEN
    is_of_forgotten = subject != NO_SUBJECT and is_forgotten(store.by_secret, subject)
    must_bar = is_of_forgotten and (is_new or was_live)  # A reset has kept the older bars.
    if must_bar:
        add_bar(store.by_secret, batch.id_hashes[row], rank)
    is_elsewhere = old != NO_SLOT and not follows_old
    if is_elsewhere and (store.timestamps_ms[old], store.sources[old]) > (timestamp_ms, source):
        _learn_former_subject(store, limits, old, subject, must_bar)
        return SUPERSEDED
    if _is_deleted(store.by_rank, limits, rank ^ salt, source, timestamp_ms):
        if follows_old:
            _remove_with_tombstone(store, limits, old, is_new)
        return DELETED

    # 2. It is the last word on its id. Its subject and its point decide whether it is live.
    held = store.subjects.hashes[old] if old != NO_SLOT else np.uint64(NO_SUBJECT)
    extends = limits.appends and old != NO_SLOT and (store.was_live[old] or not was_live)
    if subject == NO_SUBJECT:
        subject = held if extends else as_former(held)
    has_owner = is_owner(subject)
    if is_of_forgotten or (not has_owner and is_barred(store.by_secret, batch.id_hashes[row])):
        outcome = FORGOTTEN
    elif batch.fates[row] == HAD_TOMBSTONE or (
        has_owner and _is_deleted(store.by_secret, limits, subject ^ salt, source, timestamp_ms)
    ):
        outcome = DELETED
    elif batch.ops[row] != INSERT:
        outcome = WAS_NULL if batch.ops[row] == NULL_POINT else WAS_OUT_OF_BOUNDS
    elif batch.fates[row] == STAYS_GONE and not was_live:
        outcome = EXPIRED
        extends = False
    else:
        outcome = _admit(store, limits, batch, row, old)

    # 3. Live or not, it ends the point that its id had.
    if extends and outcome in (EXPIRED, WAS_OUT_OF_BOUNDS, OVER_LIMIT):
        return outcome  # One bad vertex does not end a trajectory.
    if old != NO_SLOT:
        _remove_point(store, limits, old)
    if outcome in (FORGOTTEN, DELETED, WAS_NULL, WAS_OUT_OF_BOUNDS):
        # It brings no point, and must still beat older inserts on slower partitions. Most of a
        # stream may be out of bounds, so those are kept only until the others have caught up.
        memory_ms = 0 if outcome == WAS_OUT_OF_BOUNDS else limits.delete_memory_ms
        _remember(store.by_rank, limits, rank, source, timestamp_ms, memory_ms, is_new)
    if outcome not in (INSERTED, REPLACED):
        return outcome

    # 4. It becomes the id's point. One that keeps the old vertices keeps their first record.
    extends = extends and (held == subject or not is_owner(held))
    keeps_record = follows_old and (extends or batch.vertex_counts[row] == 0)
    slot = _add_point(store, limits, batch, row, subject)
    store.offsets[slot] = store.offsets[old] if keeps_record else batch.offsets[row]
    store.timestamps_ms[slot] = timestamp_ms
    store.sources[slot] = source
    store.was_live[slot] = was_live
    results.slots[row] = slot
    results.replaced[row] = old
    results.extended[row] = old if extends else NO_SLOT
    return outcome


@step
def _is_deleted(
    tombstones: Tombstones, limits: Limits, hash_: np.uint64, source: int, timestamp_ms: int
) -> bool:
    """Whether a delete of this id or subject beats an insert with this source and timestamp."""
    return timestamp_ms <= deleted_up_to_ms(tombstones, hash_, source, limits.watermark_ms)


@step
def _add_point(
    store: StoreArrays, limits: Limits, batch: EditBatch, row: int, subject: np.uint64
) -> int:
    """Put an accepted insert in the table and the indexes, move the clock, and return its slot."""
    slot = table.add(store.table, batch.hashed, row)
    store.heap.times_us[slot] = batch.times_us[row]
    add_subject(store.subjects, slot, subject)
    if limits.window_us != NO_WINDOW:
        push(store.heap, store.table.counts[SIZE] - 1, slot)
    store.clock_us[0] = _clock_after(store, limits, batch, row)
    return slot


@step
def _admit(store: StoreArrays, limits: Limits, batch: EditBatch, row: int, old: int) -> int:
    """The outcome of an insert that is the newest for its id, and that no removal beats."""
    if _is_expired(limits, batch.times_us[row], store.clock_us[0]):
        return EXPIRED
    if limits.appends and limits.is_rereading and old != NO_SLOT:
        # The window is off, so a vertex that came too late is known by the one before it.
        is_late = batch.times_us[row] < store.heap.times_us[old]
        if is_late and _is_outside_window(limits, batch.times_us[row], store.clock_us[0]):
            return EXPIRED
    if batch.is_over_group_limit[row]:
        return OVER_GROUP_LIMIT
    if old != NO_SLOT:
        # Trajectories that grow lower the number of points that fit the memory.
        is_over_limit = limits.appends and store.table.counts[SIZE] > limits.max_points
        return OVER_LIMIT if is_over_limit and batch.fates[row] == NEW else REPLACED
    if batch.vertex_counts[row] == 0:
        return NO_POINT
    if batch.fates[row] == WAS_READ and store.table.counts[SIZE] >= limits.max_reread_points:
        return OVER_LIMIT
    if store.table.counts[SIZE] < limits.max_points or batch.fates[row] == WAS_LIVE:
        return INSERTED
    if limits.window_us == NO_WINDOW:
        return OVER_LIMIT
    oldest_us = store.heap.times_us[store.heap.slots[0]]
    makes_room = _is_expired(limits, oldest_us, _clock_after(store, limits, batch, row))
    return INSERTED if makes_room else OVER_LIMIT


@step
def _clock_after(store: StoreArrays, limits: Limits, batch: EditBatch, row: int) -> int:
    """The clock once this insert is accepted. Far ahead, it needs the inserts before it too."""
    time_us = batch.times_us[row]
    clock_us = store.clock_us[0]
    if time_us - limits.clock_step_us > clock_us:
        clock_us = max(clock_us, batch.stream_times_us[row])
    return clock_us if time_us - limits.clock_step_us > clock_us else max(clock_us, time_us)


@step
def _learn_former_subject(
    store: StoreArrays, limits: Limits, slot: int, subject: np.uint64, is_forgotten: bool
) -> None:
    """An older insert that is read late tells whose the point was, if it has no subject now."""
    if is_owner(store.subjects.hashes[slot]):
        return
    if is_forgotten:
        _remove_with_tombstone(store, limits, slot, True)
    elif store.subjects.hashes[slot] == NO_SUBJECT:
        remove_subject(store.subjects, slot)
        add_subject(store.subjects, slot, as_former(subject))


# Removals.


@step
def _remove(
    store: StoreArrays, limits: Limits, batch: EditBatch, results: Outcomes, row: int
) -> int:
    """Carry out a delete or a forget: first of its subject, then of its id, if it has them."""
    outcome = ABSENT
    if batch.subjects[row] != NO_SUBJECT:
        outcome = _remove_subject(store, limits, batch, results, row)
        if outcome == _TOMBSTONES_FULL:
            return outcome
    if batch.hashed.ids.offsets[row + 1] == batch.hashed.ids.offsets[row]:
        return outcome
    rank = batch.hashed.ranks[row]
    if batch.ops[row] == FORGET:
        add_forget(store.by_secret, batch.id_hashes[row])
    else:
        _remember_delete(store.by_rank, limits, batch, row, rank, _limit_ms(limits, batch, row))
    slot = table.find(store.table, batch.hashed, row)
    if slot == NO_SLOT or _has_survived(store, batch, row, slot):
        return outcome
    if not _beats(store, limits, batch, row, slot):
        return LOST
    if batch.ops[row] == DELETE:
        # The point may be stamped after the delete, and older versions of it must not return.
        _remember_delete(store.by_rank, limits, batch, row, rank, store.timestamps_ms[slot])
    _remove_point(store, limits, slot)
    results.removed[row] += 1
    return APPLIED


@step
def _remove_subject(
    store: StoreArrays, limits: Limits, batch: EditBatch, results: Outcomes, row: int
) -> int:
    """Leave a tombstone for the removal's subject, and remove the points that it beats."""
    subject = batch.subjects[row]
    is_forget = batch.ops[row] == FORGET
    limit_ms = _limit_ms(limits, batch, row)
    if is_forget:
        add_forget(store.by_secret, subject)
    else:
        _remember_delete(store.by_secret, limits, batch, row, subject, limit_ms)
    outcome = APPLIED
    following = store.subjects.buckets.first[bucket_of(store.subjects, subject)]
    while following != END:
        slot = following
        following = store.subjects.buckets.following[slot]
        held = store.subjects.hashes[slot]
        if as_former(held) != as_former(subject) or _has_survived(store, batch, row, slot):
            continue
        if held != subject and not (is_forget and _may_follow(store, limits, batch, row, slot)):
            continue
        if not _beats(store, limits, batch, row, slot):
            outcome = LOST
            continue
        if is_crowded(store.by_rank) or is_crowded(store.by_secret):
            return _TOMBSTONES_FULL
        rank = store.table.ranks[slot]
        if is_forget:
            start = store.table.id_starts[slot]
            end = start + store.table.id_lengths[slot]
            id_hash = keyed_hash(store.table.id_bytes, start, end, store.id_key) | np.uint64(1)
            add_bar(store.by_secret, id_hash, rank)
        elif limits.appends:  # Its late vertices need not name the subject.
            _remember_delete(store.by_rank, limits, batch, row, rank, limit_ms)
        _remove_with_tombstone(store, limits, slot, batch.fates[row] == NEW)
        results.removed[row] += 1
    return outcome


@step
def _beats(store: StoreArrays, limits: Limits, batch: EditBatch, row: int, slot: int) -> bool:
    """Whether the removal takes the live point that it names."""
    return (
        batch.ops[row] == FORGET
        or batch.sources[row] == store.sources[slot]
        or _limit_ms(limits, batch, row) >= store.timestamps_ms[slot]
        or (batch.has_request[row] and batch.fates[row] == NEW)
    )


@step
def _may_follow(store: StoreArrays, limits: Limits, batch: EditBatch, row: int, slot: int) -> bool:
    """Whether the point may have lost its subject only after this forget, as by SET NULL."""
    return (
        batch.sources[row] != store.sources[slot]
        and batch.timestamps_ms[row] <= store.timestamps_ms[slot] + limits.clock_skew_ms
    )


@step
def _has_survived(store: StoreArrays, batch: EditBatch, row: int, slot: int) -> bool:
    """Whether the removal is from before a reset, and the point was live at that reset."""
    return batch.fates[row] != NEW and store.was_live[slot]


@step
def _limit_ms(limits: Limits, batch: EditBatch, row: int) -> int:
    """The latest timestamp of an insert on another partition that this delete beats."""
    return batch.timestamps_ms[row] + limits.clock_skew_ms


@step
def _is_expired(limits: Limits, time_us: int, clock_us: int) -> bool:
    # A trajectory that is read again begins with old vertices, so nothing expires meanwhile.
    return not limits.is_rereading and _is_outside_window(limits, time_us, clock_us)


@step
def _is_outside_window(limits: Limits, time_us: int, clock_us: int) -> bool:
    return limits.window_us != NO_WINDOW and time_us < clock_us - limits.window_us


@step
def _remember(
    tombstones: Tombstones,
    limits: Limits,
    hash_: np.uint64,
    source: int,
    limit_ms: int,
    memory_ms: int,
    is_new: bool,
) -> None:
    """Leave a tombstone. Its memory counts from now, whatever the record's timestamp."""
    expiry_ms = limits.now_ms + max(memory_ms, limits.clock_skew_ms)
    add_delete(tombstones, hash_, source, limit_ms, expiry_ms, limits.watermark_ms)
    if limits.is_rereading and is_new:
        add_delete(
            tombstones, hash_ ^ SINCE_RESET, source, limit_ms, expiry_ms, limits.watermark_ms
        )


@step
def _remember_delete(
    tombstones: Tombstones,
    limits: Limits,
    batch: EditBatch,
    row: int,
    hash_: np.uint64,
    limit_ms: int,
) -> None:
    """Leave the tombstone of a delete, which beats inserts that are stamped up to `limit_ms`."""
    source = batch.sources[row]
    is_new = batch.fates[row] == NEW
    _remember(tombstones, limits, hash_, source, limit_ms, limits.delete_memory_ms, is_new)
    if limits.is_rereading and is_new and batch.has_request[row]:
        # But for the reset, it would have found the point that was live.
        expiry_ms = limits.now_ms + limits.delete_memory_ms
        add_delete(tombstones, hash_ ^ SINCE_RESET, source, FOREVER - 1, expiry_ms, NEVER)


@step
def _remove_with_tombstone(store: StoreArrays, limits: Limits, slot: int, is_new: bool) -> None:
    """Remove a point so that older inserts of its id, on slower partitions, stay out too."""
    rank = store.table.ranks[slot]
    source = store.sources[slot]
    limit_ms = store.timestamps_ms[slot]
    _remember(store.by_rank, limits, rank, source, limit_ms, limits.delete_memory_ms, is_new)
    _remove_point(store, limits, slot)


@step
def _remove_point(store: StoreArrays, limits: Limits, slot: int) -> None:
    table.remove(store.table, slot)
    remove_subject(store.subjects, slot)
    if limits.window_us != NO_WINDOW:
        remove(store.heap, store.table.counts[SIZE], slot)
