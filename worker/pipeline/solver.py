"""Solving: each model of one group merges the shards' summaries into its answer.

A group that is small on every shard is solved as if one shard had all its points, so its cost does
not grow with the number of shards. The answers also label the live points, for `--labels`, `--plot`
and `export`.

A small group's time goes into running much code once each, which the processor's caches cannot
hold. So groups are solved in batches, and each step is taken for all of them before the next.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.table import PointTable
from algorithms.model import Work
from worker.metrics import Charge, Metrics
from worker.models import model_class
from worker.models.model import Answer, Json, MergeInput, Model
from worker.pipeline.config import DynamicConfig, StaticConfig, models_of
from worker.pipeline.group_models import GroupPoints, TableModels
from worker.pipeline.shard import Shard
from worker.pipeline.summary import GroupSummary
from worker.serialization import decode, encode, typed

_NUMBERS_IN_BATCH = 200_000


@dataclass(frozen=True)
class GroupState:
    """What a group's last merge hands on to its next."""

    build_epochs: list[int | None]  # Of the summaries, by shard.
    models: bytes  # Each model's own state, by its name, in MessagePack.
    settings: dict[str, Json] = field(default_factory=dict)  # What each model was solved with.
    # By shard, its last rebuild before which no removed point has an influence on the models.
    rebuilt_epochs: Sequence[int] = ()
    has_history: bool = False  # Whether the merge went on from an earlier one's centres.

    def is_older_than(self, rebuilt_epochs: Sequence[int]) -> bool:
        """Whether a shard has rebuilt since, so that the next merge must start afresh."""
        pairs = zip_longest(rebuilt_epochs, self.rebuilt_epochs, fillvalue=0)
        return any(new > old for new, old in pairs)

    def last_changes(self, kept: Container[str] = ()) -> list[tuple[str, Json]]:
        """What to report when the state of all models but the `kept` is dropped."""
        dropped = {
            model_class(at): each for at, each in decode(self.models).items() if at not in kept
        }
        return [
            (model.changes_topic, change)
            for model, state in dropped.items()
            for change in model.last_changes(typed(state, model.state_type))
        ]


class SentPoints(NamedTuple):
    """A group's points from some shards, which are built into one set of models."""

    models: dict[str, Model]
    parts: list[GroupPoints]
    complete_us: int  # They lack no input up to this event time.

    @property
    def clock_us(self) -> int | None:
        """The newest of the shards' clocks, as of which the models are built."""
        return max((at.clock_us for at in self.parts if at.clock_us is not None), default=None)

    @property
    def held_us(self) -> int | None:
        """Where the slowest shard was, if input may be missing from there on."""
        known = (at.held_us or at.clock_us for at in self.parts if at.clock_us is not None)
        held_us = max(min(known, default=0), self.complete_us)
        return held_us if held_us < (self.clock_us or 0) else None


@dataclass
class Solution:
    """One group's answers by model, with the adapters that gave them."""

    models: dict[str, Model]
    answers: dict[str, Answer]
    state: GroupState
    changes: list[tuple[str, Json]]  # Each with its model's `changes_topic`.
    sent: dict[int, SentPoints]  # By shard, the points that came in place of models.
    build: Callable[[list[SentPoints]], list[tuple[TableModels, dict[str, Any]]]]

    def labels(self, shard: int, memberships: dict[str, Any], points: Ragged) -> dict[str, Array]:
        """By model, the label of each of a shard's points."""
        return {
            name: model.label(self.answers[name].clustering, shard, memberships[name], points)
            for name, model in self.models.items()
        }

    @cached_property
    def sent_labels(self) -> tuple[dict[str, int], dict[str, Array]]:
        """The row of each id whose point was sent as such, and by model the label in each row.

        Their models are built again, since a solution that kept them would take too much memory.
        """
        ids = []
        labels = []
        for shard, sent in self.sent.items():
            [(built, _)] = self.build([sent])
            if len(slots := built.table.live_slots()):
                ids += built.table.ids(slots).texts()
                points = built.table.store.read(slots)
                labels.append(self.labels(shard, built.memberships(slots), points))
        columns = {name: np.concatenate([each[name] for each in labels]) for name in self.models}
        return {id_: row for row, id_ in enumerate(ids)}, columns


