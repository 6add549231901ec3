"""Checking the cluster against the settings, without changing anything that Shoal stores."""

import secrets
from collections.abc import Callable, Iterator
from typing import NamedTuple

from confluent_kafka import KafkaException

from worker.errors import ShoalError
from worker.kafka import charter, provision, topics
from worker.kafka.admin import Admin
from worker.kafka.clients import Clients
from worker.kafka.faults import TIMEOUT_S, cause_of
from worker.settings import Settings
from worker.values import spell_duration

OK, NOTE, FAULT = "ok", "note", "fault"
_OWN_RIGHTS = {"READ", "WRITE", "DESCRIBE_CONFIGS"}


class Finding(NamedTuple):
    verdict: str
    subject: str
    text: str


class Doctor:
    def __init__(self, settings: Settings, clients: Clients, admin: Admin) -> None:
        self._settings, self._clients, self._admin = settings, clients, admin
        self._names = clients.names
        self._snapshot_bytes, self._shards = 0, settings.shards
        self._configs: dict[str, dict[str, str]] = {}

    def findings(self) -> Iterator[Finding]:
        brokers = self._admin.brokers()
        yield Finding(OK, "connection", f"{len(brokers)} broker(s) at {self._settings.bootstrap}")
        checks: dict[str, Callable[[], Iterator[Finding]]] = {
            "settings": self._check_settings,
            "stored state": self._check_stored,
            "groups": self._check_groups,
            "transactions": self._check_transactions,
            "own topics": self._check_own_topics,
            "erasure": lambda: self._check_erasure(brokers),
            "input": self._check_inputs,
        }
        for subject, check in checks.items():
            try:
                yield from check()
            except KafkaException as error:
                yield Finding(FAULT, subject, f"{cause_of(error)}: docs/operations.md lists rights")
            except ShoalError as error:
                yield Finding(FAULT, subject, str(error))

    def _check_settings(self) -> Iterator[Finding]:
        if self._settings.metric is None:
            yield Finding(NOTE, "settings", "give the worker's settings to have them checked too")
        else:
            self._snapshot_bytes = provision.checked_snapshot_bytes(self._settings)
            yield Finding(OK, "settings", "complete")

    def _check_stored(self) -> Iterator[Finding]:
        stored = provision.read_whole(self._clients, self._admin)
        if stored.charter:
            self._shards = stored.charter.shape.shards
            described = stored.charter.shape.described().items()
            yield Finding(OK, "stored state", ", ".join(f"{k} {value}" for k, value in described))
        else:
            yield Finding(OK, "stored state", "none yet")
        if self._snapshot_bytes:
            shape = provision.wanted_shape(self._settings, stored)
            inputs = self._admin.ids(self._settings.input_topics())
            charter.require_agreement(stored, shape, inputs)

    def _check_groups(self) -> Iterator[Finding]:
        for group in self._names.groups:
            if self._admin.lacks_group_rights(group):
                raise ShoalError(f"needs the right READ on the group {group}")
        yield Finding(OK, "groups", f"{self._admin.workers()} worker(s) running")

    def _check_transactions(self) -> Iterator[Finding]:
        name = f"{self._names.prefix}.{secrets.token_hex(8)}"
        self._clients.producer({"transactional.id": name}).init_transactions(TIMEOUT_S)
        yield Finding(OK, "transactions", "allowed")

    def _check_own_topics(self) -> Iterator[Finding]:
        erasable = topics.erasable_layouts(
            self._names, self._settings.erase_within, self._shards, self._snapshot_bytes
        )
        faults, missing = [], 0
        for topic, layout in (topics.lasting_layouts(self._names) | erasable).items():
            if (facts := self._admin.facts(topic)) is None:
                self._admin.require_creatable(topic)
                missing += 1
                continue
            needed = _OWN_RIGHTS | ({"DELETE"} if topic in erasable else set())
            if lacking := needed - facts.rights:
                faults.append(f"{topic} needs the rights {', '.join(sorted(lacking))}")
                continue
            config = self._admin.topic_config(topic)
            faults += topics.faults_of(topic, layout, facts.partitions, config)
            if topic in erasable:
                self._configs[topic] = config
        yield from (Finding(FAULT, "own topics", fault) for fault in faults)
        if not faults:
            text = f"`shoal run` will create {missing}" if missing else "all are set up"
            yield Finding(OK, "own topics", text)

    def _check_erasure(self, brokers: list[int]) -> Iterator[Finding]:
        check_s = topics.retention_check_s(self._admin, brokers)
        timing = topics.timing_of(self._settings, check_s, self._configs)
        deadline = spell_duration(timing.deadline_s)
        shortest = spell_duration(timing.shortest_deadline_s())
        if timing.is_kept:
            text = f"removed points leave Shoal's topics within {deadline}; {shortest} is possible"
            yield Finding(OK, "erasure", text)
        else:
            topics.require_kept(topics.timing_of(self._settings, check_s, {}))
            text = f"the topics are set up for {shortest}; `shoal run` will try for {deadline}"
            yield Finding(FAULT, "erasure", text)

    def _check_inputs(self) -> Iterator[Finding]:
        retentions = set()
        for topic in self._settings.topics or ():
            if (facts := self._admin.facts(topic)) is None:
                yield Finding(NOTE, topic, "does not exist yet; workers will wait for it")
            elif "READ" not in facts.rights:
                yield Finding(FAULT, topic, "needs the right READ")
            elif "DESCRIBE_CONFIGS" not in facts.rights:
                yield Finding(
                    NOTE, topic, "how long it keeps data needs the right DESCRIBE_CONFIGS"
                )
            else:
                keeps = _retention(self._admin.topic_config(topic))
                text = f"{facts.partitions} partition(s); keeps records {keeps}; yours to erase"
                yield Finding(NOTE, topic, text)
                retentions.add(keeps)
        if len(retentions) > 1:
            text = "the topics keep data for unequal times: an insert may outlast its delete"
            yield Finding(NOTE, "input", f"{text}, and come back in a reset")


def _retention(config: dict[str, str]) -> str:
    if "delete" in config["cleanup.policy"] and (kept_ms := int(config["retention.ms"])) >= 0:
        roll = spell_duration(int(config["segment.ms"]) / 1000)
        return f"for {spell_duration(kept_ms / 1000)}, and up to {roll} more until a segment rolls"
    if "compact" in config["cleanup.policy"]:
        tombstones = spell_duration(int(config["delete.retention.ms"]) / 1000)
        return f"until compaction replaces them, and null deletes must be read within {tombstones}"
    return "for ever"
