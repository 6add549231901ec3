"""Questions and orders to the cluster. Each call blocks, and may raise KafkaException."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from worker.errors import ShoalError
from worker.kafka.clients import Clients
from worker.kafka.faults import TIMEOUT_S, cause_of
from worker.kafka.names import Place

# None for a topic that does not exist. One that is made again gets a new id.
TopicIds = dict[str, str | None]

_NO_ANSWER = {KafkaError._TIMED_OUT, KafkaError._TRANSPORT}


class Span(NamedTuple):
    """A log's offsets. The end counts open transactions, so reading up to it waits them out."""

    start: int
    end: int


class TopicFacts(NamedTuple):
    id: str
    partitions: int
    rights: set[str]


class Admin:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._client = clients.admin()
        self._askers: dict[tuple[str, bool], Consumer] = {}
        self._asking = {settled: threading.Lock() for settled in (True, False)}

    def brokers(self) -> list[int]:
        """The brokers' ids. Raises ShoalError with the reason if none answers."""
        try:
            with self._asked() as client:
                metadata = client.list_topics(self._clients.names.settings, timeout=TIMEOUT_S)
        except KafkaException as error:
            cause = self._clients.last_error or cause_of(error)
            raise ShoalError(f"cannot reach Kafka at {self._clients.bootstrap}: {cause}") from None
        return list(metadata.brokers)

    def places(self, topics: Iterable[str]) -> list[Place]:
        """The partitions of those of `topics` that exist."""
        places = []
        for topic in topics:
            with self._asked() as client:
                found = client.list_topics(topic, timeout=TIMEOUT_S).topics[topic]
            if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaException(
                    KafkaError(found.error.code(), f"{topic}: {found.error.str()}")
                )
            places += [Place(topic, partition) for partition in sorted(found.partitions)]
        return places

    def facts(self, topic: str) -> TopicFacts | None:
        with self._asked() as client:
            described = client.describe_topics(
                TopicCollection([topic]),
                include_authorized_operations=True,
                request_timeout=TIMEOUT_S,
            )
            found = _result_unless(described[topic], KafkaError.UNKNOWN_TOPIC_OR_PART)
        if found is None:
            return None
        rights = {operation.name for operation in found.authorized_operations or ()}
        return TopicFacts(str(found.topic_id), len(found.partitions), rights)

    def ids(self, topics: Iterable[str]) -> TopicIds:
        return {topic: (facts := self.facts(topic)) and facts.id for topic in topics}

    def ends(self, places: Iterable[Place]) -> dict[Place, int]:
        return self._offsets(places, OffsetSpec.latest())

    def spans(self, places: list[Place]) -> dict[Place, Span]:
        starts, ends = self._offsets(places, OffsetSpec.earliest()), self.ends(places)
        return {place: Span(starts[place], ends[place]) for place in places}

    def committed(self, group: str, places: list[Place], settled: bool) -> dict[Place, int]:
        """The offsets that the group has. `settled` waits out transactions that may move them."""
        # A consumer asks, because the admin client crashes the process when a group's coordinator
        # moves (confluentinc/librdkafka#5040).
        with self._asking[settled]:
            if (group, settled) not in self._askers:
                self._askers[group, settled] = self._clients.consumer(group, only_committed=settled)
            asker = self._askers[group, settled]
            try:
                found = asker.committed([TopicPartition(*place) for place in places], TIMEOUT_S)
            except KafkaException as error:
                # A refusal comes as a record, while the question itself just times out.
                notices = [message.error() for message in asker.consume(100, 0)]
                self._askers.pop((group, settled)).close()  # It may be stranded.
                raise KafkaException(next(filter(None, notices), error.args[0])) from None
        for each in found:
            if each.error:
                raise KafkaException(each.error)
        return {Place(at.topic, at.partition): at.offset for at in found if at.offset >= 0}

    def trim(self, starts: dict[Place, int]) -> None:
        """Drop the records below each offset."""
        request = [TopicPartition(*place, start) for place, start in starts.items()]
        with self._asked() as client:
            for future in client.delete_records(request, request_timeout=TIMEOUT_S).values():
                future.result()

    def create(self, topic: str, partitions: int, copies: int, config: dict[str, str]) -> None:
        new = NewTopic(topic, partitions, copies, config=config)
        with self._asked() as client:
            created = client.create_topics([new], request_timeout=TIMEOUT_S)
            _result_unless(created[topic], KafkaError.TOPIC_ALREADY_EXISTS)
        self._await(topic, exists=True)

    def require_creatable(self, topic: str) -> None:
        new = NewTopic(topic, 1)
        with self._asked() as client:
            checked = client.create_topics([new], validate_only=True, request_timeout=TIMEOUT_S)
            checked[topic].result()

    def delete(self, topic: str) -> None:
        with self._asked() as client:
            deleted = client.delete_topics([topic], request_timeout=TIMEOUT_S)
            _result_unless(deleted[topic], KafkaError.UNKNOWN_TOPIC_OR_PART)
        self._await(topic, exists=False)

    def topic_config(self, topic: str) -> dict[str, str]:
        return self._config(ConfigResource(ResourceType.TOPIC, topic))

    def broker_config(self, broker: int) -> dict[str, str]:
        return self._config(ConfigResource(ResourceType.BROKER, str(broker)))

    def configure(self, topic: str, key: str, value: str) -> None:
        entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        with self._asked() as client:
            altered = client.incremental_alter_configs([resource], request_timeout=TIMEOUT_S)
            altered[resource].result()

    def workers(self) -> int:
        """How many run, or died too recently for their groups to know."""
        groups = filter(None, map(self._group, self._clients.names.groups))
        return max((len(group.members) for group in groups), default=0)

    def lacks_group_rights(self, group: str) -> bool:
        """The broker tells only of a group that exists."""
        found = self._group(group)
        rights = {operation.name for operation in (found and found.authorized_operations) or ()}
        return bool(rights) and "READ" not in rights

    def delete_group(self, group: str) -> None:
        with self._asked() as client:
            deleted = client.delete_consumer_groups([group], request_timeout=TIMEOUT_S)
            _result_unless(deleted[group], KafkaError.GROUP_ID_NOT_FOUND)

    @contextmanager
    def _asked(self) -> Iterator[AdminClient]:
        """The client, which is replaced if it gets no answer: it may be stranded (renewable.py)."""
        client = self._client
        try:
            yield client
        except KafkaException as error:
            if error.args[0].code() in _NO_ANSWER and client is self._client:
                self._client = self._clients.admin()
            raise
        finally:
            client.poll(0)  # Errors would queue up without end.

    def _group(self, group: str) -> Any:
        with self._asked() as client:
            described = client.describe_consumer_groups(
                [group], include_authorized_operations=True, request_timeout=TIMEOUT_S
            )
            return _result_unless(described[group], KafkaError.GROUP_ID_NOT_FOUND)

    def _offsets(self, places: Iterable[Place], which: Any) -> dict[Place, int]:
        request = {TopicPartition(*place): which for place in places}
        if not request:
            return {}
        with self._asked() as client:
            futures = client.list_offsets(
                request, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=TIMEOUT_S
            )
            found = {
                Place(at.topic, at.partition): each.result().offset for at, each in futures.items()
            }
        # When a broker goes away in mid-question, the client gives a placeholder and no error.
        if min(found.values()) < 0:
            raise KafkaException(KafkaError(KafkaError._TRANSPORT, "a broker gave no offset"))
        return found

    def _config(self, resource: ConfigResource) -> dict[str, str]:
        with self._asked() as client:
            described = client.describe_configs([resource], request_timeout=TIMEOUT_S)
            return {key: entry.value for key, entry in described[resource].result().items()}

    def _await(self, topic: str, exists: bool) -> None:
        """The controller answers before the brokers have heard."""
        deadline = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline:
            try:
                if bool(self.ends(self.places([topic]))) == exists:
                    return
            except KafkaException:
                pass  # A partition has no leader yet.
            time.sleep(0.05)
        raise KafkaException(
            KafkaError(KafkaError._TIMED_OUT, f"the brokers are slow with {topic}")
        )


def _result_unless(future: Any, harmless: int) -> Any:
    try:
        return future.result()
    except KafkaException as error:
        if error.args[0].code() != harmless:
            raise
        return None
