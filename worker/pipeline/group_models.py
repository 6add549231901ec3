"""The models of one group on one shard: updating, building and checkpointing them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from algorithms.core.arrays import Array, grown
from algorithms.core.compiled import loop
from algorithms.core.table import HashedIds, Index, PointTable, add, find, remove
from worker.metrics import Metrics
from worker.models.model import Model
from worker.pipeline.costs import charged
from worker.pipeline.store.point_store import PointStore
from worker.pipeline.store.tombstones import NEVER

_BUILT_NUMBERS_IN_STEP = 200_000


class SharedTable:
    """Without groups, the models work on the store's own table."""

    def __init__(self, store: PointStore) -> None:
        self.table, self._store = store.table, store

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
        self.table, self._store = PointTable(store.table.metric, seed), store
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
    generation: int
    models: dict[str, Any]


class GroupModels:
    """Slots and journals are the store's."""

    def __init__(
        self, points: SharedTable | CopiedTable, generation: int, metrics: Metrics
    ) -> None:
        self.points = points
        self.generation = generation  # The shard's version when history was last dropped.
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
        self, wanted: dict[str, Model], drop_history: bool, version: int, clock_us: int | None
    ) -> Iterator[None]:
        """Build from the live points each model that is missing or has other parameters, a step
        at a time, and advance all to `clock_us`. The table must not change meanwhile."""
        last_us = NEVER if clock_us is None else clock_us
        kept, self._models = self._models, {}
        for name, model in wanted.items():
            old = kept.pop(name, None)
            must_drop = drop_history and model.keeps_history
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
                self.generation = version
        if drop_history:
            self.generation = version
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
        return DumpedModels(self.generation, dumped)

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
