"""Settings that suit a sample, found by trying them.

A trial is scored on a graph of nearest neighbours. Its modularity is the share of edges that stay
inside a cluster, less the share expected by chance: 0 both for one cluster of everything and for
all noise. Modularity alone would cut long shapes into pieces, so edges between clusters cost extra,
and a division counts only as far as the trial before it, in another order, came to the same.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from algorithms.arrays import Array, Ragged
from algorithms.denstream.density import MAX_RADIUS, MIN_RADIUS, SHORT_REACH, Density
from algorithms.denstream.grid import AXES, NONE
from algorithms.denstream.offline import cluster
from algorithms.denstream.shard import DenStreamShard
from algorithms.denstream.summary import MicroClusters
from algorithms.metric import Metric
from algorithms.table import PointTable

_MIN_POINTS, _MAX_POINTS = 800, 12_000
_MAX_VALUES = 2**19  # Fewer points are tried in high dimensions.
_NODES = 1500
_COST_OF_A_CUT = 4
_COST_OF_A_CLUSTER = 0.001  # A cluster must earn its place in a list that people read.
_NEARLY_AS_GOOD = 0.04
_ALL_DISTANCES_ALIKE = 32  # In dimensions.


class _Plan(NamedTuple):
    neighbours: int
    radii: int
    margin: int  # How many radii on each side of one count towards its score.
    weights: tuple[int, ...]  # In sampled points, least first.
    reaches: tuple[float, ...]  # The first wins a tie.


_LOW_DIMENSIONS = _Plan(10, 40, 2, (8, 10, 13, 16, 20, 28, 40), (Density.reach,))
# Here trials cost more, and a topic is often one micro-cluster, under three radii from the next.
_HIGH_DIMENSIONS = _Plan(5, 16, 0, (6, 10, 20), (Density.reach, SHORT_REACH))


@dataclass(frozen=True)
class SuggestedDensity:
    radius: float
    min_weight: float
    radius_reason: str
    weight_reason: str
    reach: float = Density.reach
    reach_reason: str = "the default"


def suggest_density(metric: Metric, points: Array, total: int, seed: int) -> SuggestedDensity:
    """Settings for a stream of `total` live points that do not fade, from a sample of them."""
    rng = np.random.default_rng(seed)
    size = min(len(points), int(np.clip(_MAX_VALUES // metric.width, _MIN_POINTS, _MAX_POINTS)))
    plan = _LOW_DIMENSIONS if metric.width <= AXES else _HIGH_DIMENSIONS
    trials = _Trials(metric, points[rng.choice(len(points), size, replace=False)], plan, rng)
    if not len(trials.spacings):
        radius = 100.0 if metric.is_geo else 0.1 if metric.is_spherical else 1.0
        reason = "a placeholder, as the sample has fewer than two positions"
        return SuggestedDensity(radius, Density.min_weight, reason, "the default")

    near, far = np.quantile(trials.spacings, [0.1, 0.9])
    # The graph is on fewer points than the trials, whose neighbours are nearer.
    least = near / 2.2 * (min(size, _NODES) / size) ** (1 / metric.dimensions)
    density, clusters, clustered = trials.best(np.geomspace(least, far, plan.radii))
    suggested = SuggestedDensity(
        density.radius,
        _rounded(density.min_weight * max(total / size, 1)),
        f"divides {size:,} sampled points best: {clustered:.0%} of them are in hotspots,"
        f" which number about {clusters}",
        f"{density.min_weight} of those points, scaled to {max(total, size):,} that do not fade",
    )
    if density.reach == Density.reach:
        return suggested
    return replace(suggested, reach=density.reach, reach_reason="the default links distinct groups")


class _Outcome(NamedTuple):
    density: Density
    clusters: int
    clustered: float  # The share of the points that are not noise.


class _Trials:
    def __init__(
        self, metric: Metric, points: Array, plan: _Plan, rng: np.random.Generator
    ) -> None:
        self._plan, self._rng = plan, rng
        self._last_labels: dict[tuple[float, int], Array] = {}
        self._table = PointTable(metric, seed=0)
        rows = metric.checked(points)
        ids = Ragged.of_texts([str(row) for row in range(len(points))])
        self._slots = self._table.insert(ids, rows).copy()
        nodes = metric.vectors(rows.values[:_NODES])
        self._neighbours, chords = _nearest_neighbours(nodes, plan.neighbours)
        self.spacings = metric.distance(chords)

    def best(self, radii: Array) -> _Outcome:
        """The least radius that is nearly the best, since larger ones take in more noise."""
        scores, outcomes = zip(*(self._try(_rounded(radius)) for radius in radii), strict=True)
        # The top score lies at the brink where clusters run together, so those around it count too.
        margin = self._plan.margin
        padded = np.pad(np.array(scores), [(margin, margin), (0, 0)], mode="edge")
        around = sliding_window_view(padded, 2 * margin + 1, axis=0)
        safe = around.mean(axis=-1) - around.std(axis=-1)
        radius = np.argmax(safe.max(axis=1) >= safe.max() - _NEARLY_AS_GOOD * abs(safe.max()))
        return outcomes[radius][safe[radius].argmax()]

    def _try(self, radius: float) -> tuple[list[float], list[_Outcome]]:
        """Stream the points in a new order, and score each weight and reach on the result."""
        metric, plan = self._table.metric, self._plan
        shard = DenStreamShard(self._table, Density(radius, None, plan.weights[0]), shards=1)
        shard.apply(self._rng.permutation(self._slots))
        summary = shard.summarize()
        weights, parts = summary.weights, shard.parts(self._slots[:_NODES])
        if metric.width >= _ALL_DISTANCES_ALIKE:
            # A micro-cluster that fits only for being small will not grow with the whole stream.
            fits = summary.variances * weights <= metric.chord(radius) ** 2 * (weights - 1)
            weights = weights * fits
        micro = MicroClusters(summary.centers, summary.variances, weights)
        scores, outcomes = [], []
        for reach, weight in product(plan.reaches, plan.weights):
            density = Density(radius, None, weight, reach=reach)
            count, clusters, _ = cluster(micro, metric, density, shard.work)
            shares = np.bincount(clusters + 1, weights)[1:] / len(self._slots)
            labels = np.append(clusters, NONE)[parts]
            agreement = _adjusted_rand(labels, self._last_labels.get((reach, weight), labels))
            self._last_labels[reach, weight] = labels
            scores.append(self._modularity(labels, shares) * max(agreement, 0))
            outcomes.append(_Outcome(density, count, shares.sum()))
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
    """Each row's nearest other rows, and the distances above 0 at which such circles end."""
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


def _rounded(value: float) -> float:
    return min(max(float(f"{value:.2g}"), MIN_RADIUS), MAX_RADIUS)
