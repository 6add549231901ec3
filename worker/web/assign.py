"""The clusters that new points would fall in, going by a snapshot alone."""

from typing import Annotated, Any

import msgspec

from algorithms.core.arrays import Ragged
from algorithms.core.metric import Metric
from worker.errors import UsageError, as_usage_error
from worker.models import MODEL_NAMES, model_class
from worker.models.model import Json, metric_of

MAX_POINTS = 10_000
_MAX_PATHS = 1000
_MAX_VERTICES_IN_ALL = 100_000


class _PointsRequest(msgspec.Struct):
    """The body of a request to label points."""

    points: Annotated[list[list[float]], msgspec.Meta(max_length=MAX_POINTS)]


class _PathsRequest(msgspec.Struct):
    """The body of a request to label trajectories."""

    points: Annotated[list[list[list[float]]], msgspec.Meta(max_length=_MAX_PATHS)]


def assign(snapshot: Json, body: bytes) -> Json:
    """For each point of a request, its cluster and distance in each model that is on."""
    metric = metric_of(snapshot)
    points = _read_points(body, metric)
    assignments: list[Json] = [{} for _ in range(points.size)]
    for name in filter(snapshot.__contains__, MODEL_NAMES):
        model = model_class(name)
        labels, distances = model.predict(snapshot[name], metric, points)
        for each, label, distance in zip(
            assignments, labels.tolist(), distances.tolist(), strict=True
        ):
            each[name] = {model.label_field: label, "distance": distance}
    return {"sequence": snapshot["sequence"], "assignments": assignments}


def _read_points(body: bytes, metric: Metric) -> Ragged:
    try:
        request: Any = msgspec.json.decode(
            body, type=_PathsRequest if metric.has_paths else _PointsRequest
        )
    except (ValueError, RecursionError) as error:
        example = "[[[x, y], [x, y], ...], ...]" if metric.has_paths else "[[x, y], ...]"
        raise UsageError(f'the body must be JSON like {{"points": {example}}}: {error}') from None
    vertices = request.points
    if metric.has_paths:
        vertices = [vertex for path in request.points for vertex in path]
    if len(vertices) > _MAX_VERTICES_IN_ALL:
        raise UsageError(f"the paths of one request may have {_MAX_VERTICES_IN_ALL} points in all")
    if any(len(vertex) != metric.dimensions for vertex in vertices):
        raise UsageError(f"each point must be a list of {metric.dimensions} numbers")
    with as_usage_error():
        return metric.checked(request.points)
