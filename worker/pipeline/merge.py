"""The third step: the shards' summaries become a snapshot for each group that changed.

The `SummaryTable` has the newest summaries, and knows which groups changed. The `Merger` solves
those in rounds, and a round may take several calls of `merge`. Offsets, replies and assignments are
published only as far as the snapshots reflect them.
"""

import math
from collections import deque
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse, islice
from operator import itemgetter
from typing import NamedTuple

import orjson

from algorithms.core.arrays import Array, Ragged
from worker.metrics import Metrics
from worker.models import model_class
from worker.pipeline.blocks import partition_of, source_of
from worker.pipeline.config import NO_WINDOW, DynamicConfig, StaticConfig
from worker.pipeline.outbox import (
    AssignmentBatch,
    AssignmentRecords,
    PendingReplies,
    assignment_records,
    join_replies,
)
from worker.pipeline.reread import Reread
from worker.pipeline.shard import raise_each
from worker.pipeline.snapshot import (
    ChangeRecord,
    Sections,
    SnapshotFormat,
    encode_changes,
    encode_snapshot,
)
from worker.pipeline.solver import GroupState, Solution, Solver
from worker.pipeline.store.indexes import NO_GROUP
from worker.pipeline.summary import GroupSummary, Summary

_MOST_ASSIGNMENTS_IN_TRANSACTION = 100_000
# A small group's snapshot may be several times as large as its points. Past this size it is not
# kept, and the group is solved again when its snapshot must be repeated.
_MOST_KEPT_BYTES = 20_000
# Groups are solved together until their summaries, each with an allowance, have this size.
_BATCH_BYTES = 200_000
_LEAST_GROUP_BYTES = 3000


class MergeProgress(NamedTuple):
    """How far the summaries of all shards had got at some moment."""

    offsets: dict[int, int]  # Every shard has summarised the input below these.
    epochs: list[int]  # By shard.


class SummaryTable:
    """The merger's view of the shards: each group's newest summaries, and which groups changed."""

    def __init__(self, shards: int, offsets: dict[int, int]) -> None:
        self.newest: dict[int, Summary] = {}  # By shard.
        # By group and shard. None stands for a summary that the shard has yet to send.
        self._groups: dict[str, dict[int, GroupSummary | None]] = {}
        # The groups that have yet to be solved, each with the progress before its change.
        self.changed: dict[str, MergeProgress] = {}
        self._shards = shards
        self._progress = MergeProgress(offsets, [-1] * shards)
        # Offsets that wait for all shards to reach a clock, and that clock.
        self._awaited: tuple[dict[int, int], int | None] | None = None

    @property
    def config(self) -> DynamicConfig | None:
        """The config of all shards. None until each has sent a summary, and while they differ."""
        versions = {summary.config.version for summary in self.newest.values()}
        is_agreed = len(self.newest) == self._shards and len(versions) == 1
        return self.newest[0].config if is_agreed else None

    @property
    def clock_us(self) -> int | None:
        clocks = [each.clock_us for each in self.newest.values() if each.clock_us is not None]
        return max(clocks, default=None)

    @property
    def offsets(self) -> dict[int, int]:
        return self._progress.offsets

    @property
    def solved_progress(self) -> MergeProgress:
        """What the snapshots reflect, once the groups that are no longer changed are published."""
        return next(iter(self.changed.values()), self._progress)

    def add(self, shard: int, summary: Summary) -> None:
        self.newest[shard] = summary
        if summary.group_names is not None:
            names = set(summary.group_names)
            for name, shards in list(self._groups.items()):
                if shard in shards and name not in names:
                    del shards[shard]
                    self.mark_changed(name)
                if not shards:
                    del self._groups[name]
            for name in names:
                self._groups.setdefault(name, {}).setdefault(shard, None)
        for name, group in summary.groups.items():
            if self._groups.setdefault(name, {}).get(shard) != group:
                self._groups[name][shard] = group
                self.mark_changed(name)

    def mark_changed(self, name: str) -> None:
        self.changed.setdefault(name, self._progress)

    def summaries_of(self, name: str, config_version: int) -> dict[int, GroupSummary] | None:
        """The group's summaries by shard. None while one is missing or has another config."""
        shards = self._groups.get(name, {})
        current = {at: s for at, s in shards.items() if s and s.config_version == config_version}
        return current if len(current) == len(shards) else None

    def is_any_shard_behind(self, clock_us: int | None) -> bool:
        """Whether a summary may still hold points that have expired by `clock_us`."""
        if clock_us is None or self.newest[0].config.window_us == NO_WINDOW:
            return False
        clocks = (summary.progress.clock_us for summary in self.newest.values())
        return any(each is None or each < clock_us for each in clocks)

    def update_progress(self) -> None:
        """Work out how far all shards have got. Every shard must have sent a summary."""
        shards = [self.newest[shard].progress for shard in range(self._shards)]
        shared = set.intersection(*(set(each.offsets) for each in shards))
        newest = {source: min(each.offsets[source] for each in shards) for source in shared}
        offsets = dict(self.offsets)
        # An insert expires points on other shards too, so its offset waits for their clocks.
        if self._awaited and not self.is_any_shard_behind(self._awaited[1]):
            raise_each(offsets, self._awaited[0])
            self._awaited = None
        if not self.is_any_shard_behind(self.clock_us):
            raise_each(offsets, newest)
        elif not self._awaited:
            self._awaited = newest, self.clock_us
        self._progress = MergeProgress(offsets, [each.epoch for each in shards])


