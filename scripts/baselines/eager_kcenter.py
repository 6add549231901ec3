"""k-center as Chan, Guerquin and Sozio give it (WWW 2018): every update goes to every level.

It is written for a sliding window over three-dimensional vectors. Point p has the place
`p % window` in each level's row of owners, so no time goes to looking up ids.
"""

from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.compiled import kernel, step
from scripts.baselines.chords import square_between

_ABSENT = -1


class EagerLevels(NamedTuple):
    vectors: Array  # By place.
    limits: Array  # (2β)² by level.
    centers: Array  # By level, the places of its centres in the order in which they were drawn.
    counts: Array  # Of each level's centres.
    owners: Array  # By level and place, the number of a cluster. k stands for the leftovers.
    leftovers: Array  # How many each level has.

    @classmethod
    def around(cls, vectors: Array, reaches: Array, k: int) -> "EagerLevels":
        """Cluster a first window, with centres drawn at random."""
        size = len(reaches)
        levels = cls(
            vectors.copy(),
            reaches**2,
            np.zeros((size, k), np.int64),
            np.zeros(size, np.int64),
            np.zeros((size, len(vectors)), np.int8),
            np.zeros(size, np.int64),
        )
        _seed(0)
        for level in range(size):
            _recluster(levels, level, 0)
        return levels

    def answer(self) -> tuple[Array, float]:
        """The centres and the reach of the lowest level that has no leftovers."""
        level = np.flatnonzero(self.leftovers == 0)[0]
        centers = self.centers[level, : self.counts[level]]
        return self.vectors[centers], float(np.sqrt(self.limits[level]))


@kernel
def slide(levels: EagerLevels, stream: Array, start: int, end: int) -> None:
    """Insert the stream's points from `start` to `end`, each after deleting the oldest."""
    k = levels.centers.shape[1]
    for point in range(start, end):
        place = point % len(levels.vectors)
        for level in range(len(levels.limits)):
            cluster = levels.owners[level, place]
            levels.owners[level, place] = _ABSENT
            if cluster == k:
                levels.leftovers[level] -= 1
            elif levels.centers[level, cluster] == place:
                _recluster(levels, level, cluster)
        for axis in range(3):
            levels.vectors[place, axis] = stream[point, axis]
        for level in range(len(levels.limits)):
            _insert(levels, level, place)


@step
def _insert(levels: EagerLevels, level: int, place: int) -> None:
    count = levels.counts[level]
    for cluster in range(count):
        if (
            square_between(levels.vectors, place, levels.centers[level, cluster])
            <= levels.limits[level]
        ):
            levels.owners[level, place] = cluster
            return
    levels.owners[level, place] = count
    if count < levels.centers.shape[1]:
        levels.centers[level, count] = place
        levels.counts[level] += 1
    else:
        levels.leftovers[level] += 1


@kernel
def _recluster(levels: EagerLevels, level: int, first: int) -> None:
    """Draw new centres for the points of the clusters from `first` on, and the leftovers."""
    owners = levels.owners[level]
    vectors = levels.vectors
    limit = levels.limits[level]
    waiting = np.flatnonzero(owners >= first).astype(np.uint32)
    size = len(waiting)
    cluster = first
    while size and cluster < levels.centers.shape[1]:
        center = levels.centers[level, cluster] = waiting[np.random.randint(size)]
        x = vectors[center, 0]
        y = vectors[center, 1]
        z = vectors[center, 2]
        kept = np.uint64(0)
        for place in waiting[:size]:
            across = vectors[place, 0] - x
            along = vectors[place, 1] - y
            up = vectors[place, 2] - z
            is_outside = across * across + along * along + up * up > limit
            owners[place] = cluster + is_outside
            waiting[kept] = place
            kept += np.uint64(is_outside)
        size = len(waiting[:kept])
        cluster = cluster + 1
    levels.counts[level] = cluster
    levels.leftovers[level] = size


@kernel
def _seed(seed: int) -> None:
    np.random.seed(seed)
