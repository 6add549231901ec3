import itertools

import numpy as np
import pytest

from algorithms.core.metric import Metric
from tests.algorithms.kcenter.oracle import check_certificate, distances, fingerprint
from tests.algorithms.kcenter.streams import Sharded, churn, draw_points, rebuilt

GEO = Metric("geo")
PLANE = Metric("euclidean", 2)
CASES = [
    (GEO, "spread", 12_000),
    (GEO, "clumped", 12_000),
    (GEO, "edges", 1500),
    (PLANE, "lattice", 600),
    (Metric("euclidean", 1), "clumped", 1500),
    (Metric("euclidean", 3), "spread", 8000),
    (Metric("euclidean", 7), "clumped", 800),
    (Metric("euclidean", 70), "lattice", 400),
    (Metric("cosine", 3), "spread", 1500),
    (Metric("cosine", 40), "clumped", 500),
    (Metric("cosine", 100), "spread", 400),
    (Metric("hausdorff", 2), "lattice", 300),
    (Metric("hausdorff", 4), "spread", 300),
    (Metric("geo-hausdorff"), "clumped", 300),
]


@pytest.mark.parametrize(("k", "epsilon", "shards"), [(1, 0.01, 1), (5, 0.1, 1), (12, 1.0, 3)])
@pytest.mark.parametrize(("metric", "shape", "ids"), CASES, ids=str)
def test_answers_are_certified_and_keep_no_trace_of_history(metric, shape, ids, k, epsilon, shards):
    rng = np.random.default_rng([k, metric.dimensions])
    system = Sharded(metric, k, epsilon, shards)
    for _ in range(14):
        for _ in range(rng.integers(1, 5)):
            churn(rng, system, shape, ids)
        answer = system.answer()
        check_certificate(system, answer)
        assert fingerprint(answer) == fingerprint(rebuilt(rng, system).answer())
        if rng.random() < 0.4:
            system.delete(answer.center_ids + answer.witness_ids)


@pytest.mark.parametrize("metric", [PLANE, Metric("euclidean", 70)], ids=str)
def test_the_scale_may_jump_between_answers(metric):
    rng = np.random.default_rng(2)
    system = Sharded(metric, k=3)
    for scale in (1e-6, 1e9, 1.0, 1e27, 1e-100, 1e-6):
        ids = [str(number) for number in range(700)]
        system.insert(ids, [point * scale for point in draw_points(rng, metric, "spread", 700)])
        churn(rng, system, "clumped", 1400, scale)
        check_certificate(system, system.answer())
        assert fingerprint(system.answer()) == fingerprint(rebuilt(rng, system).answer())
        system.delete([str(number) for number in range(700, 1400)])


def test_a_small_cloud_far_from_the_origin():
    rng = np.random.default_rng(3)
    system = Sharded(PLANE, k=4)
    system.insert([str(n) for n in range(2000)], 1e9 + rng.normal(size=(2000, 2)) * 1e-4)
    check_certificate(system, system.answer())


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("metric", [GEO, PLANE, Metric("cosine", 80), Metric("hausdorff")], ids=str)
def test_the_optimum_lies_between_bound_and_radius(metric, shards):
    rng = np.random.default_rng(4)
    for k in (1, 2, 3) * 5:
        system = Sharded(metric, k, shards=shards)
        points = draw_points(rng, metric, "spread", 9)
        system.insert([str(number) for number in range(9)], points)
        table = distances(metric, points, points)
        optimum = min(table[:, c].min(1).max() for c in itertools.combinations(range(9), k))
        answer = system.answer()
        assert answer.lower_bound <= optimum <= answer.radius


@pytest.mark.parametrize("shards", [1, 5])
@pytest.mark.parametrize("metric", [GEO, Metric("cosine", 80), Metric("geo-hausdorff")], ids=str)
@pytest.mark.parametrize("positions", [1, 3, 4])
def test_k_or_fewer_positions_have_radius_zero(metric, shards, positions):
    system = Sharded(metric, k=4, shards=shards)
    check_certificate(system, system.answer())
    points = draw_points(np.random.default_rng(5), metric, "spread", positions)
    ids = [str(number) for number in range(120)]
    system.insert(ids, points * (120 // positions))
    answer = system.answer()
    check_certificate(system, answer)
    assert (answer.radius, answer.sizes.tolist()) == (0, [120 // positions] * positions)
    system.delete(ids)
    check_certificate(system, system.answer())


def test_poles_and_the_antimeridian_are_one_position_each():
    system = Sharded(GEO, k=3)
    system.insert(list("012345"), [[0, 90], [77, 90], [-5, -90], [9, -90], [180, 3], [-180, 3]])
    answer = system.answer()
    assert (answer.radius, answer.sizes.tolist()) == (0, [2, 2, 2])


@pytest.mark.parametrize("dimensions", [3, 384])
@pytest.mark.parametrize("noise", [0, 1e-7, 1e-4, 1e-2])
def test_opposite_directions(dimensions, noise):
    rng = np.random.default_rng(6)
    for _ in range(10):
        system = Sharded(Metric("cosine", dimensions), k=1)
        direction = rng.normal(size=dimensions)
        points = [direction, -direction + noise * rng.normal(size=dimensions)]
        system.insert(["0", "1"], points)
        check_certificate(system, system.answer())


def test_embeddings_a_thousandth_of_a_radian_apart_are_bounded_as_they_were_sent():
    rng = np.random.default_rng(7)
    system = Sharded(Metric("cosine", 384), k=3, epsilon=0.5)
    points = rng.normal(size=384) + 1e-3 * rng.normal(size=(50, 384))
    system.insert([str(number) for number in range(50)], points)
    check_certificate(system, system.answer())


def test_a_thousand_centres():
    system = Sharded(PLANE, k=1000, shards=2)
    system.insert([str(n) for n in range(3000)], np.random.default_rng(8).normal(size=(3000, 2)))
    check_certificate(system, system.answer())
