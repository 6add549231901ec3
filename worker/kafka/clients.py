"""Makes the Kafka clients, with the user's properties on top of Shoal's defaults.

The few properties on which Shoal's guarantees rest cannot be set by the user.
"""

import logging
import re
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import orjson
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from worker import logs
from worker.config.settings import Settings
from worker.errors import UsageError
from worker.kafka.errors import cause_of
from worker.kafka.names import KafkaNames

_COMMON = {
    "client.id": "shoal",
    "allow.auto.create.topics": False,
    "topic.metadata.refresh.interval.ms": 5000,
    "retry.backoff.ms": 20,
    "reconnect.backoff.max.ms": 2000,
    # Errors come as exceptions and through a callback. This keeps them from being printed raw too.
    "log_level": 0,
    "logger": logging.Logger("librdkafka", logging.CRITICAL + 1),
}
_CONSUMER = {
    "session.timeout.ms": 6000,  # The least that brokers allow by default.
    "heartbeat.interval.ms": 1000,
    # A frozen broker closes no connection, so only timeouts and questions to others reveal it.
    "socket.timeout.ms": 10_000,
    "coordinator.query.interval.ms": 2000,
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,  # The default of a second starves a fast reader.
    "queued.max.messages.kbytes": 32_000,
    "fetch.max.bytes": 16_000_000,
}

_GUARANTEED = {
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "group.protocol": "classic",
    "partition.assignment.strategy": "cooperative-sticky",
}
_RESERVED = {
    *_GUARANTEED,
    *("acks", "enable.idempotence", "group.id", "isolation.level", "transactional.id"),
}

_FENCE_TIMEOUT_S = 30
_REPORT_EVERY_MS = 2000
_REPORTS_TO_BE_SURE = 2  # A client that does start over also has no brokers, for a moment.


class ReconnectingConsumer:
    """A long-lived consumer that is replaced when it has no broker left to ask.

    A cluster whose last broker is shutting down lists no brokers. A client that hears this drops
    all that it knows, the bootstrap ones too, and at times never looks for them again. It reports
    no error (confluentinc/librdkafka#5301), but its statistics show it, as long as it is polled.
    Clients that wait for answers need no such check, and are replaced when one does not come.

    `make` builds a consumer with further properties.
    """

    def __init__(self, make: Callable[[dict[str, Any]], Consumer]) -> None:
        self._make = make
        self._connect()

    def reconnect_if_needed(self) -> bool:
        """Return True if it was replaced. The new one has no subscription and no assignment."""
        if self._reports_without_brokers < _REPORTS_TO_BE_SURE:
            return False
        logs.warn("a Kafka client has lost all its brokers, and is replaced")
        self.reconnect()
        return True

    def reconnect(self) -> None:
        self.client.close()
        self._connect()

    def close(self) -> None:
        self.client.close()

    def _connect(self) -> None:
        self._reports_without_brokers = 0  # In a row.
        self.client = self._make(
            {"statistics.interval.ms": _REPORT_EVERY_MS, "stats_cb": self._on_report}
        )

    def _on_report(self, report: str) -> None:
        sources = {broker["source"] for broker in orjson.loads(report)["brokers"].values()}
        has_brokers = bool(sources & {"configured", "learned"})
        self._reports_without_brokers = 0 if has_brokers else self._reports_without_brokers + 1


class Clients:
    """The factory of one Shoal's clients. It keeps their last error, to explain a timeout."""

    def __init__(self, settings: Settings) -> None:
        if reserved := _RESERVED & settings.kafka.keys():
            raise UsageError(f"the Kafka property {min(reserved)} is Shoal's own to set")
        self.names = KafkaNames(settings.name)
        self.bootstrap = settings.bootstrap
        self.last_error: str | None = None
        sign_in = _iam_properties(settings.msk_region) if settings.msk_region else {}
        self._users = {"bootstrap.servers": settings.bootstrap} | sign_in | settings.kafka

    def admin(self) -> AdminClient:
        return self._make(AdminClient, {}, {})

    def producer(self, required: dict[str, Any]) -> Producer:
        defaults = {"batch.size": 950_000}  # Some brokers take no more than 1 MB.
        return self._make(Producer, defaults, {"enable.idempotence": True} | required)

    def consumer(self, group: str | None = None, only_committed: bool = True) -> Consumer:
        return self._consumer(group, only_committed, {}, {})

    def reconnecting_consumer(self, defaults: dict[str, Any] | None = None) -> ReconnectingConsumer:
        return ReconnectingConsumer(partial(self._consumer, None, True, defaults or {}))

    def group_consumer(self, group: str) -> ReconnectingConsumer:
        defaults = {
            # A rebalance waits no longer for a member than the member's session would last.
            "max.poll.interval.ms": (_CONSUMER | self._users)["session.timeout.ms"],
            # A static member that joins again takes its own place. Any other gets a new id, and
            # the group waits for the old one.
            "group.instance.id": secrets.token_hex(8),
        }
        return ReconnectingConsumer(partial(self._consumer, group, True, defaults))

    def transactional_producer(self, timeout_s: float, required: dict[str, Any]) -> Producer:
        defaults = {"transaction.timeout.ms": round(timeout_s * 1000)}
        return self._make(Producer, defaults, {"enable.idempotence": True} | required)

    def fence(self, transactional_id: str) -> None:
        """Block to abort the producer's open transaction, and bar it from any more."""
        self.producer({"transactional.id": transactional_id}).init_transactions(_FENCE_TIMEOUT_S)

    def _consumer(
        self,
        group: str | None,
        only_committed: bool,
        defaults: dict[str, Any],
        more: dict[str, Any],
    ) -> Consumer:
        required = _GUARANTEED | {
            "group.id": group or self.names.reader_group,
            "isolation.level": "read_committed" if only_committed else "read_uncommitted",
        }
        return self._make(Consumer, _CONSUMER | defaults, required | more)

    def _make(self, kind: Any, defaults: dict[str, Any], required: dict[str, Any]) -> Any:
        try:
            return kind(_COMMON | defaults | self._users | required | {"error_cb": self._on_error})
        except KafkaException as error:
            cause = re.sub(r'value ".*" for', "value for", cause_of(error))  # It may be a secret.
            raise UsageError(f"a Kafka property is wrong: {cause}") from None

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error.str()


def _iam_properties(region: str) -> dict[str, Any]:
    """The properties that sign in to Amazon MSK with IAM.

    The token is a request that is signed with AWS credentials, which are found as by any AWS SDK.
    """
    try:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
    except ImportError:
        raise UsageError("msk-region needs an extra: pip install 'shoal[msk]'") from None

    def token(_config: str | None) -> tuple[str, float]:
        text, expiry_ms = generate_auth_token(region)
        return text, expiry_ms / 1000

    try:
        token(None)  # Inside a client, a failure would show only as a timeout.
    except Exception as error:  # The signer has no error class, and trips over missing credentials.
        raise UsageError(
            f"msk-region: found no usable AWS credentials ({type(error).__name__})"
        ) from None
    return {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER", "oauth_cb": token}
