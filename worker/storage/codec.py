"""The format of every record on Shoal's internal topics: versioned, checksummed MessagePack.

A record is `SHOAL`, the version (uint8), a CRC-32 of the rest, the chunk's number and the count of
chunks (uint32 each, little-endian), and that chunk of one MessagePack value. From version 3 on,
the CRC starts from the version, so that a damaged version is noticed too.
"""

import struct
import zlib
from typing import Generic, TypeVar

import msgspec

from worker.errors import UnreadableError
from worker.serialization import decode_array, encode
from worker.storage import migrations

VERSION = 3
CHUNK_BYTES = 900_000

_MAGIC = b"SHOAL"
_FRAME = struct.Struct("<5sBI")
_CHUNK = struct.Struct("<II")

Value = TypeVar("Value")


def pack(value: object) -> list[bytes]:
    payload = memoryview(encode(value))
    starts = range(0, len(payload), CHUNK_BYTES)
    records = []
    for number, start in enumerate(starts):
        header = _CHUNK.pack(number, len(starts))
        chunk = payload[start : start + CHUNK_BYTES]
        checksum = zlib.crc32(chunk, zlib.crc32(header, VERSION))
        records.append(b"".join([_FRAME.pack(_MAGIC, VERSION, checksum), header, chunk]))
    return records


class Unpacker(Generic[Value]):
    """Reads the records of one log in order."""

    def __init__(self, kind: type[Value]) -> None:
        self._kind = kind
        self._decoder = msgspec.msgpack.Decoder(kind, dec_hook=decode_array)
        self._chunks: list[memoryview] = []

    @property
    def is_between_values(self) -> bool:
        return not self._chunks

    def feed(self, record: bytes | None) -> Value | None:
        """The value that `record` completes, if it completes one."""
        version, body = _checked(record or b"")
        number, count = _CHUNK.unpack_from(body)
        if number != len(self._chunks):
            raise UnreadableError("is damaged: a chunk before it is missing")
        self._chunks.append(body[_CHUNK.size :])
        if len(self._chunks) < count:
            return None
        chunks = self._chunks
        self._chunks = []
        payload = chunks[0] if count == 1 else b"".join(chunks)
        try:
            if version < VERSION:
                return migrations.decode(payload, version, self._kind)
            return self._decoder.decode(payload)
        except msgspec.DecodeError:
            raise UnreadableError("is damaged: it does not have the expected fields") from None


def _checked(record: bytes) -> tuple[int, memoryview]:
    if len(record) < _FRAME.size + _CHUNK.size or not record.startswith(_MAGIC):
        raise UnreadableError("is damaged, or was not written by Shoal")
    _, version, checksum = _FRAME.unpack_from(record)
    if version > VERSION:
        raise UnreadableError(
            f"has the newer format {version}, and this Shoal reads up to {VERSION}: upgrade it"
        )
    body = memoryview(record)[_FRAME.size :]
    if version == 0 or zlib.crc32(body, version if version >= 3 else 0) != checksum:
        raise UnreadableError("is damaged: its checksum is wrong")
    return version, body
