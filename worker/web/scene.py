"""A snapshot in two dimensions, for the page and the plot."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any, Literal

import msgspec
import numpy as np
import shapely
from shapely.affinity import translate
from shapely.geometry import mapping
from shapely.geometry.base import BaseGeometry

from algorithms import outline
from algorithms.core.arrays import Array
from algorithms.core.metric import Metric
from algorithms.core.sphere import disc
from worker.errors import ShoalError
from worker.models import MODEL_NAMES
from worker.models.model import Json, read_center
from worker.pipeline.snapshot import SCHEMA

# Reading a snapshot.


class _Header(msgspec.Struct):
    schema: int
    published_at: datetime


def published_at(record: bytes) -> datetime:
    """Raises ShoalError if the record is not a snapshot that this version can read."""
    with suppress(msgspec.DecodeError):
        if (header := msgspec.json.decode(record, type=_Header)).schema == SCHEMA:
            return header.published_at
    raise ShoalError(
        f"the newest record is not a snapshot of schema {SCHEMA}: "
        "serve it with the version of Shoal that the workers run"
    )


def parse(record: bytes) -> Json:
    published_at(record)
    return msgspec.json.decode(record)


def metric_of(snapshot: Json) -> Metric:
    return Metric(snapshot["metric"], snapshot["dimensions"])


def clusters_of(snapshot: Json, model: str) -> list[Json]:
    """A model's clusters, which are none if it is off."""
    return snapshot[model]["clusters"] if model in snapshot else []


# Projecting points to two dimensions.


MAX_FITTED_ROWS = 256


