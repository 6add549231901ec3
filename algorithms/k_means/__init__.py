"""k-means by local search (Kanungo et al., Computational Geometry 28, 2004).

`kmeans` clusters an array, and `KMeans` a stream. Each `KMeansShard` summarizes its live points as
small cells, and `merge_kmeans` searches on the cells of all shards.
"""

from algorithms.k_means.clustering import KMeansSummary
from algorithms.k_means.estimator import KMeans, KMeansCluster, KMeansFit, kmeans
from algorithms.k_means.merge import AssignmentCache, KMeansAnswer, KMeansLabels, merge_kmeans
from algorithms.k_means.shard import KMeansShard

__all__ = [
    "AssignmentCache",
    "KMeans",
    "KMeansAnswer",
    "KMeansCluster",
    "KMeansFit",
    "KMeansLabels",
    "KMeansShard",
    "KMeansSummary",
    "kmeans",
    "merge_kmeans",
]
