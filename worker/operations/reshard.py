"""Spreading the stored state over another number of shards, with the workers stopped.

Kafka cannot take partitions away from a topic. So the state is first copied to a staging topic,
the shards' topics are made again, and the copy becomes their checkpoints. The config log says
how far that has got, so a reshard that was killed can be run again.
"""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from worker.config.settings import Settings
from worker.errors import UsageError
from worker.kafka.admin import Admin
from worker.kafka.clients import Clients
from worker.kafka.errors import refusal_of, with_retries
from worker.kafka.names import KafkaNames, Partition
from worker.kafka.transactions import BlockingProducer
from worker.operations.stored_state import Report, read_shards, require_stopped
from worker.operations.topics import ClusterDefaults, TopicPlanner, TopicSpec
from worker.pipeline.checkpoint import CheckpointPart, numbered, repartition
from worker.storage.codec import pack
from worker.storage.config_log import ConfigRecord, Reshard, StoredConfig, append, read_config
from worker.storage.log import read_merger_state, read_values

# The topics of a reshard, each set up like the one that it replaces.


_REQUIRED_KEYS = ("cleanup.policy", "retention.ms", "retention.bytes", "message.timestamp.type")
_RIGHTS = {"READ", "WRITE", "DELETE", "DESCRIBE_CONFIGS"}


class ReshardTopics:
    def __init__(self, settings: Settings, admin: Admin) -> None:
        self._admin = admin
        self._names = KafkaNames(settings.name)
        self._planner = TopicPlanner(admin, ClusterDefaults(settings, admin))
        self._sharded = (self._names.routed, self._names.checkpoints, self._names.summaries)

    def create_staging(self, shards: int) -> None:
        """Raises UsageError, leaving all as it was, if a later step would lack a right."""
        admin = self._admin
        names = self._names
        for topic in self._sharded:
            self._require_rights(topic)
            if cause := refusal_of(
                partial(admin.create, topic, shards, -1, {}, validate_only=True)
            ):
                raise UsageError(f"a reshard must create {topic} again, and may not ({cause})")
        if rights := admin.group_rights(names.shard_group):
            may_delete = "DELETE" in rights
        else:  # It does not exist, or its offsets only tell how far behind the shards are.
            may_delete = not refusal_of(partial(admin.delete_group, names.shard_group))
        if not may_delete:
            raise UsageError(f"a reshard needs the right DELETE on the group {names.shard_group}")
        self._create(names.reshard, *self._spec_like(names.checkpoints, shards))
        try:
            self._require_rights(names.reshard)
        except UsageError:
            admin.delete(names.reshard)
            raise

    def replace_sharded(self, shards: int) -> None:
        for topic in self._sharded:
            # After a crash it may be gone. The staging topic is a copy of the checkpoints' topic.
            model = topic if self._admin.describe(topic) else self._names.reshard
            spec, replicas = self._spec_like(model, shards)
            self._admin.delete(topic)
            self._create(topic, spec, replicas)

    def _spec_like(self, topic: str, shards: int) -> tuple[TopicSpec, int]:
        found = self._admin.describe(topic)
        config = self._admin.topic_config(topic)
        assert found
        required = {key: config[key] for key in _REQUIRED_KEYS if key in config}
        overrides = self._admin.topic_config(topic, overridden=True)
        # Throttles name the old partitions.
        preferred = {key: value for key, value in overrides.items() if "throttled" not in key}
        return TopicSpec(shards, required, preferred, holds_points=True), found.replicas

    def _create(self, topic: str, spec: TopicSpec, replicas: int) -> None:
        """Brokers hear of changes one after another, so some may still report the deleted topic,
        or not yet the new one."""
        with_retries(
            lambda: self._planner.apply(self._planner.plan_creation(topic, spec, replicas))
        )

    def _require_rights(self, topic: str) -> None:
        if (found := self._admin.describe_once_known(topic)) is None:
            raise UsageError(f"the topic {topic} is gone: see docs/operations.md")
        if found.rights and (lacking := _RIGHTS - found.rights):
            raise UsageError(f"a reshard needs the rights {', '.join(sorted(lacking))} on {topic}")


_STAGING_SHARE = 0.8  # Of the work.


def reshard(settings: Settings, clients: Clients, admin: Admin, report: Report) -> None:
    """Afterwards the state has `settings.shards` shards."""
    names = clients.names
    require_stopped(clients, admin)
    stored = read_config(clients, admin)
    if stored.is_resetting:
        stored.require_usable()
    stored.require_state(names.prefix)
    if stored.reshard and (stored.reshard.is_staged or stored.reshard.is_installed):
        _finish(settings, clients, admin, report)
        stored = read_config(clients, admin)
    admin.delete(names.reshard)
    assert stored.state
    if stored.reshard or stored.state.static.shards != settings.shards:
        _stage(settings, clients, admin, stored, report)
        _finish(settings, clients, admin, report)


def _finish(settings: Settings, clients: Clients, admin: Admin, report: Report) -> None:
    stored = read_config(clients, admin)
    if stored.reshard and not stored.reshard.is_installed:
        _install(settings, clients, admin, stored, report)
    admin.delete(clients.names.reshard)
    append(clients, ConfigRecord(is_reshard_done=True))


def _stage(
    settings: Settings, clients: Clients, admin: Admin, stored: StoredConfig, report: Report
) -> None:
    """Partition i of the staging topic gets the parts of shard i, with the header last."""
    names = clients.names
    shards = settings.shards
    ReshardTopics(settings, admin).create_staging(shards)
    append(clients, ConfigRecord(reshard=Reshard(shards)))
    require_stopped(clients, admin)  # One may have started just before that record.
    old = read_shards(clients, admin, stored, False, lambda done: report(done * _STAGING_SHARE))
    merged = read_merger_state(clients, admin) or stored.first_merger_state
    _write(clients, names.reshard, repartition(old, shards, merged.assigned))
    append(clients, ConfigRecord(reshard=Reshard(shards, is_staged=True)))


def _install(
    settings: Settings, clients: Clients, admin: Admin, stored: StoredConfig, report: Report
) -> None:
    assert stored.state
    assert stored.reshard
    names = clients.names
    shards = stored.reshard.shards
    admin.delete_group(names.shard_group)
    ReshardTopics(settings, admin).replace_sharded(shards)

    def checkpoints() -> Iterator[tuple[int, CheckpointPart]]:
        for shard in range(shards):
            staged = Partition(names.reshard, shard)
            parts = list(read_values(clients, admin, staged, CheckpointPart))
            yield from ((shard, part) for part in numbered(chain(parts[-1:], parts[:-1])))
            report(_STAGING_SHARE + (1 - _STAGING_SHARE) * (shard + 1) / shards)

    _write(clients, names.checkpoints, checkpoints())
    static = replace(stored.state.static, shards=shards)
    state = replace(stored.state, token=secrets.token_hex(8), static=static)
    append(clients, ConfigRecord(resharded=state))


def _write(clients: Clients, topic: str, parts: Iterator[tuple[int, CheckpointPart]]) -> None:
    """Block until the topic has all parts."""
    producer = BlockingProducer(clients, {"queue.buffering.max.kbytes": 64_000})
    for partition, part in parts:
        for record in pack(part):
            producer.send(topic, record, partition=partition)
    producer.flush()