@dataclass(frozen=True)
class Projection:
    """Leaves geo and 2-D points as they are, and gives others' first two principal components."""

    metric: Metric
    surface: Literal["globe", "plane", "projection"]
    origin: Array
    axes: Array
    explained_variance: float = 1.0
    """The share of the fitted points' variance that the two axes show."""

    @classmethod
    def fitting(cls, metric: Metric, coordinates: Array) -> "Projection":
        origin = np.zeros(metric.dimensions)
        axes = np.eye(metric.dimensions, 2)
        if metric.is_geo:
            return cls(metric, "globe", origin, axes)
        if metric.dimensions <= 2 and not metric.is_spherical:
            return cls(metric, "plane", origin, axes)
        if not len(coordinates):
            return cls(metric, "projection", origin, axes)
        sample = _directions(metric, coordinates[:: len(coordinates) // MAX_FITTED_ROWS + 1])
        origin = sample.mean(axis=0)
        scores, spreads, components = np.linalg.svd(sample - origin, full_matrices=False)
        # A component's sign is arbitrary. Fixing it keeps the picture from flipping.
        signs = np.where((scores[:, :2] ** 3).sum(axis=0) < 0, -1, 1)
        axes[:, : len(signs)] = components[:2].T * signs
        variances = spreads**2
        share = variances[:2].sum() / variances.sum() if variances.any() else 1.0
        return cls(metric, "projection", origin, axes, float(share))

    def __call__(self, coordinates: Any) -> Array:
        """Projects a point, or a list of them."""
        return (_directions(self.metric, np.asarray(coordinates)) - self.origin) @ self.axes


def _directions(metric: Metric, coordinates: Array) -> Array:
    """Under the cosine metric, a vector's length means nothing."""
    if metric.name != "cosine":
        return coordinates
    scaled = coordinates / np.abs(coordinates).max(axis=-1, keepdims=True)
    return scaled / np.linalg.norm(scaled, axis=-1, keepdims=True)


# Cutting and joining shapes at the antimeridian.


def cut_path(path: list[list[float]]) -> list[list[list[float]]]:
    """The stretches of a path between its crossings of the antimeridian."""
    stretches = [[path[0]]]
    for (longitude, latitude), after in pairwise(path):
        if abs(after[0] - longitude) > 180:
            edge = 180.0 if longitude > 0 else -180.0
            run = after[0] + 2 * edge - longitude
            crossing = latitude + (after[1] - latitude) * (edge - longitude) / (run or 1)
            stretches[-1].append([edge, crossing])
            stretches.append([[-edge, crossing]])
        stretches[-1].append(after)
    return stretches


def rejoined(area: BaseGeometry, longitude: float) -> BaseGeometry:
    """An area that was cut at the antimeridian, in one piece around `longitude`."""
    west, _, east, _ = area.bounds
    if not east - west > 180:
        return area
    parts = [
        translate(part, 360 * round((longitude - part.centroid.x) / 360))
        for part in shapely.get_parts(area)
    ]
    return shapely.union_all(parts)


def centers_of(snapshot: Json, clusters: list[Json]) -> list[Array]:
    """The centres of those clusters that have one."""
    metric = metric_of(snapshot)
    return [read_center(each["center"], metric) for each in clusters if "center" in each]


def all_centers(snapshot: Json) -> Array:
    """The centres of every model, or their vertices, as rows."""
    clusters = [cluster for model in MODEL_NAMES for cluster in clusters_of(snapshot, model)]
    return np.vstack([np.empty((0, snapshot["dimensions"])), *centers_of(snapshot, clusters)])


def scene(snapshot: Json) -> Json:
    """The snapshot as the page draws it.

    Centres have two coordinates, and micro-clusters are only counted. `rings` are those of a
    hotspot's outline or a representative's circle, and `anchor` is a point inside an outline that
    does not hold its centre.
    """
    metric = metric_of(snapshot)
    project = Projection.fitting(metric, all_centers(snapshot))
    has_areas = project.surface != "projection" and metric.dimensions == 2 and not metric.has_paths

    def drawn(cluster: Json) -> Json:
        shown = {key: value for key, value in cluster.items() if key != "omitted_discs"}
        if "micro_clusters" in cluster:
            shown["micro_clusters"] = len(cluster["micro_clusters"])
        if "center" not in cluster:
            return shown
        shown["center"] = center = project(read_center(cluster["center"], metric)).tolist()
        if has_areas and (area := _area(snapshot, cluster, center)):
            rings = shapely.get_rings(shapely.get_parts(area))
            shown["rings"] = [shapely.get_coordinates(ring).tolist() for ring in rings]
            # The mean of a curved hotspot can lie outside it.
            if "micro_clusters" in cluster and not shapely.intersects_xy(area, *center):
                shown["anchor"] = list(area.point_on_surface().coords[0])
        return shown

    sections = {
        model: snapshot[model] | {"clusters": list(map(drawn, clusters_of(snapshot, model)))}
        for model in MODEL_NAMES
        if model in snapshot
    }
    about = {"surface": project.surface, "explained_variance": project.explained_variance}
    return snapshot | sections | about


def _area(snapshot: Json, cluster: Json, center: list[float]) -> BaseGeometry | None:
    is_geo = metric_of(snapshot).is_geo
    if "micro_clusters" in cluster:
        area = outline(snapshot, cluster)
    elif radius := cluster.get("radius"):
        area = disc(center, radius) if is_geo else shapely.Point(center).buffer(radius)
    else:
        return None
    return rejoined(area, center[0]) if is_geo else area


# A geo snapshot as GeoJSON (RFC 7946).


_ABOUT = ("group", "sequence", "published_at", "event_time", "points")
_GEOMETRY_FIELDS = ("center", "micro_clusters", "omitted_discs")


def feature_collection(snapshot: Json) -> Json:
    about = {key: snapshot[key] for key in _ABOUT if key in snapshot}
    return {"type": "FeatureCollection", "snapshot": about, "features": list(_features(snapshot))}


def _features(snapshot: Json) -> Iterator[Json]:
    """Areas come first, because viewers draw in order. A cluster with no centre has no geometry."""
    metric = metric_of(snapshot)

    def place(cluster: Json) -> Any:
        return read_center(cluster["center"], metric).tolist()

    def center(cluster: Json) -> Json | None:
        shape = _path if metric.has_paths else _point
        return shape(place(cluster)) if "center" in cluster else None

    representatives = clusters_of(snapshot, "kcenter")
    hotspots = clusters_of(snapshot, "denstream")
    for cluster in representatives:
        if "center" in cluster and not metric.has_paths:
            area = disc(place(cluster), cluster["radius"])
            if not area.is_empty:
                yield _feature("kcenter", "cover", mapping(area), cluster)
    for cluster in hotspots:
        if "center" in cluster:
            yield _feature("denstream", "outline", mapping(outline(snapshot, cluster)), cluster)
    for cluster in hotspots:
        for micro in cluster["micro_clusters"]:
            facts = {"label": cluster["label"], **micro}
            yield _feature("denstream", "micro_cluster", center(micro), facts)
        yield _feature("denstream", "center", center(cluster), cluster)
    for cluster in clusters_of(snapshot, "kmeans"):
        yield _feature("kmeans", "center", center(cluster), cluster)
    for cluster in representatives:
        yield _feature("kcenter", "center", center(cluster), cluster)


def _feature(model: str, kind: str, geometry: Json | None, cluster: Json) -> Json:
    facts = {key: value for key, value in cluster.items() if key not in _GEOMETRY_FIELDS}
    properties = {"model": model, "kind": kind, **facts}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _point(place: list[float]) -> Json:
    return {"type": "Point", "coordinates": place}


def _path(path: list[list[float]]) -> Json:
    lines = [line for line in cut_path(path) if any(place != line[0] for place in line)]
    if not lines:
        return _point(path[0])
    if len(lines) == 1:
        return {"type": "LineString", "coordinates": lines[0]}
    return {"type": "MultiLineString", "coordinates": lines}
