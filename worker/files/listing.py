"""Lists the fields of a file's first records, for the message that stops a command.

The list has paths and types, and never values. Where no setting can reach the points, as when all
records are in one list, it ends with a jq filter that makes JSON Lines of the file.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from statistics import mode
from typing import Any

import orjson

from worker.decode.documents import FIELD_NAME
from worker.files.cells import looks_numeric, pair_of

FirstValues = Callable[[str], Sequence[Any]]  # A column's values by its name, without the blanks.
_Fields = dict[tuple[str, ...], list[Any]]  # The first values, by the steps of each path.

_JSON_TEXT = "text that holds a JSON object"
_PAIR_TEXT = "text with two numbers"
_BY_KEY = "to_entries[] | {id: .key} + (.value | objects // {point: .})"
_MAX_FIELDS = 40
_MAX_DEPTH = 8
_SAMPLE_VALUES = 20
_NESTED_NAME = re.compile(rf"{FIELD_NAME.pattern}\d?")


def field_listing(names: Sequence[str], values: FirstValues, is_json: bool) -> str:
    """The lines that follow the cause in the message."""
    columns = (_fields((name,), values(name)[:_SAMPLE_VALUES], is_json) for name in names)
    fields = dict(islice(chain.from_iterable(columns), _MAX_FIELDS))
    types = {repr(".".join(steps)[:200]): _common_type(found) for steps, found in fields.items()}
    width = max(map(len, types))
    lines = ["Its fields are:", *(f"  {path:{width}}  {kind}" for path, kind in types.items())]
    if unlisted := len({*names} - {steps[0] for steps in fields}):
        lines.append(f"  and {unlisted:,} more")
    for path in (path for path, kind in types.items() if kind == _PAIR_TEXT):
        lines.append(f"To name a number in {path}, add .0 or .1 to the path")
    if is_json:
        if len(names) > 1 and all(_is_one_record(values(name)) for name in names):
            lines.append(jq_advice("If each field is a record, and its name the id", _BY_KEY))
        lines += _conversions(fields, names)
    return "\n".join(lines)


def _is_one_record(values: Sequence[Any]) -> bool:
    """Whether a field's only value is an object with fields, or a list of numbers."""
    match values:
        case [dict(fields)]:
            return _has_fields(fields)
        case [list(numbers)]:
            return all(map(looks_numeric, numbers))
    return False


def jq_advice(purpose: str, jq_filter: str) -> str:
    """A line of a message that says which jq command makes JSON Lines of the file."""
    return f"{purpose}, use: jq -c {shlex.quote(jq_filter)} FILE > records.jsonl"


def kafka_value_field(names: Sequence[str]) -> str | None:
    """The field of each record's value, if these are the fields of a dump of Kafka records."""
    if {"partition", "offset"} <= set(names):
        return next((name for name in ("payload", "value") if name in names), None)
    return None


def object_in(value: Any) -> dict[str, Any] | None:
    """The object that a value is, or that it holds as JSON text."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            value = orjson.loads(value)
    return value if isinstance(value, dict) else None


def _common_type(values: Sequence[Any]) -> str:
    """The most common type among the values, in words."""
    return mode(map(_type, values)) if values else "empty"


def _type(value: Any) -> str:
    """A value's type, in words."""
    if isinstance(value, list):
        if not value:
            return "empty list"
        return f"list of {len(value):,} ({'list' if type(value[0]) is list else _type(value[0])})"
    if not isinstance(value, str):
        words = {dict: "object", bool: "boolean", type(None): "null"}
        return "number" if looks_numeric(value) else words.get(type(value), type(value).__name__)
    if pair_of(value) and (value.count(".") == 2 or not looks_numeric(value)):
        return _PAIR_TEXT
    return "number" if looks_numeric(value) else _JSON_TEXT if object_in(value) else "text"


def _fields(
    steps: tuple[str, ...], values: Sequence[Any], is_json: bool
) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """The field at a path or, if a dotted path can go further into it, the fields inside."""
    inside: dict[str, list[Any]] = defaultdict(list)
    for value in values if is_json and len(steps) < _MAX_DEPTH else ():
        if isinstance(value, dict) and _has_fields(value):
            for name, each in value.items():
                inside[name] += [] if each is None else [each]
        elif isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict | list):
            inside["0"].append(value[0])
    # An object's keys can be data, such as users' names. Those seldom recur.
    least = max(min(2, len(values)), len(values) / 5)
    common = [name for name, found in inside.items() if len(found) >= least]
    if not common:
        yield steps, list(values)
    for name in common:
        yield from _fields((*steps, name), inside[name], is_json)


def _has_fields(value: dict[str, Any]) -> bool:
    """Whether an object's keys look like names of fields, and so may be shown."""
    return len(value) <= _MAX_FIELDS and all(map(_NESTED_NAME.fullmatch, value))


def _conversions(fields: _Fields, names: Sequence[str]) -> Iterator[str]:
    """Advice for each way in which the fields may hide the records."""
    if value_field := kafka_value_field(names):
        yield jq_advice(
            "To read the values, with their keys as ids and tombstones as deletes",
            f'{{id: .key}} as $key | .{value_field} | if . == null then $key + {{op: "delete"}} '
            "else (fromjson? // .) | if .op then . else $key + . end end",
        )
        return
    columns: dict[tuple[tuple[str, ...], int], list[str]] = defaultdict(list)
    for steps, values in fields.items():
        path = _jq_path(steps)
        shown = repr(".".join(steps))
        first = values[0] if values else None
        if _common_type(values) == _JSON_TEXT:
            yield jq_advice(f"If {shown} holds the record", f"{path} | fromjson")
        elif _common_type(values) == _PAIR_TEXT:
            yield jq_advice(
                f"To make {shown} a list first, so that paths reach its numbers",
                f'{path} |= ((strings | [scan("-?[0-9.]+") | tonumber]) // null)',
            )
        elif isinstance(first, list | dict) and len(first) > 1:
            items = first.values() if isinstance(first, dict) else first
            if all(isinstance(item, dict) for item in items):
                each = f"{path}[]" if isinstance(first, list) else f"{path} | {_BY_KEY}"
                yield jq_advice(f"If {shown} holds the records", each)
            elif len(values) == 1:
                columns[steps[:-1], len(first)].append(steps[-1])
    for (parent, _), siblings in columns.items():
        if len(siblings) > 1:
            chosen = ", ".join(map(_quoted, siblings))
            table = f"{_jq_path(parent)} | {{{chosen}}}".removeprefix(". | ")
            yield jq_advice(
                "If the fields are columns, with a value for each record",
                f"{table} | (first(.[]) | keys_unsorted[]) as $row | map_values(.[$row])",
            )


def _quoted(name: str) -> str:
    return orjson.dumps(name).decode()


def _jq_path(steps: Sequence[str]) -> str:
    path = ""
    for step in steps:
        name = step if re.fullmatch(r"[A-Za-z_]+", step) else _quoted(step)
        path += "[0]" if path and step == "0" else f".{name}"
    return path or "."