@dataclass(frozen=True)
class ErasureState:
    """How far erasure has got in all topics. `worker/erasure/confirming.py` keeps it."""

    erased_before_s: float = -math.inf  # All that was removed before this time is erased.
    # The first and the last second with a removal that is not. None until a merger has told.
    unerased_s: list[int] | None = None
    deadline_s: float = math.inf
    # Input and assignments may lag, and so bring a point into a topic after its removal. Records
    # from now on may hold points that were sent since `since_s`. Earlier ones may hold, until
    # each key of `lags`, points that were sent since its value.
    since_s: float = math.inf
    lags: dict[float, float] = field(default_factory=dict)


@dataclass(frozen=True)
class MergerState:
    """What one round of snapshots hands on to the next. It is stored in the same transaction."""

    sequence: int = 0
    offsets: dict[int, int] = field(default_factory=dict)
    read_at_ms: dict[int, int] = field(default_factory=dict)
    clock_lag_us: int | None = None
    next_labels: dict[str, int] = field(default_factory=dict)  # Also of models that are off.
    assigned: dict[int, int] = field(default_factory=dict)  # By shard, the last published batch.
    # After a reset, nothing is published until the input is read to these offsets.
    publish_from: dict[int, int] = field(default_factory=dict)
    assign_from: dict[int, int] = field(default_factory=dict)  # Earlier inserts have assignments.
    reread: Reread = field(default_factory=Reread)
    erasure: ErasureState = field(default_factory=ErasureState)
    # A stored record has only some groups, and None for one that has ended.
    groups: dict[str, GroupState | None] = field(default_factory=dict)

    def after(self, newer: "MergerState") -> "MergerState":
        """This state, updated with the next stored record."""
        groups = {name: state for name, state in (self.groups | newer.groups).items() if state}
        return replace(newer, groups=dict(groups))

    def last_changes(
        self, sequence: int, clock_us: int | None, kept: Container[str] = ()
    ) -> list[ChangeRecord]:
        """What to report when the state of all groups but the `kept` is dropped."""
        return [
            record
            for name, state in self.groups.items()
            if state and name not in kept
            for record in encode_changes(state.last_changes(), name, sequence, clock_us)
        ]


class MergeOutput(NamedTuple):
    """All that one merge publishes, in one transaction."""

    snapshots: dict[str, bytes]  # By group, in the order of their sequences.
    state: MergerState  # With the groups that were solved.
    solutions: dict[str, Solution]
    changes: list[ChangeRecord]
    replies: PendingReplies | None
    assignments: AssignmentRecords | None


@dataclass
class PublishedGroup:
    """A group's last snapshot, kept so that it can be published again without solving."""

    config_version: int
    points: int
    is_small: bool
    sections: Sections
    sequence: int = 0


