"""Reads ids, subjects and requests: text, or integers that stand for their digits."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from algorithms.core.arrays import Array, Ragged
from algorithms.core.table import MAX_ID_BYTES
from worker.decode import connect, reasons
from worker.decode.columns import Conversion
from worker.decode.reasons import DecodeError

SEPARATOR = ":"  # Between the parts of a composite id.


def read_ids(values: Sequence[Any] | None, size: int) -> tuple[Ragged, Array]:
    """The texts, which are empty for a missing or invalid id, and a mask of the invalid."""
    if values is None:
        return Ragged(np.zeros(0, np.uint8), np.zeros(size + 1, np.int64)), np.zeros(size, np.bool_)
    column, errors = _IDS(values)
    ids = _ragged(column)
    if (invalid := ids.lengths > MAX_ID_BYTES).any() or errors:
        invalid[list(errors)] = True
        ids = ids.emptied(invalid)
    return ids, invalid


def with_prefix(ids: Ragged, prefix: str) -> tuple[Ragged, Array]:
    """The ids after a prefix, and a mask of those that it makes too long, which are emptied."""
    buffers = [None, pa.py_buffer(ids.offsets), pa.py_buffer(ids.values)]
    column = pa.Array.from_buffers(pa.large_string(), ids.size, buffers)
    prefixed = _ragged(pc.binary_replace_slice(column, 0, 0, prefix))
    is_missing = ids.lengths == 0
    too_long = (prefixed.lengths > MAX_ID_BYTES) & ~is_missing
    return prefixed.emptied(is_missing | too_long), too_long


def _ragged(column: pa.Array) -> Ragged:
    _, offsets_buffer, text_buffer = column.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int64, len(column) + 1).copy()
    return Ragged(np.frombuffer(text_buffer, np.uint8, offsets[-1]).copy(), offsets)


def id_text(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        try:
            if len(value.encode()) <= MAX_ID_BYTES:
                return value
        except UnicodeEncodeError:
            pass
    elif type(value) is tuple:
        return _composite(value)
    elif isinstance(value, dict):
        # MongoDB's extended JSON, or a decimal.
        return id_text(value.get("$oid") or value.get("$numberLong") or connect.decimal_of(value))
    elif isinstance(value, UUID):
        return str(value)
    elif type(value) in (int, float, Decimal):
        # A larger float may be the rounding of another id.
        low, high = (1 - 2**53, 2**53) if isinstance(value, float) else (-(2**63), 2**64)
        if low <= value < high and value == int(value):
            return str(int(value))
    raise DecodeError(reasons.BAD_ID)


def _composite(parts: tuple[Any, ...]) -> str:
    """`(1, "a:b")` is `1:a\\:b`. With no part at all, the id is missing."""
    if all(part is None for part in parts):
        return ""
    escaped = (id_text(part).replace("\\", "\\\\").replace(SEPARATOR, "\\:") for part in parts)
    return id_text(SEPARATOR.join(escaped))


def _all_ids(values: Sequence[Any], kinds: set[type]) -> pa.Array | None:
    if kinds == {str}:
        return pa.array(values, pa.large_string())
    if kinds == {int}:
        return pa.array(values, pa.int64()).cast(pa.large_string())
    return None


_IDS = Conversion(pa.large_string(), _all_ids, id_text)
