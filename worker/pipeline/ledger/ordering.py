"""The rules that decide each edit's fate, whatever order the input partitions are read in.

Edits of one source come in the order of their offsets, so the later always wins. Between sources
the record timestamp decides, and a delete also beats inserts stamped up to the clock skew later.
"""

from typing import NamedTuple

import numpy as np

from algorithms import table
from algorithms.arrays import Array
from algorithms.compiled import loop, step
from algorithms.lists import END
from algorithms.machine import prefetch
from algorithms.table import NO_SLOT, SIZE, Index, Names
from worker.events import FORGET, INSERT
from worker.pipeline.blocks import NO_SUBJECT
from worker.pipeline.ledger.bars import (
    FOREVER,
    Bars,
    bar_for,
    bar_for_good,
    first_place,
    is_crowded,
    raise_bar,
)
from worker.pipeline.ledger.subjects import Subjects, bucket_of, disown, own
from worker.pipeline.ledger.window import Heap, pull, push

OUTCOMES = (
    "inserted",
    "replaced",
    "superseded",  # A newer point has its id.
    "deleted",  # A removal that was read earlier beats it.
    "forgotten",
    "expired",
    "over_limit",
    "no_point",  # It keeps the point under its id, and there is none.
    "applied",
    "absent",
    "lost",  # A delete found a point that is stamped too long after it.
)
INSERTED, REPLACED, SUPERSEDED, DELETED, FORGOTTEN, EXPIRED, OVER_LIMIT, NO_POINT = range(8)
APPLIED, ABSENT, LOST = range(8, 11)
NO_WINDOW = 0
_OUT_OF_ROOM = -1
_AHEAD = 8


class Book(NamedTuple):
    table: Index
    stamps_ms: Array
    sources: Array
    subjects: Subjects
    heap: Heap
    by_rank: Bars  # Deleted and departed ids.
    by_secret: Bars  # Deleted subjects, and forgotten ids and subjects.
    clock_us: Array  # One number, as is the next.
    expired: Array


class Terms(NamedTuple):
    clock_skew_ms: int
    delete_memory_ms: int
    max_points: int
    window_us: int
    horizon_ms: int


class Batch(NamedTuple):
    names: Names
    id_hashes: Array
    ops: Array
    subjects: Array
    vertex_counts: Array
    times_us: Array
    sources: Array
    stamps_ms: Array


class Fates(NamedTuple):
    """By edit."""

    outcomes: Array
    slots: Array  # Where an insert's point goes, or NO_SLOT.
    replaced: Array  # The slot that its id had before.
    removed: Array  # How many live points a removal took.


@loop
def decide(book: Book, terms: Terms, batch: Batch, fates: Fates, row: int) -> int:
    """Carry out edits from `row` on, and return the first that is not done.

    It stops early when a table of bars needs room. Starting an edit again does no harm.
    """
    while row < len(batch.ops) and not (is_crowded(book.by_rank) or is_crowded(book.by_secret)):
        _look_ahead(book, batch, row)
        if batch.ops[row] == INSERT:
            book.clock_us[0] = max(book.clock_us[0], batch.times_us[row])
            if not expire(book, terms):
                break
            outcome = _insert(book, terms, batch, fates, row)
        else:
            outcome = _remove(book, terms, batch, fates, row)
            if outcome == _OUT_OF_ROOM:
                break
        fates.outcomes[row] = outcome
        row += 1
    return row


@loop
def expire(book: Book, terms: Terms) -> bool:
    """Remove the points that are older than the window. False if the bars need room first."""
    while book.table.counts[SIZE] and terms.window_us != NO_WINDOW:
        oldest = book.heap.slots[0]
        if not _is_expired(book, terms, book.heap.times_us[oldest]):
            break
        if is_crowded(book.by_rank):
            return False
        _dismiss(book, terms, oldest)
        book.expired[0] += 1
    return True


@loop
def enrol(book: Book, window_us: int, slots: Array, subjects: Array) -> None:
    """Index the slots that the table has just been given back from a checkpoint."""
    size = book.table.counts[SIZE] - len(slots)
    for row in range(len(slots)):
        own(book.subjects, slots[row], subjects[row])
        if window_us != NO_WINDOW:
            push(book.heap, size + row, slots[row])


@step
def _look_ahead(book: Book, batch: Batch, row: int) -> None:
    """Overlap the cache misses of the next edits, which would otherwise be most of their cost."""
    if row + 2 * _AHEAD >= len(batch.ops):
        return
    index, far, near = book.table, row + 2 * _AHEAD, row + _AHEAD
    prefetch(index.buckets, table.bucket_of(index, batch.names.ranks[far]))
    prefetch(book.by_rank.rows, first_place(book.by_rank, batch.names.ranks[far]))
    prefetch(book.subjects.buckets.first, bucket_of(book.subjects, batch.subjects[far]))
    slot = index.buckets[table.bucket_of(index, batch.names.ranks[near])]
    if slot == NO_SLOT:
        return
    prefetch(index.ranks, slot)
    prefetch(index.chain, slot)
    if batch.ops[near] != INSERT:
        prefetch(index.id_starts, slot)
        prefetch(index.id_lengths, slot)
        prefetch(book.sources, slot)
        prefetch(book.stamps_ms, slot)
        prefetch(book.subjects.hashes, slot)
        prefetch(book.subjects.buckets.following, slot)
        prefetch(book.subjects.buckets.preceding, slot)


