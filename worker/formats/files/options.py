"""What a user may say about a file."""

from dataclasses import dataclass, field

from worker.errors import UsageError
from worker.mapping import Mapping


@dataclass(frozen=True)
class FileOptions:
    metric: str | None
    dimensions: int | None
    mapping: Mapping
    columns: tuple[str, ...] = ()  # The coordinates: names, numbers from 1, or ranges like 5-11.
    id_prefix: str = ""
    date_format: str | None = None  # A strptime format, day-first, month-first, epoch or excel.
    decimal: str | None = None
    now_us: int = field(kw_only=True)

    def __post_init__(self) -> None:
        if self.columns and (self.mapping.point_field or self.mapping.lon_field):
            raise UsageError("set only one of columns, point-field, and lon-field with lat-field")
