"""Fusing the micro-clusters that several shards keep for one place."""

import numpy as np

from algorithms.arrays import Array
from algorithms.compiled import loop
from algorithms.denstream.density import JOIN_RADII
from algorithms.denstream.grid import NONE, Grid, file, nearest
from algorithms.denstream.summary import MicroClusters
from algorithms.model import Work

# Shards cut a dense area in different places, so their micro-clusters overlap without coinciding.
_OVERLAP_RADII = 1.5


def fuse(parts: MicroClusters, radius: float, most: int, work: Work) -> tuple[MicroClusters, Array]:
    """Combine micro-clusters that stand for one place, heaviest first, into at most `most`.

    Also returns where each part went, or NONE if there was no room for it.
    """
    fused = MicroClusters(*(np.zeros(part[:most].shape, part.dtype) for part in parts))
    grid = Grid.over(fused.centers, np.arange(len(fused.centers)), JOIN_RADII * radius)
    targets = np.empty(len(parts.weights), np.int64)
    order = np.argsort(-parts.weights, kind="stable")
    count = _fuse(parts, order, fused, grid, radius**2, (_OVERLAP_RADII * radius) ** 2, targets)
    work.distance_evaluations += int(grid.evaluations[0])
    return fused.take(np.arange(count)), targets


@loop
def _fuse(
    parts: MicroClusters,
    order: Array,
    fused: MicroClusters,
    grid: Grid,
    max_variance: float,
    overlap: float,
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
        if row == NONE or (variance > max_variance and square > overlap):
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
