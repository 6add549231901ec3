"""Calls that block, kept off the worker's loop."""

import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import TypeAlias, TypeVar

from confluent_kafka import KafkaException

from worker.kafka.faults import endure

Result = TypeVar("Result")
# Work that the loop advances a little in each turn. It yields wherever it would have to wait.
Task: TypeAlias = Generator[None, None, Result]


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


def in_background(question: Callable[[], Result], doing: str) -> Task[Result]:
    """Ask Kafka on another thread, again and again until it answers."""
    while True:
        answer = on_own_thread(question)
        while not answer.done():
            yield
        try:
            return answer.result()
        except KafkaException as error:
            endure(error, doing)
        retry_at = time.monotonic() + 0.5
        while time.monotonic() < retry_at:
            yield


def is_finished(task: Task[None]) -> bool:
    """Advance a task until it must wait."""
    return next(task, True) is True
