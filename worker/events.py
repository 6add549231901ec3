"""Decoded events in columns: the output of every input format, and the input of routing."""

from dataclasses import dataclass
from typing import NamedTuple

from algorithms.core.arrays import Array, Ragged

# NULL_POINT and OUT_OF_BOUNDS are inserts that bring no point. They are ordered like any insert,
# and remove the older point under their id.
INSERT, DELETE, FORGET, NULL_POINT, OUT_OF_BOUNDS = range(5)
OP_NAMES = ("insert", "delete", "forget", "insert", "insert")


@dataclass(frozen=True)
class Events:
    """Valid events, in the order of their records. An empty id or subject means none."""

    rows: Array  # int64: the record's index in its batch, or its line or row number in a file.
    ops: Array  # uint8
    ids: Ragged
    subjects: Ragged
    # Vertices as given, in the metric's dtype. Only an INSERT has any, and one with none keeps
    # the point that its id already has.
    points: Ragged
    times_us: Array  # int64 event time, since the epoch.
    requests: dict[int, str]  # By the event's index in these columns.
    groups: Ragged | None = None  # None without a group-field. Only an INSERT has a group.

    def __len__(self) -> int:
        return len(self.ops)


class Reject(NamedTuple):
    """A record that changed nothing, or a removal with a bad request. The cause never quotes it."""

    row: int
    cause: str
    maybe_removal: bool = False


class Decoded(NamedTuple):
    """What a batch of records or rows comes to: its events, and its rejects."""

    events: Events
    rejects: list[Reject]
