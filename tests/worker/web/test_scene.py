import numpy as np
import pytest
import shapely
from scipy.spatial.distance import pdist

from algorithms.core.metric import Metric
from tests.worker.web import snapshots
from worker.web.scene import Projection, scene


def centers(snapshot):
    return [cluster["center"] for cluster in snapshot["kcenter"]["clusters"]]


@pytest.mark.parametrize("snapshot", [snapshots.world(), snapshots.plane(1e9), snapshots.trips()])
def test_two_dimensions_are_left_as_they_are(snapshot):
    assert centers(scene(snapshot)) == centers(snapshot)


@pytest.mark.parametrize("snapshot", [snapshots.world(), snapshots.embeddings(), snapshots.trips()])
def test_centres_may_be_base64_or_missing(snapshot):
    packed = centers(scene(snapshots.in_base64(snapshot)))
    assert np.vstack(packed) == pytest.approx(np.vstack(centers(scene(snapshot))), abs=1e-4)
    bare = snapshots.without_centers(snapshot)
    assert scene(bare)["kcenter"] == bare["kcenter"]


def test_an_outline_over_the_antimeridian_is_one_piece():
    section = snapshots.denstream({0: [[179.9, 0.0], [-179.9, 0.0]]}, 10_000)
    (hotspot,) = scene(snapshots.snapshot(denstream=section))["denstream"]["clusters"]
    (ring,) = hotspot["rings"]
    assert shapely.contains_xy(shapely.Polygon(ring), [179.9, 180, 180.1], 0).all()


def test_a_ring_shaped_hotspot_is_labelled_on_the_ring():
    turns = np.linspace(0, 2 * np.pi, 40)
    section = snapshots.denstream({0: (10 * np.c_[np.cos(turns), np.sin(turns)]).tolist()}, 1)
    section["clusters"][0]["center"] = [0.0, 0.0]
    (hotspot,) = scene(snapshots.snapshot("euclidean", denstream=section))["denstream"]["clusters"]
    assert len(hotspot["rings"]) == 2
    assert 7.5 < np.hypot(*hotspot["anchor"]) < 12.5


def test_a_hotspot_that_lists_no_micro_clusters_has_an_outline():
    snapshot = snapshots.city()
    snapshot["denstream"]["clusters"][0]["micro_clusters"] = []
    hotspot = scene(snapshot)["denstream"]["clusters"][0]
    assert shapely.contains_xy(shapely.Polygon(*hotspot["rings"]), *hotspot["center"])


def test_one_dimension_is_a_line_on_the_plane():
    flat = scene(snapshots.snapshot("euclidean", 1, kmeans=snapshots.kmeans([[4.0]])))
    assert (flat["surface"], flat["kmeans"]["clusters"][0]["center"]) == ("plane", [4, 0])


def test_a_projection_keeps_the_distances_of_points_that_lie_in_a_plane():
    random = np.random.default_rng(0)
    points = random.normal(size=(30, 2)) @ random.normal(size=(2, 50)) + 100
    flatten = Projection.fitting(Metric("euclidean", 50), points)
    assert flatten.explained_variance == pytest.approx(1)
    assert pdist(flatten(points)) == pytest.approx(pdist(points))


def test_a_projection_says_how_much_it_keeps():
    corners = np.vstack([np.diag([3.0, 2, 1]), -np.diag([3.0, 2, 1])])
    assert Projection.fitting(Metric("euclidean", 3), corners).explained_variance == pytest.approx(
        13 / 14
    )


def test_a_projection_does_not_flip_when_points_come_in_another_order():
    random = np.random.default_rng(1)
    points = random.normal(size=(20, 9))
    metric = Metric("cosine", 9)
    first = Projection.fitting(metric, points)(points)
    for _ in range(10):
        again = Projection.fitting(metric, random.permutation(points))
        assert again(points * 5) == pytest.approx(first)


@pytest.mark.parametrize("centres", [[], [[1.0, 2.0, 3.0]]])
def test_too_few_centres_to_span_a_plane_are_still_shown(centres):
    flat = scene(snapshots.snapshot("cosine", 3, kmeans=snapshots.kmeans(centres)))
    assert [cluster["center"] for cluster in flat["kmeans"]["clusters"]] == [[0, 0]] * len(centres)
