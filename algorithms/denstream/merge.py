"""DenStream's merge: from the summaries of all shards to hotspots with stable labels.

`offline.py` finds the clusters. This file suppresses those with too few subjects, passes labels on
from the last answer, describes the hotspots, and finds the label of a member or a new point.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array, Ragged, rows_by_group
from algorithms.core.labels import NO_LABEL, inherit_labels
from algorithms.core.members import PartSubjects, safe_means
from algorithms.core.metric import Metric, nearest
from algorithms.denstream.density import (
    COPY_RADIUS,
    JOIN_RADII,
    SLACK,
    Density,
    DenStreamSummary,
    MicroClusters,
)
from algorithms.denstream.grid import NONE, nearest_labels
from algorithms.denstream.offline import Linked, Publishable, link_summaries, mapped, normalized
from algorithms.denstream.peaks import Peaks, find_peaks
from algorithms.denstream.topics import lies_towards
from algorithms.model import Work

MAX_POSITION_BYTES = 100_000  # Of the positions in a DenStreamLabels.
_SINGLE_EPSILON = float(np.finfo(np.float32).eps)
# With average linkage, members lie about one radius from the centre, so two would take in anything.
_LINKAGE_RADII = 4 / 3
_TOPIC_RADII = 1.4


def _no_integers() -> Array:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class DenStreamLabels:
    """The labels of the last answer. This is a stored format.

    Hotspot i had `labels[i]`, the next `sizes[i]` of the `parts`, and the next `position_counts[i]`
    of the `positions`. A part is a shard's micro-cluster, with the key `serial * shards + shard`.
    Positions are a sample of the micro-clusters' means, for when a rebuild has changed the keys.
    """

    next_label: int = 0
    labels: Array = field(default_factory=_no_integers)
    sizes: Array = field(default_factory=_no_integers)
    parts: Array = field(default_factory=_no_integers)
    positions: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    position_counts: Array = field(default_factory=_no_integers)
    position_weights: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    match_distance: float = 0.0  # How far off a position may find its match, in vector space.

    def of_parts(self, keys: Array) -> Array:
        """The label that each part had, or NO_LABEL."""
        if not len(self.parts):
            return np.full(len(keys), NO_LABEL)
        order = np.argsort(self.parts)
        at = order.take(np.searchsorted(self.parts[order], keys), mode="clip")
        return np.where(self.parts[at] == keys, np.repeat(self.labels, self.sizes)[at], NO_LABEL)


class Peak(NamedTuple):
    """One of the hottest places in a hotspot, with the weight around it."""

    center: Array
    weight: float


@dataclass(frozen=True)
class Hotspot:
    """A cluster, in the user's coordinates and units.

    Its micro-clusters and its peaks come heaviest first. A hotspot of embeddings has no peaks.
    """

    label: int
    center: Array
    weight: float
    micro_centers: Array
    micro_radii: Array
    micro_weights: Array
    size: int  # Its live points, however far they have faded.
    peak_centers: Array
    peak_weights: Array
    # The model's settings, from which `outline` finds the hotspot's area.
    metric: str = field(repr=False)
    epsilon: float = field(repr=False)

    @property
    def peaks(self) -> list[Peak]:
        return list(map(Peak, self.peak_centers, self.peak_weights.tolist()))


@dataclass(frozen=True)
class DenStreamAnswer:
    """The hotspots of one merge, and what it takes to label points and the next merge."""

    clusters: list[Hotspot]  # Heaviest first.
    label_of_part: list[Array]  # For each shard; -1 is noise.
    core_centers: Array  # Means, in vector space.
    core_labels: Array
    memory: DenStreamLabels
    radius: float  # As it was set, or as the topics have it.
    omitted: int  # How many light micro-clusters found no room in the summaries or the merge.


def merge_denstream(
    summaries: Sequence[DenStreamSummary],
    metric: Metric,
    density: Density,
    memory: DenStreamLabels,
    work: Work,
) -> DenStreamAnswer:
    """Cluster the summaries, one for each shard in order, as of the newest of their clocks.

    `memory` decides the labels. Topics also lean towards the borders that it has.
    """
    linked = link_summaries(summaries, metric, density, work, memory.of_parts)
    return Labelling(linked, metric, density, memory).answer()


def suppress(linked: Linked, subjects: PartSubjects, min_subjects: int) -> Linked:
    """Turn the clusters that have too few subjects into noise.

    A hotspot's centre and weight, less those of its listed micro-clusters, give the mean of the
    others. So those are pooled, and the pool counts only if it has enough subjects itself.
    """
    parts = linked.parts
    cluster_of_part = linked.cluster_of_part
    micro_count = len(linked.micro.weights)
    micro_of_part = np.where(cluster_of_part == NONE, NONE, linked.micro_of_part)
    listed = safe_means(parts, subjects, micro_of_part, micro_count, min_subjects)
    pool_of_part = np.where(mapped(micro_of_part, listed.is_safe) == 0, cluster_of_part, NONE)
    pools = safe_means(parts, subjects, pool_of_part, linked.cluster_count, min_subjects)

    is_safe, *columns = map(np.concatenate, zip(listed, pools, strict=True))
    rows = np.flatnonzero(is_safe)
    micro = MicroClusters(*columns).take(rows)
    clusters = np.concatenate([linked.cluster_of_micro, np.arange(linked.cluster_count)])[rows]
    weights = np.bincount(clusters, micro.weights, linked.cluster_count)
    kept = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    numbers = np.full(linked.cluster_count, NONE)
    numbers[kept] = np.arange(len(kept))
    of_micro = mapped(linked.cluster_of_micro, numbers)
    return linked._replace(
        cluster_of_part=mapped(cluster_of_part, numbers),
        cluster_count=len(kept),
        cluster_of_micro=of_micro,
        cores=linked.cores[of_micro[linked.cores] != NONE],
        publishable=Publishable(micro, numbers[clusters], is_listed=rows < micro_count),
    )


# Passing labels on from one answer to the next.


class Overlaps(NamedTuple):
    """How the weight of the old hotspots is spread over the new clusters.

    Piece i is in `clusters[i]` now, and was under `old_labels[i]`. Either may be -1. The first
    pieces are the parts, in order.
    """

    clusters: Array
    old_labels: Array
    weights: Array


class Labelling:
    """The hotspots of one merge, each with the label of the old hotspot that it overlaps most.

    `memory` has the old ones. They are matched by the keys of their parts, or `by_position` if the
    shards have built their micro-clusters anew.

    A label is *held* if its hotspot is gone but its end has not been reported. The worker reads
    `hotspots` and `overlaps` to decide which to hold next, and only then asks for the `answer`.
    """

    def __init__(
        self,
        linked: Linked,
        metric: Metric,
        density: Density,
        memory: DenStreamLabels,
        by_position: bool = False,
        held: Sequence[int] = (),
    ) -> None:
        self._linked = linked
        if density.radius is None:  # Points then get their labels by the topics' median radius.
            variances = linked.publishable.micro.variances
            radius = metric.distance(np.median(variances) ** 0.5) if len(variances) else 0
            density = Density(max(float(f"{radius:.3g}"), COPY_RADIUS), None)
        self._radius = density.join_radius
        self.distance = _match_distance(metric, density)
        if by_position:
            distance = max(self.distance, memory.match_distance) * (1 + SLACK)
            self.overlaps = _overlaps_by_position(linked, memory, distance)
        else:
            old_labels = memory.of_parts(linked.part_keys)
            self.overlaps = Overlaps(linked.cluster_of_part, old_labels, linked.parts.weights)
        clusters, old_labels, weights = self.overlaps
        if held:
            # A hotspot that absorbed a held one of about its own weight must keep its own label.
            weights = np.where(_places_in(held, old_labels) != NONE, weights / 2, weights)
        self._labels, self._next_label = inherit_labels(
            clusters, old_labels, weights, linked.cluster_count, memory.next_label
        )
        self.hotspots: list[Hotspot] = []
        if linked.cluster_count:
            sizes = _sizes(linked, metric, self.distance)
            self.hotspots = _hotspots(linked, self._labels, sizes, metric, self._radius)

    def answer(self, held: Sequence[int] = ()) -> DenStreamAnswer:
        """The answer. In its memory, each label in `held` stays with the parts that had it."""
        linked = self._linked
        label_of_micro = mapped(linked.cluster_of_micro, self._labels)
        label_of_part = mapped(linked.micro_of_part, label_of_micro)
        bounds = pairwise(accumulate(linked.shard_sizes, initial=0))
        return DenStreamAnswer(
            clusters=self.hotspots,
            label_of_part=[label_of_part[start:end] for start, end in bounds],
            core_centers=linked.micro.centers.take(linked.cores, axis=0),
            core_labels=label_of_micro[linked.cores],
            memory=self._memory(held),
            radius=self._radius,
            omitted=linked.omitted,
        )

    def _memory(self, held: Sequence[int]) -> DenStreamLabels:
        linked = self._linked
        labels = self._labels
        of_part = linked.cluster_of_part
        of_micro = linked.cluster_of_micro
        if not len(labels) and not held:
            return DenStreamLabels(self._next_label, match_distance=self.distance)
        if held:
            # Each held label is stored as one more cluster, after the real ones.
            places = _places_in(held, self.overlaps.old_labels[: len(of_part)])
            parts = ((places != NONE) & (linked.micro_of_part != NONE)).nonzero()[0]
            of_part = of_part.copy()
            of_part[parts] = len(labels) + places[parts]
            labels = np.concatenate([labels, sorted(held)])
            of_micro = of_micro.copy()
            of_micro[linked.micro_of_part[parts]] = of_part[parts]
        grouped = rows_by_group(of_part, len(labels))
        keys = linked.part_keys[grouped.values]
        heaviest_first = (-linked.micro.weights).argsort(kind="stable")
        rows, offsets = rows_by_group(of_micro, len(labels), heaviest_first)
        sample = _sample_positions(linked.micro.take(rows), offsets, self.distance)
        return DenStreamLabels(
            self._next_label, labels, grouped.lengths, keys, *sample, self.distance
        )


def _places_in(held: Sequence[int], labels: Array) -> Array:
    """Each label's index among the sorted `held`, or NONE."""
    ordered = np.array(sorted(held))
    places = ordered.searchsorted(labels)
    return np.where(ordered.take(places, mode="clip") == labels, places, NONE)


