"""Reads a batch of records into raw columns: on the fast path, or else one record at a time."""

import functools
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from algorithms.core.arrays import Array
from algorithms.core.metric import Metric
from worker.config.mapping import Mapping
from worker.decode.columns import RowErrors
from worker.decode.documents import UNCHANGED, DocumentReader, Unframe
from worker.decode.fast_path import Shape, ShapeDecoder
from worker.decode.fields import Paths
from worker.decode.points import MISSING, PointReader
from worker.decode.reasons import MAX_RECORD_BYTES, DecodeError
from worker.decode.validation import RawColumns

_SAMPLES = 3
_MIN_SAMPLE_STEP = 401
_MIN_RECORDS = 5  # Fewer are not worth another decoder.
_MAX_SHAPES = 4  # In one batch.
_CACHED_SHAPES = 64


class BatchReader:
    def __init__(
        self, metric: Metric, paths: Paths, mapping: Mapping, unframe: Unframe | None = None
    ) -> None:
        self._paths = paths
        self._is_debezium = mapping.format == "debezium"
        # Only the general path refuses a change event for want of remove-on.
        lets_changes_pass = mapping.lacks_remove_on and (self._is_debezium or paths.op != "op")
        self._has_fast_path = not (metric.has_paths or lets_changes_pass)
        self._points = PointReader(metric)
        self.general = DocumentReader(paths, self._points, mapping, unframe)
        self._mapped = frozenset(path.split(".")[0] for path in [*paths.all(), *paths.aliases()])
        self._decoder_for = functools.lru_cache(_CACHED_SHAPES)(self._new_decoder)

    def read(self, values: Sequence[bytes | None], rows: Array) -> RawColumns:
        size = len(values)
        columns, points, unread = self._read_fast(values)
        errors: RowErrors = {}
        point_errors: RowErrors = {}
        unchanged, with_schema = [], []
        for index in unread:
            points[index] = MISSING
            try:
                fields, point, has_schema = self.general.read(values[index])
            except DecodeError as error:
                errors[index] = error.reason
                continue
            for name, value in fields.items():
                if name in columns:
                    columns[name][index] = value
                elif value is not None:
                    columns[name] = [None] * size
                    columns[name][index] = value
            if has_schema:
                with_schema.append(index)
            if type(point) is DecodeError:
                point_errors[index] = point.reason
            elif point is UNCHANGED:
                unchanged.append(index)
            else:
                points[index] = point
        stacked = self._points.stack(points, point_errors, unchanged)

        def has_other_id(index: int) -> bool:
            return bool(self._paths.id) and self.general.has_other_id(values[index] or b"")

        return RawColumns(rows, stacked, columns, errors, with_schema, has_other_id)

    def _read_fast(
        self, values: Sequence[bytes | None]
    ) -> tuple[dict[str, Any], list[Any], Sequence[int]]:
        """Each decoder tries the records that those before it left unread."""
        size, tried = len(values), set[Shape]()
        if _has_too_large(values) or not (decoder := self._next_decoder(values, tried)):
            return {}, [MISSING] * size, range(size)
        columns, points, unread = decoder.read(values)
        tombstones = [index for index in unread if not values[index]]
        unread = [index for index in unread if values[index]]
        while len(unread) >= _MIN_RECORDS and len(tried) < _MAX_SHAPES:
            rest = [values[index] for index in unread]
            if not (decoder := self._next_decoder(rest, tried)):
                break
            more_columns, more_points, failed = decoder.read(rest)
            _scatter(more_points, points, unread)
            for name, column in more_columns.items():
                if column.count(None) < len(column):
                    _scatter(column, columns.setdefault(name, [None] * size), unread)
            unread = [unread[index] for index in failed]
        return columns, points, unread + tombstones

    def _next_decoder(
        self, values: Sequence[bytes | None], tried: set[Shape]
    ) -> ShapeDecoder | None:
        """For the commonest shape in a sample that is not yet in `tried`, where it is then put."""
        shapes: Counter[Shape] = Counter()
        for value in values[:: max(_MIN_SAMPLE_STEP, len(values) // _SAMPLES | 1)]:
            with suppress(orjson.JSONDecodeError):
                if value and type(record := orjson.loads(value)) is dict:
                    shapes[Shape.of(record, self._paths, self._mapped)] += 1
        shapes[Shape()] += 0
        for shape, _ in shapes.most_common():
            if shape not in tried and (decoder := self._decoder_for(shape)):
                tried.add(shape)
                return decoder
        return None

    def _new_decoder(self, shape: Shape) -> ShapeDecoder | None:
        with suppress(ValueError):
            if self._has_fast_path:
                return ShapeDecoder(shape, self._paths, self._points, self._is_debezium)
        return None


def _has_too_large(values: Sequence[bytes | None]) -> bool:
    # The sum is the faster, and nearly always settles it.
    return all(total(map(len, filter(None, values))) > MAX_RECORD_BYTES for total in (sum, max))


def _scatter(values: Sequence[Any], column: list[Any], indices: Sequence[int]) -> None:
    for index, value in zip(indices, values, strict=True):
        column[index] = value
