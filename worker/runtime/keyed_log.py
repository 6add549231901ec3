"""Trimming a log in which a later value replaces the earlier one with its key.

Compaction would give no deadline. So values that are still current are written again from time to
time, and the log is trimmed up to the oldest of them.
"""

from collections import deque
from collections.abc import Collection, Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

from worker.kafka.names import Partition
from worker.runtime.trimmer import LogTrimmer
from worker.storage.deadline import ErasureSchedule

Key = TypeVar("Key", bound=Hashable)

_MOST_LOG_BYTES_FOR_CURRENT_BYTE = 3


class _Write(NamedTuple):
    offset: int
    time_s: float
    bytes_before: int


class KeyedLog(Generic[Key]):
    def __init__(
        self, partition: Partition, schedule: ErasureSchedule, trimmer: LogTrimmer
    ) -> None:
        self.partition = partition
        self._schedule = schedule
        self._trimmer = trimmer
        self._writes: deque[_Write] = deque()
        self._current: dict[Key, tuple[_Write, int]] = {}  # With its size. The oldest is first.
        # Keys from an earlier writer. Until we write them, their values may be anywhere in the log.
        self._inherited: list[Key] | None = None
        self._bytes = 0

    def wrote(
        self, offset: int, now_s: float, sizes: dict[Key, int], keys: Collection[Key]
    ) -> None:
        """Values of these sizes were written from `offset` on. `keys` are all that must stay."""
        self._writes.append(write := _Write(offset, now_s, self._bytes))
        self._bytes += sum(sizes.values())
        kept = {key: at for key, at in self._current.items() if key in keys and key not in sizes}
        self._current = kept | {key: (write, size) for key, size in sizes.items() if key in keys}
        inherited = keys if self._inherited is None else self._inherited
        self._inherited = [key for key in inherited if key in keys and key not in sizes]
        if not self._inherited:
            self._trim(next(iter(self._current.values()), (write, 0))[0].offset, now_s)

    def oldest(self, most_bytes: int) -> Iterator[Key]:
        """At least one key, if there is any."""
        for key, (_, size) in self._current.items():
            yield key
            if (most_bytes := most_bytes - size) <= 0:
                return

    def stale(self, now_s: float) -> Iterator[Key]:
        """The keys to write again, because they hold back the trimming of too much or too long."""
        most_bytes = _MOST_LOG_BYTES_FOR_CURRENT_BYTE * sum(at for _, at in self._current.values())
        for key, (write, _) in self._current.items():
            age_s = now_s - write.time_s
            is_far_back = self._bytes - write.bytes_before > most_bytes
            if age_s < self._schedule.refresh_s and not (
                is_far_back and age_s > self._schedule.keep_s
            ):
                return
            yield key

    def _trim(self, needed_offset: int, now_s: float) -> None:
        # Trimming in steps saves requests. A step is too short to matter to the deadline.
        writes = self._writes
        keep_s = self._schedule.keep_s
        start = None
        if now_s - writes[0].time_s < keep_s:
            return
        while writes[0].offset <= needed_offset and now_s - writes[0].time_s >= keep_s / 2:
            start = writes.popleft()
        if start:
            self._trimmer.trim(
                self.partition, start.offset, start.time_s - self._schedule.segments.roll_s
            )
