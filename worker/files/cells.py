"""Reads numbers, times and ids as people and spreadsheets write them in the cells of a table.

One cell is often ambiguous, as `1,234` and `05/01/2026` are. So each reader here settles on one
reading for a whole file, and stops with a message if the file does not show which is meant.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from algorithms.core.metric import Metric
from worker.decode import reasons
from worker.decode.columns import Conversion, RowErrors, indices_of, mask_of, nulls_of, numbers_of
from worker.decode.points import RawPoints
from worker.decode.reasons import DecodeError
from worker.decode.scalars import NUMBER, read_times
from worker.errors import UsageError

BAD_DECIMAL = "a coordinate does not have the file's decimal mark: check decimal"
BAD_DATE = "the time is not written like the others in the file: check date-format"

# Numbers.
_TYPOGRAPHY = str.maketrans({"−": "-", "’": "'", "\xa0": " ", "\u202f": " ", "°": None})
_TO_ONES = str.maketrans("23456789", "1" * 8)
_LOOSE = re.compile(r"[-+]?[.,]?[0-9][0-9.,' ]*([eE][-+]?[0-9]+)?( ?[NSEW])?")
_SIDED = re.compile(r"([0-9][0-9.,]*) ?([NSEW])")
_NUMBER = r"([-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)"
_PAIR = re.compile(rf"[(\[{{]?\s*{_NUMBER}\s*[,;|\s]\s*{_NUMBER}\s*[)\]}}]?")
_OTHER_MARK = {".": ",", ",": "."}
# A number by its decimal mark. In the grouped form, the other mark too may separate thousands.
_MARKED = r"[-+]?(?:[0-9]*|[1-9][0-9]{0,2}(?:[' %s][0-9]{3})+)(?:[%s][0-9]*)?(?:[eE][-+]?[0-9]+)?"
_PLAIN = {mark: re.compile(_MARKED % ("", mark)) for mark in _OTHER_MARK}
_GROUPED = {mark: re.compile(_MARKED % (other, mark)) for mark, other in _OTHER_MARK.items()}

# Times.
_ANY_ORDER = ("%Y/%m/%d", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y", "%d/%b/%y", "%Y/%b/%d")
_ORDERS = {
    "day-first": ("%d/%m/%Y", "%d/%m/%y"),
    "month-first": ("%m/%d/%Y", "%m/%d/%y"),
    "year-first": ("%y/%m/%d",),
}
# These apply only if date-format names the order.
_NAMED_YEAR_FIRST = ("%y/%m/%d", "%y/%b/%d", "%y/%B/%d")
_COMPACT_ORDERS = {
    "day-first": {6: "%d%m%y", 8: "%d%m%Y"},
    "month-first": {6: "%m%d%y", 8: "%m%d%Y"},
    "year-first": {6: "%y%m%d"},
}
_DATETIME = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<day>[a-z0-9]{1,9}[-./ ]{1,2}[a-z0-9]{1,9}[-./, ]{1,2}[0-9]{1,4})"
    r"(?:(?:t|,? (?:at )?)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)? ?(?P<half>am|pm)?"
    r" ?(?:z|utc|gmt)? ?(?:(?P<sign>[-+])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-9]{2})?)?)?"
)
_COMPACT_FORMATS = {8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?")
_EXCEL_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_EXCEL_DAYS = (25_000, 60_000)  # From 1968 to 2064.
_BAD = DecodeError(BAD_DATE)

# Ids, subjects and groups.
TOTALS_LABEL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?[Ee]\+[0-9]{2}")
_WHOLE_FLOAT = re.compile(r"-?[0-9]{1,15}[.,]0")
_WHOLE = re.compile(rf"-?[0-9]+|{_WHOLE_FLOAT.pattern}")
_FORMULA = re.compile(r"(?!-[0-9]+(\.[0-9]+)?\Z)'*[=+\-@＝＋－＠]")
# What reading would change or refuse. Each allows apostrophes, so that marking can be undone.
_MISREAD = re.compile(
    rf"'*(\s|({TOTALS_LABEL.pattern}|{_ROUNDED.pattern}|{_WHOLE_FLOAT.pattern})\Z)", re.IGNORECASE
)


def looks_numeric(value: Any) -> bool:
    """Whether a value is a number, or text that is one in some locale."""
    if isinstance(value, str):
        return bool(_LOOSE.fullmatch(value.translate(_TYPOGRAPHY)))
    return type(value) in (int, float, Decimal)


def pair_of(value: Any) -> Sequence[Any] | None:
    """The two numbers in a list, or in text such as `(41.8, -87.6)`, as they are written."""
    if isinstance(value, list):
        return value if len(value) == 2 and all(map(looks_numeric, value)) else None
    match = _PAIR.fullmatch(value) if isinstance(value, str) else None
    # Without brackets or a decimal point, as in 41,8, it may be one number.
    return match.groups() if match and (value[0] in "([{" or "." in match[2]) else None


def pair_part(cells: Sequence[Any], place: int) -> list[str | None]:
    """The first or second number of each cell, as text. A cell that is no pair gives no number."""
    return [None if cell is None else str((pair_of(cell) or ("?", "?"))[place]) for cell in cells]


class NumberReader:
    """Reads the coordinates of a file, all of which have one decimal mark.

    With `is_grouped`, the other mark may separate thousands.
    """

    def __init__(self, mark: str = ".", is_grouped: bool = False) -> None:
        self._mark = mark
        self._pattern = (_GROUPED if is_grouped else _PLAIN)[mark]
        self._to_plain = str.maketrans(mark, ".", "' " + _OTHER_MARK[mark])
        self._convert = Conversion(pa.float64(), self._all_numbers, self._number)

    @classmethod
    def fitting(
        cls, cells: Iterable[str], mark: str | None, is_geo: bool, point_may_group: bool
    ) -> "NumberReader":
        """The reader for the mark that is given, or else for the one that the cells show.

        With `point_may_group`, 1.234 is ambiguous: the file may come from a decimal-comma locale.
        """
        if mark:
            return cls(mark, is_grouped=not is_geo)
        votes: Counter[str] = Counter()
        ambiguous: set[str] = set()
        is_grouped = False
        patterns = _PLAIN if is_geo else _GROUPED  # No longitude or latitude has thousands.
        # Cells that differ only in digits other than 0 fit the same patterns.
        shapes = Counter("\n".join(cells).translate(_TYPOGRAPHY | _TO_ONES).split("\n"))
        for shape, count in shapes.items():
            text = shape.rstrip("NSEW ")
            fits = [mark for mark, pattern in patterns.items() if pattern.fullmatch(text)]
            if len(fits) == 1:
                votes[fits[0]] += count
                is_grouped |= _OTHER_MARK[fits[0]] in text
            elif fits:
                ambiguous.update(_OTHER_MARK.keys() & set(text))
        if votes:
            return cls(max(votes, key=votes.__getitem__), is_grouped)
        if "," in ambiguous or (ambiguous and point_may_group):
            example = (
                "comma in numbers like 1,234" if "," in ambiguous else "point in numbers like 1.234"
            )
            raise UsageError(f"the {example} may mark decimals or thousands: set decimal to . or ,")
        return cls()

    def points(self, columns: Sequence[Any], metric: Metric) -> RawPoints:
        """Points from a column for each coordinate, as a list or as Arrow's doubles."""
        matrix = np.empty((len(columns), len(columns[0])))
        errors: RowErrors = {}
        is_blank = np.ones(len(columns[0]), np.bool_)
        for axis, column in enumerate(columns):
            numbers, bad = (column, {}) if isinstance(column, pa.Array) else self._convert(column)
            matrix[axis] = numbers_of(numbers)
            is_blank &= nulls_of(numbers) & ~mask_of(bad, len(is_blank))
            if numbers.null_count:
                missing = dict.fromkeys(indices_of(nulls_of(numbers)), reasons.NO_COORDINATE)
                errors = missing | bad | errors
        errors = {index: reason for index, reason in errors.items() if not is_blank[index]}
        return RawPoints.of_matrix(matrix.T, metric, errors, null=indices_of(is_blank))

    def _all_numbers(self, values: Sequence[Any], kinds: set[type]) -> pa.Array | None:
        """Convert plain numbers at once. It raises ValueError if any cell needs `_number`."""
        if kinds != {str}:
            return None
        if self._mark == ",":
            swap = str.maketrans(_OTHER_MARK)
            values = [value and value.translate(swap) for value in values]
        return pa.array(values, pa.string()).cast(pa.float64())

    def _number(self, value: Any) -> float:
        if type(value) in (int, float, Decimal):
            return float(value)
        text = value.translate(_TYPOGRAPHY).strip() if isinstance(value, str) else ""
        if sided := _SIDED.fullmatch(text):
            text = ("-" if sided[2] in "SW" else "") + sided[1]
        if text.lower().lstrip("+-") in ("nan", "inf", "infinity"):
            return np.nan
        if not _LOOSE.fullmatch(text):
            raise DecodeError(reasons.BAD_COORDINATE)
        if not self._pattern.fullmatch(text):
            is_other = _GROUPED[_OTHER_MARK[self._mark]].fullmatch(text)
            raise DecodeError(BAD_DECIMAL if is_other else reasons.BAD_COORDINATE)
        return float(text.translate(self._to_plain))


