"""When a shard is checkpointed, and writing that in slices so that its logs can be trimmed."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from worker.kafka.context import Context
from worker.kafka.holding import Holding
from worker.kafka.names import Place
from worker.kafka.transactions import Outbox, Written
from worker.pipeline import checkpoint

_TRANSACTION_BYTES = 16_000_000
_LEAST_LOG_BYTES = 4_000_000


@dataclass
class _Writing:
    parts: Iterator[checkpoint.Part]
    erases_before_s: float
    first_offset: int | None = None


class Checkpointer:
    def __init__(self, context: Context, routed: Place, place: Place) -> None:
        self._context, self._timing = context, context.footing.timing
        self._routed, self._place = routed, place
        self._writing: _Writing | None = None
        self._rested_at = self._erases_before_s = -math.inf

    @property
    def is_writing(self) -> bool:
        """Until it is done, the shard must not change."""
        return self._writing is not None

    def write(self, holding: Holding, outbox: Outbox) -> None:
        """Add the next parts of a checkpoint, if one is due or under way."""
        if self._writing is None and self._is_due(holding):
            self._writing = self._begin(holding)
        if self._writing:
            self._write_parts(holding, self._writing, outbox)

    def rest(self) -> None:
        """Give up any checkpoint that is under way, and begin none until a segment has rolled."""
        self._writing, self._rested_at = None, time.monotonic()

    def trim(self, position: int, checkpoint_offset: int, erases_before_s: float) -> None:
        """Drop what the whole checkpoint at `checkpoint_offset` replaces."""
        self._erases_before_s = erases_before_s
        self._context.janitor.trim(self._routed, position, erases_before_s)
        self._context.janitor.trim(self._place, checkpoint_offset, erases_before_s)

    def _is_due(self, holding: Holding) -> bool:
        # A checkpoint must start a segment, or it would keep the one before it on the disk.
        if time.monotonic() - self._rested_at <= self._timing.delays.roll_s:
            return False
        state_bytes = checkpoint.estimated_bytes(holding.shard)
        if holding.bytes_since_checkpoint >= max(state_bytes, _LEAST_LOG_BYTES):
            return True
        oldest_s = holding.unerased.first_since(self._erases_before_s)
        return (
            oldest_s is not None
            and max(time.time(), holding.log_time_s) - oldest_s >= self._timing.checkpoint_after_s
            and holding.log_time_s - self._timing.delays.log_roll_s > oldest_s + 1
        )

    def _begin(self, holding: Holding) -> _Writing:
        # Later removals may share a segment with the part of the log that must stay.
        erases_before_s = holding.log_time_s - self._timing.delays.log_roll_s
        unerased_s = holding.unerased.since(erases_before_s)
        mark = checkpoint.Mark(holding.position, erases_before_s, unerased_s)
        return _Writing(checkpoint.dump(holding.shard, mark), erases_before_s)

    def _write_parts(self, holding: Holding, writing: _Writing, outbox: Outbox) -> None:
        is_whole, bytes_before = False, outbox.bytes
        while not is_whole and outbox.bytes < _TRANSACTION_BYTES:
            part = next(writing.parts)
            outbox.pack(self._place, part)
            is_whole = part.is_last
        self._context.metrics.checkpoint_bytes.inc(outbox.bytes - bytes_before)

        def follow_up(written: Written) -> None:
            if writing.first_offset is None:
                writing.first_offset = written.get(self._place)
            if is_whole and writing.first_offset is not None:
                self.trim(holding.position, writing.first_offset, writing.erases_before_s)
                self.rest()
                holding.bytes_since_checkpoint = 0
                self._context.metrics.checkpoints.inc()

        outbox.when_committed.append(follow_up)
