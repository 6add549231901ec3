"""The topic `NAME.requests`: Shoal's own input, for the removals that its commands send.

They stay out of the user's topics, whose other readers expect another format and where a subject
could stay for ever. Here a subject is a keyed hash, and the log is trimmed once it is applied.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from algorithms.core.arrays import Ragged
from algorithms.core.metric import Metric
from worker.errors import UnreadableError
from worker.kafka.names import Partition
from worker.kafka.reader import Record
from worker.pipeline.blocks import NEW, Edits, source_of
from worker.storage.codec import Unpacker


@dataclass(frozen=True)
class Removal:
    """One record of the topic. A record with no value only makes the broker roll a segment."""

    op: int
    id: str
    subject: int  # The keyed hash.
    request: str


def read_removals(
    metric: Metric, partition: Partition, records: Iterable[Record]
) -> tuple[Edits, dict[int, str]]:
    """The edits that the records ask for, and by offset why any record could not be read."""
    readable = []
    removals = []
    causes = {}
    for record in records:
        try:
            if record.value and (removal := Unpacker(Removal).feed(record.value)):
                readable.append(record)
                removals.append(removal)
        except UnreadableError as error:
            causes[record.offset] = f"the record {error}"
    zeros = np.zeros(len(readable), np.int64)
    edits = Edits(
        sources=zeros + source_of(*partition),
        offsets=np.array([record.offset for record in readable], np.int64),
        ops=np.array([each.op for each in removals], np.uint8),
        ids=Ragged.of_texts([each.id for each in removals]),
        subjects=np.array([each.subject for each in removals], np.uint64),
        points=Ragged.of_lengths(np.zeros((0, metric.dimensions), metric.dtype), zeros),
        times_us=zeros,
        requests=Ragged.of_texts([each.request for each in removals]),
        groups=Ragged.of_texts([""] * len(readable)),
        timestamps_ms=np.array([round(record.time_s * 1000) for record in readable], np.int64),
        stream_times_us=zeros,
        fates=np.full(len(readable), NEW, np.uint8),
    )
    return edits, causes
