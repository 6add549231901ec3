"""Small versions of the quality table, and the baselines that it and the benchmark rest on."""

import csv
from importlib.resources import files

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, milp
from scipy.spatial.distance import cdist

from algorithms.core.metric import Metric
from scripts.baselines.chords import covering_chord
from scripts.baselines.eager_kcenter import EagerLevels, slide
from scripts.baselines.farthest_first import farthest_first
from scripts.baselines.sliding_kcenter import sliding_centers
from scripts.quality import kcenter
from tests.algorithms.kcenter.streams import random_trips

pytestmark = pytest.mark.quality


def optimum(points, k):
    """The least distance at which an integer program can cover the points with k of them."""
    table = cdist(points, points)
    radii = np.unique(table)
    ones = np.ones(len(points))
    low = 0
    high = len(radii) - 1
    while low < high:
        middle = (low + high) // 2
        cover = LinearConstraint(table <= radii[middle], lb=1)
        is_enough = milp(ones, constraints=cover, integrality=ones).fun < k + 0.5
        low, high = (low, middle) if is_enough else (middle + 1, high)
    return radii[low]


def test_earthquakes_beat_farthest_first():
    with files("worker.cli").joinpath("data/earthquakes.csv").open(encoding="utf-8") as lines:
        places = [[row["longitude"], row["latitude"]] for row in csv.DictReader(lines)]
    assert [row.met for row in kcenter.place_rows("", np.array(places, float))] == [True] * 4


def test_a_dense_city_with_repeats_and_far_outliers_beats_farthest_first():
    rng = np.random.default_rng(0)
    places = ([-74, 40.7] + 0.03 * rng.standard_t(3, (30_000, 2))).round(3)
    assert [row.met for row in kcenter.place_rows("", places)] == [True] * 4


def test_leaving_out_a_hundredth_of_a_city_shrinks_its_radius_to_that_of_the_rest():
    places = [-74, 40.7] + 0.03 * np.random.default_rng(0).standard_t(3, (20_000, 2))
    inner = places[np.argsort(np.hypot(*((places - [-74, 40.7]) * [0.76, 1]).T))[:-200]]
    trimmed_km = kcenter.solve(Metric("geo"), inner, kcenter.K).true_radius / 1000
    assert [row.met for row in kcenter.outlier_rows("", places, "1%", trimmed_km)] == [True] * 2


def test_radii_are_near_the_optimum():
    rng = np.random.default_rng(1)
    excesses = []
    for k in (5, 10, 20, 40):
        points = rng.random((150, 2))
        answer, true_radius, _ = kcenter.solve(Metric("euclidean"), points, k)
        best = optimum(points, k)
        assert answer.lower_bound <= best
        excesses.append(true_radius / best - 1)
    assert max(excesses) <= 0.1
    assert np.mean(excesses) <= 0.05


@pytest.mark.parametrize("dimensions", [10, 128])
def test_shards_tie_with_farthest_first_among_outliers_in_many_dimensions(dimensions):
    points = np.random.default_rng(5).standard_t(3, (3000, dimensions))
    outcome = kcenter.solve(Metric("euclidean", dimensions), points, 20, shards=12)
    assert outcome.true_radius <= 1.05 * farthest_first(points, 20, 0)[1]


def test_all_planted_clusters_are_found():
    assert [row.met for row in kcenter.planted_rows(3000)] == [True] * 2


def test_growing_trips_keep_the_ratio():
    assert kcenter.trip_row("", random_trips(np.random.default_rng(2), 40)).met


def test_the_farthest_first_baseline_takes_the_farthest_each_time():
    points = np.random.default_rng(3).normal(size=(2500, 3))
    chosen = [5]
    for _ in range(7):
        chosen.append(cdist(points, points[chosen]).min(axis=1).argmax())
    centers, radius = farthest_first(points, 8, 5)
    assert centers.tolist() == chosen
    assert radius == pytest.approx(covering_chord(points, points[chosen]))


def test_the_sliding_baselines_keep_their_published_bounds():
    stream = np.random.default_rng(4).normal(size=(400, 3)).cumsum(axis=0)
    window = 50
    k = 3
    step = 1.05
    ends = np.arange(100, 401, 50)
    reaches = 0.1 * step ** np.arange(160)
    eager = EagerLevels.around(stream[:window], reaches, k)
    for end, rival in zip(ends, sliding_centers(stream, window, k, reaches, ends), strict=True):
        live = stream[end - window : end]
        best = optimum(live, k)
        assert len(rival) <= k
        assert ((end - window <= rival) & (rival < end)).all()
        assert covering_chord(live, stream[rival]) <= 6 * step * best
        slide(eager, stream, end - window, end)
        centers, reach = eager.answer()
        assert covering_chord(centers, live) == 0
        assert covering_chord(live, centers) <= reach <= 2 * step * best
