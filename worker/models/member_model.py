"""What `examples` and `min-subjects` need of a model whose parts have means.

A part is a set of points that one shard summarises together: a micro-cluster or a k-means cell.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import orjson

from algorithms.core.arrays import Array
from algorithms.core.disclosure import PartSubjects, subjects_of_parts
from algorithms.core.examples import PartExamples, choose_examples, propose_examples
from algorithms.core.stores import VectorStore
from algorithms.core.table import PointTable
from worker.models.model import Json, Model

USUAL_ID_BYTES = 40


class MemberModel(Model):
    @property
    def examples(self) -> int:
        return int(self.parameters.get("examples", 0))

    @property
    def min_subjects(self) -> int:
        return int(self.parameters.get("min_subjects", 1))

    def propose(self, table: PointTable, slots: Array, parts: Array, means: Array) -> PartExamples:
        vectors = cast(VectorStore, table.store).vectors
        return propose_examples(
            table, vectors, slots, parts, means, self.examples, self.half_life_us
        )

    def choose(
        self, proposed: Sequence[PartExamples | None], means: Array, clusters: Array, centers: Array
    ) -> list[list[str]]:
        """`centers` are in the user's coordinates."""
        targets = self.metric.vectors(centers.reshape(-1, self.metric.dimensions))
        shards = cast(Sequence[PartExamples], proposed)
        return choose_examples(shards, means, clusters, targets, self.examples)

    def count_subjects(
        self,
        table: PointTable,
        subjects: Array,
        slots: Array,
        parts: Array,
        means: Array,
        clock_us: int | None = None,
    ) -> PartSubjects:
        # Subjects' hashes are odd. A point without one is its own, under an even number.
        owners = np.where(subjects[slots] != 0, subjects[slots], table.ranks[slots] << np.uint64(1))
        weights = np.ones(len(slots))
        if self.half_life_us and clock_us is not None:
            ages_us = np.maximum(clock_us - table.times_us[slots], 0)
            weights = np.exp2(-ages_us / self.half_life_us)
        vectors = cast(VectorStore, table.store).vectors
        return subjects_of_parts(vectors, slots, owners, weights, parts, means, self.min_subjects)


def joined_subjects(shards: Sequence[PartSubjects | None]) -> PartSubjects:
    return PartSubjects.joined(cast(Sequence[PartSubjects], shards))


def list_examples(clusters: list[Json], examples: Sequence[list[str]], most_bytes: int) -> int:
    """Give each cluster its field `examples`, empty once they no longer fit. Returns the bytes."""
    used = 0
    for cluster, ids in zip(clusters, examples, strict=False):
        size = len(orjson.dumps(ids))
        cluster["examples"] = ids if used + size <= most_bytes else []
        used += size if cluster["examples"] else 0
    return used


def omitted_examples(clusters: list[Json], examples: Sequence[list[str]]) -> Json:
    """The section's field `omitted_ids`, if `list_examples` left any out."""
    pairs = zip(clusters, examples, strict=False)
    count = sum(len(ids) - len(cluster["examples"]) for cluster, ids in pairs)
    return {"omitted_ids": count} if count else {}
