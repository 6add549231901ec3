"""An octree of cubes whose sides are powers of two, with exact sums of the points in each.

A node's *region* is an octant of its parent's *core*. A node's core is the smallest cube around its
points, which skips the empty levels between any two scales. Updates only follow the tree as it is:
a point that no child covers waits in the node's own list, until `open_node` makes the core fit.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array, grown
from algorithms.core.compiled import kernel, loop, prefetch, step
from algorithms.core.lists import END, Lists, link, unlink
from algorithms.core.table import PointTable, VectorStore
from algorithms.k_means.clustering import KMeansSummary
from algorithms.model import Work

NONE = END  # No node, or no slot.
ROOT = 0
ROOT_SIDE = 2.0**102
OCTANTS = 8
SIDE = 3  # A cube is its lowest corner, then its side.
# Sums are of the offsets on three axes, then of these.
SQUARES = 3
COUNT = 4
# Offsets are summed as whole numbers of 1/UNITS of the side, so a removal leaves no residue.
UNITS = 2.0**30

Point = tuple[float, float, float]
Cube = tuple[float, float, float, float]


class Octree(NamedTuple):
    regions: Array
    cores: Array
    children: Array
    sums: Array
    summed: Array  # If not, only the node's count is right.
    own: Lists  # By node, the slots that no child has.
    spare: Array  # A stack of unused nodes. Entry 0 is its height.
    vectors: Array  # By slot.


@loop
def apply_journal(tree: Octree, journal: Array, walkers: Array) -> int:
    """Add and remove points, and return how many nodes they passed.

    As many points as `walkers` has columns go down a level at a time, so that their waits for
    memory overlap.
    """
    nodes = walkers[0]
    active = walkers[1]
    visits = 0
    for start in range(0, len(journal), len(nodes)):
        entries = journal[start : start + len(nodes)]
        remaining = len(entries)
        for walker in range(remaining):
            nodes[walker] = ROOT
            active[walker] = walker
            slot = max(entries[walker], ~entries[walker])
            prefetch(tree.vectors, slot)
            prefetch(tree.own.following, slot)
            prefetch(tree.own.preceding, slot)
        while remaining:
            going = active[:remaining]
            remaining = 0
            visits += len(going)
            for walker in going:
                entry = entries[np.uint64(walker)]
                node = nodes[np.uint64(walker)]
                point = point_at(tree, max(entry, ~entry))
                _accumulate(tree, node, point, 1 if entry >= 0 else -1)
                child = child_for(tree, node, point)
                nodes[np.uint64(walker)] = node if child == NONE else child
                active[np.uint64(remaining)] = walker
                remaining += child != NONE
        for walker, entry in enumerate(entries):
            if entry >= 0:
                link(tree.own, nodes[walker], entry)
            else:
                unlink(tree.own, nodes[walker], ~entry)
    return visits


@loop
def open_node(tree: Octree, node: int) -> int:
    """Fit the core to the node's points and give each to a child. Return how many were moved."""
    children = _compress_path(tree, node)
    if tree.own.first[node] == NONE:
        return 0
    if node != ROOT:
        _fit_core(tree, node, children > 0)
    core = cube_at(tree.cores, node)
    slot = tree.own.first[node]
    moved = 0
    tree.own.first[node] = NONE
    while slot != NONE:
        point = point_at(tree, slot)
        following = tree.own.following[slot]
        octant = _octant(core, point)
        child = tree.children[node, octant]
        if child == NONE:
            child = tree.children[node, octant] = _new_node(tree, _part(core, octant))
        _accumulate(tree, child, point, 1)
        link(tree.own, child, slot)
        slot = following
        moved = moved + 1
    return moved


@loop
def close_node(tree: Octree, node: int) -> None:
    """Take the points of all descendants into the node's own list, and free the descendants."""
    octant = 0
    while octant < OCTANTS:
        child = tree.children[node, octant]
        if child == NONE:
            octant += 1
            continue
        # Free one leaf at a time, which needs no stack.
        parent = node
        branch = octant
        below = 0
        while below < OCTANTS:
            if tree.children[child, below] == NONE:
                below += 1
            else:
                parent = child
                branch = below
                child = tree.children[child, below]
                below = 0
        slot = tree.own.first[child]
        while slot != NONE:
            following = tree.own.following[slot]
            link(tree.own, node, slot)
            slot = following
        tree.children[parent, branch] = NONE
        _free(tree, child)


