"""The metrics, how their points are turned into vectors, and the search for the nearest centre.

Kernels only compute Euclidean distances. Geo and cosine points become unit vectors, whose chords
are in the same order as their arcs. `Metric.distance` and `Metric.chord` convert between the two.

`nearest` takes points in the user's coordinates, and `nearest_vectors` takes vectors.
"""

import math
from collections.abc import Iterator, Mapping, MappingView, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from algorithms.core.arrays import Array, Ragged
from algorithms.core.compiled import loop, simd, step

METRICS = ("geo", "euclidean", "cosine", "hausdorff", "geo-hausdorff")
EARTH_RADIUS_M = 6_371_008.8
MAX_COORDINATE = 1e30
MAX_DIMENSIONS = 8192
MAX_VERTICES = 10_000
MAX_EXACT_COSINE_DIMENSIONS = 16
EMBEDDING_DIMENSIONS = 32
NO_CENTER = -1

_NOT_FINITE = "a coordinate is not finite"
_MOST_DEGREES = np.array([180.0, 90.0])
_EPSILON = float(np.finfo(np.float64).eps)
_NUMBERS_AT_ONCE = 1 << 20
_MAX_TREE_WIDTH = 4
_BLOCK_NUMBERS = 1 << 16
_MIN_BLOCK_ROWS = 128
# With fewer centres, a matrix product spends its time on copying the points.
_MIN_PRODUCT_CENTERS = 20


class _NotNumbersError(ValueError, TypeError):
    """A bad batch is a ValueError in Shoal, and scikit-learn expects a TypeError for this one."""


