"""How far a shard has got in each input partition."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array
from worker.pipeline.blocks import Block, Edits
from worker.pipeline.store.tombstones import NEVER

# Routers look at the input's ends about this often, so a record is written this soon after a look
# that did not find it, unless its router was behind.
_LOOK_EVERY_MS = 1200


class ShardProgress(NamedTuple):
    offsets: dict[int, int]
    clock_us: int | None
    epoch: int  # Rises whenever the shard's points, clock or models change.


@dataclass
class InputProgress:
    """A shard's marks for each source. All times are the brokers'."""

    offsets: dict[int, int] = field(default_factory=dict)  # The next to be applied.
    # Every record that was written before this time has been applied.
    read_to_ms: dict[int, int] = field(default_factory=dict)
    read_at_ms: dict[int, int] = field(default_factory=dict)  # When a router last got further.
    listed_at_ms: dict[int, int] = field(default_factory=dict)  # When a router last knew of it.
    # After a reset, the offsets that were reached before it and have yet to be reached again.
    reread_below: dict[int, int] = field(default_factory=dict)

    def begin(self, block: Block, now_ms: int) -> None:
        """Take note of what held before the block's edits were read."""
        self.listed_at_ms |= dict.fromkeys(block.sources, now_ms)
        read_to_ms = {source: min(at_ms, now_ms) for source, at_ms in block.read_to_ms.items()}
        self.read_at_ms |= dict.fromkeys(raise_each(self.read_to_ms, read_to_ms), now_ms)
        if block.sources:
            self.reread_below = self._unreached(block.reread_below)

    def end(self, block: Block, now_ms: int) -> None:
        """Take note that the block's edits are applied."""
        self.read_at_ms |= dict.fromkeys(raise_each(self.offsets, block.offsets), now_ms)
        self.reread_below = self._unreached(self.reread_below)

    def watermark_ms(self, now_ms: int, delete_memory_ms: int) -> int:
        """The time before which every record of every input has been applied."""
        # Routers learn of a new input at different times, so one that is not listed still counts.
        # Only when none has listed it for long is it no longer an input.
        dropped_ms = now_ms - delete_memory_ms
        inputs = (source for source, at_ms in self.listed_at_ms.items() if at_ms >= dropped_ms)
        read_to_ms = min((self.read_to_ms.get(source, NEVER) for source in inputs), default=NEVER)
        return min(read_to_ms, now_ms)

    def held_timestamps_ms(self, edits: Edits, now_ms: int, clock_skew_ms: int) -> Array:
        """The records' timestamps, with none later than the time of their reading.

        A record that is stamped in the future was written at some time since its partition was
        last seen without it. A removal gets the end of that span and an insert its start, so
        that the removal wins where the order is in doubt.
        """
        held_ms = np.minimum(edits.timestamps_ms, now_ms)
        is_unknown = (edits.timestamps_ms > now_ms + clock_skew_ms) & ~edits.is_removal
        for source in np.unique(edits.sources[is_unknown]).tolist():
            start_ms = self.read_to_ms.get(source, 0) + _LOOK_EVERY_MS
            held_ms[is_unknown & (edits.sources == source)] = min(start_ms, now_ms)
        return held_ms

    def _unreached(self, offsets: dict[int, int]) -> dict[int, int]:
        return {at: offset for at, offset in offsets.items() if self.offsets.get(at, 0) < offset}


def raise_each(marks: dict[int, int], newer: dict[int, int]) -> list[int]:
    """Take the greater value for each source, and return the sources that rose."""
    risen = {source: mark for source, mark in newer.items() if mark > marks.get(source, NEVER)}
    marks |= risen
    return list(risen)
