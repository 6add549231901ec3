"""CSV, TSV and their relatives."""

import csv
import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from worker.errors import UsageError
from worker.formats import causes
from worker.formats.drafts import Drafts
from worker.formats.files.choosing import Sample, choose_layout
from worker.formats.files.dialect import Dialect, find_dialect, reader_of
from worker.formats.files.layout import Contents, Layout
from worker.formats.files.numbers import NumberReader
from worker.formats.files.options import FileOptions
from worker.formats.files.source import Source, in_batches
from worker.formats.files.tables import drafts_of
from worker.formats.points import PointReader

_DIALECT_LINES = 200
_DIALECT_BYTES = 1 << 20
_SAMPLE_CELLS = 20_000
_ROUNDED_ID = re.compile(r"[0-9]([.,][0-9]+)?[Ee]\+[0-9]{2}")
_WHOLE_FLOAT = re.compile(r"-?[0-9]{1,15}[.,]0")
_TOTALS = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)

# A row's first line, its cells or the cause against it, and roughly its size in memory.
_Row = tuple[int, list[str] | str, int]


class _Batch:
    """Rows of cells, all of one width. A row that could not be split is blank, and has a fault."""

    def __init__(self, lines: list[int], rows: list[Any], names: Sequence[str]) -> None:
        self.lines = lines
        self.faults = {place: row for place, row in enumerate(rows) if isinstance(row, str)}
        for place in self.faults:
            rows[place] = [""] * len(names)
        self._rows = rows
        self._places = {name: place for place, name in enumerate(names)}

    def column(self, name: str) -> list[str | None]:
        cells = map(itemgetter(self._places[name]), self._rows)
        return [cell or None for cell in map(str.strip, cells)]


def read_delimited(source: Source, options: FileOptions) -> Contents:
    csv.field_size_limit(causes.MAX_RECORD_BYTES)
    lines = _bounded(source.lines())
    head = _head(lines)
    dialect = find_dialect(head, [*options.columns, *options.mapping.named_fields().values()])
    names = _names(dialect)
    rows = _without_totals(_rows(chain(head[dialect.skipped_lines :], lines), dialect))
    batches = (_Batch(*batch, names) for batch in in_batches(rows))
    first = next(batches, None) or _Batch([], [], names)

    @functools.cache
    def sample(name: str) -> list[str]:
        return list(filter(None, first.column(name)))

    layout = choose_layout(names, sample, options)
    floated = _floated_names(layout, sample)
    axes = layout.paths.coordinates
    numbers = NumberReader.fitting(
        (cell for name in axes for cell in sample(name)[: _SAMPLE_CELLS // len(axes)]),
        options.decimal,
        layout.metric.is_geo,
        point_may_group=dialect.separator in ";\t",
    )
    filled = (batch for batch in chain([first], batches) if batch.lines)
    drafts = (_drafts(batch, layout, numbers, floated) for batch in filled)
    return Contents(layout, drafts, source.progress)


def _floated_names(layout: Layout, sample: Sample) -> set[str]:
    """The columns of ids or subjects that have 42.0 for 42, as pandas writes one with gaps."""
    floated = set()
    for name in filter(None, (layout.paths.id, layout.paths.subject)):
        if any(map(_ROUNDED_ID.fullmatch, sample(name))):
            raise UsageError(f"the numbers in {name!r} are rounded, as in 1.23E+17: save as text")
        if sample(name) and all(map(_WHOLE_FLOAT.fullmatch, sample(name))):
            floated.add(name)
    return floated


def _bounded(lines: Iterator[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > causes.MAX_RECORD_BYTES:
            raise UsageError(f"line {number}: {causes.TOO_LARGE}")
        yield line


def _head(lines: Iterator[str]) -> list[str]:
    head: list[str] = []
    size = 0
    for line in lines:
        head.append(line)
        size += len(line)
        if len(head) >= _DIALECT_LINES or (size > _DIALECT_BYTES and len(head) >= 10):
            break
    return head


def _names(dialect: Dialect) -> list[str]:
    if dialect.header is None:
        return [str(number + 1) for number in range(dialect.width)]
    # A repeated name gets its column's number, in brackets, where it is not part of the name.
    repeated = {name for name, count in Counter(dialect.header).items() if count > 1}
    numbered = enumerate(dialect.header, 1)
    return [f"{name} ({number})" if name in repeated else name for number, name in numbered]


def _rows(lines: Iterator[str], dialect: Dialect) -> Iterator[_Row]:
    reader, width = reader_of(lines, dialect.separator, strict=True), dialect.width
    while True:
        line = dialect.skipped_lines + reader.line_num + 1
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error:
            if dialect.skipped_lines + reader.line_num > line:
                raise UsageError(f"line {line} opens a quote that is not closed") from None
            yield line, causes.BAD_QUOTES, 0
            continue
        text = "".join(row)
        if not text or text.isspace() or row == dialect.header:
            continue
        if len(row) > width and "".join(row[width:]).strip():
            yield line, causes.EXTRA_CELLS, 0
        else:
            row += [""] * (width - len(row))
            yield line, row, len(text) + 8 * width


def _without_totals(rows: Iterator[_Row]) -> Iterator[_Row]:
    if (last := next(rows, None)) is None:
        return
    for row in rows:
        yield last
        last = row
    line, cells, _ = last
    label = "" if isinstance(cells, str) else next(filter(None, map(str.strip, cells)))
    yield (line, causes.TOTALS, 0) if _TOTALS.fullmatch(label) else last


def _drafts(batch: _Batch, layout: Layout, numbers: NumberReader, floated: set[str]) -> Drafts:
    def column(name: str) -> list[str | None]:
        cells = batch.column(name)
        if name not in floated:
            return cells
        return [cell[:-2] if cell and _WHOLE_FLOAT.fullmatch(cell) else cell for cell in cells]

    metric, paths = layout.metric, layout.paths
    if paths.coordinates:
        points = numbers.points([batch.column(name) for name in paths.coordinates], metric)
    else:
        cells = batch.column(paths.point) if paths.point else [None] * len(batch.lines)
        points = PointReader(metric).column(cells)
    drafts = drafts_of(np.array(batch.lines), layout, column, points)
    drafts.unreadable = batch.faults
    return drafts
