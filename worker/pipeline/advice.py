"""The settings that a sample suggests."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from algorithms.denstream import SuggestedDensity, suggest_density
from worker.errors import UsageError
from worker.pipeline.sample import Sample
from worker.settings import Settings
from worker.values import Length, spell_duration, spell_length

_POINTS_IN_SHARD = 10_000_000
_BYTES_IN_SHARD = 4e9


class Suggestion(NamedTuple):
    key: str
    value: str | int | float
    reason: str


def completed(sample: Sample, settings: Settings) -> Settings:
    """`settings` with a radius, and with a weight and a reach to match if it has none."""
    density = _density(sample, settings)
    min_weight = density.min_weight if settings.min_weight is None else settings.min_weight
    reach = density.reach if settings.reach is None else settings.reach
    radius = Length(density.radius, False)
    return replace(settings, radius=radius, min_weight=min_weight, reach=reach)


def suggestions(sample: Sample, settings: Settings, has_times: bool) -> list[Suggestion]:
    if not sample.inserts:
        raise UsageError("there is no valid insert to suggest settings from")
    metric, live = sample.metric, sample.live(sample.shares(settings.window, math.inf))
    found = [Suggestion("metric", metric.name, "as given, or as the columns' names say")]
    if not metric.is_geo:
        found.append(Suggestion("dimensions", metric.dimensions, "as the points have"))
    state_bytes = live * metric.width * np.dtype(metric.dtype).itemsize
    shards = max(1, math.ceil(live / _POINTS_IN_SHARD), math.ceil(state_bytes / _BYTES_IN_SHARD))
    why = f"about {live:,} live points, and a shard restores quickly up to 10 million or 4 GB"
    found.append(Suggestion("shards", shards, why))
    if settings.window != math.inf:
        found.append(Suggestion("window", spell_duration(settings.window), "as given"))
    if metric.has_paths:
        return found
    half_life_s, why = _half_life(sample, settings, has_times)
    density = _density(sample, replace(settings, half_life=half_life_s))
    radius = spell_length(density.radius) if metric.is_geo else density.radius
    return [
        *found,
        Suggestion("half_life", spell_duration(half_life_s), why),
        Suggestion("radius", radius, density.radius_reason),
        Suggestion("min_weight", density.min_weight, density.weight_reason),
        Suggestion("reach", density.reach, density.reach_reason),
    ]


def _half_life(sample: Sample, settings: Settings, has_times: bool) -> tuple[float, str]:
    span_s = float(np.ptp(sample.times_s))
    if settings.half_life is not None:
        return settings.half_life, "as given"
    if not has_times or span_s < 60:
        return math.inf, "the events span no time to speak of, so nothing fades"
    unit_s = next(unit_s for unit_s in (86400, 3600, 60) if span_s >= unit_s)
    why = "the time that the events span; give a shorter --half-life for what is hot now"
    return math.ceil(span_s / unit_s) * unit_s, why


def _density(sample: Sample, settings: Settings) -> SuggestedDensity:
    shares = sample.shares(settings.window, settings.half_life or math.inf)
    # Thinned by its weights, the sample looks like the faded stream.
    points = sample.points[np.random.default_rng(sample.seed + 1).random(len(shares)) < shares]
    if not len(points):
        points = np.ones((1, sample.metric.dimensions), sample.metric.dtype)
    return suggest_density(
        sample.metric, points, max(len(points), sample.live(shares)), sample.seed
    )
