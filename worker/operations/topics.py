"""Shoal's topics, and the config that each needs."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException

from worker.config.settings import Settings
from worker.erasure.deadline import TIERING_KEYS, SegmentTimes
from worker.errors import UsageError
from worker.kafka.admin import Admin
from worker.kafka.errors import is_refusal, refusal_of
from worker.kafka.names import KafkaNames

Config = dict[str, str]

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


# What a cluster gives a new topic, and how many replicas it is meant to have.
#
# Hosted services hide much of this. Kafka's own defaults stand in for what cannot be read.


# By topic config: the broker config that gives its default, and Kafka's own default.
_DEFAULTS = {
    "cleanup.policy": ("log.cleanup.policy", "delete"),
    "file.delete.delay.ms": ("log.segment.delete.delay.ms", "60000"),
    "max.message.bytes": ("message.max.bytes", DEFAULT_MESSAGE_BYTES),
    "message.timestamp.type": ("log.message.timestamp.type", "CreateTime"),
    "min.insync.replicas": ("min.insync.replicas", "1"),
    "remote.storage.enable": ("", "false"),
    "retention.bytes": ("log.retention.bytes", "-1"),
    "retention.ms": ("log.retention.ms", "604800000"),
    "segment.ms": ("log.roll.ms", "604800000"),
}
_USUAL_REPLICAS = 3


class ClusterDefaults:
    def __init__(self, settings: Settings, admin: Admin) -> None:
        self._settings = settings
        self._admin = admin
        self._names = KafkaNames(settings.name)
        self._brokers = admin.brokers()
        self._broker_configs = _readable_configs(admin, self._brokers)
        broker = self._broker_configs[0]
        self.topic_config = {key: broker.get(at, value) for key, (at, value) in _DEFAULTS.items()}
        self._replicas_seen = 1
        for topic in (*(settings.topics or ()), self._names.settings):
            refusal_of(partial(self.learn_from, topic))

    def learn_from(self, topic: str) -> None:
        """An existing topic shows the defaults, also where the brokers' config is hidden."""
        if found := self._admin.describe(topic):
            self._replicas_seen = max(self._replicas_seen, found.replicas)
            self.topic_config |= self._admin.topic_config(topic, overridden=False)

    @property
    def retention_check_s(self) -> float:
        """How often the slowest broker looks for segments to delete."""
        return self._largest("log.retention.check.interval.ms", 300_000) / 1000

    @cached_property
    def replicas(self) -> int:
        """For new topics. A broker that is down is not listed, but it counts."""
        if self._settings.replication:
            return self._settings.replication
        internal = ("offsets.topic", "transaction.state.log")
        signs = [self._largest(f"{topic}.replication.factor", 1) for topic in internal]
        known = min(_USUAL_REPLICAS, max(len(self._brokers), self._replicas_seen, *signs))
        known = max(known, self._largest("default.replication.factor", 1))
        # A KRaft controller also places replicas on brokers that are down.
        return next(filter(self._can_place, range(_USUAL_REPLICAS, known, -1)), known)

    def durability(self, replicas: int) -> Config:
        """With three replicas or more, a write must reach two, and one broker may be down."""
        in_sync = min(max(2, int(self.topic_config["min.insync.replicas"])), replicas - 1)
        return {"min.insync.replicas": str(in_sync)} if replicas > 2 else {}

    def _can_place(self, replicas: int) -> bool:
        # This topic exists only during a reshard.
        create = partial(self._admin.create, self._names.reshard, 1, replicas, {})
        is_free = not refusal_of(partial(create, validate_only=True))
        return is_free and self._admin.describe(self._names.reshard) is None

    def _largest(self, key: str, default: int) -> int:
        return max(int(config.get(key, default)) for config in self._broker_configs)


def _readable_configs(admin: Admin, brokers: list[int]) -> list[Config]:
    """At least one, which is empty if they are hidden. A broker that hangs is left out."""
    configs = []
    failure = KafkaException(KafkaError(KafkaError._ALL_BROKERS_DOWN))
    for broker in brokers:
        try:
            configs.append(admin.broker_config(broker))
        except KafkaException as error:
            if is_refusal(error):
                return [*configs, {}]
            failure = error
    if not configs:
        raise failure
    return configs


# Finding the topic configs that a cluster allows, by validate-only calls, and applying them.


# Where the preferred value is refused, the nearest allowed one is searched for, in these steps.
_SEARCH_STEPS = {"segment.ms": 1000, "file.delete.delay.ms": 1000, "max.message.bytes": 1}


class TopicPlan(NamedTuple):
    topic: str
    spec: TopicSpec
    exists: bool
    partitions: int
    replicas: int
    changes: Config  # What to create it with, or to alter.
    config: Config  # What it has after those changes.
    refusal: str | None = None  # Why it cannot be created.

    @property
    def message_bytes(self) -> int:
        """The largest batch that it takes. A batch must also fit a segment."""
        limit = int(self.config.get("max.message.bytes", LEAST_MESSAGE_BYTES))
        return min(limit, int(self.config.get("segment.bytes", limit)))

    def faults(self) -> list[str]:
        """Why a worker could not use the topic."""
        if self.refusal:
            return [f"{self.topic} is missing or hidden, and cannot be created ({self.refusal})"]
        config = {"retention.bytes": "-1"} | self.config  # Not every broker has this limit.
        faults = [
            f"{self.topic} needs {key}={value}, and has {config.get(key, 'no such config')}"
            + (": it would lose stored state" if key.startswith("retention") else "")
            for key, value in self.spec.required.items()
            if config.get(key) != value
        ]
        if self.partitions != self.spec.partitions and not self.spec.is_public:
            faults.append(
                f"{self.topic} needs {self.spec.partitions} partitions, and has {self.partitions}"
            )
        if self.message_bytes < LEAST_MESSAGE_BYTES:
            faults.append(f"{self.topic} needs max.message.bytes of {LEAST_MESSAGE_BYTES} or more")
        return faults


