import math
from itertools import combinations, product

import numpy as np
import pytest
from sklearn.cluster import KMeans

from algorithms import kmeans
from algorithms.core.metric import Metric
from algorithms.k_means.estimator import METHODS
from tests.algorithms.k_means.streams import METRICS, awkward_points, blobs, squares_between


def cost_of(points, weights, centers):
    return weights @ squares_between(points, centers).min(axis=1)


def least_cost(points, weights, k):
    """By trying every partition."""
    members = np.array(list(product(range(k), repeat=len(points))))[:, None] == np.c_[:k]
    masses = members @ weights
    sums = (members * weights) @ points
    explained = (sums**2).sum(axis=2) / np.maximum(masses, 1e-300)
    return weights @ (points**2).sum(axis=1) - explained.sum(axis=1).max()


def plain_lloyd(points, weights, centers):
    while True:
        members = (
            squares_between(points, centers).argmin(axis=1) == np.c_[: len(centers)]
        ) * weights
        means = members @ points / members.sum(axis=1, keepdims=True)
        if np.array_equal(means, centers):
            return centers
        centers = means


def small_problem(seed, size=8):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(size, 2)) * rng.choice([1, 8], (size, 1)), rng.uniform(0.1, 5, size)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_labels_are_the_nearest_centres_and_add_up_to_the_cost(metric, method):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        points = awkward_points(rng, metric, 60)
        weights = rng.integers(0, 4, 60)
        fit = kmeans(points, 5, weights, seed, metric=metric.name, method=method)
        vectors, centers = (metric.vectors(each).astype(float) for each in (points, fit.centers))
        squares = squares_between(vectors, centers) * metric.scale**2
        own = squares[np.arange(60), fit.labels]
        rounding = (
            100 * (float(np.finfo(metric.dtype).eps) * metric.scale) ** 2 * metric.is_spherical
        )
        np.testing.assert_allclose(own, squares.min(axis=1), rtol=1e-5, atol=rounding)
        assert fit.cost == pytest.approx(weights @ own, rel=1e-5, abs=100 * rounding)
        assert set(fit.labels[weights > 0]) == set(range(len(fit.centers)))


@pytest.mark.parametrize("dimensions", [2, 3, 9, 40])
@pytest.mark.parametrize("seed", range(4))
def test_lloyd_takes_the_textbook_steps(seed, dimensions):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(400, dimensions))
    weights = rng.uniform(0.1, 5, 400)
    fit = kmeans(points, 12, weights, method="lloyd", initial=points[:12])
    np.testing.assert_allclose(fit.centers, plain_lloyd(points, weights, points[:12]), atol=1e-6)


@pytest.mark.parametrize("y", [10, 1000])
def test_swaps_escape_the_line_on_which_lloyd_is_arbitrarily_bad(y):
    x = 1
    z = 2 * y
    line = [[0], [y], [y + z], [y + z + x]]
    trap = [[y / 2], [y + z], [y + z + x]]
    costs = {method: kmeans(line, 3, method=method, initial=trap).cost for method in METHODS}
    # Swaps alone keep their centres on points.
    assert costs == {"lloyd": y**2 / 2, "swap": x**2, "hybrid": x**2 / 2, "stable": x**2 / 2}


@pytest.mark.parametrize("swap_size", [1, 2, 3])
@pytest.mark.parametrize("seed", range(12))
def test_no_swap_improves_a_stable_answer_and_its_bound_holds(seed, swap_size):
    points, weights = small_problem(seed)
    fit = kmeans(points, 3, weights, method="stable", swap_size=swap_size, initial=points[:3])
    for size in range(1, swap_size + 1):
        for kept, added in product(combinations(fit.centers, 3 - size), combinations(points, size)):
            assert cost_of(points, weights, np.array(kept + added)) >= fit.cost * (1 - 1e-9)
    t = 1 + 1 / swap_size
    bound = (t + math.sqrt(t * t + 2 * t + 2)) ** 2
    assert 1 - 1e-9 <= fit.cost / least_cost(points, weights, 3) <= bound


def test_a_double_swap_escapes_where_no_single_one_does():
    corners = [[0, 0], [0, 1], [1.2, 0], [1.2, 1]]
    trap = [[0.6, 0], [0.6, 1]]
    points = np.concatenate([corners, [[0, 0.5], [1.2, 0.5]]])
    weights = [1, 1, 1, 1, 1e-9, 1e-9]
    single, double = (
        kmeans(points, 2, weights, method="stable", swap_size=size, initial=trap) for size in (1, 2)
    )
    assert (single.cost, double.cost) == pytest.approx((1.44, 1.0))


@pytest.mark.parametrize("swap_size", [1, 3])
def test_swaps_alone_take_centres_from_one_cluster_to_all(swap_size):
    points, truth = blobs(np.random.default_rng(0), 100 * np.eye(6), 300, spread=1)
    fit = kmeans(points, 6, method="swap", swap_size=swap_size, initial=points[truth == 0][:6])
    assert len(set(zip(truth, fit.labels, strict=True))) == len(set(fit.labels)) == 6
    assert not squares_between(fit.centers, points).min(axis=1).any()


