"""The clusters that new points would fall in, going by a snapshot alone."""

from typing import Annotated, Any

import msgspec
import numpy as np
from scipy.spatial.distance import cdist, directed_hausdorff

from algorithms.arrays import Array, Ragged
from algorithms.denstream.density import JOIN_RADII, SLACK
from algorithms.labels import NO_LABEL
from algorithms.metric import Metric
from worker.errors import UsageError, as_usage_error
from worker.settings import MODELS
from worker.web.snapshot import Json, metric_of

MAX_POINTS = 10_000
MAX_PATHS = 1000
MAX_VERTICES_IN_ALL = 100_000

_DISTANCES_AT_ONCE = 1 << 20


class _Points(msgspec.Struct):
    points: Annotated[list[list[float]], msgspec.Meta(max_length=MAX_POINTS)]


class _Paths(msgspec.Struct):
    points: Annotated[list[list[list[float]]], msgspec.Meta(max_length=MAX_PATHS)]


def assign(snapshot: Json, body: bytes) -> Json:
    """For each point of a request, its cluster and distance in each model that is on."""
    metric = metric_of(snapshot)
    points = _read_points(body, metric)
    assignments: list[Json] = [{} for _ in range(points.size)]
    for model in MODELS:
        if model not in snapshot:
            continue
        section, key = snapshot[model], "id" if model == "kcenter" else "label"
        if model == "denstream":
            found = _in_hotspots(section, metric, points)
        else:
            found = _at_nearest_centre(section["clusters"], key, metric, points)
        for assignment, (name, distance) in zip(assignments, found, strict=True):
            assignment[model] = {key: name, "distance": distance}
    return {"sequence": snapshot["sequence"], "assignments": assignments}


def _read_points(body: bytes, metric: Metric) -> Ragged:
    try:
        request: Any = msgspec.json.decode(body, type=_Paths if metric.has_paths else _Points)
    except (ValueError, RecursionError) as error:
        example = "[[[x, y], [x, y], ...], ...]" if metric.has_paths else "[[x, y], ...]"
        raise UsageError(f'the body must be JSON like {{"points": {example}}}: {error}') from None
    vertices = request.points
    if metric.has_paths:
        vertices = [vertex for path in request.points for vertex in path]
    if len(vertices) > MAX_VERTICES_IN_ALL:
        raise UsageError(f"the paths of one request may have {MAX_VERTICES_IN_ALL} points in all")
    if any(len(vertex) != metric.dimensions for vertex in vertices):
        raise UsageError(f"each point must be a list of {metric.dimensions} numbers")
    with as_usage_error():
        return metric.checked(request.points)


def _at_nearest_centre(
    clusters: list[Json], key: str, metric: Metric, points: Ragged
) -> list[tuple[Any, float | None]]:
    if not clusters:
        return [(None, None)] * points.size
    centres = [cluster["center"] for cluster in clusters]
    if metric.has_paths:
        rows, distances = _nearest_paths(metric, points, metric.checked(centres))
    else:
        rows, distances = _nearest(metric, points.values, np.array(centres))
    return [(clusters[row][key], d) for row, d in zip(rows, distances.tolist(), strict=True)]


def _in_hotspots(section: Json, metric: Metric, points: Ragged) -> list[tuple[Any, float | None]]:
    parts = [
        {"label": hotspot["label"], "center": micro["center"]}
        for hotspot in section["clusters"]
        for micro in hotspot["micro_clusters"]
    ]
    farthest = JOIN_RADII * section["radius"] * (1 + SLACK)
    return [
        (NO_LABEL if distance is None or distance > farthest else label, distance)
        for label, distance in _at_nearest_centre(parts, "label", metric, points)
    ]


def _nearest(metric: Metric, points: Array, centres: Array) -> tuple[Array, Array]:
    """For each point, the row of its nearest centre and the distance to it."""
    vectors, targets = metric.vectors(points), metric.vectors(centres)
    rows, chords = np.empty(len(points), np.int64), np.empty(len(points))
    step = _DISTANCES_AT_ONCE // len(centres) + 1
    for start in range(0, len(points), step):
        part = slice(start, start + step)
        table = cdist(vectors[part], targets)
        rows[part], chords[part] = table.argmin(axis=1), table.min(axis=1)
    return rows, metric.distance(chords)


def _nearest_paths(metric: Metric, paths: Ragged, centres: Ragged) -> tuple[Array, Array]:
    paths, centres = (Ragged(metric.vectors(r.values), r.offsets) for r in (paths, centres))
    rows, chords = np.zeros(paths.size, np.int64), np.full(paths.size, np.inf)
    # Two paths are at least as far apart as any two like sides of their bounding boxes.
    bounds = cdist(_boxes(paths), _boxes(centres), "chebyshev")
    for index in range(paths.size):
        path = paths.row(index)
        for row in np.argsort(bounds[index], kind="stable"):
            if bounds[index, row] >= chords[index]:
                break
            centre = centres.row(row)
            chord = max(directed_hausdorff(path, centre)[0], directed_hausdorff(centre, path)[0])
            if chord < chords[index]:
                rows[index], chords[index] = row, chord
    return rows, metric.distance(chords)


def _boxes(paths: Ragged) -> Array:
    starts = paths.offsets[:-1]
    return np.hstack([side.reduceat(paths.values, starts) for side in (np.minimum, np.maximum)])
