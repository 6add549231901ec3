"""Excel and OpenDocument workbooks. A sheet is read as the CSV file that it would be saved as."""

from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from worker.config.settings import Settings
from worker.errors import UsageError
from worker.files.delimited import read_delimited
from worker.files.schema import SchemaAndBatches, listed
from worker.files.source import FileSource

_MAX_EXACT = 1e15  # A spreadsheet keeps 15 digits of a number.


def read_workbook(source: FileSource, settings: Settings) -> SchemaAndBatches:
    try:
        with Path(source.seekable_path()).open("rb") as file:
            rows = _sheet_rows(CalamineWorkbook.from_filelike(file), settings.file.sheet)
    except CalamineError:
        raise UsageError(
            "it is not a workbook, or is damaged or has a password: if it is a zip, unzip it"
        ) from None
    source.row_count = len(rows)
    mark = settings.file.decimal or "."
    lines = (",".join(_csv_cell(cell, mark) for cell in row) + "\n" for row in rows)
    return read_delimited(lines, settings, separators=",")


def _sheet_rows(workbook: CalamineWorkbook, wanted: str | None) -> list[list[Any]]:
    """The rows of the sheet that is named, or else of the only visible one that has any."""
    if wanted and wanted not in workbook.sheet_names:
        raise UsageError(f"sheet is {wanted!r}, but the sheets are {listed(workbook.sheet_names)}")
    visible = (s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible)
    names = [wanted] if wanted else visible
    sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
    filled = [sheet for sheet in sheets if sheet.height]
    if len(filled) > 1:
        raise UsageError(f"it has the sheets {listed(sheet.name for sheet in filled)}: set sheet")
    return filled[0].to_python(skip_empty_area=False) if filled else []


def _csv_cell(cell: Any, mark: str) -> str:
    if isinstance(cell, float):
        text = f"{cell:.14E}" if abs(cell) >= _MAX_EXACT else repr(cell).removesuffix(".0")
        cell = text.replace(".", mark)
    # Without line breaks, a line's number is that of its row.
    return '"' + " ".join(str(cell).splitlines()).replace('"', '""') + '"'
