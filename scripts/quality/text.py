"""DenStream with suggested settings on embedded texts: topics, near-duplicates and `predict`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

from algorithms import DenStream
from algorithms.core.arrays import Array
from algorithms.core.labels import NO_LABEL
from algorithms.core.metric import Metric
from algorithms.denstream import suggest_density
from scripts.quality.denstream import shuffled_labels, suggested_density
from scripts.report import Row

SHARDS = 8
COPIES = 50
_SEEDS = range(3)


def rows(data: Path) -> Iterator[Row]:
    sets = {name: _load(data, name) for name in ("BANKING77", "CLINC150")}
    points, truth = sets["CLINC150"]
    strangers = points[truth < 0]
    for name, (points, truth) in sets.items():
        what = f"DenStream, {name}, as suggested"
        baseline = hdbscan_score(points, truth)
        one, many = np.transpose([topic_scores(points, truth, seed) for seed in _SEEDS])
        target = f"≥ {baseline:.2f} (HDBSCAN)"
        yield Row(f"{what}: adjusted Rand", _spread(one), target, one.min() >= baseline)
        ratios = many / one
        yield Row(f"{what}: {SHARDS} shards over 1", _spread(ratios), "≥ 0.9", ratios.min() >= 0.9)
        ratios = np.array([score_of_fewer(points, truth, seed) for seed in _SEEDS]) / one
        is_steady = bool(abs(ratios - 1).max() <= 0.15)
        yield Row(f"{what}: 99% of the texts over all", _spread(ratios), "0.85 to 1.15", is_steady)

        known, unknown = np.transpose([accepted(points, truth, strangers, seed) for seed in _SEEDS])
        yield Row(f"{what}: in-scope accepted", _spread(known), "≥ 0.7", known.min() >= 0.7)
        yield Row(f"{what}: out-of-scope accepted", _spread(unknown), "≤ 0.1", unknown.max() <= 0.1)

        found, purity = np.concatenate([campaigns(points, seed) for seed in _SEEDS]).T
        yield Row(
            f"DenStream, {name}, settings for near-duplicates: copies in their campaign's hotspot",
            f"{_spread(found)}; they are {_spread(purity)} of it",
            "≥ 0.9; ≥ 0.8",
            found.min() >= 0.9 and purity.min() >= 0.8,
        )


def score(truth: Array, labels: Array) -> float:
    """Adjusted Rand. Each noise point is a cluster, and out-of-scope texts are left out."""
    labels = np.where(labels == NO_LABEL, -1 - np.arange(len(labels)), labels)
    return adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])


def hdbscan_score(points: Array, truth: Array) -> float:
    model = HDBSCAN(min_cluster_size=10, min_samples=5, algorithm="brute", copy=True)
    return score(truth, model.fit_predict(points))


def topic_scores(points: Array, truth: Array, seed: int) -> list[float]:
    """With one shard, and with many."""
    metric = _metric(points)
    density = suggested_density(metric, points, seed)
    return [
        score(truth, shuffled_labels(metric, density, points, shards, seed))
        for shards in (1, SHARDS)
    ]


def score_of_fewer(points: Array, truth: Array, seed: int) -> float:
    """With one shard, and settings suggested anew, after 1% of the texts are taken out."""
    kept = np.random.default_rng(seed).random(len(points)) >= 0.01
    metric = _metric(points)
    density = suggested_density(metric, points[kept], seed)
    return score(truth[kept], shuffled_labels(metric, density, points[kept], 1, seed))


def accepted(points: Array, truth: Array, strangers: Array, seed: int) -> tuple[float, float]:
    """The shares that get a label: of a fifth of the in-scope texts, held out, and of strangers."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(truth >= 0))
    unseen, seen = np.split(points[rows], [len(rows) // 5])
    density = suggested_density(_metric(points), seen, seed)
    model = DenStream(density.radius, None, density.min_weight, "cosine", reach=density.reach)
    model.fit(seen)
    known, unknown = (np.mean(model.predict(each) != NO_LABEL) for each in (unseen, strangers))
    return float(known), float(unknown)


def campaigns(points: Array, seed: int) -> list[tuple[float, float]]:
    """Plants noisy copies of two texts, with a cosine similarity of 0.9 between copies.

    For each campaign and number of shards: the share of the copies in its main hotspot, and their
    share of that hotspot.
    """
    rng = np.random.default_rng(seed)
    metric = _metric(points)
    originals = rng.choice(points, 2, replace=False).repeat(COPIES, axis=0)
    noise = rng.normal(0, (1 / 9 / metric.dimensions) ** 0.5, originals.shape)
    points = np.vstack([originals + noise, points])
    density = suggest_density(metric, points, len(points), seed).near_duplicates
    assert density is not None
    shares = []
    for shards in (1, SHARDS):
        labels = shuffled_labels(metric, density, points, shards, seed)
        for copies in labels[: 2 * COPIES].reshape(2, COPIES):
            counts = np.bincount(copies[copies != NO_LABEL], minlength=1)
            size = np.count_nonzero(labels == counts.argmax())
            shares.append((counts.max() / COPIES, counts.max() / max(size, 1)))
    return shares


def _load(data: Path, name: str) -> tuple[Array, Array]:
    with np.load(data / "text" / f"{name.lower()}.npz") as file:
        return file["vectors"].astype(np.float32), file["labels"]


def _metric(points: Array) -> Metric:
    return Metric("cosine", points.shape[1])


def _spread(values: Array) -> str:
    return f"{np.median(values):.2f} ({values.min():.2f} to {values.max():.2f})"
