"""Kafka's admin requests. Each call blocks, and may raise KafkaException."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from worker.errors import ShoalError
from worker.kafka.background import on_own_thread
from worker.kafka.clients import Clients
from worker.kafka.errors import TIMEOUT_S, Answer, cause_of
from worker.kafka.names import Partition

# A group's committed offsets.
#
# A consumer fetches them: the admin client crashes the process when a group's coordinator moves
# (confluentinc/librdkafka#5040).


_OPEN_TRANSACTION_S = 0.7


class OffsetFetcher:
    """With `settled`, a fetch waits out the transactions that may move the offsets."""

    def __init__(self, clients: Clients, group: str, settled: bool) -> None:
        self._clients = clients
        self._group = group
        self._settled = settled
        self._consumer: Consumer | None = None
        self._lock = threading.Lock()

    def fetch(self, partitions: list[Partition]) -> list[TopicPartition]:
        with self._lock:
            return self._fetch(partitions)

    def take_over(
        self, partitions: list[Partition], unsettled: "OffsetFetcher"
    ) -> list[TopicPartition]:
        """Fetch for a new owner, and fence the last one if it has left a transaction open.

        The broker would abort that only at its next check for timeouts. An offset's metadata is the
        transactional id that committed it. A worker that is alive just makes a new producer.
        """

        def fence_last_owners() -> None:
            for owner in {each.metadata or "" for each in unsettled.fetch(partitions)}:
                # The coordinator has just answered, so only a transaction can hold the fetch up.
                if owner.startswith(f"{self._clients.names.prefix}.") and _is_slow(found):
                    self._clients.fence(owner)

        with self._lock:
            found = on_own_thread(lambda: self._fetch(partitions))
            if _is_slow(found):
                on_own_thread(fence_last_owners)
            return found.result()

    def _fetch(self, partitions: list[Partition]) -> list[TopicPartition]:
        if self._consumer is None:
            self._consumer = self._clients.consumer(self._group, only_committed=self._settled)
        consumer = self._consumer
        try:
            found = consumer.committed([TopicPartition(*at) for at in partitions], TIMEOUT_S)
        except KafkaException as error:
            # A refusal comes as a record, while the request itself just times out.
            notices = [message.error() for message in consumer.consume(100, 0)]
            self._consumer = None  # It may have lost its brokers.
            consumer.close()
            raise KafkaException(next(filter(None, notices), error.args[0])) from None
        for each in found:
            if each.error:
                raise KafkaException(each.error)
        return [each for each in found if each.offset >= 0]


def _is_slow(fetch: Future[list[TopicPartition]]) -> bool:
    return not wait([fetch], _OPEN_TRANSACTION_S).done


# None for a topic that does not exist. One that is made again gets a new id.
TopicIds = dict[str, str | None]

_SET_ON_TOPIC = ConfigSource.DYNAMIC_TOPIC_CONFIG
_NO_ANSWER = {KafkaError._TIMED_OUT, KafkaError._TRANSPORT}
# A client would ask the old leader again until its cache of the metadata expires.
_OLD_LEADER = {
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
}
_QUICK_TRIES = 3
_QUICK_TIMEOUT_S = 2


class Watermarks(NamedTuple):
    """A log's offsets. The end counts open transactions, so reading up to it waits them out."""

    start: int
    end: int


class TopicDescription(NamedTuple):
    id: str
    partitions: int
    replicas: int  # Of the partition that has fewest, counting those that are down.
    rights: set[str]  # Empty if the broker does not report them.


