"""Merges the cells of all shards into one clustering."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.compiled import loop, signed
from algorithms.core.labels import NO_LABEL
from algorithms.core.metric import Metric
from algorithms.k_means.clustering import (
    UNASSIGNED,
    Clustering,
    KMeansSummary,
    WeightedPoints,
    assign,
)
from algorithms.k_means.lloyd import means_of, put_on_sphere
from algorithms.k_means.search import converge, hybrid_budget, local_search, seed_centers
from algorithms.k_means.split_merge import refine, split_and_merge
from algorithms.model import Work

# Spares a merge the distances of shards whose cells have not changed.


class AssignmentCache:
    """The nearest centre of each cell in the last merge. It changes the work, never the answer."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._centers = np.zeros((0, 0))
        self._shards: list[tuple[Array, Array, Array]] = []  # Centroids, labels and squares.

    def keep(self, summaries: Sequence[KMeansSummary], clustering: Clustering) -> None:
        centroids = [summary.centroids for summary in summaries]
        edges = np.cumsum([len(each) for each in centroids])[:-1]
        labels = np.split(clustering.labels, edges)
        squares = np.split(clustering.squares, edges)
        self._centers = clustering.centers
        self._shards = list(zip(centroids, labels, squares, strict=True))

    def around(
        self, centers: Array, summaries: Sequence[KMeansSummary], data: WeightedPoints
    ) -> Clustering:
        """The same as `Clustering.around`, where `data` has the cells of `summaries`."""
        if len(summaries) != len(self._shards) or not np.array_equal(centers, self._centers):
            return Clustering.around(centers, data)
        size = len(data.points)
        start = 0
        clustering = Clustering(self._centers.copy(), np.full(size, UNASSIGNED), np.zeros(size))
        for summary, (centroids, labels, squares) in zip(summaries, self._shards, strict=True):
            cells = slice(start, start := start + len(summary.centroids))
            if summary.centroids is centroids or np.array_equal(summary.centroids, centroids):
                clustering.labels[cells] = labels
                clustering.squares[cells] = squares
        assign(data, clustering)
        return clustering


# Labels that follow clusters from one answer to the next.


@dataclass(frozen=True)
class KMeansLabels:
    """The last answer's clusters as balls in vector space, with their sizes and costs.

    Each merge makes all of it anew from the points that are live then.
    """

    next_label: int = 0
    labels: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    centers: Array = field(default_factory=lambda: np.zeros((0, 0)))
    radii: Array = field(default_factory=lambda: np.zeros(0))
    sizes: Array = field(default_factory=lambda: np.zeros(0))
    costs: Array = field(default_factory=lambda: np.zeros(0))


def relabel(
    cells: WeightedPoints,
    spreads: Array,
    clustering: Clustering,
    last: Clustering | None,
    memory: KMeansLabels,
) -> tuple[Array, KMeansLabels]:
    """The label of each centre, and the next memory. `last` is the cells around the old centres."""
    k = len(clustering.centers)
    labels = _inherited(cells, clustering, last, memory) if last else np.full(k, NO_LABEL)
    is_new = labels == NO_LABEL
    next_label = memory.next_label + int(is_new.sum())
    labels[is_new] = np.arange(memory.next_label, next_label)
    radii = np.zeros(k)
    np.maximum.at(radii, clustering.labels, np.sqrt(clustering.squares + spreads / cells.weights))
    sizes, costs = sizes_and_costs(cells, spreads, clustering)
    return labels, KMeansLabels(next_label, labels, clustering.centers, radii, sizes, costs)


def sizes_and_costs(
    cells: WeightedPoints, spreads: Array, clustering: Clustering
) -> tuple[Array, Array]:
    centers, labels, squares = clustering
    costs = np.bincount(labels, cells.weights * squares + spreads, len(centers))
    return np.bincount(labels, cells.weights, len(centers)), costs


def _inherited(
    cells: WeightedPoints, clustering: Clustering, last: Clustering, memory: KMeansLabels
) -> Array:
    """For each cluster, the old label where each is the other's largest overlap, or NO_LABEL.

    Small overlaps between neighbours must not pass a label on. Nor must cells outside the old
    balls, or a new cluster could take the label of one that is gone.
    """
    _, balls, squares = last
    k = len(clustering.centers)
    old_k = len(memory.labels)
    inside = cells.weights * (np.sqrt(squares) <= memory.radii[balls])
    overlaps = np.bincount(clustering.labels * old_k + balls, inside, k * old_k).reshape(k, old_k)
    clusters = np.arange(k)
    best = overlaps.argmax(axis=1)
    is_mutual = (overlaps.argmax(axis=0)[best] == clusters) & (overlaps[clusters, best] > 0)
    return np.where(is_mutual, memory.labels[best], NO_LABEL)


# Reduces the number or dimension of points, so that a merge of many shards stays fast.


