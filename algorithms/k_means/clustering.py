"""Weighted points, a set of centres for them, and the distance between the two."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.compiled import loop, simd, step

# Finds the nearest centres of long vectors by matrix products, a block of points at a time.


_BLOCK_ROWS = 512


def move_to_nearer(
    points: Array, rows: Array, centers: Array, candidates: Array, labels: Array, squares: Array
) -> None:
    """Give each of `rows` to the nearest of `centers[candidates]`, if it is nearer than `squares`.

    A product's rounding depends on the batch, so it only rules out pairs, and the rest are
    measured exactly. Ties go to the first centre.
    """
    if not len(rows) or not len(candidates):
        return
    origin = centers[candidates[0]].astype(points.dtype)
    shrink, underflow = rounding_margins(points)
    offsets = (centers[candidates] - origin).astype(points.dtype)
    center_lengths = np.einsum("ij,ij->i", offsets, offsets) * shrink - underflow
    offsets *= -2
    block = np.empty((_BLOCK_ROWS, points.shape[1]), points.dtype)
    lengths = np.zeros(_BLOCK_ROWS, points.dtype)
    for start in range(0, len(rows), _BLOCK_ROWS):
        some = rows[start : start + _BLOCK_ROWS]
        gather(points, some, origin, block, lengths)
        estimates = block[: len(some)] @ offsets.T
        estimates += center_lengths
        likeliest = estimates.argmin(axis=1)
        own = lengths * shrink
        _measure(points, some, centers, candidates, labels, squares, estimates, likeliest, own)


def rounding_margins(vectors: Array) -> tuple[np.floating, np.floating]:
    """A factor and a deduction for squared lengths, so that an estimate is never too high."""
    digits = np.finfo(vectors.dtype)
    terms = 2 * (vectors.shape[1] + 8)
    return 1 - terms * digits.eps, terms * digits.tiny


@simd
def gather(vectors: Array, rows: Array, origin: Array, block: Array, lengths: Array) -> None:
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


@simd
def wide_square(left: Array, right: Array) -> float:
    total = 0.0
    for axis in range(len(left)):
        difference = np.float64(left[axis]) - np.float64(right[axis])
        total += difference * difference
    return total


@loop
def _measure(
    points: Array,
    rows: Array,
    centers: Array,
    candidates: Array,
    labels: Array,
    squares: Array,
    estimates: Array,  # By row and candidate, less the row's entry in `lengths`.
    likeliest: Array,
    lengths: Array,
) -> None:
    for index, row in enumerate(rows):
        own = estimates[index]
        first = likeliest[index]
        length = np.float64(lengths[index])
        if own[first] + length > squares[row]:
            continue
        distance = wide_square(points[row], centers[candidates[first]])
        limit = min(distance, squares[row]) - length
        for column in range(len(own)):
            if own[column] <= limit or column == first:
                center = candidates[column]
                exact = distance if column == first else wide_square(points[row], centers[center])
                if exact < squares[row] or (exact == squares[row] and center < labels[row]):
                    labels[row] = center
                    squares[row] = exact


NARROW = 3
MAX_SHORT = 16  # Longer vectors are compared by matrix products.
UNASSIGNED = -1


class WeightedPoints(NamedTuple):
    points: Array
    weights: Array  # All above zero.
    on_sphere: bool  # Whether centres must have length 1.
    evaluations: Array  # One running count of distances.

    @classmethod
    def of(cls, points: Array, weights: Array, on_sphere: bool) -> "WeightedPoints":
        weights = np.array(weights, np.float64)
        return cls(padded(points), weights, on_sphere, np.zeros(1, np.int64))

    @property
    def is_wide(self) -> bool:
        return self.points.shape[1] > MAX_SHORT


class Clustering(NamedTuple):
    """Point i is nearest to `centers[labels[i]]`, at the squared distance `squares[i]`."""

    centers: Array
    labels: Array
    squares: Array

    @classmethod
    def around(cls, centers: Array, data: WeightedPoints) -> "Clustering":
        size = len(data.points)
        centers = padded(centers).astype(np.float64)
        clustering = cls(centers, np.full(size, UNASSIGNED), np.zeros(size))
        assign(data, clustering)
        return clustering

    def cost(self, data: WeightedPoints) -> float:
        return float((data.weights * self.squares).sum())

    def used(self) -> Array:
        """A mask of the centres that have points."""
        return np.bincount(self.labels, minlength=len(self.centers)) > 0

    def subset(self, kept: Array, data: WeightedPoints) -> "Clustering":
        """A copy with only the centres in the mask `kept`."""
        renumbered = kept.cumsum() * kept + UNASSIGNED
        fewer = Clustering(self.centers[kept], renumbered[self.labels], self.squares.copy())
        assign(data, fewer)
        return fewer


def padded(vectors: Array) -> Array:
    """Vectors as the kernels take them: padded with zeros to three axes, for one unrolled loop."""
    if vectors.shape[1] < NARROW:
        vectors = np.hstack([vectors, np.zeros((len(vectors), NARROW - vectors.shape[1]))])
    return np.require(vectors, requirements=["C", "W"])


@step
def square(left: Array, row: int, right: Array, other: int) -> float:
    """The squared distance from `left[row]` to `right[other]`."""
    i = np.uint64(row)
    j = np.uint64(other)
    if left.shape[1] != NARROW:
        return wide_square(left[i], right[j])
    x = left[i, 0] - right[j, 0]
    y = left[i, 1] - right[j, 1]
    z = left[i, 2] - right[j, 2]
    return x * x + y * y + z * z


def assign(data: WeightedPoints, clustering: Clustering) -> None:
    """Give each unassigned point to its nearest centre."""
    if data.is_wide:
        centers, labels, squares = clustering
        rows = np.flatnonzero(labels == UNASSIGNED)
        squares[rows] = np.inf
        move_to_nearer(data.points, rows, centers, np.arange(len(centers)), labels, squares)
        data.evaluations[0] += len(rows) * len(centers)
    else:
        _assign(data, clustering)


@loop
def _assign(data: WeightedPoints, clustering: Clustering) -> None:
    centers, labels, squares = clustering
    for point in range(len(labels)):
        if labels[point] == UNASSIGNED:
            nearest = 0
            least = np.inf
            for center in range(len(centers)):
                distance = square(data.points, point, centers, center)
                if distance < least:
                    nearest = center
                    least = distance
            labels[point] = nearest
            squares[point] = least
            data.evaluations[0] += len(centers)


# A shard's k-means summary.


@dataclass(frozen=True)
class KMeansSummary:
    """Cells that hold each live point once, in vector space.

    Cell i costs `spreads[i] + counts[i] * |centroids[i] - c|²` with a centre c, so the merge
    needs no points.
    """

    counts: Array
    centroids: Array
    spreads: Array
