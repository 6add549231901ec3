"""One shard's life on the worker that owns it: restore, follow the log and summarise.

A shard's state depends only on committed blocks. So a failed transaction or a rebalance never
spoils it: at worst, what it wrote is written again.
"""

import math
import time

from worker import logs as log
from worker.errors import ShoalError
from worker.kafka.admin import Span
from worker.kafka.background import Task, in_background, is_finished
from worker.kafka.checkpointer import Checkpointer
from worker.kafka.context import Context
from worker.kafka.erasure import RollingLog, Unerased
from worker.kafka.holding import Holding
from worker.kafka.names import Place
from worker.kafka.reading import Cursor, CutError, Logs, stopping_if_unreadable
from worker.kafka.restore import load_checkpoint
from worker.kafka.transactions import Outbox
from worker.pipeline.blocks import Block
from worker.pipeline.codec import Unpacker
from worker.pipeline.shard import Shard

_BLOCK_OVERHEAD_BYTES = 4000  # Replaying an empty block costs about as much as this many bytes.


class Keeper:
    _restoring: Task[None] | None
    _cursor: Cursor | None
    _checkpointer: Checkpointer
    _summarized: tuple[int, dict[int, int]] | None  # The edition and offsets last sent.

    def __init__(self, context: Context, logs: Logs, index: int, kept: Holding | None) -> None:
        self._context, self._logs, self._index = context, logs, index
        self._timing, names = context.footing.timing, context.names
        self.routed = Place(names.routed, index)
        self._checkpoints = Place(names.checkpoints, index)
        self._summaries = RollingLog(Place(names.summaries, index), self._timing, context.janitor)
        self._blocks = Unpacker(Block)
        self._begin(kept)

    @property
    def is_restoring(self) -> bool:
        return self._restoring is not None

    @property
    def is_checkpointing(self) -> bool:
        return self._checkpointer.is_writing

    def read(self) -> None:
        """Work through what has arrived."""
        try:
            if self._restoring:
                if is_finished(self._restoring):
                    self._restoring = None
            elif not self.is_checkpointing:
                self._follow()
            elif self._cursor and self._cursor.inbox:
                self._stop_following()  # The state must hold still, and nothing may pile up.
        except CutError:
            self._begin(kept=None)  # A newer owner has trimmed the log.

    def write(self, outbox: Outbox, is_tick: bool) -> None:
        """Add what is due. Summaries are due only on the ticks that all shards share."""
        holding = self.holding
        if holding is None:
            return
        self._report(holding)
        if self._restoring:
            return
        records_before = len(outbox.records)
        if is_tick and self._is_summary_due(holding):
            self._write_summary(holding, outbox)
        self._checkpointer.write(holding, outbox)
        is_commit_due = holding.position != self._committed and self._committed_for_s() >= 1
        if len(outbox.records) > records_before or is_commit_due:
            self.vouch(outbox)

    def vouch(self, outbox: Outbox) -> None:
        """Put this shard's offset in the transaction, so that it fails if the shard isn't ours."""
        assert self.holding
        outbox.offsets[self.routed] = self._committed = self.holding.position
        self._committed_at = time.monotonic()

    def redo(self) -> None:
        """The last transaction failed."""
        if self.is_checkpointing:
            self._checkpointer.rest()
        self._summarized, self._committed = None, -1

    def close(self) -> None:
        self._logs.drop(self.routed)
        self._logs.drop(self._checkpoints)
        self._context.metrics.drop_shard(self._index)

    def _begin(self, kept: Holding | None) -> None:
        self.close()
        self.holding = kept
        self._restoring = self._restore()
        self._checkpointer = Checkpointer(self._context, self.routed, self._checkpoints)
        self._cursor = self._summarized = None
        self._summarized_at = self._committed_at = -math.inf
        self._committed = self._counted_from = -1

    def _restore(self) -> Task[None]:
        context, started = self._context, time.monotonic()
        context.metrics.restoring.labels(self._index).set(1)
        self._counted_from, spans = yield from in_background(self._locate, "locating a shard")
        log_span, checkpoints = spans[self.routed], spans[self._checkpoints]
        is_reloaded = self.holding is None or self.holding.position < log_span.start
        if is_reloaded:
            self.holding = None
            self.holding = yield from self._load(checkpoints)
            context.metrics.restores.inc()
        assert self.holding
        if not log_span.start <= self.holding.position <= log_span.end:
            raise ShoalError(
                f"shard {self._index} has lost state: its log has the offsets {log_span.start} to "
                f"{log_span.end}, but no whole checkpoint leads up to them. See docs/operations.md"
            )
        # Going live sooner could publish a point that the last owner had already removed.
        self._follow()
        while self.holding.position < log_span.end:
            yield
            self._follow()
        if checkpoints.end > 0:
            self._checkpointer.rest()
        seconds = time.monotonic() - started
        context.metrics.restoring.labels(self._index).set(0)
        context.metrics.restore_seconds.inc(seconds)
        log.info(
            "shard in service",
            shard=self._index,
            points=len(self.holding.shard.ledger.table),
            reloaded=is_reloaded,
            seconds=round(seconds, 2),
        )

    def _locate(self) -> tuple[int, dict[Place, Span]]:
        admin, group = self._context.admin, self._context.names.shard_group
        # This waits until the last owner's transaction is decided, so the ends come after it.
        committed = admin.committed(group, [self.routed], settled=True)
        return committed.get(self.routed, -1), admin.spans([self.routed, self._checkpoints])

    def _load(self, span: Span) -> Task[Holding]:
        context = self._context
        found = yield from load_checkpoint(context, self._logs, self._checkpoints, span)
        if found is None:
            shard = Shard(context.footing.plan, self._index, context.metrics)
            shard.ledger.bar_for_good(context.footing.inherited_forgets)
            return Holding(shard, Unerased([]))
        mark = found.loader.mark
        # Its writer may have died before it could trim.
        self._checkpointer.trim(mark.position, found.offset, mark.erases_before_s)
        return Holding(found.loader.shard, Unerased(mark.unerased_s), mark.position)

    def _follow(self) -> None:
        holding = self.holding
        assert holding
        self._cursor = self._cursor or self._logs.open(self.routed, holding.position)
        for entry in self._cursor.entries():
            with stopping_if_unreadable(self.routed, entry):
                block = self._blocks.feed(entry.value)
            assert block, "a block is one record"
            if holding.shard.apply(block, is_replay=entry.offset < self._counted_from):
                holding.unerased.note(entry.time_s)
            holding.log_time_s = entry.time_s
            holding.bytes_since_checkpoint += len(entry.value or b"") + _BLOCK_OVERHEAD_BYTES
            holding.position = self._cursor.position
        holding.position = self._cursor.position

    def _stop_following(self) -> None:
        self._logs.drop(self.routed)
        self._cursor = None

    def _is_summary_due(self, holding: Holding) -> bool:
        standing = holding.shard.standing
        is_stale = self._summarized != (standing.edition, standing.reading.offsets)
        return is_stale or time.monotonic() - self._summarized_at >= self._timing.heartbeat_s * 0.9

    def _write_summary(self, holding: Holding, outbox: Outbox) -> None:
        summary, summaries = holding.shard.summarize(), self._summaries
        self._summarized, self._summarized_at = (summary.edition, summary.offsets), time.monotonic()
        outbox.pack(summaries.place, summary)
        outbox.when_committed.append(lambda written: summaries.wrote(written[summaries.place]))

    def _committed_for_s(self) -> float:
        return time.monotonic() - self._committed_at

    def _report(self, holding: Holding) -> None:
        janitor, metrics = self._context.janitor, self._context.metrics
        erased_s = janitor.erased_before_s(self.routed, self._checkpoints, self._summaries.place)
        holding.unerased.drop_before(erased_s)
        metrics.unerased_age.since(holding.unerased.first_since(erased_s), self._index)
        lag = janitor.outlook.routed_ends[self.routed] - holding.position
        metrics.shard_lag.labels(self._index).set(max(0, lag))
