"""Reading a file for a command: what it says on stderr, and its progress bar."""

import sys
import time
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from worker.events import Events
from worker.formats.files import EventFile, FileOptions
from worker.logs import say
from worker.settings import Settings


def open_events(path: str, settings: Settings, file_flags: dict[str, Any]) -> EventFile:
    options = FileOptions(
        metric=settings.metric,
        dimensions=settings.dimensions,
        mapping=settings.mapping(),
        now_us=time.time_ns() // 1000,
        **file_flags,
    )
    return EventFile(path, options)


class Reading:
    """One pass over a file, which names each rejected row unless it is `quiet`."""

    def __init__(self, file: EventFile, doing: str, quiet: bool = False) -> None:
        self.events = self.rejects = 0
        self._file, self._doing, self._quiet = file, doing, quiet

    def __iter__(self) -> Iterator[Events]:
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        with Progress(
            TextColumn("{task.description}"),
            *columns,
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        ) as progress:
            task = progress.add_task(self._doing, total=None)
            for events, rejects in self._file:
                for reject in () if self._quiet else rejects:
                    say(f"row {reject.row}: {reject.cause}")
                self.events += len(events)
                self.rejects += len(rejects)
                yield events
                share = self._file.progress()
                description = f"{self._doing} {self.events:,} events"
                total = None if share is None else 1
                progress.update(task, description=description, total=total, completed=share or 0)

    def reject_after_all(self, row: int, cause: str) -> None:
        """Name a valid row that its shard refused."""
        say(f"row {row}: {cause}")
        self.events, self.rejects = self.events - 1, self.rejects + 1

    def exit_status(self) -> int:
        if self.rejects:
            say(f"{self.rejects:,} row(s) were rejected; the other {self.events:,} were used")
        return 1 if self.rejects else 0
