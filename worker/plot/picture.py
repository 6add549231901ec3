"""A picture of a snapshot over a sample of its points."""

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
from worker.models import MODEL_NAMES
from worker.web.access import LAND_FILE
from worker.web.scene import Json, Projection, all_centers, centers_of, clusters_of, metric_of

# A plot's background for geo metrics: land, axes in degrees, and the antimeridian.


SEA = "#eef3f8"
LAND = "#ffffff"
COAST = "#b4c2cf"
# The coastline is good to some kilometres, and would mislead on a city's map.
_LEAST_DEGREES_WITH_COAST = 4


def draw_globe(axes: Axes, box: Array) -> None:
    width, height = np.ptp(box, axis=0)
    if height < 90:
        axes.set_aspect(1 / max(math.cos(math.radians(box[:, 1].mean())), 0.05))
    axes.xaxis.set_major_formatter(lambda x, _: _degrees((x + 180) % 360 - 180, "WE"))
    axes.yaxis.set_major_formatter(lambda y, _: _degrees(y, "SN"))
    axes.locator_params(nbins=7, steps=[1, 2, 3, 6, 10] if width > 90 else [1, 2, 5, 10])
    if max(width, height) >= _LEAST_DEGREES_WITH_COAST:
        _draw_land(axes)


def middle_longitude(longitudes: Array) -> float:
    middle = float(np.angle(np.exp(1j * np.radians(longitudes)).sum(), deg=True))
    if np.abs((longitudes - middle + 180) % 360 - 180).max(initial=0) < 150:
        return middle
    # A map of the whole world is cut down an ocean.
    return 0.0 if abs(middle) < 90 else 150.0


def wrapped_line(line: Array) -> Array:
    """A line that leaves the map at one side goes on at the other."""
    if np.abs(np.diff(line[:, 0])).max(initial=0) <= 180:
        return line
    gap = [(np.nan, np.nan)]
    return np.vstack([piece for copy in _copies(_unwrapped(line)) for piece in (copy, gap)])


def _unwrapped(line: Array) -> Array:
    return np.column_stack([np.unwrap(line[:, 0], period=360), line[:, 1]])


def _copies(line: Array) -> list[Array]:
    return [line + np.array([turn, 0]) for turn in (-720, -360, 0, 360, 720)]


def _draw_land(axes: Axes) -> None:
    shapes = []
    colours = []
    for polygon in orjson.loads(LAND_FILE.read_bytes())["coordinates"]:
        for index, ring in enumerate(polygon):  # Rings after the first are lakes.
            copies = _copies(np.array(ring))
            shapes += copies
            colours += [SEA if index else LAND] * len(copies)
    axes.set_facecolor(SEA)
    # The fill goes over the outline, which hides the cut through Antarctica.
    axes.add_collection(PolyCollection(shapes, fc="none", ec=COAST, lw=1, zorder=0), autolim=False)
    axes.add_collection(PolyCollection(shapes, fc=colours, ec=colours, lw=0.1), autolim=False)


def _degrees(value: float, sides: str) -> str:
    size = round(abs(value), 7)
    return f"{size:.10g}°{sides[int(value > 0)] if size % 180 else ''}"


INK = "#17212b"
QUIET = "#5a6877"
NOISE = "#b9c1ca"
HOTSPOT = "#e2620f"
MEAN = "#19d3a5"
TITLES = {"kcenter": "k-center", "denstream": "DenStream", "kmeans": "k-means"}

_CLOSE_UP_QUANTILES = (0.02, 0.98)
_CLOSE_UP_BELOW_SHARE = 0.25


