"""The models of one group on one shard: updating, building and checkpointing them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from algorithms.core.arrays import Array, grown
from algorithms.core.compiled import loop
from algorithms.core.table import NO_SLOT, HashedIds, Index, PointTable, add, find, remove
from worker.metrics import Metrics, charged
from worker.models.model import Model
from worker.pipeline.config import DynamicConfig, StaticConfig, models_of
from worker.pipeline.store.capacity import large_group_points
from worker.pipeline.store.indexes import NO_GROUP
from worker.pipeline.store.ordering import Outcomes
from worker.pipeline.store.point_store import PointStore
from worker.pipeline.store.tombstones import NEVER

_BUILT_NUMBERS_IN_STEP = 200_000


class SharedTable:
    """Without groups, the models work on the store's own table."""

    def __init__(self, store: PointStore) -> None:
        self.table = store.table
        self._store = store

    @property
    def subjects(self) -> Array:
        return self._store.subjects.owners()

    def follow(self, journal: Array) -> Array:
        """Apply a journal of the store, and return the table's own, entry for entry."""
        return journal

    def add(self, slots: Array) -> Array:
        """Add points of the store in one batch, and return their slots in the table."""
        return slots

    def find(self, slots: Array) -> Array:
        return slots


class CopiedTable:
    """A group's points in a table of their own, since a model clusters all of its table."""

    def __init__(self, store: PointStore, seed: int) -> None:
        self.table = PointTable(store.table.metric, seed)
        self._store = store
        self.subjects = np.zeros(0, np.uint64)

    def follow(self, journal: Array) -> Array:
        source = self._store.table
        is_added = journal >= 0
        slots = journal[is_added]
        geometry = source.store.dump(slots)
        ids = source.ids(np.maximum(journal, ~journal))
        hashed = self.table.begin(ids, len(slots), len(geometry[0]))
        repeat_journal(self.table.index, hashed, is_added)
        self._fill(self.table.journal[is_added], slots, geometry)
        return self.table.journal

    def add(self, slots: Array) -> Array:
        source = self._store.table
        geometry = source.store.dump(slots)
        own = self.table.claim(source.ids(slots), len(geometry[0]))
        self._fill(own, slots, geometry)
        return own

    def find(self, slots: Array) -> Array:
        return self.table.slots(self._store.table.ids(slots))

    def _fill(self, own: Array, slots: Array, geometry: list[Array]) -> None:
        self.table.store.load(own, geometry)
        self.table.times_us[own] = self._store.table.times_us[slots]
        self.subjects = grown(self.subjects, self.table.capacity)
        self.subjects[own] = self._store.subjects.owners(slots)


@loop
def repeat_journal(index: Index, hashed: HashedIds, is_added: Array) -> None:
    """Add and remove the ids in their order, as another table did."""
    for row in range(len(is_added)):
        if is_added[row]:
            add(index, hashed, row)
        else:
            remove(index, find(index, hashed, row))


@dataclass(frozen=True)
class DumpedModels:
    build_epoch: int
    models: dict[str, Any]


