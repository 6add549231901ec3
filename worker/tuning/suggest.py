"""The settings that suit a sample, each with its reason.

`suggestions` is what `shoal suggest` prints, and `with_suggested_density` fills in what
`shoal cluster` was not given. Below them are the steps: DenStream's density for the whole and for
each large group, and `bounds` that leave out misplaced points.
"""

import math
from collections import Counter
from dataclasses import replace
from statistics import median, median_low
from typing import Any, NamedTuple

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.metric import EARTH_RADIUS_M, Metric
from algorithms.denstream import SuggestedDensity, suggest_density
from algorithms.denstream.density import MAX_HALF_LIFE_S
from algorithms.kcenter import suggest_outliers
from worker.config.settings import Settings
from worker.config.values import Length, spell_duration, spell_length
from worker.errors import UsageError
from worker.pipeline.config import model_names
from worker.tuning.sample import Sample, SampledPoints

_POINTS_IN_SHARD = 10_000_000
_BYTES_IN_SHARD = 4e9
_EXAMPLES = 5

# A group with this many sampled points gets settings of its own. If none has, those of the
# largest small groups decide the default.
_LARGE_GROUP = 100
_SMALL_GROUP = 20
_MAX_LARGE_GROUPS = 50
_MAX_SMALL_GROUPS = 5

_GEO = Metric("geo")
_MIN_POINTS_FOR_BOX = 20
# A point is far at this many times the distance within which 99% lie, and at least at 50 km.
_FAR_FACTOR = 3
_MIN_FAR_M = 50_000
# This box crosses the antimeridian, and holds the globe but a strip of 22 cm along longitude 0.
_ALL_BUT_ZERO = (0.000001, -90.0, -0.000001, 90.0)

_Box = tuple[float, float, float, float]


class Suggestion(NamedTuple):
    """One proposed setting, with the reason for it."""

    key: str
    value: str | int | float
    reason: str


class Suggestions(NamedTuple):
    """All that `shoal suggest` proposes."""

    settings: list[Suggestion]
    near_duplicates: list[Suggestion]  # For embeddings, in place of DenStream's settings above.
    by_group: dict[str, list[Suggestion]]


def with_suggested_density(sample: Sample, settings: Settings) -> Settings:
    """`settings` with a suggested radius, min-weight and reach wherever they are not given."""
    given = {key: value for key, value in settings.model_settings.items() if value is not None}
    default, by_group = _suggest_densities(sample, sample.live(), given.get("half_life", math.inf))

    def missing(density: SuggestedDensity) -> dict[str, Any]:
        radius = Length(density.radius, False)
        found = {"radius": radius, "min_weight": density.min_weight, "reach": density.reach}
        return {key: value for key, value in found.items() if key not in given}

    tables = settings.group_settings
    found = {name: missing(density) | tables.get(name, {}) for name, density in by_group.items()}
    return replace(
        settings,
        model_settings=settings.model_settings | missing(default),
        group_settings=tables | found,
    )


def suggestions(sample: Sample, settings: Settings, has_times: bool) -> Suggestions:
    """The settings that suit the sample, going by those of `settings` that are given."""
    metric = sample.metric
    live = sample.live()
    given = settings.model_settings
    if not len(live.points):
        raise UsageError("there is no live point to suggest settings from")
    found = [Suggestion("metric", metric.name, "from the columns' names and values")]
    if not metric.is_geo:
        found.append(Suggestion("dimensions", metric.dimensions, "as the points have"))
    mappings = [settings.default_mapping, *settings.topic_mappings.values()]
    if metric.name == "geo" and not any(mapping.bounds for mapping in mappings):
        bounds, live = _bounds(live)
        found += bounds
    found.append(_shards(metric, round(len(live.points) * live.weight)))
    if metric.has_paths:
        return Suggestions(found, [], {})

    half_life_s, why = _half_life(float(np.ptp(live.times_s)) if has_times else 0)
    default, densities = _suggest_densities(sample, live, given.get("half_life") or half_life_s)
    found += [Suggestion("half_life", spell_duration(half_life_s), why), *_density(metric, default)]
    by_group = {name: _density(metric, density) for name, density in densities.items()}
    if "kcenter" in model_names(settings, metric):
        if not live.groups.any():
            found += _outliers(metric, live, given["k"])
        for name, table in by_group.items():
            k = settings.group_settings.get(name, {}).get("k", given["k"])
            table += _outliers(metric, live.where(live.in_group(name)), k)
    is_embedding = metric.name == "cosine" or default.near_duplicates is not None
    if is_embedding and given["min_subjects"] == 1:
        why = "each hotspot and mean lists the ids of typical members, so that you can read them"
        found.append(Suggestion("examples", _EXAMPLES, why))
    return Suggestions(found, _near_duplicates(metric, default), by_group)


