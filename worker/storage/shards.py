"""Restoring a shard from its newest whole checkpoint and the log after it, a little at a time.

Workers, `export`, `reshard` and `reset` all read the stored state through this.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from algorithms.core.arrays import Array
from worker.errors import ShoalError, UnreadableError
from worker.kafka.admin import Admin, Watermarks
from worker.kafka.background import Steps
from worker.kafka.names import KafkaNames, Partition
from worker.kafka.reader import Cursor, LogReader, poll_range
from worker.metrics import Metrics
from worker.pipeline.blocks import Block
from worker.pipeline.checkpoint import CheckpointLoader, CheckpointPart, CheckpointPosition
from worker.pipeline.shard import Shard, new_shard
from worker.storage.codec import Unpacker
from worker.storage.config_log import StateConfig
from worker.storage.log import stopping_if_unreadable

_BLOCK_OVERHEAD_BYTES = 4000  # Replaying an empty block costs about as much as this many bytes.
_BLOCKS = Unpacker(Block)


@dataclass
class ShardState:
    """A shard and its offset in its log. It stays valid while another worker owns the shard."""

    token: str
    shard: Shard
    unerased_s: list[int]  # The seconds of the removals whose bytes may still be on a disk.
    offset: int = 0
    log_time_s: float = 0  # When the broker got the last block.
    bytes_since_checkpoint: int = 0

    def follow(self, cursor: Cursor, replayed_below: float) -> Steps[None]:
        """Apply the blocks that have arrived. Metrics skip those below `replayed_below`."""
        for record in cursor.records():
            with stopping_if_unreadable(cursor.partition, record):
                block = _BLOCKS.feed(record.value)
            assert block, "a block is one record"
            is_ours = block.token in ("", self.token)
            time_ms = round(record.time_s * 1000)
            if not is_ours or self.shard.apply(block, time_ms, record.offset < replayed_below):
                note_removal(self.unerased_s, record.time_s)
            self.offset = cursor.position
            self.log_time_s = record.time_s
            self.bytes_since_checkpoint += len(record.value or b"") + _BLOCK_OVERHEAD_BYTES
            yield
            while self.shard.rebuild_step():
                yield
        self.offset = cursor.position


def note_removal(unerased_s: list[int], time_s: float) -> None:
    """Add a removal's second to an ascending list, which has each second once."""
    if not unerased_s or unerased_s[-1] < math.floor(time_s):
        unerased_s.append(math.floor(time_s))


class FoundCheckpoint(NamedTuple):
    """A whole checkpoint that a restore has loaded."""

    shard: Shard
    position: CheckpointPosition
    offset: int  # Where it starts in the topic of checkpoints.
    written_s: float | None  # When that partition was last written to, if that is known.


@dataclass(frozen=True)
class ShardRestorer:
    """The steps of a restore: `locate` the logs, `load` a checkpoint, and `replay` the rest."""

    names: KafkaNames
    config: StateConfig
    inherited_forgets: Array
    metrics: Metrics
    has_models: bool = True

    def partitions(self, index: int) -> list[Partition]:
        return [Partition(self.names.routed, index), Partition(self.names.checkpoints, index)]

    def locate(self, admin: Admin, index: int) -> dict[Partition, Watermarks]:
        """Block for ranges in which the newest whole checkpoint leads into the shard's log.

        The shard's owner may be writing. It trims the log only after a checkpoint is whole, and a
        checkpoint covers only what the log has. So the log's start comes first, and its end last.
        """
        routed, checkpoints = self.partitions(index)
        start = admin.watermarks([routed])[routed].start
        watermarks = admin.watermarks([checkpoints])
        return watermarks | {routed: Watermarks(start, admin.watermarks([routed])[routed].end)}

    def load(
        self, reader: LogReader, index: int, watermarks: Watermarks
    ) -> Steps[tuple[ShardState, FoundCheckpoint | None]]:
        """The state at the newest whole checkpoint, or an empty one if there is none.

        After a crash, torn or newer checkpoints may follow the first. Those are only scanned, so
        that two states are never in memory at once.
        """
        found, newest_offset = yield from self._load_first(reader, index, watermarks)
        if found and found.offset != newest_offset:
            del found
            newest = Watermarks(newest_offset, watermarks.end)
            found, _ = yield from self._load_first(reader, index, newest)
        token = self.config.token
        if found:
            unerased_s = list(found.position.unerased_s)
            return ShardState(token, found.shard, unerased_s, found.position.offset), found
        shard = new_shard(
            self.config.static, self.config.first_config, index, self.metrics, self.has_models
        )
        shard.store.add_forgets(self.inherited_forgets)
        return ShardState(token, shard, []), None

    def replay(
        self, reader: LogReader, state: ShardState, log: Watermarks, replayed_below: float
    ) -> Steps[None]:
        """Bring `state` to the end of its log."""
        index = state.shard.index
        if not log.start <= state.offset <= log.end:
            raise ShoalError(
                f"shard {index} has lost state: its log has the offsets {log.start} to "
                f"{log.end}, but no whole checkpoint leads up to them. See docs/operations.md"
            )
        while state.shard.rebuild_step():
            yield
        cursor = reader.open(Partition(self.names.routed, index), state.offset)
        while state.offset < log.end:
            yield
            yield from state.follow(cursor, replayed_below)
        reader.drop(cursor.partition)

    def _load_first(
        self, reader: LogReader, index: int, watermarks: Watermarks
    ) -> Steps[tuple[FoundCheckpoint | None, int]]:
        """Load the first whole checkpoint, and tell where the newest whole one starts."""
        partition = Partition(self.names.checkpoints, index)
        found = None
        loader = None
        last = None
        newest_offset = watermarks.start
        part_offset = watermarks.start
        header_offset = watermarks.start
        unpacker = Unpacker(CheckpointPart)
        number = 0
        for record in poll_range(reader, partition, watermarks):
            if record is None:
                yield
                continue
            last = record
            if unpacker.is_between_values:
                part_offset = record.offset
            with stopping_if_unreadable(partition, record):
                if (part := unpacker.feed(record.value)) is None:
                    continue
                if part.header:
                    header_offset = part_offset
                    if not found:
                        loader = CheckpointLoader(
                            self.config.static,
                            self.config.first_config,
                            index,
                            self.metrics,
                            part.header,
                            self.has_models,
                        )
                elif part.number <= number:
                    continue  # Its writer did not learn that it had committed, and wrote it again.
                elif loader:
                    loader.add(part)
                elif not found:
                    raise UnreadableError("is damaged: its checkpoint has lost its beginning")
            number = part.number
            if part.is_last:
                newest_offset = header_offset
                if loader:
                    found = FoundCheckpoint(loader.shard, loader.position, header_offset, None)
                    loader = None
            yield
        # One commit marker may follow the last record. More offsets are aborted records.
        if found and last and watermarks.end <= last.offset + 2:
            found = found._replace(written_s=last.time_s)
        return found, newest_offset
