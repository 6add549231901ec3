"""The interface between a shard and each of its models."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from algorithms.core.arrays import Array

Summary_co = TypeVar("Summary_co", covariant=True)


@dataclass
class Work:
    """Running totals of what a model has done."""

    distance_evaluations: int = 0
    reclusterings: int = 0


class ShardModel(Protocol[Summary_co]):
    """A model of one PointTable, which divides the live points into parts.

    Merging the summaries of all shards then puts each part in a cluster.
    """

    work: Work

    def apply(self, journal: Array) -> None:
        """Apply the table's last batch. Must be called for every batch, before the next."""

    def summarize(self) -> Summary_co:
        """Describe the parts, after doing any deferred work. It changes no later answer."""

    def parts(self, slots: Array) -> Array:
        """The part of each live slot in the summary just made, or -1 if it is in none."""
