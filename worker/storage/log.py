"""Reading the values in one of Shoal's internal partitions, and the merger's state from its own."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from worker.errors import ShoalError, UnreadableError
from worker.kafka.admin import Admin, Watermarks
from worker.kafka.background import Steps
from worker.kafka.clients import Clients
from worker.kafka.names import Partition
from worker.kafka.reader import (
    LogReader,
    OffsetOutOfRangeError,
    Record,
    poll_range,
    read_range,
    run_steps,
)
from worker.pipeline.merge import MergerState
from worker.pipeline.solver import GroupState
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
    """Turn an UnreadableError into a message that says where the record is."""
    try:
        yield
    except UnreadableError as error:
        raise ShoalError(
            f"the record at offset {record.offset} of {partition.topic} partition "
            f"{partition.number} {error}. Shoal does not go on without its state: "
            "see docs/operations.md"
        ) from None


def load_merger_state(
    reader: LogReader, partition: Partition, watermarks: Watermarks
) -> Steps[MergerState | None]:
    """The merger's newest state, with all its groups. None if no snapshot was ever published."""
    unpacker = Unpacker(MergerState)
    newest = None
    groups = dict[str, GroupState | None]()
    for record in poll_range(reader, partition, watermarks):
        if record is None:
            yield
            continue
        with stopping_if_unreadable(partition, record):
            state = unpacker.feed(record.value)
        if state:
            groups |= state.groups
            newest = state
    if newest is None and watermarks.start > 0:
        raise ShoalError(f"{partition.topic} has lost its records: see docs/operations.md")
    return newest and MergerState(groups=groups).after(newest)


def read_merger_state(clients: Clients, admin: Admin) -> MergerState | None:
    """Block for the newest state."""
    partition = Partition(clients.names.merges)
    with closing(LogReader(clients)) as reader:
        while True:
            watermarks = admin.watermarks([partition])[partition]
            try:
                return run_steps(load_merger_state(reader, partition, watermarks), reader)
            except OffsetOutOfRangeError:
                continue  # A worker has just trimmed it.
