"""Calls that block, kept off the worker's loop."""

import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from typing import TypeAlias, TypeVar

from confluent_kafka import KafkaException

from worker.kafka.errors import log_or_raise

Result = TypeVar("Result")
# Work that the loop advances a little in each turn. It yields wherever it would have to wait.
Steps: TypeAlias = Generator[None, None, Result]


def on_own_thread(call: Callable[[], Result]) -> Future[Result]:
    """A daemon thread rather than an executor's, which would hold up the exit while it waits."""
    answer: Future[Result] = Future()

    def run() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return answer


def in_background(call: Callable[[], Result], doing: str) -> Steps[Result]:
    """Call Kafka on another thread, and retry until it succeeds."""
    while True:
        answer = on_own_thread(call)
        while not answer.done():
            yield
        try:
            return answer.result()
        except KafkaException as error:
            log_or_raise(error, doing)
        retry_at = time.monotonic() + 0.5
        while time.monotonic() < retry_at:
            yield


def advance(steps: Steps[None]) -> bool:
    """Do the work until it must wait. False once it is done."""
    return next(steps, True) is None


class PeriodicThread:
    """Repeats a call. An error that retrying cannot cure ends it, and `check` raises that."""

    def __init__(self, call: Callable[[], None], doing: str, every_s: float) -> None:
        self._stop = threading.Event()
        self._ended = on_own_thread(lambda: self._repeat(call, doing, every_s))

    def check(self) -> None:
        if self._ended.done():
            self._ended.result()

    def close(self) -> None:
        self._stop.set()
        wait([self._ended], timeout=2)

    def _repeat(self, call: Callable[[], None], doing: str, every_s: float) -> None:
        while not self._stop.wait(every_s):
            try:
                call()
            except KafkaException as error:
                log_or_raise(error, doing)
