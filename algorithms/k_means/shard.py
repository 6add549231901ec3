"""The k-means model of one shard."""

from algorithms.core.arrays import Array
from algorithms.core.table import PointTable, VectorStore
from algorithms.k_means.clustering import NARROW, KMeansSummary
from algorithms.k_means.octree import OctreeCells
from algorithms.k_means.site_cells import SiteCells
from algorithms.model import Work


class KMeansShard:
    """Divides a table's live points into cells, many for each of k clusters.

    The summary is a function of the live points alone, to the bit, so there is nothing to store.
    """

    def __init__(self, table: PointTable, k: int) -> None:
        if not isinstance(table.store, VectorStore):
            raise ValueError("trajectories have no mean: k-means takes euclidean, geo or cosine")
        self.work = Work()
        self._cells: OctreeCells | SiteCells
        if table.metric.width <= NARROW:
            self._cells = OctreeCells(table, table.store, k, self.work)
        else:
            self._cells = SiteCells(table, table.store, k, self.work)

    def apply(self, journal: Array) -> None:
        self._cells.apply(journal)

    def summarize(self) -> KMeansSummary:
        return self._cells.summarize()

    def parts(self, slots: Array) -> Array:
        return self._cells.parts(slots)

    def members(self, parts: Array) -> Array:
        """The live slots in some parts of the summary just made, in any order."""
        return self._cells.members(parts)