class KdLeaves(NamedTuple):
    """Leaf i has the points `order[starts[i] : ends[i]]`."""

    order: Array
    starts: Array
    ends: Array
    masses: Array
    means: Array
    spreads: Array  # Along the axis where it is largest.
    axes: Array
    scratch: Array


def centered(data: WeightedPoints) -> WeightedPoints:
    """The offsets from the heaviest point, so that their products do not cancel.

    The mean would not do: one far point can draw it away from all others.
    """
    return data._replace(points=data.points - data.points[data.weights.argmax()], on_sphere=False)


def project(data: WeightedPoints, width: int, rng: np.random.Generator) -> WeightedPoints:
    """The centered points, in a subspace of at most `width` axes that holds most of their variance.

    This is the range finder of Halko, Martinsson and Tropp (SIAM Review, 2011).
    """
    data = centered(data)
    if data.points.shape[1] <= width:
        return data
    mixtures = rng.standard_normal((width, len(data.points))) * np.sqrt(data.weights)
    mixtures -= np.outer(mixtures.sum(axis=1), data.weights / data.weights.sum())
    basis = np.linalg.qr((mixtures.astype(data.points.dtype) @ data.points).T).Q
    data.evaluations[0] += 2 * mixtures.size
    return data._replace(points=data.points @ basis)


def kd_means(data: WeightedPoints, limit: int) -> WeightedPoints:
    """The means of the leaves of a k-d tree that has up to `limit` leaves."""
    if len(data.points) <= limit:
        return data
    leaves = _empty_leaves(data, limit)
    count = _divide(data, leaves)
    return data._replace(points=leaves.means[:count], weights=leaves.masses[:count])


def _empty_leaves(data: WeightedPoints, limit: int) -> KdLeaves:
    size, width = data.points.shape
    starts, ends, axes = np.zeros((3, limit), np.int64)
    masses, spreads = np.zeros((2, limit))
    means = np.empty((limit, width))
    return KdLeaves(np.arange(size), starts, ends, masses, means, spreads, axes, np.empty(width))


@loop
def _divide(data: WeightedPoints, leaves: KdLeaves) -> int:
    """Repeatedly split the leaf of largest spread at its mean. Return the number of leaves."""
    order = leaves.order
    count = signed(1)
    leaves.ends[0] = len(order)
    _measure(data, leaves, count - 1)
    while count < len(leaves.starts):
        widest = signed(0)
        largest = 0.0
        for leaf in range(count):
            if leaves.spreads[leaf] > largest:
                widest = leaf
                largest = leaves.spreads[leaf]
        if largest == 0:
            break
        start = leaves.starts[widest]
        end = leaves.ends[widest]
        axis = leaves.axes[widest]
        middle = start
        mean = leaves.means[widest, axis]
        for index in range(start, end):
            point = order[index]
            order[index] = order[middle]
            order[middle] = point
            middle += data.points[point, axis] < mean
        if start < middle < end:
            leaves.ends[widest] = middle
            leaves.starts[count] = middle
            leaves.ends[count] = end
            _measure(data, leaves, widest)
            _measure(data, leaves, count)
            count += 1
        else:
            leaves.spreads[widest] = 0
    return count


@loop
def _measure(data: WeightedPoints, leaves: KdLeaves, leaf: int) -> None:
    _average(data, leaves, leaf)
    mean = leaves.means[leaf]
    spreads = leaves.scratch
    for axis in range(len(mean)):
        spreads[axis] = 0
    for point in leaves.order[leaves.starts[leaf] : leaves.ends[leaf]]:
        vector = data.points[point]
        weight = data.weights[point]
        for axis in range(len(mean)):
            spreads[axis] += weight * (vector[axis] - mean[axis]) ** 2
    leaves.spreads[leaf] = 0
    for axis in range(len(mean)):
        if spreads[axis] > leaves.spreads[leaf]:
            leaves.spreads[leaf] = spreads[axis]
            leaves.axes[leaf] = axis
    data.evaluations[0] += leaves.ends[leaf] - leaves.starts[leaf]


@loop
def _average(data: WeightedPoints, leaves: KdLeaves, leaf: int) -> None:
    members = leaves.order[leaves.starts[leaf] : leaves.ends[leaf]]
    mean = leaves.means[leaf]
    origin = data.points[members[0]]
    mass = 0.0
    for axis in range(len(mean)):
        mean[axis] = 0
    for point in members:
        vector = data.points[point]
        weight = data.weights[point]
        mass += weight
        for axis in range(len(mean)):
            mean[axis] += weight * (vector[axis] - origin[axis])
    for axis in range(len(mean)):
        mean[axis] = origin[axis] + mean[axis] / mass
    leaves.masses[leaf] = mass


# The search runs on means that hold about this many numbers in all, whatever the shard count.
_SEARCHED_NUMBERS = 20_000
_MAX_LEAVES = 1536
_LEAVES_PER_CLUSTER = 8
_LEAVES_PER_SWAP = 25
_SKETCH_WIDTH = 192
_SWEEPS = 4
# Many local optima cost about the same. A new search must gain this share of the cost.
REDRAW_GAIN = 0.005
# There is one new search, on average, while sizes and costs change by this share.
SEARCH_AFTER_CHANGE = 0.05


