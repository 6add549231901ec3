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

from worker.config.settings import Settings
from worker.decode import reasons
from worker.decode.points import PointReader
from worker.decode.validation import RawColumns
from worker.errors import UsageError
from worker.files.dialect import SEPARATORS, Dialect, find_dialect, reader_of
from worker.files.header import normalized, pair_column
from worker.files.inference import infer_schema
from worker.files.keys import TOTALS_LABEL, KeyColumn
from worker.files.numbers import NumberReader, pair_part
from worker.files.schema import SchemaAndBatches
from worker.files.source import in_batches

BAD_QUOTES = "the row's quotes do not match"
BLANK_POINT = "the point is blank: fill it in, or set blank-points to remove"
EXTRA_CELLS = "the row has more cells than there are columns: is a separator unquoted?"
REPEATED_HEADER = "the row may be a removal or a repeated header: rename the column"
TOTALS = "the last row holds totals, not a point"

_DIALECT_LINES = 200
_DIALECT_BYTES = 1 << 20
_SAMPLE_CELLS = 20_000
_BARE_VECTOR = re.compile(r"[-+.\deE]+(?:[,; ]+[-+.\deE]+){2,}+")

# A row's first line, its cells or why it is rejected, and roughly its size in memory.
_Row = tuple[int, list[str] | str, int]


class _Batch:
    """Rows of cells, all of one width. A row that could not be split is blank, and has an error."""

    def __init__(self, lines: list[int], rows: list[Any], names: Sequence[str]) -> None:
        self.lines = np.array(lines)
        self.errors = {index: row for index, row in enumerate(rows) if isinstance(row, str)}
        self._rows = [[""] * len(names) if isinstance(row, str) else row for row in rows]
        self._indices = {name: index for index, name in enumerate(names)}

    def column(self, name: str) -> list[str | None]:
        if name not in self._indices and (part := pair_column(name, list(self._indices))):
            return pair_part(self.column(part[0]), part[1])
        cells = map(itemgetter(self._indices[name]), self._rows)
        return [cell or None for cell in map(str.strip, cells)]


def read_delimited(
    lines: Iterator[str], settings: Settings, separators: str = SEPARATORS
) -> SchemaAndBatches:
    csv.field_size_limit(reasons.MAX_RECORD_BYTES)
    head = _head(lines := _bounded(lines))
    dialect = find_dialect(head, settings, separators)
    names = _names(dialect)
    lines = chain(head[dialect.skipped_lines :], lines)
    rows = _without_totals(_rows(lines, dialect, settings.mapping().holds != "events"))
    batches = (_Batch(*batch, names) for batch in in_batches(rows))
    if (first := next(batches, None)) is None:
        raise UsageError("it has no rows")

    vector_names = {"embedding", "vector", normalized(settings.mapping().point_field or "vector")}

    def column(batch: _Batch, name: str) -> list[str | None]:
        cells = batch.column(name)
        return [*map(_bracketed, cells)] if normalized(name) in vector_names else cells

    @functools.cache
    def values(name: str) -> list[str]:
        return list(filter(None, column(first, name)))

    schema = infer_schema(names, values, settings)
    metric, paths, axes = schema.metric, schema.paths, schema.paths.coordinates
    keys = filter(None, (*paths.id, paths.subject, paths.group))
    key_readers = {name: KeyColumn(name) for name in keys}
    numbers = NumberReader.fitting(
        (cell for name in axes for cell in values(name)[: _SAMPLE_CELLS // len(axes)]),
        settings.file.decimal,
        metric.is_geo,
        point_may_group=dialect.separator in ";\t",
    )

    def field(batch: _Batch, name: str) -> list[str | None]:
        cells = batch.column(name)
        "".join(filter(None, cells)).encode()  # Raises UnicodeError if the encoding is wrong.
        return key_readers[name].read(cells) if name in key_readers else cells

    def raw_columns(batch: _Batch) -> RawColumns:
        if axes:
            points = numbers.points([batch.column(name) for name in axes], metric)
        else:
            cells = column(batch, paths.point) if paths.point else [None] * len(batch.lines)
            points = PointReader(metric).column(cells)
        if settings.file.blank_points == "reject" or not (axes or paths.point):
            blanks = dict.fromkeys(points.null, BLANK_POINT)
            points = points._replace(errors=points.errors | blanks, null=())
        fields = schema.fields(functools.partial(field, batch))
        return RawColumns(batch.lines, points, fields, batch.errors)

    return schema, map(raw_columns, chain([first], batches))


def _bracketed(cell: str | None) -> str | None:
    """Three or more numbers as a list. A bare pair may be a decimal, or latitude first."""
    return f"[{re.sub('[,;]', ' ', cell)}]" if cell and _BARE_VECTOR.fullmatch(cell) else cell


def _bounded(lines: Iterator[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > reasons.MAX_RECORD_BYTES:
            raise UsageError(f"line {number}: {reasons.TOO_LARGE}")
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
    # A repeated name gets its column's number in brackets, which matching by name ignores.
    repeated = {name for name, count in Counter(dialect.header).items() if count > 1}
    numbered = enumerate(dialect.header, 1)
    return [f"{name} ({number})" if name in repeated else name for number, name in numbered]


def _rows(lines: Iterator[str], dialect: Dialect, holds_removals: bool) -> Iterator[_Row]:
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
            yield line, BAD_QUOTES, 0
            continue
        text = "".join(row)
        if not text or text.isspace():
            continue
        if row == dialect.header:
            if holds_removals and width == 1:
                yield line, REPEATED_HEADER, 0
        elif len(row) > width and "".join(row[width:]).strip():
            yield line, EXTRA_CELLS, 0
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
    yield (line, TOTALS, 0) if TOTALS_LABEL.fullmatch(label) else last
