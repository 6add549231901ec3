"""The published snapshot as JSON."""

from typing import Any, NamedTuple

import numpy as np
import orjson

from algorithms.arrays import Array
from algorithms.denstream import Density, DenStreamAnswer
from algorithms.kcenter import KCenterAnswer
from algorithms.kmeans import KMeansAnswer
from algorithms.metric import Metric
from worker.pipeline.plan import Plan
from worker.pipeline.room import denstream_entries

SCHEMA = 1


class Head(NamedTuple):
    sequence: int
    published_us: int
    clock_us: int | None
    points: int
    offsets: dict[str, dict[str, int]]


def sections(
    plan: Plan,
    kcenter: KCenterAnswer | None,
    denstream: DenStreamAnswer | None,
    kmeans: KMeansAnswer | None,
) -> dict[str, orjson.Fragment]:
    """Each model's section, ready to be used in any number of snapshots."""
    metric, built = plan.shape.metric, {}
    if kcenter:
        built["kcenter"] = _kcenter(kcenter, metric)
    if denstream and plan.shape.density:
        built["denstream"] = _denstream(denstream, metric, plan.shape.density)
    if kmeans:
        built["kmeans"] = _kmeans(kmeans, metric)
    return {
        name: orjson.Fragment(orjson.dumps(section, option=orjson.OPT_SERIALIZE_NUMPY))
        for name, section in built.items()
    }


def encode(plan: Plan, head: Head, model_sections: dict[str, orjson.Fragment]) -> bytes:
    return orjson.dumps(
        {
            "schema": SCHEMA,
            "sequence": head.sequence,
            "published_at": _iso(head.published_us),
            "event_time": None if head.clock_us is None else _iso(head.clock_us),
            "metric": plan.shape.metric.name,
            "dimensions": plan.shape.metric.dimensions,
            "shards": plan.shape.shards,
            "points": head.points,
            "offsets": head.offsets,
            **model_sections,
        }
    )


def _kcenter(answer: KCenterAnswer, metric: Metric) -> dict[str, Any]:
    clusters = zip(answer.center_ids, answer.centers, answer.sizes, answer.radii, strict=True)
    return {
        "radius": float(answer.radius),
        "lower_bound": float(answer.lower_bound),
        "ratio": float(answer.ratio),
        "witnesses": answer.witness_ids,
        "clusters": [
            {"id": id_, "center": _point(center, metric), "size": size, "radius": float(radius)}
            for id_, center, size, radius in clusters
        ],
    }


def _kmeans(answer: KMeansAnswer, metric: Metric) -> dict[str, Any]:
    clusters = zip(answer.labels, answer.centers, answer.sizes, strict=True)
    return {
        "cost": float(answer.cost),
        "clusters": [
            {"label": label, "center": _point(center, metric), "size": size}
            for label, center, size in clusters
        ],
    }


def _denstream(answer: DenStreamAnswer, metric: Metric, density: Density) -> dict[str, Any]:
    room = denstream_entries(metric)
    hotspots = answer.clusters[: room // 2]
    weights = np.concatenate([np.zeros(0), *(hotspot.micro_weights for hotspot in hotspots)])
    is_kept = np.zeros(len(weights), np.bool_)
    is_kept[np.argsort(-weights, kind="stable")[: room - len(hotspots)]] = True
    clusters, start = [], 0
    for hotspot in hotspots:
        kept = is_kept[start : start + len(hotspot.micro_weights)]
        start += len(kept)
        micro_clusters = zip(
            _point(hotspot.micro_centers[kept], metric),
            hotspot.micro_radii[kept].tolist(),
            hotspot.micro_weights[kept].tolist(),
            strict=True,
        )
        clusters.append(
            {
                "label": hotspot.label,
                "center": _point(hotspot.center, metric),
                "weight": hotspot.weight,
                "micro_clusters": [
                    {"center": center, "radius": radius, "weight": weight}
                    for center, radius, weight in micro_clusters
                ],
            }
        )
    total = sum(len(hotspot.micro_weights) for hotspot in answer.clusters)
    return {
        "radius": density.radius,
        "reach": density.reach,
        "omitted": answer.omitted + total - int(is_kept.sum()),
        "clusters": clusters,
    }


def _point(coordinates: Array, metric: Metric) -> Array:
    return np.ascontiguousarray(coordinates, metric.dtype)


def _iso(time_us: int) -> str:
    return f"{np.datetime64(time_us, 'us')}".rstrip("0").rstrip(".") + "Z"
