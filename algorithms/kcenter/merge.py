"""k-center's merge: from the summaries of all shards to k centres and a lower bound.

Each part of a summary is a ball. Farthest-first over the balls' centres gives k centres and k + 1
witnesses, and a local search then looks for centres that cover the balls with a smaller radius.
The lower bound comes from the witnesses that lie furthest apart: the merge's own, or a shard's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.compiled import LANES
from algorithms.core.labels import NO_LABEL
from algorithms.core.metric import Metric, nearest
from algorithms.core.table import PointTable, Store, store_for
from algorithms.kcenter.search import (
    Outliers,
    choose_outliers,
    improved,
    is_affordable,
    outlier_budget,
    parse_outliers,
)
from algorithms.kcenter.space import DistanceCache, FarthestFirst, PointSet, space_of
from algorithms.kcenter.sticky import kept_centers
from algorithms.model import Work

# Across shards, parts can be as large as clusters. Their points then end up far nearer to a centre
# than distance plus radius says, and a search on that sum spends centres where none is needed.
_COARSE_RADIUS_WEIGHT = 0.25

_Record = TypeVar("_Record", "KCenterSummary", "KCenterAnswer")


@dataclass(frozen=True)
class KCenterSummary:
    """A shard's parts, each a ball around a live point, in the order of those points' ranks.

    Lengths are straight lines between vectors.
    """

    ids: Ragged
    points: list[Array]  # As the store dumps them.
    sizes: Array
    radii: Array
    witness_ids: list[str]  # k + 1 points, or none if the shard has fewer positions.
    witness_gap: float  # No two of them are nearer.
    # If the merge is to choose outliers, there are more witnesses, and this is the part of each.
    witness_parts: list[int] = field(default_factory=list)
    outliers: int = 0  # Points that are in no part.

    @classmethod
    def of(cls, table: PointTable, slots: Array, sizes: Array, radii: Array) -> "KCenterSummary":
        """The balls around `slots`, as yet without witnesses."""
        return cls(table.ids(slots), table.store.dump(slots), sizes, radii, [], 0.0)


@dataclass(frozen=True)
class KCenterAnswer:
    """Clusters in the order of their centres' ids. Lengths are in the metric's units.

    All points but `outliers` are in a cluster, and within `radius` of its centre. No k centres can
    cover those with less than `lower_bound`, because two of the k + 1 witnesses would share one.
    """

    center_ids: list[str]
    centers: Array | list[Array]
    sizes: Array
    radii: Array
    radius: float
    lower_bound: float
    ratio: float
    witness_ids: list[str]
    cluster_of_part: list[Array]  # For each shard. A part of outliers has -1.
    outliers: int = 0


def replaced(record: _Record, **fields: Any) -> _Record:
    """A copy with some fields changed. `dataclasses.replace` is too slow for every update."""
    copy = object.__new__(type(record))
    object.__setattr__(copy, "__dict__", record.__dict__ | fields)
    return copy


class Parts:
    """The balls that k centres must cover. There is at least one.

    Farthest-first picks k centres among them, and one more pick gives the witnesses.
    """

    def __init__(self, items: PointSet, radii: Array, k: int) -> None:
        self.items = items
        self.radii = radii
        self.farthest_first = FarthestFirst.of(items, np.zeros(1, np.int64), k)
        self.witness_gap = math.sqrt(self.farthest_first.squares.max())

    def witness_slots(self) -> Array:
        chosen, _, _, squares = self.farthest_first
        return self.items.slots[[*chosen.tolist(), squares.argmax()] if self.witness_gap else []]

    def search(self, good_enough: float = 0.0, radius_weight: float = 1.0) -> tuple[Array, float]:
        radii = radius_weight * self.radii
        return improved(self.items, radii, self.farthest_first.chosen, good_enough)


def merge_kcenter(
    summaries: Sequence[KCenterSummary],
    metric: Metric,
    k: int,
    epsilon: float,
    work: Work,
    outliers: Outliers = 0,
    cache: DistanceCache | None = None,
    sticky: float = 0.0,
    last_ids: Sequence[str] = (),
) -> KCenterAnswer:
    """The answer for the points of all shards. A `cache` saves time, and changes nothing in it.

    It keeps as many of the centres `last_ids` as it can with a radius that is at most the share
    `sticky` above a fresh answer's.
    """
    starts = list(accumulate((summary.ids.size for summary in summaries), initial=0))
    if not starts[-1]:
        if cache:
            cache.clear()
        return _empty_answer(metric, len(summaries))
    sizes = np.concatenate([summary.sizes for summary in summaries])
    part_radii = np.concatenate([summary.radii for summary in summaries])
    ids = summaries[0].ids if len(summaries) == 1 else Ragged.joined([at.ids for at in summaries])
    store = _loaded(summaries, starts, metric)
    items = PointSet.at(space_of(store), np.arange(ids.size), cache)
    witnesses = [(summary.witness_gap, summary.witness_ids) for summary in summaries]
    if len(summaries) > 1 and parse_outliers(outliers):  # A lone shard has left them out already.
        is_outlier, squares = choose_outliers(
            items, sizes, k, outlier_budget(outliers, sizes.sum())
        )
        witnesses = [
            _keep_witnesses(summary, k, squares[start:], is_outlier[start:])
            for summary, start in zip(summaries, starts, strict=False)
        ]
        items = items.take(np.flatnonzero(~is_outlier))
    parts = Parts(items, part_radii[items.slots], k)
    traversal = _best_centers(parts, metric, k, len(summaries))
    witness_gap, witness_ids = max(
        (parts.witness_gap, ids.take(parts.witness_slots()).texts()), *witnesses
    )
    # Where the points are so close that the allowance for rounding would void the promised ratio,
    # the figures describe the vectors as they are stored.
    promise = (2 if len(summaries) == 1 else 4) + epsilon
    for error in (_rounding_error(metric), 0.0):
        reaches = _reaches(metric, traversal, parts.radii, error)
        radius = float(reaches.max())
        lower_bound = float(_length(metric, witness_gap, -error)) / 2
        if radius <= promise * lower_bound:
            break
    if sticky and last_ids:
        wanted = set(last_ids)
        last = np.flatnonzero([id_ in wanted for id_ in ids.take(items.slots).texts()])
        limit = min((1 + sticky) * radius, promise * lower_bound)
        traversal = _sticky_centers(parts, metric, traversal, last, limit, error)
        reaches = _reaches(metric, traversal, parts.radii, error)
        radius = float(reaches.max())
    items.count_work(work)

    centers = items.slots[traversal.chosen]
    center_ids = ids.take(centers).texts()
    order = np.array(sorted(range(len(centers)), key=center_ids.__getitem__))
    clusters = np.full(ids.size, NO_LABEL)
    of_item = order.argsort()[traversal.nearest]
    clusters[items.slots] = of_item
    radii = np.zeros(len(centers))
    np.maximum.at(radii, of_item, reaches)
    values, offsets = store.read(centers[order])
    return KCenterAnswer(
        center_ids=sorted(center_ids),
        centers=np.split(values, offsets[1:-1]) if metric.has_paths else values,
        sizes=cluster_sizes(of_item, sizes[items.slots]),
        radii=radii,
        radius=radius,
        lower_bound=lower_bound,
        ratio=radius / lower_bound if radius else 1.0,
        witness_ids=sorted(witness_ids),
        cluster_of_part=[clusters[start:end] for start, end in pairwise(starts)],
        outliers=int(sizes[clusters == NO_LABEL].sum()) + sum(each.outliers for each in summaries),
    )


def cluster_sizes(cluster_of_part: Array, part_sizes: Array) -> Array:
    return np.bincount(cluster_of_part, part_sizes).astype(np.int64)


def predict_kcenter(
    metric: Metric, centers: Ragged, radius: float, outliers: int, points: Ragged
) -> tuple[Array, Array]:
    """The index of each point's nearest centre, and its distance.

    If the answer has outliers, a point beyond its radius is one too, and gets -1.
    """
    rows, distances = nearest(metric, centers, points)
    if outliers:
        error = _rounding_error(metric)
        chord = metric.chord(radius) * (1 + error) + error * metric.is_spherical
        rows[distances > metric.distance(chord)] = NO_LABEL
    return rows, distances


def _loaded(summaries: Sequence[KCenterSummary], starts: list[int], metric: Metric) -> Store:
    """The parts' centres, end to end."""
    store = store_for(metric)
    store.reserve(sum(len(each.points[0]) for each in summaries), np.zeros(starts[-1], np.bool_))
    for summary, start in reversed(list(zip(summaries, starts, strict=False))):  # It grows once.
        if summary.ids.size:
            store.load(np.arange(start, start + summary.ids.size), summary.points)
    return store


