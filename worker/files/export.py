"""Writes points to files: an export as CSV, JSON Lines or Parquet, and the CSV file of labels.

An export can be read back as input.
"""

import csv
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from algorithms.core.arrays import Array, Ragged
from algorithms.core.metric import Metric
from worker.errors import UsageError
from worker.files.cells import spreadsheet_text


class ExportBatch(NamedTuple):
    """Some live points of one group, with the label that each model gives them."""

    group: str
    ids: Ragged
    points: Ragged
    times_us: Array
    labels: dict[str, Array]  # By model.

    def take(self, rows: Array) -> "ExportBatch":
        labels = {name: column[rows] for name, column in self.labels.items()}
        return ExportBatch(
            self.group, self.ids.take(rows), self.points.take(rows), self.times_us[rows], labels
        )


Writer = Callable[[BinaryIO, Iterable[ExportBatch], Metric, pa.Schema], None]


def writer_for(path: str) -> Writer:
    suffix = ".jsonl" if path == "-" else Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise UsageError(f"the output's name must end in one of {', '.join(_WRITERS)}, or be -")
    return _WRITERS[suffix]


def write_export(
    path: str, batches: Iterable[ExportBatch], metric: Metric, label_types: dict[str, type]
) -> None:
    """Write the batches in the format that the path's suffix names.

    A file gets its name only once it is whole.
    """
    write = writer_for(path)
    labels = pa.schema({name: pa.from_numpy_dtype(kind) for name, kind in label_types.items()})
    if path == "-":
        return write(sys.stdout.buffer, batches, metric, labels)
    partial = Path(f"{path}.partial")
    try:
        with partial.open("wb") as file:
            write(file, batches, metric, labels)
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


def _write_json_lines(
    file: BinaryIO, batches: Iterable[ExportBatch], metric: Metric, labels: pa.Schema
) -> None:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    for batch in batches:
        columns = {"id": batch.ids.texts(), "point": _points(batch, metric), "ts": _times(batch)}
        columns["group"] = [batch.group] * batch.ids.size
        columns |= {name: batch.labels[name].tolist() for name in labels.names}
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        file.write(b"".join(orjson.dumps(row, option=options) for row in rows))


def _write_csv(
    file: BinaryIO, batches: Iterable[ExportBatch], metric: Metric, labels: pa.Schema
) -> None:
    point = ["lon", "lat"] if metric.name == "geo" else ["point"]
    names = ["id", *point, "ts", "group", *labels.names]
    file.write(",".join(names).encode() + b"\n")
    for batch in batches:
        coordinates: Any = batch.points.values.T
        if metric.name != "geo":
            as_json = (
                orjson.dumps(at, option=orjson.OPT_SERIALIZE_NUMPY) for at in _points(batch, metric)
            )
            coordinates = [[text.decode() for text in as_json]]
        ids = list(map(spreadsheet_text, batch.ids.texts()))
        groups = pa.repeat(spreadsheet_text(batch.group), len(ids))
        cells = (_label_cells(batch.labels[name]) for name in labels.names)
        table = pa.table([ids, *coordinates, _times(batch), groups, *cells], names)
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def _label_cells(labels: Array) -> pa.Array:
    column = pa.array(labels).dictionary_encode()
    distinct = list(map(spreadsheet_text, column.dictionary.to_pylist()))
    return pa.array(distinct, column.dictionary.type).take(column.indices)


def _write_parquet(
    file: BinaryIO, batches: Iterable[ExportBatch], metric: Metric, labels: pa.Schema
) -> None:
    vector = pa.list_(pa.from_numpy_dtype(metric.dtype))
    point = [("point", pa.list_(vector) if metric.has_paths else vector)]
    if metric.name == "geo":
        point = [("lon", pa.float64()), ("lat", pa.float64())]
    schema = pa.schema(
        [
            ("id", pa.string()),
            *point,
            ("ts", pa.timestamp("us", "UTC")),
            ("group", pa.string()),
            *labels,
        ]
    )
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for batch in batches:
            vertices, offsets = batch.points
            coordinates: Any = vertices.T
            if metric.name != "geo":
                starts = np.arange(len(vertices) + 1) * metric.dimensions
                lists = pa.ListArray.from_arrays(starts, vertices.ravel())
                coordinates = [
                    pa.ListArray.from_arrays(offsets, lists) if metric.has_paths else lists
                ]
            label_columns = [batch.labels[name] for name in labels.names]
            columns = [
                batch.ids.texts(),
                *coordinates,
                batch.times_us,
                pa.repeat(batch.group, batch.ids.size),
                *label_columns,
            ]
            writer.write_table(pa.table(columns, schema=schema))


def _points(batch: ExportBatch, metric: Metric) -> list[Any]:
    if metric.has_paths:
        return [batch.points.row(row) for row in range(batch.points.size)]
    # Singles keep their short digits only as arrays.
    values = batch.points.values
    return list(values) if metric.dtype is np.float32 else values.tolist()


def _times(batch: ExportBatch) -> list[str]:
    return np.datetime_as_string(batch.times_us.astype("datetime64[us]"), timezone="UTC").tolist()


_WRITERS: dict[str, Writer] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": _write_parquet,
}


def write_labels(path: str | Path, ids: list[str], columns: dict[str, Sequence[Any]]) -> None:
    """Write the CSV file of each point's cluster: `id`, and then the columns."""
    try:
        with Path(path).open("w", encoding="utf-8", newline="") as file:
            # Unquoted, a semicolon or a tab in an id would start a cell in some spreadsheets.
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            csv.writer(file).writerow(["id", *columns])
            cells = (map(spreadsheet_text, column) for column in (ids, *columns.values()))
            writer.writerows(zip(*cells, strict=True))
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None
