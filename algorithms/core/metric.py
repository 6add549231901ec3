"""The metrics, and how their points are turned into vectors.

Kernels only compute Euclidean distances. Geo and cosine points become unit vectors, whose chords
are in the same order as their arcs. `distance` and `chord` convert between the two.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from algorithms.core.arrays import Array, Ragged
from algorithms.core.compiled import loop, simd

METRICS = ("geo", "euclidean", "cosine", "hausdorff", "geo-hausdorff")
EARTH_RADIUS_M = 6_371_008.8
MAX_COORDINATE = 1e30
MAX_DIMENSIONS = 8192
MAX_VERTICES = 10_000
MAX_EXACT_COSINE_DIMENSIONS = 16
_MOST_DEGREES = np.array([180.0, 90.0])


@dataclass(frozen=True)
class Metric:
    name: str
    dimensions: int = 2

    def __post_init__(self) -> None:
        if self.name not in METRICS:
            raise ValueError(f"metric must be one of {', '.join(METRICS)}")
        if self.is_geo and self.dimensions != 2:
            raise ValueError("a geo point has 2 dimensions: [longitude, latitude]")
        if not 1 <= self.dimensions <= MAX_DIMENSIONS:
            raise ValueError(f"dimensions must be from 1 to {MAX_DIMENSIONS}")

    @classmethod
    def fitting(cls, name: str, points: Any) -> "Metric":
        """The metric `name` with the dimensions of the first of `points`."""
        shape = checked_numbers(points[0]).shape
        return cls(name, shape[-1] if shape else 1)

    @property
    def is_geo(self) -> bool:
        return self.name.startswith("geo")

    @property
    def is_spherical(self) -> bool:
        return self.is_geo or self.name == "cosine"

    @property
    def has_paths(self) -> bool:
        return self.name.endswith("hausdorff")

    @property
    def scale(self) -> float:
        """The metric's units in one unit of vector space."""
        return EARTH_RADIUS_M if self.is_geo else 1.0

    @property
    def width(self) -> int:
        """The length of a vector."""
        return 3 if self.is_geo else self.dimensions

    @property
    def dtype(self) -> type[np.floating]:
        """Embeddings are kept in single precision, as their models made them."""
        is_embedding = self.name == "cosine" and self.dimensions > MAX_EXACT_COSINE_DIMENSIONS
        return np.float32 if is_embedding else np.float64

    def distance(self, chord: Any) -> Any:
        """Convert a Euclidean distance between vectors to the metric's units."""
        if not self.is_spherical:
            return chord
        return 2 * self.scale * np.arcsin(np.minimum(chord / 2, 1.0))

    def chord(self, distance: Any) -> Any:
        """The inverse of `distance`. No chord of a sphere is longer than 2."""
        if not self.is_spherical:
            return distance
        return 2 * np.sin(np.minimum(distance / self.scale, np.pi) / 2)

    def vectors(self, coordinates: Array) -> Array:
        """One vector for each row of valid coordinates. Equal positions get equal vectors."""
        if not self.is_spherical:
            return coordinates + 0.0
        vectors = np.empty((len(coordinates), self.width), self.dtype)
        embed = _embed_places if self.is_geo else _embed_directions
        embed(np.ascontiguousarray(coordinates, self.dtype), vectors)
        return vectors

    def coordinates(self, vectors: Array) -> Array:
        """The inverse of `vectors`. A mean of unit vectors is projected onto the sphere."""
        if self.is_geo:
            x, y, z = vectors.T
            return np.degrees(np.stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))], axis=-1))
        if not self.is_spherical:
            return vectors
        directions = np.array(vectors, np.float64)
        # Opposite directions can cancel, and then any direction is as near as another.
        directions[~directions.any(axis=-1), 0] = 1
        return directions / np.linalg.norm(directions, axis=-1, keepdims=True)

    def faults(self, coordinates: Array) -> dict[str, Array]:
        """For each cause that occurs, a mask of the rows that are invalid for it."""
        if self.is_geo:
            if np.count_nonzero(np.abs(coordinates) <= _MOST_DEGREES) == coordinates.size:
                return {}
            longitude, latitude = np.abs(coordinates.T)
            largest = np.maximum(longitude, latitude)
            is_swapped = (latitude > 90) & (latitude <= 180) & (longitude <= 90)
            limits = {
                "latitude is beyond ±90: are longitude and latitude swapped?": is_swapped,
                "latitude is beyond ±90": (latitude > 90) & ~is_swapped,
                "longitude is beyond ±180": longitude > 180,
            }
        else:
            largest = np.abs(coordinates).max(axis=1)
            limits = {f"a coordinate is beyond ±{MAX_COORDINATE:g}": largest > MAX_COORDINATE}
            if self.is_spherical:
                limits["a zero vector has no direction"] = largest == 0
        masks = {"a coordinate is not finite": ~np.isfinite(largest), **limits}
        return {cause: mask for cause, mask in masks.items() if mask.any()}

    def checked(self, points: Any) -> Ragged:
        """A caller's points as rows of vertices. Raises ValueError if one is not valid."""
        if not self.has_paths:
            return Ragged.of_rows(self._checked_vertices(points))
        points = unwrapped(points)
        lengths = np.array([len(unwrapped(path)) for path in points], np.int64)
        if ((lengths < 1) | (lengths > MAX_VERTICES)).any():
            raise ValueError(f"a trajectory must have from 1 to {MAX_VERTICES} points")
        paths = [self._checked_vertices([]), *map(self._checked_vertices, points)]
        return Ragged.of_lengths(np.concatenate(paths), lengths)

    def _checked_vertices(self, vertices: Any) -> Array:
        coordinates = checked_numbers(vertices, self.dtype)
        if coordinates.shape[:1] == (0,):
            return coordinates.reshape(0, self.dimensions)
        if coordinates.ndim != 2 or coordinates.shape[1] != self.dimensions:
            raise ValueError(f"each point must be a list of {self.dimensions} numbers")
        if self.is_geo and has_latitude_first(column_names(vertices)):
            coordinates = coordinates[:, ::-1].copy()
        if faults := self.faults(coordinates):
            raise ValueError(next(iter(faults)))
        return coordinates


