"""Proposes `outliers` from a sample of the points."""

import numpy as np

from algorithms.core.arrays import Ragged
from algorithms.core.metric import Metric
from algorithms.core.table import PointTable, checked_ids
from algorithms.kcenter.merge import merge_kcenter
from algorithms.kcenter.shard import KCenterShard
from algorithms.kcenter.space import is_flat
from algorithms.model import Work

_SHARES = ("0", "0.1%", "0.5%", "1%", "2%")
_TOLERATED_FACTOR = 2
_MAX_COSTLY_POINTS = 2000
_EPSILON = 0.1


def suggest_outliers(metric: Metric, points: Ragged, k: int) -> str:
    """The least share that brings the radius within twice that with 2% left out. It may be "0"."""
    stride = 1 if is_flat(metric) else points.size // _MAX_COSTLY_POINTS + 1
    points = points.take(np.arange(0, points.size, stride))
    table = PointTable(metric, seed=0)
    journal = table.insert(checked_ids(range(points.size)), points)

    def radius(outliers: str) -> float:
        shard = KCenterShard(table, k, _EPSILON, outliers=outliers)
        shard.apply(journal)
        return merge_kcenter([shard.summarize()], metric, k, _EPSILON, Work()).radius

    tolerated = _TOLERATED_FACTOR * radius(_SHARES[-1])
    return next((share for share in _SHARES[:-1] if radius(share) <= tolerated), _SHARES[-1])
