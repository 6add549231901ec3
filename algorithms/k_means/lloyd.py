"""Lloyd's steps: move each centre to its points' mean, then each point to its nearest centre.

A swap disturbs few clusters, so a step visits only those that moved or lie near one that did.
"""

import math
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.compiled import loop, step
from algorithms.core.lists import END
from algorithms.k_means.clustering import (
    NARROW,
    UNASSIGNED,
    Clustering,
    WeightedPoints,
    assign,
    move_to_nearer,
    square,
)

# Lloyd's steps for long vectors, where the triangle inequality rules out too few centres.


def run_wide_lloyd(
    data: WeightedPoints, clustering: Clustering, steps: int, tolerance: float
) -> None:
    """Each step measures only the pairs of a point and a centre that a moved centre affects."""
    centers, labels, squares = clustering
    changed = clustering.used()
    cost = clustering.cost(data)
    for _ in range(steps):
        rows = np.flatnonzero(changed[labels])
        targets, masses = means_of(data, labels, len(centers), rows)
        if data.on_sphere:
            put_on_sphere(targets)
        moved = (masses > 0) & (targets != centers).any(axis=1)
        if not moved.any():
            break
        centers[moved] = targets[moved]
        before = labels.copy()
        others = np.flatnonzero(~moved[labels])
        labels[moved[labels]] = UNASSIGNED
        assign(data, clustering)
        move_to_nearer(data.points, others, centers, np.flatnonzero(moved), labels, squares)
        data.evaluations[0] += len(others) * moved.sum()
        changed[:] = False
        changed[before[before != labels]] = True
        changed[labels[before != labels]] = True
        last_cost = cost
        cost = clustering.cost(data)
        if tolerance and last_cost - cost < tolerance * cost:
            break


def means_of(data: WeightedPoints, labels: Array, k: int, rows: Array) -> tuple[Array, Array]:
    """The mean and the weight of each cluster's points among `rows`. Zeros if it has none."""
    means = np.zeros((k, data.points.shape[1]))
    masses = np.zeros(k)
    _average(data, labels, rows, np.empty(k, np.int64), means, masses)
    return means, masses


def put_on_sphere(means: Array) -> None:
    # Where points cancel, every direction costs the same.
    means[~means.any(axis=1), 0] = 1
    means /= np.sqrt(np.einsum("ij,ij->i", means, means))[:, None]


@loop
def _average(
    data: WeightedPoints, labels: Array, rows: Array, firsts: Array, means: Array, masses: Array
) -> None:
    """Sums are of offsets from a cluster's first point, as sums of coordinates would cancel."""
    for row in rows:
        label = labels[row]
        weight = data.weights[row]
        if masses[label] == 0:
            firsts[label] = row
        masses[label] += weight
        total = means[label]
        vector = data.points[row]
        first = data.points[firsts[label]]
        for axis in range(len(total)):
            total[axis] += weight * (np.float64(vector[axis]) - np.float64(first[axis]))
    for label, mass in enumerate(masses):
        if mass > 0:
            mean = means[label]
            first = data.points[firsts[label]]
            for axis in range(len(mean)):
                mean[axis] = first[axis] + mean[axis] / mass


_ROUNDING = 1e-15


class ClusterLists(NamedTuple):
    """Each cluster's points as a linked list, and what a step needs to know of them."""

    first: Array
    following: Array
    masses: Array
    # Weighted offsets from the centre: sums of coordinates would cancel far from 0.
    offset_sums: Array
    radii: Array  # Squared, and never too small.


class Neighbours(NamedTuple):
    """The centres that may take points from one cluster, and their squared gaps to its centre."""

    centers: Array
    gaps: Array


def members_of(data: WeightedPoints, clustering: Clustering) -> ClusterLists:
    k = len(clustering.centers)
    links = np.full(k, END), np.empty(len(data.points), np.int64)
    members = ClusterLists(*links, np.zeros(k), np.zeros(clustering.centers.shape), np.zeros(k))
    _join_all(data, clustering, members)
    return members


def run_lloyd(data: WeightedPoints, clustering: Clustering, steps: int, tolerance: float) -> None:
    """Improve `clustering` in place, until a step gains less than `tolerance` of the cost."""
    if data.is_wide:
        run_wide_lloyd(data, clustering, steps, tolerance)
    elif steps:
        k = len(clustering.centers)
        members = members_of(data, clustering)
        neighbours = Neighbours(np.empty(k, np.int64), np.empty(k))
        _iterate(data, clustering, members, neighbours, np.empty(k, np.int64), steps, tolerance)


@loop
def _join_all(data: WeightedPoints, clustering: Clustering, members: ClusterLists) -> None:
    for point in range(len(clustering.labels) - 1, -1, -1):
        _join(data, clustering, members, point)


