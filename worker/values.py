"""Reading one setting's text. A ValueError completes the sentence "NAME must be ..."."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_METRES = {"": 1, "m": 1, "km": 1000}
_QUANTITY = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) ?([a-z]*)", re.ASCII)
_KAFKA_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
_LONGEST_DURATION_S = 1000 * 365 * 86400


class Length(NamedTuple):
    value: float
    has_unit: bool


def duration(text: str) -> float:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in _SECONDS or text.endswith("M"):  # Some write months so.
        raise ValueError("a duration such as 90s, 2h or 7d")
    seconds = float(match[1]) * _SECONDS[match[2]]
    if seconds > _LONGEST_DURATION_S:
        raise ValueError("at most 1000 years")
    return seconds


def duration_or_none(text: str) -> float:
    """`none` is a time without end."""
    if text.lower() == "none":
        return math.inf
    if (seconds := duration(text)) == 0:
        raise ValueError("longer than 0, or none")
    return seconds


def spell_duration(seconds: float) -> str:
    """Text that `duration_or_none` reads back."""
    if seconds == math.inf:
        return "none"
    unit = next((unit for unit in "dhm" if seconds and seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:.12g}{unit}"


def length(text: str) -> Length:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in _METRES or float(match[1]) == 0:
        raise ValueError("a positive number, or a length such as 500m or 25km")
    return Length(float(match[1]) * _METRES[match[2]], has_unit=bool(match[2]))


def spell_length(metres: float) -> str:
    return f"{metres / 1000:.12g}km" if metres >= 1000 else f"{metres:.12g}m"


def whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,20}", text) or not least <= int(text) <= most:
            raise ValueError(f"a whole number from {least} to {most}")
        return int(text)

    return parse


def number(least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        match = _QUANTITY.fullmatch(text.lower())
        if not match or match[2] or not least <= float(match[1]) <= most:
            raise ValueError(f"a number from {least:g} to {most:g}")
        return float(match[1])

    return parse


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return text

    return parse


def several(parse_one: Callable[[str], str]) -> Callable[[str], tuple[str, ...]]:
    return lambda text: tuple(dict.fromkeys(parse_one(part.strip()) for part in text.split(",")))


def boolean(text: str) -> bool:
    return one_of("true", "false")(text.lower()) == "true"


def kafka_name(text: str) -> str:
    if not _KAFKA_NAME.fullmatch(text):
        raise ValueError("made of letters, digits, dots, dashes and underscores")
    return text


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host or not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise ValueError("an address such as 127.0.0.1:8080")
    return host.strip("[]"), int(port)
