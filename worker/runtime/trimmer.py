"""Trimming logs with DeleteRecords. Tasks ask for it, and a thread does it."""

import math
import threading
import time
from collections import defaultdict, deque

import orjson

from worker import logs
from worker.errors import ShoalError
from worker.kafka.admin import Admin
from worker.kafka.errors import refusal_of
from worker.kafka.names import Partition
from worker.storage.deadline import ErasureSchedule


class LogTrimmer:
    def __init__(self, admin: Admin, schedule: ErasureSchedule) -> None:
        self._admin = admin
        self.schedule = schedule
        self._lock = threading.Lock()
        self._wanted: dict[Partition, tuple[int, float]] = {}
        # Trims that the broker has accepted: when their files will be gone, and what that erases.
        self._accepted: dict[Partition, deque[tuple[float, float]]] = defaultdict(deque)
        self._erased_before_s: dict[Partition, float] = {}
        self._refused: dict[Partition, int] = {}

    def trim(self, partition: Partition, start: int, erases_before_s: float) -> None:
        """Have a log trimmed soon, which erases all that was removed before `erases_before_s`."""
        with self._lock:
            self._wanted[partition] = (start, erases_before_s)

    def erased_before_s(self, *partitions: Partition) -> float:
        """What was removed before this time has left the brokers' disks, in all `partitions`."""
        return min(self._erased_before_s.get(partition, -math.inf) for partition in partitions)

    def send_requests(self) -> None:
        for partition, accepted in self._accepted.items():
            while accepted and accepted[0][0] <= time.monotonic():
                self._erased_before_s[partition] = accepted.popleft()[1]
        with self._lock:
            wanted = dict(self._wanted)
        if not wanted:
            return
        starts = {partition: start for partition, (start, _) in wanted.items()}
        refusal = refusal_of(lambda: self._admin.trim(starts))
        if refusal and self.schedule.is_promised:
            raise ShoalError(
                f"Kafka refuses DeleteRecords ({refusal}), so the erasure deadline cannot be kept. "
                "Try `shoal doctor`"
            )
        if refusal:
            self._report_refused(starts)
        deleted_at = time.monotonic() + self.schedule.deletion_s
        with self._lock:
            for partition, trim in wanted.items():
                if not refusal:
                    self._accepted[partition].append((deleted_at, trim[1]))
                if self._wanted[partition] == trim:
                    del self._wanted[partition]

    def _report_refused(self, starts: dict[Partition, int]) -> None:
        self._refused |= starts
        partitions = [
            {"topic": topic, "partition": number, "offset": offset}
            for (topic, number), offset in self._refused.items()
        ]
        offsets = orjson.dumps({"version": 1, "partitions": partitions}).decode()
        logs.warn(
            "Kafka refuses DeleteRecords. Give kafka-delete-records.sh this JSON", json=offsets
        )