def unwrapped(rows: Any) -> Any:
    """A caller's rows as an array or a list, also from a DataFrame or a Series of vectors."""
    if hasattr(rows, "toarray"):
        raise ValueError("points must be dense: convert a sparse matrix with toarray()")
    if hasattr(rows, "__array__"):
        rows = np.asarray(rows)
        return list(rows) if rows.dtype == object and rows.ndim == 1 else rows
    return rows


def column_names(frame: Any) -> list[str]:
    """Those of a DataFrame or an Arrow table. Anything else has none."""
    attribute = "column_names" if hasattr(type(frame), "column_names") else "columns"
    return [name for name in getattr(frame, attribute, ()) if isinstance(name, str)]


def checked_numbers(
    rows: Any, dtype: type[np.floating] = np.float64, name: str = "points"
) -> Array:
    rows = unwrapped(rows)
    try:
        with np.errstate(over="ignore"):
            return np.array(rows, dtype, order="C")
    except (TypeError, ValueError, OverflowError):
        # numpy's own message would quote the value.
        raise ValueError(f"{name} must hold only numbers, and no rows of unequal length") from None


def has_latitude_first(columns: list[str]) -> bool:
    names = [name.lower() for name in columns]
    return len(names) == 2 and "lat" in names[0] and ("lon" in names[1] or "lng" in names[1])


@simd
def rough_square(left: Array, right: Array) -> float:
    """A squared distance in the vectors' own precision, which is much faster for float32."""
    total = left.dtype.type(0)
    for axis in range(len(left)):
        difference = left[axis] - right[axis]
        total += difference * difference
    return total


@loop
def _embed_places(places: Array, vectors: Array) -> None:
    for row in range(len(places)):
        longitude = places[row, 0]
        latitude = places[row, 1]
        # A pole at any longitude is one position, and so are the longitudes ±180.
        ring = 0.0 if abs(latitude) == 90 else math.cos(math.radians(latitude))
        east = 0.0 if abs(longitude) == 180 else math.sin(math.radians(longitude))
        vectors[row, 0] = ring * math.cos(math.radians(longitude)) + 0.0
        vectors[row, 1] = ring * east + 0.0
        vectors[row, 2] = math.sin(math.radians(latitude)) + 0.0


@loop
def _embed_directions(directions: Array, vectors: Array) -> None:
    for row in range(len(directions)):
        # Dividing by the largest coordinate first makes multiples of one vector equal to the bit.
        largest = 0.0
        square = 0.0
        for value in directions[row]:
            largest = max(largest, abs(value))
        for value in directions[row]:
            square += (value / largest) ** 2
        shrink = 1 / math.sqrt(square)
        for axis in range(directions.shape[1]):
            vectors[row, axis] = directions[row, axis] / largest * shrink + 0.0