class TopicPlanner:
    def __init__(self, admin: Admin, cluster: ClusterDefaults) -> None:
        self._admin = admin
        self._cluster = cluster
        self._nearest: dict[tuple[bool, str, str, str | None], str | None] = {}

    def plan(self, topic: str, spec: TopicSpec) -> TopicPlan:
        """Changes nothing."""
        if (found := self._admin.describe_if_allowed(topic)) is None:
            return self.plan_creation(topic, spec, self._cluster.replicas)
        config = self._admin.topic_config(topic)
        wanted = {
            key: value
            for key, value in (spec.required | spec.preferred).items()
            if spec.needs(key, config)
        }

        def refusal(changes: Config) -> str | None:
            return refusal_of(partial(self._admin.alter, topic, changes, validate_only=True))

        if wanted and refusal(wanted):
            wanted = self._allowed(wanted, config, refusal, exists=True)
        return TopicPlan(
            topic, spec, True, found.partitions, found.replicas, wanted, config | wanted
        )

    def apply(self, plan: TopicPlan) -> TopicPlan:
        """Create or alter the topic, and return the plan with the config that is read back."""
        if not plan.exists:
            require_no_faults(plan)
            self._admin.create(plan.topic, plan.partitions, plan.replicas, plan.changes)
            self._cluster.learn_from(plan.topic)
            self._await_created(plan.topic)
            return self.apply(self.plan(plan.topic, plan.spec))
        if plan.changes:
            before = self._admin.topic_config(plan.topic)
            with suppress(KafkaException):  # What counts is what is read back.
                self._admin.alter(plan.topic, plan.changes)
            plan = plan._replace(changes={}, config=self._config_after(plan, before))
        require_no_faults(plan)
        return plan

    def plan_creation(self, topic: str, spec: TopicSpec, replicas: int) -> TopicPlan:
        defaults = self._cluster.topic_config
        durability = self._cluster.durability(replicas)
        wanted = durability | spec.required | spec.preferred
        if spec.holds_points:
            wanted |= {key: "false" for key in TIERING_KEYS if key in defaults}

        def refusal(config: Config, base: Config) -> str | None:
            create = partial(self._admin.create, topic, spec.partitions, replicas, base | config)
            return refusal_of(partial(create, validate_only=True))

        if cause := refusal(wanted, {}):
            # Some policies demand min.insync.replicas, and others forbid it.
            for base in (durability, {}):
                if not (cause := refusal({}, base)):
                    rest = {key: value for key, value in wanted.items() if key not in durability}
                    wanted = base | self._allowed(rest, defaults, partial(refusal, base=base))
                    break
        config = defaults | wanted
        return TopicPlan(topic, spec, False, spec.partitions, replicas, wanted, config, cause)

    def _allowed(
        self,
        wanted: Config,
        current: Config,
        refusal: Callable[[Config], str | None],
        exists: bool = False,
    ) -> Config:
        """Each key is tried alone, so that a refused one does not cost the others."""
        allowed = {}
        for key, value in wanted.items():
            question = exists, key, value, current.get(key)
            # An existing topic may have rights of its own, so its refusals are not reused.
            if question not in self._nearest or (exists and self._nearest[question] is None):
                self._nearest[question] = nearest_allowed(key, value, current.get(key), refusal)
            if (nearest := self._nearest[question]) and not (exists and refusal({key: nearest})):
                allowed[key] = nearest
        return allowed

    def _await_created(self, topic: str) -> None:
        try:
            found = self._admin.describe_once_known(topic)
        except KafkaException as error:
            if not is_refusal(error):
                raise
            found = None
        if not found:
            raise UsageError(f"{topic} was created, and is gone again, or Shoal has no right on it")

    def _config_after(self, plan: TopicPlan, before: Config) -> Config:
        """Brokers hear of a change a moment after the controller has accepted it."""
        for _ in range(40):
            config = self._admin.topic_config(plan.topic)
            if config != before or plan.changes.items() <= config.items():
                break
            time.sleep(0.05)
        return config


def nearest_allowed(
    key: str, wanted: str, current: str | None, refusal: Callable[[Config], str | None]
) -> str | None:
    """`wanted`, or the allowed value nearest to it. None if that is no nearer than `current`."""
    if not refusal({key: wanted}):
        return wanted
    if not (current and (step := _SEARCH_STEPS.get(key))):
        return None
    # Times are only lowered, and sizes only raised.
    direction = 1 if key == "max.message.bytes" else -1
    start = int(current) // step
    refused = int(wanted) // step
    allowed = start + direction
    if (refused - allowed) * direction <= 0 or refusal({key: str(allowed * step)}):
        return None
    while abs(refused - allowed) > 1:
        middle = (allowed + refused) // 2
        if refusal({key: str(middle * step)}):
            refused = middle
        else:
            allowed = middle
    return str(allowed * step)


def require_no_faults(*plans: TopicPlan) -> None:
    if faults := [fault for plan in plans for fault in plan.faults()]:
        raise UsageError(f"{faults[0]}. `shoal doctor` prints what to create or change")
