"""Lloyd's steps: move each centre to its points' mean, then each point to its nearest centre.

A swap disturbs few clusters, so a step visits only those that moved or lie near one that did.
"""

import math
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array
from algorithms.compiled import loop, step
from algorithms.kmeans.clustering import NARROW, Cloud, Clustering, square
from algorithms.lists import END

_ROUNDING = 1e-15


class Members(NamedTuple):
    """Each cluster's points as a linked list, and what a step needs to know of them."""

    first: Array
    following: Array
    masses: Array
    pulls: Array  # Weighted offsets from the centre: sums of coordinates would cancel far from 0.
    radii: Array  # Squared, and never too small.


class Rivals(NamedTuple):
    """The centres that may take points from one cluster, and their squared gaps to its centre."""

    centers: Array
    gaps: Array


def members_of(cloud: Cloud, clustering: Clustering) -> Members:
    k = len(clustering.centers)
    links = np.full(k, END), np.empty_like(clustering.labels)
    members = Members(*links, np.zeros(k), np.zeros_like(clustering.centers), np.zeros(k))
    _enrol(cloud, clustering, members)
    return members


def run_lloyd(cloud: Cloud, clustering: Clustering, steps: int, tolerance: float) -> None:
    """Improve `clustering` in place, until a step gains less than `tolerance` of the cost."""
    if steps:
        k = len(clustering.centers)
        members, rivals = members_of(cloud, clustering), Rivals(np.empty(k, np.int64), np.empty(k))
        _iterate(cloud, clustering, members, rivals, np.empty(k, np.int64), steps, tolerance)


@loop
def _enrol(cloud: Cloud, clustering: Clustering, members: Members) -> None:
    for point in range(len(clustering.labels) - 1, -1, -1):
        _join(cloud, clustering, members, point)


@loop
def _iterate(
    cloud: Cloud,
    clustering: Clustering,
    members: Members,
    rivals: Rivals,
    moved: Array,
    steps: int,
    tolerance: float,
) -> None:
    centers, k = clustering.centers, len(clustering.centers)
    cost = 0.0
    for point in range(len(cloud.weights)):
        cost += cloud.weights[point] * clustering.squares[point]
    for _ in range(steps):
        moves, gain = 0, 0.0
        for center in range(k):
            shift = _recentre(centers[center], members, center, cloud.on_sphere)
            if shift > 0:
                moved[moves] = center
                moves += 1
                gain += members.masses[center] * shift
        passed = 0
        for center in range(k):
            has_moved = passed < moves and moved[passed] == center
            passed += has_moved
            count, reach = 0, 4 * members.radii[center]
            # A centre that stood still can only lose points to one that moved.
            for index in range(k if has_moved else moves):
                rival = index if has_moved else moved[index]
                gap = square(centers, center, centers, rival)
                if gap < reach and rival != center:
                    rivals.centers[count], rivals.gaps[count] = rival, gap
                    count += 1
            cloud.evaluations[0] += k if has_moved else moves
            if has_moved or count:
                near = Rivals(rivals.centers[:count], rivals.gaps[:count])
                gain += _reassign(cloud, clustering, members, center, near)
        cost -= gain
        if moves == 0 or gain < tolerance * cost:
            break


@step
def _recentre(position: Array, members: Members, center: int, on_sphere: bool) -> float:
    """Move a centre to its best place, and return the square of how far that was."""
    pull, mass = members.pulls[center], members.masses[center]
    if members.first[center] == END or mass <= 0:
        return 0.0
    shrink = 1.0
    if on_sphere:
        length = 0.0
        for axis in range(len(pull)):
            length += (position[axis] + pull[axis] / mass) ** 2
        if length == 0:
            # The points cancel, and every direction costs the same.
            pull[0], length = pull[0] + mass, 1.0
        if abs(length - 1) > _ROUNDING:
            shrink = 1 / math.sqrt(length)
    shift = 0.0
    for axis in range(len(pull)):
        shift += ((position[axis] + pull[axis] / mass) * shrink - position[axis]) ** 2
    if shift <= members.radii[center] * _ROUNDING:
        return 0.0
    for axis in range(len(pull)):
        target = (position[axis] + pull[axis] / mass) * shrink
        pull[axis] -= mass * (target - position[axis])
        position[axis] = target
    members.radii[center] = (math.sqrt(members.radii[center]) + math.sqrt(shift)) ** 2
    return shift


@step
def _reassign(
    cloud: Cloud, clustering: Clustering, members: Members, center: int, rivals: Rivals
) -> float:
    """Give each point of one cluster to its nearest centre, and return what that gains."""
    points, centers = cloud.points, clustering.centers
    least_gap = np.inf
    for gap in rivals.gaps:
        least_gap = min(least_gap, gap)
    gain, radius, evaluations = 0.0, 0.0, 0
    previous, point = END, members.first[center]
    while point != END:
        following = members.following[point]
        own = square(points, point, centers, center)
        nearest, least = center, own
        evaluations += 1
        if 4 * own > least_gap:
            for index in range(len(rivals.gaps)):
                # In few dimensions a distance is cheaper than the branch that would spare it.
                if points.shape[1] == NARROW or 4 * own > rivals.gaps[index]:
                    distance = square(points, point, centers, rivals.centers[index])
                    nearest = rivals.centers[index] if distance < least else nearest
                    least = min(least, distance)
                    evaluations += 1
        clustering.squares[point] = least
        if nearest == center:
            previous, radius = point, max(radius, own)
        else:
            if previous == END:
                members.first[center] = following
            else:
                members.following[previous] = following
            _weigh(cloud, clustering, members, point, -cloud.weights[point])
            clustering.labels[point] = nearest
            _join(cloud, clustering, members, point)
            gain += cloud.weights[point] * (own - least)
        point = following
    members.radii[center] = radius
    cloud.evaluations[0] += evaluations
    return gain


@step
def _join(cloud: Cloud, clustering: Clustering, members: Members, point: int) -> None:
    center = clustering.labels[point]
    members.following[point] = members.first[center]
    members.first[center] = point
    members.radii[center] = max(members.radii[center], clustering.squares[point])
    _weigh(cloud, clustering, members, point, cloud.weights[point])


@step
def _weigh(
    cloud: Cloud, clustering: Clustering, members: Members, point: int, weight: float
) -> None:
    center = clustering.labels[point]
    members.masses[center] += weight
    pull, vector, position = members.pulls[center], cloud.points[point], clustering.centers[center]
    for axis in range(len(pull)):
        pull[axis] += weight * (vector[axis] - position[axis])