# The nearest centre of each point, for every metric.


_NUMBERS_AT_ONCE = 1 << 20
_MAX_TREE_WIDTH = 4
_EPSILON = float(np.finfo(np.float64).eps)


def nearest(metric: Metric, centers: Ragged, points: Ragged) -> tuple[Array, Array]:
    """For each point, the row of its nearest centre and the distance in the metric's units.

    Both are valid points in the user's coordinates. A tie goes to the lowest row. With no centres,
    every row is -1 and every distance is infinite.
    """
    rows = np.full(points.size, -1)
    chords = np.full(points.size, np.inf)
    if not centers.size or not points.size:
        return rows, chords
    targets = metric.vectors(centers.values).astype(np.float64)
    if metric.has_paths:
        paths = Ragged(metric.vectors(points.values), points.offsets)
        _nearest_paths(Ragged(targets, centers.offsets), paths, rows, chords)
        return rows, metric.distance(chords)
    index = _TreeIndex(targets) if metric.width <= _MAX_TREE_WIDTH else _ProductIndex(targets)
    for batch in _batches(points.size, index.numbers_per_point):
        vectors = metric.vectors(points.values[batch]).astype(np.float64, copy=False)
        found, is_close_call = index.query(vectors)
        unsure = np.flatnonzero(is_close_call)
        for some in _batches(len(unsure), len(targets)):
            table = scipy.spatial.distance.cdist(vectors[unsure[some]], targets)
            found[unsure[some]] = table.argmin(axis=1)
        rows[batch] = found
        chords[batch] = np.linalg.norm(vectors - targets[found], axis=1)
    return rows, metric.distance(chords)


class _TreeIndex:
    """A k-d tree, for few dimensions."""

    numbers_per_point = 16

    def __init__(self, targets: Array) -> None:
        self._tree = scipy.spatial.KDTree(targets)

    def query(self, vectors: Array) -> tuple[Array, Array]:
        """The nearest rows, and a mask of those that rounding or a tie may have decided."""
        chords, rows = self._tree.query(vectors, k=2)
        return rows[:, 0], chords[:, 1] <= chords[:, 0] * (1 + 16 * _EPSILON)


class _ProductIndex:
    """Compares |c|² - 2x·c by a matrix product, for many dimensions."""

    def __init__(self, targets: Array) -> None:
        self.numbers_per_point = max(targets.shape)
        self._origin = targets.mean(axis=0)
        self._targets = targets - self._origin
        self._squares = np.einsum("ij,ij->i", self._targets, self._targets)

    def query(self, vectors: Array) -> tuple[Array, Array]:
        vectors = vectors - self._origin
        scores = vectors @ self._targets.T
        scores *= -2
        scores += self._squares
        sizes = np.einsum("ij,ij->i", vectors, vectors) + self._squares.max()
        limits = scores.min(axis=1) + 4 * (vectors.shape[1] + 4) * _EPSILON * sizes
        return scores.argmin(axis=1), (scores <= limits[:, None]).sum(axis=1) > 1


def _batches(count: int, numbers_each: int) -> list[slice]:
    size = _NUMBERS_AT_ONCE // numbers_each + 1
    return [slice(start, start + size) for start in range(0, count, size)]


def _nearest_paths(centers: Ragged, paths: Ragged, rows: Array, chords: Array) -> None:
    center_boxes = _bounding_boxes(centers)
    directed_hausdorff = scipy.spatial.distance.directed_hausdorff
    for index, box in enumerate(_bounding_boxes(paths)):
        # Two paths are at least as far apart as the matching sides of their bounding boxes.
        path = paths.row(index)
        bounds = np.abs(center_boxes - box).max(axis=1)
        for row in np.argsort(bounds, kind="stable"):
            if bounds[row] > chords[index]:
                break
            center = centers.row(row)
            chord = max(directed_hausdorff(path, center)[0], directed_hausdorff(center, path)[0])
            chords[index], rows[index] = min((chord, row), (chords[index], rows[index]))


def _bounding_boxes(paths: Ragged) -> Array:
    starts = paths.offsets[:-1]
    return np.hstack([side.reduceat(paths.values, starts) for side in (np.minimum, np.maximum)])
