import csv
from importlib.resources import files

import numpy as np
import pytest
import shapely

from algorithms import outline
from tests.events import insert
from tests.schemas import validate
from tests.worker.models.crowds import PLANE, crowd
from tests.worker.pipeline.rig import Rig
from worker.models.denstream import adapter

WORLD = shapely.box(-180, -90, 180, 90)


def outlines_of(points, **flags):
    """Each hotspot's outline, once it is shown to be valid and to hold its members."""
    rig = Rig(**{"models": "denstream", "half_life": "none"} | flags)
    rig.read(*(insert(str(n), point) for n, point in enumerate(points.tolist())))
    snapshot = rig.snapshot()
    by_id = rig.labels("denstream")
    labels = np.array([by_id[str(n)] for n in range(len(points))])
    areas = {at: outline(snapshot, at) for at in set(labels.tolist()) - {-1}}
    for label, area in areas.items():
        assert area.is_valid
        assert all(part.exterior.is_ccw for part in shapely.get_parts(area))
        assert shapely.intersects_xy(area, *points[labels == label].T).mean() >= 0.95
    return snapshot, list(areas.values())


@pytest.fixture(scope="module")
def earthquakes():
    with files("worker.cli").joinpath("data/earthquakes.csv").open() as file:
        rows = [[row["longitude"], row["latitude"]] for row in csv.DictReader(file)]
    return np.array(rows, float)


@pytest.mark.parametrize(("shards", "vectors"), [(1, "json"), (8, "base64")])
def test_outlines_hold_the_earthquakes(earthquakes, shards, vectors):
    _, areas = outlines_of(earthquakes, radius="80km", shards=shards, vectors=vectors)
    assert len(areas) > 20
    assert all(WORLD.covers(area) for area in areas)
    assert any(area.bounds[0] == -180 and area.bounds[2] == 180 for area in areas)
    assert shapely.union_all(areas).area < WORLD.area / 10


@pytest.mark.parametrize("most_discs", [10_000, 90])
def test_outlines_hold_the_micro_clusters_that_are_left_out(earthquakes, monkeypatch, most_discs):
    monkeypatch.setattr(adapter, "USUAL_BYTES", 0)
    monkeypatch.setattr(adapter, "USUAL_VECTORS", 90)
    monkeypatch.setattr(adapter, "MOST_DISCS", most_discs)
    snapshot, _ = outlines_of(earthquakes, radius="80km")
    validate("snapshot", snapshot)
    hotspots = snapshot["denstream"]["clusters"]
    assert snapshot["denstream"]["omitted"] > 100
    assert sum(len(each.get("omitted_discs", ())) for each in hotspots) <= most_discs


@pytest.mark.parametrize("place", [(180, 0), (-179.9, 70), (0, 90), (33, -90), (100, 89)], ids=str)
def test_an_outline_at_a_pole_or_the_antimeridian_holds_little_else(place):
    metric = Rig().static.metric
    random = np.random.default_rng(0)
    middle = metric.vectors(np.array([place], float))
    points = metric.coordinates(middle + random.normal(0, 0.01, (1000, 3)))
    _, (area,) = outlines_of(points, radius="30km", shards=2)
    assert WORLD.covers(area)
    probes = metric.coordinates(middle + random.normal(0, 0.1, (1000, 3)))
    is_far = np.linalg.norm(metric.vectors(probes) - middle, axis=1) > 0.06
    assert not shapely.intersects_xy(area, *probes[is_far].T).any()


def test_a_ring_on_a_plane_has_a_hole():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 2000)
    _, (area,) = outlines_of(
        20 * np.column_stack([np.cos(angles), np.sin(angles)]), reach=6, **PLANE
    )
    assert len(area.interiors) == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"vectors": "none"}, "set vectors"),
        ({"metric": "cosine"}, "needs the metric geo"),
        ({"models": "kmeans"}, "add denstream"),
    ],
)
def test_a_snapshot_without_outlines_says_why(flags, cause):
    rig = Rig(**PLANE | {"models": "denstream"} | flags)
    rig.read(*crowd("a", (5, 5), 20))
    with pytest.raises(ValueError, match=cause):
        outline(rig.snapshot(), 0)
