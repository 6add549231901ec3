"""Saved files to events, in a stream. A file's first bytes tell its format, whatever its name."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from algorithms.arrays import Array
from worker.errors import UsageError
from worker.events import Decoded
from worker.formats.columns import nulls_of, numbers_of
from worker.formats.drafts import Defaults, Drafts, judge
from worker.formats.files.arrays import read_array
from worker.formats.files.dates import DateReader
from worker.formats.files.delimited import read_delimited
from worker.formats.files.json_files import is_json, read_json
from worker.formats.files.layout import Contents
from worker.formats.files.options import FileOptions
from worker.formats.files.source import Source
from worker.formats.times import read_times

__all__ = ["EventFile", "FileOptions"]

_OTHER_FORMATS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "it is a workbook or a zip: save it as CSV, or unzip it",
    (b"\xff\xfe", b"\xfe\xff"): "it is UTF-16 text: save it as UTF-8",
    (b"BZh91AY", b"\xfd7zXZ", b"(\xb5/\xfd"): "only gzip is read: unpack it, and pipe it to -",
}


class EventFile:
    """An open file, or standard input for `-`. Raises UsageError, also later, if it is unusable.

    Iterate over it once, for batches whose `rows` are lines or row numbers.
    """

    def __init__(self, path: str, options: FileOptions) -> None:
        self._name = "standard input" if path == "-" else path
        self._options = options
        self._dates = DateReader(options.date_format)
        self._numbered = 0
        self._last_time_us: int | None = None
        with ExitStack() as resources, self._explained():
            source = Source(path, resources)
            layout, batches, self.progress = _reader_for(source.head)(source, options)
            self.metric = layout.metric
            self.has_ids = layout.has_ids
            self.has_times = False  # Until a row has one.
            self._has_any_dates = not layout.has_event_times or options.date_format is not None
            decoded = map(self._decoded, batches)
            # What makes a whole file unusable shows in its first rows, before anything is done.
            first = list(islice(decoded, 1))
            self._batches = chain(first, decoded)
            self.description = str(layout) if first else f"{self._name} has no rows"
            self._resources = resources.pop_all()

    def __enter__(self) -> "EventFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def __iter__(self) -> Iterator[Decoded]:
        with self._explained():
            yield from self._batches

    def _decoded(self, drafts: Drafts) -> Decoded:
        options, first = self._options, self._numbered + 1
        self._numbered += len(drafts.rows)
        times_us: Array | int = options.now_us
        if drafts.times is not None:
            self.has_times = self.has_times or any(time is not None for time in drafts.times)
            if self._has_any_dates:
                drafts.times = self._dates.read(drafts.times, drafts.rows.tolist())
                times_us = self._times_for_blanks(drafts.times)

        def number_at(place: int) -> str:
            return f"{options.id_prefix}{first + place}"

        defaults = Defaults(times_us, None if self.has_ids else number_at)
        return judge(drafts, self.metric, options.mapping.holds, defaults, options.now_us)

    def _times_for_blanks(self, times: Sequence[Any]) -> Array | int:
        """The time of the row above. The present would push all of an old file out of a window."""
        now_us = self._options.now_us
        column, _ = read_times(times)
        times_us = numbers_of(column)
        is_given = ~nulls_of(column) & (times_us <= now_us)
        given_us = times_us[is_given]
        if not len(given_us):
            return now_us if self._last_time_us is None else self._last_time_us
        above_us = given_us[0] if self._last_time_us is None else self._last_time_us
        self._last_time_us = int(given_us[-1])
        return np.append(above_us, given_us)[np.cumsum(is_given)]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self._name}: {error}") from None
        except (OSError, EOFError, UnicodeError, zlib.error, pa.ArrowException) as error:
            reason = getattr(error, "strerror", None) or "it is damaged or cut short"
            raise UsageError(f"can't read {self._name}: {reason}") from None


def _reader_for(head: bytes) -> Callable[[Source, FileOptions], Contents]:
    if head.startswith(b"PAR1") and b"\0" in head:
        from worker.formats.files.parquet import read_parquet  # Slow to import.

        return read_parquet
    if head.startswith(b"\x93NUMPY"):
        return read_array
    for signatures, advice in _OTHER_FORMATS.items():
        if head.startswith(signatures):
            raise UsageError(advice)
    if is_json(head):
        return read_json
    if b"\0" in head[:1024]:
        raise UsageError("it holds NUL bytes, and is not Parquet or .npy: save it as UTF-8 text")
    return read_delimited
