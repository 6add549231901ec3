"""Reading some records of the input topics, for `shoal suggest`."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import filterfalse

from confluent_kafka import Message, TopicPartition

from worker.errors import ShoalError
from worker.formats.registry import RegistryUnavailable
from worker.kafka.admin import Admin, Span
from worker.kafka.clients import Clients
from worker.kafka.faults import TIMEOUT_S
from worker.kafka.intake import Intake
from worker.kafka.names import Place
from worker.pipeline.plan import stream_metric
from worker.pipeline.sample import Sample
from worker.settings import Settings

_MOST_NUMBERS = 5_000_000
_STRETCHES = 10
_RECORDS_IN_BATCH = 2000


def sample_topics(
    settings: Settings, clients: Clients, admin: Admin
) -> tuple[Sample, Counter[str]]:
    """A sample of the input, and how often each cause rejected one of its records."""
    metric = stream_metric(settings)
    spans = admin.spans(admin.places(settings.input_topics()))
    sample, intake = Sample(metric, settings.seed or 0), Intake(settings, metric)
    causes: Counter[str] = Counter()
    read = 0
    for records in _sample_records(clients, spans, _MOST_NUMBERS // max(50, metric.dimensions)):
        read += len(records)
        try:
            runs = intake.take(records)
        except RegistryUnavailable as error:
            raise ShoalError(f"the Schema Registry does not answer: {error}") from None
        sample.add_all(run.events for run in runs)
        causes.update(rejected.cause for run in runs for rejected in run.rejected)
    sample.scale = sum(span.end - span.start for span in spans.values()) / max(1, read)
    return sample, causes


def _sample_records(
    clients: Clients, spans: dict[Place, Span], most: int
) -> Iterator[list[Message]]:
    """About `most` records, in stretches that are spread evenly over each partition."""
    share = min(1.0, most / max(1, sum(span.end - span.start for span in spans.values())))
    with closing(clients.consumer()) as consumer:
        for place, (start, end) in spans.items():
            stride = end - start if share == 1 else -((start - end) // _STRETCHES)
            for first in range(start, end, stride or 1):
                last = min(end, first + max(1, round(stride * share)))
                consumer.assign([TopicPartition(*place, first)])
                position, deadline = first, time.monotonic() + TIMEOUT_S
                while position < last and time.monotonic() < deadline:
                    messages = consumer.consume(min(_RECORDS_IN_BATCH, last - position), 0.2)
                    records = list(filterfalse(Message.error, messages))
                    yield records
                    if len(records) < len(messages):
                        break  # The end, or a fault. A sample can do without the rest.
                    position = (records[-1].offset() or 0) + 1 if records else position
