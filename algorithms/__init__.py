"""Clustering under inserts and deletes. No I/O, no clock and no global random state."""

from algorithms.denstream import DenStream
from algorithms.denstream.outlines import outline
from algorithms.k_means import KMeans, kmeans
from algorithms.kcenter import KCenter

__all__ = ["DenStream", "KCenter", "KMeans", "kmeans", "outline"]