class Solver:
    """Solves batches of groups, and hands out the labels of new clusters."""

    def __init__(self, static: StaticConfig, next_labels: dict[str, int], metrics: Metrics) -> None:
        self.next_labels = dict(next_labels)  # All groups share them, so no label is used twice.
        self._is_resumed = bool(next_labels)
        self._static = static
        self._metrics = metrics
        self._config_version = -1
        # Adapters may keep work from one merge to the next, so those of large groups are kept.
        self._adapters: dict[str, dict[str, Model]] = {}

    def solve(
        self,
        config: DynamicConfig,
        groups: dict[str, dict[int, GroupSummary]],
        states: dict[str, GroupState | None],
        clock_us: int | None,
        rebuilt_epochs: Sequence[int],
        complete_us: int,
    ) -> dict[str, Solution]:
        """Solve each group from its summaries by shard, and from its last state if it has one.

        The summaries lack no input up to the event time `complete_us`.
        """
        shards = range(self._static.shards)
        sent = {}
        models = {}
        for group, summaries in groups.items():
            parts = {at: [each.members] for at, each in summaries.items() if each.members}
            is_small = len(parts) == len(summaries)
            models[group] = self._keep_models(config, group, is_small)
            if is_small:
                parts = {0: [parts[at][0] for at in sorted(parts)]}
            else:
                parts |= {at: [] for at in shards if at not in summaries}
            sent[group] = {at: SentPoints(models[group], parts[at], complete_us) for at in parts}
        built = iter(self._build([each for own in sent.values() for each in own.values()]))
        merges = []
        for group, summaries in groups.items():
            payloads = {at: decode(s.models) for at, s in summaries.items() if not s.members}
            payloads |= {at: next(built)[1] for at in sent[group]}
            epochs = [summaries[at].build_epoch if at in summaries else 0 for at in shards]
            last = states.get(group)
            merges.append(
                _GroupMerge(config, models[group], payloads, last, epochs, rebuilt_epochs)
            )
        for name in config.models:
            for merge in merges:
                next_label = self.next_labels.get(name, 0)
                with Charge(self._metrics, name, work := Work()):
                    answer = merge.run(name, next_label, clock_us, self._is_resumed, work)
                self.next_labels[name] = answer.next_label
        return {
            group: Solution(models[group], *merge.results(), sent[group], self._build)
            for group, merge in zip(groups, merges, strict=True)
        }

    def _keep_models(self, config: DynamicConfig, group: str, is_small: bool) -> dict[str, Model]:
        """Return the group's adapters, and keep them for its next merge if it is large."""
        if config.version != self._config_version:
            self._config_version = config.version
            self._adapters = {}
        kept = self._adapters.pop(group, None)
        if is_small:
            return models_of(replace(self._static, shards=1), config, group)
        return self._adapters.setdefault(group, kept or models_of(self._static, config, group))

    def _build(self, batch: list[SentPoints]) -> list[tuple[TableModels, dict[str, Any]]]:
        """For each set of points, its models and their summaries."""
        static = self._static
        tables = [
            TableModels(PointTable(static.metric, static.seed), 0, self._metrics) for _ in batch
        ]
        pairs = list(zip(tables, batch, strict=True))
        for built, sent in pairs:
            built.fill(sent.parts)
        list(zip_longest(*(at.build(sent.models, False, 0, sent.clock_us) for at, sent in pairs)))
        return [(built, built.summarize(sent.held_us)) for built, sent in pairs]


