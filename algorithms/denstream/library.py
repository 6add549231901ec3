"""DenStream for use in one process."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from algorithms.arrays import Array
from algorithms.denstream.density import Density
from algorithms.denstream.merge import (
    Hotspot,
    predict_denstream,
)
from algorithms.denstream.whole import WholeStream
from algorithms.metric import Metric
from algorithms.table import PointTable, checked_ids, checked_points

_MAX_TIME_S = 4e12


class DenStream:
    """Density-based clusters of a stream that fades, and from which any point can be deleted.

    Cao, Ester, Qian and Zhou, "Density-Based Clustering over an Evolving Data Stream with Noise",
    SDM 2006. Times and `half_life` are in seconds; `half_life=None` turns fading off.
    """

    def __init__(
        self,
        radius: float,
        half_life: float | None = None,
        min_weight: float = Density.min_weight,
        metric: str = "euclidean",
        *,
        beta: float = Density.beta,
        reach: float = Density.reach,
    ) -> None:
        self.density = Density(radius, half_life, min_weight, beta, reach)
        self._start(Metric(metric))

    def __len__(self) -> int:
        return len(self._table)

    def insert(self, ids: Iterable[str | int], points: Any, times: Any = None) -> None:
        """Add points in order, or replace those with the same ids. `times` may be one for all."""
        names, metric = checked_ids(ids), self._table.metric_for(points)
        rows = checked_points(metric, points, names)
        times_us = self._checked_times_us(times, rows.size)
        if metric != self._table.metric:
            self._start(metric)
        self._shard.apply(self._table.insert(names, rows, times_us))

    def delete(self, ids: Iterable[str | int]) -> None:
        """Take points out. Ids that are not live are ignored."""
        self._shard.apply(self._table.delete(checked_ids(ids)))

    def clusters(self) -> list[Hotspot]:
        """The clusters as of the newest time, heaviest first."""
        return list(self._shard.answer().clusters)

    def predict(self, points: Any) -> Array:
        """For each point, the label of its nearest micro-cluster within two radii, or -1."""
        metric = self._table.metric_for(points)
        rows = metric.checked(points).values
        return predict_denstream(self._shard.answer().clusters, metric, self.density.radius, rows)

    def cluster_of(self, id: str | int) -> int:
        """The label of a live point, or -1 for noise. Raises KeyError for any other id."""
        return int(self._shard.label_of(self._table.require(id))[0])

    def members(self, label: int) -> list[str]:
        """The ids in a cluster, in no set order. Raises KeyError if no cluster has the label."""
        return self._table.ids(self._shard.members(label)).texts()

    def _start(self, metric: Metric) -> None:
        self._table = PointTable(metric, seed=0)
        self._shard = WholeStream(self._table, self.density)

    def _checked_times_us(self, times: Any, count: int) -> Array | int:
        if times is None:
            if self.density.half_life_s is not None and count:
                raise ValueError("with a half-life, points need times")
            return 0
        seconds = np.asarray(times, np.float64)
        if seconds.shape not in ((), (count,)):
            raise ValueError(f"got {seconds.size} times for {count} points")
        if not (np.abs(seconds) <= _MAX_TIME_S).all():
            raise ValueError(f"a time must be in seconds, from -{_MAX_TIME_S:g} to {_MAX_TIME_S:g}")
        return np.rint(seconds * 1e6).astype(np.int64)
