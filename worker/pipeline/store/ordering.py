"""The rules that decide what each edit does to a shard's points.

Edits of one partition come in the order of their offsets, so the later always wins. Between
partitions the record timestamp decides, and a delete also beats inserts up to the clock skew later.
A forget beats every insert. A removal leaves a tombstone, so the result is the same in whatever
order the partitions are read. The one exception is a delete with a request: it gets a receipt, so
it removes the point that it finds, however the two are stamped.

Inserts are carried out here, and removals in `removals.py`.

While the input is read again after a reset, each edit also has a fate: see `reread.py`.
"""

import numpy as np

from algorithms.core import table
from algorithms.core.compiled import loop, prefetch, step
from algorithms.core.table import NO_SLOT, SIZE
from worker.events import DELETE, FORGET, INSERT, NULL_POINT, TRUNCATE, UNFORGET
from worker.pipeline.blocks import HAD_TOMBSTONE, NEW, NO_SUBJECT, STAYS_GONE, WAS_LIVE, WAS_READ
from worker.pipeline.config import NO_WINDOW
from worker.pipeline.store.batch import (
    DELETED,
    EXPIRED,
    FORGOTTEN,
    INSERTED,
    NO_POINT,
    OVER_GROUP_LIMIT,
    OVER_LIMIT,
    REPLACED,
    SINCE_RESET,
    SUPERSEDED,
    TOMBSTONES_FULL,
    WAS_NULL,
    WAS_OUT_OF_BOUNDS,
    EditBatch,
    Limits,
    Outcomes,
    StoreArrays,
)
from worker.pipeline.store.indexes import (
    add_subject,
    as_former,
    bucket_of,
    is_owner,
    push,
    remove_subject,
)
from worker.pipeline.store.removals import (
    apply_removal,
    apply_truncate,
    apply_unforget,
    captured_us_of,
    is_forgotten,
    remember,
    remove_point,
    remove_with_tombstone,
)
from worker.pipeline.store.tombstones import (
    Tombstones,
    add_bar,
    deleted_up_to_ms,
    first_row,
    is_barred,
    is_crowded,
    topic_hash,
)

_AHEAD = 16
# An old insert that was not live has this much taken off its timestamp, so any removal beats it.
_LONG_AGO_MS = 1 << 52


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
        op = batch.ops[row]
        if op in (DELETE, FORGET):
            outcome = apply_removal(store, limits, batch, results, row)
        elif op == TRUNCATE:
            outcome = apply_truncate(store, limits, batch, results, row)
        elif op == UNFORGET:
            outcome = apply_unforget(store, batch, row)
        else:
            outcome = _insert(store, limits, batch, results, row)
        if outcome == TOMBSTONES_FULL:
            break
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
        remove_point(store, limits, oldest)
        store.expired[0] += 1


@step
def _look_ahead(store: StoreArrays, batch: EditBatch, row: int) -> None:
    """Start to load the hash buckets of a later edit, and the point in a nearer edit's bucket.

    In a large table, waiting for them would be much of an edit's cost.
    """
    later = min(row + _AHEAD, len(batch.ops) - 1)
    rank = batch.hashed.ranks[later]
    prefetch(store.table.buckets, table.bucket_of(store.table, rank))
    prefetch(store.by_rank.rows, first_row(store.by_rank, rank))
    prefetch(store.subjects.buckets.first, bucket_of(store.subjects, batch.subjects[later]))
    nearer = min(row + _AHEAD // 2, len(batch.ops) - 1)
    slot = store.table.buckets[table.bucket_of(store.table, batch.hashed.ranks[nearer])]
    prefetch(store.table.ranks, slot)
    prefetch(store.table.chain, slot)
    if batch.ops[nearer] != INSERT:
        prefetch(store.table.id_starts, slot)
        prefetch(store.table.id_lengths, slot)
        prefetch(store.table.live, slot)
        prefetch(store.sources, slot)
        prefetch(store.timestamps_ms, slot)
        prefetch(store.subjects.hashes, slot)
        prefetch(store.subjects.buckets.preceding, slot)
        prefetch(store.subjects.buckets.following, slot)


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
    captured_us = captured_us_of(batch.captured_us, row)

    # 1. It is dropped if its id was forgotten, has a newer point, or was deleted later.
    if is_forgotten(store, limits, batch.id_hashes[row], timestamp_ms, was_live):
        return FORGOTTEN
    is_of_forgotten = subject != NO_SUBJECT and is_forgotten(
        store, limits, subject, timestamp_ms, was_live
    )
    must_bar = is_of_forgotten and (is_new or was_live)  # A reset has kept the older bars.
    if must_bar:
        add_bar(store.by_secret, batch.id_hashes[row], rank)
    is_elsewhere = old != NO_SLOT and not follows_old
    if is_elsewhere and (store.timestamps_ms[old], store.sources[old]) > (timestamp_ms, source):
        _learn_former_subject(store, limits, old, subject, must_bar)
        return SUPERSEDED
    if _is_deleted(store.by_rank, limits, rank ^ salt, source, timestamp_ms):
        if follows_old:
            remove_with_tombstone(store, limits, old, is_new)
        return DELETED

    # 2. It is the last word on its id. Its subject and its point decide whether it is live.
    held = store.subjects.hashes[old] if old != NO_SLOT else np.uint64(NO_SUBJECT)
    extends = limits.appends and old != NO_SLOT and (store.was_live[old] or not was_live)
    if subject == NO_SUBJECT:
        subject = held if extends else as_former(held)
    has_owner = is_owner(subject)
    if is_of_forgotten or (not has_owner and is_barred(store.by_secret, batch.id_hashes[row])):
        outcome = FORGOTTEN
    elif (
        batch.fates[row] == HAD_TOMBSTONE
        or (
            has_owner and _is_deleted(store.by_secret, limits, subject ^ salt, source, timestamp_ms)
        )
        or (
            captured_us
            and _is_deleted(store.by_secret, limits, topic_hash(source) ^ salt, source, captured_us)
        )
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
        remove_point(store, limits, old)
    if outcome in (FORGOTTEN, DELETED, WAS_NULL, WAS_OUT_OF_BOUNDS):
        # It brings no point, and must still beat older inserts on slower partitions. Most of a
        # stream may be out of bounds, so those are kept only until the others have caught up.
        memory_ms = 0 if outcome == WAS_OUT_OF_BOUNDS else limits.delete_memory_ms
        remember(store.by_rank, limits, rank, source, timestamp_ms, memory_ms, is_new)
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
    if len(store.captured_us):
        store.captured_us[slot] = captured_us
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
    store: StoreArrays, limits: Limits, slot: int, subject: np.uint64, must_bar: bool
) -> None:
    """An older insert that is read late tells whose the point was, if it has no subject now."""
    if is_owner(store.subjects.hashes[slot]):
        return
    if must_bar:
        remove_with_tombstone(store, limits, slot, True)
    elif store.subjects.hashes[slot] == NO_SUBJECT:
        remove_subject(store.subjects, slot)
        add_subject(store.subjects, slot, as_former(subject))


@step
def _is_expired(limits: Limits, time_us: int, clock_us: int) -> bool:
    # A trajectory that is read again begins with old vertices, so nothing expires meanwhile.
    return not limits.is_rereading and _is_outside_window(limits, time_us, clock_us)


@step
def _is_outside_window(limits: Limits, time_us: int, clock_us: int) -> bool:
    return limits.window_us != NO_WINDOW and time_us < clock_us - limits.window_us
