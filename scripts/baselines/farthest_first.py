"""Farthest-first traversal (Gonzalez, 1985): k centres within twice the best radius."""

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.compiled import loop, simd

_BLOCK = 1024


def farthest_first(vectors: Array, k: int, first: int) -> tuple[Array, float]:
    """The rows chosen as centres, and the straight-line radius with which they cover all rows."""
    return traverse_columns(np.ascontiguousarray(vectors.T, np.float64), k, first)


def traverse_columns(columns: Array, k: int, first: int) -> tuple[Array, float]:
    """The same for points that are already laid out axis by axis, as vector units like them."""
    chosen = np.empty(k, np.int64)
    squares = np.full(columns.shape[1], np.inf)
    farthest = first
    block = np.empty(_BLOCK)
    for place in range(k):
        chosen[place] = farthest
        start = _approach(columns, farthest, squares, block)
        farthest = start + int(squares[start : start + _BLOCK].argmax())
    return chosen, float(np.sqrt(squares[farthest]))


@loop
def _approach(columns: Array, center: int, squares: Array, block: Array) -> int:
    """Take in a new centre in one pass, and return where the farthest point's block starts."""
    # Floats that are not negative are ordered like their bits, whose maximum vectorizes.
    bits = squares.view(np.int64)
    largest = -1
    farthest = 0
    for start in range(0, len(squares), _BLOCK):
        least = squares[start : start + _BLOCK]
        sums = block[: len(least)]
        sums[:] = 0.0
        for axis in range(len(columns)):
            _add_squares(columns[axis, start:], columns[axis, center], sums)
        for row in range(len(least)):
            least[row] = min(least[row], sums[row])
        top = 0
        block_bits = bits[start : start + _BLOCK]
        for row in range(len(block_bits)):
            top = max(top, block_bits[row])
        if top > largest:
            largest = top
            farthest = start
    return farthest


@simd
def _add_squares(values: Array, origin: float, sums: Array) -> None:
    for row in range(len(sums)):
        sums[row] += (values[row] - origin) ** 2
