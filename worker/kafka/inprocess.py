"""librdkafka's in-process broker, which serves the demo and proves nothing.

It has no admin calls, fencing or transactional offsets, and gives every topic four partitions.
"""

import secrets
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from confluent_kafka import Producer

from worker.kafka.admin import Admin, TopicIds
from worker.kafka.clients import Clients
from worker.kafka.faults import TIMEOUT_S
from worker.kafka.names import Place
from worker.kafka.provision import Footing
from worker.kafka.topics import timing_of
from worker.pipeline.merge import Memory
from worker.pipeline.plan import plan_of, shape_of, stream_metric
from worker.settings import Settings

PARTITIONS = 4


class InProcessBroker:
    def __init__(self, settings: Settings) -> None:
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._owner.list_topics(timeout=TIMEOUT_S).brokers.values()
        self.settings = replace(
            settings, bootstrap=f"{broker.host}:{broker.port}", shards=PARTITIONS, kafka={}
        )
        self.clients = Clients(self.settings)
        for topic in (*self.clients.names.topics, *settings.input_topics()):
            self._owner.list_topics(topic, timeout=TIMEOUT_S)  # Asking for a topic makes it.
        self.admin = _PowerlessAdmin(self.clients)
        shape = shape_of(self.settings, stream_metric(settings), seed=0)
        plan = plan_of(settings, shape, secrets.token_bytes(32))
        timing = timing_of(settings, check_s=0, configs={})
        self.footing = Footing(plan, timing, None, Memory(), np.zeros(0, np.uint64))


class _PowerlessAdmin(Admin):
    def ids(self, topics: Iterable[str]) -> TopicIds:
        return dict.fromkeys(topics)

    def trim(self, starts: dict[Place, int]) -> None:
        """The broker drops old records by itself."""

    def committed(self, group: str, places: list[Place], settled: bool) -> dict[Place, int]:
        """Nothing to resume from, and no shard that intake would have to wait for."""
        return {} if settled else self.ends(places)
