"""Reads JSON Lines, a GeoJSON FeatureCollection, or a JSON array of records.

The file is cut into records, a sample of which gives the schema. The records then go through the
same reader as those of a topic.
"""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from worker.config.settings import Settings
from worker.decode import connect
from worker.decode.batches import BatchReader
from worker.decode.documents import Record, is_feature, parse, record_of
from worker.decode.fields import Paths, value_at
from worker.decode.points import require_degrees
from worker.decode.reasons import MAX_NESTING, MAX_RECORD_BYTES, DecodeError
from worker.decode.scalars import op_of
from worker.errors import UsageError
from worker.events import INSERT
from worker.files.schema import (
    FileSchema,
    SchemaAndBatches,
    infer_schema,
    named_columns,
    normalized,
)
from worker.files.source import FileSource, in_batches

_SAMPLE_RECORDS = 500
_MAX_SAMPLED_BATCHES = 50
_BLANK = " \t\r\n\x1e"  # The last starts each record of a GeoJSON text sequence.
_COLLECTION = re.compile(
    rb'"type"\s*:\s*"FeatureCollection"'
    rb'|"features"\s*:\s*\[\s*\{[^{}]*"(Feature|geometry|properties)"'
)
_CRS = re.compile(rb'"crs"\s*:\s*\{[^}]*"name"\s*:\s*"[^"]*EPSG:[^"]*?(\d+)"')
_DEEPER = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}

_Batch = tuple[list[int], list[bytes]]  # The rows' numbers, and the JSON of each.


def is_json(head: bytes) -> bool:
    """Whether a file starts like JSON, or goes on like JSON Lines after a bad first line."""
    return bool(re.match(rb'[\s\x1e]*(\{|\[\s*[{\]])|(.*\n){1,3}\{\s*"[^"\n]*"\s*:', head))


def read_json(source: FileSource, settings: Settings) -> SchemaAndBatches:
    mapping = settings.mapping()
    prefix = _items_prefix(source.head.lstrip())
    batches = in_batches(_lines(source) if prefix is None else _items(source, prefix))
    sampled, records = _sample(batches, mapping.format == "debezium")
    schema = _schema(records, settings)
    if prefix and schema.metric.is_geo and (crs := _CRS.search(source.head)):
        require_degrees(int(crs[1]))
    # A field that no sampled record has may yet come, under its default name.
    paths = Paths._make(a or b for a, b in zip(schema.paths, Paths.of(mapping), strict=True))
    if paths.coordinates:
        paths = paths._replace(point=None)
    read = BatchReader(schema.metric, paths, mapping).read
    return schema, (read(values, np.array(rows)) for rows, values in chain(sampled, batches))


def _items_prefix(head: bytes) -> str | None:
    """Where the records are in a document, as ijson writes a path. It is None for JSON Lines."""
    first_line = head.partition(b"\n")[0].strip()
    if first_line.startswith(b"[") and re.match(rb"\[\s*[{\]]", head):
        return "item"
    is_one_line = first_line.startswith(b"{") and first_line.endswith(b"}")
    if _COLLECTION.search(first_line if is_one_line else head):
        return "features.item"
    return "" if first_line == b"{" else None


def _lines(source: FileSource) -> Iterator[tuple[int, bytes, int]]:
    """The number, the bytes and the size of each line that is not blank."""
    for number, line in enumerate(source.lines(), 1):
        if text := line if len(line) > MAX_RECORD_BYTES else line.strip(_BLANK):
            yield number, text.encode(errors="surrogateescape"), len(text)


def _items(source: FileSource, prefix: str) -> Iterator[tuple[int, bytes, int]]:
    """The number, the bytes and the size of each record at `prefix`, read in a stream."""
    import ijson

    encode = msgspec.json.Encoder(decimal_format="number").encode
    tokens = _shallow(ijson.basic_parse(source.stream, multiple_values=True))
    number = 0
    try:
        for number, item in enumerate(ijson.items(ijson.parse(tokens), prefix), 1):
            yield number, (data := encode(item)), len(data)
    except (ijson.JSONError, ValueError, RecursionError):
        # The parser's own message quotes the file.
        where = f"after record {number}" if number else "before the end of its first record"
        raise UsageError(f"the JSON is not valid, or is cut short, {where}") from None


def _shallow(tokens: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The same tokens, unless they are nested too deep."""
    # The parser keeps a path for each level, which takes memory by the square of the depth.
    depth = 0
    for token in tokens:
        depth += _DEEPER.get(token[0], 0)
        if depth > MAX_NESTING:
            raise UsageError(f"the JSON is nested more than {MAX_NESTING} deep")
        yield token


def _sample(batches: Iterator[_Batch], is_debezium: bool) -> tuple[list[_Batch], list[Record]]:
    """The first batches, and enough of their records to hold some inserts."""
    sampled: list[_Batch] = []
    inserts: list[Record] = []
    removals: list[Record] = []
    for batch in batches:
        sampled.append(batch)
        for data in batch[1]:
            with suppress(DecodeError):
                record = record_of(parse(data[: MAX_RECORD_BYTES + 1]), is_debezium)
                is_insert = op_of(record.get("op")) == INSERT and not connect.is_deleted(record)
                if len(kind := inserts if is_insert else removals) < _SAMPLE_RECORDS:
                    kind.append(record)
            if len(inserts) == _SAMPLE_RECORDS:
                break
        if inserts or len(sampled) == _MAX_SAMPLED_BATCHES:
            break
    return sampled, inserts + removals


def _schema(records: list[Record], settings: Settings) -> FileSchema:
    @functools.cache
    def values(path: str) -> list[Any]:
        return [value for record in records if (value := value_at(record, path)) is not None]

    mapping = settings.mapping()
    names = dict.fromkeys(name for record in records for name in record)
    names |= dict.fromkeys(path for path in named_columns(settings) if values(path))
    for setting, path in mapping.named_fields() if records else ():
        is_rare = setting in ("op-field", "deleted-field")  # Often only removals have these.
        if is_rare and normalized(path) not in map(normalized, names):
            names[path] = None
    # The default format's names win over any other candidate.
    defaults = {"id_field": "id", "time_field": "ts"} if mapping.holds == "events" else {}
    if not (settings.file.columns or mapping.lon_field):
        defaults["point_field"] = "geometry" if any(map(is_feature, records)) else "point"
    found = {
        key: name for key, name in defaults.items() if name in names and not getattr(mapping, key)
    }
    settings = replace(settings, default_mapping=mapping.overridden(found))
    schema = infer_schema(list(names), values, settings, is_json=True)
    return schema._replace(has_strict_times=schema.paths.time in ("ts", None))