class Admin:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._client = clients.admin()
        self._fetchers = cache(partial(OffsetFetcher, clients))

    def brokers(self) -> list[int]:
        """The brokers' ids. Raises ShoalError with the reason if none answers."""
        try:
            with self._request() as client:
                metadata = client.list_topics(self._clients.names.settings, timeout=TIMEOUT_S)
        except KafkaException as error:
            cause = self._clients.last_error or cause_of(error)
            raise ShoalError(f"cannot reach Kafka at {self._clients.bootstrap}: {cause}") from None
        return list(metadata.brokers)

    def partitions(self, topics: Iterable[str]) -> list[Partition]:
        """The partitions of those of `topics` that exist."""
        partitions = []
        for topic in topics:
            found = _with_quick_tries(partial(self._metadata, topic))
            if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaException(
                    KafkaError(found.error.code(), f"{topic}: {found.error.str()}")
                )
            partitions += [Partition(topic, partition) for partition in sorted(found.partitions)]
        return partitions

    def describe(self, topic: str) -> TopicDescription | None:
        if (found := _with_quick_tries(partial(self._describe, topic))) is None:
            return None
        rights = {operation.name for operation in found.authorized_operations or ()}
        replicas = min(len(partition.replicas) for partition in found.partitions)
        return TopicDescription(str(found.topic_id), len(found.partitions), replicas, rights)

    def describe_once_known(self, topic: str) -> TopicDescription | None:
        """Wait a while for a topic, since brokers hear of a new one one after another."""
        deadline = time.monotonic() + TIMEOUT_S
        while (found := self.describe(topic)) is None and time.monotonic() < deadline:
            time.sleep(0.05)
        return found

    def describe_if_allowed(self, topic: str) -> TopicDescription | None:
        """A client with no right on a topic cannot tell it from one that does not exist."""
        try:
            return self.describe(topic)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise
            return None

    def ids(self, topics: Iterable[str]) -> TopicIds:
        return {topic: (found := self.describe(topic)) and found.id for topic in topics}

    def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.latest())

    def watermarks(self, partitions: list[Partition]) -> dict[Partition, Watermarks]:
        starts = self._offsets(partitions, OffsetSpec.earliest())
        ends = self.ends(partitions)
        return {at: Watermarks(starts[at], ends[at]) for at in partitions}

    def committed(
        self, group: str, partitions: list[Partition], settled: bool
    ) -> dict[Partition, int]:
        """The group's offsets. A new owner needs them `settled`: no open transaction moves them."""
        unsettled = self._fetchers(group, False)
        if settled:
            found = self._fetchers(group, True).take_over(partitions, unsettled)
        else:
            found = unsettled.fetch(partitions)
        return {Partition(each.topic, each.partition): each.offset for each in found}

    def trim(self, starts: dict[Partition, int]) -> None:
        """Drop the records below each offset."""
        request = [TopicPartition(*at, start) for at, start in starts.items()]
        with self._request() as client:
            for future in client.delete_records(request, request_timeout=TIMEOUT_S).values():
                future.result()

    def create(
        self,
        topic: str,
        partitions: int,
        replicas: int,
        config: dict[str, str],
        validate_only: bool = False,
    ) -> None:
        """A topic that exists is no error."""
        new = [NewTopic(topic, partitions, replicas, config=config)]
        with self._request() as client:
            done = client.create_topics(new, validate_only=validate_only, request_timeout=TIMEOUT_S)
            _result_unless(done[topic], KafkaError.TOPIC_ALREADY_EXISTS)
        if not validate_only:
            self._await(topic, exists=True)

    def delete(self, topic: str) -> None:
        with self._request() as client:
            deleted = client.delete_topics([topic], request_timeout=TIMEOUT_S)
            _result_unless(deleted[topic], KafkaError.UNKNOWN_TOPIC_OR_PART)
        self._await(topic, exists=False)

    def topic_config(self, topic: str, overridden: bool | None = None) -> dict[str, str]:
        """All entries, or only those that the topic overrides, or only those that it inherits."""
        resource = ConfigResource(ResourceType.TOPIC, topic)
        return _with_quick_tries(partial(self._config, resource, overridden))

    def broker_config(self, broker: int) -> dict[str, str]:
        return self._config(ConfigResource(ResourceType.BROKER, str(broker)), None, TIMEOUT_S)

    def alter(self, topic: str, changes: dict[str, str], validate_only: bool = False) -> None:
        entries = [
            ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
            for key, value in changes.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        with self._request() as client:
            client.incremental_alter_configs(
                [resource], validate_only=validate_only, request_timeout=TIMEOUT_S
            )[resource].result()

    def workers(self) -> int:
        """How many run, or died too recently for their groups to know."""
        groups = filter(None, map(self._group, self._clients.names.groups))
        return max((len(group.members) for group in groups), default=0)

    def group_rights(self, group: str) -> set[str]:
        """Empty if the group does not exist, or the broker does not report them."""
        found = self._group(group)
        return {operation.name for operation in (found and found.authorized_operations) or ()}

    def delete_group(self, group: str) -> None:
        with self._request() as client:
            deleted = client.delete_consumer_groups([group], request_timeout=TIMEOUT_S)
            _result_unless(deleted[group], KafkaError.GROUP_ID_NOT_FOUND)

    @contextmanager
    def _request(self) -> Iterator[AdminClient]:
        """The client. It is replaced after a change of leader, or no answer (reconnecting.py)."""
        client = self._client
        try:
            yield client
        except KafkaException as error:
            if error.args[0].code() in _NO_ANSWER | _OLD_LEADER and client is self._client:
                self._client = self._clients.admin()
            raise
        finally:
            client.poll(0)  # Errors would queue up without end.

    def _metadata(self, topic: str, timeout_s: float) -> Any:
        with self._request() as client:
            return client.list_topics(topic, timeout=timeout_s).topics[topic]

    def _describe(self, topic: str, timeout_s: float) -> Any:
        with self._request() as client:
            described = client.describe_topics(
                TopicCollection([topic]),
                include_authorized_operations=True,
                request_timeout=timeout_s,
            )
            return _result_unless(described[topic], KafkaError.UNKNOWN_TOPIC_OR_PART)

    def _group(self, group: str) -> Any:
        with self._request() as client:
            described = client.describe_consumer_groups(
                [group], include_authorized_operations=True, request_timeout=TIMEOUT_S
            )
            return _result_unless(described[group], KafkaError.GROUP_ID_NOT_FOUND)

    def _offsets(self, partitions: Iterable[Partition], which: Any) -> dict[Partition, int]:
        request = {TopicPartition(*at): which for at in partitions}
        return _with_quick_tries(partial(self._list_offsets, request)) if request else {}

    def _list_offsets(
        self, request: dict[TopicPartition, Any], timeout_s: float
    ) -> dict[Partition, int]:
        with self._request() as client:
            futures = client.list_offsets(
                request, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=timeout_s
            )
            found = {
                Partition(at.topic, at.partition): each.result().offset
                for at, each in futures.items()
            }
        # When a broker goes away during the request, the client gives a placeholder and no error.
        if min(found.values()) < 0:
            raise KafkaException(KafkaError(KafkaError._TRANSPORT, "a broker gave no offset"))
        return found

    def _config(
        self, resource: ConfigResource, overridden: bool | None, timeout_s: float
    ) -> dict[str, str]:
        with self._request() as client:
            entries = client.describe_configs([resource], request_timeout=timeout_s)[resource]
            return {
                key: entry.value
                for key, entry in entries.result().items()
                if entry.value is not None
                and overridden in (None, ConfigSource(entry.source) == _SET_ON_TOPIC)
            }

    def _await(self, topic: str, exists: bool) -> None:
        """The controller answers before the brokers have heard."""
        deadline = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline:
            try:
                if bool(self.ends(self.partitions([topic]))) == exists:
                    return
            except KafkaException:
                pass  # A partition has no leader yet.
            time.sleep(0.05)
        raise KafkaException(
            KafkaError(KafkaError._TIMED_OUT, f"the brokers are slow with {topic}")
        )


def _with_quick_tries(request: Callable[[float], Answer]) -> Answer:
    """A request to a broker that has died waits out its timeout, so the first ones are short."""
    for _ in range(_QUICK_TRIES):
        try:
            return request(_QUICK_TIMEOUT_S)
        except KafkaException as error:
            if error.args[0].code() not in _NO_ANSWER | _OLD_LEADER:
                raise
    return request(TIMEOUT_S)


def _result_unless(future: Any, harmless: int) -> Any:
    try:
        return future.result()
    except KafkaException as error:
        if error.args[0].code() != harmless:
            raise
        return None