class DateReader:
    """Rewrites a file's times, batch by batch, in forms that the decoder reads.

    A file has one order of day and month. Unless date-format names it, each batch rules out the
    orders that its dates do not fit.
    """

    def __init__(self, date_format: str | None) -> None:
        self._named_order = date_format if date_format in _ORDERS else None
        self._format = None if self._named_order else date_format
        self._orders = [self._named_order] if self._named_order else list(_ORDERS)
        self._is_first = True
        if self._format not in (None, "epoch", "excel") and "%" not in self._format:
            raise UsageError(
                f"date-format must be {', '.join(_ORDERS)}, epoch, excel, or like %d/%m/%Y %H:%M"
            )

    def read(self, values: Sequence[Any], rows: Sequence[int]) -> Sequence[Any]:
        """The next batch's times. One that can't be read becomes a DecodeError."""
        given = [value for value in values if value is not None] if self._is_first else None
        if given and self._format is None:
            self._format = _format_of_numbers(given, self._named_order)
        times = self._by_format(values) if self._format else self._inferred(values, rows)
        if given:
            self._is_first = False
            if len(read_times(times)[1]) == len(given) > 1:
                raise UsageError(
                    "no time in the first rows can be read: set date-format, as to epoch or "
                    "%d/%m/%Y %H:%M, or another time-field, or time-field none"
                )
        return times

    def _by_format(self, values: Sequence[Any]) -> Sequence[Any]:
        times = {text: self._formatted(text) for text in {*map(str, values)}}
        return [None if value is None else times[str(value)] for value in values]

    def _formatted(self, text: str) -> Any:
        with suppress(ValueError, OverflowError, re.error):
            if self._format == "epoch":
                return text.replace(",", ".")
            if self._named_order:  # A spreadsheet drops the first zero of 05012026.
                text = text.zfill(len(text) + len(text) % 2)
            if self._format != "excel":
                return datetime.strptime(text, self._format or "")
            days = float(text.replace(",", "."))
            return _EXCEL_EPOCH + timedelta(milliseconds=round(days * 86_400_000))
        return _BAD

    def _inferred(self, values: Sequence[Any], rows: Sequence[int]) -> Sequence[Any]:
        """The times, with those that the decoder can't read parsed in the file's order."""
        others = [index for index in read_times(values)[1] if isinstance(values[index], str)]
        matches = {
            index: _DATETIME.fullmatch(" ".join(values[index].lower().split())) for index in others
        }
        day_of = functools.partial(_day, is_named=bool(self._named_order))
        days = {match["day"] for match in matches.values() if match}
        valid = [day for day in days if any(day_of(day, order) for order in self._orders)]
        fitting = [order for order in self._orders if all(day_of(day, order) for day in valid)]
        self._orders = fitting or self._orders
        unclear = {day for day in days if len({day_of(day, order) for order in self._orders}) > 1}
        times = list(values)
        for index, match in matches.items():
            if match and match["day"] in unclear:
                raise UsageError(
                    f"the date in row {rows[index]} has no clear order of day and month: "
                    f"set date-format to {' or '.join(self._orders)}"
                )
            times[index] = _time(match, day_of(match["day"], self._orders[0])) if match else _BAD
        return times


