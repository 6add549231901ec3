"""From the summaries of all shards to hotspots with stable labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from algorithms.arrays import Array, Ragged
from algorithms.denstream.density import JOIN_RADII, SLACK, Density
from algorithms.denstream.fusion import fuse
from algorithms.denstream.grid import NONE, Grid
from algorithms.denstream.offline import as_published, cluster
from algorithms.denstream.summary import DenStreamSummary, MicroClusters
from algorithms.labels import NO_LABEL, inherit_labels
from algorithms.metric import Metric
from algorithms.model import Work


def _no_integers() -> Array:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class DenStreamLabels:
    """The labels of the last answer. This is a stored format.

    Cluster i had `labels[i]` and the next `sizes[i]` of the `parts`. A part is a shard's
    micro-cluster, named by `serial * shards + shard`.
    """

    next_label: int = 0
    labels: Array = field(default_factory=_no_integers)
    sizes: Array = field(default_factory=_no_integers)
    parts: Array = field(default_factory=_no_integers)


@dataclass(frozen=True)
class Hotspot:
    """A cluster, in the user's coordinates and units. Its micro-clusters come heaviest first."""

    label: int
    center: Array
    weight: float
    micro_centers: Array
    micro_radii: Array
    micro_weights: Array


@dataclass(frozen=True)
class DenStreamAnswer:
    clusters: list[Hotspot]  # Heaviest first.
    label_of_part: list[Array]  # For each shard; -1 is noise.
    core_centers: Array  # Means, in vector space.
    core_labels: Array
    memory: DenStreamLabels
    omitted: int  # How many light micro-clusters found no room in the summaries or the merge.


def merge_denstream(
    summaries: Sequence[DenStreamSummary],
    metric: Metric,
    density: Density,
    memory: DenStreamLabels,
    work: Work,
) -> DenStreamAnswer:
    """Cluster the summaries, one for each shard in order, as of the newest of their clocks."""
    shards = len(summaries)
    parts = _at_one_clock(summaries, density)
    micro, micro_of_part = parts, np.arange(len(parts.weights))
    if shards > 1:
        micro, micro_of_part = fuse(parts, metric, density, work)
    count, cluster_of_micro, cores = cluster(micro, metric, density, work)
    cluster_of_part = np.append(cluster_of_micro, NONE)[micro_of_part]

    names = np.concatenate([s.serials * shards + shard for shard, s in enumerate(summaries)])
    labels, next_label = inherit_labels(
        cluster_of_part, _recall(memory, names), parts.weights, count, memory.next_label
    )
    grouped = _group(cluster_of_part, count)
    label_of_part = np.append(labels, NO_LABEL)[cluster_of_part]
    return DenStreamAnswer(
        _hotspots(micro, cluster_of_micro, labels, metric),
        np.split(label_of_part, np.cumsum([len(s.serials) for s in summaries[:-1]], dtype=int)),
        micro.centers.take(cores, axis=0),
        labels[cluster_of_micro[cores]],
        DenStreamLabels(next_label, labels, grouped.lengths, names[grouped.values]),
        sum(summary.omitted for summary in summaries) + int((micro_of_part == NONE).sum()),
    )


def predict_denstream(
    clusters: Sequence[Hotspot], metric: Metric, radius: float, points: Array
) -> Array:
    """For each valid point, the label of its nearest micro-cluster within two radii, or -1."""
    if not clusters:
        return np.full(len(points), NO_LABEL)
    centers = np.concatenate([hotspot.micro_centers for hotspot in clusters])
    labels = np.repeat([c.label for c in clusters], [len(c.micro_centers) for c in clusters])
    distance = metric.chord(JOIN_RADII * radius)
    return _nearest_labels(metric.vectors(centers), labels, metric.vectors(points), distance)


def label_outliers(
    answer: DenStreamAnswer, metric: Metric, density: Density, means: Array
) -> Array:
    """For micro-clusters that are in no hotspot, the label that their points get, or -1.

    A full micro-cluster refuses points at its rim, so outliers arise in the midst of a hotspot too.
    """
    distance = metric.chord(min(JOIN_RADII, density.reach) * density.radius)
    cores, outliers = (as_published(each, metric) for each in (answer.core_centers, means))
    return _nearest_labels(cores, answer.core_labels, outliers, distance)


def _nearest_labels(centers: Array, labels: Array, vectors: Array, distance: float) -> Array:
    rows = Grid.of(centers, distance * (1 + SLACK)).nearest_rows(vectors)
    return np.append(labels, NO_LABEL)[rows]


def _group(clusters: Array, count: int) -> Ragged:
    """For each cluster, the indices at which it occurs, in order."""
    members = np.flatnonzero(clusters != NONE)
    keys = clusters[members].astype(np.min_scalar_type(count))  # Short keys sort in linear time.
    sizes = np.bincount(clusters[members], minlength=count)
    return Ragged.of_lengths(members[np.argsort(keys, kind="stable")], sizes)


def _at_one_clock(summaries: Sequence[DenStreamSummary], density: Density) -> MicroClusters:
    newest_us = max((s.clock_us for s in summaries if s.clock_us is not None), default=0)

    def fading(summary: DenStreamSummary) -> float:
        if summary.clock_us is None or not density.half_life_us:
            return 1.0
        # The floor keeps weights above 0, however far behind a shard is.
        return 2.0 ** max((summary.clock_us - newest_us) / density.half_life_us, -500)

    return MicroClusters(
        np.concatenate([summary.centers for summary in summaries]),
        np.concatenate([summary.variances for summary in summaries]),
        np.concatenate([summary.weights * fading(summary) for summary in summaries]),
    )


def _recall(memory: DenStreamLabels, names: Array) -> Array:
    """The label that each part had, or NO_LABEL."""
    if not len(memory.parts):
        return np.full(len(names), NO_LABEL)
    order = np.argsort(memory.parts)
    at = order.take(np.searchsorted(memory.parts[order], names), mode="clip")
    return np.where(memory.parts[at] == names, np.repeat(memory.labels, memory.sizes)[at], NO_LABEL)


def _hotspots(
    micro: MicroClusters, clusters: Array, labels: Array, metric: Metric
) -> list[Hotspot]:
    heaviest_first = np.argsort(-micro.weights, kind="stable")
    members, offsets = _group(clusters[heaviest_first], len(labels))
    means, variances, weights = micro.take(heaviest_first[members])
    totals = np.add.reduceat(weights, offsets[:-1])
    sums = np.add.reduceat(means * weights[:, None], offsets[:-1])
    centers = metric.coordinates(sums / totals[:, None])
    micro_centers, radii = metric.coordinates(means), metric.distance(np.sqrt(variances))
    runs = (slice(*bounds) for bounds in pairwise(offsets.tolist()))
    return [
        Hotspot(label, center, total, micro_centers[run], radii[run], weights[run])
        for label, center, total, run in zip(
            labels.tolist(), centers, totals.tolist(), runs, strict=True
        )
    ]