def _overlaps_by_position(linked: Linked, memory: DenStreamLabels, distance: float) -> Overlaps:
    """Each micro-cluster was under the label of the nearest remembered position."""
    micro = linked.micro
    clusters = linked.cluster_of_part
    weights = linked.parts.weights
    if not len(memory.positions):
        return Overlaps(clusters, np.full(len(clusters), NO_LABEL), weights)
    positions = memory.positions.astype(micro.centers.dtype)
    labels = memory.labels.repeat(memory.position_counts)
    old_labels = nearest_labels(positions, labels, micro.centers, distance)
    overlaps = Overlaps(clusters, mapped(linked.micro_of_part, old_labels), weights)
    if not (unmatched := set(memory.labels.tolist()).difference(old_labels.tolist())):
        return overlaps
    # A micro-cluster of a larger radius can cover several hotspots, and is nearest to only one.
    rows = np.flatnonzero(np.isin(labels, list(unmatched)))
    found = nearest_labels(micro.centers, linked.cluster_of_micro, positions[rows], distance)
    more = found, labels[rows], memory.position_weights[rows] * weights.sum() * (found != NONE)
    return Overlaps(*map(np.concatenate, zip(overlaps, more, strict=True)))


def _sample_positions(
    micro: MicroClusters, offsets: Array, distance: float
) -> tuple[Array, Array, Array]:
    """Positions, how many each hotspot has, and the share of all weight that each stands for.

    Hotspot i has the micro-clusters from `offsets[i]` on, heaviest first. Its first is always kept.
    If not all others fit, they are taken at even steps of weight.
    """
    means, _, weights = micro
    is_single_enough = np.abs(means).max(initial=0) * _SINGLE_EPSILON < distance / 100
    dtype = np.dtype(np.float32) if is_single_enough else means.dtype
    most = MAX_POSITION_BYTES // (means.shape[1] * dtype.itemsize + 4)
    shares = weights / weights.sum()
    if len(weights) > most:
        steps = np.floor(np.cumsum(shares) * max(most - len(offsets) + 1, 0))
        kept = np.union1d(np.flatnonzero(np.diff(steps, prepend=0)), offsets[offsets < len(means)])
        means = means[kept]
        shares = np.add.reduceat(shares, kept)
        offsets = np.searchsorted(kept, offsets)
    return means.astype(dtype), offsets[1:] - offsets[:-1], shares.astype(np.float32)


