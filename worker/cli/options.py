"""The flags that commands share."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from worker import logs
from worker.configuration import load_settings
from worker.settings import CATALOGUE, flag_name

Command = Callable[..., Any]


def with_settings(*groups: str) -> Callable[[Command], Command]:
    """Pass a command its `settings`. It takes every flag, and its help lists those of `groups`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_loaded(config: Path | None, **arguments: Any) -> Any:
            flags = {key: arguments.pop(key) for key in CATALOGUE}
            settings = load_settings(flags, dict(os.environ), config)
            logs.log_to_stderr(settings.log_format)
            return command(settings=settings, **arguments)

        for key, entry in reversed(CATALOGUE.items()):
            default = f"  [default: {entry['default']}]" if entry["default"] else ""
            switch: dict[str, Any] = {"is_flag": False, "flag_value": "true"}
            click.option(
                f"--{flag_name(key)}",
                metavar="VALUE",
                help=entry["about"] + default,
                hidden=entry["group"] not in groups,
                **(switch if entry["default"] == "false" else {}),
            )(with_loaded)
        return click.option(
            "--config",
            envvar="SHOAL_CONFIG",
            type=click.Path(path_type=Path),
            help="A TOML file of settings.",
        )(with_loaded)

    return decorate


def with_file_flags(command: Command) -> Command:
    """Pass a command `file_flags`, the keyword arguments of FileOptions that say how to read."""

    @functools.wraps(command)
    def with_gathered(columns: str | None, **arguments: Any) -> Any:
        file_flags = {key: arguments.pop(key) for key in ("id_prefix", "date_format", "decimal")}
        file_flags["columns"] = tuple(map(str.strip, columns.split(","))) if columns else ()
        return command(file_flags=file_flags, **arguments)

    for option in (
        click.option("--decimal", type=click.Choice([".", ","]), help="The file's decimal mark."),
        click.option("--date-format", help="day-first, month-first, epoch, excel or as %d.%m.%y."),
        click.option(
            "--id-prefix", default="", help="Goes before the numbers of rows without ids."
        ),
        click.option("--columns", help="The columns of a point, as in x,y or 1,5-11."),
    ):
        option(with_gathered)
    return with_gathered