@dataclass(frozen=True)
class Metric:
    """The kind of points that a stream holds, and how the distance between two is measured."""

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

    @cached_property
    def is_geo(self) -> bool:
        return self.name.startswith("geo")

    @cached_property
    def is_spherical(self) -> bool:
        return self.is_geo or self.name == "cosine"

    @cached_property
    def has_paths(self) -> bool:
        return self.name.endswith("hausdorff")

    @cached_property
    def is_embedding(self) -> bool:
        """Whether there are so many dimensions that no one radius suits all clusters.

        A cluster's points then all lie about one radius from its centre, and unrelated points not
        much further. So the models take their scale from the data.
        """
        return self.dimensions >= EMBEDDING_DIMENSIONS

    @cached_property
    def scale(self) -> float:
        """The metric's units in one unit of vector space."""
        return EARTH_RADIUS_M if self.is_geo else 1.0

    @cached_property
    def width(self) -> int:
        """The length of a vector."""
        return 3 if self.is_geo else self.dimensions

    @cached_property
    def dtype(self) -> type[np.floating]:
        """The type of a vector's numbers. Embeddings stay as their models made them: float32."""
        is_rounded = self.name == "cosine" and self.dimensions > MAX_EXACT_COSINE_DIMENSIONS
        return np.float32 if is_rounded else np.float64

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
            return np.degrees(np.array([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T.copy())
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
        masks = {_NOT_FINITE: ~np.isfinite(largest), **limits}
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
        if self.is_geo and (names := column_names(vertices)) and has_latitude_first(names):
            coordinates = coordinates[:, ::-1].copy()
        if faults := self.faults(coordinates):
            cause = next(iter(faults))
            raise ValueError(f"{cause}: it is NaN or infinite" if cause == _NOT_FINITE else cause)
        return coordinates


def unwrapped(rows: Any) -> Any:
    """A caller's rows as an array or a list, also from a DataFrame or a Series of vectors."""
    if type(rows) is list or (type(rows) is np.ndarray and rows.ndim > 1):
        return rows
    if hasattr(rows, "toarray"):
        raise ValueError("points must be dense: convert a sparse matrix with toarray()")
    if hasattr(rows, "__array__"):
        rows = np.asarray(rows)
        return list(rows) if rows.dtype == object and rows.ndim == 1 else rows
    if isinstance(rows, Iterator | Mapping | MappingView | Set):
        raise ValueError(f"points must be a list or an array, not a {type(rows).__name__}")
    return rows


def column_names(frame: Any) -> list[str]:
    """The column names of a DataFrame or an Arrow table. Anything else has none."""
    if isinstance(frame, (np.ndarray, list)):
        return []
    attribute = "column_names" if hasattr(type(frame), "column_names") else "columns"
    return [name for name in getattr(frame, attribute, ()) if isinstance(name, str)]


def checked_numbers(
    rows: Any, dtype: type[np.floating] = np.float64, name: str = "points"
) -> Array:
    """A caller's rows as a new array. Raises ValueError if they are not a table of numbers."""
    if type(rows) is np.ndarray and rows.dtype == dtype:
        return rows.copy()
    rows = unwrapped(rows)
    if isinstance(rows, np.ndarray) and rows.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold only real numbers")
    try:
        with np.errstate(over="ignore"):
            return np.array(rows, dtype, order="C")
    except TypeError as error:  # Its message names a type, and no value.
        raise _NotNumbersError(f"{name} must hold only numbers: {error}") from None
    except (ValueError, OverflowError):
        # numpy's own message would quote the value.
        raise ValueError(f"{name} must hold only numbers, and no rows of unequal length") from None


def has_latitude_first(columns: list[str]) -> bool:
    names = [name.lower() for name in columns]
    return len(names) == 2 and "lat" in names[0] and ("lon" in names[1] or "lng" in names[1])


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
        total = 0.0
        for value in directions[row]:
            largest = max(largest, abs(value))
        for value in directions[row]:
            total += (value / largest) ** 2
        shrink = 1 / math.sqrt(total)
        for axis in range(directions.shape[1]):
            vectors[row, axis] = directions[row, axis] / largest * shrink + 0.0


@simd
def rough_square(left: Array, right: Array) -> float:
    """A squared distance in the vectors' own precision, which is much faster for float32."""
    total = left.dtype.type(0)
    for axis in range(len(left)):
        difference = left[axis] - right[axis]
        total += difference * difference
    return total


@loop
def squares_to_means(
    vectors: Array, rows: Array, means: Array, groups: Array, squares: Array
) -> None:
    """Fill `squares` with the rough square from each of `vectors[rows]` to its group's mean."""
    for index, row in enumerate(rows):
        squares[index] = rough_square(vectors[row], means[groups[index]])


@simd
def wide_square(left: Array, right: Array) -> float:
    """A squared distance in double precision."""
    total = 0.0
    for axis in range(len(left)):
        difference = np.float64(left[axis]) - np.float64(right[axis])
        total += difference * difference
    return total


def nearest(metric: Metric, centers: Ragged, points: Ragged) -> tuple[Array, Array]:
    """For each point, the row of its nearest centre and the distance in the metric's units.

    Both are valid points in the user's coordinates. A tie goes to the lowest row. With no centres,
    every row is -1 and every distance is infinite.
    """
    rows = np.full(points.size, NO_CENTER)
    chords = np.full(points.size, np.inf)
    if not centers.size or not points.size:
        return rows, chords
    targets = np.ascontiguousarray(metric.vectors(centers.values), np.float64)
    if metric.has_paths:
        paths = Ragged(metric.vectors(points.values), points.offsets)
        _nearest_paths(Ragged(targets, centers.offsets), paths, rows, chords)
        return rows, metric.distance(chords)
    tree = scipy.spatial.KDTree(targets) if metric.width <= _MAX_TREE_WIDTH else None
    size = _NUMBERS_AT_ONCE // metric.width + 1
    for start in range(0, points.size, size):
        batch = slice(start, start + size)
        vectors = np.ascontiguousarray(metric.vectors(points.values[batch]), np.float64)
        found = rows[batch]
        if tree is not None:
            # A k-d tree is faster in few dimensions, but does not say how it settles a tie.
            two_chords, two_rows = tree.query(vectors, k=2)
            is_clear = two_chords[:, 1] > two_chords[:, 0] * (1 + 16 * _EPSILON)
            found[is_clear] = two_rows[is_clear, 0]
        rest = np.flatnonzero(found == NO_CENTER)
        found[rest] = nearest_vectors(vectors, rest, targets)[0]
        chords[batch] = np.linalg.norm(vectors - targets[found], axis=1)
    return rows, metric.distance(chords)


def nearest_vectors(
    vectors: Array, rows: Array, centers: Array, limits: Array | float = np.inf
) -> tuple[Array, Array]:
    """For each of `vectors[rows]`, the first of its nearest centres and the squared distance.

    A row gets NO_CENTER if that square is above its limit. A low limit saves work.

    Distances are first estimated, for many centres as |x|² + |c|² - 2x·c by a matrix product. Its
    rounding depends on the batch, so it only rules out pairs, and the rest are measured exactly.
    """
    found = np.full(len(rows), NO_CENTER)
    squares = np.full(len(rows), limits, np.float64)
    width = vectors.shape[1]
    # A factor and a deduction that exceed any rounding, so that an estimate is never too high.
    digits = np.finfo(vectors.dtype)
    shrink = 1 - 2 * (width + 8) * float(digits.eps)
    underflow = 2 * (width + 8) * float(digits.tiny)
    if len(centers) < _MIN_PRODUCT_CENTERS or not len(rows):
        _scan(vectors, rows, centers, found, squares, shrink, underflow)
        return found, squares
    # Lengths are taken from a centre, so that they do not cancel far from 0.
    origin = centers[0].astype(vectors.dtype)
    offsets = (centers - origin).astype(vectors.dtype)
    center_lengths = np.einsum("ij,ij->i", offsets, offsets) * shrink - underflow
    size = max(_MIN_BLOCK_ROWS, _BLOCK_NUMBERS // max(centers.shape))
    block = np.empty((size, width), vectors.dtype)
    lengths = np.zeros(size, vectors.dtype)
    ranking = np.empty((3, size), vectors.dtype)
    for start in range(0, len(rows), size):
        run = slice(start, start + size)
        some = rows[run]
        _gather_offsets(vectors, some, origin, block, lengths)
        estimates = offsets @ block[: len(some)].T
        _rank_centers(estimates, center_lengths, ranking)
        best = found[run], squares[run]
        _measure(vectors, some, centers, estimates, lengths * shrink, ranking, *best)
    return found, squares


@loop
def _scan(
    vectors: Array,
    rows: Array,
    centers: Array,
    found: Array,
    squares: Array,
    shrink: float,
    underflow: float,
) -> None:
    """Compare each row with every centre, from the last, so that the first wins a tie."""
    for index, row in enumerate(rows):
        for center in range(len(centers) - 1, -1, -1):
            if rough_square(vectors[row], centers[center]) * shrink - underflow <= squares[index]:
                _offer(vectors[row], centers, center, found, squares, index)


@simd
def _gather_offsets(
    vectors: Array, rows: Array, origin: Array, block: Array, lengths: Array
) -> None:
    """Fill `block` with the offsets of `rows` from `origin`, and `lengths` with their squares."""
    for index, row in enumerate(rows):
        vector = vectors[row]
        offsets = block[index]
        length = vectors.dtype.type(0)
        for axis in range(len(origin)):
            offset = vector[axis] - origin[axis]
            offsets[axis] = offset
            length += offset * offset
        lengths[index] = length


@loop
def _rank_centers(estimates: Array, center_lengths: Array, ranking: Array) -> None:
    """Turn products by centre and row into |c|² - 2x·c, and find the two lowest for each row.

    `ranking` gets the lowest, the runner-up, and the centre of the lowest. That is kept as a float,
    so that the loop runs on vector units.
    """
    lowest = ranking[0]
    runner_up = ranking[1]
    likeliest = ranking[2]
    lowest[:] = runner_up[:] = np.inf
    for center, length in enumerate(center_lengths):
        products = estimates[center]
        mark = ranking.dtype.type(center)
        for row in range(len(products)):
            estimate = products[row] = length - (products[row] + products[row])
            best = lowest[row]
            second = runner_up[row]
            leader = likeliest[row]
            beaten = best if estimate < best else estimate
            runner_up[row] = beaten if beaten < second else second
            likeliest[row] = mark if estimate < best else leader
            lowest[row] = estimate if estimate < best else best


@loop
def _measure(
    vectors: Array,
    rows: Array,
    centers: Array,
    estimates: Array,
    lengths: Array,
    ranking: Array,
    found: Array,
    squares: Array,
) -> None:
    """Measure each row's likeliest centre, and the others only if the runner-up may be as near."""
    for index, row in enumerate(rows):
        length = np.float64(lengths[index])
        if length + ranking[0, index] <= squares[index]:
            _offer(vectors[row], centers, int(ranking[2, index]), found, squares, index)
        if length + ranking[1, index] <= squares[index]:
            for center in range(len(centers) - 1, -1, -1):
                if length + estimates[center, index] <= squares[index]:
                    _offer(vectors[row], centers, center, found, squares, index)


@step
def _offer(
    vector: Array, centers: Array, center: int, found: Array, squares: Array, index: int
) -> None:
    """Give the row `index` to a centre if none so far is nearer."""
    distance = wide_square(vector, centers[center])
    if distance <= squares[index]:
        found[index] = center
        squares[index] = distance


def _nearest_paths(centers: Ragged, paths: Ragged, rows: Array, chords: Array) -> None:
    """Fill `rows` and `chords` with each path's nearest centre by Hausdorff distance."""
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