@loop
def recompute_sums(tree: Octree, node: int) -> None:
    close_node(tree, node)
    for column in range(COUNT + 1):
        tree.sums[node, column] = 0
    slot = tree.own.first[node]
    while slot != NONE:
        _accumulate(tree, node, point_at(tree, slot), 1)
        slot = tree.own.following[slot]
    tree.summed[node] = True


@step
def point_at(tree: Octree, slot: int) -> Point:
    vector = tree.vectors[np.uint64(slot)]
    return vector[0], vector[1] if len(vector) > 1 else 0.0, vector[2] if len(vector) > 2 else 0.0


@step
def cube_at(cubes: Array, node: int) -> Cube:
    row = np.uint64(node)
    return cubes[row, 0], cubes[row, 1], cubes[row, 2], cubes[row, SIDE]


@step
def child_for(tree: Octree, node: int, point: Point) -> int:
    core = cube_at(tree.cores, node)
    child = tree.children[np.uint64(node), np.uint64(_octant(core, point))]
    return child if _holds(core, point) else NONE


@loop
def _compress_path(tree: Octree, node: int) -> int:
    """Free empty children, and merge an only child into the node. Return the children left."""
    while True:
        children = 0
        last = NONE
        for octant in range(OCTANTS):
            child = tree.children[node, octant]
            if child != NONE and tree.sums[child, COUNT] == 0:
                close_node(tree, child)
                _free(tree, child)
                tree.children[node, octant] = NONE
            elif child != NONE:
                children = children + 1
                last = child
        is_one_position = tree.cores[node, SIDE] == 0
        if children != 1 or tree.own.first[node] != NONE or is_one_position or node == ROOT:
            return children
        _move_children(tree, last, node)
        tree.own.first[node] = tree.own.first[last]
        _free(tree, last)


@loop
def _fit_core(tree: Octree, node: int, has_children: bool) -> None:
    """Make the core the smallest cube around the node's own list and its children."""
    old = cube_at(tree.cores, node)
    slot = tree.own.first[node]
    corner = old[0], old[1], old[2]
    low = high = corner if has_children else point_at(tree, slot)
    while slot != NONE:
        x, y, z = point_at(tree, slot)
        low = min(low[0], x), min(low[1], y), min(low[2], z)
        high = max(high[0], x), max(high[1], y), max(high[2], z)
        slot = tree.own.following[slot]
    if has_children and _holds(old, low) and _holds(old, high):
        return
    core = (low[0], low[1], low[2], 0.0) if low == high else cube_at(tree.regions, node)
    while core[SIDE] > 0 and _octant(core, low) == _octant(core, high):
        core = _part(core, _octant(core, low))
    if has_children:
        # The old children move one level down. Their points are read only if that node is a cell.
        octant = _octant(core, corner)
        lower = _new_node(tree, _part(core, octant))
        _move_children(tree, node, lower)
        for branch in range(OCTANTS):
            if tree.children[lower, branch] != NONE:
                tree.sums[lower, COUNT] += tree.sums[tree.children[lower, branch], COUNT]
        tree.summed[lower] = False
        tree.children[node, octant] = lower
    for axis in range(SIDE + 1):
        tree.cores[node, axis] = core[axis]


@step
def _move_children(tree: Octree, source: int, target: int) -> None:
    for axis in range(SIDE + 1):
        tree.cores[target, axis] = tree.cores[source, axis]
    for octant in range(OCTANTS):
        tree.children[target, octant] = tree.children[source, octant]
        tree.children[source, octant] = NONE


@step
def _new_node(tree: Octree, region: Cube) -> int:
    node = tree.spare[tree.spare[0]]
    tree.spare[0] -= 1
    for axis in range(SIDE + 1):
        tree.regions[node, axis] = tree.cores[node, axis] = region[axis]
    for column in range(COUNT + 1):
        tree.sums[node, column] = 0
    tree.own.first[node] = NONE
    tree.summed[node] = True
    return node