def _hotspots(
    linked: Linked, labels: Array, sizes: Array, metric: Metric, radius: float
) -> list[Hotspot]:
    """Describe each cluster in the user's coordinates and units."""
    micro, clusters, is_listed = linked.publishable
    rows, offsets = rows_by_group(clusters, len(labels), (-micro.weights).argsort(kind="stable"))
    means, variances, weights = micro.take(rows)
    totals = np.add.reduceat(weights, offsets[:-1])
    sums = np.add.reduceat(means * weights[:, None], offsets[:-1])
    if is_listed is not None:
        listed = np.flatnonzero(is_listed[rows])
        means, variances, weights = micro.take(rows[listed])
        offsets = listed.searchsorted(offsets)
    radii = metric.distance(np.sqrt(variances))
    # Peaks are made of the listed micro-clusters alone, so they reveal nothing that those do not.
    peaks = Peaks(means[:0], weights[:0], 0 * offsets)
    if not metric.is_embedding:  # Embeddings lie about equally far apart.
        peaks = find_peaks(means, weights, offsets, float(metric.chord(radius)))
    places = metric.coordinates(np.concatenate([sums / totals[:, None], means, peaks.means]))
    micro_centers = places[len(labels) :]
    peak_centers = micro_centers[len(means) :]
    runs = starmap(slice, pairwise(offsets.tolist()))
    peak_runs = starmap(slice, pairwise(peaks.offsets.tolist()))
    return [
        Hotspot(
            label,
            center,
            total,
            micro_centers[run],
            radii[run],
            weights[run],
            size,
            peak_centers[peak_run],
            peaks.weights[peak_run],
            metric.name,
            radius,
        )
        for label, center, total, size, run, peak_run in zip(
            labels.tolist(), places, totals.tolist(), sizes.tolist(), runs, peak_runs, strict=False
        )
    ]


