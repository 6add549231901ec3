"""The interface between the pipeline and a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.metric import Metric
from algorithms.core.nearest import nearest
from algorithms.core.table import PointTable
from algorithms.model import ShardModel, Work
from worker.metrics import Metrics
from worker.models.vectors import VectorFormat, read_vectors

Json = dict[str, Any]

# What a cluster takes in a snapshot besides its centre, with ids of a usual length.
CLUSTER_BYTES = 160


class MergeInput(NamedTuple):
    state: Any  # The last answer's, or None.
    next_label: int
    # Shards have rebuilt their models since. The state may then decide labels, and nothing else.
    is_outdated: bool
    clock_us: int | None  # The event time of this merge.
    now_us: int = 0  # The wall clock.
    # The answer may differ from the last with no change in the points: a shard has dropped its
    # history, or the settings have changed. A small group is always outdated, but rarely rebuilt.
    is_rebuilt: bool = False


@dataclass(frozen=True)
class Answer:
    clustering: Any  # The model's own result.
    state: Any = None  # Stored for the next merge.
    next_label: int = 0
    changes: Sequence[Json] = ()  # Since the last answer, for `NAME.changes`.
    # A change is held back. Merge again at this time on the wall clock, even if nothing is new.
    merge_again_us: int | None = None


class Model(ABC):
    """The defaults suit a model whose shards are a function of their live points, and whose
    clusters each have a label and a centre."""

    summary_type: ClassVar[type]
    state_type: ClassVar[type] = type(None)
    label_field: ClassVar[str] = "label"
    label_type: ClassVar[type] = int
    # Whether a shard's model depends on the order of its updates. Such a model is checkpointed,
    # and is rebuilt from the live points in time for the erasure deadline.
    keeps_history: ClassVar[bool] = False

    def __init__(self, metric: Metric, shards: int, seed: int, parameters: Json) -> None:
        self.metric, self.shards, self.seed, self.parameters = metric, shards, seed, parameters

    @classmethod
    def why_unsuitable(cls, settings: Json, metric: Metric) -> str | None:
        """Why the model cannot run, to follow its name. `settings` are those of all models."""
        return f"needs vectors, not the metric {metric.name}" if metric.has_paths else None

    @classmethod
    def check_settings(cls, settings: Any, metric: Metric) -> Json:
        """The parameters to store, from the model's settings. May raise UsageError."""
        return dict(vars(settings))

    @property
    def half_life_us(self) -> int:
        """The event time in which weights halve, or 0 if the answer does not fade."""
        return 0

    # On a shard.

    @abstractmethod
    def new_shard(self, table: PointTable) -> ShardModel[Any]: ...

    def summarize(self, shard: Any, table: PointTable, subjects: Array) -> Any:
        """`subjects` has the hash of each slot's subject, or 0 for none."""
        return shard.summarize()

    def apply(self, shard: Any, journal: Array, clocks_us: Array) -> None:
        """Apply the table's last batch. `clocks_us` has the stream's clock at each entry, or a
        time before all others where it is not known. A point may be ahead of it."""
        shard.apply(journal)

    def advance(self, shard: Any, clock_us: int) -> None:
        """Let event time pass."""

    def dump(self, shard: Any) -> Any:
        """With `keeps_history`: what to checkpoint besides the points."""
        return None

    def dump_points(self, shard: Any, slots: Array) -> Any:
        """With `keeps_history`: what to checkpoint with these points."""
        return None

    def load(self, shard: Any, dumped: Any) -> None:
        """Take what `dump` gave, before any points."""

    def load_points(self, shard: Any, slots: Array, dumped: Any) -> None:
        shard.apply(slots)

    def observe_shard(self, shard: Any, index: int, metrics: Metrics) -> None:
        """Set the model's own gauges."""

    # In the merger.

    @abstractmethod
    def merge(self, summaries: Sequence[Any], last: MergeInput, work: Work) -> Answer: ...

    @classmethod
    def last_changes(cls, state: Any) -> Sequence[Json]:
        """What to report when a merge's state is dropped, as when the model is turned off."""
        return ()

    @abstractmethod
    def section(self, clustering: Any, vectors: VectorFormat, most_bytes: int) -> Json:
        """The model's part of the snapshot. It has a list `clusters`.

        Without centres it must fit `most_bytes`, if that is at least `needed_bytes`. It counts what
        it leaves out in fields whose names begin with `omitted`.
        """

    @abstractmethod
    def needed_bytes(self, vectors: VectorFormat) -> int:
        """About how large the section can get if it leaves out all that it may."""

    # Labelling points.

    @classmethod
    def predict(cls, section: Json, metric: Metric, points: Ragged) -> tuple[Array, Array]:
        """Each point's label by a snapshot alone, and its distance. None if there is no cluster."""
        if not (clusters := section["clusters"]):
            return np.full(points.size, None), np.full(points.size, None)
        rows, distances = nearest(metric, read_vectors(clusters, metric), points)
        return np.array([each[cls.label_field] for each in clusters], object)[rows], distances

    def membership(self, shard: Any, slots: Array) -> Any:
        """What `label` must know of live points besides their coordinates, after a summary."""
        return None

    def label(self, clustering: Any, shard: int, membership: Any, points: Ragged) -> Array:
        """The label of each of a shard's live points."""
        section = self.section(clustering, VectorFormat("json", self.metric), 1 << 60)
        return self.predict(section, self.metric, points)[0]
