"""A seat in a consumer group. It tells which partitions are ours; their records are read apart."""

from collections.abc import Sequence
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from worker import logs
from worker.kafka.clients import Clients
from worker.kafka.faults import endure
from worker.kafka.names import Place


class Membership:
    def __init__(self, clients: Clients, group: str, topics: Sequence[str]) -> None:
        # Each partition's tenure is a number that is new whenever it is given to us.
        self.tenures: dict[Place, int] = {}
        self.gains = 0
        # What transactions present to be fenced by. It is taken only when the group has just
        # spoken: later on, an expelled member's would be blank, which the broker does not check.
        self.credentials: Any = None
        self._group, self._topics = group, list(topics)
        self._consumer = clients.lasting_consumer(group)
        self._join()

    def poll(self) -> None:
        """Serve rebalances, without blocking."""
        if self._consumer.renew_if_stranded():
            self.tenures, self.credentials = {}, None
            self._join()
        for message in self._consumer.client.consume(100, 0):
            error = message.error()
            if error is None or error.code() == KafkaError._PARTITION_EOF:
                continue
            if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                logs.warn("waiting for a topic that does not exist yet", topic=message.topic())
            else:
                endure(error, f"membership of {self._group}")

    def close(self) -> None:
        self._consumer.client.close()

    def _join(self) -> None:
        self._consumer.client.subscribe(
            self._topics, on_assign=self._assign, on_revoke=self._revoke, on_lost=self._lose
        )

    def _assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        idle = [TopicPartition(each.topic, each.partition, OFFSET_END) for each in partitions]
        consumer.incremental_assign(idle)
        consumer.pause(idle)
        self.gains += bool(partitions)
        self.tenures |= {Place(each.topic, each.partition): self.gains for each in idle}
        credentials = consumer.consumer_group_metadata()
        self.credentials = credentials if consumer.memberid() else None

    def _revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self.tenures.pop(Place(each.topic, each.partition), None)

    def _lose(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        logs.warn("the group has given this worker's partitions away", group=self._group)
        self._revoke(consumer, partitions)