def _keep_witnesses(
    summary: KCenterSummary, k: int, squares: Array, is_outlier: Array
) -> tuple[float, list[str]]:
    """Keep k + 1 of a shard's witnesses covered, for they prove that its parts are small enough.

    It takes their parts out of `is_outlier`, and returns their gap and their ids.
    """
    parts = np.array(summary.witness_parts, np.int64)
    kept = np.argsort(squares[parts], kind="stable")[: k + 1]
    is_outlier[parts[kept]] = False
    return summary.witness_gap, [summary.witness_ids[index] for index in kept]


def _best_centers(parts: Parts, metric: Metric, k: int, shards: int) -> FarthestFirst:
    """The local search's centres, or farthest-first's if those have the better bound.

    That can happen because the search adds chords, not arcs.
    """
    start = parts.farthest_first
    largest = parts.radii.max()
    if not parts.witness_gap or (shards > 1 and not is_affordable(parts.items, k)):
        return start
    if shards > 1 and 2 * largest > parts.witness_gap:
        centers, _ = parts.search(radius_weight=_COARSE_RADIUS_WEIGHT)
        bound = metric.distance(parts.witness_gap) + metric.distance(largest)
    else:
        centers, _ = parts.search()
        bound = _reaches(metric, start, parts.radii, 0.0).max()
    found = FarthestFirst.of(parts.items, centers, k)
    return found if _reaches(metric, found, parts.radii, 0.0).max() <= bound else start


