"""Fully dynamic k-center, with a proof in each answer. `estimator.py` explains the method."""

from algorithms.kcenter.estimator import KCenter, KCenterCluster
from algorithms.kcenter.merge import KCenterAnswer, KCenterSummary, merge_kcenter, predict_kcenter
from algorithms.kcenter.shard import MAX_K, KCenterShard, suggest_outliers
from algorithms.kcenter.space import DistanceCache

__all__ = [
    "MAX_K",
    "DistanceCache",
    "KCenter",
    "KCenterAnswer",
    "KCenterCluster",
    "KCenterShard",
    "KCenterSummary",
    "merge_kcenter",
    "predict_kcenter",
    "suggest_outliers",
]