def figure_of(snapshot: Json, points: Ragged, labels: Array) -> Figure:
    """`labels` are the points' cluster numbers in the first model that is on; -1 is noise."""
    picture = _Picture.of(snapshot, points, labels)
    views = picture.views()
    figure = Figure(figsize=(13, 7.5), layout="compressed")
    panels = figure.subplots(1, len(views), squeeze=False)[0]
    for axes, (title, box) in zip(panels, views.items(), strict=True):
        picture.draw(axes, box)
        if len(views) > 1:
            axes.set_title(title, color=QUIET, fontsize=10)
    figure.suptitle(_title(picture.snapshot), color=INK, fontsize=12)
    handles, names = panels[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
    return figure


@dataclass(frozen=True)
class _Picture:
    snapshot: Json
    project: Projection
    points: Ragged  # Projected.
    labels: Array
    middle: float | None
    """On the globe, the longitude in the middle of the map."""

    @classmethod
    def of(cls, snapshot: Json, points: Ragged, labels: Array) -> "_Picture":
        vertices = points.values.reshape(-1, snapshot["dimensions"])
        sample = vertices if len(vertices) else all_centers(snapshot)
        project = Projection.fitting(metric_of(snapshot), sample)
        flat = project(vertices)
        middle = middle_longitude(flat[:, 0]) if project.surface == "globe" else None
        return cls(snapshot, project, Ragged(flat, points.offsets), labels, middle)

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
        self._draw_representatives(axes)
        hotspots = clusters_of(self.snapshot, "denstream")
        parts = [part for hotspot in hotspots for part in hotspot["micro_clusters"] or [hotspot]]
        if micro := self._centers(parts):
            self._mark(axes, micro, "Hotspot micro-clusters", s=11, c="none", ec=HOTSPOT, lw=0.7)
        if means := self._centers(clusters_of(self.snapshot, "kmeans")):
            self._mark(axes, means, "k-means centres", s=34, c=MEAN, ec=INK, marker="D", zorder=4)

    def _centers(self, clusters: list[Json]) -> list[Array]:
        return list(map(self.project, centers_of(self.snapshot, clusters)))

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
        axes.tick_params(colors=QUIET, labelsize=8)
        axes.spines[:].set_color(COAST)
        if self.project.surface == "projection":
            share = f"{self.project.explained_variance:.0%} of the variance"
            dimensions = f"{self.snapshot['dimensions']:,} dimensions"
            axes.set(xticks=[], yticks=[])
            axes.set_xlabel(f"Principal components of {dimensions}, with {share}", color=QUIET)
        if self.middle is not None:
            draw_globe(axes, box)

    def _draw_points(self, axes: Axes) -> None:
        # Strong colours first, and none of the greys, which would pass for noise.
        strong = colormaps["tab10"]([0, 1, 2, 3, 4, 5, 6, 8, 9])
        palette = np.vstack([strong, colormaps["tab20b"]([0, 4, 9, 12, 17, 2, 6, 11, 14, 19, 8])])
        colours = palette[self.labels % len(palette)]
        is_noise = self.labels < 0
        if metric_of(self.snapshot).has_paths:
            paths = [self.points.row(row) for row in range(self.points.size)]
            self._trace(axes, paths, colors=colours, lw=0.7, alpha=0.65, rasterized=True)
            return
        area = float(np.clip(40_000 / max(self.points.size, 1), 1.5, 24))
        style = {"s": area, "lw": 0, "zorder": 2, "rasterized": True}
        if is_noise.any():
            self._mark(axes, self.points.values[is_noise], "Noise", c=NOISE, **style)
        self._mark(axes, self.points.values[~is_noise], None, c=colours[~is_noise], **style)

    def _draw_representatives(self, axes: Axes) -> None:
        clusters = clusters_of(self.snapshot, "kcenter")
        if not (centres := self._centers(clusters)):
            return
        dots = {"s": 44, "c": INK, "ec": "white", "zorder": 5}
        if metric_of(self.snapshot).has_paths:
            lines = {"colors": INK, "lw": 1.1, "zorder": 5}
            self._trace(axes, centres, label="Representatives", **lines)
            self._mark(axes, [path[0] for path in centres], "Their starts", **dots)
            return
        self._mark(axes, centres, "Representatives", **dots)
        if self.project.surface != "projection":
            rims = list(map(self._rim, centres, (cluster["radius"] for cluster in clusters)))
            self._trace(axes, rims, colors=QUIET, lw=0.6, alpha=0.6, label="Their radii")

    def _rim(self, center: Array, radius: float) -> Array:
        if self.middle is None:
            turns = np.linspace(0, 2 * np.pi, 129)
            return center + radius * np.column_stack([np.cos(turns), np.sin(turns)])
        east = eastern_rim(center[1], radius)
        return np.vstack([east, east[::-1] * (-1, 1)]) + np.array([center[0], 0])

    def _unwrapped(self, positions: Any) -> Array:
        positions = np.array(positions, np.float64).reshape(-1, 2)
        if self.middle is not None:
            positions[:, 0] -= 360 * np.round((positions[:, 0] - self.middle) / 360)
        return positions

    def _mark(self, axes: Axes, positions: Any, label: str | None, **style: Any) -> None:
        x, y = self._unwrapped(positions).T
        axes.scatter(x, y, label=label, **{"zorder": 3, **style})

    def _trace(self, axes: Axes, lines: list[Array], **style: Any) -> None:
        if self.middle is not None:
            lines = [wrapped_line(self._unwrapped(line)) for line in lines]
        axes.add_collection(LineCollection(lines, **{"zorder": 2, **style}), autolim=False)


def _title(snapshot: Json) -> str:
    metric = metric_of(snapshot)
    model = next(model for model in MODEL_NAMES if model in snapshot)
    noun = "path" if metric.has_paths else "point"
    plural = "" if snapshot["points"] == 1 else "s"
    title = f"{snapshot['points']:,} {noun}{plural}, coloured by {TITLES[model]} cluster"
    if model != "kcenter" or not snapshot["kcenter"]["radius"]:
        return title
    radius = snapshot["kcenter"]["radius"]
    ratio = snapshot["kcenter"]["ratio"]
    outliers = snapshot["kcenter"].get("outliers")
    who = f"All but {outliers:,} are" if outliers else "Each is"
    return (
        f"{title}\n{who} within {length_bound(radius, metric.name)} of a representative: "
        f"at most {bound(ratio)}× the best possible"
    )
