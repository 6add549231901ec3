"""DenStream's part of a snapshot. It lists every hotspot, and as many vectors as fit."""

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.metric import Metric
from algorithms.denstream import Density, Hotspot
from algorithms.denstream.outlines import covering_discs, has_outlines
from worker.models.denstream.answer import HotspotAnswer
from worker.models.member_model import list_examples, omitted_examples
from worker.models.model import Json
from worker.models.times import iso_time
from worker.models.vectors import VectorFormat

# The most that each takes besides its centre and examples.
HOTSPOT_BYTES, _MICRO_BYTES = 160, 90
# Micro-clusters are listed until the section has this size, or this many vectors if that is more.
_USUAL_BYTES, _USUAL_VECTORS = 750_000, 1000
# The discs that stand in for omitted micro-clusters in outlines.
_MOST_DISCS, _DISC_BYTES = 10_000, 60


def section_of(
    answer: HotspotAnswer, density: Density, vectors: VectorFormat, most_bytes: int
) -> Json:
    """Leaves out the lightest micro-clusters first, and then the lightest hotspots' centres.

    Examples take at most half of the room that the hotspots leave.
    """
    hotspots = answer.clusters[: most_bytes // HOTSPOT_BYTES]
    clusters: list[Json] = [
        {
            "label": hotspot.label,
            "weight": hotspot.weight,
            **({} if first_seen_us is None else {"first_seen": iso_time(first_seen_us)}),
            "growth": float(f"{growth:.4g}"),
        }
        for hotspot, first_seen_us, growth in zip(
            hotspots, answer.first_seen_us, answer.growth, strict=False
        )
    ]
    spare_bytes = most_bytes - len(hotspots) * HOTSPOT_BYTES
    spare_bytes -= list_examples(clusters, answer.examples, spare_bytes // 2)
    with_center = spare_bytes // max(1, vectors.center_bytes)
    spare_bytes -= len(hotspots) * vectors.center_bytes
    micro_bytes = vectors.center_bytes + _MICRO_BYTES
    usual = max(_USUAL_BYTES // micro_bytes, _USUAL_VECTORS) - len(hotspots)
    weights = np.concatenate([np.zeros(0), *(hotspot.micro_weights for hotspot in hotspots)])
    micro_count = max(0, min(usual, spare_bytes // micro_bytes)) if vectors.name != "none" else 0
    disc_count = 0
    if micro_count < len(weights) and vectors.name != "none" and has_outlines(vectors.metric):
        disc_count = max(_MOST_DISCS, len(hotspots))
        disc_count = max(0, min(disc_count, spare_bytes // 2 // _DISC_BYTES))
        micro_count = min(
            micro_count, max(0, spare_bytes - disc_count * _DISC_BYTES) // micro_bytes
        )
    is_listed = np.zeros(len(weights), np.bool_)
    is_listed[np.argsort(-weights, kind="stable")[:micro_count]] = True
    start = 0
    for number, (cluster, hotspot) in enumerate(zip(clusters, hotspots, strict=True)):
        listed = is_listed[start : start + len(hotspot.micro_weights)]
        start += len(listed)
        micro_clusters = zip(
            hotspot.micro_centers[listed],
            hotspot.micro_radii[listed].tolist(),
            hotspot.micro_weights[listed].tolist(),
            strict=True,
        )
        if number < with_center:
            cluster |= vectors.center(hotspot.center)
        cluster["micro_clusters"] = [
            {**vectors.center(center), "radius": radius, "weight": weight}
            for center, radius, weight in micro_clusters
        ]
    if disc_count:
        discs = _omitted_discs(hotspots, ~is_listed, vectors.metric, density.radius, disc_count)
        for number in sorted(discs)[:disc_count]:
            clusters[number]["omitted_discs"] = discs[number]
    total = sum(len(hotspot.micro_weights) for hotspot in answer.clusters)
    return {
        "radius": density.radius,
        "reach": density.reach,
        "omitted": answer.omitted + total - int(is_listed.sum()),
        "omitted_hotspots": len(answer.clusters) - len(hotspots),
        **omitted_examples(clusters, answer.examples),
        "clusters": clusters,
    }


def _omitted_discs(
    hotspots: list[Hotspot], is_omitted: Array, metric: Metric, radius: float, most: int
) -> dict[int, list[list[float]]]:
    centers = np.concatenate([hotspot.micro_centers for hotspot in hotspots])
    radii = np.concatenate([hotspot.micro_radii for hotspot in hotspots])
    numbers = np.repeat(np.arange(len(hotspots)), [len(each.micro_radii) for each in hotspots])
    omitted = centers[is_omitted], radii[is_omitted], numbers[is_omitted]
    return covering_discs(*omitted, metric, radius, most)