def _shards(metric: Metric, count: int) -> Suggestion:
    state_bytes = count * metric.width * np.dtype(metric.dtype).itemsize
    shards = max(1, math.ceil(count / _POINTS_IN_SHARD), math.ceil(state_bytes / _BYTES_IN_SHARD))
    why = f"about {count:,} live points, and a shard restores quickly up to 10 million or 4 GB"
    return Suggestion("shards", shards, why)


def _half_life(span_s: float) -> tuple[float, str]:
    if span_s < 60:
        return math.inf, "the points span less than a minute, so nothing fades"
    unit_s = next(unit_s for unit_s in (86400, 3600, 60) if span_s >= unit_s)
    half_life_s = math.ceil(span_s / unit_s) * unit_s
    if half_life_s > MAX_HALF_LIFE_S:
        return math.inf, "the points span more than the longest half-life, so nothing fades"
    why = "the time that the points span; give a shorter --half-life for what is hot now"
    return half_life_s, why


def _density(metric: Metric, density: SuggestedDensity) -> list[Suggestion]:
    radius = spell_length(density.radius) if metric.is_geo else density.radius
    return [
        Suggestion("radius", radius, density.radius_reason + _similarity(metric, density.radius)),
        Suggestion("min_weight", density.min_weight, density.weight_reason),
        Suggestion("reach", density.reach, density.reach_reason),
    ]


def _near_duplicates(metric: Metric, suggested: SuggestedDensity) -> list[Suggestion]:
    if (density := suggested.near_duplicates) is None:
        return []
    why = "two fifths of the radius of unrelated points" + _similarity(metric, density.radius)
    return [
        Suggestion("radius", density.radius, why),
        Suggestion("min_weight", density.min_weight, "the fewest copies that make a hotspot"),
        Suggestion("reach", density.reach, "links the variants of one text"),
    ]


def _similarity(metric: Metric, radius: float) -> str:
    if metric.name != "cosine":
        return ""
    least = 1 - metric.chord(radius) ** 2
    return f"; a micro-cluster's members have a mean cosine similarity of {least:.3g} or more"


def _outliers(metric: Metric, live: SampledPoints, k: int) -> list[Suggestion]:
    share = suggest_outliers(metric, Ragged.of_rows(live.points), k)
    why = f"with k = {k}, a few far points would otherwise more than double k-center's radius"
    return [] if share == "0" else [Suggestion("outliers", share, why)]


