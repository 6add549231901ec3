"""Which columns of a file hold each field of an event, and under which metric."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from algorithms.core.metric import Metric
from worker.config.settings import Settings
from worker.decode.fields import Columns, Paths
from worker.decode.validation import RawColumns
from worker.errors import as_usage_error
from worker.files.header import listed

_PLURALS = {"deleted": "deletes", "coordinates": "points"}


class FileSchema(NamedTuple):
    metric: Metric
    paths: Paths
    time_of_day: str | None = None  # A second column, if `paths.time` holds only the date.
    has_strict_times: bool = False  # Only ISO 8601 and epochs, as on a topic.
    is_packed: bool = False  # The points are bytes or base64, which do not state their type.

    @property
    def has_ids(self) -> bool:
        """False if rows are to be numbered. A file with no points has nothing to number."""
        return bool(self.paths.id) or not (self.paths.point or self.paths.coordinates)

    def fields(self, column: Callable[[str], list[Any]]) -> Columns:
        """All fields but the point, given a function that reads a column by its name."""
        fields = self.paths.columns(column)
        if self.time_of_day:
            pairs = zip(fields["time"], column(self.time_of_day), strict=True)
            fields["time"] = [f"{day} {at}" if day and at else day or at for day, at in pairs]
        return fields

    def __str__(self) -> str:
        metric, fields = self.metric, self.paths.by_field()
        size = "" if metric.is_geo else f" in {metric.dimensions} dimensions"
        parts = [f"metric {metric.name}{size}"]
        if metric.is_geo:
            axes = fields.pop("coordinates", ())
            parts += map("{} from {!r}".format, ("longitude", "latitude"), axes)
        if self.time_of_day:
            fields["time"] += (self.time_of_day,)
        for field, names in fields.items():
            parts.append(f"{_PLURALS.get(field, field + 's')} from {listed(names)}")
        if self.is_packed:
            parts.append(f"the bytes of each point read as {metric.dimensions} float32")
        return "; ".join(parts if self.has_ids else [*parts, "rows numbered from 1"])


SchemaAndBatches = tuple[FileSchema, Iterator[RawColumns]]  # What each format's reader returns.


def metric_of(settings: Settings, is_geo: bool = False, dimensions: int | None = None) -> Metric:
    """The metric that is set, or else the one for the points that the file has."""
    name = settings.metric or ("geo" if is_geo else "euclidean")
    found = None if name.startswith("geo") else dimensions
    with as_usage_error():
        return Metric(name, settings.dimensions or found or 2)


def named_columns(settings: Settings) -> list[str]:
    return [*(settings.file.columns or ()), *(at for _, at in settings.mapping().named_fields())]
