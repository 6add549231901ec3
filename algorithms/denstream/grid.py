"""An index of moving centres: a hashed grid over their first three axes.

A cell is twice as wide as the longest search, so a search visits at most eight. Further axes are
not indexed, and in high dimensions a search comes down to a scan that gives up early on most rows.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, grown
from algorithms.compiled import loop, step
from algorithms.lists import END, Lists, link, unlink
from algorithms.metric import rough_square

NONE = END
AXES = 3
_CORNERS = 2**AXES
_BLOCK = 64  # The fewest axes that are measured before a long distance may be abandoned.
_MAX_CELL = 2.0**62


class Grid(NamedTuple):
    """Rows are filed in one of two layers, 0 and 1, which are searched apart."""

    centers: Array
    serials: Array  # The lower one wins a tie, so no result depends on the order of filing.
    buckets: Lists
    filed_in: Array  # By row: its bucket, or NONE.
    candidates: Array  # Scratch space for one search.
    partials: Array  # Likewise.
    cell: float
    limit: float  # The square of the longest search.
    evaluations: Array  # One running total.

    @classmethod
    def over(cls, centers: Array, serials: Array, distance: float) -> "Grid":
        """A grid for searches up to `distance`, with no row filed yet."""
        cell, limit = 2.001 * float(distance), float(distance) ** 2
        return cls(centers, serials, *_tables(len(centers)), cell, limit, np.zeros(1, np.int64))

    @classmethod
    def of(cls, centers: Array, distance: float) -> "Grid":
        """The same with every row filed."""
        grid = cls.over(centers, np.arange(len(centers)), distance)
        _file_all(grid)
        return grid

    def nearest_rows(self, points: Array) -> Array:
        """For each point, the nearest row within the longest search, or NONE."""
        rows = np.empty(len(points), np.int64)
        _find_all(self, points, rows)
        return rows

    def with_room(self, capacity: int) -> "Grid":
        """The same rows and more, none of them filed."""
        centers, serials = grown(self.centers, capacity), grown(self.serials, capacity)
        return Grid(centers, serials, *_tables(capacity), self.cell, self.limit, self.evaluations)


def _tables(capacity: int) -> tuple[Lists, Array, Array, Array]:
    buckets = Lists.empty(max(4 << capacity.bit_length(), 2 * _CORNERS), capacity)
    filed_in = np.full(capacity, NONE, np.int32)
    return buckets, filed_in, np.zeros(capacity, np.int32), np.zeros(capacity)


# On one axis: a point's cell, the nearer neighbouring cell, and the square of the gap to that.
_Place = tuple[int, int, float]
_Places = tuple[_Place, _Place, _Place]


@step
def file(grid: Grid, row: int, layer: int = 0) -> None:
    """File a row under its centre, or move it there."""
    bucket = _bucket(grid, _locate(grid, grid.centers[row]), 0, layer)
    if grid.filed_in[row] != bucket:
        unfile(grid, row)
        link(grid.buckets, bucket, row)
        grid.filed_in[row] = bucket


@step
def unfile(grid: Grid, row: int) -> None:
    if grid.filed_in[row] != NONE:
        unlink(grid.buckets, grid.filed_in[row], row)
    grid.filed_in[row] = grid.buckets.following[row] = grid.buckets.preceding[row] = NONE


@step
def gather(grid: Grid, point: Array, layer: int = 0) -> int:
    """Put the rows that may be within the grid's limit in `candidates`, and return how many."""
    places, count = _locate(grid, point), 0
    for corner in range(_CORNERS):
        if _gap(places, corner) <= grid.limit:
            row = grid.buckets.first[_bucket(grid, places, corner, layer)]
            while row != NONE:
                grid.candidates[count] = row
                count += 1
                row = grid.buckets.following[row]
    return count


@step
def nearest(grid: Grid, point: Array, layer: int = 0) -> tuple[int, float]:
    """The layer's nearest row within the grid's limit, or NONE, and the square of its distance."""
    if len(point) > AXES:
        return _nearest_by_scan(grid, point, layer)
    places = _locate(grid, point)
    best, least, evaluations = NONE, grid.limit, 0
    for corner in range(_CORNERS):
        if _gap(places, corner) <= least:
            row = grid.buckets.first[_bucket(grid, places, corner, layer)]
            while row != NONE:
                square = _short_square(point, grid.centers[row])
                if _beats(grid, row, square, best, least):
                    best, least = row, square
                evaluations += 1
                row = grid.buckets.following[row]
    grid.evaluations[0] += evaluations
    return best, least


