"""What a change of the stored settings does.

A start never drops points or reveals more. Only `shoal configure` stores a change that may.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from worker.config.option import flag_name
from worker.config.values import spell_duration
from worker.operations.erasure import DEFAULT_DEADLINE_S
from worker.pipeline.config import DynamicConfig, StaticConfig, TopicConfig, WorkerConfig
from worker.pipeline.store import capacity

Box = tuple[float, float, float, float]

# By setting, the fields of a DynamicConfig that keep their stored values if its change does harm.
# The models are kept whole, because min-subjects decides which of them run.
_MODELS = ("models", "group_models")
_HOLDS = ("events", "deletes", "forgets")  # From the least that is removed to the most.
_FIELDS = {
    "window": ("window_us",),
    "min-subjects": _MODELS,
    "examples": _MODELS,
    "models": _MODELS,
    "assignments": ("has_assignments",),
    "groups": ("has_groups",),
    "append": ("appends",),
    "clock-skew": ("clock_skew_ms",),
    "delete-memory": ("delete_memory_ms",),
    "max-points": ("max_points",),
}


class Change(NamedTuple):
    """A setting's two values as texts. They never hold a group's name."""

    setting: str
    old: str
    new: str


def changes(old: DynamicConfig, new: DynamicConfig) -> list[Change]:
    """The settings that differ, of those that both have."""
    before = _by_setting(old)
    after = _by_setting(new)
    found = [
        Change(at, before[at], after[at]) for at in after if before.get(at, after[at]) != after[at]
    ]
    if old.group_models != new.group_models:
        counts = (f"{len(each.group_models)} table(s)" for each in (old, new))
        found.append(Change("[group.NAME]", *counts))
    return found


def harms(old: DynamicConfig, new: DynamicConfig, static: StaticConfig) -> dict[str, str]:
    """By setting, what each change does that may drop points or reveal more."""
    found = {}
    if _window_s(new) < _window_s(old):
        found["window"] = "drops older points for good"
    if _min_subjects(new) < _min_subjects(old):
        found["min-subjects"] = "publishes positions that rest on fewer subjects, and at 1 also ids"
    if _examples(new) > _examples(old):
        found["examples"] = "publishes the ids of more members"
    if "kcenter" in _model_names(new) and "kcenter" not in _model_names(old):
        found["models"] = "publishes the ids and positions of k-center's centres"
    if new.has_assignments and not old.has_assignments:
        found["assignments"] = "publishes every id with its labels"
    if new.has_groups and not old.has_groups:
        found["groups"] = "publishes the values of group-field, and each group's clusters"
    if "append" in _by_setting(old) and new.appends != old.appends:
        found["append"] = (
            "keeps and publishes an id's earlier positions"
            if new.appends
            else "lets the next insert of an id replace its whole trajectory"
        )
    if not (old.worker and new.worker):
        return found
    if new.clock_skew_ms != old.clock_skew_ms:
        found["clock-skew"] = "changes which inserts on other partitions a delete removes"
    if new.delete_memory_ms < old.delete_memory_ms:
        found["delete-memory"] = "lets a late insert bring a deleted point back sooner"
    if _usual_limit(new, static) < _usual_limit(replace(new, max_points=old.max_points), static):
        found["max-points"] = "refuses new points sooner"
    if old.worker.vectors == "none" != new.worker.vectors:
        found["vectors"] = "publishes the coordinates of centres"
    if _deadline_s(new) > _deadline_s(old):
        found["erase-within"] = "keeps removed points in Shoal's topics for longer"
    for topic, given in new.worker.topics.items():
        for key, effect in _topic_harms(old.worker.topics.get(topic, given), given).items():
            found[f"{flag_name(key)} of {topic}"] = effect
    return found


def without_harms(old: DynamicConfig, new: DynamicConfig, static: StaticConfig) -> DynamicConfig:
    """`new`, with the old value of each setting that `harms` names."""
    harmful = harms(old, new, static)
    fields = [key for setting in harmful for key in _FIELDS.get(setting, ())]
    safe = replace(new, **{key: getattr(old, key) for key in fields})
    if not (old.worker and new.worker):
        return safe
    topics = {}
    for topic, given in new.worker.topics.items():
        kept = old.worker.topics.get(topic, given)
        topics[topic] = replace(
            given, **{at: getattr(kept, at) for at in _topic_harms(kept, given)}
        )
    vectors = (old.worker if "vectors" in harmful else new.worker).vectors
    erase_within = (old.worker if "erase-within" in harmful else new.worker).erase_within
    return replace(safe, worker=WorkerConfig(vectors, erase_within, topics))


def _topic_harms(old: TopicConfig, new: TopicConfig) -> dict[str, str]:
    """By field, what each harmful change of a topic's mapping does."""
    found = {}
    if not _contains(new.bounds, old.bounds):
        found["bounds"] = "drops inserts outside, and the older points of their ids"
    if new.group_field not in (None, old.group_field):
        found["group_field"] = "publishes that field's values as names of groups"
    if old.subject_field not in (None, new.subject_field):
        found["subject_field"] = "changes whom min-subjects counts, and what a forget finds"
    if (new.id_prefix or "") != (old.id_prefix or ""):
        found["id_prefix"] = "makes updates and deletes miss the points that are stored"
    removes_more = _HOLDS.index(new.holds) > _HOLDS.index(old.holds)
    if removes_more or (old.remove_on, new.remove_on) == ("delete", "insert"):
        found["holds"] = found["remove_on"] = "takes more of the topic's records for removals"
    return found


