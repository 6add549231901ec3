"""Decodes Kafka records into events."""

from typing import Any, Protocol

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.metric import Metric
from worker.config.mapping import Mapping
from worker.decode import reasons
from worker.decode.batches import BatchReader
from worker.decode.documents import is_framed
from worker.decode.fields import Paths
from worker.decode.keys import KeyReader
from worker.decode.points import vertex_metric
from worker.decode.registry import Registry
from worker.decode.validation import Defaults, RawColumns, require_compatible, validate
from worker.errors import UsageError
from worker.events import Decoded


class Keys(Protocol):
    def __getitem__(self, index: int, /) -> bytes | None: ...


class RecordDecoder:
    """Decodes the records of the topics that share a mapping. It keeps nothing of them."""

    def __init__(self, metric: Metric, mapping: Mapping, registry: Registry | None = None) -> None:
        if mapping.lon_field and metric.dimensions != 2:
            raise UsageError("lon-field and lat-field give 2 dimensions: set point-field instead")
        require_compatible(metric, mapping)
        self._metric, self._mapping, self._registry = metric, mapping, registry
        self.paths = Paths.of(mapping)
        unframe = registry.unframe if registry else None
        read_as = vertex_metric(metric) if mapping.append else metric
        self.values = BatchReader(read_as, self.paths, mapping.format, unframe)
        self.keys = KeyReader(mapping, unframe)

    def decode(self, values: list[bytes | None], keys: Keys, timestamps_ms: Array) -> Decoded:
        """An event or a reject for each record. Only RegistryUnavailable is ever raised."""
        defaults = Defaults(
            times_us=np.asarray(timestamps_ms, np.int64) * 1000,
            id_at=(lambda index: self.keys.id_in(keys[index])) if self.paths.id else None,
            has_keys=True,
        )
        while True:
            raw = self.values.read(values, np.arange(len(values)))
            if len(self.paths.id) > 1:
                self._complete_ids(raw, keys)
            elif values and not self._mapping.id_field:
                self._reject_composite_keys(raw, values, keys)
            decoded = validate(raw, self._metric, self._mapping, defaults)
            if not (self._registry and self._registry.fetch_missing()):
                return decoded

    def _complete_ids(self, raw: RawColumns, keys: Keys) -> None:
        def completed(index: int, parts: Any) -> Any:
            is_partial = type(parts) is tuple and 0 < parts.count(None) < len(parts)
            return self.keys.completed(parts, keys[index]) if is_partial else parts

        if ids := raw.columns.get("id"):
            raw.columns["id"] = [completed(*each) for each in enumerate(ids)]

    def _reject_composite_keys(
        self, raw: RawColumns, values: list[bytes | None], keys: Keys
    ) -> None:
        """Rows of two tenants that have the same `id` must not become one point."""

        def is_composite(index: int) -> bool:
            key = keys[index] or b""
            if not key.startswith((b"{", b"Struct{", b"\0")):
                return False
            # Beside plain JSON, a key that starts with 0 is a binary number.
            is_binary = is_framed(key) and not is_framed(values[index] or b"")
            return not is_binary and self.keys.is_composite(key)

        # A topic's keys are alike, and parsing them all would be slow.
        if any(map(is_composite, {0, len(values) // 2, len(values) - 1})):
            composite = filter(is_composite, range(len(values)))
            # These errors count against inserts only.
            raw.points.errors.update(dict.fromkeys(composite, reasons.COMPOSITE_KEY))
