"""The settings that are stored with the state, as a log that every worker reads alike.

Workers that start together may each propose a charter. The log's order decides: the first wins.
"""

import secrets
from dataclasses import dataclass, field, replace

from confluent_kafka import KafkaError, KafkaException

from worker.errors import UsageError
from worker.kafka.admin import Admin, TopicIds
from worker.kafka.clients import Clients
from worker.kafka.faults import TIMEOUT_S
from worker.kafka.names import Place
from worker.kafka.reading import read_values
from worker.pipeline.codec import pack
from worker.pipeline.merge import Memory
from worker.pipeline.plan import Shape


@dataclass(frozen=True)
class Charter:
    """What one generation of state is built under. A reset ends the generation."""

    token: str
    shape: Shape
    secret: bytes
    inherited_forgets: int  # Shards begin with the forgets below this offset.


@dataclass(frozen=True)
class Amendment:
    """One record of the log, which has one of these fields."""

    proposal: Charter | None = None
    # The state's topics exist, and workers read or have read these inputs.
    inputs: TopicIds | None = None
    # A reset has begun. Sequences and labels go on from here.
    reset_from: Memory | None = None
    is_reset_done: bool = False


@dataclass(frozen=True)
class Stored:
    charter: Charter | None = None
    inputs: TopicIds | None = None
    secret: bytes | None = None
    first_memory: Memory = field(default_factory=Memory)
    is_resetting: bool = False

    def amended(self, amendment: Amendment) -> "Stored":
        if amendment.reset_from:
            return Stored(None, None, self.secret, amendment.reset_from, is_resetting=True)
        if amendment.is_reset_done:
            return replace(self, is_resetting=False)
        if amendment.proposal and not (self.charter or self.is_resetting):
            return replace(self, charter=amendment.proposal, secret=amendment.proposal.secret)
        if amendment.inputs and self.charter:
            return replace(self, inputs=amendment.inputs)
        return self


def read_stored(clients: Clients, admin: Admin) -> Stored:
    stored = Stored()
    for place in admin.places([clients.names.settings]):
        for amendment in read_values(clients, admin, place, Amendment):
            stored = stored.amended(amendment)
    return stored


def amend(clients: Clients, amendment: Amendment) -> None:
    """Block until the log has the amendment."""
    failures: list[KafkaError | None] = []
    producer = clients.producer({"message.timeout.ms": TIMEOUT_S * 1000})
    for record in pack(amendment):
        producer.produce(
            clients.names.settings, record, on_delivery=lambda error, _: failures.append(error)
        )
    producer.flush()
    for failure in filter(None, failures):
        raise KafkaException(failure)


def propose(clients: Clients, admin: Admin, shape: Shape, stored: Stored) -> Stored:
    forgets = Place(clients.names.forgets)
    secret = stored.secret or secrets.token_bytes(32)
    charter = Charter(secrets.token_hex(8), shape, secret, admin.ends([forgets])[forgets])
    amend(clients, Amendment(proposal=charter))
    return read_stored(clients, admin)


def require_agreement(stored: Stored, shape: Shape, inputs: TopicIds) -> None:
    way_on = "Change it back, use another name, or rebuild the state with `shoal reset`"
    if stored.is_resetting:
        raise UsageError("a reset has begun and not finished: run `shoal reset` again")
    if stored.charter:
        given = shape.described()
        for setting, kept in stored.charter.shape.described().items():
            if given[setting] != kept:
                raise UsageError(
                    f"{setting} is {given[setting]} here, but {kept} in the stored state. {way_on}"
                )
    if stored.inputs and not stored.inputs.keys() & inputs.keys():
        kept = ",".join(stored.inputs)
        raise UsageError(f"topics shares none with the stored state's, {kept}. {way_on}")
    for topic, topic_id in inputs.items():
        if topic_id and (stored.inputs or {}).get(topic) not in (None, topic_id):
            raise UsageError(
                f"topics: {topic} was deleted and made again, so its offsets mean other "
                "records now. Rebuild the state with `shoal reset`"
            )


def record_inputs(clients: Clients, stored: Stored, inputs: TopicIds) -> None:
    """A topic that is missing, or is no input just now, keeps its id in case it comes back."""
    earlier = stored.inputs or {}
    known = earlier | {topic: id_ or earlier.get(topic) for topic, id_ in inputs.items()}
    if known != stored.inputs:
        amend(clients, Amendment(inputs=known))