def _sticky_centers(
    parts: Parts, metric: Metric, fresh: FarthestFirst, last: Array, limit: float, error: float
) -> FarthestFirst:
    """Centres with a radius of at most `limit`, which `fresh` has, and with many of `last`."""
    # The chord within which a centre covers each part. Rounding must not take it past the limit.
    spare = metric.chord(np.maximum(limit - _length(metric, parts.radii, error), 0.0))
    chords = np.maximum(spare - 2 * (error + 1e-15) * (spare + metric.is_spherical), 0.0)
    found = kept_centers(parts.items, chords, last, fresh.chosen)
    return found if _reaches(metric, found, parts.radii, error).max() <= limit else fresh


def _empty_answer(metric: Metric, shards: int) -> KCenterAnswer:
    no_vectors = np.zeros((0, metric.dimensions), metric.dtype)
    centers: Array | list[Array] = [] if metric.has_paths else no_vectors
    nothing = np.zeros(0, np.int64)
    return KCenterAnswer([], centers, nothing, np.zeros(0), 0.0, 0.0, 1.0, [], [nothing] * shards)


def _reaches(metric: Metric, traversal: FarthestFirst, radii: Array, error: float) -> Array:
    """For each part, a bound on the distance from its cluster's centre to any of its points."""
    reaches = _length(metric, np.sqrt(traversal.squares), error)
    if np.count_nonzero(radii):
        return np.minimum(reaches + _length(metric, radii, error), metric.distance(np.inf))
    return reaches


def _length(metric: Metric, chords: Any, error: float) -> Array:
    """Chords in the metric's units, shifted by a relative and (on the sphere) absolute `error`."""
    if error:
        chords = np.maximum(chords + error * (chords + metric.is_spherical * (chords > 0)), 0.0)
    return metric.distance(chords)


def _rounding_error(metric: Metric) -> float:
    """A bound on the relative error of storing two vectors and computing their distance."""
    return float(np.finfo(metric.dtype).eps) * (8 + metric.width / LANES / 4)
