"""A picture of a snapshot over a sample of its points.

Each model's clusters are drawn as its `Presentation` says. For geo metrics the background is a
map, with land, axes in degrees, and lines that go on across the antimeridian.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from algorithms.core.arrays import Array, Ragged
from algorithms.core.sphere import eastern_rim
from worker.config.values import bound, length_bound
from worker.models.model import Json, metric_of
from worker.models.presentation import Presentation, presentations
from worker.web.access import LAND_FILE
from worker.web.scene import Projection, all_centers, centers_of

_INK = "#17212b"
_QUIET = "#5a6877"
_NOISE = "#b9c1ca"
_SEA = "#eef3f8"
_LAND = "#ffffff"
_COAST = "#b4c2cf"

# The coastline is good to some kilometres, and would mislead on a city's map.
_LEAST_DEGREES_WITH_COAST = 4
_CLOSE_UP_QUANTILES = (0.02, 0.98)
_CLOSE_UP_BELOW_SHARE = 0.25


def figure_of(snapshot: Json, points: Ragged, labels: Array) -> Figure:
    """The figure of a snapshot. `labels` are the points' cluster numbers in the first model that
    is on, where -1 is noise."""
    vertices = points.values.reshape(-1, snapshot["dimensions"])
    sample = vertices if len(vertices) else all_centers(snapshot)
    project = Projection.fitting(metric_of(snapshot), sample)
    flat = project(vertices)
    middle = _middle_longitude(flat[:, 0]) if project.surface == "globe" else None
    picture = _Picture(snapshot, project, Ragged(flat, points.offsets), labels, middle)
    views = picture.views()
    figure = Figure(figsize=(13, 7.5), layout="compressed")
    panels = figure.subplots(1, len(views), squeeze=False)[0]
    for axes, (title, box) in zip(panels, views.items(), strict=True):
        picture.draw(axes, box)
        if len(views) > 1:
            axes.set_title(title, color=_QUIET, fontsize=10)
    figure.suptitle(_title(snapshot), color=_INK, fontsize=12)
    handles, names = panels[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
    return figure


@dataclass(frozen=True)
class _Picture:
    """A snapshot and its points in two dimensions, which it draws into each panel."""

    snapshot: Json
    project: Projection
    points: Ragged  # Projected.
    labels: Array
    middle: float | None
    """On the globe, the longitude in the middle of the map."""

    def views(self) -> dict[str, Array]:
        """Boxes to show: everything, and a close-up if a few far points dwarf the rest."""
        positions = self._unwrapped(self.points.values)
        centres = self._unwrapped(self.project(all_centers(self.snapshot)))
        everything = np.vstack([positions, centres])
        if not len(everything):
            everything = np.array([[-180, -90], [180, 90]])
        views = {"All points": np.quantile(everything, (0, 1), axis=0)}
        if len(positions):
            bulk = np.quantile(positions, _CLOSE_UP_QUANTILES, axis=0)
            whole_side, bulk_side = (np.ptp(box, axis=0).max() for box in (*views.values(), bulk))
            if 0 < bulk_side < _CLOSE_UP_BELOW_SHARE * whole_side:
                views["Where most of them are"] = bulk
        return {title: self._padded(box) for title, box in views.items()}

    def draw(self, axes: Axes, box: Array) -> None:
        self._draw_frame(axes, box)
        self._draw_points(axes)
        for name, shown in presentations(self.snapshot).items():
            self._draw_clusters(axes, self.snapshot[name]["clusters"], shown)

    def _padded(self, box: Array) -> Array:
        sides = np.ptp(box, axis=0)
        longest = sides.max() or max(1e-3 * np.abs(box).max(), 1e-3)
        half_sides = 0.55 * np.maximum(sides, longest / 3)
        box = box.mean(axis=0) + np.array([-half_sides, half_sides])
        if self.middle is None:
            return box
        return np.clip(box, (self.middle - 180, -90), (self.middle + 180, 90))

    def _draw_frame(self, axes: Axes, box: Array) -> None:
        axes.set(xlim=box[:, 0], ylim=box[:, 1], aspect=1)
        axes.tick_params(colors=_QUIET, labelsize=8)
        axes.spines[:].set_color(_COAST)
        if self.project.surface == "projection":
            share = f"{self.project.explained_variance:.0%} of the variance"
            dimensions = f"{self.snapshot['dimensions']:,} dimensions"
            axes.set(xticks=[], yticks=[])
            axes.set_xlabel(f"Principal components of {dimensions}, with {share}", color=_QUIET)
        if self.middle is not None:
            _draw_globe(axes, box)

    def _draw_points(self, axes: Axes) -> None:
        # Strong colours first, and none of the greys, which would pass for noise.
        strong = colormaps["tab10"]([0, 1, 2, 3, 4, 5, 6, 8, 9])
        palette = np.vstack([strong, colormaps["tab20b"]([0, 4, 9, 12, 17, 2, 6, 11, 14, 19, 8])])
        colours = palette[self.labels % len(palette)]
        is_noise = self.labels < 0
        if self.project.metric.has_paths:
            paths = [self.points.row(row) for row in range(self.points.size)]
            self._trace(axes, paths, colors=colours, lw=0.7, alpha=0.65, rasterized=True)
            return
        area = float(np.clip(40_000 / max(self.points.size, 1), 1.5, 24))
        style = {"s": area, "lw": 0, "zorder": 2, "rasterized": True}
        if is_noise.any():
            self._mark(axes, self.points.values[is_noise], "Noise", c=_NOISE, **style)
        self._mark(axes, self.points.values[~is_noise], None, c=colours[~is_noise], **style)

    def _draw_clusters(self, axes: Axes, clusters: list[Json], shown: Presentation) -> None:
        if shown.shape == "outline":
            clusters = [part for each in clusters for part in each["micro_clusters"] or [each]]
        clusters = [cluster for cluster in clusters if "center" in cluster]
        if not clusters:
            return
        centres = list(map(self.project, centers_of(self.snapshot, clusters)))
        colour = shown.plot_colour
        dots = {"s": 44, "c": colour, "ec": "white", "zorder": 5}
        if self.project.metric.has_paths:
            self._trace(axes, centres, label=shown.title, colors=colour, lw=1.1, zorder=5)
            self._mark(axes, [path[0] for path in centres], "Their starts", **dots)
        elif shown.shape == "outline":
            legend = f"{shown.noun} micro-clusters"
            self._mark(axes, centres, legend, s=11, c="none", ec=colour, lw=0.7)
        elif shown.shape == "dot":
            legend = f"{shown.method} centres"
            self._mark(axes, centres, legend, s=34, c=colour, ec=_INK, marker="D", zorder=4)
        else:
            self._mark(axes, centres, shown.title, **dots)
            if self.project.surface != "projection":
                rims = list(map(self._rim, centres, (each["radius"] for each in clusters)))
                self._trace(axes, rims, colors=_QUIET, lw=0.6, alpha=0.6, label="Their radii")

    def _rim(self, center: Array, radius: float) -> Array:
        if self.middle is None:
            turns = np.linspace(0, 2 * np.pi, 129)
            return center + radius * np.column_stack([np.cos(turns), np.sin(turns)])
        east = eastern_rim(center[1], radius)
        return np.vstack([east, east[::-1] * (-1, 1)]) + np.array([center[0], 0])

    def _unwrapped(self, positions: Any) -> Array:
        """Positions as rows. On the globe, longitudes are within 180° of the map's middle."""
        positions = np.array(positions, np.float64).reshape(-1, 2)
        if self.middle is not None:
            positions[:, 0] -= 360 * np.round((positions[:, 0] - self.middle) / 360)
        return positions

    def _mark(self, axes: Axes, positions: Any, label: str | None, **style: Any) -> None:
        x, y = self._unwrapped(positions).T
        axes.scatter(x, y, label=label, **{"zorder": 3, **style})

    def _trace(self, axes: Axes, lines: list[Array], **style: Any) -> None:
        if self.middle is not None:
            lines = [_wrapped_line(self._unwrapped(line)) for line in lines]
        axes.add_collection(LineCollection(lines, **{"zorder": 2, **style}), autolim=False)