def _format_of_numbers(values: Sequence[Any], order: str | None) -> str | None:
    """The format of numbers that are dates, which as epochs would all fall in 1970."""
    texts = [str(value).replace(",", ".") for value in values[:1000]]
    numbers = [text for text in texts if NUMBER.fullmatch(text)]
    if 2 * len(numbers) <= len(texts):
        return None
    if all(map(_COMPACT.fullmatch, numbers)):
        return _COMPACT_FORMATS[len(numbers[0])]
    digits = max(map(len, numbers))
    if order and (found := _COMPACT_ORDERS[order].get(digits + digits % 2)):
        return found
    if all(_EXCEL_DAYS[0] < float(number) < _EXCEL_DAYS[1] for number in numbers):
        raise UsageError(
            "the times may be a spreadsheet's days or seconds: set date-format to excel or epoch"
        )
    return None


@functools.lru_cache(maxsize=1 << 14)
def _day(text: str, order: str, is_named: bool) -> datetime | None:
    """The date that a text means in one order, if any. `is_named` says that date-format set it."""
    formats = _ANY_ORDER + _ORDERS[order]
    if order == "year-first" and is_named:
        formats = _NAMED_YEAR_FIRST + _ANY_ORDER
    elif order == "year-first" and "-" not in text:
        formats = _ANY_ORDER  # By custom, a year of two digits comes first only with dashes.
    slashed = re.sub(r"[-./, ]+", "/", text)
    for day_format in formats:
        with suppress(ValueError):
            return datetime.strptime(slashed, day_format)
    return None


