"""The search for long vectors: split some clusters, merge as many, and keep the result if it
costs less. Hartigan's moves follow each half.

In many dimensions a point is farther from its neighbours than from their mean, so a centre that a
swap opens on a point attracts few others.
"""

from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.compiled import loop, step
from algorithms.core.metric import rough_square, squares_to_means
from algorithms.k_means.clustering import WeightedPoints, means_of

_BLOCK_ROWS = 256
_BISECTION_STEPS = 3
_SWEEPS = 2
_LAST_SWEEPS = 8
# Trials are fewer where one sweep takes a large share of this many multiplications.
_MULTIPLICATIONS = 4e9
_MIN_TRIALS = 2
_MAX_TRIALS = 6


class PointPartition(NamedTuple):
    """The cluster of each point, and the mean and weight of each cluster."""

    labels: Array
    means: Array
    masses: Array

    @classmethod
    def of(cls, data: WeightedPoints, labels: Array) -> "PointPartition":
        """Number the clusters that have points from 0, and find their means."""
        numbers = np.cumsum(np.bincount(labels) > 0) - 1
        labels = numbers[labels]
        means, masses = means_of(data, labels, numbers[-1] + 1)
        return cls(labels, means.astype(data.points.dtype), masses)

    def costs(self, data: WeightedPoints) -> Array:
        """What each point costs with its cluster's mean."""
        squares = np.empty(len(self.labels))
        squares_to_means(data.points, np.arange(len(squares)), self.means, self.labels, squares)
        return squares * data.weights


