"""The third step: the shards' summaries become a snapshot for each group that changed."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import NamedTuple

import orjson

from algorithms.core.arrays import Array, Ragged
from worker.metrics import Metrics
from worker.models import model_class
from worker.pipeline.blocks import partition_of, source_of
from worker.pipeline.clock import StreamClock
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
from worker.pipeline.snapshot import Sections, SnapshotFormat, encode_change, encode_snapshot
from worker.pipeline.solver import GroupState, Solution, Solver
from worker.pipeline.store.indexes import NO_GROUP
from worker.pipeline.summary import GroupSummary, Summary

# The merger's view of the shards: the newest summary of each group, and which groups changed.


class MergeProgress(NamedTuple):
    offsets: dict[int, int]  # Every shard has summarised the input below these.
    epochs: list[int]  # By shard.


class SummaryTable:
    def __init__(self, shards: int, offsets: dict[int, int]) -> None:
        self.newest: dict[int, Summary] = {}  # By shard.
        # By group and shard. None stands for a summary that the shard has yet to send.
        self._groups: dict[str, dict[int, GroupSummary | None]] = {}
        # The groups that have yet to be solved, each with the progress before its change.
        self.changed: dict[str, MergeProgress] = {}
        self._shards = shards
        self._progress = MergeProgress(offsets, [-1] * shards)
        self._awaited: tuple[dict[int, int], int | None] | None = None

    @property
    def config(self) -> DynamicConfig | None:
        """None until every shard has sent a summary, and while a new config has not reached all."""
        versions = {summary.config.version for summary in self.newest.values()}
        return (
            self.newest[0].config
            if (len(self.newest), len(versions)) == (self._shards, 1)
            else None
        )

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
            for name in [at for at, shards in self._groups.items() if shard in shards]:
                if name not in names:
                    self._drop(name, shard)
            for name in names:
                if shard not in self._groups.setdefault(name, {}):
                    self._groups[name][shard] = None
        for name, group in summary.groups.items():
            if self._groups.setdefault(name, {}).get(shard) != group:
                self._groups[name][shard] = group
                self.mark_changed(name)

    def mark_changed(self, name: str) -> None:
        self.changed.setdefault(name, self._progress)

    def summaries_of(self, name: str, config_version: int) -> dict[int, GroupSummary] | None:
        """By shard, for those that have points of the group. None if one is missing or outdated."""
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
        """Every shard must have sent a summary."""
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

    def _drop(self, name: str, shard: int) -> None:
        del self._groups[name][shard]
        if not self._groups[name]:
            del self._groups[name]
        self.mark_changed(name)


_MOST_ASSIGNMENTS_IN_TRANSACTION = 100_000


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
    # A stored record has only some groups, and None for one that has ended.
    groups: dict[str, GroupState | None] = field(default_factory=dict)

    def after(self, newer: "MergerState") -> "MergerState":
        groups = {name: state for name, state in (self.groups | newer.groups).items() if state}
        return replace(newer, groups=dict(groups))

    def last_changes(
        self, sequence: int, clock_us: int | None, kept: Container[str] = ()
    ) -> list[tuple[str, bytes]]:
        """What to report when the state of all groups but the `kept` is dropped."""
        return [
            (name, encode_change(change, name, sequence, clock_us))
            for name, state in self.groups.items()
            if state and name not in kept
            for change in state.last_changes()
        ]


class MergeOutput(NamedTuple):
    snapshots: dict[str, bytes]  # By group, in the order of their sequences.
    state: MergerState  # With the groups that were solved.
    solutions: dict[str, Solution]
    changes: list[tuple[str, bytes]]  # Each with its group.
    replies: PendingReplies | None
    assignments: AssignmentRecords | None


@dataclass
class PublishedGroup:
    config_version: int
    points: int
    sections: Sections
    sequence: int = 0


class Merger:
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
        self.clock = StreamClock(state.clock_lag_us)
        self.published: dict[str, PublishedGroup] = {}
        self._static = static
        self._format = format
        self._solver = Solver(static, state.next_labels, metrics)
        self._topics = {source_of(topic, 0): topic for topic in topics}
        self._batches: dict[tuple[int, int], AssignmentBatch] = {}  # By shard and epoch.
        self._again_at_us: dict[str, int] = {}  # When a model wants a group solved, changed or not.
        self._round: deque[str] = deque()  # The groups that still wait for their turn in it.
        self._has_more_batches = False
        self._has_more_replies = False
        self.most_assignments = _MOST_ASSIGNMENTS_IN_TRANSACTION
        for name in state.groups:
            self.table.mark_changed(name)

    def has_news(self, now_us: int) -> bool:
        table = self.table
        self._mark_timed(now_us)
        return bool(table.changed or self._due_batches()) or table.offsets != self.state.offsets

    @property
    def is_mid_round(self) -> bool:
        return bool(self._round) or self._has_more_batches or self._has_more_replies

    def topic_of(self, source: int) -> str | None:
        """None for a topic that is no longer an input."""
        return self._topics.get(source - partition_of(source))

    def add(self, shard: int, summary: Summary) -> None:
        self.table.add(shard, summary)
        for batch in summary.assignments:
            if batch.epoch > self.state.assigned.get(shard, -1):
                self._batches[shard, batch.epoch] = batch

    def merge(
        self, now_us: int, has_time: Callable[[], bool] = lambda: True, refresh: Iterable[str] = ()
    ) -> MergeOutput:
        """Solve and publish the groups that changed. Publish those in `refresh` again, unsolved.

        At least one snapshot is published, so that there is a sequence for the offsets.
        """
        table = self.table
        config = self.table.config
        earlier = self.state
        assert config, "every shard has sent a summary, and all have one config"
        table.update_progress()
        self._mark_timed(now_us)
        if not config.has_groups:  # They may have been turned off just now.
            self.published = {at: each for at, each in self.published.items() if at == NO_GROUP}
        solutions = self._solve(config, now_us, has_time)
        names = dict.fromkeys([*solutions, *filter(self.published.__contains__, refresh)])
        if not names and not self.published and not table.changed:
            table.mark_changed(NO_GROUP)  # With no groups, an empty one shows the progress.
            names = dict.fromkeys(solutions := self._solve(config, now_us, has_time))
        names = names or dict.fromkeys(list(self.published)[:1])
        offsets, replies = self._take_replies(
            table.solved_progress.offsets if names else earlier.offsets
        )
        by_topic = self._by_topic(offsets)
        snapshots = {}
        changes = []
        for sequence, name in enumerate(names, start=earlier.sequence + 1):
            published = self.published[name]
            group = name if config.has_groups else None
            published.sequence = sequence
            times = (now_us, table.clock_us)
            snapshots[name] = encode_snapshot(
                self._static,
                group,
                sequence,
                *times,
                published.points,
                by_topic,
                published.sections,
            )
            for change in solutions[name].changes if name in solutions else ():
                changes.append((name, encode_change(change, name, sequence, table.clock_us)))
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
            clock_lag_us=self.clock.lag_us,
            next_labels=dict(self._solver.next_labels),
            assigned=assigned,
            groups=groups,
        )
        self.state = earlier.after(state)
        return MergeOutput(snapshots, state, solutions, changes, replies, assignments)

    def _mark_timed(self, now_us: int) -> None:
        for name in [name for name, at_us in self._again_at_us.items() if at_us <= now_us]:
            del self._again_at_us[name]
            self.table.mark_changed(name)

    def _solve(
        self, config: DynamicConfig, now_us: int, has_time: Callable[[], bool]
    ) -> dict[str, Solution]:
        table = self.table
        solutions = dict[str, Solution]()
        self._round = self._round or deque(table.changed)
        offsets_bytes = len(orjson.dumps(self._by_topic(table.offsets)))
        format = self._format._replace(most_bytes=self._format.most_bytes - offsets_bytes)
        # Batches may still wait for their labels after assignments were turned off.
        with_centers = config.has_assignments or bool(self._batches)
        while self._round and (has_time() or not solutions):
            name = self._round.popleft()
            if (summaries := table.summaries_of(name, config.version)) is None:
                continue
            del table.changed[name]
            if name != NO_GROUP and not config.has_groups:
                continue
            last = self.state.groups.get(name)
            solution = self._solver.solve(config, name, summaries, last, table.clock_us, now_us)
            self._again_at_us.pop(name, None)
            if times_us := [
                at for each in solution.answers.values() if (at := each.merge_again_us)
            ]:
                self._again_at_us[name] = min(times_us)
            sections = Sections.of(solution, format, with_centers)
            points = sum(summary.points for summary in summaries.values())
            self.published[name] = PublishedGroup(config.version, points, sections)
            solutions[name] = solution
        return solutions

    def _drop_ended(self, config: DynamicConfig, solutions: dict[str, Solution]) -> list[str]:
        """An emptied group has just had its last snapshot."""
        if config.has_groups:
            ended = [name for name in solutions if not self.published[name].points]
        else:
            ended = [name for name in self.state.groups if name != NO_GROUP]
        for name in ended:
            self.published.pop(name, None)
        return ended

    def _take_replies(self, solved: dict[int, int]) -> tuple[dict[int, int], PendingReplies | None]:
        """The offsets to publish, and the replies that they pass. A full shard may refuse more
        inserts than one transaction can hold, and the offsets then stop short of `solved`."""
        pending = join_replies(*(summary.pending for summary in self.table.newest.values()))
        due = pending and pending.between(self.state.offsets, solved)
        ends = due.ends_of_first_refused(self.most_assignments) if due else {}
        self._has_more_replies = bool(ends)
        return solved | ends, due and due.between(self.state.offsets, solved | ends)

    def _take_assignments(
        self, config: DynamicConfig
    ) -> tuple[dict[int, int], AssignmentRecords | None]:
        """By shard, the last batch that is published with this merge. And the records."""
        assigned = dict(self.state.assigned)
        batches = []
        rows = 0
        due = deque(sorted(self._due_batches(), key=itemgetter(1)))
        while due and rows < self.most_assignments:
            shard, epoch = due.popleft()
            batches.append(batch := self._batches.pop((shard, epoch)))
            assigned[shard] = epoch
            rows = rows + batch.ids.size
        self._has_more_batches = bool(due)
        records = assignment_records(batches, config.has_groups, self._label) if batches else None
        return assigned, records

    def _due_batches(self) -> list[tuple[int, int]]:
        """Those that the snapshots reflect."""
        config = self.table.config
        epochs = self.table.solved_progress.epochs
        due = [key for key in self._batches if key[1] <= epochs[key[0]]]
        if due and any(
            not config or at.config_version != config.version for at in self.published.values()
        ):
            return []
        return due

    def _label(self, group: str, points: Ragged) -> tuple[int, dict[str, Array]]:
        config = self.table.config
        assert config
        # The group's points may all have been removed by now.
        published = self.published.get(group)
        sections = published.sections.with_centers if published else {}
        return published.sequence if published else self.state.sequence, {
            name: model_class(name).predict(
                orjson.loads(sections[name]) if published else {"clusters": []},
                self._static.metric,
                points,
            )[0]
            for name in config.models
        }

    def _by_topic(self, offsets: dict[int, int]) -> dict[str, dict[str, int]]:
        by_topic: dict[str, dict[str, int]] = {}
        for source, offset in sorted(offsets.items()):
            if topic := self.topic_of(source):
                by_topic.setdefault(topic, {})[str(partition_of(source))] = offset
        return by_topic