def _time(match: re.Match[str], day: datetime | None) -> Any:
    """The moment that a match of `_DATETIME` means on a day, or else the reason to reject it."""
    hour, minute, second, hours, minutes = (
        int(digits or 0) for digits in match.group("hour", "minute", "second", "hours", "minutes")
    )
    if day is None or (match["half"] and hour > 12):
        return _BAD
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    microsecond = int((match["fraction"] or "")[:6].ljust(6, "0"))
    offset = timedelta(hours=hours, minutes=minutes) * (-1 if match["sign"] == "-" else 1)
    try:
        return datetime(
            day.year, day.month, day.day, hour, minute, second, microsecond, timezone(offset)
        )
    except ValueError:
        return _BAD


class KeyColumn:
    """Reads a column of ids, subjects or groups from a table of text, batch by batch.

    In a column of whole numbers, 42.0 is 42: pandas writes it so if the column has gaps. An
    apostrophe from `spreadsheet_text` marks a cell that is to be read as it is.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._is_whole = True
        self._has_floats = False

    def read(self, cells: list[str | None]) -> list[str | None]:
        keys = list(filter(None, cells))
        if any("+" in key and _ROUNDED.fullmatch(key) for key in keys):
            raise UsageError(
                f"the numbers in {self._name!r} are rounded, as in 1.23E+17: save them as text"
            )
        self._is_whole = self._is_whole and all(map(_WHOLE.fullmatch, keys))
        if self._is_whole and "".join(keys).isdecimal():
            return cells
        if self._is_whole:
            whole = [cell[:-2] if cell and _WHOLE_FLOAT.fullmatch(cell) else cell for cell in cells]
            self._has_floats |= whole != cells
            return whole
        if self._has_floats:
            raise UsageError(
                f"{self._name!r} starts with numbers like 42.0, which were read as 42, but later "
                "holds other text: save them as 42, or as '42.0 to keep the .0"
            )
        return [_unmarked(cell) if cell and cell[0] == "'" else cell for cell in cells]


def spreadsheet_text(cell: Any) -> Any:
    """A cell, marked by an apostrophe if a spreadsheet would run it or reading would change it."""
    if not isinstance(cell, str):
        return cell
    if cell.rstrip("'")[-1:].isspace():
        return f"'{cell}'"
    return f"'{cell}" if _FORMULA.match(cell) or _MISREAD.match(cell) else cell


def _unmarked(cell: str) -> str:
    """The inverse of `spreadsheet_text`."""
    return next((text for text in (cell[1:], cell[1:-1]) if spreadsheet_text(text) == cell), cell)