class _GroupMerge:
    """One group's merge, a model at a time. `payloads` has the models' summaries, by shard."""

    def __init__(
        self,
        config: DynamicConfig,
        models: dict[str, Model],
        payloads: dict[int, dict[str, Any]],
        last: GroupState | None,
        build_epochs: list[int | None],
        rebuilt_epochs: Sequence[int],
    ) -> None:
        self._models = models
        self._payloads = [payloads[shard] for shard in sorted(payloads)]
        self._last = last
        self._states = decode(last.models) if last else {}
        self._vectors = config.worker.vectors if config.worker else "json"
        self._answers: dict[str, Answer] = {}
        pairs = zip_longest(build_epochs, last.build_epochs if last else (), fillvalue=0)
        self._is_newly_built = any(new is None or new != old for new, old in pairs)
        self._has_rebuilt = last is not None and _has_rebuilt(last, build_epochs, config)
        has_history = False
        if last and not (self._has_rebuilt or last.is_older_than(rebuilt_epochs)):
            has_history = True
            rebuilt_epochs = last.rebuilt_epochs  # A shard that was just restored reports none yet.
        grouping = {"has_groups": config.has_groups}
        settings = {name: model.parameters | grouping for name, model in models.items()}
        self._next = GroupState(build_epochs, b"", settings, rebuilt_epochs, has_history)

    def run(
        self, name: str, next_label: int, clock_us: int | None, is_resumed: bool, work: Work
    ) -> Answer:
        model = self._models[name]
        last = self._last
        settings = self._next.settings[name]
        has_new_settings = last is not None and last.settings.get(name, settings) != settings
        given = MergeInput(
            state=typed(self._states.get(name), model.state_type),
            next_label=next_label,
            is_newly_built=self._is_newly_built,
            clock_us=clock_us,
            is_rebuilt=self._has_rebuilt or has_new_settings,
            has_past=last is not None or is_resumed,
            vectors=self._vectors,
            starts_afresh=has_new_settings or not self._next.has_history,
        )
        own: list[Any] = [typed(payload[name], model.summary_type) for payload in self._payloads]
        self._answers[name] = model.merge(own, given, work)
        return self._answers[name]

    def results(self) -> tuple[dict[str, Answer], GroupState, list[tuple[str, Json]]]:
        """The answers, the state for the next merge, and the changes to report."""
        models = self._models
        last = self._last
        changes = last.last_changes(kept=models) if last and self._states.keys() - models else []
        for name, answer in self._answers.items():
            changes += ((models[name].changes_topic, change) for change in answer.changes)
        states = encode({name: answer.state for name, answer in self._answers.items()})
        return self._answers, replace(self._next, models=states), changes


def _has_rebuilt(last: GroupState, build_epochs: list[int | None], config: DynamicConfig) -> bool:
    """Whether points that were in a shard's lasting models are now in newly built ones.

    A small group has no lasting models. With groups, the epoch 0 stands for no points.
    """
    absent = 0 if config.has_groups else -1
    return len(build_epochs) != len(last.build_epochs) or any(
        old not in (None, absent) and new not in (old, absent)
        for old, new in zip(last.build_epochs, build_epochs, strict=True)
    )


class LivePoints(NamedTuple):
    """Some points of one group on one shard. They can be labelled after the shard is gone."""

    shard: int
    group: str
    ids: Ragged
    points: Ragged
    times_us: Array
    memberships: dict[str, Any] | None  # None if the group is small on this shard.

    def labels(self, solutions: dict[str, Solution]) -> dict[str, Array]:
        """By model, each point's label."""
        solution = solutions[self.group]
        if self.memberships is not None:
            return solution.labels(self.shard, self.memberships, self.points)
        row_of_id, columns = solution.sent_labels
        rows = [row_of_id[id_] for id_ in self.ids.texts()]
        return {name: column[rows] for name, column in columns.items()}


def live_points(shard: Shard, slots: Array) -> Iterator[LivePoints]:
    """The points in `slots`, in batches. The shard must not have changed since its last summary."""
    table = shard.store.table
    size = max(1, _NUMBERS_IN_BATCH // (1000 if table.metric.has_paths else table.metric.width))
    for name, rows in shard.groups.split(slots):
        models = shard.groups.large.get(name)
        for start in range(0, len(rows), size):
            own = slots[rows[start : start + size]]
            columns = table.ids(own), table.store.read(own), table.times_us[own]
            memberships = models.memberships(own) if models else None
            yield LivePoints(shard.index, name, *columns, memberships)
