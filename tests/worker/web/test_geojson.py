import numpy as np
import pytest
import shapely
from shapely.geometry import shape

from algorithms.core.sphere import disc
from tests.events import scattered
from tests.worker.pipeline.rig import ALL_MODELS, Rig
from tests.worker.web import snapshots
from tests.worker.web.geodesy import great_circle
from worker.web.scene import cut_path, feature_collection

PLACES = [[0, 0], [180, 0], [-180, 50], [179.99, -17], [0, 90], [77, -90], [20, 85], [-170, -60]]
RADII_M = [30, 500_000, 2_700_000, 10_007_557.22, 15_000_000, 19_500_000, 20_015_115]


def check_disc(center, radius, random):
    area = disc(center, radius)
    assert area.is_valid
    assert shapely.box(-180, -90, 180, 90).covers(area)
    assert all(part.exterior.is_ccw for part in shapely.get_parts(area))

    near = center + random.normal(size=(300, 2)) * radius / 111_000
    near[:, 0] = (near[:, 0] + 180) % 360 - 180
    anywhere = random.uniform((-180, -90), (180, 90), (300, 2))
    probes = np.vstack([anywhere, near[np.abs(near[:, 1]) < 90]])
    distances = great_circle(center, probes)
    is_clear = np.abs(distances - radius) > 0.02 * radius
    is_inside = shapely.contains_xy(area, *probes.T)
    assert (is_inside == (distances < radius))[is_clear].all()


@pytest.mark.parametrize("center", PLACES, ids=str)
def test_a_disc_holds_what_is_within_its_radius_at_the_poles_and_the_antimeridian(center):
    for radius in [*RADII_M, great_circle(center, [0, 90]) or 1]:
        check_disc(center, radius, np.random.default_rng(0))


def test_a_disc_holds_what_is_within_its_radius_anywhere():
    random = np.random.default_rng(1)
    for _ in range(150):
        center = random.uniform((-180, -90), (180, 90)).tolist()
        check_disc(center, 10 ** random.uniform(5, 7.3), random)


def test_the_route_has_a_valid_feature_for_everything(serve):
    response = serve(snapshots.world()).client.get("/snapshot.geojson")
    assert response.headers["content-type"] == "application/geo+json"
    features = response.json()["features"]
    assert all(shape(feature["geometry"]).is_valid for feature in features)
    kinds = [
        (feature["properties"]["model"], feature["properties"]["kind"]) for feature in features
    ]
    assert {kind: kinds.count(kind) for kind in kinds} == {
        ("kcenter", "cover"): 3,
        ("kcenter", "center"): 3,
        ("denstream", "outline"): 1,
        ("denstream", "micro_cluster"): 2,
        ("denstream", "center"): 1,
        ("kmeans", "center"): 2,
    }
    fiji = [f["geometry"]["type"] for f in features if f["properties"].get("id") == "fiji"]
    assert fiji == ["MultiPolygon", "Point"]


def test_centres_may_be_in_base64_or_left_out():
    features = {}
    for vectors in ("json", "base64", "none"):
        rig = Rig(vectors=vectors, examples=2, **ALL_MODELS)
        rig.read(*scattered(300, seed=0))
        features[vectors] = feature_collection(rig.snapshot())["features"]
    for plain, packed in zip(features["json"], features["base64"], strict=True):
        assert packed["properties"] == plain["properties"]
        assert shape(packed["geometry"]).hausdorff_distance(shape(plain["geometry"])) < 1e-3
    outlines = [f["properties"] for f in features["json"] if f["properties"]["kind"] == "outline"]
    assert {len(each["examples"]) for each in outlines} == {2}
    assert {(f["properties"]["kind"], f["geometry"]) for f in features["none"]} == {
        ("center", None)
    }


def test_a_radius_of_zero_covers_no_area():
    snapshot = snapshots.snapshot(kcenter=snapshots.kcenter({"a": [1, 2]}, 0))
    assert [f["properties"]["kind"] for f in feature_collection(snapshot)["features"]] == ["center"]


def test_paths_are_cut_at_the_antimeridian():
    over, still = (f["geometry"] for f in feature_collection(snapshots.trips())["features"])
    assert over["coordinates"] == [[[179, 10], [180, 11]], [[-180, 11], [-179, 12]]]
    assert still == {"type": "Point", "coordinates": [170, 0]}
    assert cut_path([[-179, 0], [177, 4]]) == [[[-179, 0], [-180, 1]], [[180, 1], [177, 4]]]
    assert cut_path([[180, 0], [-180, 4]])[1] == [[-180, 0], [-180, 4]]


def test_other_metrics_have_no_geojson(serve):
    response = serve(snapshots.plane()).client.get("/snapshot.geojson")
    assert response.status_code == 404
    assert "metric geo" in response.json()["error"]
