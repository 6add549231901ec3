"""A snapshot as tables for a terminal."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from worker.words import bound, length_bound

_MOST_HOTSPOTS = 20


def print_snapshot(snapshot: dict[str, Any], most_rows: int | None = None) -> None:
    console, metric = Console(highlight=False, markup=False, emoji=False), snapshot["metric"]
    place = "longitude, latitude" if metric == "geo" else "centre"
    console.print(
        f"Snapshot {snapshot['sequence']}: {snapshot['points']:,} live points, metric {metric}, "
        f"event time {snapshot['event_time'] or 'none yet'}",
        style="bold",
    )

    def section(title: str, headings: list[str], rows: list[list[str]], most: int | None) -> None:
        console.print(f"\n{title}")
        if rows:
            console.print(_table(headings, rows[:most]))
        if most and len(rows) > most:
            console.print(f"  and {len(rows) - most:,} smaller ones")

    if kcenter := snapshot.get("kcenter"):
        radius = length_bound(kcenter["radius"], metric)
        title = (
            f"Representatives (k-center): every point is within {radius} "
            f"of one,\nat most {bound(kcenter['ratio'])} times the best possible radius"
        )
        rows = [
            [
                c["id"],
                _point(c["center"], metric),
                f"{c['size']:,}",
                length_bound(c["radius"], metric),
            ]
            for c in _largest_first(kcenter, "size")
        ]
        section(title, ["id", place, "points", "radius"], rows, most_rows)
    if denstream := snapshot.get("denstream"):
        rows = [
            [str(c["label"]), _point(c["center"], metric), f"{c['weight']:,.1f}"]
            for c in _largest_first(denstream, "weight")
        ]
        title = f"Hotspots (DenStream): {len(rows):,}"
        section(title, ["label", place, "weight"], rows, most_rows or _MOST_HOTSPOTS)
    if kmeans := snapshot.get("kmeans"):
        rows = [
            [str(c["label"]), _point(c["center"], metric), f"{c['size']:,}"]
            for c in _largest_first(kmeans, "size")
        ]
        title = f"Means (k-means): sum of squared distances {kmeans['cost']:.4g}"
        section(title, ["label", place, "points"], rows, most_rows)


def _largest_first(section: dict[str, Any], key: str) -> list[dict[str, Any]]:
    return sorted(section["clusters"], key=lambda cluster: -cluster[key])


def _point(point: list[Any], metric: str) -> str:
    if metric.endswith("hausdorff"):
        ends = " to ".join(
            _vector(point[end], metric.removesuffix("-hausdorff")) for end in (0, -1)
        )
        return f"{ends} ({len(point)})"
    return _vector(point, metric)


def _vector(point: list[float], metric: str) -> str:
    if metric == "geo":
        return f"{point[0]:9.4f}, {point[1]:8.4f}"
    return ", ".join(f"{value:.6g}" for value in point[:3]) + (", …" if len(point) > 3 else "")


def _table(headings: list[str], rows: Iterable[list[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for heading in headings:
        table.add_column(heading, justify="left" if heading == "id" else "right", overflow="fold")
    for row in rows:
        # An id must not be able to steer the terminal.
        table.add_row(*(Text(cell if cell.isprintable() else ascii(cell)) for cell in row))
    return table
