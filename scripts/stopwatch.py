"""CPU time, which other work on the machine disturbs less than the clock's."""

import time
from collections.abc import Callable
from typing import Any


def cpu_seconds(work: Callable[..., object], *arguments: Any) -> float:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started
