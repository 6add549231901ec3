"""A snapshot in two dimensions, for the page and the plot."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from algorithms.arrays import Array
from algorithms.metric import Metric
from worker.settings import MODELS
from worker.web.snapshot import Json, clusters_of, metric_of

MAX_FITTED_ROWS = 256


@dataclass(frozen=True)
class Flattening:
    """Takes points to two dimensions. Distances survive unless the surface is a projection."""

    metric: Metric
    surface: Literal["globe", "plane", "projection"]
    origin: Array
    axes: Array
    kept: float = 1.0
    """The share of the fitted points' variance that the two axes show."""

    @classmethod
    def fitting(cls, metric: Metric, coordinates: Array) -> "Flattening":
        origin, axes = np.zeros(metric.dimensions), np.eye(metric.dimensions, 2)
        if metric.is_geo:
            return cls(metric, "globe", origin, axes)
        if metric.dimensions <= 2 and not metric.is_spherical:
            return cls(metric, "plane", origin, axes)
        if not len(coordinates):
            return cls(metric, "projection", origin, axes)
        sample = _directions(metric, coordinates[:: len(coordinates) // MAX_FITTED_ROWS + 1])
        origin = sample.mean(axis=0)
        scores, spreads, components = np.linalg.svd(sample - origin, full_matrices=False)
        # A component's sign is arbitrary. Settling it keeps the picture from flipping.
        signs = np.where((scores[:, :2] ** 3).sum(axis=0) < 0, -1, 1)
        axes[:, : len(signs)] = components[:2].T * signs
        variances = spreads**2
        kept = variances[:2].sum() / variances.sum() if variances.any() else 1.0
        return cls(metric, "projection", origin, axes, float(kept))

    def __call__(self, coordinates: Any) -> Array:
        """Flattens a point, or a list of them."""
        return (_directions(self.metric, np.asarray(coordinates)) - self.origin) @ self.axes


def centre_coordinates(snapshot: Json) -> Array:
    """The centres of every model, or their vertices, as rows."""
    rows = [cluster["center"] for model in MODELS for cluster in clusters_of(snapshot, model)]
    return np.vstack([np.empty((0, snapshot["dimensions"])), *rows])


def scene(snapshot: Json, flatten: Flattening | None = None) -> Json:
    """The snapshot with two numbers for each position, and the surface to draw them on."""
    flatten = flatten or Flattening.fitting(metric_of(snapshot), centre_coordinates(snapshot))

    def flattened(cluster: Json) -> Json:
        flat = {**cluster, "center": flatten(cluster["center"]).tolist()}
        if "micro_clusters" in cluster:
            flat["micro_clusters"] = [flattened(micro) for micro in cluster["micro_clusters"]]
        return flat

    sections = {
        model: {**snapshot[model], "clusters": list(map(flattened, clusters_of(snapshot, model)))}
        for model in MODELS
        if model in snapshot
    }
    return {**snapshot, **sections, "surface": flatten.surface, "kept": flatten.kept}


def _directions(metric: Metric, coordinates: Array) -> Array:
    """Under the cosine metric, a vector's length means nothing."""
    if metric.name != "cosine":
        return coordinates
    scaled = coordinates / np.abs(coordinates).max(axis=-1, keepdims=True)
    return scaled / np.linalg.norm(scaled, axis=-1, keepdims=True)
