"""Each point's subject, and lists that find a subject's points without a scan.

A subject's hash is odd. When a point is sent again with no subject, it keeps that hash with the
lowest bit cleared, as its former subject. A forget that was sent before that update, and is read
after it, can then still find the point.
"""

from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array, grown
from algorithms.core.compiled import loop, step
from algorithms.core.lists import Lists, link, unlink
from worker.pipeline.blocks import NO_SUBJECT

_NEVER_OWNED, _FORMERLY_OWNED = range(2)


class SubjectIndex(NamedTuple):
    """The subjects of a shard's points."""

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