def _title(snapshot: Json) -> str:
    metric = metric_of(snapshot)
    name, shown = next(iter(presentations(snapshot).items()))
    section = snapshot[name]
    noun = "path" if metric.has_paths else "point"
    plural = "" if snapshot["points"] == 1 else "s"
    title = f"{snapshot['points']:,} {noun}{plural}, coloured by {shown.method} cluster"
    if shown.shape != "cover" or not section["radius"]:
        return title
    who = f"All but {section['outliers']:,} are" if section["outliers"] else "Each is"
    return (
        f"{title}\n{who} within {length_bound(section['radius'], metric.name)} of a "
        f"representative: at most {bound(section['ratio'])}× the best possible"
    )


# The map behind a geo metric's points.


def _middle_longitude(longitudes: Array) -> float:
    middle = float(np.angle(np.exp(1j * np.radians(longitudes)).sum(), deg=True))
    if np.abs((longitudes - middle + 180) % 360 - 180).max(initial=0) < 150:
        return middle
    # A map of the whole world is cut down an ocean.
    return 0.0 if abs(middle) < 90 else 150.0


def _draw_globe(axes: Axes, box: Array) -> None:
    width, height = np.ptp(box, axis=0)
    if height < 90:
        axes.set_aspect(1 / max(math.cos(math.radians(box[:, 1].mean())), 0.05))
    axes.xaxis.set_major_formatter(lambda x, _: _degrees((x + 180) % 360 - 180, "WE"))
    axes.yaxis.set_major_formatter(lambda y, _: _degrees(y, "SN"))
    axes.locator_params(nbins=7, steps=[1, 2, 3, 6, 10] if width > 90 else [1, 2, 5, 10])
    if max(width, height) >= _LEAST_DEGREES_WITH_COAST:
        _draw_land(axes)


def _degrees(value: float, sides: str) -> str:
    size = round(abs(value), 7)
    return f"{size:.10g}°{sides[int(value > 0)] if size % 180 else ''}"


def _draw_land(axes: Axes) -> None:
    shapes = []
    colours = []
    for polygon in orjson.loads(LAND_FILE.read_bytes())["coordinates"]:
        for index, ring in enumerate(polygon):  # Rings after the first are lakes.
            copies = _copies(np.array(ring))
            shapes += copies
            colours += [_SEA if index else _LAND] * len(copies)
    axes.set_facecolor(_SEA)
    # The fill goes over the outline, which hides the cut through Antarctica.
    axes.add_collection(PolyCollection(shapes, fc="none", ec=_COAST, lw=1, zorder=0), autolim=False)
    axes.add_collection(PolyCollection(shapes, fc=colours, ec=colours, lw=0.1), autolim=False)


def _wrapped_line(line: Array) -> Array:
    """A line drawn so that, where it leaves the map at one side, it goes on at the other."""
    if np.abs(np.diff(line[:, 0])).max(initial=0) <= 180:
        return line
    unbroken = np.column_stack([np.unwrap(line[:, 0], period=360), line[:, 1]])
    gap = [(np.nan, np.nan)]
    return np.vstack([piece for copy in _copies(unbroken) for piece in (copy, gap)])


def _copies(line: Array) -> list[Array]:
    """A line on this copy of the world, and on two more to each side."""
    return [line + np.array([turn, 0]) for turn in (-720, -360, 0, 360, 720)]
