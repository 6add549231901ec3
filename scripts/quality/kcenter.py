"""k-center beside farthest-first, the best known radii and planted clusters."""

import csv
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.metric import Metric, nearest
from algorithms.kcenter import KCenter, KCenterAnswer, KCenterShard, merge_kcenter
from algorithms.model import Work
from scripts import datasets
from scripts.baselines.farthest_first import farthest_first
from scripts.report import Row
from scripts.shards import SHARD_COUNTS, deal

K = 20
EPSILON = 0.1
SEEDS = range(5)
LARGEST_TSPLIB_K = 40
PICKUP_RADII_KM = {"0.1%": 8.8, "1%": 3.5}
TRIPS_AT_ONCE = 50
UPDATES_PER_ANSWER = 10


class Outcome(NamedTuple):
    answer: KCenterAnswer
    true_radius: float
    labels: Array


def rows(data: Path) -> Iterator[Row]:
    yield from place_rows("earthquakes", datasets.earthquakes(data).points)
    yield from place_rows("pickups", pickups := datasets.pickups(data).points)
    for share, target_km in PICKUP_RADII_KM.items():
        yield from outlier_rows("pickups", pickups, share, target_km)
    yield from _text_rows(data / "text" / "banking77.npz")
    yield from _tsplib_rows(data / "pcenter")
    yield from planted_rows(60_000)
    with (data / "porto_taxi_1000.csv").open(newline="") as lines:
        trips = [json.loads(row["POLYLINE"]) for row in csv.DictReader(lines)]
    yield trip_row("Porto trips", [np.array(trip) for trip in trips if trip])


def solve(
    metric: Metric, points: Array, k: int, shards: int = 1, seed: int = 0, outliers: str = "0"
) -> Outcome:
    """What a worker would publish for points that are dealt to its shards at random."""
    new_model = partial(KCenterShard, k=k, epsilon=EPSILON, shards=shards, outliers=outliers)
    dealt = deal(metric, points, new_model, shards, seed)
    answer = merge_kcenter(dealt.summaries(), metric, k, EPSILON, Work(), outliers)
    labels, distances = nearest(metric, metric.checked(answer.centers), metric.checked(points))
    return Outcome(answer, float(np.sort(distances)[-1 - answer.outliers]), labels)


def place_rows(name: str, points: Array) -> Iterator[Row]:
    metric = Metric("geo")
    vectors = metric.vectors(points)
    starts = np.random.default_rng(0).integers(len(points), size=5)
    theirs = np.median([metric.distance(farthest_first(vectors, K, int(s))[1]) for s in starts])
    for shards in SHARD_COUNTS:
        outcomes = [solve(metric, points, K, shards, seed) for seed in SEEDS]
        what = f"k-center, {name}, k={K}, shards={shards}"
        ratios = [outcome.answer.ratio for outcome in outcomes]
        yield _median_row(f"{what}: `ratio`", ratios, 1.9)
        shares = [outcome.true_radius / theirs for outcome in outcomes]
        yield _median_row(f"{what}: true radius over farthest-first's", shares, 0.9)


def outlier_rows(name: str, points: Array, share: str, target_km: float) -> Iterator[Row]:
    for shards in SHARD_COUNTS:
        outcomes = [solve(Metric("geo"), points, K, shards, seed, share) for seed in SEEDS]
        what = f"k-center, {name}, k={K}, shards={shards}, outliers={share}: true radius in km"
        yield _median_row(what, [outcome.true_radius / 1000 for outcome in outcomes], target_km)


def planted_rows(count: int) -> Iterator[Row]:
    metric = Metric("cosine", 384)
    (points, truth) = datasets.planted(count, K, 384)
    for shards in SHARD_COUNTS:
        answer, _, labels = solve(metric, points, K, shards)
        found = len(set(truth[list(map(int, answer.center_ids))]))
        planted_in = truth[list(map(int, answer.center_ids))][labels]
        yield Row(
            f"k-center, 384 dimensions, shards={shards}: planted clusters with a centre",
            f"{found} ({np.mean(planted_in == truth):.1%} of points are with their own)",
            str(K),
            found == K,
        )


def trip_row(name: str, trips: list[Array]) -> Row:
    """Some trips are under way at any time. Each is sent again with every point that it gains."""
    model = KCenter(K, EPSILON, "geo-hausdorff")
    ratios = []
    updates = 0
    waiting = list(range(len(trips)))[::-1]
    lengths = dict[int, int]()
    while waiting or lengths:
        while waiting and len(lengths) < TRIPS_AT_ONCE:
            lengths[waiting.pop()] = 0
        for trip in list(lengths):
            lengths[trip] += 1
            model.insert([trip], [trips[trip][: lengths[trip]]])
            if (updates := updates + 1) % UPDATES_PER_ANSWER == 0:
                ratios.append(model.solution().ratio)
            if lengths[trip] == len(trips[trip]):
                del lengths[trip]
    return Row(
        f"k-center, {name} growing point by point: `ratio` in {len(ratios):,} answers over "
        f"{updates:,} updates",
        f"at most {max(ratios):.3f}; median {np.median(ratios):.3f}",
        f"≤ {2 + EPSILON}",
        max(ratios) <= 2 + EPSILON,
    )


def _text_rows(path: Path) -> Iterator[Row]:
    points = np.load(path)["vectors"].astype(np.float32)
    for shards in (1, 8):
        answer, true_radius, _ = solve(Metric("cosine", points.shape[1]), points, 77, shards)
        what = f"k-center, BANKING77, k=77, shards={shards}: published and true radius in radians"
        yield Row(what, f"{answer.radius:.2f} and {true_radius:.2f}")


def _tsplib_rows(folder: Path) -> Iterator[Row]:
    excesses = []
    bounds = []
    with (folder / "best_known.csv").open(newline="") as lines:
        for row in csv.DictReader(lines):
            if (k := int(row["k"])) <= LARGEST_TSPLIB_K:
                points, _ = datasets.plane(folder / f"{row['instance']}.csv")
                answer, true_radius, _ = solve(Metric("euclidean"), points, k)
                excesses.append(true_radius / float(row["radius"]) - 1)
                bounds.append(answer.lower_bound / float(row["radius"]))
    what = f"k-center, {len(excesses)} TSPLIB cases with k ≤ {LARGEST_TSPLIB_K}"
    worst = max(excesses)
    mean = float(np.mean(excesses))
    highest = max(bounds)
    yield Row(f"{what}: most above the best known radius", f"{worst:.1%}", "≤ 10%", worst <= 0.1)
    yield Row(f"{what}: mean above the best known radius", f"{mean:.1%}", "≤ 5%", mean <= 0.05)
    yield Row(f"{what}: highest lower bound over it", f"{highest:.3f}×", "≤ 1×", highest <= 1)


def _median_row(what: str, figures: list[float], target: float) -> Row:
    median = float(np.median(figures))
    measured = f"{median:.3f} ({min(figures):.3f} to {max(figures):.3f} over {len(figures)} seeds)"
    return Row(what, measured, f"≤ {target}", median <= target)