class GroupModels:
    """Slots and journals are the store's."""

    def __init__(
        self, points: SharedTable | CopiedTable, build_epoch: int, metrics: Metrics
    ) -> None:
        self.points = points
        self.build_epoch = build_epoch  # The shard's epoch when history was last dropped.
        self._metrics = metrics
        self._models: dict[str, tuple[Model, Any]] = {}  # Each adapter with its shard's model.

    def update(self, journal: Array, clocks_us: Array) -> None:
        """`clocks_us` has the stream's clock at each entry."""
        own_journal = self.points.follow(journal)
        for name, (model, shard) in self._models.items():
            with charged(self._metrics, name, shard.work) as cost:
                model.apply(shard, own_journal, clocks_us)
                cost.updates = len(own_journal)

    def advance(self, clock_us: int | None) -> None:
        if clock_us is not None:
            for model, shard in self._models.values():
                model.advance(shard, clock_us)

    def build(
        self, wanted: dict[str, Model], is_periodic: bool, epoch: int, clock_us: int | None
    ) -> Iterator[None]:
        """Build from the live points each model that is missing or has other parameters, a step
        at a time, and advance all to `clock_us`. The table must not change meanwhile."""
        last_us = NEVER if clock_us is None else clock_us
        kept = self._models
        self._models = {}
        for name, model in wanted.items():
            old = kept.pop(name, None)
            must_drop = is_periodic and model.keeps_history
            if old and old[0].parameters == model.parameters and not must_drop:
                self._models[name] = old
                continue
            del old
            shard = model.new_shard(self.points.table)
            self._models[name] = model, shard
            for slots in self._batches(in_time_order=model.keeps_history):
                with charged(self._metrics, name, shard.work):
                    model.apply(
                        shard, slots, np.minimum(self.points.table.times_us[slots], last_us)
                    )
                yield
            if model.keeps_history:
                self.build_epoch = epoch
        if is_periodic:
            self.build_epoch = epoch
        self.advance(clock_us)

    def summarize(self, index: int) -> dict[str, Any]:
        summaries = {}
        for name, (model, shard) in self._models.items():
            with charged(self._metrics, name, shard.work):
                summaries[name] = model.summarize(shard, self.points.table, self.points.subjects)
            model.observe_shard(shard, index, self._metrics)
        return summaries

    def memberships(self, slots: Array) -> dict[str, Any]:
        """By model, what it needs to label these points once the last summary is merged."""
        own = self.points.find(slots)
        return {name: model.membership(each, own) for name, (model, each) in self._models.items()}

    def dump(self) -> DumpedModels:
        dumped = {name: model.dump(shard) for name, (model, shard) in self._models.items()}
        return DumpedModels(self.build_epoch, dumped)

    def dump_points(self, slots: Array) -> dict[str, Any]:
        own = self.points.find(slots)
        return {name: model.dump_points(each, own) for name, (model, each) in self._models.items()}

    def load(self, wanted: dict[str, Model], dumped: dict[str, Any]) -> None:
        """Begin to load a checkpoint. A model whose history it lacks is left to be built."""
        for name, model in wanted.items():
            if name in dumped or not model.keeps_history:
                self._models[name] = model, model.new_shard(self.points.table)
                model.load(self._models[name][1], dumped.get(name))

    def load_points(self, slots: Array, dumped: dict[str, Any]) -> None:
        own = self.points.add(slots)
        for name, (model, shard) in self._models.items():
            with charged(self._metrics, name, shard.work) as cost:
                model.load_points(shard, own, dumped.get(name))
                cost.updates = len(own)

    def _batches(self, in_time_order: bool) -> list[Array]:
        table = self.points.table
        slots = table.live_slots().astype(np.int32)
        size = len(slots)
        if in_time_order:
            slots = slots[np.lexsort((table.ranks[slots], table.times_us[slots]))]
            size = _BUILT_NUMBERS_IN_STEP // table.metric.width
        return [slots[start : start + size] for start in range(0, len(slots), size or 1)]


# The models of all groups on one shard.
#
# A large group keeps its models and updates them. A small group's are built from its points
# whenever they are needed, which saves the memory. Without `group-field`, all points are one large
# group. A group becomes large or small at one entry of the journal, wherever its block was cut.


# One scan of the points finds the members of this many groups. A caller may stop after a few.
_GROUPS_IN_SCAN = 64