@step
def _free(tree: Octree, node: int) -> None:
    tree.spare[0] += 1
    tree.spare[tree.spare[0]] = node


@step
def _accumulate(tree: Octree, node: int, point: Point, sign: int) -> None:
    region = cube_at(tree.regions, node)
    sums = tree.sums[np.uint64(node)]
    scale = UNITS / max(region[SIDE], 1e-290)
    x = (point[0] - region[0]) * scale
    y = (point[1] - region[1]) * scale
    z = (point[2] - region[2]) * scale
    sums[0] += sign * np.int64(x + 0.5)
    sums[1] += sign * np.int64(y + 0.5)
    sums[2] += sign * np.int64(z + 0.5)
    sums[SQUARES] += sign * np.int64((x * x + y * y + z * z) / UNITS + 0.5)
    sums[COUNT] += sign


@step
def _holds(cube: Cube, point: Point) -> bool:
    # Equality matters where the side is zero, or too small to change the corner's last digit.
    x = (point[0] == cube[0]) | ((point[0] > cube[0]) & (point[0] < cube[0] + cube[SIDE]))
    y = (point[1] == cube[1]) | ((point[1] > cube[1]) & (point[1] < cube[1] + cube[SIDE]))
    z = (point[2] == cube[2]) | ((point[2] > cube[2]) & (point[2] < cube[2] + cube[SIDE]))
    return x & y & z


@step
def _octant(cube: Cube, point: Point) -> int:
    half = cube[SIDE] / 2
    x = point[0] >= cube[0] + half
    y = point[1] >= cube[1] + half
    z = point[2] >= cube[2] + half
    return x + 2 * y + 4 * z


@step
def _part(cube: Cube, octant: int) -> Cube:
    half = cube[SIDE] / 2
    x = octant & 1
    y = (octant >> 1) & 1
    z = octant >> 2
    return cube[0] + x * half, cube[1] + y * half, cube[2] + z * half, half


# Cells for up to three dimensions: octree cubes, split in order of their possible cost.


MIN_CELLS = 1500
CELLS_PER_CLUSTER = 16
# A cell this close to being split keeps the children it had, in case it is split again.
_NEARLY = 0.7


