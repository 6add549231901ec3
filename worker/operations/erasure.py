"""Choosing the erasure deadline from the topics' configs, or refusing one that they cannot keep."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from worker.config.settings import Settings
from worker.config.values import spell_duration
from worker.errors import UsageError
from worker.kafka.admin import Admin
from worker.kafka.errors import refusal_of
from worker.kafka.names import KafkaNames, Partition
from worker.operations.topics import TIERING_KEYS, Config, TopicPlan
from worker.storage.deadline import ErasureSchedule, SegmentTimes

DEFAULT_DEADLINE_S = 86400
_LONGEST_DEFAULT_S = 30 * 86400
# Redpanda reports the segment.ms that it was given, but uses at least its log_segment_ms_min.
_SILENT_LEAST_ROLL_S = 600
_WITHOUT_DEADLINE = "To run without a deadline, set erase-within = none"


def preferred_schedule(settings: Settings, retention_check_s: float) -> ErasureSchedule:
    """The schedule on a broker that allows any segment times."""
    given_s = settings.erase_within
    deadline_s = DEFAULT_DEADLINE_S if given_s in (None, math.inf) else given_s
    times = SegmentTimes.wanted(deadline_s)
    return ErasureSchedule(
        deadline_s, settings.snapshot_interval, retention_check_s, times, given_s != math.inf
    )


def choose_schedule(
    settings: Settings, retention_check_s: float, plans: Iterable[TopicPlan]
) -> ErasureSchedule:
    """The schedule that the planned configs allow. Raises UsageError if it breaks the setting."""
    schedule = preferred_schedule(settings, retention_check_s)
    configs = {plan.topic: plan.config for plan in plans if plan.spec.holds_points}
    if schedule.is_promised:
        for topic, config in configs.items():
            _require_erasable(topic, config)
    if configs:
        schedule = replace(schedule, segments=_segment_times(KafkaNames(settings.name), configs))
    if schedule.is_feasible:
        return schedule
    longer = schedule.shortest(at_least_s=schedule.deadline_s)
    may_be_longer = settings.erase_within is None and longer.deadline_s <= _LONGEST_DEFAULT_S
    if may_be_longer or not schedule.is_promised:
        return longer
    refused = f"erase-within = {spell_duration(schedule.deadline_s)}"
    if settings.erase_within is None:
        refused = f"a deadline of up to {spell_duration(_LONGEST_DEFAULT_S)}"
    raise UsageError(
        f"{refused} cannot be kept on this broker; it could keep "
        f"{spell_duration(longer.deadline_s)}. That follows from {describe_limits(schedule)}. "
        f"{_WITHOUT_DEADLINE}"
    )


def describe_limits(schedule: ErasureSchedule) -> str:
    return (
        f"log.retention.check.interval.ms ({spell_duration(schedule.retention_check_s)}), "
        f"segment.ms ({spell_duration(schedule.longest_roll_s)}), "
        f"file.delete.delay.ms ({spell_duration(schedule.segments.file_delete_s)}) and "
        f"snapshot-interval ({spell_duration(schedule.interval_s)})"
    )


def require_expiry(schedule: ErasureSchedule, plans: Iterable[TopicPlan]) -> None:
    """A topic that holds points and is not trimmed must be erased by its retention."""
    most_ms = math.floor(schedule.retention_s * 1000)
    for plan in plans:
        is_expiring = plan.spec.holds_points and not plan.spec.is_trimmed
        kept_ms = int(plan.config.get("retention.ms", -1))
        if schedule.is_promised and is_expiring and not 0 <= kept_ms <= most_ms:
            raise UsageError(
                f"{plan.topic} needs retention.ms of at most {most_ms} to keep the deadline of "
                f"{spell_duration(schedule.deadline_s)}, and has {kept_ms}"
            )


def check_trimming(
    admin: Admin, schedule: ErasureSchedule, plans: Iterable[TopicPlan]
) -> str | None:
    """A refusal of DeleteRecords raises UsageError, or without a deadline gives a warning."""
    for plan in plans:
        if plan.spec.is_trimmed and (cause := trim_refusal(admin, plan)):
            refused = f"Kafka refuses DeleteRecords on {plan.topic} ({cause})"
            if schedule.is_promised:
                raise UsageError(
                    f"{refused}, so nothing could be erased. It needs the right Delete. "
                    f"{_WITHOUT_DEADLINE}"
                )
            return f"{refused}, so Shoal's topics grow, and restores slow down, until it is allowed"
    return None


def trim_refusal(admin: Admin, plan: TopicPlan) -> str | None:
    """Tries a DeleteRecords that deletes nothing."""
    return refusal_of(partial(admin.trim, {Partition(plan.topic): 0})) if plan.exists else None


def _require_erasable(topic: str, config: Config) -> None:
    for key in TIERING_KEYS:
        if config.get(key) == "true":
            raise UsageError(
                f"{topic} has tiered storage ({key}=true), and Shoal cannot tell when remote "
                f"copies are deleted. {_WITHOUT_DEADLINE}"
            )
    if int(config.get("segment.ms", -1)) <= 0:
        raise UsageError(
            f"{topic} has no segment.ms, so Shoal cannot tell when its bytes are deleted. "
            f"{_WITHOUT_DEADLINE}"
        )


def _segment_times(names: KafkaNames, configs: dict[str, Config]) -> SegmentTimes:
    def roll_s(config: Config) -> float:
        is_redpanda = any(key.startswith("redpanda.") for key in config)
        may_have_floor = is_redpanda or "file.delete.delay.ms" not in config
        floor_s = _SILENT_LEAST_ROLL_S if may_have_floor else 0
        return max(int(config.get("segment.ms", 0)) / 1000, floor_s)

    logs = {names.routed, names.assignments, names.requests}
    return SegmentTimes(
        max((roll_s(configs[topic]) for topic in configs.keys() & logs), default=0),
        max((roll_s(configs[topic]) for topic in configs.keys() - logs), default=0),
        max(int(config.get("file.delete.delay.ms", 60_000)) for config in configs.values()) / 1000,
    )
