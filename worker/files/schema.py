"""Which columns of a file hold each field of an event, and under which metric."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from algorithms.core.metric import Metric
from worker.config.settings import Settings
from worker.decode.fields import Columns, Paths
from worker.decode.validation import RawColumns
from worker.errors import UsageError, as_usage_error

# Finds a column by its name or its number.


# The default names of columns, normalized.
TIME = ("ts", "time", "timestamp", "datetime", "eventtime")
LONGITUDE = ("lon", "lng", "long", "longitude")
LATITUDE = ("lat", "latitude")
GEOMETRY = ("geometry", "geom", "thegeom", "geog", "geography", "wkt", "wkb")
POINT = ("point", "embedding", "embeddings", "vector", "polyline", "trajectory", "coordinates")
KNOWN = frozenset(
    ("id", "subject", "op", "date", "x", "y", "z", *TIME, *LONGITUDE, *LATITUDE, *GEOMETRY, *POINT)
)

_MAX_LISTED = 40


def normalized(name: str) -> str:
    """A name without its case, punctuation and unit: `Latitude (°)` is `latitude`."""
    return "".join(words(name))


def words(name: str) -> list[str]:
    bare = re.sub(r"[(\[][^(\[]*[)\]]\s*$", "", name)
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).casefold())


def with_word(names: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """The names that have one of these words, as `pickup_latitude` has `latitude`."""
    return [name for name in names if not {normalized(name), *words(name)}.isdisjoint(wanted)]


def pair_column(name: str, names: Sequence[str]) -> tuple[str, int] | None:
    """The column and the place in its pairs that a name such as `location.1` stands for."""
    column, _, place = name.rpartition(".")
    is_part = place in ("0", "1") and column in names and name not in names
    return (column, int(place)) if is_part else None


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:60]) for name in names]
    more = f" and {len(shown) - _MAX_LISTED} more" if len(shown) > _MAX_LISTED else ""
    return ", ".join(shown[:_MAX_LISTED]) + more


class ColumnHeader:
    """The names of a file's columns. `setting` is the one that an error tells the user to set."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._normalized = {name: normalized(name) for name in names}

    def find(self, candidates: Sequence[str], setting: str) -> str | None:
        """The one column whose normalized name is among the candidates, if there is any."""
        found = [name for name, bare in self._normalized.items() if bare in candidates]
        if len(found) > 1:
            raise UsageError(f"the columns {listed(found)} could each be meant: set {setting}")
        return found[0] if found else None

    def resolve(self, wanted: str, setting: str) -> str | None:
        """The column that a setting names or numbers, or None for `none`."""
        if wanted in self.names:
            return wanted
        if normalized(wanted) and (found := self.find([normalized(wanted)], setting)) is not None:
            return found
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.names):
            return self.names[int(wanted) - 1]
        if wanted.lower() == "none":
            return None
        raise UsageError(f"{setting} names {wanted!r}, which the file does not have")

    def resolve_all(self, wanted: Sequence[str], setting: str) -> list[str]:
        """Like `resolve`, and also takes ranges such as `5-11`."""
        found: list[str | None] = []
        for item in wanted:
            span = None if item in self.names else re.fullmatch(r"(\d+)-(\d+)", item)
            if span and 1 <= int(span[1]) <= int(span[2]) <= len(self.names):
                found += self.names[int(span[1]) - 1 : int(span[2])]
            else:
                found.append(self.resolve(item, setting))
        if None in found or len(set(found)) < len(found):
            raise UsageError(f"{setting} must name distinct columns")
        return [name for name in found if name is not None]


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
        metric = self.metric
        fields = self.paths.by_field()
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
