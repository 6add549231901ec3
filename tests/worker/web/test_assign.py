import math

import numpy as np
import orjson
import pytest

from algorithms import DenStream
from algorithms.core.metric import EARTH_RADIUS_M
from tests.worker.web import snapshots
from tests.worker.web.geodesy import great_circle
from worker.errors import UsageError
from worker.web.assign import MAX_POINTS, assign


def assigned(snapshot, points):
    return assign(snapshot, orjson.dumps({"points": points}))["assignments"]


def test_each_point_gets_a_cluster_and_a_distance_in_each_model(serve):
    points = [[-179.5, -17], [-120, 36.1]]
    answer = serve(snapshots.world()).client.post("/assign", json={"points": points}).json()
    over_the_antimeridian, in_california = answer["assignments"]
    assert answer["sequence"] == 7
    assert over_the_antimeridian["kcenter"] == {
        "id": "fiji",
        "distance": pytest.approx(great_circle(points[0], snapshots.FIJI)),
    }
    assert over_the_antimeridian["denstream"]["label"] == -1
    assert over_the_antimeridian["kmeans"]["label"] == 0
    assert in_california["denstream"] == {
        "label": 3,
        "distance": pytest.approx(math.radians(0.1) * EARTH_RADIUS_M),
    }


def test_cosine_distances_are_angles_whatever_the_length():
    [found] = assigned(snapshots.embeddings(32), [[0, 30, 10] + [0] * 29])
    assert found["kcenter"] == {"id": "b", "distance": pytest.approx(math.atan(1 / 3), rel=1e-6)}


def test_hotspots_are_those_that_the_library_predicts():
    random = np.random.default_rng(0)
    model = DenStream(radius=0.3)
    model.insert(
        range(900), random.normal(size=(900, 2)) * 0.5 + np.tile(np.eye(3, 2) * 6, (300, 1))
    )
    hotspots = {found.label: found.micro_centers.tolist() for found in model.clusters()}
    snapshot = snapshots.snapshot("euclidean", denstream=snapshots.denstream(hotspots, 0.3))
    points = random.uniform(-2, 8, (500, 2))

    labels = [found["denstream"]["label"] for found in assigned(snapshot, points.tolist())]
    assert labels == model.predict(points).tolist()
    assert len(set(labels)) > 3


@pytest.mark.parametrize(
    ("metric", "gap"), [("hausdorff", math.dist), ("geo-hausdorff", great_circle)]
)
def test_paths_go_to_the_nearest_by_hausdorff_distance(metric, gap):
    def hausdorff(first, second):
        sides = ((first, second), (second, first))
        return max(min(gap(a, b) for b in to) for start, to in sides for a in start)

    random = np.random.default_rng(1)
    paths = [random.uniform(-80, 80, (random.integers(1, 7), 2)).tolist() for _ in range(60)]
    centres = {f"c{n}": path for n, path in enumerate(paths[:10])}
    snapshot = snapshots.snapshot(metric, kcenter=snapshots.kcenter(centres, 1))

    for path, found in zip(paths, assigned(snapshot, paths), strict=True):
        least = pytest.approx(min(hausdorff(path, centre) for centre in centres.values()))
        assert found["kcenter"]["distance"] == least
        assert hausdorff(path, centres[found["kcenter"]["id"]]) == least


def test_hotspots_without_centres_are_skipped_while_one_has_a_centre():
    section = snapshots.denstream({0: [[0, 0]], 1: [[9, 9]]}, 1)
    snapshot = snapshots.snapshot("euclidean", denstream=section)
    (heavy, light) = section["clusters"]
    heavy["micro_clusters"] = light["micro_clusters"] = []
    del light["center"]
    assert [each["denstream"]["label"] for each in assigned(snapshot, [[0, 1], [9, 9]])] == [0, -1]
    del heavy["center"]
    with pytest.raises(UsageError, match="no centres"):
        assigned(snapshot, [[0, 1]])


def test_models_without_clusters_assign_nothing():
    assert assigned(snapshots.empty(), [[0, 0]]) == [
        {
            "kcenter": {"id": None, "distance": None},
            "denstream": {"label": -1, "distance": None},
            "kmeans": {"label": None, "distance": None},
        }
    ]


@pytest.mark.parametrize("snapshot", [snapshots.world(), snapshots.trips()])
def test_no_points_get_no_assignments(snapshot):
    assert assigned(snapshot, []) == []


@pytest.mark.parametrize(
    ("snapshot", "body", "cause"),
    [
        (snapshots.world(), b"", "must be JSON"),
        (snapshots.world(), b'{"\xff": 1}', "must be JSON"),
        (snapshots.world(), b'{"other": ' + b"[" * 100_000, "must be JSON"),
        (snapshots.world(), {"points": [[1, "2"]]}, r"points\[0\]\[1\]"),
        (snapshots.world(), {"points": [[1, 2], [3]]}, "list of 2 numbers"),
        (snapshots.world(), {"points": [[35, 139]]}, "swapped"),
        (snapshots.world(), {"points": [[0, 0]] * (MAX_POINTS + 1)}, "length <= 10000"),
        (snapshots.embeddings(), {"points": [[0] * 8]}, "zero vector"),
        (snapshots.trips(), {"points": [[]]}, "from 1 to"),
        (snapshots.trips(), {"points": [[[0, 0]] * 10_000] * 11}, "in all"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_cause(snapshot, body, cause):
    with pytest.raises(UsageError, match=cause):
        assign(snapshot, body if isinstance(body, bytes) else orjson.dumps(body))


def test_a_bad_request_is_a_400(serve):
    response = serve(snapshots.world()).client.post("/assign", json={"points": [[35, 139]]})
    assert response.status_code == 400
    assert "swapped" in response.json()["error"]
