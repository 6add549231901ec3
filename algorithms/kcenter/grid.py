"""A hashed grid that lists, for any spot, all centres within reach and few others.

Boxes are a little wider than the reach, and a centre is listed in its own box and in those around
it. A list is a chain of nodes: node n stands for cell `n >> NODE_BITS`, and node 0 ends it.
"""

import numpy as np

from algorithms.compiled import loop, step
from algorithms.kcenter.layout import Layout, center_of
from algorithms.kcenter.space import SPOT_AXES, Spot
from algorithms.lists import unchain
from algorithms.machine import signed, unsigned

NODE_BITS = 5
BOX_WIDTH = 1.01
# Further out, rounding could put two points within reach more than one box apart.
_LAST_BOX = 2.0**40
# Absorbs differences whose squares are too small for a float, and which count as no distance.
_NEGLIGIBLE = 1e-130


@step
def first_node(layout: Layout, spot: Spot) -> int:
    x, y, z = _box(layout, spot)
    return layout.buckets[_bucket(layout, x, y, z)]


@loop
def set_listed(layout: Layout, number: int, width: int, is_listed: bool) -> None:
    """Put a cell's centre into the grid, or take it out."""
    x, y, z = _box(layout, center_of(layout.cells[number]))
    axes = min(width, SPOT_AXES) if layout.state[0].reach else 0
    node = number << NODE_BITS
    for near_x in range(x - (axes > 0), x + (axes > 0) + 1):
        for near_y in range(y - (axes > 1), y + (axes > 1) + 1):
            for near_z in range(z - (axes > 2), z + (axes > 2) + 1):
                bucket = _bucket(layout, near_x, near_y, near_z)
                if is_listed:
                    layout.links[node], layout.buckets[bucket] = layout.buckets[bucket], node
                else:
                    unchain(layout.buckets, layout.links, bucket, node)
                node += 1


@step
def _box(layout: Layout, spot: Spot) -> tuple[int, int, int]:
    scale = layout.state[0].boxes_per_unit
    return _along(spot[1], scale), _along(spot[2], scale), _along(spot[3], scale)


@step
def _along(coordinate: float, scale: float) -> int:
    if scale == 0:
        # With no reach, each position is a box of its own.
        return np.float64(coordinate + _NEGLIGIBLE).view(signed) % 1_000_000_007
    return signed(min(max(coordinate * scale, -_LAST_BOX), _LAST_BOX) + _LAST_BOX)


@step
def _bucket(layout: Layout, x: int, y: int, z: int) -> int:
    mixed = x * 0x1E3779B97F4A7C15 + y * 0x42B2AE3D27D4EB4F + z * 0x165667B19E3779F9
    return unsigned((mixed >> 40) & (len(layout.buckets) - 1))
