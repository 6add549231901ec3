"""JSON Lines, a GeoJSON FeatureCollection, or a JSON array of records."""

import codecs
import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from worker.errors import UsageError
from worker.events import INSERT
from worker.formats import debezium
from worker.formats.batches import BatchReader
from worker.formats.causes import MAX_NESTING, MAX_RECORD_BYTES, Unreadable
from worker.formats.documents import Record, is_feature, parse, record_of
from worker.formats.files.choosing import choose_layout
from worker.formats.files.headings import plain
from worker.formats.files.layout import Contents, Layout
from worker.formats.files.options import FileOptions
from worker.formats.files.source import Source, in_batches
from worker.formats.ops import op_of
from worker.formats.paths import Paths, dig

_SAMPLE_RECORDS = 500
_MAX_SAMPLED_BATCHES = 50
_BLANK = " \t\r\n\x1e"  # The last starts each record of a GeoJSON text sequence.
_COLLECTION = re.compile(
    rb'"type"\s*:\s*"FeatureCollection"'
    rb'|"features"\s*:\s*\[\s*\{[^{}]*"(Feature|geometry|properties)"'
)

_DEEPER = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}

Batch = tuple[list[int], list[bytes]]


def is_json(head: bytes) -> bool:
    """Whether a file starts like JSON, or goes on like JSON Lines after a bad first line."""
    return bool(re.match(rb'[\s\x1e]*(\{|\[\s*[{\]])|(.*\n){1,3}\{\s*"', _unmarked(head)))


def read_json(source: Source, options: FileOptions) -> Contents:
    prefix = _items_prefix(_unmarked(source.head).lstrip())
    batches = in_batches(_lines(source) if prefix is None else _items(source, prefix))
    sampled, records = _sample(batches, options.mapping.format == "debezium")
    layout = _layout(records, options)
    # A field that no sampled record has may yet come, under its default name.
    usual = Paths.of(options.mapping)
    paths = Paths(*(found or default for found, default in zip(layout.paths, usual, strict=True)))  # type: ignore[arg-type]
    if paths.coordinates:
        paths = paths._replace(point=None)
    reader = BatchReader(layout.metric, paths, options.mapping.format)
    drafts = (reader.read(values, np.array(rows)) for rows, values in chain(sampled, batches))
    return Contents(layout, drafts, source.progress)


def _unmarked(head: bytes) -> bytes:
    return head.removeprefix(codecs.BOM_UTF8)


def _items_prefix(head: bytes) -> str | None:
    """Where the records are in a document that is not one record a line."""
    first_line = head.partition(b"\n")[0].strip()
    if first_line.startswith(b"[") and re.match(rb"\[\s*[{\]]", head):
        return "item"
    is_one_line = first_line.startswith(b"{") and first_line.endswith(b"}")
    if _COLLECTION.search(first_line if is_one_line else head):
        return "features.item"
    return "" if first_line == b"{" else None


def _lines(source: Source) -> Iterator[tuple[int, bytes, int]]:
    for number, line in enumerate(source.lines(), 1):
        if text := line if len(line) > MAX_RECORD_BYTES else line.strip(_BLANK):
            yield number, text.encode(errors="surrogateescape"), len(text)


def _items(source: Source, prefix: str) -> Iterator[tuple[int, bytes, int]]:
    import ijson

    if source.head.startswith(codecs.BOM_UTF8):
        source.stream.read(len(codecs.BOM_UTF8))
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
    # The parser keeps a path for each level, which takes memory by the square of the depth.
    depth = 0
    for token in tokens:
        depth += _DEEPER.get(token[0], 0)
        if depth > MAX_NESTING:
            raise UsageError(f"the JSON is nested more than {MAX_NESTING} deep")
        yield token


def _sample(batches: Iterator[Batch], is_debezium: bool) -> tuple[list[Batch], list[Record]]:
    """The first batches, and enough of their records to hold some inserts."""
    sampled: list[Batch] = []
    inserts: list[Record] = []
    removals: list[Record] = []
    for batch in batches:
        sampled.append(batch)
        for data in batch[1]:
            with suppress(Unreadable):
                record = record_of(parse(data[: MAX_RECORD_BYTES + 1]), is_debezium)
                is_insert = op_of(record.get("op")) == INSERT and not debezium.is_deleted(record)
                if len(kind := inserts if is_insert else removals) < _SAMPLE_RECORDS:
                    kind.append(record)
            if len(inserts) == _SAMPLE_RECORDS:
                break
        if inserts or len(sampled) == _MAX_SAMPLED_BATCHES:
            break
    return sampled, inserts + removals


def _layout(records: list[Record], options: FileOptions) -> Layout:
    @functools.cache
    def sample(path: str) -> list[Any]:
        return [value for record in records if (value := dig(record, path)) is not None]

    names = dict.fromkeys(name for record in records for name in record)
    mapping = options.mapping
    wanted = [*options.columns, *mapping.named_fields().values()]
    names |= dict.fromkeys(path for path in wanted if sample(path))
    if records and mapping.deleted_field and plain(mapping.deleted_field) not in map(plain, names):
        names[mapping.deleted_field] = None  # Often only deleted records have it.
    if not (options.columns or mapping.point_field or mapping.lon_field):
        point = "geometry" if any(map(is_feature, records)) else "point"
        if point in names:
            options = replace(options, mapping=replace(mapping, point_field=point))
    # Shoal's own names need no choosing between.
    for setting, name in (("id_field", "id"), ("time_field", "ts")):
        if name in names and mapping.holds == "events" and not getattr(mapping, setting):
            options = replace(options, mapping=replace(options.mapping, **{setting: name}))
    layout = choose_layout(list(names), sample, options)
    return layout._replace(has_event_times=layout.paths.time in ("ts", None))