def _suggest_densities(
    sample: Sample, live: SampledPoints, half_life_s: float
) -> tuple[SuggestedDensity, dict[str, SuggestedDensity]]:
    """The default density, and that of each large group, largest first."""
    weights = np.exp2((live.times_s - live.times_s.max(initial=-np.inf)) / half_life_s)
    # Each point is kept with the chance of its weight, so the sample looks like the faded stream.
    is_kept = live.draws < weights

    def suggest(mask: Array) -> tuple[SuggestedDensity, int]:
        points = live.points[mask & is_kept]
        total = max(1, len(points), round(weights[mask].sum() * live.weight))
        return suggest_density(sample.metric, points, total, sample.seed), total

    everything = np.ones(len(weights), np.bool_)
    if not live.groups.any():
        return suggest(everything)[0], {}
    sizes = Counter(live.groups[is_kept].tolist())
    large = [name for name, size in sizes.most_common(_MAX_LARGE_GROUPS) if size >= _LARGE_GROUP]
    small = [name for name, size in sizes.most_common(_MAX_SMALL_GROUPS) if size >= _SMALL_GROUP]
    found = {name: suggest(live.in_group(name)) for name in large or small}
    examples = list(found.values()) or [suggest(everything)]

    others = [size for name, size in sizes.items() if name not in large]
    usual = median(others) * live.weight if others else min(total for _, total in examples)
    # The other groups get the middle radius, with its weight scaled to their usual size.
    radius = median_low(density.radius for density, _ in examples)
    density, total = next(each for each in examples if each[0].radius == radius)
    default = replace(
        density.with_weight_scaled(usual / total),
        radius_reason="for groups without a table of their own, judged by the others",
        weight_reason=f"for a group of about {usual:,.0f} points that do not fade",
    )
    return default, {name: found[name][0] for name in large}


def _bounds(live: SampledPoints) -> tuple[list[Suggestion], SampledPoints]:
    """The setting if it is needed, and the points that it keeps."""
    if not (proposal := propose_bounds(live.points)):
        return [], live
    box, inside = proposal
    is_far = ~inside & live.points.any(axis=1)
    if Counter(live.groups[is_far].tolist()) - Counter(live.groups[inside].tolist()):
        return [], live  # Most of some group is outside, so that is a place and not a glitch.
    why = (
        f"leaves out {np.count_nonzero(~inside):,} of {len(inside):,} sampled points, which"
        " lie at 0,0 or far from the rest; delete this line if they are real"
    )
    edges = (np.format_float_positional(edge, trim="-") for edge in box)
    return [Suggestion("bounds", ",".join(edges), why)], live.where(inside)


def propose_bounds(points: Array) -> tuple[_Box, Array] | None:
    """A box that leaves out a pile at 0,0, or a few points far from all others.

    It is west, south, east and north, with a mask of the points inside. None if none is needed.
    """
    at_zero = ~points.any(axis=1)
    has_pile = np.count_nonzero(at_zero) > 1
    others = points[~at_zero]
    box = _box_around(others) if len(others) >= _MIN_POINTS_FOR_BOX else None
    if has_pile and len(others) and (box is None or _inside(np.zeros((1, 2)), box)[0]):
        box = _ALL_BUT_ZERO
    if box is None or (inside := _inside(points, box)).all():
        return None
    return box, inside


def _box_around(points: Array) -> _Box | None:
    """The box of all that is not far, or None if that would take in a pole."""
    vectors = _GEO.vectors(points)
    lon, lat = _GEO.coordinates(np.median(vectors, axis=0)).tolist()
    chords = np.linalg.norm(vectors - _GEO.vectors(np.array([[lon, lat]])), axis=1)
    radius_m = _GEO.distance(np.quantile(chords, 0.99, method="lower"))
    angle = max(_FAR_FACTOR * radius_m, _MIN_FAR_M) / EARTH_RADIUS_M
    if abs(lat) + (height := math.degrees(angle)) >= 89.9:
        return None
    width = math.degrees(math.asin(math.sin(angle) / math.cos(math.radians(lat))))
    west, east = ((edge + 180) % 360 - 180 for edge in (lon - width, lon + width))
    west, south = (math.floor(edge * 10) / 10 for edge in (west, lat - height))
    east, north = (math.ceil(edge * 10) / 10 for edge in (east, lat + height))
    return west, south, east, north


def _inside(points: Array, box: _Box) -> Array:
    lon, lat = points.T
    west, south, east, north = box
    return ((lon - west) % 360 <= (east - west) % 360) & (south <= lat) & (lat <= north)