@loop
def _iterate(
    data: WeightedPoints,
    clustering: Clustering,
    members: ClusterLists,
    neighbours: Neighbours,
    moved: Array,
    steps: int,
    tolerance: float,
) -> None:
    centers = clustering.centers
    k = len(clustering.centers)
    cost = 0.0
    for point in range(len(data.weights)):
        cost += data.weights[point] * clustering.squares[point]
    for _ in range(steps):
        moves = 0
        gain = 0.0
        for center in range(k):
            shift = _recentre(centers[center], members, center, data.on_sphere)
            if shift > 0:
                moved[moves] = center
                moves += 1
                gain += members.masses[center] * shift
        passed = 0
        for center in range(k):
            has_moved = passed < moves and moved[passed] == center
            passed += has_moved
            count = 0
            reach = 4 * members.radii[center]
            # A centre that stood still can only lose points to one that moved.
            for index in range(k if has_moved else moves):
                neighbour = index if has_moved else moved[index]
                gap = square(centers, center, centers, neighbour)
                if gap < reach and neighbour != center:
                    neighbours.centers[count] = neighbour
                    neighbours.gaps[count] = gap
                    count += 1
            data.evaluations[0] += k if has_moved else moves
            if has_moved or count:
                near = Neighbours(neighbours.centers[:count], neighbours.gaps[:count])
                gain += _reassign(data, clustering, members, center, near)
        cost -= gain
        if moves == 0 or gain < tolerance * cost:
            break


@step
def _recentre(position: Array, members: ClusterLists, center: int, on_sphere: bool) -> float:
    """Move a centre to its best place, and return the square of how far that was."""
    offset_sum = members.offset_sums[center]
    mass = members.masses[center]
    if members.first[center] == END or mass <= 0:
        return 0.0
    shrink = 1.0
    if on_sphere:
        length = 0.0
        for axis in range(len(offset_sum)):
            length += (position[axis] + offset_sum[axis] / mass) ** 2
        if length == 0:
            # The points cancel, and every direction costs the same.
            offset_sum[0] = offset_sum[0] + mass
            length = 1.0
        if abs(length - 1) > _ROUNDING:
            shrink = 1 / math.sqrt(length)
    shift = 0.0
    for axis in range(len(offset_sum)):
        shift += ((position[axis] + offset_sum[axis] / mass) * shrink - position[axis]) ** 2
    if shift <= members.radii[center] * _ROUNDING:
        return 0.0
    for axis in range(len(offset_sum)):
        target = (position[axis] + offset_sum[axis] / mass) * shrink
        offset_sum[axis] -= mass * (target - position[axis])
        position[axis] = target
    members.radii[center] = (math.sqrt(members.radii[center]) + math.sqrt(shift)) ** 2
    return shift


@step
def _reassign(
    data: WeightedPoints,
    clustering: Clustering,
    members: ClusterLists,
    center: int,
    neighbours: Neighbours,
) -> float:
    """Give each point of one cluster to its nearest centre, and return what that gains."""
    points = data.points
    centers = clustering.centers
    least_gap = np.inf
    for gap in neighbours.gaps:
        least_gap = min(least_gap, gap)
    gain = 0.0
    radius = 0.0
    evaluations = 0
    previous = END
    point = members.first[center]
    while point != END:
        following = members.following[point]
        own = square(points, point, centers, center)
        nearest = center
        least = own
        evaluations += 1
        if 4 * own > least_gap:
            for index in range(len(neighbours.gaps)):
                # In few dimensions a distance is cheaper than the branch that would spare it.
                if points.shape[1] == NARROW or 4 * own > neighbours.gaps[index]:
                    distance = square(points, point, centers, neighbours.centers[index])
                    nearest = neighbours.centers[index] if distance < least else nearest
                    least = min(least, distance)
                    evaluations += 1
        clustering.squares[point] = least
        if nearest == center:
            previous = point
            radius = max(radius, own)
        else:
            if previous == END:
                members.first[center] = following
            else:
                members.following[previous] = following
            _add_weight(data, clustering, members, point, -data.weights[point])
            clustering.labels[point] = nearest
            _join(data, clustering, members, point)
            gain += data.weights[point] * (own - least)
        point = following
    members.radii[center] = radius
    data.evaluations[0] += evaluations
    return gain


@step
def _join(data: WeightedPoints, clustering: Clustering, members: ClusterLists, point: int) -> None:
    center = clustering.labels[point]
    members.following[point] = members.first[center]
    members.first[center] = point
    members.radii[center] = max(members.radii[center], clustering.squares[point])
    _add_weight(data, clustering, members, point, data.weights[point])


@step
def _add_weight(
    data: WeightedPoints, clustering: Clustering, members: ClusterLists, point: int, weight: float
) -> None:
    center = clustering.labels[point]
    members.masses[center] += weight
    offset_sum = members.offset_sums[center]
    vector = data.points[point]
    position = clustering.centers[center]
    for axis in range(len(offset_sum)):
        offset_sum[axis] += weight * (vector[axis] - position[axis])
