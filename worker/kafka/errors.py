"""What to do when Kafka fails or is not ready: wait, try again, or end with one clear line."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException

from worker import logs
from worker.errors import ShoalError

TIMEOUT_S = 10

Answer = TypeVar("Answer")

_UNAUTHORIZED = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
# How a cluster answers an admin request that it does not allow, or does not have.
REFUSALS = _UNAUTHORIZED | {
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_REQUEST,
    KafkaError.POLICY_VIOLATION,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError._UNSUPPORTED_FEATURE,
}
_PERMANENT = _UNAUTHORIZED | {
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
}


def cause_of(error: KafkaException | KafkaError) -> str:
    """The error's text, on one line."""
    reason = error.args[0] if isinstance(error, KafkaException) else error
    return " ".join((reason.str() if isinstance(reason, KafkaError) else str(reason)).split())


def timed_out(cause: str) -> KafkaException:
    """The error for a wait of our own that took too long. Callers treat it like the client's."""
    return KafkaException(KafkaError(KafkaError._TIMED_OUT, cause))


def is_refusal(error: KafkaException) -> bool:
    """Whether the cluster does not allow the request, or does not have it."""
    return error.args[0].code() in REFUSALS


def refusal_of(call: Callable[[], object]) -> str | None:
    """Make an admin request, and return the cause if it is refused. Other errors are raised."""
    try:
        call()
    except KafkaException as error:
        if not is_refusal(error):
            raise
        return cause_of(error).rstrip(".")
    return None


def log_or_raise(error: KafkaException | KafkaError, doing: str) -> None:
    """Log a fault that may pass. Raise ShoalError for one that trying again cannot cure."""
    reason = error.args[0] if isinstance(error, KafkaException) else error
    if reason.code() in _PERMANENT:
        raise ShoalError(f"Kafka refuses {doing}: {cause_of(reason)}. Try `shoal doctor`")
    logs.warn(f"{doing} failed, and will be tried again", cause=cause_of(reason))


def poll_until(
    ask: Callable[[], Answer], timeout_s: float = TIMEOUT_S, every_s: float = 0.05
) -> Answer:
    """Block to ask until the answer is true or the time is up, and return the last answer."""
    deadline = time.monotonic() + timeout_s
    while not (answer := ask()) and time.monotonic() < deadline:
        time.sleep(every_s)
    return answer


def with_retries(call: Callable[[], Answer]) -> Answer:
    """Block to try again for a while: a topic that another worker just made has no leader yet."""
    deadline = math.inf
    while True:
        try:
            return call()
        except KafkaException as error:
            deadline = min(deadline, time.monotonic() + TIMEOUT_S)
            if error.args[0].code() in _PERMANENT or time.monotonic() > deadline:
                raise
        time.sleep(0.2)


@contextmanager
def suppressed(*codes: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for the Kafka errors that have these codes."""
    try:
        yield
    except KafkaException as error:
        if error.args[0].code() not in codes:
            raise


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn a Kafka fault into one clear line."""
    try:
        yield
    except KafkaException as error:
        raise ShoalError(f"{doing} failed: {cause_of(error)}") from None