@step
def square_distance(grid: Grid, point: Array, row: int) -> float:
    """The square of the distance to a row, or any value above the grid's limit if it is."""
    grid.evaluations[0] += 1
    if len(point) > AXES:
        return _finish_square(point, grid.centers[row], 0, 0.0, grid.limit)
    return _short_square(point, grid.centers[row])


@loop
def _file_all(grid: Grid) -> None:
    for row in range(len(grid.centers)):
        file(grid, row)


@loop
def _find_all(grid: Grid, points: Array, rows: Array) -> None:
    for index in range(len(points)):
        rows[index] = nearest(grid, points[index])[0]


@loop
def _nearest_by_scan(grid: Grid, point: Array, layer: int) -> tuple[int, float]:
    """The row that leads after one block of axes is finished first, and rules out most others."""
    count, lead, favourite = gather(grid, point, layer), _block_length(point), 0
    for index in range(count):
        grid.partials[index] = rough_square(point[:lead], grid.centers[grid.candidates[index]])
        if grid.partials[index] < grid.partials[favourite]:
            favourite = index
    best, least = NONE, grid.limit
    for turn in range(count):
        index = favourite if turn == 0 else 0 if turn == favourite else turn
        row, square = grid.candidates[index], grid.partials[index]
        grid.candidates[index], grid.partials[index] = 0, 0.0  # They would give the point away.
        if square <= least:
            square = _finish_square(point, grid.centers[row], lead, square, least)
            if _beats(grid, row, square, best, least):
                best, least = row, square
    grid.evaluations[0] += count
    return best, least


@step
def _beats(grid: Grid, row: int, square: float, best: int, least: float) -> bool:
    if square != least:
        return square < least
    return best == NONE or grid.serials[row] < grid.serials[best]


@step
def _short_square(a: Array, b: Array) -> float:
    square = (a[0] - b[0]) ** 2
    if len(a) > 1:
        square += (a[1] - b[1]) ** 2
    if len(a) > 2:
        square += (a[2] - b[2]) ** 2
    return square


@loop
def _finish_square(a: Array, b: Array, start: int, square: float, bound: float) -> float:
    """Add the axes from `start` on to `square`, until it passes `bound`."""
    length = _block_length(a)
    while start < len(a) and square <= bound:
        square += rough_square(a[start : start + length], b[start:])
        start += length
    return square


@step
def _block_length(point: Array) -> int:
    return _BLOCK * max(1, len(point) // (8 * _BLOCK))


@step
def _locate(grid: Grid, point: Array) -> _Places:
    return _place(grid, point, 0), _place(grid, point, 1), _place(grid, point, 2)


@step
def _place(grid: Grid, point: Array, axis: int) -> _Place:
    if axis >= len(point):
        return 0, 0, np.inf
    position = min(max(point[axis] * (1 / grid.cell), -_MAX_CELL), _MAX_CELL)
    own = np.rint(position)
    offset = position - own
    # The gap is understated by more than rounding can add to it.
    gap = max(0.4999 - abs(offset) - abs(position) * 2.0**-50, 0.0) * grid.cell
    return int(own), int(own) + (1 if offset > 0 else -1), gap * gap


@step
def _gap(places: _Places, corner: int) -> float:
    """The square of the distance to one of the cells around a point. Corner 0 is its own."""
    gap = 0.0
    for axis in range(AXES):
        gap += places[axis][2] if corner >> axis & 1 else 0.0
    return gap


@step
def _bucket(grid: Grid, places: _Places, corner: int, layer: int) -> int:
    """A cell's parities are kept out of the hash, so no two corners share a bucket."""
    key, parities = 0, 0
    for axis in range(AXES):
        cell = places[axis][1] if corner >> axis & 1 else places[axis][0]
        key = (key + (cell >> 1)) * 0x2545F4914F6CDD1D
        parities = 2 * parities + (cell & 1)
    return (key >> 28 & len(grid.buckets.first) - 2 * _CORNERS) + 2 * parities + layer
