"""Each point's subject, and lists that find a subject's points without a scan."""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, grown
from algorithms.compiled import loop, step
from algorithms.lists import Lists, link, unlink
from worker.pipeline.blocks import NO_SUBJECT


class Subjects(NamedTuple):
    hashes: Array  # By slot.
    buckets: Lists  # Several subjects may share one.

    @classmethod
    def empty(cls) -> "Subjects":
        return cls(np.zeros(0, np.uint64), Lists.empty(lists=1, items=0))

    def grown(self, live: Array) -> "Subjects":
        capacity = len(live)
        larger = Subjects(grown(self.hashes, capacity), Lists.empty(capacity // 4 + 1, capacity))
        _own_all(larger, live)
        return larger


@step
def own(subjects: Subjects, slot: int, subject: np.uint64) -> None:
    subjects.hashes[slot] = subject
    if subject != NO_SUBJECT:
        link(subjects.buckets, bucket_of(subjects, subject), slot)


@step
def disown(subjects: Subjects, slot: int) -> None:
    if subjects.hashes[slot] != NO_SUBJECT:
        unlink(subjects.buckets, bucket_of(subjects, subjects.hashes[slot]), slot)


@step
def bucket_of(subjects: Subjects, subject: np.uint64) -> np.int64:
    return np.int64(subject >> np.uint64(1)) % len(subjects.buckets.first)


@loop
def _own_all(subjects: Subjects, live: Array) -> None:
    for slot in range(len(live)):
        if live[slot]:
            own(subjects, slot, subjects.hashes[slot])
