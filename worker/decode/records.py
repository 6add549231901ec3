"""Decodes Kafka records into events."""

import functools
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.metric import Metric
from worker.config.mapping import Mapping
from worker.decode import reasons
from worker.decode.batches import BatchReader
from worker.decode.fields import Paths
from worker.decode.keys import KeyReader
from worker.decode.ops import TOMBSTONE, read_ops
from worker.decode.points import vertex_metric
from worker.decode.registry import Registry, Subject
from worker.decode.validation import Defaults, RawColumns, require_compatible, validate
from worker.errors import UsageError
from worker.events import DELETE, FORGET, Decoded


class Keys(Protocol):
    def __getitem__(self, index: int, /) -> bytes | None: ...

    def __iter__(self) -> Iterator[bytes | None]: ...


class RecordDecoder:
    """Decodes the records of one topic. It keeps nothing of them."""

    def __init__(
        self, metric: Metric, mapping: Mapping, registry: Registry | None = None, topic: str = ""
    ) -> None:
        if mapping.lon_field and metric.dimensions != 2:
            raise UsageError("lon-field and lat-field give 2 dimensions: set point-field instead")
        require_compatible(metric, mapping)
        self._metric, self._mapping, self._registry = metric, mapping, registry
        self.paths = Paths.of(mapping)
        subject = Subject(topic, False, (*self.paths.all(), *self.paths.aliases()))
        unframe = functools.partial(registry.unframe, subject) if registry else None
        read_as = vertex_metric(metric) if mapping.append else metric
        self.values = BatchReader(read_as, self.paths, mapping, unframe)
        self.keys = KeyReader(mapping, registry, topic)

    def decode(self, values: list[bytes | None], keys: Keys, timestamps_ms: Array) -> Decoded:
        """An event or a reject for each record, except for those that remove-on passes over.

        Only RegistryUnavailable is ever raised.
        """
        mapping = self._mapping
        is_keyed = mapping.remove_on == "delete" and not self.paths.id
        defaults = Defaults(
            times_us=np.asarray(timestamps_ms, np.int64) * 1000,
            id_at=(lambda index: self.keys.id_in(keys[index])) if self.paths.id else None,
            has_keys=True,
            subject_at=(lambda index: self.keys.subject_in(keys[index])) if is_keyed else None,
            id_prefix=mapping.id_prefix,
        )
        while True:
            raw = self.values.read(values, np.arange(len(values)))
            if len(self.paths.id) > 1:
                self._complete_ids(raw, keys)
            elif mapping.holds == "events" and not mapping.id_field:
                # Rows of two tenants that have the same `id` must not become one point.
                composite = self.keys.composite_rows(list(keys), values)
                raw.points.errors.update(dict.fromkeys(composite, reasons.COMPOSITE_KEY))
            if mapping.lacks_remove_on:
                self._reject_rows(raw, values, keys)
            decoded = validate(raw, self._metric, mapping, defaults)
            if not (self._registry and self._registry.fetch_missing()):
                return decoded

    def _complete_ids(self, raw: RawColumns, keys: Keys) -> None:
        def completed(index: int, parts: Any) -> Any:
            is_partial = type(parts) is tuple and 0 < parts.count(None) < len(parts)
            return self.keys.completed(parts, keys[index]) if is_partial else parts

        if ids := raw.columns.get("id"):
            raw.columns["id"] = [completed(*each) for each in enumerate(ids)]

    def _reject_rows(self, raw: RawColumns, values: list[bytes | None], keys: Keys) -> None:
        """Flattening can leave nothing of a change event but its key, which has fields."""
        ops = read_ops(raw.columns.get("op"), len(values))
        flags = raw.columns.get("deleted", [None] * len(values))
        for index, key in enumerate(keys):
            if not self.keys.fields_of(key, values[index]):
                continue
            if flags[index] is not TOMBSTONE and ops[index] not in (DELETE, FORGET):
                raw.errors.setdefault(index, reasons.NEEDS_REMOVE_ON)
