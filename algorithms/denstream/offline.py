"""The paper's offline phase: micro-clusters in dense surroundings are linked into clusters."""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array
from algorithms.compiled import loop, step
from algorithms.denstream.density import SLACK, Density
from algorithms.denstream.grid import NONE, Grid, file, gather, square_distance, unfile
from algorithms.denstream.summary import MicroClusters
from algorithms.metric import Metric
from algorithms.model import Work


class Clusters(NamedTuple):
    """Numbered heaviest first."""

    total: int
    of_micro: Array  # NONE is noise.
    cores: Array  # Those of the micro-clusters that are.


class _Field(NamedTuple):
    """The potential micro-clusters, in a grid whose limit is the reach."""

    grid: Grid
    loads: Array  # Weights over μ, and at most 1, so a heavy one makes no cores of all around it.


def cluster(micro: MicroClusters, metric: Metric, density: Density, work: Work) -> Clusters:
    potential = np.flatnonzero(micro.weights >= density.potential_weight * (1 - SLACK))
    centers, _, weights = micro.take(potential)
    # Reach is measured between the centres as they are published.
    centers = as_published(centers, metric)
    reach = metric.chord(density.reach * density.radius) * (1 + SLACK)
    loads = np.minimum(weights / (density.min_weight * (1 - SLACK)), 1)
    roots, is_core = _connect(_Field(Grid.of(centers, reach), loads), reach, work)
    totals = np.bincount(roots[roots != NONE], weights[roots != NONE])
    found = np.flatnonzero(totals)
    number_of_root = np.full(len(roots) + 1, NONE)
    number_of_root[found[np.argsort(-totals[found], kind="stable")]] = np.arange(len(found))
    of_micro = np.full(len(micro.weights), NONE)
    of_micro[potential] = number_of_root[roots]
    return Clusters(len(found), of_micro, potential[is_core])


def as_published(means: Array, metric: Metric) -> Array:
    """A mean of unit vectors is put back on the sphere."""
    if not metric.is_spherical:
        return means
    lengths = np.sqrt(np.einsum("ij,ij->i", means, means))
    return means / np.where(lengths > 0, lengths, 1)[:, None]


def _connect(field: _Field, reach: float, work: Work) -> tuple[Array, Array]:
    """For each micro-cluster, the first core of its cluster or NONE, and whether it is a core."""
    centers = field.grid.centers
    is_core, roots = np.empty(len(centers), np.bool_), np.full(len(centers), NONE)
    _find_cores(field, is_core)
    cores = Grid.over(centers, field.grid.serials, reach)
    _link_cores(field, cores, np.flatnonzero(is_core), roots, np.empty_like(centers[:1]))
    _attach(cores, np.flatnonzero(~is_core), roots)
    # Cores that only borrowed their weight, from others that they do not link to, are no cluster.
    members = np.flatnonzero(roots != NONE)
    too_light = members[np.bincount(roots[members], field.loads[members])[roots[members]] < 1]
    is_core[too_light] = False
    _unfile_all(cores, too_light)
    _attach(cores, too_light, roots)
    work.distance_evaluations += int(field.grid.evaluations[0] + cores.evaluations[0])
    return roots, is_core


def _attach(cores: Grid, borders: Array, roots: Array) -> None:
    """Each goes with its nearest core, if that is within reach."""
    nearest = cores.nearest_rows(cores.centers[borders])
    roots[borders] = np.where(nearest == NONE, NONE, roots[nearest])


@loop
def _unfile_all(grid: Grid, rows: Array) -> None:
    for row in rows:
        unfile(grid, row)


@loop
def _find_cores(field: _Field, is_core: Array) -> None:
    """Its own weight alone would depend on where the order of arrival cut an even area."""
    for row in range(len(is_core)):
        is_core[row] = field.loads[row] == 1 or _is_dense(field, field.grid.centers[row])


@loop
def _link_cores(field: _Field, linked: Grid, cores: Array, roots: Array, middle: Array) -> None:
    """Cores within reach are linked if it is dense between them. Each is filed in `linked`."""
    for core in cores:
        center = linked.centers[core]
        roots[core] = ours = core
        for other in linked.candidates[: gather(linked, center)]:
            theirs = _root(roots, other)
            if theirs == ours:
                continue
            square = square_distance(linked, center, other)
            if square <= linked.limit and _is_dense_between(field, core, other, square, middle[0]):
                roots[max(ours, theirs)] = min(ours, theirs)
                ours = min(ours, theirs)
        file(linked, core)
    for core in cores:
        roots[core] = _root(roots, core)


@step
def _is_dense_between(field: _Field, first: int, second: int, square: float, middle: Array) -> bool:
    """Two that each weigh μ, as the paper's cores do, are always enough by themselves."""
    if (field.loads[first] + field.loads[second]) * _taper(field, square / 4) >= 1:
        return True
    centers = field.grid.centers
    for axis in range(len(middle)):
        middle[axis] = (centers[first, axis] + centers[second, axis]) / 2
    return _is_dense(field, middle)


@loop
def _is_dense(field: _Field, place: Array) -> bool:
    """Whether the micro-clusters around a place weigh μ together."""
    grid, load = field.grid, 0.0
    for row in grid.candidates[: gather(grid, place)]:
        square = square_distance(grid, place, row)
        if square < grid.limit:
            load += field.loads[row] * _taper(field, square)
            if load >= 1:
                return True
    return False


@step
def _taper(field: _Field, square: float) -> float:
    """A weight counts for less the farther off it is, and for nothing at the reach."""
    return 1 - np.sqrt(square / field.grid.limit)


@step
def _root(roots: Array, core: int) -> int:
    while roots[core] != core:
        roots[core] = roots[roots[core]]
        core = roots[core]
    return core
