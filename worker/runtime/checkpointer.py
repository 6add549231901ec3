"""When a shard is checkpointed, and writing that in slices so that its logs can be trimmed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from worker.kafka.names import Partition
from worker.kafka.transactions import Transaction, Written
from worker.pipeline import checkpoint
from worker.pipeline.checkpoint import CheckpointPart, CheckpointPosition
from worker.runtime.context import Context
from worker.storage.codec import pack
from worker.storage.shards import FoundCheckpoint, ShardState

_PARTS_IN_TRANSACTION = 4
_LEAST_LOG_BYTES = 4_000_000


@dataclass
class _Writing:
    parts: Iterator[CheckpointPart]
    position: CheckpointPosition
    clean_before_s: float
    first_offset: int | None = None
    uncommitted: list[CheckpointPart] = field(default_factory=list)


class Checkpointer:
    def __init__(self, context: Context, routed: Partition, checkpoints: Partition) -> None:
        self._context = context
        self._schedule = context.deployment.schedule
        self._routed = routed
        self._checkpoints = checkpoints
        self._writing: _Writing | None = None
        self._part_bytes: int | None = None  # It only shrinks until a checkpoint is whole.
        self._erases_before_s = -math.inf
        # Checkpoints that may share a segment with the next, and so stay on the disk with it: when
        # each was written, and the time before which it holds no trace of a removed point.
        self._recent: list[tuple[float, float]] = []

    @property
    def is_writing(self) -> bool:
        """Until it is done, the shard must not change."""
        return self._writing is not None

    def resume_after(self, found: FoundCheckpoint | None) -> None:
        """Take over a partition that has checkpoints, of which `found` is the newest whole one."""
        written_s = (found and found.written_s) or self._context.clock.time()
        self._recent = [(written_s, found.position.erases_before_s if found else -math.inf)]
        if found:
            self._trim(found.position, found.offset)  # Its writer may have died before it could.

    def write(self, state: ShardState, transaction: Transaction) -> None:
        """Add the next parts of a checkpoint, if one is due or under way."""
        if self._writing is None and self._is_due(state):
            erases_before_s = self._erasable_before_s(state)
            unerased_s = state.unerased.since(erases_before_s)
            position = CheckpointPosition(state.offset, erases_before_s, unerased_s)
            self._part_bytes = (
                self._part_bytes or self._context.budget.bytes // _PARTS_IN_TRANSACTION
            )
            parts = checkpoint.dump(state.shard, position, self._part_bytes)
            self._writing = _Writing(parts, position, _clean_before_s(state))
        if self._writing:
            self._write_parts(state, self._writing, transaction)

    def on_abort(self) -> None:
        """Write the parts of the failed transaction again, or start over if they are too large."""
        writing = self._writing
        budget_bytes = self._context.budget.bytes
        if not (writing and writing.uncommitted and self._part_bytes):
            return
        first = writing.uncommitted[0]
        # A header has the pending assignments, which only a shard that is not held still can drop.
        header_bytes = sum(map(len, pack(first))) if first.header else 0
        if max(self._part_bytes, header_bytes) > budget_bytes:
            self._part_bytes = min(self._part_bytes, budget_bytes // _PARTS_IN_TRANSACTION)
            self._stop_writing()
        else:
            writing.parts = chain(writing.uncommitted, writing.parts)
            writing.uncommitted = []

    def _stop_writing(self) -> None:
        if self._writing:
            self._recent.append((self._context.clock.time(), self._writing.clean_before_s))
            self._writing = None

    def _is_due(self, state: ShardState) -> bool:
        now_s = self._context.clock.time()
        roll_s = self._schedule.segments.roll_s
        while self._recent and now_s - self._recent[0][0] > roll_s:
            del self._recent[0]
        if self._recent and now_s - self._recent[-1][0] <= self._schedule.checkpoint_gap_s:
            return False
        state_bytes = checkpoint.estimated_bytes(state.shard)
        if state.bytes_since_checkpoint >= max(state_bytes, _LEAST_LOG_BYTES):
            return True
        oldest_s = state.unerased.first_since(self._erases_before_s)
        return (
            oldest_s is not None
            and max(now_s, state.log_time_s) - oldest_s >= self._schedule.checkpoint_after_s
            and self._erasable_before_s(state) > oldest_s + 1
        )

    def _erasable_before_s(self, state: ShardState) -> float:
        # Later removals may share a segment with the part of the log that must stay.
        in_log_s = state.log_time_s - self._schedule.segments.log_roll_s
        in_checkpoints_s = [_clean_before_s(state), *(clean_s for _, clean_s in self._recent)]
        return max(self._erases_before_s, min(in_log_s, *in_checkpoints_s))

    def _write_parts(self, state: ShardState, writing: _Writing, transaction: Transaction) -> None:
        is_whole = False
        bytes_before = transaction.bytes
        budget_bytes = self._context.budget.bytes
        # A summary that fills the transaction must not crowd the checkpoint out.
        most_bytes = max(budget_bytes, bytes_before + budget_bytes // 2)
        while not is_whole and transaction.bytes < most_bytes:
            part = next(writing.parts)
            writing.uncommitted.append(part)
            transaction.put(self._checkpoints, pack(part))
            is_whole = part.is_last
        self._context.metrics.checkpoint_bytes.inc(transaction.bytes - bytes_before)

        def on_commit(written: Written) -> None:
            writing.uncommitted = []
            if writing.first_offset is None:
                writing.first_offset = written.get(self._checkpoints)
            if is_whole and writing.first_offset is not None:
                self._trim(writing.position, writing.first_offset)
                self._stop_writing()
                self._part_bytes = None
                state.bytes_since_checkpoint = 0
                self._context.metrics.checkpoints.inc()

        transaction.on_commit.append(on_commit)

    def _trim(self, position: CheckpointPosition, checkpoint_offset: int) -> None:
        """Drop what the whole checkpoint at `checkpoint_offset` replaces."""
        self._erases_before_s = position.erases_before_s
        self._context.trimmer.trim(self._routed, position.offset, position.erases_before_s)
        self._context.trimmer.trim(self._checkpoints, checkpoint_offset, position.erases_before_s)


def _clean_before_s(state: ShardState) -> float:
    """The shard has no trace of a point that was removed before this time, not even in a model."""
    metadata = state.shard.metadata
    times_ms = [metadata.changed_at_ms, *(batch.log_time_ms for batch in metadata.assignments)]
    return min([state.log_time_s, *(at_ms / 1000 for at_ms in times_ms if at_ms is not None)])
