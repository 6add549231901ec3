"""The k-means model of one shard, which divides a table's live points into small cells.

Its summary is a function of the live points alone, to the bit, so nothing is stored. Besides
the calls of a `ShardModel` it has `members`, which gives the live slots in some cells.
"""

from algorithms.core.table import PointTable, VectorStore
from algorithms.k_means.clustering import NARROW
from algorithms.k_means.octree import OctreeCells
from algorithms.k_means.site_cells import SiteCells

KMeansShard = OctreeCells | SiteCells


def kmeans_shard(table: PointTable, k: int) -> KMeansShard:
    """The model that suits the table's vectors, with many cells for each of k clusters."""
    if not isinstance(table.store, VectorStore):
        raise ValueError("trajectories have no mean: k-means takes euclidean, geo or cosine")
    cells = OctreeCells if table.metric.width <= NARROW else SiteCells
    return cells(table, table.store, k)
