"""The format of every record on Shoal's internal topics: numbered, checksummed MessagePack.

A record is `SHOAL`, the format (uint8), a CRC-32 of the rest, the chunk's number and the count of
chunks (uint32 each, little-endian), and that chunk of one MessagePack value. From format 3 on,
the CRC starts from the format, so that a damaged format is noticed too.
"""

import struct
import zlib
from typing import Generic, TypeVar

import msgspec

from worker.errors import UnreadableError
from worker.serialization import decode_array, encode
from worker.storage import migrations

FORMAT = 3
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
        checksum = zlib.crc32(chunk, zlib.crc32(header, FORMAT))
        records.append(b"".join([_FRAME.pack(_MAGIC, FORMAT, checksum), header, chunk]))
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
        format, body = _checked(record or b"")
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
            if format < FORMAT:
                return migrations.decode(payload, format, self._kind)
            return self._decoder.decode(payload)
        except msgspec.DecodeError:
            raise UnreadableError("is damaged: it does not have the expected fields") from None


def _checked(record: bytes) -> tuple[int, memoryview]:
    if len(record) < _FRAME.size + _CHUNK.size or not record.startswith(_MAGIC):
        raise UnreadableError("is damaged, or was not written by Shoal")
    _, format, checksum = _FRAME.unpack_from(record)
    if format > FORMAT:
        raise UnreadableError(
            f"has the newer format {format}, and this Shoal reads up to {FORMAT}: upgrade it"
        )
    body = memoryview(record)[_FRAME.size :]
    if format == 0 or zlib.crc32(body, format if format >= 3 else 0) != checksum:
        raise UnreadableError("is damaged: its checksum is wrong")
    return format, body
