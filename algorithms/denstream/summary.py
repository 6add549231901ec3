"""What a shard tells the merge, and how many micro-clusters each of them may hold."""

from dataclasses import dataclass
from typing import NamedTuple

from algorithms.arrays import Array
from algorithms.denstream.grid import AXES
from algorithms.metric import Metric


@dataclass(frozen=True)
class DenStreamSummary:
    """The micro-clusters that may matter in the sum of all shards, oldest first."""

    clock_us: int | None
    serials: Array  # A shard never gives a serial number twice.
    centers: Array  # Means, in vector space.
    variances: Array
    weights: Array
    omitted: int  # How many lighter ones did not fit.


class MicroClusters(NamedTuple):
    """In vector space."""

    centers: Array
    variances: Array
    weights: Array

    def take(self, rows: Array) -> "MicroClusters":
        return MicroClusters(*(column.take(rows, axis=0) for column in self))


def max_micro_clusters(metric: Metric) -> int:
    """How many a shard keeps. Beyond the grid's axes, each one can cost every insert a distance."""
    return 2**27 if metric.width <= AXES else max(2048, 2**17 // metric.width)


def max_summarized(metric: Metric, shards: int) -> int:
    """How many of a shard's micro-clusters go to the merge."""
    if metric.width <= AXES:
        return max(2**14, 2**18 // shards)
    return max(512, max_micro_clusters(metric) // shards)
