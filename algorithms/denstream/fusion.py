"""Fusing the micro-clusters that several shards keep for one place."""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array
from algorithms.compiled import loop, step
from algorithms.denstream.density import JOIN_RADII, SHORT_REACH, SLACK, Density
from algorithms.denstream.grid import AXES, NONE, Grid, file, nearest
from algorithms.denstream.summary import MicroClusters, max_micro_clusters
from algorithms.metric import Metric
from algorithms.model import Work


class _Limits(NamedTuple):
    """Squares, in vector space. Two are fused if they fit one radius together, or overlap."""

    variance: float
    # Shards cut a dense area in different places, so their micro-clusters seldom coincide.
    overlap: float
    apart: float  # Further than this, as they would be published, they are never fused.
    on_sphere: bool

    @classmethod
    def of(cls, metric: Metric, density: Density) -> "_Limits":
        # In many dimensions distinct groups lie close. What the reach keeps apart must stay so.
        reach = Density.reach
        if metric.width > AXES:
            reach = min(max(density.reach, SHORT_REACH), reach)
        radius = float(metric.chord(density.radius)) * (1 + SLACK)
        apart = float(metric.chord(reach * density.radius))
        return cls(radius**2, (reach / 2 * radius) ** 2, apart**2, metric.is_spherical)


def fuse(
    parts: MicroClusters, metric: Metric, density: Density, work: Work
) -> tuple[MicroClusters, Array]:
    """Combine micro-clusters that stand for one place, heaviest first.

    Also returns where each part went, or NONE if there was no room for it.
    """
    most, limits = max_micro_clusters(metric), _Limits.of(metric, density)
    fused = MicroClusters(*(np.zeros(part[:most].shape, part.dtype) for part in parts))
    rows = np.arange(len(fused.centers))
    grid = Grid.over(fused.centers, rows, JOIN_RADII * limits.variance**0.5)
    targets = np.empty(len(parts.weights), np.int64)
    count = _fuse(parts, np.argsort(-parts.weights, kind="stable"), fused, grid, limits, targets)
    work.distance_evaluations += int(grid.evaluations[0])
    return fused.take(rows[:count]), targets


@loop
def _fuse(
    parts: MicroClusters,
    order: Array,
    fused: MicroClusters,
    grid: Grid,
    limits: _Limits,
    targets: Array,
) -> int:
    count = 0
    for part in order:
        center, weight = parts.centers[part], parts.weights[part]
        row, square = nearest(grid, center)
        share, variance = 1.0, parts.variances[part]
        if row != NONE:
            share = weight / (fused.weights[row] + weight)
            variance = share * variance + (1 - share) * (fused.variances[row] + share * square)
        if row == NONE or not _are_one(limits, center, fused.centers[row], square, variance):
            if count == len(fused.weights):
                targets[part] = NONE
                continue
            row, share, variance = count, 1.0, parts.variances[part]
            count += 1
        for axis in range(len(center)):
            fused.centers[row, axis] += share * (center[axis] - fused.centers[row, axis])
        fused.variances[row] = variance
        fused.weights[row] += weight
        file(grid, row)
        targets[part] = row
    return count


@step
def _are_one(limits: _Limits, first: Array, second: Array, square: float, variance: float) -> bool:
    if variance > limits.variance and square > limits.overlap:
        return False
    if limits.on_sphere:
        # Means lie inside it, and so nearer to each other than their directions are.
        lengths = _length(first), _length(second)
        return square - (lengths[0] - lengths[1]) ** 2 <= limits.apart * lengths[0] * lengths[1]
    return square <= limits.apart


@step
def _length(vector: Array) -> float:
    square = 0.0
    for value in vector:
        square += np.float64(value) ** 2
    return np.sqrt(square)