def _by_setting(config: DynamicConfig) -> dict[str, str]:
    """The value of each setting that is known from `config`."""
    values: dict[str, Any] = {
        flag_name(key): value for each in config.models.values() for key, value in each.items()
    }
    if "half-life-s" in values:
        values["half-life"] = spell_duration(values.pop("half-life-s") or math.inf)
    values |= {
        "window": spell_duration(_window_s(config)),
        "models": _model_names(config),
        "min-subjects": _min_subjects(config),
        "examples": _examples(config),
        "assignments": config.has_assignments,
        "groups": config.has_groups,
    }
    if config.version > 0:
        values["append"] = config.appends
    if worker := config.worker:
        values |= {
            "clock-skew": spell_duration(config.clock_skew_ms / 1000),
            "delete-memory": spell_duration(config.delete_memory_ms / 1000),
            "max-points": config.max_points or "unset",
            "vectors": worker.vectors,
            "erase-within": spell_duration(worker.erase_within) if worker.erase_within else "unset",
        }
        for topic, mapping in worker.topics.items():
            values |= {f"{flag_name(key)} of {topic}": at for key, at in vars(mapping).items()}
    return {setting: _spell(value) for setting, value in values.items()}


def _spell(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(_spell, value))
    return value if isinstance(value, str) else str(value).lower().removesuffix(".0")


def _window_s(config: DynamicConfig) -> float:
    return config.window_us / 1e6 or math.inf


def _deadline_s(config: DynamicConfig) -> float:
    return (config.worker and config.worker.erase_within) or DEFAULT_DEADLINE_S


def _usual_limit(config: DynamicConfig, static: StaticConfig) -> int:
    own = replace(config, max_bytes=capacity.shard_bytes(static.shards))
    return capacity.usual_points(own, static.metric)


def _model_names(config: DynamicConfig) -> list[str]:
    """Format 1, whose version is 0, ran k-center without storing its settings."""
    return ["kcenter", *config.models] if config.version == 0 else list(config.models)


def _min_subjects(config: DynamicConfig) -> int:
    return min((each.get("min_subjects", 1) for each in config.models.values()), default=1)


def _examples(config: DynamicConfig) -> int:
    return max((each.get("examples", 0) for each in config.models.values()), default=0)


def _contains(outer: Box | None, inner: Box | None) -> bool:
    """Whether all of `inner` lies in `outer`. None is the whole world."""
    west, south, east, north = outer or (-180, -90, 180, 90)
    inner_west, inner_south, inner_east, inner_north = inner or (-180, -90, 180, 90)

    def eastwards(longitude: float) -> float:
        """Longitudes rise from the outer box's west, also across the antimeridian."""
        return longitude + 360 if longitude < west else longitude

    has_longitudes = eastwards(inner_west) <= eastwards(inner_east) <= eastwards(east)
    is_all_around = east - west == 360
    return (has_longitudes or is_all_around) and south <= inner_south and inner_north <= north