@dataclass(frozen=True)
class KMeansAnswer:
    """Clusters in the order of their labels, and for each shard the label of each of its cells."""

    labels: Array
    centers: Array
    sizes: Array
    cost: float
    label_of_part: list[Array]
    memory: KMeansLabels


def merge_kmeans(
    summaries: Sequence[KMeansSummary],
    metric: Metric,
    k: int,
    seed: int,
    memory: KMeansLabels,
    work: Work,
    rebuilt: bool = False,
    cache: AssignmentCache | None = None,
) -> KMeansAnswer:
    """Move the last answer's centres to the live points, unless a new search does clearly better.

    There is a new search only now and then, and none for unchanged cells. With `rebuilt` there is
    one and it wins, so `memory` decides nothing but the labels.
    """
    cache = cache or AssignmentCache()
    ends = np.cumsum([len(summary.counts) for summary in summaries])
    if not ends[-1]:
        cache.clear()
        none = np.zeros(0, np.int64)
        centers = np.zeros((0, metric.dimensions))
        forgotten = KMeansLabels(memory.next_label)
        return KMeansAnswer(none, centers, none, 0.0, [none] * len(summaries), forgotten)
    counts = np.concatenate([summary.counts for summary in summaries])
    spreads = np.concatenate([summary.spreads for summary in summaries])
    centroids = np.concatenate([summary.centroids for summary in summaries])
    data = WeightedPoints.of(centroids, counts, metric.is_spherical)
    k = min(k, len(counts))
    rng = np.random.default_rng(seed)
    last = cache.around(memory.centers, summaries, data) if len(memory.labels) else None
    if rebuilt or not last or last.used().sum() > k:
        clustering = _search(data, k, rng)
    elif _is_search_due(memory, k, *sizes_and_costs(data, spreads, last)):
        fresh = _search(data, k, rng)
        clustering = converge(data, _refined(data, last.labels) if data.is_wide else last, k, rng)
        if clustering.cost(data) > fresh.cost(data) * (1 + REDRAW_GAIN):
            clustering = fresh
    else:
        clustering = converge(data, last, k, rng)
    if data.is_wide:
        cache.keep(summaries, clustering)

    labels, memory = relabel(data, spreads, clustering, last, memory)
    order = np.argsort(labels)
    work.distance_evaluations += int(data.evaluations[0])
    return KMeansAnswer(
        labels=labels[order],
        centers=metric.coordinates(clustering.centers[order, : metric.width]),
        sizes=memory.sizes.astype(np.int64)[order],
        cost=float(memory.costs.sum()) * metric.scale**2,
        label_of_part=np.split(labels[clustering.labels], ends[:-1]),
        memory=memory,
    )


def _is_search_due(memory: KMeansLabels, k: int, sizes: Array, costs: Array) -> bool:
    """Draw, with a chance in proportion to how much the clusters have changed since the last merge.

    A running total of the changes would do as well, but would keep a trace of removed points.
    """
    if len(memory.sizes) != len(sizes) or len(sizes) != k:
        return True
    change = (np.abs(sizes - memory.sizes) / np.maximum(sizes, memory.sizes)).mean()
    if cost := max(costs.sum(), memory.costs.sum()):
        change += np.abs(costs - memory.costs).sum() / cost
    draw = (zlib.crc32(costs.tobytes() + sizes.tobytes()) + 1) / 2**32
    return bool(change >= draw * SEARCH_AFTER_CHANGE)


def _search(data: WeightedPoints, k: int, rng: np.random.Generator) -> Clustering:
    """Search from scratch on fewer or shorter vectors, and map the result back to the cells."""
    if data.is_wide:
        labels = split_and_merge(project(data, _SKETCH_WIDTH, rng), k, rng)
        return converge(data, _refined(data, labels), k, rng)
    affordable = min(_SEARCHED_NUMBERS // data.points.shape[1], _MAX_LEAVES)
    leaves = kd_means(data, max(affordable, _LEAVES_PER_CLUSTER * k))
    budget = hybrid_budget(leaves, k)
    swaps = min(budget.swaps, 4 + 2000 // k, max(3, len(leaves.points) // _LEAVES_PER_SWAP))
    best = local_search(leaves, seed_centers(leaves, k, rng), budget._replace(swaps=swaps), rng)
    return converge(data, best if leaves is data else Clustering.around(best.centers, data), k, rng)


def _refined(data: WeightedPoints, labels: Array) -> Clustering:
    """Centres for a partition of long vectors, after Hartigan's moves."""
    labels = refine(centered(data), labels, _SWEEPS).labels
    centers = means_of(data, labels, labels.max() + 1, np.arange(len(labels)))[0]
    if data.on_sphere:
        put_on_sphere(centers)
    return Clustering.around(centers, data)
