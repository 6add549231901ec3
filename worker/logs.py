"""Structured logs: a fixed message and named fields, never point data or secrets."""

import logging
import math
import sys
import time
from datetime import UTC, datetime
from typing import Any

import orjson

_REPEAT_AFTER_S = 60
_logger = logging.getLogger("shoal")
_warned_at: dict[str, float] = {}


def log_to_stderr(log_format: str, level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    _logger.handlers = [handler]
    _logger.setLevel(level)


def info(message: str, **fields: Any) -> None:
    _logger.info(message, extra={"fields": fields})


def warn(message: str, **fields: Any) -> None:
    """Log a warning, unless the same message was logged in the last minute."""
    if time.monotonic() - _warned_at.get(message, -math.inf) >= _REPEAT_AFTER_S:
        _warned_at[message] = time.monotonic()
        _logger.warning(message, extra={"fields": fields})


def error(message: str, **fields: Any) -> None:
    _logger.error(message, extra={"fields": fields})


def say(text: str) -> None:
    """Print a note for the user on stderr, so that it stays out of the command's output."""
    print(text, file=sys.stderr, flush=True)


def fail(message: str) -> None:
    """Print the error that ends the command, as JSON if the logs are JSON."""
    if any(getattr(handler.formatter, "as_json", False) for handler in _logger.handlers):
        error(message)
    else:
        say(f"shoal: {message}")


class _Formatter(logging.Formatter):
    """Writes a log record as one line of text or of JSON."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": when, "level": record.levelname.lower(), "message": record.getMessage()}
        fields = record.__dict__["fields"]
        if self.as_json:
            return orjson.dumps(head | fields).decode()
        pairs = (f"{key}={orjson.dumps(value).decode()}" for key, value in fields.items())
        return " ".join([*head.values(), *pairs])
