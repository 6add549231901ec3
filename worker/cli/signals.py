"""How long commands end on SIGINT and SIGTERM."""

import os
import signal
import threading

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def exit_on_signals() -> None:
    """For while there is nothing to close. An exception would get lost inside the compiler."""
    for number in _SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in _SIGNALS:
        # From a thread, because the handler may interrupt `stop.wait` while it holds the lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop
