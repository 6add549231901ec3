"""Flat arrays: their type, how they grow, rows of unequal length, and rows by group.

A group is a number, such as a row's cluster. A row with a negative number is in no group.
"""

import math
import mmap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from algorithms.core.compiled import loop, step

Array: TypeAlias = np.ndarray[Any, Any]

_LEAST_MAPPED_BYTES = 256 << 10
_LEAST_HUGE_BYTES = 4 << 20  # From this size on, numpy too asks for huge pages.


def grown(array: Array, length: int, fill: float = 0) -> Array:
    """`array` itself if it has `length` rows, or else a copy padded to that many."""
    if len(array) >= length:
        return array
    larger = lazy_zeros((length, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if fill:
        larger[len(array) :] = fill
    return larger


def lazy_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Zeros that take no memory until they are written. `np.zeros` may clear used pages."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LEAST_MAPPED_BYTES:
        return np.zeros(shape, dtype)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if size >= _LEAST_HUGE_BYTES:
        with suppress(AttributeError, OSError):  # Only Linux has them, and not every kernel.
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, pages)


class Ragged(NamedTuple):
    """Rows of unequal length, such as the bytes of texts or the vertices of points.

    Row i is `values[offsets[i] : offsets[i + 1]]`. Both arrays are contiguous and writable, and the
    offsets are int64 and start at 0, so that kernels are compiled once.
    """

    values: Array
    offsets: Array

    @classmethod
    def of_lengths(cls, values: Array, lengths: Array) -> "Ragged":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
        return cls(values, offsets)

    @classmethod
    def of_rows(cls, values: Array) -> "Ragged":
        """One value in each row, as for points that are single vectors."""
        return cls(values, np.arange(len(values) + 1))

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> "Ragged":
        if len(texts) == 1:  # The library's single updates come this way.
            data = bytearray(texts[0], "utf-8")
            return cls(np.frombuffer(data, np.uint8), np.array((0, len(data))))
        joined = "".join(texts)
        sized: Iterable[str | bytes] = texts if joined.isascii() else map(str.encode, texts)
        offsets = np.fromiter(accumulate(map(len, sized), initial=0), np.int64, len(texts) + 1)
        return cls(np.frombuffer(bytearray(joined, "utf-8"), np.uint8), offsets)

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        values = np.concatenate([part.values for part in parts])
        return cls.of_lengths(values, np.concatenate([part.lengths for part in parts]))

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def row(self, index: int) -> Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def take(self, rows: Array | slice) -> "Ragged":
        if isinstance(rows, slice):
            offsets = self.offsets[rows.start : rows.stop + 1]
            return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        starts = self.offsets[rows]
        return gather(self.values, starts, self.offsets[rows + 1] - starts)

    def emptied(self, mask: Array) -> "Ragged":
        """The same with nothing in the rows that are masked."""
        lengths = self.lengths
        if not (mask & (lengths > 0)).any():
            return self
        return Ragged.of_lengths(self.values[np.repeat(~mask, lengths)], np.where(mask, 0, lengths))

    def texts(self) -> list[str]:
        data = self.values.tobytes()
        offsets = self.offsets.tolist()
        return [data[offsets[row] : offsets[row + 1]].decode() for row in range(self.size)]


def gather(values: Array, starts: Array, lengths: Array) -> Ragged:
    """The runs `values[start : start + length]`, laid end to end."""
    gathered = Ragged.of_lengths(
        np.empty((lengths.sum(), *values.shape[1:]), values.dtype), lengths
    )
    copy_runs(values, starts, gathered)
    return gathered


def copy_runs(values: Array, starts: Array, target: Ragged) -> None:
    """Fill each row of `target` from where it starts in `values`."""
    row_bytes = values.itemsize * (values.shape[1] if values.ndim > 1 else 1)
    source, sink = (array.reshape(-1).view(np.uint8) for array in (values, target.values))
    _copy_bytes(source, starts, sink, target.offsets, row_bytes)


@loop
def _copy_bytes(source: Array, starts: Array, sink: Array, offsets: Array, row_bytes: int) -> None:
    for row in range(len(starts)):
        run = sink[offsets[row] * row_bytes : offsets[row + 1] * row_bytes]
        origin = source[starts[row] * row_bytes :]
        for index in range(len(run)):
            run[index] = origin[index]


def rows_by_group(groups: Array, count: int, order: Array | None = None) -> Ragged:
    """The rows of each group, as they come in `order`, or else ascending."""
    rows = np.flatnonzero(groups >= 0) if order is None else order[groups[order] >= 0]
    # Short keys sort in linear time.
    keys = groups[rows].astype(np.min_scalar_type(count))
    return Ragged.of_lengths(rows[keys.argsort(kind="stable")], np.bincount(keys, minlength=count))


def smallest_by_group(groups: Array, count: int, keys: Array, ties: Array, most: int) -> Ragged:
    """The `most` rows of each group with the smallest keys, ascending. `ties` settle equal keys."""
    groups = groups.astype(np.int64, copy=False)
    sizes = np.minimum(np.bincount(groups + 1, minlength=count + 1)[1:], most)
    chosen = Ragged.of_lengths(np.empty(sizes.sum(), np.int64), sizes)
    columns = keys.astype(np.float64, copy=False), ties.astype(np.uint64, copy=False)
    _insert_smallest(groups, *columns, chosen, chosen.offsets[:-1].copy())
    return chosen


def distinct_rows(vectors: Array) -> tuple[Array, Array]:
    """The first row with each distinct vector, and each row's index among those."""
    keys = vectors.view(f"V{vectors.shape[1] * vectors.itemsize}").ravel().tolist()
    first_rows: dict[bytes, int] = {}
    firsts = np.fromiter(map(first_rows.setdefault, keys, range(len(keys))), np.int64)
    distinct = np.fromiter(first_rows.values(), np.int64)
    return distinct, distinct.searchsorted(firsts)


def group_of_rows(grouped: Ragged) -> Array:
    """The group of each of `grouped.values`."""
    return np.repeat(np.arange(grouped.size), grouped.lengths)


@loop
def _insert_smallest(groups: Array, keys: Array, ties: Array, chosen: Ragged, ends: Array) -> None:
    """An insertion sort for each group, which drops what falls off its end."""
    rows = chosen.values
    for row in range(len(groups) - 1, -1, -1):
        group = groups[row]
        if group < 0:
            continue
        if ends[group] < chosen.offsets[group + 1]:
            ends[group] += 1
        elif not _is_before(keys, ties, row, rows[ends[group] - 1]):
            continue
        at = ends[group] - 1
        while at > chosen.offsets[group] and _is_before(keys, ties, row, rows[at - 1]):
            rows[at] = rows[at - 1]
            at -= 1
        rows[at] = row


@step
def _is_before(keys: Array, ties: Array, row: int, other: int) -> bool:
    return keys[row] < keys[other] or (keys[row] == keys[other] and ties[row] < ties[other])