def split_and_merge(data: WeightedPoints, k: int, rng: np.random.Generator) -> Array:
    """The labels of up to k clusters. The points should lie around the origin."""
    best = PointPartition.of(data, np.zeros(len(data.points), np.int64))
    while (size := len(best.means)) < k:
        best = _split(data, best, min(1 + size // 2, k - size), rng)
        if len(best.means) == size:
            return best.labels
    least = best.costs(data).sum()
    trials = int(np.clip(_MULTIPLICATIONS / (data.points.size * k), _MIN_TRIALS, _MAX_TRIALS))
    for count in np.geomspace(1 + k / 2, 1 + k / 16, trials if k > 1 else 0):
        trial = _merge(data, _split(data, best, int(count), rng), k)
        if (cost := trial.costs(data).sum()) < least:
            best = trial
            least = cost
    return refine(data, best.labels, _LAST_SWEEPS).labels


def refine(data: WeightedPoints, labels: Array, sweeps: int = _SWEEPS) -> PointPartition:
    """Make Hartigan's moves: a point changes cluster if that gains once both means have followed.

    A matrix product proposes a cluster for each point of a block, and the move is then checked.
    """
    partition = PointPartition.of(data, labels)
    means = partition.means
    masses = partition.masses
    for _ in range(sweeps):
        moves = 0
        for start in range(0, len(labels), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            products = data.points[rows] @ means.T
            lengths = np.einsum("ij,ij->i", means, means)
            moves += _move(data, partition, start, products, lengths, masses.astype(means.dtype))
        data.evaluations[0] += len(labels) * len(means)
        if not moves:
            break
    return partition


def _split(
    data: WeightedPoints, partition: PointPartition, count: int, rng: np.random.Generator
) -> PointPartition:
    """Bisect every cluster, and keep the `count` bisections that gain most."""
    labels = partition.labels
    k = len(partition.means)
    # A point drawn by its cost, and its mirror image in the mean, give the first direction.
    keys = partition.costs(data) / rng.exponential(size=len(labels))
    drawn = np.lexsort((keys, labels))[np.cumsum(np.bincount(labels)) - 1]
    means = np.repeat(data.points[drawn], 2, axis=0)
    means[::2] = 2 * partition.means - means[::2]
    halves = 2 * labels
    for _ in range(_BISECTION_STEPS):
        _choose_halves(data, means.astype(data.points.dtype), halves)
        means, masses = means_of(data, halves, 2 * k)
    data.evaluations[0] += 2 * _BISECTION_STEPS * len(labels)
    gains = _merge_costs(masses[::2], masses[1::2], ((means[::2] - means[1::2]) ** 2).sum(axis=1))
    is_split = np.zeros(k, np.bool_)
    is_split[np.argsort(-gains, kind="stable")[:count]] = True
    return refine(data, np.where(is_split[labels], halves, 2 * labels))


def _merge(data: WeightedPoints, partition: PointPartition, k: int) -> PointPartition:
    """Merge the pairs that cost least, as Ward's method does, until k clusters are left."""
    while (size := len(partition.means)) > k:
        means = partition.means
        masses = partition.masses
        lengths = np.einsum("ij,ij->i", means, means)
        squares = lengths[:, None] + lengths - 2 * (means @ means.T)
        costs = _merge_costs(masses[:, None], masses, squares)
        np.fill_diagonal(costs, np.inf)
        partners = costs.argmin(axis=1)
        into = np.arange(size)
        taken = set[int]()
        # A cluster whose partner is taken waits for the next pass.
        for cluster in np.argsort(costs.min(axis=1), kind="stable")[: size - k].tolist():
            if taken.isdisjoint(pair := (cluster, int(partners[cluster]))):
                taken.update(pair)
                into[cluster] = partners[cluster]
        partition = PointPartition.of(data, into[partition.labels])
    return refine(data, partition.labels)


def _merge_costs(masses: Array, other_masses: Array, squares: Array) -> Array:
    """How much the cost rises if two clusters, whose means are `squares` apart, become one."""
    return masses * other_masses / (masses + other_masses) * squares


@loop
def _choose_halves(data: WeightedPoints, means: Array, halves: Array) -> None:
    """Put each point in the nearer half of its cluster. Those of cluster c are 2c and 2c + 1."""
    for row, half in enumerate(halves):
        vector = data.points[row]
        if rough_square(vector, means[half ^ 1]) < rough_square(vector, means[half]):
            halves[row] = half ^ 1


@loop
def _move(
    data: WeightedPoints,
    partition: PointPartition,
    start: int,
    products: Array,
    lengths: Array,
    old_masses: Array,
) -> int:
    """Move the points of one block. `products`, `lengths` and `old_masses` are from before it."""
    labels, means, masses = partition
    moves = 0
    number = products.dtype.type
    for index in range(len(products)):
        row = start + index
        costs = products[index]
        vector = data.points[row]
        weight = data.weights[row]
        home = labels[row]
        rest = masses[home] - weight
        if rest <= 1e-9 * weight:
            continue
        own = rough_square(vector, means[home])
        length = number(own - lengths[home] + 2 * costs[home])
        for center in range(len(costs)):
            square = length + lengths[center] - (costs[center] + costs[center])
            costs[center] = square * old_masses[center] / (old_masses[center] + number(weight))
        best = home
        least = number(np.inf)
        costs[home] = least
        for center in range(len(costs)):
            if costs[center] < least:
                best = center
                least = costs[center]
        cost = rough_square(vector, means[best]) * masses[best] / (masses[best] + weight)
        if best != home and cost < own * masses[home] / rest:
            transfer(data, partition, row, best)
            moves += 1
    return moves


@step
def transfer(data: WeightedPoints, partition: PointPartition, row: int, target: int) -> None:
    """Move one point to the cluster `target`, and let both means follow."""
    labels, means, masses = partition
    vector = data.points[row]
    weight = data.weights[row]
    home = labels[row]
    labels[row] = target
    masses[home] -= weight
    masses[target] += weight
    away = weight / masses[home]
    toward = weight / masses[target]
    for axis in range(len(vector)):
        means[home, axis] -= away * (vector[axis] - means[home, axis])
        means[target, axis] += toward * (vector[axis] - means[target, axis])