@step
def _insert(book: Book, terms: Terms, batch: Batch, fates: Fates, row: int) -> int:
    source, stamp_ms, rank = batch.sources[row], batch.stamps_ms[row], batch.names.ranks[row]
    old = table.find(book.table, batch.names, row)
    follows_old = old != NO_SLOT and book.sources[old] == source
    is_rival = old != NO_SLOT and not follows_old
    if is_rival and (book.stamps_ms[old], book.sources[old]) > (stamp_ms, source):
        return SUPERSEDED
    if bar_for(book.by_secret, batch.id_hashes[row], source, terms.horizon_ms) == FOREVER:
        return FORGOTTEN
    if stamp_ms <= bar_for(book.by_rank, rank, source, terms.horizon_ms):
        if follows_old:
            _dismiss(book, terms, old)
        return DELETED

    outcome = _admission(book, terms, batch, row, old)
    if old != NO_SLOT:
        _vacate(book, terms, old)
    if outcome > REPLACED:
        _outrank_older(book, terms, rank, source, stamp_ms)
        return outcome
    slot = table.add(book.table, batch.names, row)
    book.stamps_ms[slot], book.sources[slot] = stamp_ms, source
    book.heap.times_us[slot] = batch.times_us[row]
    own(book.subjects, slot, batch.subjects[row])
    if terms.window_us != NO_WINDOW:
        push(book.heap, book.table.counts[SIZE] - 1, slot)
    fates.slots[row], fates.replaced[row] = slot, old
    return outcome


@step
def _admission(book: Book, terms: Terms, batch: Batch, row: int, old: int) -> int:
    """The fate of an insert that is the newest for its id."""
    if batch.subjects[row] != NO_SUBJECT:
        bar_ms = bar_for(book.by_secret, batch.subjects[row], batch.sources[row], terms.horizon_ms)
        if batch.stamps_ms[row] <= bar_ms:
            return FORGOTTEN if bar_ms == FOREVER else DELETED
    if _is_expired(book, terms, batch.times_us[row]):
        return EXPIRED
    if old != NO_SLOT:
        return REPLACED
    if batch.vertex_counts[row] == 0:
        return NO_POINT
    return INSERTED if book.table.counts[SIZE] < terms.max_points else OVER_LIMIT


@step
def _remove(book: Book, terms: Terms, batch: Batch, fates: Fates, row: int) -> int:
    outcome = ABSENT
    if batch.subjects[row] != NO_SUBJECT:
        outcome = _remove_subject(book, terms, batch, fates, row)
        if outcome == _OUT_OF_ROOM:
            return outcome
    if batch.names.ids.offsets[row + 1] == batch.names.ids.offsets[row]:
        return outcome
    if batch.ops[row] == FORGET:
        bar_for_good(book.by_secret, batch.id_hashes[row])
    else:
        _remember_delete(book.by_rank, terms, batch, row, batch.names.ranks[row])
    slot = table.find(book.table, batch.names, row)
    if slot == NO_SLOT:
        return outcome
    if not _beats(book, terms, batch, row, slot):
        return LOST
    if batch.ops[row] != FORGET and batch.sources[row] == book.sources[slot]:
        _dismiss(book, terms, slot)  # It may be stamped later than the bar that was just set.
    else:
        _vacate(book, terms, slot)
    fates.removed[row] += 1
    return LOST if outcome == LOST else APPLIED


@step
def _remove_subject(book: Book, terms: Terms, batch: Batch, fates: Fates, row: int) -> int:
    subject, outcome = batch.subjects[row], APPLIED
    if batch.ops[row] == FORGET:
        bar_for_good(book.by_secret, subject)
    else:
        _remember_delete(book.by_secret, terms, batch, row, subject)
    slot = book.subjects.buckets.first[bucket_of(book.subjects, subject)]
    while slot != END:
        after = book.subjects.buckets.following[slot]
        if book.subjects.hashes[slot] == subject:
            if not _beats(book, terms, batch, row, slot):
                outcome = LOST
            elif is_crowded(book.by_rank):
                return _OUT_OF_ROOM
            else:
                _dismiss(book, terms, slot)
                fates.removed[row] += 1
        slot = after
    return outcome


@step
def _beats(book: Book, terms: Terms, batch: Batch, row: int, slot: int) -> bool:
    return (
        batch.ops[row] == FORGET
        or batch.sources[row] == book.sources[slot]
        or batch.stamps_ms[row] + terms.clock_skew_ms >= book.stamps_ms[slot]
    )


@step
def _is_expired(book: Book, terms: Terms, time_us: int) -> bool:
    return terms.window_us != NO_WINDOW and time_us < book.clock_us[0] - terms.window_us


@step
def _remember_delete(bars: Bars, terms: Terms, batch: Batch, row: int, hash_: np.uint64) -> None:
    bar_ms = batch.stamps_ms[row] + terms.clock_skew_ms
    until_ms = max(bar_ms, batch.stamps_ms[row] + terms.delete_memory_ms)
    raise_bar(bars, hash_, batch.sources[row], bar_ms, until_ms, terms.horizon_ms)


@step
def _outrank_older(book: Book, terms: Terms, rank: np.uint64, source: int, stamp_ms: int) -> None:
    """An insert that is gone must still beat older ones that slower partitions have yet to give."""
    until_ms = stamp_ms + terms.clock_skew_ms
    raise_bar(book.by_rank, rank, source, stamp_ms, until_ms, terms.horizon_ms)


@step
def _dismiss(book: Book, terms: Terms, slot: int) -> None:
    _outrank_older(book, terms, book.table.ranks[slot], book.sources[slot], book.stamps_ms[slot])
    _vacate(book, terms, slot)


@step
def _vacate(book: Book, terms: Terms, slot: int) -> None:
    table.remove(book.table, slot)
    disown(book.subjects, slot)
    if terms.window_us != NO_WINDOW:
        pull(book.heap, book.table.counts[SIZE], slot)