class Merger:
    """Takes the shards' summaries, and makes snapshots, changes, replies and assignments.

    It assumes that each output is committed. After one fails to be, make a new merger.
    """

    def __init__(
        self,
        static: StaticConfig,
        topics: Sequence[str],
        state: MergerState,
        format: SnapshotFormat,
        metrics: Metrics,
    ) -> None:
        self.state = state
        self.table = SummaryTable(static.shards, state.offsets)
        self.published: dict[str, PublishedGroup] = {}
        # While all input is read to its end: how far the clock runs behind the brokers' time.
        self._clock_lag_us = state.clock_lag_us
        self._static = static
        self._format = format
        self._solver = Solver(static, state.next_labels, metrics)
        self._topics = {source_of(topic, 0): topic for topic in topics}
        self._batches: dict[tuple[int, int], AssignmentBatch] = {}  # By shard and epoch.
        # The event time at which a model wants a group solved, changed or not.
        self._again_at_us: dict[str, int] = {}
        self._round: deque[str] = deque()  # The groups that still wait for their turn in it.
        self._rebuilt_epochs: list[int] = []  # By shard.
        self._has_more_batches = False
        self._has_more_replies = False
        self.most_assignments = _MOST_ASSIGNMENTS_IN_TRANSACTION
        for name in state.groups:
            self.table.mark_changed(name)

    @property
    def has_news(self) -> bool:
        """Whether a merge would publish something new, as of the last `catch_up`."""
        has_new_offsets = self.table.offsets != self.state.offsets
        return bool(self.table.changed or self._due_batches()) or has_new_offsets

    @property
    def is_mid_round(self) -> bool:
        return bool(self._round) or self._has_more_batches or self._has_more_replies

    @property
    def unassigned_since_s(self) -> float:
        """The log time of the oldest batch of assignments that waits to be published."""
        return min((at.log_time_ms / 1000 for at in self._batches.values()), default=math.inf)

    def topic_of(self, source: int) -> str | None:
        """The source's topic, or None if that is no longer an input."""
        return self._topics.get(source - partition_of(source))

    def add(self, shard: int, summary: Summary) -> None:
        self.table.add(shard, summary)
        for batch in summary.assignments:
            if batch.epoch > self.state.assigned.get(shard, -1):
                self._batches[shard, batch.epoch] = batch

    def catch_up(self) -> None:
        """Take note of the shards' progress, and of the groups whose time has come again."""
        self._follow_rebuilds()
        self.table.update_progress()
        clock_us = self.table.clock_us or 0
        for name in [name for name, at_us in self._again_at_us.items() if at_us <= clock_us]:
            del self._again_at_us[name]
            self.table.mark_changed(name)

    def advance_clock(self, is_idle: bool, now_us: int) -> int | None:
        """Return the stream's clock. While all input is read, it runs on with `now_us`."""
        shards_us = self.table.clock_us
        if shards_us is None or not is_idle:
            self._clock_lag_us = None
            return shards_us
        lag_us = max(0, now_us - shards_us)
        if self._clock_lag_us is None or lag_us < self._clock_lag_us:
            self._clock_lag_us = lag_us
        return max(shards_us, now_us - self._clock_lag_us)

    def merge(
        self,
        now_us: int,
        has_room: Callable[[int], bool] = lambda _: True,
        refresh: Iterable[str] = (),
    ) -> MergeOutput:
        """Solve and publish the groups that changed. Publish those in `refresh` again.

        `has_room` is asked between groups, with the bytes of their snapshots and states so far.
        At least one snapshot is published, so that there is a sequence for the offsets.
        """
        table = self.table
        config = table.config
        earlier = self.state
        assert config, "every shard has sent a summary, and all have one config"
        self.catch_up()
        if not config.has_groups:  # They may have been turned off just now.
            self.published = {at: each for at, each in self.published.items() if at == NO_GROUP}
        repeated = [name for name in refresh if name in self.published]
        solutions = self._solve(config, has_room, repeated)
        if not (solutions or any(map(self._is_kept, repeated))):
            # Any snapshot shows the progress. With no groups, an empty one does.
            repeated = list(islice(self.published, 1)) or ([] if table.changed else [NO_GROUP])
            solutions = self._solve(config, has_room, repeated)
        names = dict.fromkeys([*solutions, *filter(self._is_kept, repeated)])
        offsets, replies = self._take_replies(
            table.solved_progress.offsets if names else earlier.offsets
        )
        by_topic = self._by_topic(offsets)
        snapshots = {}
        changes: list[ChangeRecord] = []
        for sequence, name in enumerate(names, start=earlier.sequence + 1):
            published = self.published[name]
            published.sequence = sequence
            snapshots[name] = encode_snapshot(
                self._static,
                group=name if config.has_groups else None,
                sequence=sequence,
                published_us=now_us,
                clock_us=table.clock_us,
                points=published.points,
                offsets=by_topic,
                sections=published.sections,
            )
            if name in solutions:
                changes += encode_changes(solutions[name].changes, name, sequence, table.clock_us)
            if published.is_small and published.sections.size_bytes > _MOST_KEPT_BYTES:
                published.sections = published.sections._replace(published={})
        sequence = earlier.sequence + len(snapshots)
        if not config.has_groups:
            changes += earlier.last_changes(sequence, table.clock_us, kept=[NO_GROUP])

        assigned, assignments = self._take_assignments(config)
        groups: dict[str, GroupState | None] = {at: each.state for at, each in solutions.items()}
        groups |= dict.fromkeys(self._drop_ended(config, solutions))
        read_at_ms = dict(earlier.read_at_ms)
        raise_each(read_at_ms, table.newest[0].read_at_ms)
        state = MergerState(
            sequence=sequence,
            offsets=offsets,
            read_at_ms=read_at_ms,
            clock_lag_us=self._clock_lag_us,
            next_labels=dict(self._solver.next_labels),
            assigned=assigned,
            groups=groups,
        )
        self.state = earlier.after(state)
        return MergeOutput(snapshots, state, solutions, changes, replies, assignments)

    def _follow_rebuilds(self) -> None:
        """After a shard's rebuild, solve afresh each group that removed points may have shaped.

        It comes before the table's progress moves on, so that erasures wait for these groups.
        """
        table = self.table
        epochs = [table.newest[at].progress.rebuilt_epoch for at in range(self._static.shards)]
        if epochs == self._rebuilt_epochs:
            return
        self._rebuilt_epochs = epochs
        for name, state in self.state.groups.items():
            if state and state.is_older_than(epochs):
                if state.has_history or name in table.changed:
                    table.mark_changed(name)
                else:
                    self.state.groups[name] = replace(state, rebuilt_epochs=epochs)

    def _is_kept(self, name: str) -> bool:
        """Whether the group's snapshot can be published again without solving."""
        return name in self.published and bool(self.published[name].sections.published)

    def _solve(
        self, config: DynamicConfig, has_room: Callable[[int], bool], repeated: list[str]
    ) -> dict[str, Solution]:
        """Go on with the round, or begin one, and solve at least one group if any is ready.

        Those of the `repeated` groups whose snapshots are not kept count as changed.
        """
        table = self.table
        for name in filterfalse(self._is_kept, repeated):
            table.mark_changed(name)
        shards = (summary.progress for summary in table.newest.values())
        complete_us = min(each.held_us or each.clock_us or 0 for each in shards)
        used_bytes = 0
        solutions = dict[str, Solution]()
        self._round = self._round or deque(table.changed)
        offsets_bytes = len(orjson.dumps(self._by_topic(table.offsets)))
        format = self._format._replace(most_bytes=self._format.most_bytes - offsets_bytes)
        # Batches may still wait for their labels after assignments were turned off.
        with_centers = config.has_assignments or bool(self._batches)
        while self._round and (not solutions or has_room(used_bytes)):
            batch = self._take_batch(config, has_room, used_bytes)
            solutions |= self._solver.solve(
                config, batch, self.state.groups, table.clock_us, self._rebuilt_epochs, complete_us
            )
            for name, summaries in batch.items():
                solution = solutions[name]
                self._again_at_us.pop(name, None)
                times_us = (answer.merge_again_us for answer in solution.answers.values())
                if again_at_us := min(filter(None, times_us), default=None):
                    self._again_at_us[name] = again_at_us
                sections = Sections.of(solution, format, with_centers)
                points = sum(summary.points for summary in summaries.values())
                is_small = all(summary.members for summary in summaries.values())
                self.published[name] = PublishedGroup(config.version, points, is_small, sections)
                used_bytes += sections.size_bytes + len(solution.state.models)
        return solutions

    def _take_batch(
        self, config: DynamicConfig, has_room: Callable[[int], bool], used_bytes: int
    ) -> dict[str, dict[int, GroupSummary]]:
        """Take the round's next groups that are ready, each with its summaries by shard."""
        batch = {}
        size_bytes = 0
        while self._round and size_bytes < _BATCH_BYTES:
            name = self._round.popleft()
            if (summaries := self.table.summaries_of(name, config.version)) is None:
                continue
            del self.table.changed[name]
            if name == NO_GROUP or config.has_groups:
                batch[name] = summaries
                size_bytes += _LEAST_GROUP_BYTES + sum(at.size_bytes for at in summaries.values())
                if not has_room(used_bytes + size_bytes):
                    break
        return batch

    def _drop_ended(self, config: DynamicConfig, solutions: dict[str, Solution]) -> list[str]:
        """Let go of the groups that have had their last snapshot, and return their names."""
        if config.has_groups:
            ended = [name for name in solutions if not self.published[name].points]
        else:
            ended = [name for name in self.state.groups if name != NO_GROUP]
        for name in ended:
            self.published.pop(name, None)
        return ended

    def _take_replies(self, solved: dict[int, int]) -> tuple[dict[int, int], PendingReplies | None]:
        """The offsets to publish, and the replies that they pass.

        A full shard may refuse more inserts than one transaction can hold, and the offsets then
        stop short of `solved`.
        """
        pending = join_replies(*(summary.pending for summary in self.table.newest.values()))
        due = pending and pending.between(self.state.offsets, solved)
        ends = due.ends_of_first_refused(self.most_assignments) if due else {}
        self._has_more_replies = bool(ends)
        return solved | ends, due and due.between(self.state.offsets, solved | ends)

    def _take_assignments(
        self, config: DynamicConfig
    ) -> tuple[dict[int, int], AssignmentRecords | None]:
        """Take the batches that are due, and return the last epoch by shard and the records."""
        assigned = dict(self.state.assigned)
        batches = []
        rows = 0
        due = deque(sorted(self._due_batches(), key=itemgetter(1)))
        while due and rows < self.most_assignments:
            shard, epoch = due.popleft()
            batches.append(self._batches.pop((shard, epoch)))
            assigned[shard] = epoch
            rows += batches[-1].ids.size
        self._has_more_batches = bool(due)
        records = assignment_records(batches, config.has_groups, self._label) if batches else None
        return assigned, records

    def _due_batches(self) -> list[tuple[int, int]]:
        """The shard and the epoch of each batch of assignments that the snapshots reflect."""
        config = self.table.config
        epochs = self.table.solved_progress.epochs
        due = [(shard, epoch) for shard, epoch in self._batches if epoch <= epochs[shard]]
        versions = (group.config_version for group in self.published.values())
        if due and any(not config or version != config.version for version in versions):
            return []
        return due

    def _label(self, group: str, points: Ragged) -> tuple[int, dict[str, tuple[Array, Array]]]:
        """The sequence of the group's snapshot, and by model the points' labels and distances.

        The sections are parsed from their JSON, so that the labels are those that a reader of the
        snapshot would get, and no answer has to be kept.
        """
        config = self.table.config
        assert config
        published = self.published.get(group)  # The group's points may all be gone by now.
        # A batch may come after assignments were turned off, and the group was solved without.
        texts = published.sections.with_centers or published.sections.published if published else {}
        labels = {}
        for name in config.models:
            text = texts.get(name, b'{"clusters":[]}')
            labels[name] = model_class(name).predict(
                orjson.loads(text), self._static.metric, points
            )
        return published.sequence if published else self.state.sequence, labels

    def _by_topic(self, offsets: dict[int, int]) -> dict[str, dict[str, int]]:
        by_topic: dict[str, dict[str, int]] = {}
        for source, offset in sorted(offsets.items()):
            if topic := self.topic_of(source):
                by_topic.setdefault(topic, {})[str(partition_of(source))] = offset
        return by_topic