def _sizes(linked: Linked, metric: Metric, distance: float) -> Array:
    """How many live points `label_members` puts in each cluster."""
    of_part = linked.cluster_of_part
    is_noise = of_part == NONE
    outliers = np.concatenate([linked.parts.centers[is_noise], linked.outlier_centers])
    cores = linked.micro.centers.take(linked.cores, axis=0)
    clusters = np.concatenate([of_part, np.full(len(linked.outlier_centers), NONE)])
    clusters[clusters == NONE] = _labels_of_outliers(
        outliers, cores, linked.cluster_of_micro[linked.cores], metric, distance
    )
    return np.bincount(clusters + 1, linked.sizes, linked.cluster_count + 1)[1:].astype(np.int64)


# Finding the hotspot of a member, or of a new point.


class MicroClusterMembers(NamedTuple):
    """Some points of one shard, and the micro-clusters that they are in."""

    of_point: Array  # An index into the next two, or -1.
    parts: Array  # Each micro-cluster's index in the shard's summary, or -1.
    means: Array


def label_members(
    answer: DenStreamAnswer, metric: Metric, shard: int, members: MicroClusterMembers
) -> Array:
    """The label of each point, or -1. Its shard's summary was number `shard` in the merge."""
    labels = mapped(members.parts, answer.label_of_part[shard])
    is_outlier = labels == NO_LABEL
    labels[is_outlier] = _labels_of_outliers(
        members.means[is_outlier],
        answer.core_centers,
        answer.core_labels,
        metric,
        answer.memory.match_distance,
    )
    return mapped(members.of_point, labels)


def _labels_of_outliers(
    means: Array, core_means: Array, core_labels: Array, metric: Metric, distance: float
) -> Array:
    """The label of each outlier micro-cluster's points: that of a core near it, or -1.

    A full micro-cluster refuses points at its edge, so outliers arise inside a hotspot too.
    """
    cores = normalized(core_means, metric)
    return nearest_labels(cores, core_labels, normalized(means, metric), distance * (1 + SLACK))


def predict_denstream(
    centers: Ragged,
    labels: Array,
    metric: Metric,
    radius: float,
    points: Ragged,
    topic_radii: Array | None = None,
) -> tuple[Array, Array]:
    """For each point, its nearest micro-cluster's label (-1 if too far) and distance.

    `centers` are those of the hotspots' micro-clusters, and `labels` has one label for each. If
    they are topics, `topic_radii` has their radii, and `radius` is the median.
    """
    rows, distances = nearest(metric, centers, points)
    is_near = distances <= _accepted_distance(metric, radius) * (1 + SLACK)
    if topic_radii is not None:
        is_near = distances <= _TOPIC_RADII * np.maximum(topic_radii, radius)[rows]
        is_near &= lies_towards(metric.vectors(points.values), centers.values, rows)
    return mapped(np.where(is_near, rows, NONE), np.asarray(labels, np.int64)), distances


def _accepted_distance(metric: Metric, radius: float) -> float:
    """How far from a micro-cluster's centre a point still gets its label."""
    return radius * (_LINKAGE_RADII if metric.is_embedding else JOIN_RADII)


def _match_distance(metric: Metric, density: Density) -> float:
    """How near an outlier must be to a core to share its label, in vector space."""
    distance = _accepted_distance(metric, density.join_radius)
    if not metric.is_embedding:
        distance = min(distance, density.reach * density.join_radius)
    return float(metric.chord(distance))
