"""Choosing a layout by the names of a file's columns and by their first values."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from algorithms.metric import Metric
from worker.errors import UsageError
from worker.formats.causes import Unreadable
from worker.formats.files import headings as usual
from worker.formats.files.headings import Headings, listed, plain, words
from worker.formats.files.layout import NOTHING, Layout, metric_of
from worker.formats.files.numbers import looks_numeric
from worker.formats.files.options import FileOptions
from worker.formats.geometry import coordinates_of
from worker.formats.paths import names_its_targets

Sample = Callable[[str], Sequence[Any]]  # The first values of a column that are not blank.


def choose_layout(names: Sequence[str], sample: Sample, options: FileOptions) -> Layout:
    headings, mapping = Headings(names), options.mapping
    if not names:
        return Layout(metric_of(options, False, None), NOTHING)

    def column(field: str | None, candidates: Sequence[str], setting: str) -> str | None:
        return headings.named(field, setting) if field else headings.usual(candidates, setting)

    is_explicit = names_its_targets(mapping)
    time, clock = _time_columns(headings, sample, mapping.time_field)
    paths = NOTHING._replace(
        op=headings.usual(usual.OP, "one name"),
        id=column(mapping.id_field, () if is_explicit else usual.ID, "id-field"),
        subject=column(
            mapping.subject_field, () if is_explicit else usual.SUBJECT, "subject-field"
        ),
        time=time,
        flag=column(mapping.deleted_field, (), "deleted-field"),
        request=headings.usual(usual.REQUEST, "one name"),
    )
    if mapping.holds != "events":
        return Layout(metric_of(options, False, None), paths, clock)

    chosen = _point_columns(headings, sample, options, {*paths, clock})
    if len(chosen) == 1 and not _is_numeric(sample(chosen[0])):
        metric = _metric_of_cells(chosen[0], sample(chosen[0]), options)
        return Layout(metric, paths._replace(point=chosen[0]), clock)
    if not chosen:
        if paths.op or not any(len(sample(name)) for name in names):
            return Layout(metric_of(options, False, None), paths, clock)
        raise UsageError(f"no coordinates found in {listed(names)}: name them with columns")
    place = chosen if mapping.lon_field else _as_place(chosen)
    metric = metric_of(options, place is not None, len(chosen))
    if metric.has_paths:
        raise UsageError(f"{metric.name} needs a column that holds whole trajectories")
    if metric.dimensions != len(chosen):
        raise UsageError(
            f"{metric.name} here needs {metric.dimensions} coordinates, but the columns are "
            f"{listed(chosen)}: check dimensions, or choose with columns"
        )
    coordinates = place if place and metric.is_geo else chosen
    return Layout(metric, paths._replace(coordinates=tuple(coordinates)), clock)


def _time_columns(
    headings: Headings, sample: Sample, field: str | None
) -> tuple[str | None, str | None]:
    if field:
        return headings.named(field, "time-field"), None
    time = headings.usual(usual.TIME, "time-field")
    if time is None:
        return headings.usual(usual.DATE + usual.CREATED, "time-field"), None
    is_clock = any(":" in str(value)[:3] for value in sample(time)[:10])
    date = headings.usual(usual.DATE, "time-field") if is_clock else None
    return (date, time) if date else (time, None)


def _point_columns(
    headings: Headings, sample: Sample, options: FileOptions, taken: set[Any]
) -> list[str]:
    """One column of whole points, or one for each coordinate."""
    mapping, metric = options.mapping, options.metric or ""
    if options.columns:
        return headings.several(options.columns, "columns")
    if mapping.point_field:
        return headings.several([mapping.point_field], "point-field")
    if mapping.lon_field and mapping.lat_field:
        return headings.several([mapping.lon_field, mapping.lat_field], "lon-field and lat-field")

    free = [name for name in headings.names if name not in taken]
    whole = _whole_point_columns(free, sample)
    if "point" in whole:
        return ["point"]
    if not (whole and (metric == "cosine" or metric.endswith("hausdorff"))):
        if place := _place_columns(headings):
            return place
        axes = [headings.usual([axis], "columns") for axis in usual.AXES]
        if axes[0] and axes[1]:
            return list(filter(None, axes[:2] if metric == "geo" else axes))
    if len(whole) > 1:
        raise UsageError(f"the columns {listed(whole)} all hold points: choose with point-field")
    if whole:
        return whole
    numeric = [name for name in free if _may_be_coordinate(name) and _is_numeric(sample(name))]
    halves = Headings(numeric).mentioning(usual.LONGITUDE + usual.LATITUDE)
    if numeric and (metric == "geo" or (halves and not metric)):
        raise UsageError(
            f"it is unclear which of {listed(headings.names)} are longitude and latitude: "
            "set lon-field and lat-field"
        )
    return numeric


def _place_columns(headings: Headings) -> list[str] | None:
    lon = headings.usual(usual.LONGITUDE, "lon-field")
    lat = headings.usual(usual.LATITUDE, "lat-field")
    if lon and lat:
        return [lon, lat]
    lons, lats = headings.mentioning(usual.LONGITUDE), headings.mentioning(usual.LATITUDE)
    if not lons or not lats or lons == lats:
        return None
    if len(lons) + len(lats) > 2:
        raise UsageError(
            f"the columns {listed(lons + lats)} name more than one place: "
            "choose with lon-field and lat-field"
        )
    return lons + lats


def _as_place(names: list[str]) -> list[str] | None:
    """Longitude and latitude, in that order, if that is what two names say."""
    place = Headings(names).mentioning(usual.LONGITUDE) + Headings(names).mentioning(usual.LATITUDE)
    return place if len(names) == 2 and sorted(place) == sorted(names) else None


def _whole_point_columns(names: Sequence[str], sample: Sample) -> list[str]:
    named = [name for name in names if plain(name) in usual.POINT + usual.GEOMETRY]
    holding = [name for name in names if _first_shape(sample(name)[:20])]
    return [name for name in holding if name in named] or holding or _blank(named, sample)


def _blank(names: list[str], sample: Sample) -> list[str]:
    return [name for name in names if not len(sample(name))]


def _may_be_coordinate(name: str) -> bool:
    return plain(name) not in usual.NOT_COORDINATES and words(name)[-1:] != ["id"]


def _is_numeric(values: Sequence[Any]) -> bool:
    return 2 * sum(map(looks_numeric, values[:200])) > len(values[:200])


class _Shape(NamedTuple):
    dimensions: int
    is_path: bool
    is_geometry: bool


def _first_shape(cells: Sequence[Any]) -> _Shape | None:
    for cell in cells:
        with suppress(Unreadable):
            vertices = coordinates_of(cell, as_path=True)
            if not isinstance(vertices, list) or not vertices:
                continue
            is_list = isinstance(cell, list) or str(cell)[:1] == "["
            is_nested = isinstance(vertices[0], list)
            first = vertices[0] if is_nested else vertices
            if first and all(type(number) in (int, float) for number in first):
                return _Shape(len(first), is_nested and (is_list or len(vertices) > 1), not is_list)
    return None


def _metric_of_cells(name: str, cells: Sequence[Any], options: FileOptions) -> Metric:
    shape = _first_shape(cells)
    if shape is None:
        return metric_of(options, plain(name) in usual.GEOMETRY, None)
    if shape.is_path and options.metric is None:
        raise UsageError(f"{name!r} holds trajectories: set metric to geo-hausdorff or hausdorff")
    is_plane = isinstance(cells[0], dict) and "x" in cells[0] and "wkb" not in cells[0]
    if name.endswith(".coordinates"):
        return metric_of(options, True, 2)
    return metric_of(options, shape.is_geometry and not is_plane, shape.dimensions)
