"""Declaring a setting once: as a dataclass field, a flag, a variable and a key of the file."""

import dataclasses
from typing import Any

import click

from worker.errors import UsageError

# The headings of --help, in order.
SECTIONS = ("Kafka", "Input", "Points", "Fields", "Files", "Models", "Worker", "Map")


class Option(click.Option):
    """The click option of a setting. It parses text in the same way, wherever that came from."""

    def __init__(self, key: str, section: str, type: Any, default: str | None, help: str) -> None:
        # A boolean flag with no value means true.
        switch: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if type is bool else {}
        super().__init__(
            [f"--{flag_name(key)}"],
            type=type,
            envvar=f"SHOAL_{key.upper()}",
            default=default,
            show_default=True,
            help=help,
            **switch,
        )
        self.key = key
        self.section = section

    def type_cast_value(self, ctx: Any, value: Any) -> Any:
        if ctx and isinstance(value, str):
            ctx.meta.setdefault("texts", {})[self.key] = value.strip()  # `suggest` repeats them.
        try:
            return super().type_cast_value(ctx, value.strip() if isinstance(value, str) else value)
        except click.BadParameter as error:
            raise UsageError(f"{flag_name(self.key)}: {error.message}") from None


def setting(section: str, type: Any, default: str | None, help: str) -> Any:
    """A dataclass field. `type` is one of click's, and `default` is written as a user would."""
    value = None if default is None else click.types.convert_type(type)(default)
    return dataclasses.field(default=value, metadata={"option": (section, type, default, help)})


def options_of(*classes: type) -> dict[str, Option]:
    """The settings that dataclasses declare, by key."""
    return {
        field.name: Option(field.name, *field.metadata["option"])
        for each in classes
        for field in dataclasses.fields(each)
        if field.metadata
    }


def flag_name(key: str) -> str:
    return key.replace("_", "-")
