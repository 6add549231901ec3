import numpy as np
import pytest

from algorithms import KCenter
from algorithms.core.metric import Metric
from algorithms.kcenter import suggest_outliers
from tests.algorithms.kcenter.oracle import check_certificate, fingerprint
from tests.algorithms.kcenter.streams import Sharded, churn, draw_points, rebuilt

GEO = Metric("geo")


def city(count, glitches):
    """Points some kilometres apart, and then others all over the world."""
    rng = np.random.default_rng(0)
    far = rng.uniform([-60, -80], [180, 80], (glitches, 2))
    return np.vstack([rng.normal([-74, 40.7], 0.03, (count, 2)), far])


@pytest.mark.parametrize(
    ("k", "shards", "outliers"), [(1, 1, 2), (5, 1, "5%"), (4, 3, 7), (3, 2, "60%")]
)
@pytest.mark.parametrize(
    ("metric", "shape", "ids"),
    [
        (GEO, "clumped", 9000),
        (Metric("euclidean", 2), "lattice", 600),
        (Metric("euclidean", 7), "clumped", 800),
        (Metric("cosine", 100), "spread", 500),
        (Metric("geo-hausdorff"), "clumped", 400),
    ],
    ids=str,
)
def test_answers_are_certified_and_keep_no_trace_of_history(
    metric, shape, ids, k, shards, outliers
):
    rng = np.random.default_rng(k)
    system = Sharded(metric, k, 0.05, shards, outliers=outliers)
    check_certificate(system, system.answer())
    system.insert([str(number) for number in range(ids)], draw_points(rng, metric, shape, ids))
    for _ in range(6):
        answer = system.answer()
        check_certificate(system, answer)
        is_share = isinstance(outliers, str)
        most = len(system.live) * int(outliers[:-1]) // 100 if is_share else outliers
        assert answer.outliers <= most
        assert fingerprint(answer) == fingerprint(rebuilt(rng, system).answer())
        system.delete(answer.center_ids[:1])
        for _ in range(3):
            churn(rng, system, shape, ids)


@pytest.mark.parametrize("shards", [1, 12])
@pytest.mark.parametrize(("count", "glitches"), [(90, 10), (20_000, 10), (30_000, 6000)])
def test_glitches_take_no_centre(count, glitches, shards):
    system = Sharded(GEO, k=10, shards=shards, outliers=glitches)
    system.insert([str(number) for number in range(count + glitches)], city(count, glitches))
    answer = system.answer()
    assert max(map(int, answer.center_ids)) < count
    assert answer.outliers == glitches
    assert answer.radius < 8000


@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize("dimensions", [10, 100])
def test_glitches_take_no_centre_in_many_dimensions(dimensions, shards):
    points = np.random.default_rng(1).normal(size=(2000, dimensions))
    points[:8] *= 50
    system = Sharded(Metric("euclidean", dimensions), k=5, shards=shards, outliers=8)
    system.insert([str(number) for number in range(2000)], points)
    answer = system.answer()
    check_certificate(system, answer)
    assert {id_ for id_, found in system.clusters(answer).items() if found < 0} == set("01234567")


@pytest.mark.parametrize("outliers", [2, "2", "2%", "2.9 %", 0.02])
def test_an_outlier_is_in_no_cluster(outliers):
    model = KCenter(k=3, metric="geo", outliers=outliers).fit(city(98, 2))
    assert np.flatnonzero(model.labels_ < 0).tolist() == [98, 99]
    assert model.predict([[0, 0], [-74, 40.7]]).tolist() in ([-1, 0], [-1, 1], [-1, 2])
    assert model.cluster_of(99) is None
    assert sorted(model.members(None)) == sorted(model.members(99)) == ["98", "99"]


def test_more_outliers_than_points_leave_k_centres():
    points = np.random.default_rng(2).normal(size=(9, 40))
    model = KCenter(k=3, metric="cosine", outliers=10**12).fit(points)
    answer = model.solution()
    assert (answer.radius, answer.sizes.tolist(), answer.outliers) == (0, [1, 1, 1], 6)
    assert sorted(model.labels_) == [-1] * 6 + [0, 1, 2]


@pytest.mark.parametrize(
    ("count", "glitches", "expected"),
    [(0, 0, "0"), (3, 0, "0"), (3000, 0, "0"), (3000, 2, "0.1%"), (990, 10, "1%")],
)
def test_outliers_are_suggested_where_they_change_the_radius(count, glitches, expected):
    assert suggest_outliers(GEO, GEO.checked(city(count, glitches)), k=2) == expected
