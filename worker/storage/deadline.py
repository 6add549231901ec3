"""The arithmetic of the erasure deadline.

A broker deletes whole segments, never the active one, and starts a new one only when a record
arrives. So bytes leave a log in three steps: a later record rolls their segment, the log is trimmed
past that record, and the broker's next retention check deletes the file.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple


class SegmentTimes(NamedTuple):
    """How long the brokers keep a segment open, and how long they take to delete it."""

    log_roll_s: float = 0  # segment.ms of NAME.routed, NAME.requests and NAME.assignments
    roll_s: float = 0  # segment.ms of the other topics that hold points
    file_delete_s: float = 0  # file.delete.delay.ms

    @classmethod
    def wanted(cls, deadline_s: float) -> "SegmentTimes":
        tenth = deadline_s / 10
        return cls(min(tenth, 3600), min(tenth, 10), min(tenth / 2, 60))


@dataclass(frozen=True)
class ErasureSchedule:
    deadline_s: float
    interval_s: float  # The least time between snapshots.
    retention_check_s: float  # The brokers' log.retention.check.interval.ms
    segments: SegmentTimes
    is_promised: bool = True  # False with `erase-within = none`: receipts then name no date.

    @property
    def heartbeat_s(self) -> float:
        """While nothing changes, summaries and snapshots are still written this often."""
        return min(self.deadline_s / 20, 12)

    @property
    def idle_block_s(self) -> float:
        """While no input comes, routers still write a block this often, so that segments roll."""
        return min(self.deadline_s / 20, 60)

    @property
    def refresh_s(self) -> float:
        """A group's unchanged snapshot or summary is written again after at most this long."""
        return min(self.deadline_s / 20, 3600)

    @property
    def keep_s(self) -> float:
        """How long readers have before an old snapshot or summary is trimmed."""
        return min(self.deadline_s / 10, 30)

    @property
    def checkpoint_gap_s(self) -> float:
        """The least time between a shard's checkpoints."""
        return min(self.deadline_s / 10, 10)

    @property
    def deletion_s(self) -> float:
        """From a trim until the files are gone."""
        return self.retention_check_s + self.segments.file_delete_s

    @property
    def longest_roll_s(self) -> float:
        return max(self.segments.log_roll_s, self.segments.roll_s)

    @property
    def retention_s(self) -> float:
        """Half of the time that the brokers leave. The other half is for the work, and slack."""
        return (self.deadline_s - self.longest_roll_s - self.deletion_s) / 2

    @property
    def checkpoint_after_s(self) -> float:
        """The age at which a removal calls for a checkpoint.

        It lies well past a roll, so that one checkpoint erases the removals of a long period.
        """
        return self.longest_roll_s + self.retention_s

    @property
    def rebuild_after_s(self) -> float:
        """The age at which a change calls for a rebuild: a roll or more before that checkpoint."""
        return self.retention_s * 0.8

    @property
    def is_feasible(self) -> bool:
        """Whether a removed point leaves checkpoints, logs and snapshots by the deadline."""
        roll_s = self.segments.roll_s
        next_block_s = 1 + self.idle_block_s
        # A checkpoint from just before the rebuild still has traces, and its segment must roll.
        after_rebuild_s = self.rebuild_after_s + next_block_s + roll_s + self.checkpoint_gap_s
        checkpoint_s = max(self.checkpoint_after_s, after_rebuild_s)
        log_s = self.segments.log_roll_s + next_block_s
        between_snapshots_s = max(self.heartbeat_s, self.interval_s) + self.interval_s
        replaced_s = 2 * self.interval_s + 2 * between_snapshots_s + self.refresh_s
        snapshot_s = replaced_s + roll_s + self.keep_s
        work_s = 2 + self.deadline_s / 20
        return max(checkpoint_s, log_s, snapshot_s) + work_s + self.deletion_s <= self.deadline_s

    def shortest(self, at_least_s: float = 1) -> "ErasureSchedule":
        """The feasible schedule with the least round deadline.

        Segment times shrink with the deadline, except those that the broker has already refused.
        """
        asked = SegmentTimes.wanted(self.deadline_s)
        floors = [got if got > want else 0 for got, want in zip(self.segments, asked, strict=True)]
        deadline_s = at_least_s
        while True:
            segments = SegmentTimes(*map(max, SegmentTimes.wanted(deadline_s), floors))
            if (schedule := replace(self, deadline_s=deadline_s, segments=segments)).is_feasible:
                return schedule
            unit_s = 1 if deadline_s < 120 else 60 if deadline_s < 7200 else 3600
            deadline_s = math.ceil(deadline_s * 1.001 / unit_s) * unit_s
