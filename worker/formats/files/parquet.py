"""Parquet files, with points in a column for each coordinate, in lists, or as WKB."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from algorithms.arrays import Array
from algorithms.metric import Metric
from worker.errors import UsageError
from worker.formats.drafts import Drafts
from worker.formats.files.choosing import choose_layout
from worker.formats.files.layout import Contents, Layout
from worker.formats.files.numbers import NumberReader
from worker.formats.files.options import FileOptions
from worker.formats.files.source import BATCH_BYTES, BATCH_ROWS, Source
from worker.formats.files.tables import drafts_of
from worker.formats.points import PointReader, Points

_SAMPLE_ROWS = 200
_PANDAS_INDEX = "__index_level_"


def read_parquet(source: Source, options: FileOptions) -> Contents:
    file = source.resources.enter_context(
        pyarrow.parquet.ParquetFile(source.seekable_path(), buffer_size=1 << 20, pre_buffer=False)
    )
    names = _flattened(file.schema_arrow.empty_table()).column_names
    names = [name for name in names if not name.startswith(_PANDAS_INDEX)]

    @functools.cache
    def sample(name: str) -> list[Any]:
        for batch in file.iter_batches(_SAMPLE_ROWS, columns=[name], use_threads=False):
            if values := _values(_column(_flattened(batch), name).drop_null()):
                return values
        return []

    layout = choose_layout(names, sample, options)
    paths = layout.paths
    used = [name for name in names if name in (*paths, *paths.coordinates, layout.clock)]
    done = 0

    def batches() -> Iterator[Drafts]:
        nonlocal done
        step = min(BATCH_ROWS, BATCH_BYTES // (8 * layout.metric.dimensions))
        for batch in file.iter_batches(step, columns=used, use_threads=False):
            rows = np.arange(done, done + len(batch)) + 1
            done += len(batch)
            yield _drafts(rows, batch, layout, options)

    return Contents(layout, batches(), lambda: done / max(file.metadata.num_rows, 1))


def _flattened(data: pa.Table | pa.RecordBatch) -> pa.Table:
    """A table in which the fields of a struct are columns, named by their dotted paths."""
    table = pa.table(data)
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _column(table: pa.Table, name: str) -> pa.Array:
    if len(table.schema.get_all_field_indices(name)) != 1:
        raise UsageError(f"more than one column is named {name!r}")
    return table[name].combine_chunks()


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(column.type):
        # As numbers, times near 1970 would be read in another unit.
        column = column.cast(pa.timestamp("us"), safe=False).cast(pa.string())
    return column.to_pylist()


def _is_real(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def _drafts(rows: Array, batch: pa.RecordBatch, layout: Layout, options: FileOptions) -> Drafts:
    metric, paths = layout.metric, layout.paths
    table = _flattened(batch)
    if paths.coordinates:
        columns = [_column(table, name) for name in paths.coordinates]
        axes = [
            column.cast(pa.float64(), safe=False) if _is_real(column.type) else _values(column)
            for column in columns
        ]
        points = NumberReader(options.decimal or ".").points(axes, metric)
    else:
        cells = _column(table, paths.point) if paths.point else pa.nulls(len(rows))
        points = _vectors(cells, metric) or PointReader(metric).column(_values(cells))
    return drafts_of(rows, layout, lambda name: _values(_column(table, name)), points)


def _vectors(cells: pa.Array, metric: Metric) -> Points | None:
    """The points of a column of lists, if each has all its coordinates."""
    kind = cells.type
    if metric.has_paths or not (pa.types.is_nested(kind) and _is_real(kind.field(0).type)):
        return None
    numbers, lengths = cells.flatten(), cells.value_lengths().fill_null(0).to_numpy()
    if numbers.null_count or (lengths != metric.dimensions).any():
        return None
    return Points.of_matrix(numbers.to_numpy().reshape(len(cells), -1), metric, {})
