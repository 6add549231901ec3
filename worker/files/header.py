"""Finds a column by its name or its number."""

import re
from collections.abc import Iterable, Sequence

from worker.errors import UsageError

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
