"""The indexes of a shard's live points: by event time, by subject and by group.

They let a shard find the points that leave the window, that a removal by subject names, or that
make up a group, without looking at all others.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array, Ragged, grown
from algorithms.core.compiled import loop, step
from algorithms.core.hashing import derive_key, keyed_hashes
from algorithms.core.lists import END, Lists, link, unlink
from worker.pipeline.blocks import NO_SUBJECT

MAX_GROUPS = 20_000  # In one shard, besides the group "".
NO_GROUP = ""
NO_NUMBER = -1  # A new group past the limit.
_FAN_OUT = 4
_NEVER_OWNED, _FORMERLY_OWNED = range(2)


class Heap(NamedTuple):
    """The live slots in a heap by event time, so that the oldest can leave the window."""

    slots: Array
    indices: Array  # By slot: where it is in `slots`.
    times_us: Array  # By slot.


@step
def push(heap: Heap, size: int, slot: int) -> None:
    """Add `slot` to a heap of `size` others."""
    _sift(heap, size + 1, size, slot)


@step
def remove(heap: Heap, size: int, slot: int) -> None:
    """Take `slot` out, which leaves `size` others."""
    if heap.indices[slot] < size:
        _sift(heap, size, heap.indices[slot], heap.slots[size])


@step
def _sift(heap: Heap, size: int, index: int, slot: int) -> None:
    """Move the gap at `index` up or down to where `slot` belongs, and fill it."""
    time_us = heap.times_us[slot]
    while index > 0 and heap.times_us[heap.slots[(index - 1) // _FAN_OUT]] > time_us:
        index = _move(heap, (index - 1) // _FAN_OUT, index)
    while True:
        oldest = index
        oldest_us = time_us
        for child in range(index * _FAN_OUT + 1, min(size, (index + 1) * _FAN_OUT + 1)):
            if heap.times_us[heap.slots[child]] < oldest_us:
                oldest = child
                oldest_us = heap.times_us[heap.slots[child]]
        if oldest == index:
            break
        index = _move(heap, oldest, index)
    heap.slots[index] = slot
    heap.indices[slot] = index


@step
def _move(heap: Heap, origin: int, gap: int) -> int:
    heap.slots[gap] = heap.slots[origin]
    heap.indices[heap.slots[gap]] = gap
    return origin


@loop
def push_all(heap: Heap, size: int, slots: Array) -> None:
    for row in range(len(slots)):
        push(heap, size + row, slots[row])


class SubjectIndex(NamedTuple):
    """Each point's subject, and lists that find a subject's points without a scan.

    A subject's hash is odd. When a point is sent again with no subject, it keeps that hash with
    the lowest bit cleared, as its former subject. A forget that was sent before that update, and
    is read after it, can then still find the point.
    """

    hashes: Array  # By slot, the subject or the former subject.
    buckets: Lists  # Several subjects may share one.
    counts: Array  # How many live points never had a subject, and how many have a former one.

    @classmethod
    def empty(cls) -> "SubjectIndex":
        return cls(np.zeros(0, np.uint64), Lists.empty(lists=1, items=0), np.zeros(2, np.int64))

    @property
    def unowned(self) -> int:
        """How many live points have no subject."""
        return int(self.counts.sum())

    def owners(self, slots: Array | slice = slice(None)) -> Array:
        """The hash of each slot's subject, or NO_SUBJECT."""
        hashes = self.hashes[slots]
        return hashes * (hashes & np.uint64(1)) if self.counts[_FORMERLY_OWNED] else hashes

    def grown(self, live: Array) -> "SubjectIndex":
        capacity = len(live)
        buckets = Lists.empty(capacity // 4 + 1, capacity)
        larger = SubjectIndex(grown(self.hashes, capacity), buckets, np.zeros(2, np.int64))
        slots = np.flatnonzero(live)
        add_subjects(larger, slots.astype(np.int32), larger.hashes[slots])
        return larger._replace(counts=self.counts)


@step
def is_owner(subject: np.uint64) -> bool:
    """Whether the hash is that of a subject, and not of a former one or none."""
    return bool(subject & np.uint64(1))


@step
def as_former(subject: np.uint64) -> np.uint64:
    return subject & ~np.uint64(1)


@step
def add_subject(subjects: SubjectIndex, slot: int, subject: np.uint64) -> None:
    subjects.hashes[slot] = subject
    _count(subjects, subject, 1)
    if subject != NO_SUBJECT:
        link(subjects.buckets, bucket_of(subjects, subject), slot)


@step
def remove_subject(subjects: SubjectIndex, slot: int) -> None:
    _count(subjects, subjects.hashes[slot], -1)
    if subjects.hashes[slot] != NO_SUBJECT:
        unlink(subjects.buckets, bucket_of(subjects, subjects.hashes[slot]), slot)


@step
def bucket_of(subjects: SubjectIndex, subject: np.uint64) -> np.int64:
    """A subject's present and former points share a bucket."""
    return np.int64(subject >> np.uint64(1)) % len(subjects.buckets.first)


@step
def _count(subjects: SubjectIndex, subject: np.uint64, change: int) -> None:
    if not is_owner(subject):
        subjects.counts[_NEVER_OWNED if subject == NO_SUBJECT else _FORMERLY_OWNED] += change


@loop
def add_subjects(subjects: SubjectIndex, slots: Array, hashes: Array) -> None:
    for row in range(len(slots)):
        add_subject(subjects, slots[row], hashes[row])


@loop
def count_points(subjects: SubjectIndex, hashes: Array, counts: Array) -> None:
    """Add to each count the live points of that subject."""
    for row in range(len(hashes)):
        slot = subjects.buckets.first[bucket_of(subjects, hashes[row])]
        while slot != END:
            counts[row] += subjects.hashes[slot] == hashes[row]
            slot = subjects.buckets.following[slot]


class GroupIndex:
    """The group of each live point, by number.

    A group has a number while it has points, and the group "" always has the number 0. A batch of
    the table calls `begin`, `assign` and `end`, in that order.
    """

    def __init__(self, secret: bytes) -> None:
        self._key = derive_key(secret, "group")
        self._of_slot = np.zeros(0, np.int32)
        self._sizes = np.zeros(1, np.int64)  # By number. That of "" is not kept.
        self._names = [NO_GROUP]
        self._numbers = {NO_GROUP: 0}
        self._free = list[int]()
        self._touched: list[int] = []  # The numbers that the last batch may have emptied.

    def grow(self, capacity: int) -> None:
        self._of_slot = grown(self._of_slot, capacity)

    def sizes(self, points: int) -> dict[str, int]:
        """The groups that have points, given how many there are in all."""
        sizes = [points - int(self._sizes[1:].sum()), *self._sizes[1:].tolist()]
        return {name: sizes[number] for name, number in self._numbers.items() if sizes[number]}

    def begin(self, names: Ragged, limit: float = MAX_GROUPS) -> Array:
        """Begin a batch, and give each row its group's number, or NO_NUMBER."""
        for number in set(self._touched):
            if number and not self._sizes[number]:
                del self._numbers[self._names[number]]
                self._names[number] = NO_GROUP
                self._free.append(number)
        self._touched = []
        if not len(names.values):
            return np.zeros(names.size, np.int32)
        hashes = keyed_hashes(names, self._key)
        _, first_rows, distinct_of_row = np.unique(hashes, return_index=True, return_inverse=True)
        order = np.argsort(first_rows)
        numbers = np.empty(len(first_rows), np.int32)
        numbers[order] = [
            self._take_number(name, limit) for name in names.take(first_rows[order]).texts()
        ]
        self._sizes = grown(self._sizes, len(self._names))
        return numbers[distinct_of_row]

    def assign(self, slots: Array, numbers: Array) -> None:
        if len(self._names) > 1:
            self._of_slot[slots] = numbers

    def end(self, journal: Array) -> None:
        """Count the points that the batch added and removed."""
        if len(self._names) > 1:
            numbers = self._of_slot[np.where(journal < 0, ~journal, journal)]
            np.add.at(self._sizes, numbers, np.where(journal < 0, -1, 1))
            self._touched += np.unique(numbers).tolist()

    def names(self, slots: Array) -> Ragged:
        if len(self._numbers) == 1:
            return Ragged(np.zeros(0, np.uint8), np.zeros(len(slots) + 1, np.int64))
        numbers, of_slot = np.unique(self._of_slot[slots], return_inverse=True)
        return Ragged.of_texts([self._names[number] for number in numbers.tolist()]).take(of_slot)

    def split(self, slots: Array) -> Iterator[tuple[str, Array]]:
        """Each group among `slots`, with its indices into them, in order."""
        for number, rows in rows_by_value(self._of_slot[slots]):
            yield self._names[number], rows

    def members(self, names: list[str], live: Array) -> dict[str, Array]:
        """The live slots of each of these groups that has any."""
        is_wanted = np.zeros(len(self._names), np.bool_)
        is_wanted[[self._numbers[name] for name in names if name in self._numbers]] = True
        slots = np.flatnonzero(is_wanted.take(self._of_slot) & live)
        return {name: slots[rows] for name, rows in self.split(slots)}

    def _take_number(self, name: str, limit: float) -> int:
        if name not in self._numbers:
            if len(self._numbers) > limit:
                return NO_NUMBER
            if not self._free:
                self._free.append(len(self._names))
                self._names.append(NO_GROUP)
            self._numbers[name] = self._free.pop()
            self._names[self._numbers[name]] = name
            self._touched.append(self._numbers[name])
        return self._numbers[name]


def rows_by_value(values: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct value, in ascending order, with the rows that have it."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    runs = pairwise([*starts.tolist(), len(order)])
    return zip(distinct.tolist(), (order[start:end] for start, end in runs), strict=False)
