"""A member of a consumer group. It learns which partitions are ours, and reads none of them.

A rebalance waits for every member that the coordinator lists, for up to `max.poll.interval.ms`,
and partitions without an owner stay idle meanwhile. So that interval is short, and a thread serves
the rebalances: the worker's loop may be blocked for longer, as when a broker fails.
"""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import closing
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from worker import logs
from worker.kafka.background import on_own_thread
from worker.kafka.clients import Clients
from worker.kafka.errors import TIMEOUT_S, log_or_raise
from worker.kafka.names import Partition

_POLL_S = 0.1
_LEAVE_S = 2


class _Generation(NamedTuple):
    """What the member has after a rebalance."""

    assignment: dict[Partition, int]
    epoch: int
    # Taken only at an assignment: an expelled member's is blank, which the broker does not check.
    metadata: Any


class GroupMember:
    """A worker's place in one consumer group. `assignment` and `epoch` change only in `poll`.

    It leaves the group while the loop has been blocked for `stuck_after_s` since the last `poll`.
    Computing does not count, because the next owner would only begin the same long merge again.
    """

    def __init__(
        self, clients: Clients, group: str, topics: Sequence[str], stuck_after_s: float = 60
    ) -> None:
        # Each partition with the epoch in which it was given to us. The epoch rises with each gain.
        self.assignment: dict[Partition, int] = {}
        self.epoch = 0
        self._group = group
        self._stuck_after_s = stuck_after_s
        self._topics = list(topics)
        self._newest = _Generation({}, 0, None)  # The thread replaces it, and never changes it.
        self._polled_at = _off_cpu_s()
        self._stop = threading.Event()
        self._consumer = clients.group_consumer(group)
        self._ended = on_own_thread(self._run)

    @property
    def metadata(self) -> Any:
        """What fences a transaction. None unless all of `assignment` is still ours."""
        newest = self._newest
        return newest.metadata if self.assignment.items() <= newest.assignment.items() else None

    def poll(self) -> None:
        """Adopt the newest assignment, without blocking."""
        if self._ended.done():
            self._ended.result()
        self.assignment, self.epoch, _ = self._newest
        self._polled_at = _off_cpu_s()

    def leave(self) -> None:
        """Begin to leave the group. `close` waits for it."""
        self._stop.set()

    def close(self) -> None:
        self.leave()
        wait([self._ended], TIMEOUT_S)

    def _run(self) -> None:
        with closing(self._consumer):
            self._subscribe()
            while not self._stop.is_set():
                if _off_cpu_s() - self._polled_at > self._stuck_after_s:
                    self._stop.wait(_POLL_S)
                else:
                    self._serve()
            self._unsubscribe()

    def _subscribe(self) -> None:
        self._newest = self._newest._replace(assignment={}, metadata=None)
        self._consumer.client.subscribe(
            self._topics, on_assign=self._assign, on_revoke=self._revoke, on_lost=self._lose
        )

    def _unsubscribe(self) -> None:
        """Leave the group. Closing alone keeps a static member in it until its session ends."""
        client = self._consumer.client
        deadline = time.monotonic() + _LEAVE_S
        client.unsubscribe()
        while client.memberid() and time.monotonic() < deadline:
            client.consume(100, _POLL_S / 10)

    def _serve(self) -> None:
        if self._consumer.reconnect_if_needed():
            self._subscribe()
        for message in self._consumer.client.consume(100, _POLL_S):
            error = message.error()
            if error is None or error.code() == KafkaError._PARTITION_EOF:
                continue
            if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                logs.warn("waiting for a topic that does not exist yet", topic=message.topic())
            else:
                log_or_raise(error, f"membership of {self._group}")
            if error.code() == KafkaError._FATAL:  # As when a delayed join of its own fences it.
                self._consumer.reconnect()
                self._subscribe()
                return

    def _assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        # Read first: the next rebalance can begin as soon as the partitions are assigned.
        metadata = consumer.consumer_group_metadata()
        if not consumer.memberid():
            metadata = None
        idle = [TopicPartition(each.topic, each.partition, OFFSET_END) for each in partitions]
        consumer.incremental_assign(idle)
        consumer.pause(idle)
        epoch = self._newest.epoch + bool(partitions)
        gained = {Partition(each.topic, each.partition): epoch for each in partitions}
        self._newest = _Generation(self._newest.assignment | gained, epoch, metadata)

    def _revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        gone = {Partition(each.topic, each.partition) for each in partitions}
        kept = {at: epoch for at, epoch in self._newest.assignment.items() if at not in gone}
        self._newest = self._newest._replace(assignment=kept)

    def _lose(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        logs.warn("the group has given this worker's partitions away", group=self._group)
        self._revoke(consumer, partitions)


def _off_cpu_s() -> float:
    """A clock that does not advance while this process computes."""
    return time.monotonic() - time.process_time()
