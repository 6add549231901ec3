"""The settings that say how a saved file is read."""

from dataclasses import dataclass

import click

from worker.config import values
from worker.config.option import setting


def encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding such as utf-8, utf-16 or cp1252") from None
    return name


@dataclass(frozen=True)
class FileSettings:
    columns: tuple[str, ...] | None = setting(
        "Files", values.CommaSeparated(str), None, "The columns of a point, as in x,y or 1,5-11."
    )
    date_format: str | None = setting(
        "Files", str, None, "day-first, month-first, year-first, epoch, excel or as %d.%m.%y."
    )
    decimal: str | None = setting("Files", click.Choice([".", ","]), None, "The decimal mark.")
    encoding: str = setting("Files", encoding, "utf-8", "The encoding of a text file.")
    sheet: str | None = setting("Files", str, None, "The name of a workbook's sheet.")
    blank_points: str = setting(
        "Files",
        click.Choice(["reject", "remove"]),
        "reject",
        "Whether a blank point in a CSV file or a sheet is an error, or removes its id's point.",
    )
