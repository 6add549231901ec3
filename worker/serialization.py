"""How arrays are written in MessagePack, and how a decoded value gets its type.

An array is its dtype, its shape, a base to add to each item, and the dtype and bytes of the items.
"""

from typing import Any, TypeVar

import msgspec
import numpy as np

Value = TypeVar("Value")
_LEAST_NARROWED = 32  # Narrowing fewer items takes longer than it is worth.


def encode_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    stored = np.ascontiguousarray(value).reshape(-1)
    base = 0
    if stored.dtype == np.int64 and len(stored) >= _LEAST_NARROWED:
        # Offsets and times lie close together, and are most of a block unless they are narrowed.
        base = int(stored.min())
        stored = (stored - base).astype(np.min_scalar_type(int(stored.max()) - base))
    return value.dtype.str, value.shape, base, stored.dtype.str, stored.view(np.uint8).data


def decode_array(kind: Any, fields: Any) -> Any:
    dtype, shape, base, stored_dtype, data = fields
    # A copy, because kernels are compiled for writable, aligned arrays.
    array = np.frombuffer(data, stored_dtype).astype(dtype)
    if base:
        array += base
    return array.reshape(shape)


def typed(value: Any, kind: type[Value]) -> Value:
    """Convert what was decoded without a type, such as a model's part of a record."""
    if isinstance(value, dict | list):
        return msgspec.convert(value, kind, dec_hook=decode_array)
    return value


encode = msgspec.msgpack.Encoder(enc_hook=encode_array).encode
decode = msgspec.msgpack.decode  # It gives dicts and lists, for `typed`.