class ShardGroups:
    def __init__(
        self, static: StaticConfig, config: DynamicConfig, store: PointStore, metrics: Metrics
    ) -> None:
        self._static = static
        self._config = config
        self._store = store
        self._metrics = metrics
        self._large: dict[str, GroupModels] = {}
        self._large_size = large_group_points(static.metric)

    def sizes(self) -> dict[str, int]:
        points = len(self._store.table)
        return self._store.groups.sizes(points) if self._config.has_groups else {NO_GROUP: points}

    def split(self, slots: Array) -> Iterator[tuple[str, Array]]:
        """Each group among `slots`, with its indices into them."""
        if self._config.has_groups:
            return self._store.groups.split(slots)
        return iter([(NO_GROUP, np.arange(len(slots)))])

    def slots_in(self, name: str, slots: Array) -> Array:
        """Those of `slots` that are in the group."""
        return slots[dict(self.split(slots)).get(name, slice(0))]

    def is_large(self, name: str) -> bool:
        return name in self._large

    def update(self, results: Outcomes | None, epoch: int) -> list[str]:
        """Follow the store's last batch, and return the groups whose points changed."""
        journal = self._store.table.journal
        clocks_us = np.full(len(journal), NEVER)
        if results:
            clocks_us[journal >= 0] = results.clocks_us[results.slots != NO_SLOT]
        clocks_us = np.maximum.accumulate(clocks_us)
        changed = []
        if len(journal) and not self._config.has_groups:
            changed.append(NO_GROUP)
            self._large[NO_GROUP].update(journal, clocks_us)
        elif len(journal):
            sizes = self.sizes()
            for name, rows in self.split(np.maximum(journal, ~journal)):
                changed.append(name)
                size = sizes.get(name, 0)
                if name in self._large or size + len(rows) >= self._large_size:
                    self._follow(name, size, journal[rows], clocks_us[rows], epoch)
        for group in self._large.values():
            group.advance(self._store.clock_us)
        return changed

    def build(self, config: DynamicConfig, is_periodic: bool, epoch: int) -> Iterator[None]:
        """Take `config` now, and bring the large groups' models in line with it step by step."""
        if config.has_groups != self._config.has_groups:
            self._large = {}
        self._config = config
        self._reclassify_by_size(epoch)
        return chain.from_iterable(
            group.build(self._models(name), is_periodic, epoch, self._store.clock_us)
            for name, group in self._large.items()
        )

    def models(self, names: list[str]) -> Iterator[tuple[str, GroupModels]]:
        """The models of each of these groups that has points, in order."""
        for start in range(0, len(names), _GROUPS_IN_SCAN):
            batch = names[start : start + _GROUPS_IN_SCAN]
            small = [name for name in batch if name not in self._large]
            members = self._store.groups.members(small, self._store.table.live) if small else {}
            for name in batch:
                if name in self._large:
                    yield name, self._large[name]
                elif name in members:
                    yield name, self._built_group(name, members[name], 0, self._store.clock_us)

    def dump(self) -> dict[str, DumpedModels]:
        return {name: group.dump() for name, group in self._large.items()}

    def dump_points(self, slots: Array) -> dict[str, dict[str, Any]]:
        large = ((name, rows) for name, rows in self.split(slots) if name in self._large)
        return {name: self._large[name].dump_points(slots[rows]) for name, rows in large}

    def load(self, dumped: dict[str, DumpedModels]) -> None:
        for name, group in dumped.items():
            self._large[name] = self._new_group(np.zeros(0, np.int64), group.build_epoch)
            self._large[name].load(self._models(name), group.models)

    def load_points(self, slots: Array, dumped: dict[str, dict[str, Any]]) -> None:
        for name, rows in self.split(slots):
            if name in self._large:
                self._large[name].load_points(slots[rows], dumped.get(name, {}))

    def _follow(self, name: str, size: int, journal: Array, clocks_us: Array, epoch: int) -> None:
        """Apply a group's entries of the journal, which have left it with `size` points."""
        steps = np.where(journal < 0, -1, 1)
        sizes = size - steps.sum() + np.cumsum(steps)
        small_at = np.flatnonzero(sizes < self._large_size // 4).max(initial=-1)
        if small_at >= 0 or name not in self._large:
            self._large.pop(name, None)
            large_at = small_at + 1 + np.flatnonzero(sizes[small_at + 1 :] >= self._large_size)
            if not len(large_at):
                return
            clock_us = int(clocks_us[large_at[0]])
            journal = journal[large_at[0] + 1 :]
            clocks_us = clocks_us[large_at[0] + 1 :]
            live = self._store.groups.members([name], self._store.table.live).get(name, journal[:0])
            members = np.setdiff1d(np.union1d(live, ~journal[journal < 0]), journal[journal >= 0])
            known_us = None if clock_us == NEVER else clock_us
            self._large[name] = self._built_group(name, members, epoch, known_us)
        if self._static.metric.has_paths:
            # Each appended vertex makes a new trajectory, and copying them all would be quadratic.
            is_lasting = ~np.isin(~journal, journal)
            journal = journal[is_lasting]
            clocks_us = clocks_us[is_lasting]
        if len(journal):
            self._large[name].update(journal, clocks_us)

    def _built_group(
        self, name: str, slots: Array, build_epoch: int, clock_us: int | None
    ) -> GroupModels:
        group = self._new_group(slots, build_epoch)
        for _ in group.build(self._models(name), False, build_epoch, clock_us):
            pass
        return group

    def _models(self, name: str) -> dict[str, Model]:
        return models_of(self._static, self._config, name)

    def _reclassify_by_size(self, epoch: int) -> None:
        """Drop the groups that are small, and add those that are large and have no models."""
        sizes = self.sizes()
        least = self._large_size if self._config.has_groups else 0
        self._large = {
            at: each for at, each in self._large.items() if sizes.get(at, 0) >= least // 4
        }
        grown = [name for name, size in sizes.items() if size >= least and name not in self._large]
        members = (
            self._store.groups.members(grown, self._store.table.live) if grown and least else {}
        )
        for name in grown:
            self._large[name] = self._new_group(members.get(name), epoch)

    def _new_group(self, slots: Array | None, build_epoch: int) -> GroupModels:
        if not self._config.has_groups:
            return GroupModels(SharedTable(self._store), build_epoch, self._metrics)
        points = CopiedTable(self._store, self._static.seed)
        if slots is not None and len(slots):
            points.add(slots)
        return GroupModels(points, build_epoch, self._metrics)
