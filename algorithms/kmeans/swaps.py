"""The two halves of a swap: open centres where they gain most, and close those least missed."""

import math

import numpy as np

from algorithms.arrays import Array
from algorithms.compiled import loop
from algorithms.kmeans.clustering import NARROW, Cloud, Clustering, square
from algorithms.kmeans.lloyd import Members, Rivals, members_of
from algorithms.lists import END


def seeded(cloud: Cloud, k: int, rng: np.random.Generator) -> Clustering:
    """Greedy k-means++. It stops short of k centres if each position has one."""
    running = np.cumsum(cloud.weights)
    first = np.searchsorted(running, rng.random() * running[-1])
    return opened(cloud, Clustering.around(cloud.points[[first]], cloud), k - 1, rng)


def opened(
    cloud: Cloud, clustering: Clustering, count: int, rng: np.random.Generator
) -> Clustering:
    """A copy with up to `count` more centres, each the best of a few points drawn by their cost."""
    k, width = clustering.centers.shape
    centers = np.concatenate([clustering.centers, np.empty((count, width))])
    more = Clustering(centers, clustering.labels.copy(), clustering.squares.copy())
    draws = rng.random((count, 2 + int(math.log(k + count))))
    k = _open(cloud, more, draws, np.empty_like(more.squares), np.empty(k + count))
    return more._replace(centers=centers[:k])


def closed(cloud: Cloud, clustering: Clustering, count: int) -> Clustering:
    """A copy without the `count` centres that cost least to lose.

    The newest stays, or most swaps would undo themselves and explore nothing.
    """
    k = len(clustering.centers)
    losses, heirs = np.zeros(k), np.zeros(k, np.int64)
    rivals = Rivals(np.empty(k, np.int64), np.empty(k))
    _measure_losses(cloud, clustering, members_of(cloud, clustering), rivals, losses, heirs)
    kept, needed = np.ones(k, np.bool_), np.zeros(k, np.bool_)
    for _ in range(count):
        # Each of two close centres is cheap to lose only while the other stays.
        free = np.flatnonzero((kept & ~needed)[:-1])
        free = free if len(free) else np.flatnonzero(kept[:-1])
        center = free[losses[free].argmin()]
        kept[center], needed[heirs[center]] = False, True
    return clustering.keeping(kept, cloud)


@loop
def _open(cloud: Cloud, clustering: Clustering, draws: Array, running: Array, gaps: Array) -> int:
    """Fill the last rows of the centres, one for each row of `draws`. Return the centres in use."""
    points, (centers, labels, squares) = cloud.points, clustering
    for center in range(len(centers) - len(draws), len(centers)):
        cost = 0.0
        for point in range(len(points)):
            cost += cloud.weights[point] * squares[point]
            running[point] = cost
        if cost == 0:
            return center
        best, most = 0, -1.0
        for draw in draws[center - len(centers)]:
            candidate = int(np.searchsorted(running[:-1], draw * cost, side="right"))
            gain = _gain(cloud, clustering, candidate, gaps[:center])
            if gain > most:
                best, most = candidate, gain
        for axis in range(points.shape[1]):
            centers[center, axis] = points[best, axis]
        for point in range(len(points)):
            distance = square(points, point, centers, center)
            if distance < squares[point]:
                labels[point], squares[point] = center, distance
        cloud.evaluations[0] += len(points)
    return len(centers)


@loop
def _gain(cloud: Cloud, clustering: Clustering, candidate: int, gaps: Array) -> float:
    """How much the cost would fall with one more centre, on the point `candidate`."""
    points, (centers, labels, squares) = cloud.points, clustering
    for center in range(len(gaps)):
        gaps[center] = square(points, candidate, centers, center)
    gain, evaluations = 0.0, len(gaps)
    for point in range(len(points)):
        if points.shape[1] == NARROW or 4 * squares[point] > gaps[labels[point]]:
            saved = squares[point] - square(points, point, points, candidate)
            gain += cloud.weights[point] * max(saved, 0.0)
            evaluations += 1
    cloud.evaluations[0] += evaluations
    return gain


@loop
def _measure_losses(
    cloud: Cloud,
    clustering: Clustering,
    members: Members,
    rivals: Rivals,
    losses: Array,
    heirs: Array,
) -> None:
    """For each centre, how much the cost would rise without it, and the centre nearest to it."""
    centers, k = clustering.centers, len(clustering.centers)
    for center in range(k):
        least_gap = np.inf
        for rival in range(k):
            rivals.gaps[rival] = square(centers, center, centers, rival)
            if rival != center and rivals.gaps[rival] < least_gap:
                heirs[center], least_gap = rival, rivals.gaps[rival]
        # No centre beyond this is nearer than the heir to any of the points.
        reach = max(least_gap, (math.sqrt(least_gap) + 2 * math.sqrt(members.radii[center])) ** 2)
        count = 0
        for rival in range(k):
            if rival != center and rivals.gaps[rival] <= reach:
                rivals.centers[count] = rival
                count += 1
        point, loss, evaluations = members.first[center], 0.0, k
        while point != END:
            second = np.inf
            for rival in rivals.centers[:count]:
                second = min(second, square(cloud.points, point, centers, rival))
            loss += cloud.weights[point] * (second - clustering.squares[point])
            evaluations += count
            point = members.following[point]
        losses[center] = loss
        cloud.evaluations[0] += evaluations
