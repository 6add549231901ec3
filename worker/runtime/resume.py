"""Where reading of the input goes on, and whether anything was lost in between."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException

from worker import logs
from worker.config.values import spell_duration
from worker.errors import ShoalError
from worker.kafka.admin import Admin, Watermarks
from worker.kafka.clients import Clients
from worker.kafka.names import Partition
from worker.kafka.reader import read_range
from worker.pipeline.blocks import source_of
from worker.pipeline.merge import MergerState
from worker.pipeline.reread import Fates, Reread, Survey
from worker.pipeline.store.tombstones import FOREVER, NEVER
from worker.runtime.context import Context
from worker.storage.forgets import read_survey
from worker.storage.merger_state import read_merger_state


class Resumption(NamedTuple):
    """Where a router goes on, and what it must know of the last reset."""

    offsets: dict[Partition, int]
    fates: Fates | None = None


def find_resumption(context: Context, clients: Clients, partitions: list[Partition]) -> Resumption:
    """Block to find where reading of `partitions` goes on."""
    admin = context.admin
    reread = context.deployment.first_merger_state.reread
    reread = reread.for_topics(admin.ids(reread.topic_ids))
    offsets = _find_start_offsets(context, clients, partitions, reread)
    survey = Survey()
    if any(offset < reread.ends.get(source_of(*at), 0) for at, offset in offsets.items()):
        # Retention may have dropped records since the reset.
        lost_until_ms = find_lost_until_ms(clients, admin, context.settings.input_topics())
        reread = replace(reread, complete_from_ms=max(reread.complete_from_ms, lost_until_ms))
        if reread.survey_range:
            survey = read_survey(clients, admin, reread.survey_range)
    return Resumption(offsets, Fates(context.deployment.state.static, reread, survey))


def find_lost_until_ms(clients: Clients, admin: Admin, topics: Iterable[str]) -> int:
    """Block for the timestamp before which retention may have dropped an insert's delete.

    A single partition loses an insert before its delete, so there it is NEVER.
    """
    logs = admin.watermarks(admin.partitions(topics))
    lost_until_ms = NEVER
    for partition, log in logs.items():
        if log.start > 0 and len(logs) > 1:
            first = next(read_range(clients, partition, log), None)
            lost_until_ms = max(lost_until_ms, round(first.time_s * 1000) if first else FOREVER)
    return lost_until_ms


def _find_start_offsets(
    context: Context, clients: Clients, partitions: list[Partition], reread: Reread
) -> dict[Partition, int]:
    """Block to find the offset from which to read each of `partitions`."""
    admin = context.admin
    starts = admin.committed(context.names.route_group, partitions, settled=True)
    watermarks = admin.watermarks(partitions)
    kept_s = {topic: _tombstones_kept_s(admin, topic) for topic in {at.topic for at in partitions}}
    # The group's offsets may have expired or been wound back. The last snapshot's are never ahead
    # of them, and shards skip what they are sent twice.
    are_invalid = any(starts.get(each, -1) < watermarks[each].start for each in partitions)
    needs_state = are_invalid or any(kept is not None for kept in kept_s.values())
    state = (read_merger_state(clients, admin) if needs_state else None) or MergerState()
    for partition, (first, end) in watermarks.items():
        source, committed = source_of(*partition), starts.get(partition)
        known = [each for each in (committed, state.offsets.get(source)) if each is not None]
        # After a reset, reading starts at the first record, and must get to where it was.
        offset = max(known, default=min(first, reread.below.get(source, first)))
        if partition.topic == context.names.requests:
            offset = max(offset, first)  # Only what is applied is trimmed.
        _require_offset(context, partition, offset, Watermarks(first, end))
        if offset < end and source in state.read_at_ms:
            away_s = context.clock.time() - state.read_at_ms[source] / 1000
            _require_tombstones(context, partition, away_s, kept_s[partition.topic])
        starts[partition] = max(offset, first)
    return starts


def _tombstones_kept_s(admin: Admin, topic: str) -> float | None:
    """How long a compacted topic keeps null records. None for any other topic."""
    try:
        config = admin.topic_config(topic)
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise
        logs.info("cannot tell whether an input is compacted: allow DescribeConfigs", topic=topic)
        return None
    if "compact" not in config.get("cleanup.policy", "") or "delete.retention.ms" not in config:
        return None
    return int(config["delete.retention.ms"]) / 1000


def _require_offset(context: Context, partition: Partition, offset: int, log: Watermarks) -> None:
    if offset > log.end:
        raise ShoalError(
            f"{partition.topic} partition {partition.number} ends at offset {log.end}, but was "
            f"read up to {offset}: it was made again or has lost records. Rebuild the state with "
            "`shoal reset`"
        )
    if offset < log.start:
        cause = f"no longer has the offsets {offset} to {log.start - 1}, which were never read"
        _report_lost_input(context, partition, cause)


def _require_tombstones(
    context: Context, partition: Partition, away_s: float, kept_s: float | None
) -> None:
    if kept_s is not None and away_s > kept_s:
        cause = f"was not read for longer than its delete.retention.ms of {spell_duration(kept_s)}"
        _report_lost_input(context, partition, f"is compacted, and {cause}")


def _report_lost_input(context: Context, partition: Partition, cause: str) -> None:
    loss = f"{partition.topic} partition {partition.number} {cause}, so removals may be missing"
    if not context.settings.skip_lost_input:
        raise ShoalError(
            f"{loss}. Run once with --skip-lost-input, and send those removals again: "
            "see docs/operations.md"
        )
    logs.warn(f"skipping lost input: {loss}")
