"""k-means beside the best known costs and scikit-learn, as a library and in snapshots."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from algorithms.arrays import Array
from algorithms.kmeans import KMeansLabels, KMeansShard, kmeans, merge_kmeans
from algorithms.metric import Metric
from algorithms.model import Work
from algorithms.table import PointTable, checked_ids
from scripts import datasets
from scripts.report import Row
from scripts.shards import SHARD_COUNTS, deal

# k, and the cost of Lloyd's steps from the means of the authors' labels. Ruspini's is the optimum.
LISTED = {
    "s1.csv.gz": (15, 8.917650e12),
    "s3.csv.gz": (15, 1.688960e13),
    "a3.csv.gz": (50, 2.893742e10),
    "unbalance.csv.gz": (8, 2.144921e11),
    "birch1.csv.gz": (100, 9.277286e13),
    "ruspini.csv": (8, 6149.639),
}
SEEDS = range(10)
TIMED_FROM_POINTS = 5000
K = 20
WINDOW, STRIDE, STRIDES = 60_000, 100, 100


def rows(data: Path) -> Iterator[Row]:
    for name, (k, listed) in LISTED.items():
        points, _ = datasets.plane(data / "kmeans" / name)
        yield from _library_rows(name.split(".")[0], points, k, listed)
    for name, load in (("earthquakes", datasets.earthquakes), ("pickups", datasets.pickups)):
        points = load(data).points
        yield from _snapshot_rows(name, points)
        yield _window_row(name, points)
    yield from _planted_rows()
    yield _overlapping_row()


def _library_rows(name: str, points: Array, k: int, listed: float) -> Iterator[Row]:
    points = np.random.default_rng(0).permutation(points)
    kmeans(points[:200], k)
    KMeans(k, n_init=1).fit(points[:200])
    start = time.process_time()
    costs = np.array([kmeans(points, k, seed=seed).cost for seed in SEEDS])
    seconds = (time.process_time() - start) / len(SEEDS)
    start = time.process_time()
    theirs = [KMeans(k, n_init=10, random_state=seed).fit(points).inertia_ for seed in SEEDS[:3]]
    ratio = seconds / ((time.process_time() - start) / len(theirs))
    hits = int((costs <= 1.001 * listed).sum())
    yield Row(
        f"`kmeans()` on {name}, k={k}: seeds within 0.1% of the listed cost",
        f"{hits} of {len(SEEDS)}; median cost {np.median(costs) / listed:.4f}× "
        f"(scikit-learn {np.median(theirs) / listed:.4f}×)",
        "≥ 9",
        hits >= 9,
    )
    if len(points) >= TIMED_FROM_POINTS:
        what = f"`kmeans()` on {name}: CPU time over scikit-learn's with `n_init=10`"
        yield Row(what, f"{ratio:.2f}×", "≤ 1×", ratio <= 1)


def _snapshot_rows(name: str, points: Array) -> Iterator[Row]:
    metric = Metric("geo")
    vectors = metric.vectors(points)
    fit = KMeans(K, n_init=10, random_state=0).fit(vectors)
    # Its centres lie inside the Earth. Ours may not, so they are put on the surface too.
    on_surface = metric.vectors(metric.coordinates(fit.cluster_centers_))
    nearest = np.min([((vectors - center) ** 2).sum(axis=1) for center in on_surface], axis=0)
    for shards in SHARD_COUNTS:
        centers, labels = _snapshot(metric, points, shards)
        cost = ((vectors - metric.vectors(centers)[labels]) ** 2).sum()
        yield Row(
            f"snapshot k-means, {name}, shards={shards}: cost over scikit-learn's with `n_init=10`",
            f"{cost / fit.inertia_:.3f}× ({cost / nearest.sum():.3f}× with its centres "
            "put on the sphere)",
            "≤ 1.02×",
            bool(cost <= 1.02 * fit.inertia_),
        )


def _window_row(name: str, points: Array) -> Row:
    metric, memory = Metric("geo"), KMeansLabels()
    table = PointTable(metric, seed=0)
    model, start = KMeansShard(table, K), 0
    for end in range(WINDOW, WINDOW + STRIDES * STRIDE + 1, STRIDE):
        model.apply(table.insert(checked_ids(range(start, end)), metric.checked(points[start:end])))
        model.apply(table.delete(checked_ids(range(end - WINDOW - STRIDE, end - WINDOW))))
        answer = merge_kmeans([model.summarize()], metric, K, 0, memory, Work())
        memory, start = answer.memory, end
    fit = KMeans(K, n_init=10, random_state=0).fit(metric.vectors(points[end - WINDOW : end]))
    ratio = answer.cost / metric.scale**2 / fit.inertia_
    return Row(
        f"snapshot k-means, {name}, window of {WINDOW:,}, after {STRIDES} snapshots {STRIDE} "
        "points apart: cost over scikit-learn's",
        f"{ratio:.3f}×, with {memory.next_label - K} new labels on the way",
        "≤ 1.02×",
        bool(ratio <= 1.02),
    )


def _planted_rows() -> Iterator[Row]:
    metric, (points, truth) = Metric("cosine", 384), datasets.planted(60_000, K, 384)
    for shards in SHARD_COUNTS:
        _, labels = _snapshot(metric, points, shards)
        shared = np.bincount(truth * K + labels, minlength=K * K).reshape(K, K)
        either = shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared
        found = int((shared >= 0.9 * either).any(axis=1).sum())
        yield Row(
            f"snapshot k-means, 384 dimensions, shards={shards}: planted clusters found",
            f"{found} (adjusted Rand {adjusted_rand_score(truth, labels):.3f})",
            str(K),
            found == K,
        )


def _overlapping_row() -> Row:
    """A hard case for cells: topics of unequal size that lie closer than their points scatter."""
    rng, metric = np.random.default_rng(0), Metric("euclidean", 384)
    topics = 0.8 * rng.normal(size=(100, metric.width))[rng.zipf(1.3, 15_000) % 100]
    points = (topics + rng.normal(size=topics.shape)) / np.sqrt(1 + np.arange(metric.width))
    theirs = KMeans(K, n_init=10, random_state=0).fit(points).inertia_
    centers, labels = _snapshot(metric, points, shards=1)
    return Row(
        "snapshot k-means, 384 dimensions, 100 overlapping topics: cost over scikit-learn's",
        f"{((points - centers[labels]) ** 2).sum() / theirs:.3f}× "
        f"(`kmeans()` {kmeans(points, K).cost / theirs:.3f}×)",
    )


def _snapshot(metric: Metric, points: Array, shards: int) -> tuple[Array, Array]:
    """The centres, and the index of each point's, from shards that get the points at random."""
    dealt = deal(metric, points, partial(KMeansShard, k=K), shards)
    answer = merge_kmeans(dealt.summaries(), metric, K, 0, KMeansLabels(), Work())
    return answer.centers, np.searchsorted(answer.labels, dealt.clusters(answer.label_of_part))
