"""Suggests DenStream's settings for a stream, from a sample and without labels.

For embeddings it cuts the sample's dendrogram. In fewer dimensions it tries many settings.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from algorithms.core.arrays import Array, Ragged
from algorithms.core.metric import Metric
from algorithms.core.table import PointTable
from algorithms.denstream.density import (
    MAX_RADIUS,
    MIN_RADIUS,
    SHORT_REACH,
    Density,
    MicroClusters,
    uses_average_linkage,
)
from algorithms.denstream.grid import AXES, NONE
from algorithms.denstream.offline import cluster
from algorithms.denstream.shard import DenStreamShard

_LEAST_WEIGHT = 6.0  # With a half-life, min-weight × the default beta must be above 1.

# For cutting a dendrogram.
_MOST_DENDROGRAM_POINTS = 4000
_NEIGHBOURS = 10
_GAIN_OF_HALVING = 1.1
_NEARLY_AS_GOOD_CUT = 0.95
_REACH = 0.7  # Links the micro-clusters that share a topic. Longer links chain topics together.
# In sampled points.
_LEAST_CUT_WEIGHT = 3
_MOST_WEIGHT = 10
_DUPLICATE_RADIUS = 0.4  # As a share of the radius of unrelated points.
_DUPLICATE_REACH = 1.25  # Links the variants of one text.

# For trying many settings.
_MAX_POINTS = 12_000
_NODES = 1500
_COST_OF_A_CUT = 4
_COST_OF_A_CLUSTER = 0.001  # Prefers fewer clusters, since people read the list.
_NEARLY_AS_GOOD = 0.04


@dataclass(frozen=True)
class SuggestedDensity:
    """The suggested settings, each with a reason to show to the user."""

    radius: float
    min_weight: float
    radius_reason: str
    weight_reason: str
    reach: float = Density.reach
    reach_reason: str = "the default"
    near_duplicates: Density | None = None  # For embeddings: finds copies instead of topics.

    def with_weight_scaled(self, factor: float) -> "SuggestedDensity":
        return replace(self, min_weight=_rounded(max(self.min_weight * factor, _LEAST_WEIGHT)))


def suggest_density(metric: Metric, points: Array, total: int, seed: int) -> SuggestedDensity:
    """Settings for a stream of `total` live points that do not fade, from a sample of them."""
    search = _cut_dendrogram if uses_average_linkage(metric) else _search_grid
    fit = search(metric, points, np.random.default_rng(seed))
    if fit is None:
        radius = 100.0 if metric.is_geo else 0.1 if metric.is_spherical else 1.0
        reason = "a placeholder, as the sample has fewer than two positions"
        return SuggestedDensity(radius, Density.min_weight, reason, "the default")
    density = fit.density
    total = max(total, fit.points)
    weight = max(density.min_weight * total / fit.points, _LEAST_WEIGHT)
    return SuggestedDensity(
        density.radius,
        _rounded(weight),
        f"divides {fit.points:,} sampled points best: {fit.clustered:.0%} of them are in hotspots,"
        f" which number about {fit.clusters}",
        f"{weight * fit.points / total:.0f} of those points, scaled to {total:,} that do not fade",
        density.reach,
        "the default" if density.reach == Density.reach else "the default links distinct groups",
        fit.near_duplicates,
    )


class _Fit(NamedTuple):
    """Settings that were fitted to a sample, and what they found in it."""

    density: Density  # Its min_weight counts sampled points.
    points: int
    clusters: int
    clustered: float  # The share of the points that are not noise.
    near_duplicates: Density | None = None


def _rounded(value: float, digits: int = 2) -> float:
    """Round to significant digits, and keep within the limits of a radius."""
    return min(max(float(f"{value:.{digits}g}"), MIN_RADIUS), MAX_RADIUS)


# Embeddings: cutting the sample's dendrogram.
#
# In many dimensions micro-clusters form by average linkage, so one dendrogram shows what every
# radius would give, whatever the order of the points. A cut scores by the share of the edges
# between nearest neighbours that it keeps inside clusters, and gains a tenth for each halving of
# the clusters' size.


def _cut_dendrogram(metric: Metric, points: Array, rng: np.random.Generator) -> _Fit | None:
    """The best settings for some of the points, or None if they have under two positions."""
    size = min(len(points), _MOST_DENDROGRAM_POINTS)
    vectors = metric.vectors(points[rng.choice(len(points), size, replace=False)])
    if (vectors == vectors[:1]).all():
        return None
    variances = _pair_variances(vectors)
    pairs = scipy.spatial.distance.squareform(variances, checks=False)
    if not pairs.any():
        return None
    unrelated = float(np.median(pairs[pairs > 0], overwrite_input=True))
    tree = scipy.cluster.hierarchy.linkage(pairs, "average")

    scores = _scores(tree, variances, unrelated)
    good = np.flatnonzero(scores >= _NEARLY_AS_GOOD_CUT * scores.max())
    radii = np.sqrt(np.append(0, tree[:, 2]))
    # A radius that is too large does more harm, above all with many shards.
    radius = 0.75 * radii[good[0]] + 0.25 * radii[good[-1] + 1]

    labels = scipy.cluster.hierarchy.fcluster(tree, radius**2, "distance")
    sizes = np.bincount(labels)
    weight = round(np.clip(np.median(sizes[labels]) * 0.4, _LEAST_CUT_WEIGHT, _MOST_WEIGHT))
    hotspots = sizes[sizes >= weight]

    def density(chord: float, min_weight: float, reach: float) -> Density:
        return Density(_rounded(metric.distance(chord), 3), None, min_weight, reach=reach)

    topics = density(radius, weight, _REACH)
    duplicates = density(_DUPLICATE_RADIUS * unrelated**0.5, Density.min_weight, _DUPLICATE_REACH)
    return _Fit(topics, size, len(hotspots), hotspots.sum() / size, duplicates)


def _pair_variances(vectors: Array) -> Array:
    """Half the squared distance of each pair. Its mean over a cluster is the radius squared."""
    positions, rows = np.unique(vectors, axis=0, return_inverse=True)  # Copies get exactly 0.
    centered = positions - np.median(positions, axis=0).astype(np.float64)
    table = centered @ centered.T
    halves = table.diagonal() / 2
    table -= halves
    table -= halves[:, None]
    return np.abs(table, out=table)[np.ix_(rows.ravel(), rows.ravel())]


def _scores(tree: Array, variances: Array, unrelated: float) -> Array:
    """The score after each number of merges, from none to all but the last."""
    size = len(variances)
    heights = tree[:, 2]
    count = min(_NEIGHBOURS + 1, size)
    starts = np.arange(size).repeat(count)
    ends = np.concatenate([np.argpartition(row, count - 1)[:count].copy() for row in variances])
    is_edge = starts != ends
    starts = starts[is_edge]
    ends = ends[is_edge]
    # Noise has nearest neighbours too. An edge as long as the usual distance counts for nothing.
    weights = np.maximum(1 - variances[starts, ends] / unrelated, 0) ** 2
    if not weights.any():
        return np.eye(1, size - 1)[0]

    low = np.minimum(starts, ends)
    high = np.maximum(starts, ends)
    joined_at = scipy.cluster.hierarchy.cophenet(tree)[
        size * low - low * (low + 1) // 2 + high - low - 1
    ]
    edges = np.bincount(np.searchsorted(heights, joined_at, "right"), weights, size)
    pairs = np.append(np.ones(size), tree[:, 3])[tree[:, :2].astype(np.int64)].prod(axis=1)
    inside = np.cumsum(edges)[:-1] / edges.sum()
    # The share of all points that is in a point's cluster, averaged over the points.
    cluster_share = np.cumsum(np.append(size, 2 * pairs))[:-1] / size**2
    # One cluster of nearly all points keeps every edge inside. The last factor scores it near 0.
    return inside * _GAIN_OF_HALVING ** -np.log2(cluster_share) * (1 - cluster_share**2)


# Few dimensions: trying many settings.
#
# A trial's score is its modularity on the graph of nearest neighbours: the share of edges inside
# clusters, less the share expected by chance. That is 0 both for a single cluster and for all
# noise. Modularity alone would cut long shapes into pieces, so edges between clusters cost extra.
# The score is then scaled by its agreement with the previous trial, which saw the points in another
# order.


class _SearchPlan(NamedTuple):
    """Which settings are tried, and on how many nearest neighbours they are scored."""

    neighbours: int
    radii: int
    margin: int  # How many radii on each side of one count towards its score.
    weights: tuple[int, ...]  # In sampled points, least first.
    reaches: tuple[float, ...]  # The first wins a tie.


_LOW_DIMENSIONS = _SearchPlan(10, 40, 2, (8, 10, 13, 16, 20, 28, 40), (Density.reach,))
# Here trials cost more, and a group is often one micro-cluster, under three radii from the next.
_HIGH_DIMENSIONS = _SearchPlan(5, 16, 0, (6, 10, 20), (Density.reach, SHORT_REACH))


def _search_grid(metric: Metric, points: Array, rng: np.random.Generator) -> _Fit | None:
    """The best settings for some of the points, or None if they have under two positions."""
    size = min(len(points), _MAX_POINTS)
    plan = _LOW_DIMENSIONS if metric.width <= AXES else _HIGH_DIMENSIONS
    trials = _Trials(metric, points[rng.choice(len(points), size, replace=False)], plan, rng)
    if not len(trials.spacings):
        return None
    near, far = np.quantile(trials.spacings, [0.1, 0.9])
    # The graph is on fewer points than the trials, whose neighbours are nearer.
    least = near / 2.2 * (min(size, _NODES) / size) ** (1 / metric.dimensions)
    return trials.best(np.geomspace(least, far, plan.radii))


class _Trials:
    """Runs DenStream on one sample with many settings, and scores each run."""

    def __init__(
        self, metric: Metric, points: Array, plan: _SearchPlan, rng: np.random.Generator
    ) -> None:
        self._plan = plan
        self._rng = rng
        self._last_labels: dict[tuple[float, int], Array] = {}
        self._table = PointTable(metric, seed=0)
        rows = metric.checked(points)
        ids = Ragged.of_texts([str(row) for row in range(len(points))])
        self._slots = self._table.insert(ids, rows).copy()
        nodes = metric.vectors(rows.values[:_NODES])
        self._neighbours, chords = _nearest_neighbours(nodes, plan.neighbours)
        self.spacings = metric.distance(chords)

    def best(self, radii: Array) -> _Fit:
        """The least radius that is nearly the best, since larger ones take in more noise."""
        scores, outcomes = zip(*(self._try(_rounded(radius)) for radius in radii), strict=True)
        # The best score is often just before clusters merge, so nearby radii count too.
        margin = self._plan.margin
        padded = np.pad(np.array(scores), [(margin, margin), (0, 0)], mode="edge")
        around = sliding_window_view(padded, 2 * margin + 1, axis=0)
        safe = around.mean(axis=-1) - around.std(axis=-1)
        radius = np.argmax(safe.max(axis=1) >= safe.max() - _NEARLY_AS_GOOD * abs(safe.max()))
        return outcomes[radius][safe[radius].argmax()]

    def _try(self, radius: float) -> tuple[list[float], list[_Fit]]:
        """Stream the points in a new order, and score each weight and reach on the result."""
        metric = self._table.metric
        plan = self._plan
        shard = DenStreamShard(self._table, Density(radius, None, plan.weights[0]), shards=1)
        shard.apply(self._rng.permutation(self._slots))
        summary = shard.summarize()
        weights = summary.weights
        parts = shard.parts(self._slots[:_NODES])
        micro = MicroClusters(summary.centers, summary.variances, weights)
        scores = []
        outcomes = []
        for reach, weight in product(plan.reaches, plan.weights):
            density = Density(radius, None, weight, reach=reach)
            count, clusters, _ = cluster(micro, metric, density, shard.work)
            shares = np.bincount(clusters + 1, weights)[1:] / len(self._slots)
            labels = np.append(clusters, NONE)[parts]
            agreement = _adjusted_rand(labels, self._last_labels.get((reach, weight), labels))
            self._last_labels[reach, weight] = labels
            scores.append(self._modularity(labels, shares) * max(agreement, 0))
            outcomes.append(_Fit(density, len(self._slots), count, shares.sum()))
        return scores, outcomes

    def _modularity(self, labels: Array, shares: Array) -> float:
        clustered = np.flatnonzero(labels != NONE)
        ends = labels.take(self._neighbours.take(clustered, axis=0))
        inside = np.count_nonzero(ends == labels[clustered, None])
        edges = inside - _COST_OF_A_CUT * (np.count_nonzero(ends != NONE) - inside)
        return edges / self._neighbours.size - shares @ shares - _COST_OF_A_CLUSTER * len(shares)


def _adjusted_rand(ours: Array, theirs: Array) -> float:
    """How far two labellings agree on which points belong together: 1 wholly, 0 as by chance."""
    in_ours, in_theirs, in_both = (
        float(np.square(np.unique(labels, return_counts=True)[1]).sum())
        for labels in (ours, theirs, ours * (theirs.max() + 2) + theirs)
    )
    chance = in_ours * in_theirs / len(ours) ** 2
    most = (in_ours + in_theirs) / 2
    return (in_both - chance) / (most - chance) if most > chance else 1.0


def _nearest_neighbours(vectors: Array, most: int) -> tuple[Array, Array]:
    """Each row's nearest other rows, and the distance to the farthest of them unless it is 0."""
    if len(vectors) < 2:
        return np.zeros((0, 0), np.int64), np.zeros(0)
    count = min(most, len(vectors) - 1)
    centered = vectors - np.median(vectors, axis=0).astype(np.float64)
    # The squared distance, less a term that is the same all along a row.
    scores = np.einsum("ij,ij->i", centered, centered) - 2 * centered @ centered.T
    np.fill_diagonal(scores, np.inf)
    neighbours = np.argpartition(scores, count - 1, axis=1)[:, :count]
    chords = np.linalg.norm(centered - centered[neighbours[:, -1]], axis=1)
    if not chords.any():  # Every position is repeated, as when they are the centres of cities.
        positions = np.unique(vectors, axis=0)
        if len(positions) < len(vectors):
            chords = _nearest_neighbours(positions, 1)[1] / 8  # Well short of a link.
    return neighbours, chords[chords > 0]
