"""A caller's times as microseconds."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from algorithms.core.arrays import Array

_MAX_SECONDS = 1e11  # The year 5138 in seconds, and 1973 in milliseconds.


def checked_times_us(times: Any, count: int) -> Array:
    """From seconds, durations or dates: one for each point, or one for all. No zone means UTC."""
    try:
        seconds = _seconds(times)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("times must be seconds, datetimes or datetime64 values") from None
    if seconds.shape not in ((), (count,)):
        raise ValueError(f"got {seconds.size} times for {count} points")
    if not (np.abs(seconds) <= _MAX_SECONDS).all():
        raise ValueError(
            f"a time must be a date, or in seconds within ±{_MAX_SECONDS:g}: "
            "divide milliseconds by 1000"
        )
    return np.rint(seconds * 1e6).astype(np.int64)


def _seconds(times: Any) -> Array:
    # Asked for datetime64, pandas converts a column with a zone to UTC.
    is_dates = getattr(getattr(times, "dtype", None), "kind", None) == "M"
    values = np.asarray(times, "datetime64[us]" if is_dates else None)
    if values.dtype.kind == "M":
        values = values - np.datetime64(0, "us")
    if values.dtype.kind == "m":
        return np.asarray(values / np.timedelta64(1, "s"))
    if values.dtype.kind == "O":
        return np.vectorize(_seconds_of_object, [np.float64])(values)
    if values.dtype.kind not in "iuf":
        raise TypeError
    return values.astype(np.float64)


def _seconds_of_object(time: Any) -> float:
    if isinstance(time, datetime):
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    if isinstance(time, str | bytes | bool | np.timedelta64):  # `float` takes these too.
        raise TypeError
    return float(time)
