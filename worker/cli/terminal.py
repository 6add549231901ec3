"""How a command deals with its terminal: progress bars, questions and signals."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from worker.errors import UsageError

# A progress bar on stderr, if that is a terminal.


@contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share of the work that is done."""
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


# Asking before a command changes the stored state.


def require_confirmation(question: str, nothing_was: str) -> None:
    try:
        is_confirmed = click.confirm(question, err=True)
    except click.Abort:
        is_confirmed = False
    if not is_confirmed:
        raise UsageError(f"nothing was {nothing_was}: answer y, or give --yes")


# Handlers of SIGINT and SIGTERM, for commands that run until they are stopped.


_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def exit_on_signals() -> None:
    """Exit at once, with no cleanup. An exception could be swallowed while Numba compiles."""
    for number in _SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in _SIGNALS:
        # From a thread, because the handler may interrupt `stop.wait` while it holds the lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop
