"""Ids, subjects and requests: text, or integers that stand for their digits."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from algorithms.arrays import Array, Ragged
from algorithms.table import MAX_ID_BYTES
from worker.formats import causes
from worker.formats.causes import Unreadable
from worker.formats.columns import Conversion, mask_of


def read_names(values: Sequence[Any] | None, size: int) -> tuple[Ragged, Array]:
    """The names' bytes, which are empty for a missing or invalid one, and a mask of the invalid."""
    if values is None:
        return Ragged(np.zeros(0, np.uint8), np.zeros(size + 1, np.int64)), np.zeros(size, np.bool_)
    column, faults = _NAMES(values)
    _, offsets_buffer, text_buffer = column.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int64, size + 1).copy()
    names = Ragged(np.frombuffer(text_buffer, np.uint8, offsets[-1]).copy(), offsets)
    too_long = names.lengths > MAX_ID_BYTES
    return names.emptied(too_long), too_long | mask_of(faults, size)


def name_of(value: Any) -> str:
    if isinstance(value, str):
        try:
            if len(value.encode()) <= MAX_ID_BYTES:
                return value
        except UnicodeEncodeError:
            pass
    elif isinstance(value, UUID):
        return str(value)
    elif type(value) in (int, float, Decimal):
        # A larger float may be the rounding of another id.
        low, high = (1 - 2**53, 2**53) if isinstance(value, float) else (-(2**63), 2**64)
        if low <= value < high and value == int(value):
            return str(int(value))
    raise Unreadable(causes.BAD_ID)


def _all_names(values: Sequence[Any], kinds: set[type]) -> pa.Array | None:
    if kinds == {str}:
        return pa.array(values, pa.large_string())
    if kinds == {int}:
        return pa.array(values, pa.int64()).cast(pa.large_string())
    return None


_NAMES = Conversion(pa.large_string(), _all_names, name_of)
