"""k-center over one table, for use without the worker."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from algorithms.arrays import Array
from algorithms.kcenter.merge import cluster_sizes, merge_kcenter
from algorithms.kcenter.shard import KCenterShard, check_settings
from algorithms.kcenter.summary import KCenterAnswer, KCenterSummary
from algorithms.metric import Metric
from algorithms.model import Work
from algorithms.table import PointTable, checked_ids, checked_points


class KCenter:
    """At most k centres for a set of points under inserts and deletes, within 2 + ε of the best.

    Based on Chan, Guerquin and Sozio, "Fully Dynamic k-Center Clustering" (WWW 2018). The answer
    depends only on the live points and the settings. Ids are texts or integers; 42 is "42".

    >>> model = KCenter(k=2)
    >>> model.insert(["a", "b", "c", "d"], [[0, 0], [1, 0], [2, 0], [9, 0]])
    >>> model.solution().center_ids
    ['b', 'd']
    >>> model.delete(["d"])
    >>> model.solution().radius < 1.001
    True
    """

    _summary: KCenterSummary | None
    _answer: KCenterAnswer
    _is_current: bool

    def __init__(
        self, k: int = 20, epsilon: float = 0.1, metric: str = "euclidean", seed: int = 0
    ) -> None:
        check_settings(k, epsilon)
        self._k, self._epsilon, self._seed = k, epsilon, seed
        self._start(Metric(metric))

    def __len__(self) -> int:
        return len(self._table)

    @property
    def work(self) -> Work:
        return self._shard.work

    def insert(self, ids: Iterable[str | int], points: Any) -> None:
        """Add points, or replace those whose ids are live. A ValueError changes nothing."""
        names, metric = checked_ids(ids), self._table.metric_for(points)
        rows = checked_points(metric, points, names)
        if metric != self._table.metric:
            self._start(metric)
        self._apply(self._table.insert(names, rows))

    def delete(self, ids: Iterable[str | int]) -> None:
        """Remove points. Ids that are not live are ignored."""
        self._apply(self._table.delete(checked_ids(ids)))

    def solution(self) -> KCenterAnswer:
        """The answer for the live points. Its arrays and lists are not to be changed."""
        if not self._is_current:
            summary = self._shard.summarize()
            if self._summary is not None and summary.radii is self._summary.radii:
                sizes = cluster_sizes(self._answer.cluster_of_part[0], summary.sizes)
                self._answer = dataclasses.replace(self._answer, sizes=sizes)
            else:
                metric = self._table.metric
                self._answer = merge_kcenter([summary], metric, self._k, self._epsilon, self.work)
            self._summary, self._is_current = summary, True
        return self._answer

    def cluster_of(self, point_id: str | int) -> str:
        """The id of the centre of a point's cluster. Raises KeyError if the point is not live."""
        cluster = self._cluster_number(point_id)
        return self._answer.center_ids[cluster]

    def members(self, point_id: str | int) -> list[str]:
        """The ids in the cluster of a centre, or of any other live point, in order of rank."""
        cluster = self._cluster_number(point_id)
        slots = self._shard.members(np.flatnonzero(self._answer.cluster_of_part[0] == cluster))
        # Sorting by 16-bit digits is a radix sort, which takes linear time.
        digits = self._table.ranks[slots].astype("<u8").view("<u2").reshape(-1, 4)
        return self._table.ids(slots[np.lexsort(digits.T)]).texts()

    def _start(self, metric: Metric) -> None:
        self._table = PointTable(metric, self._seed)
        self._shard = KCenterShard(self._table, self._k, self._epsilon)
        self._summary = None
        self._is_current = False

    def _apply(self, journal: Array) -> None:
        self._shard.apply(journal)
        self._is_current &= not len(journal)

    def _cluster_number(self, point_id: str | int) -> int:
        slots = self._table.require(point_id)
        return int(self.solution().cluster_of_part[0][self._shard.parts(slots)[0]])
