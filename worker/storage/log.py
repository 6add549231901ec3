"""Reading the values in one of Shoal's internal partitions."""

from collections.abc import Iterator
from contextlib import contextmanager

from worker.errors import ShoalError, UnreadableError
from worker.kafka.admin import Admin, Watermarks
from worker.kafka.clients import Clients
from worker.kafka.names import Partition
from worker.kafka.reader import Record, read_range
from worker.storage.codec import Unpacker, Value


def read_values(
    clients: Clients,
    admin: Admin,
    partition: Partition,
    kind: type[Value],
    offsets: Watermarks | None = None,
) -> Iterator[Value]:
    """Block to yield all that a partition holds now, or holds at `offsets`."""
    unpacker = Unpacker(kind)
    for record in read_range(
        clients, partition, offsets or admin.watermarks([partition])[partition]
    ):
        with stopping_if_unreadable(partition, record):
            value = unpacker.feed(record.value)
        if value is not None:
            yield value


@contextmanager
def stopping_if_unreadable(partition: Partition, record: Record) -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        raise ShoalError(
            f"the record at offset {record.offset} of {partition.topic} partition "
            f"{partition.number} {error}. Shoal does not go on without its state: "
            "see docs/operations.md"
        ) from None
