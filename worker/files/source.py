"""The bytes and the lines of a file or of standard input, and the size of a batch of rows."""

import codecs
import gzip
import io
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa

from worker.decode.reasons import MAX_RECORD_BYTES

BATCH_ROWS = 20_000
BATCH_BYTES = 8 << 20
_HEAD_BYTES = 1 << 16


class FileSource:
    """An open input, unpacked if it is gzipped.

    `stream` has all its bytes. `head` has the first of them, so that the format can be told without
    seeking, which a pipe can't do. Closing `resources` closes all that was opened to read the
    input.
    """

    def __init__(self, path: str, resources: ExitStack) -> None:
        self.resources = resources
        self.row_count: int | None = None  # Set by the readers of formats that state it.
        self._file = sys.stdin.buffer
        if path != "-":
            self._file = resources.enter_context(Path(path).open("rb"))  # noqa: SIM115
        self._path = path if path != "-" and Path(path).is_file() else None
        self._size = Path(path).stat().st_size if self._path else 0
        self._peek(self._file)
        if self.head.startswith(b"\x1f\x8b"):
            self._peek(gzip.GzipFile(fileobj=self.stream))
            self._path = None

    def transcode(self, encoding: str) -> None:
        """Make `head` and `stream` UTF-8, with no byte-order mark."""
        stream = pa.transcoding_input_stream(pa.PythonFile(self.stream, "r"), encoding, "utf-8")
        self._peek(stream, codecs.BOM_UTF8)

    def progress(self, rows_read: int) -> float:
        """The share that has been read, or 0 for text from a pipe."""
        if self.row_count:
            return rows_read / self.row_count
        return min(self._file.tell() / self._size, 1.0) if self._size else 0

    def lines(self) -> Iterator[str]:
        """Lines with their ends. One that is longer than a record may be is cut just past that."""
        # An invalid byte matters only in a field that is used, and is refused there.
        text = io.TextIOWrapper(self.stream, "utf-8", "surrogateescape", newline="")
        while line := text.readline(MAX_RECORD_BYTES + 1):
            yield line
            while len(line) > MAX_RECORD_BYTES and line[-1] not in "\r\n":
                line = text.readline(MAX_RECORD_BYTES + 1)

    def seekable_path(self) -> str:
        """A path to the bytes, for formats that can't be read front to back."""
        if self._path is None:
            self._path = self.resources.enter_context(tempfile.TemporaryDirectory()) + "/input"
            with Path(self._path).open("wb") as copy:
                shutil.copyfileobj(self.stream, copy)
        return self._path

    def _peek(self, stream: Any, skipped: bytes = b"") -> None:
        """Make `stream` the one that is read, past any `skipped` bytes at its start."""
        self.head: bytes = stream.read(_HEAD_BYTES).removeprefix(skipped)
        self.stream = io.BufferedReader(_Prefixed(self.head, stream), _HEAD_BYTES)


class _Prefixed(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe can't seek.

    A buffered reader could peek at them instead, but lines are then slower to read.
    """

    def __init__(self, head: bytes, rest: Any) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._rest.readinto(buffer)


def in_batches(rows: Iterable[tuple[int, Any, int]]) -> Iterator[tuple[list[int], list[Any]]]:
    """Group (number, content, size) rows into batches of numbers and contents, of bounded size."""
    numbers: list[int] = []
    contents: list[Any] = []
    total = 0
    for number, content, size in rows:
        numbers.append(number)
        contents.append(content)
        total += size
        if total >= BATCH_BYTES or len(numbers) == BATCH_ROWS:
            yield numbers, contents
            numbers = []
            contents = []
            total = 0
    if numbers:
        yield numbers, contents
