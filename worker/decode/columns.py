"""Converts columns of Python values so that a bad value costs only its own row.

Arrow converts a sound column at once. Only the values near a bad one are converted one by one.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from algorithms.core.arrays import Array
from worker.decode.reasons import DecodeError

# A column with a bad value is split in four again and again, down to this many values.
_CHUNKS = 4
MIN_CHUNK = 160

_FAILURES = (ValueError, TypeError, KeyError, RecursionError, msgspec.DecodeError, DecodeError)

RowErrors = dict[int, str]  # Reject reasons, by index in the batch.


class Conversion(NamedTuple):
    """A way to convert a column to the Arrow type `result`.

    `single` converts one value, and defines the result. `whole` is its fast path for many values,
    and may return None or raise.
    """

    result: pa.DataType
    whole: Callable[[Sequence[Any], set[type]], pa.Array | None]
    single: Callable[[Any], Any]

    def __call__(self, values: Sequence[Any]) -> tuple[pa.Array, RowErrors]:
        """The converted column, which is null where a value is None or is invalid."""
        errors: RowErrors = {}
        parts = self._parts(values, 0, errors)
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts), errors

    def _parts(self, values: Sequence[Any], start: int, errors: RowErrors) -> list[pa.Array]:
        if (converted := self._at_once(values)) is not None:
            return [converted]
        if len(values) <= MIN_CHUNK:
            return [self._one_by_one(values, start, errors)]
        # Split, so that only the values near a bad one are converted slowly.
        step = max(MIN_CHUNK, -(-len(values) // _CHUNKS))
        return [
            part
            for first in range(0, len(values), step)
            for part in self._parts(values[first : first + step], start + first, errors)
        ]

    def _at_once(self, values: Sequence[Any]) -> pa.Array | None:
        # Arrow checks the types of texts itself, which saves a pass.
        is_text = type(next(filter(None, values), None)) is str
        kinds: set[type] = {str} if is_text else set(map(type, values)) - {type(None)}
        try:
            return self.whole(values, kinds) if kinds else pa.nulls(len(values), self.result)
        except (ValueError, OverflowError, TypeError, AttributeError):
            return None

    def _one_by_one(self, values: Sequence[Any], start: int, errors: RowErrors) -> pa.Array:
        converted = [None] * len(values)
        for index, value in enumerate(values):
            try:
                converted[index] = None if value is None else self.single(value)
            except DecodeError as error:
                errors[start + index] = error.reason
        return pa.array(converted, self.result)


def fill_in(values: list[Any], indices: Iterable[int], value_of: Callable[[int], Any]) -> RowErrors:
    """Set the value at each index to `value_of(index)`, and return the reasons where that fails."""
    errors: RowErrors = {}
    for index in indices:
        try:
            values[index] = value_of(index)
        except DecodeError as error:
            errors[index] = error.reason
    return errors


def map_or_else(
    function: Callable[[Any], Any], values: Sequence[Any], default: Any
) -> tuple[list[Any], list[int]]:
    """`function` of each value, or `default` where it fails, and the indices of the failures."""
    results: list[Any] = []
    failed: list[int] = []
    attempts = map(function, values)
    while True:
        try:
            results += attempts
            return results, failed
        except _FAILURES:
            failed.append(len(results))
            results.append(default)


def numbers_of(column: pa.Array) -> Array:
    """A column's numbers, with 0 for null."""
    return (column.fill_null(0) if column.null_count else column).to_numpy()


def nulls_of(column: pa.Array) -> Array:
    return column.is_null().to_numpy(zero_copy_only=False)


def mask_of(indices: Any, size: int) -> Array:
    mask = np.zeros(size, np.bool_)
    mask[list(indices)] = True
    return mask


def indices_of(mask: Array) -> list[int]:
    return np.flatnonzero(mask).tolist()
