"""A snapshot as tables for a terminal."""

import sys
from collections.abc import Callable
from typing import Any

import click
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from algorithms.core.metric import Metric
from worker.config.values import bound, length_bound
from worker.errors import ShoalError
from worker.models import MODEL_NAMES
from worker.models.model import Json, read_center

_MOST_HOTSPOTS = 20
_LEFT_ALIGNED = ("id", "group", "examples")

Row = dict[str, str]  # By heading.

# Each order puts the largest first. Snapshots of Shoal 0.1 have only the weight.
_HOTSPOT_ORDERS: dict[str, Callable[[Json], Any]] = {
    "weight": lambda hotspot: hotspot["weight"],
    "first-seen": lambda hotspot: np.datetime64(hotspot.get("first_seen", "0").rstrip("Z"), "us"),
    "growth": lambda hotspot: hotspot.get("growth", 0),
}


def plain_console() -> Console:
    """It prints ids and names as they are."""
    return Console(highlight=False, markup=False, emoji=False)


def print_snapshot(snapshot: Json, most_rows: int | None = None, sort: str = "weight") -> None:
    """`sort` orders the hotspots: by weight, first-seen (newest first) or growth."""
    console = plain_console()
    metric = snapshot["metric"]
    place = "longitude, latitude" if metric == "geo" else "centre"
    group = f" of group {snapshot['group']!r}" if "group" in snapshot else ""
    console.print(
        f"Snapshot {snapshot['sequence']}{group}: {snapshot['points']:,} live points, "
        f"metric {metric}, event time {snapshot['event_time'] or 'none yet'}",
        style="bold",
    )

    def section(
        title: str, clusters: list[Json], facts: Callable[[Json], Row], most: int | None
    ) -> None:
        console.print(f"\n{title}")
        rows = [
            _name(each) | {place: _center(each, snapshot)} | facts(each) | _examples(each)
            for each in clusters[:most]
        ]
        if rows:
            console.print(table_of(rows))
        if len(clusters) > len(rows):
            rest = "smaller ones" if sort == "weight" else "more"
            console.print(f"  and {len(clusters) - len(rows):,} {rest}")

    if kcenter := snapshot.get("kcenter"):
        outliers = kcenter.get("outliers")
        covered = f"every point but {outliers:,}" if outliers else "every point"
        title = (
            f"Representatives (k-center): {covered} is within "
            f"{length_bound(kcenter['radius'], metric)} of one,\n"
            f"at most {bound(kcenter['ratio'])} times the best possible radius"
        )
        section(
            title,
            _largest_first(kcenter, "size"),
            lambda each: _size(each) | {"radius": length_bound(each["radius"], metric)},
            most_rows,
        )
    if denstream := snapshot.get("denstream"):
        hotspots = _largest_first(denstream, "weight")
        hotspots.sort(key=_HOTSPOT_ORDERS[sort], reverse=True)
        # In a first snapshot, such as a file's, all hotspots are new and none has grown.
        has_past = sort != "weight" or any(
            each.get("growth") or each.get("first_seen") not in (None, snapshot["event_time"])
            for each in hotspots
        )
        section(
            f"Hotspots (DenStream): {len(hotspots):,}",
            hotspots,
            lambda each: {"weight": f"{each['weight']:,.1f}"} | (_past(each) if has_past else {}),
            most_rows or _MOST_HOTSPOTS,
        )
    if kmeans := snapshot.get("kmeans"):
        title = f"Means (k-means): sum of squared distances {kmeans['cost']:.4g}"
        section(title, _largest_first(kmeans, "size"), _size, most_rows)


def _largest_first(section: Json, key: str) -> list[Json]:
    return sorted(section["clusters"], key=lambda cluster: -cluster[key])


def _name(cluster: Json) -> Row:
    return {"id": cluster["id"]} if "id" in cluster else {"label": str(cluster["label"])}


def _size(cluster: Json) -> Row:
    return {"points": f"{cluster['size']:,}"}


def _past(hotspot: Json) -> Row:
    if "first_seen" not in hotspot:
        return {}
    first_seen = hotspot["first_seen"].rstrip("Z").partition(".")[0].replace("T", " ")
    percent = float(f"{100 * hotspot['growth']:.3g}")
    return {"first seen (UTC)": first_seen, "growth/min": f"{percent:+,g}%"}


def _examples(cluster: Json) -> Row:
    return {"examples": ", ".join(cluster["examples"])} if "examples" in cluster else {}


def _center(cluster: Json, snapshot: Json) -> str:
    if "center" not in cluster:
        return ""
    metric = snapshot["metric"]
    point = read_center(cluster["center"], Metric(metric, snapshot["dimensions"])).tolist()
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


def table_of(rows: list[Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for heading in rows[0]:
        is_left = heading in _LEFT_ALIGNED
        table.add_column(heading, justify="left" if is_left else "right", overflow="fold")
    for row in map(dict.values, rows):
        # An id must not be able to steer the terminal.
        table.add_row(*(Text(cell if cell.isprintable() else ascii(cell)) for cell in row))
    return table


# The list of groups as a table for a terminal.


def print_groups(snapshots: list[dict[str, Any]]) -> None:
    models = [name for name in MODEL_NAMES if all(name in snapshot for snapshot in snapshots)]
    rows = [
        {"group": each["group"] or '""', "points": f"{each['points']:,}"}
        | {name: f"{len(each[name]['clusters']):,}" for name in models}
        for each in sorted(snapshots, key=lambda each: (-each["points"], each["group"]))
        if each["points"]
    ]
    console = plain_console()
    console.print(
        f"{len(rows):,} group(s), with their clusters. --group NAME shows one.", style="bold"
    )
    if rows:
        console.print(table_of(rows))


# How `cluster` and `show` print snapshots.


def printing_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Pass a command `as_json`, `group` and `sort`."""
    orders = click.Choice(["weight", "first-seen", "growth"])
    for option in (
        click.option("--sort", type=orders, default="weight", help="The order of the hotspots."),
        click.option("--group", help="Print this group's snapshot, and not the list of groups."),
        click.option("--json", "as_json", is_flag=True, help="Print JSON, one snapshot a line."),
    ):
        option(command)
    return command


def select_group(records: dict[str, bytes], group: str | None) -> dict[str, bytes]:
    if group is None:
        return records
    if group not in records:
        raise ShoalError("no group of that name has points: leave --group out to list the groups")
    return {group: records[group]}


def print_records(records: dict[str, bytes], as_json: bool, as_list: bool, sort: str) -> None:
    """With `as_list`, groups get one table row each."""
    import orjson

    from worker.cli.tables import print_groups, print_snapshot

    if as_json:
        sys.stdout.buffer.writelines(records[group] + b"\n" for group in sorted(records))
        sys.stdout.flush()
        return
    snapshots = list(map(orjson.loads, records.values()))
    if as_list and "group" in snapshots[0]:
        print_groups(snapshots)
    else:
        print_snapshot(snapshots[0], sort=sort)
