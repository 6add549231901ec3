"""Reads the binary formats whose values have types: Parquet, GeoParquet and NumPy's .npy.

Both need to seek, so input that is gzipped or comes from a pipe is first copied to a file.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from tokenize import TokenError
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from algorithms.core.arrays import Array, Ragged
from algorithms.core.metric import MAX_DIMENSIONS, MAX_VERTICES, Metric
from worker.config.settings import Settings
from worker.decode import reasons
from worker.decode.documents import parse
from worker.decode.fields import Paths
from worker.decode.points import PointReader, RawPoints, narrowed, require_degrees
from worker.decode.validation import RawColumns
from worker.errors import UsageError
from worker.files.cells import NumberReader, pair_part
from worker.files.schema import (
    ColumnHeader,
    FileSchema,
    SchemaAndBatches,
    infer_schema,
    metric_of,
    pair_column,
)
from worker.files.source import BATCH_BYTES, BATCH_ROWS, FileSource

_SAMPLE_ROWS = 200
_PANDAS_INDEX = "__index_level_"


def read_parquet(source: FileSource, settings: Settings) -> SchemaAndBatches:
    """Read a table with a column for each coordinate, or with points as lists or WKB."""
    from pyarrow.parquet import ParquetFile  # Slow to import.

    file = source.resources.enter_context(
        ParquetFile(source.seekable_path(), buffer_size=1 << 20, pre_buffer=False)
    )
    names = _flattened(file.schema_arrow.empty_table()).column_names
    names = [name for name in names if not name.startswith(_PANDAS_INDEX)]

    def stored(name: str) -> str:
        """The column that has a name's values, as `location` has those of `location.0`."""
        return (pair_column(name, names) or [name])[0]

    @functools.cache
    def values(name: str) -> list[Any]:
        for batch in file.iter_batches(_SAMPLE_ROWS, columns=[stored(name)], use_threads=False):
            if found := _values(_column(_flattened(batch), name).drop_null()):
                return found
        return []

    geometries = _geometry_columns(file)
    schema = infer_schema(names, values, _with_geometry(settings, names, list(geometries)))
    for name, crs in geometries.items():
        if schema.metric.is_geo and {name, f"{name}.x"} & {*schema.paths.all()}:
            _require_geographic(crs)
    wanted = {*map(stored, schema.paths.all()), schema.time_of_day}
    used = [name for name in names if name in wanted]
    source.row_count = file.metadata.num_rows

    def batches() -> Iterator[RawColumns]:
        step = min(BATCH_ROWS, BATCH_BYTES // (8 * schema.metric.dimensions))
        first = 1
        for batch in file.iter_batches(step, columns=used, use_threads=False):
            yield _raw_columns(np.arange(len(batch)) + first, _flattened(batch), schema, settings)
            first += len(batch)

    return schema, batches()


def _flattened(data: pa.Table | pa.RecordBatch) -> pa.Table:
    """A table in which the fields of a struct are columns, named by their dotted paths."""
    table = pa.table(data)
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _column(table: pa.Table, name: str) -> pa.Array:
    """A column by its name, or one number of its pairs by a name such as `location.0`."""
    if part := pair_column(name, table.column_names):
        return pa.array(pair_part(_column(table, part[0]).to_pylist(), part[1]), pa.string())
    if len(table.schema.get_all_field_indices(name)) != 1:
        raise UsageError(f"more than one column is named {name!r}")
    return table[name].combine_chunks()


def _values(column: pa.Array) -> list[Any]:
    """A column as Python values that the decoder reads."""
    if pa.types.is_timestamp(column.type):
        # As numbers, times near 1970 would be read in another unit.
        column = column.cast(pa.timestamp("us"), safe=False).cast(pa.string())
    if pa.types.is_list(column.type) and pa.types.is_struct(column.type.value_type):
        # GeoArrow's line, a list of structs.
        return [row and [[at.get("x"), at.get("y")] for at in row if at] for row in column.tolist()]
    return column.to_pylist()


def _is_real(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def _raw_columns(
    rows: Array, table: pa.Table, schema: FileSchema, settings: Settings
) -> RawColumns:
    metric = schema.metric
    if schema.paths.coordinates:
        columns = [_column(table, name) for name in schema.paths.coordinates]
        axes = [
            column.cast(pa.float64(), safe=False) if _is_real(column.type) else _values(column)
            for column in columns
        ]
        points = NumberReader(settings.file.decimal or ".").points(axes, metric)
    elif schema.paths.point:
        cells = _column(table, schema.paths.point)
        points = _vectors(cells, metric) or PointReader(metric).column(_values(cells))
    else:
        points = PointReader(metric).column([None] * len(rows))._replace(null=())
    return RawColumns(rows, points, schema.fields(lambda name: _values(_column(table, name))))


def _vectors(cells: pa.Array, metric: Metric) -> RawPoints | None:
    """The points of a column of lists, if each has all its coordinates."""
    kind = cells.type
    if metric.has_paths or not (pa.types.is_nested(kind) and _is_real(kind.field(0).type)):
        return None
    numbers = cells.flatten()
    lengths = cells.value_lengths().fill_null(0).to_numpy()
    if numbers.null_count or (lengths != metric.dimensions).any():
        return None
    return RawPoints.of_matrix(numbers.to_numpy().reshape(len(cells), -1), metric, {})


# Geometry columns, as GeoParquet or Parquet's own types declare them.


class _GeoMetadata(msgspec.Struct):
    """The part of GeoParquet's metadata that is used."""

    primary_column: str
    columns: dict[str, dict[str, Any]]


def _geometry_columns(file: Any) -> dict[str, Any]:
    """The CRS of each column that GeoParquet or its type marks as geometry, the primary first."""
    if (text := (file.metadata.metadata or {}).get(b"geo")) is None:
        typed = (column for column in file.schema if str(column.logical_type).startswith("Geo"))
        return {of.name: parse(of.logical_type.to_json().encode()).get("crs") for of in typed}
    try:
        geo = msgspec.json.decode(text, type=_GeoMetadata)
    except msgspec.DecodeError:
        raise UsageError("its GeoParquet metadata is not valid") from None
    return {geo.primary_column: None} | {name: of.get("crs") for name, of in geo.columns.items()}


def _with_geometry(settings: Settings, names: list[str], geometries: list[str]) -> Settings:
    """The settings with a geometry column as the point, unless they name another."""
    mapping = settings.mapping()
    if settings.file.columns or mapping.lon_field or settings.metric == "cosine":
        return settings
    if (name := mapping.point_field or next(iter(geometries), None)) not in geometries:
        return settings
    if f"{name}.x" in names:  # GeoArrow's point, a struct of coordinates.
        mapping = mapping.overridden({"lon_field": f"{name}.x", "lat_field": f"{name}.y"})
    elif name in names:
        mapping = mapping.overridden({"point_field": name})
    return replace(settings, default_mapping=mapping)


def _require_geographic(crs: Any) -> None:
    """Stop at a projected coordinate system, which a geo metric would misread.

    `crs` is PROJJSON or a code such as EPSG:3857. Without one, coordinates are degrees.
    """
    if isinstance(crs, str) and crs.startswith("{"):
        _require_geographic(parse(crs.encode()))
    elif isinstance(crs, list) and crs:  # The horizontal part of a compound system comes first.
        _require_geographic(crs[0])
    elif isinstance(crs, dict) and crs.get("type") == "ProjectedCRS":
        code = ":".join(map(str, of.values())) if isinstance(of := crs.get("id"), dict) else "?"
        raise UsageError(
            f"the coordinates are projected ({code}): reproject them to EPSG:4326, or set metric "
            "to euclidean"
        )
    elif isinstance(crs, dict):
        _require_geographic(crs.get("source_crs") or crs.get("components"))
    elif srid := re.fullmatch(r"(?:EPSG|srid):(\d{1,9})", str(crs)):
        require_degrees(int(srid[1]))


# NumPy's arrays.


def read_array(source: FileSource, settings: Settings) -> SchemaAndBatches:
    """Read an array with a point, or a trajectory, in each row."""
    if named := dict(settings.mapping().named_fields()):
        raise UsageError(f"an array has no fields for {', '.join(named)} to name")
    try:
        array = np.load(source.seekable_path(), mmap_mode="r", allow_pickle=False)
    except (ValueError, TypeError, SyntaxError, TokenError):
        raise UsageError("the array is cut short, damaged, or holds Python objects") from None
    if array.dtype.kind not in "fiu" or not 1 <= array.ndim <= 3:
        raise UsageError("the array must hold real numbers, with a point in each row")
    array = array[:, None] if array.ndim == 1 else array
    names = [str(number + 1) for number in range(min(array.shape[-1], MAX_DIMENSIONS + 1))]
    chosen = ColumnHeader(names).resolve_all(settings.file.columns or (), "columns") or names
    metric = metric_of(settings, False, len(chosen))
    if metric.has_paths != (array.ndim == 3):
        raise UsageError(
            f"{metric.name} needs an array with 3 axes: trajectories, vertices and coordinates"
            if metric.has_paths
            else "an array with 3 axes holds trajectories: set metric to geo-hausdorff or hausdorff"
        )
    if metric.dimensions != len(chosen):
        raise UsageError(f"the points have {len(chosen)} coordinates, not {metric.dimensions}")
    if metric.has_paths and not 1 <= array.shape[1] <= MAX_VERTICES:
        raise UsageError(reasons.WRONG_LENGTH)
    axes = [int(name) - 1 for name in chosen] if settings.file.columns else slice(None)
    source.row_count = len(array)
    step = max(1, min(BATCH_ROWS, BATCH_BYTES // max(array[:1].nbytes, 1)))

    def batch(start: int) -> RawColumns:
        part = array[start : start + step][..., axes]
        vertices = narrowed(part, metric).reshape(-1, metric.dimensions)
        points = Ragged.of_lengths(vertices, np.full(len(part), len(vertices) // len(part)))
        return RawColumns(np.arange(len(part)) + start + 1, RawPoints(points, {}))

    paths = Paths.none()._replace(coordinates=tuple(chosen))
    return FileSchema(metric, paths), map(batch, range(0, len(array), step))
