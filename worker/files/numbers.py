"""Numbers as people and spreadsheets write them. One decimal mark holds for a whole file."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from algorithms.core.metric import Metric
from worker.decode import reasons
from worker.decode.columns import Conversion, RowErrors, indices_of, mask_of, nulls_of, numbers_of
from worker.decode.points import RawPoints
from worker.decode.reasons import DecodeError
from worker.errors import UsageError

BAD_DECIMAL = "a coordinate does not have the file's decimal mark: check decimal"

_TYPOGRAPHY = str.maketrans({"−": "-", "’": "'", "\xa0": " ", "\u202f": " ", "°": None})
_TO_ONES = str.maketrans("23456789", "1" * 8)
_LOOSE = re.compile(r"[-+]?[.,]?[0-9][0-9.,' ]*([eE][-+]?[0-9]+)?( ?[NSEW])?")
_SIDED = re.compile(r"([0-9][0-9.,]*) ?([NSEW])")
_NUMBER = r"([-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)"
_PAIR = re.compile(rf"[(\[{{]?\s*{_NUMBER}\s*[,;|\s]\s*{_NUMBER}\s*[)\]}}]?")
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {".": "point", ",": "comma"}


def looks_numeric(value: Any) -> bool:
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


def pair_part(cells: Sequence[Any], place: int) -> list[Any]:
    """The first or second number of each cell. A cell that is no pair gives no number."""
    pairs = ((cell, pair_of(cell)) for cell in cells)
    return [pair[place] if pair else None if cell is None else "?" for cell, pair in pairs]


def _pattern(mark: str, separators: str) -> re.Pattern[str]:
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}})+"
    return re.compile(rf"[-+]?(?:{whole})(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?")


_PLAIN = {mark: _pattern(mark, "' ") for mark in _OTHER_MARK}
_GROUPED = {mark: _pattern(mark, "' " + other) for mark, other in _OTHER_MARK.items()}


class NumberReader:
    def __init__(self, mark: str = ".", is_grouped: bool = False) -> None:
        """`is_grouped` lets the other mark separate thousands."""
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
            mark = votes.most_common(1)[0][0]
            return cls(mark, is_grouped)
        if "," in ambiguous or (ambiguous and point_may_group):
            mark = max(ambiguous) if len(ambiguous) == 1 else ","
            raise UsageError(
                f"the {_MARK_NAMES[mark]} in numbers like 1{mark}234 may mark decimals or "
                "thousands: set decimal to . or ,"
            )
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
        if kinds != {str}:
            return None
        if self._mark == ",":
            swap = str.maketrans(".,", ",.")
            values = [value and value.translate(swap) for value in values]
        return pa.array(values, pa.string()).cast(pa.float64())

    def _number(self, value: Any) -> float:
        if not isinstance(value, str):
            if looks_numeric(value):
                return float(value)
            raise DecodeError(reasons.BAD_COORDINATE)
        text = value.translate(_TYPOGRAPHY).strip()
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
