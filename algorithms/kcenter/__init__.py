"""Fully dynamic k-center, with a lower bound in every answer. See docs/kcenter.md."""

from algorithms.kcenter.estimator import KCenter, KCenterCluster
from algorithms.kcenter.merge import KCenterAnswer, KCenterSummary, merge_kcenter, predict_kcenter
from algorithms.kcenter.shard import MAX_K, KCenterShard
from algorithms.kcenter.space import DistanceCache
from algorithms.kcenter.suggest import suggest_outliers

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