@pytest.mark.parametrize("seed", range(20))
def test_the_default_finds_the_optimum_of_a_small_problem(seed):
    points, weights = small_problem(seed)
    assert kmeans(points, 3, weights).cost == pytest.approx(least_cost(points, weights, 3))


def grid_of_blobs(rng):
    centers = np.array(list(product(range(7), repeat=2))) + rng.normal(0, 0.1, (49, 2))
    return blobs(rng, centers, 3000, spread=0.17)


def unbalanced_blobs(rng):
    dense, dense_truth = blobs(rng, np.array([[0, 0], [3, 0], [1, 3]]), 3000, spread=0.3)
    sparse, truth = blobs(rng, np.array([[30, 0], [40, 5], [30, 9], [42, -6]]), 200, spread=1)
    return np.concatenate([dense, sparse]), np.concatenate([dense_truth, truth + 3])


@pytest.mark.parametrize("make", [grid_of_blobs, unbalanced_blobs])
def test_the_default_matches_lloyd_from_the_true_means_and_scikit_learn(make):
    points, truth = make(np.random.default_rng(1))
    means = np.array([points[truth == i].mean(axis=0) for i in set(truth)])
    ones = truth * 0 + 1
    planted = cost_of(points, ones, plain_lloyd(points, ones, means))
    theirs = KMeans(len(means), n_init=10, random_state=0).fit(points).inertia_
    costs = [kmeans(points, len(means), seed=seed).cost for seed in range(10)]
    assert sorted(costs)[8] <= 1.001 * min(planted, theirs)


def test_a_weight_counts_as_repeats_of_its_point():
    rng = np.random.default_rng(2)
    (points, _) = blobs(rng, 20 * np.eye(4), 80, spread=1)
    weights = rng.integers(0, 5, 80)
    repeated = kmeans(np.repeat(points, weights, axis=0), 4)
    for unit in (1e-200, 1, 1e200):
        assert kmeans(points, 4, weights * unit).cost / unit == pytest.approx(repeated.cost)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_few_positions_get_a_centre_each(metric, method):
    points = np.tile(np.random.default_rng(3).normal(size=(2, metric.dimensions)), (4, 1))
    points[1::2] = -points[0]
    fit = kmeans(points, 10**30, metric=metric.name, method=method)
    assert len(fit.centers) == 2
    assert fit.cost == pytest.approx(0, abs=1e-12)


def test_spherical_centres_lie_on_the_sphere():
    fit = kmeans([[179, 0], [-179, 0]], 1, metric="geo")
    np.testing.assert_allclose(np.abs(fit.centers), [[180, 0]], atol=1e-9)
    assert fit.cost == pytest.approx(2 * (2 * Metric("geo").scale * math.sin(math.pi / 360)) ** 2)
    np.testing.assert_allclose(kmeans([[9, 0], [0, 1]], 1, metric="cosine").centers, 0.5**0.5)
    assert kmeans([[1, 0], [-1, 0]], 1, metric="cosine").cost == pytest.approx(4)


def test_a_seed_gives_one_answer_and_inputs_stay_as_they_were():
    points = np.random.default_rng(4).random((500, 3))
    weights = np.ones(500)
    points.flags.writeable = False
    weights.flags.writeable = False
    first, again, other = (kmeans(points, 30, weights, seed).centers for seed in (7, 7, 8))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"points": []}, "one or more rows"),
        ({"points": [1, 2, 3]}, "one or more rows"),
        ({"points": None}, "one or more rows"),
        ({"points": [[1, 2], [3]]}, "unequal length"),
        ({"points": [["Berlin", 2]]}, "only numbers"),
        ({"points": [[1, math.nan]]}, "not finite"),
        ({"points": [[1, 1e200]]}, "beyond"),
        ({"points": [[0, 0]], "metric": "cosine"}, "zero vector"),
        ({"points": [[40, 120]], "metric": "geo"}, "latitude"),
        ({"points": [[1, 2, 3]], "metric": "geo"}, "2 dimensions"),
        ({"metric": "hausdorff"}, "metric with means"),
        ({"method": "best"}, "method must be"),
        ({"k": 0}, "k must be"),
        ({"k": 1.5}, "k must be"),
        ({"seed": -1}, "seed must be"),
        ({"swaps": -1}, "swaps must be"),
        ({"swap_size": 0}, "swap_size must be"),
        ({"weights": [1]}, "one for each point"),
        ({"weights": [1, "heavy"]}, "only numbers"),
        ({"weights": [1, -1]}, "not negative"),
        ({"weights": [1, math.inf]}, "finite"),
        ({"weights": [0, 0]}, "not all zero"),
        ({"initial": [[0, 0]]}, "initial must be 2 centres of 2"),
        ({"points": np.ones((2001, 2)), "method": "stable"}, "too many"),
        ({"points": np.ones((500, 2)), "k": 20, "method": "stable", "swap_size": 4}, "too many"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        kmeans(**{"points": [[0, 1], [2, 3]], "k": 2} | arguments)
