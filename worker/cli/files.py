"""Reads a file for a command, with a progress bar, and reports on stderr what was not used."""

import math
from collections import Counter
from collections.abc import Iterator

from worker.cli.terminal import progress_bar
from worker.config.option import flag_name
from worker.config.settings import Settings
from worker.errors import UsageError
from worker.events import NULL_POINT, OUT_OF_BOUNDS, Events
from worker.files import EventFile
from worker.logs import say

_WITHOUT_POINT = {NULL_POINT: "have a null point", OUT_OF_BOUNDS: "are outside bounds"}


def open_events(path: str, settings: Settings) -> EventFile:
    """Open a file to cluster. It must have times if a setting needs them."""
    file = EventFile(path, settings)
    if not file.has_times and (needing := timed_settings(settings)):
        file.__exit__()
        raise UsageError(
            f"{file.name}: no time column was found for {needing}: set time-field, or set "
            f"{needing} to none"
        )
    return file


def timed_settings(settings: Settings) -> str:
    """Names the settings in use that depend on event time."""
    seconds = {"window": settings.window, "half_life": settings.model_settings.get("half_life")}
    return " and ".join(flag_name(key) for key in seconds if seconds[key] not in (None, math.inf))


class FilePass:
    """Iterates once over a file's events, and names and counts the rows that are rejected."""

    def __init__(self, file: EventFile, doing: str) -> None:
        self.events = 0
        self.rejects = 0
        self._file = file
        self._doing = doing
        say(str(file.schema))

    def __iter__(self) -> Iterator[Events]:
        ops: Counter[int] = Counter()
        with progress_bar(self._doing) as show_progress:
            for events, rejects in self._file:
                for reject in rejects:
                    say(f"row {reject.row}: {reject.cause}")
                self.events += len(events)
                self.rejects += len(rejects)
                ops.update({op: int((events.ops == op).sum()) for op in _WITHOUT_POINT})
                yield events
                show_progress(self._file.progress())
        for op, count in (+ops).items():
            say(f"{count:,} row(s) {_WITHOUT_POINT[op]}, and remove any earlier point of their id")
        for field in ("op", "deleted"):
            path = getattr(self._file.schema.paths, field)
            if path and field not in self._file.filled_fields:
                say(f"no row has a value in {path!r}: check {field}-field")

    def reject(self, row: int, cause: str) -> None:
        """Count a valid row that its shard refused as rejected."""
        say(f"row {row}: {cause}")
        self.events = self.events - 1
        self.rejects = self.rejects + 1

    def exit_status(self) -> int:
        if self.rejects:
            say(f"{self.rejects:,} row(s) were rejected; the other {self.events:,} were used")
        return 1 if self.rejects else 0
