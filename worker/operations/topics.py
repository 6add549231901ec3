"""Shoal's topics, and the config that each needs."""

import math
from typing import NamedTuple

from worker.kafka.names import KafkaNames
from worker.storage.deadline import SegmentTimes

Config = dict[str, str]

# Each turns tiered storage on. They can be turned off safely only when a topic is created.
TIERING_KEYS = ("remote.storage.enable", "redpanda.remote.write", "confluent.tier.enable")
BATCH_OVERHEAD_BYTES = 10_000
LEAST_MESSAGE_BYTES = 1_000_000
DEFAULT_MESSAGE_BYTES = "1048588"  # Kafka's own default.

# Only Shoal may drop records, because only it knows which are still needed.
_KEEP_ALL = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_EXPIRING = {"cleanup.policy": "delete"}
_BROKER_TIME = {"message.timestamp.type": "LogAppendTime"}
_MESSAGE_BYTES = {"max.message.bytes": DEFAULT_MESSAGE_BYTES}
_CHANGES_RETENTION_S = 90 * 86400
_UNTRIMMED_RETENTION_S = 86400


class TopicSpec(NamedTuple):
    partitions: int
    required: Config
    preferred: Config  # The broker may refuse these.
    # A reader that came first may have had it made with more partitions. Only the first is used.
    is_public: bool = False
    holds_points: bool = False

    @property
    def is_trimmed(self) -> bool:
        return self.holds_points and self.required.get("retention.ms") == "-1"

    def needs(self, key: str, config: Config) -> bool:
        """Whether a topic that has `config` should have `key` altered."""
        wanted = (self.required | self.preferred)[key]
        # The operator may choose the retention of a topic that holds neither points nor state.
        if key not in config or (key == "retention.ms" and not self.required):
            return False
        return (
            int(config[key]) < int(wanted) if key == "max.message.bytes" else config[key] != wanted
        )


def topic_specs(
    names: KafkaNames,
    times: SegmentTimes,
    retention_s: float,
    shards: int,
    snapshot_bytes: int,
    has_assignments: bool,
) -> dict[str, TopicSpec]:
    def plain(required: Config, preferred: Config, is_public: bool = False) -> TopicSpec:
        return TopicSpec(1, required, _MESSAGE_BYTES | _BROKER_TIME | preferred, is_public)

    def erased(
        partitions: int,
        roll_s: float,
        preferred: Config | None = None,
        retention: Config = _KEEP_ALL,
        is_public: bool = False,
    ) -> TopicSpec:
        segments = {
            "segment.ms": milliseconds(roll_s),
            "segment.bytes": str(64 << 20),
            "file.delete.delay.ms": milliseconds(times.file_delete_s),
        }
        preferred = _MESSAGE_BYTES | segments | (preferred or {})
        return TopicSpec(partitions, retention | _BROKER_TIME, preferred, is_public, True)

    changes_retention = _EXPIRING | {"retention.ms": milliseconds(_CHANGES_RETENTION_S)}
    snapshot_size = {"max.message.bytes": str(snapshot_bytes + BATCH_OVERHEAD_BYTES)}
    specs = {
        names.settings: plain(_KEEP_ALL, {}),
        names.forgets: plain(_KEEP_ALL, {}),
        names.receipts: plain(_KEEP_ALL, {}, is_public=True),
        names.rejects: plain({}, _EXPIRING, is_public=True),
        names.changes: plain({}, changes_retention, is_public=True),
        names.routed: erased(shards, times.log_roll_s),
        names.requests: erased(1, times.log_roll_s),
        names.checkpoints: erased(shards, times.roll_s),
        names.summaries: erased(shards, times.roll_s),
        names.merges: erased(1, times.roll_s),
        names.snapshots: erased(1, times.roll_s, snapshot_size, is_public=True),
    }
    if has_assignments:
        retention = {"retention.ms": milliseconds(retention_s)}
        specs[names.assignments] = erased(1, times.log_roll_s, retention, _EXPIRING, is_public=True)
    return specs


def expiring(spec: TopicSpec) -> TopicSpec:
    """For NAME.snapshots where it cannot be trimmed. It holds no state, so it may expire."""
    retention = {"retention.ms": milliseconds(_UNTRIMMED_RETENTION_S)}
    return spec._replace(required=_EXPIRING | _BROKER_TIME, preferred=spec.preferred | retention)


def milliseconds(seconds: float) -> str:
    return str(max(1, math.floor(seconds * 1000)))
