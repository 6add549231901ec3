"""How a command deals with its terminal: progress bars, and the signals that stop it."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[float], None]]:
    """Show a bar on stderr, if that is a terminal. Gives a function that takes the share done."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as progress:
        task = progress.add_task(doing, total=1)
        yield lambda done: progress.update(task, completed=done)


def exit_on_signals() -> None:
    """Exit at once on a signal. An exception could be swallowed while Numba compiles."""
    for number in _SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))


def stop_on_signals() -> threading.Event:
    """An event that SIGINT and SIGTERM set, for a command that runs until it is stopped."""
    stop = threading.Event()
    for number in _SIGNALS:
        # From a thread, because the handler may interrupt `stop.wait` while it holds the lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop
