"""A model's shards without the worker around them."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.metric import Metric
from algorithms.core.table import PointTable, checked_ids
from algorithms.model import ShardModel

SHARD_COUNTS = (1, 12)

Model = TypeVar("Model", bound=ShardModel[Any])


class Dealt(NamedTuple, Generic[Model]):
    """By shard."""

    models: list[Model]
    rows: list[Array]  # Of its points. They are also their ids.
    slots: list[Array]

    def summaries(self) -> list[Any]:
        return [model.summarize() for model in self.models]

    def by_point(self, by_shard: Sequence[Array]) -> Array:
        return np.concatenate(by_shard)[np.argsort(np.concatenate(self.rows))]

    def clusters(self, of_part: Sequence[Array]) -> Array:
        """Each point's cluster, given that of each part in the summaries just made."""
        shards = zip(of_part, self.models, self.slots, strict=True)
        return self.by_point([found[model.parts(slots)] for found, model, slots in shards])


def deal(
    metric: Metric,
    points: Array,
    new_model: Callable[[PointTable], Model],
    shards: int,
    seed: int = 0,
    shuffle: bool = False,
) -> Dealt[Model]:
    """Give each point to a random shard."""
    rng = np.random.default_rng(seed)
    dealt = Dealt[Model]([], [], [])
    order = rng.permutation(len(points)) if shuffle else np.arange(len(points))
    owners = rng.integers(shards, size=len(points))
    for shard in range(shards):
        table = PointTable(metric, seed)
        rows = order[owners == shard]
        model = new_model(table)
        slots = table.insert(checked_ids(rows.tolist()), metric.checked(points[rows]))
        model.apply(slots)
        dealt.models.append(model)
        dealt.rows.append(rows)
        dealt.slots.append(slots)
    return dealt