class OctreeCells:
    def __init__(self, table: PointTable, store: VectorStore, k: int, work: Work) -> None:
        self._table = table
        self._store = store
        self._work = work
        self._limit = max(MIN_CELLS, CELLS_PER_CLUSTER * k)
        space = np.array([[-0.5, -0.5, -0.5, 1]]) * ROOT_SIDE
        self._tree = Octree(
            regions=space,
            cores=space.copy(),
            children=np.full((1, OCTANTS), NONE),
            sums=np.zeros((1, COUNT + 1), np.int64),
            summed=np.ones(1, np.bool_),
            own=Lists.empty(lists=1, items=0),
            spare=np.zeros(1, np.int64),
            vectors=store.vectors,
        )
        self._cells = np.zeros(0, np.int64)
        self._walkers = np.empty((2, 512), np.int64)
        self._divided_at = 0

    def apply(self, journal: Array) -> None:
        tree = self._tree
        capacity = self._table.capacity
        if capacity > len(tree.own.following) or tree.vectors is not self._store.vectors:
            own = tree.own.with_capacity(items=capacity)
            self._tree = tree._replace(own=own, vectors=self._store.vectors)
        self._work.distance_evaluations += apply_journal(self._tree, journal, self._walkers)
        # Dividing as the table fills spares a restore many passes over long lists.
        if len(self._table) > 4 * max(self._divided_at, self._limit):
            self._divide()

    def summarize(self) -> KMeansSummary:
        self._divide()
        sums = self._tree.sums[self._cells]
        regions = self._tree.regions[self._cells]
        counts = sums[:, COUNT].copy()
        sides = regions[:, SIDE]
        means = sums[:, :SQUARES] / UNITS / counts[:, None]
        spreads = np.maximum(sums[:, SQUARES] / UNITS - counts * (means**2).sum(axis=1), 0)
        centroids = (regions[:, :SIDE] + means * sides[:, None])[:, : self._table.metric.width]
        return KMeansSummary(counts, centroids.copy(), spreads * sides**2)

    def parts(self, slots: Array) -> Array:
        cell_of_node = np.full(len(self._tree.sums), NONE)
        cell_of_node[self._cells] = np.arange(len(self._cells))
        parts = np.array(slots, np.int64)
        _find_cells(self._tree, cell_of_node, parts)
        return parts

    def members(self, cells: Array) -> Array:
        nodes = self._cells[cells]
        slots = np.empty(self._tree.sums[nodes, COUNT].sum(), np.int64)
        _list_members(self._tree, nodes, slots)
        return slots

    def _divide(self) -> None:
        # Each opened node but the root adds a cell, or ends in one of a single position.
        self._reserve(3 * (min(self._limit, len(self._table)) + OCTANTS))
        cells = np.empty(self._limit + OCTANTS, np.int64)
        count, moved, splits = _choose_cells(self._tree, self._limit, cells)
        self._cells = cells[:count]
        self._divided_at = len(self._table)
        self._work.distance_evaluations += moved
        self._work.reclusterings += splits

    def _reserve(self, nodes: int) -> None:
        tree = self._tree
        size = len(tree.sums)
        height = int(tree.spare[0])
        if height >= nodes:
            return
        spare = grown(tree.spare, size + nodes)
        spare[height + 1 : height + 1 + nodes] = np.arange(size, size + nodes)[::-1]
        spare[0] += nodes
        self._tree = tree._replace(
            regions=grown(tree.regions, size + nodes),
            cores=grown(tree.cores, size + nodes),
            children=grown(tree.children, size + nodes, NONE),
            sums=grown(tree.sums, size + nodes),
            summed=grown(tree.summed, size + nodes),
            own=tree.own.with_capacity(lists=size + nodes),
            spare=spare,
        )


@kernel
def _choose_cells(tree: Octree, limit: int, cells: Array) -> tuple[int, int, int]:
    """Fill `cells` with nodes. Return their number, the points moved, and the nodes they left.

    Choices and ties depend only on regions and counts, never on how the tree came to be.
    """
    queue = [(-np.inf, 0, ROOT)]
    arrivals = 0
    moved = 0
    splits = 0
    while 0 < len(queue) < limit and queue[0][0] < 0:
        node = heapq.heappop(queue)[2]
        points = open_node(tree, node)
        moved = moved + points
        splits = splits + (points > 0)
        for octant in range(OCTANTS):
            child = tree.children[node, octant]
            if child != NONE:
                arrivals += 1
                cost_bound = math.sqrt(tree.sums[child, COUNT]) * tree.regions[child, SIDE]
                heapq.heappush(queue, (-cost_bound, arrivals, child))
    for index, (priority, _, node) in enumerate(queue):
        cells[index] = node
        if not tree.summed[node]:
            recompute_sums(tree, node)
        elif priority > _NEARLY * queue[0][0]:
            close_node(tree, node)
        for octant in range(OCTANTS):
            if tree.children[node, octant] != NONE:
                close_node(tree, tree.children[node, octant])
    return len(queue), moved, splits


@loop
def _find_cells(tree: Octree, cell_of_node: Array, slots: Array) -> None:
    """Replace each slot with its cell."""
    for index in range(len(slots)):
        point = point_at(tree, slots[index])
        node = ROOT
        while node != NONE and cell_of_node[node] == NONE:
            node = child_for(tree, node, point)
        slots[index] = NONE if node == NONE else cell_of_node[node]


@loop
def _list_members(tree: Octree, cells: Array, slots: Array) -> None:
    """A cell has its points in its own list and in those of its children, which are leaves."""
    count = 0
    for cell in cells:
        for octant in range(-1, OCTANTS):
            node = cell if octant < 0 else tree.children[cell, octant]
            slot = NONE if node == NONE else tree.own.first[node]
            while slot != NONE:
                slots[count] = slot
                count = count + 1
                slot = tree.own.following[slot]
