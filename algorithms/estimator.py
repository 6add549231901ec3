"""What the library's classes share: updates by id, scikit-learn's methods, and pickling."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar
from uuid import UUID

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.labels import NO_LABEL
from algorithms.core.metric import (
    Metric,
    checked_numbers,
    column_names,
    has_latitude_first,
    unwrapped,
)
from algorithms.core.table import NO_SLOT, PointTable, checked_ids
from algorithms.core.units import duration_or_none, length
from algorithms.model import ShardModel

Id = str | int
Length = float | str
Duration = float | str | timedelta | np.timedelta64
Answer = TypeVar("Answer")
_ID_TYPES = (str, int, np.integer, UUID)
_MAX_SECONDS = 1e11  # The year 5138 in seconds, and 1973 in milliseconds.
_NOT_IDS = "ids must be a list of texts or integers"


class Estimator(ABC, Generic[Answer]):
    """The base of the library's classes: one model on one table of points.

    The answer is computed by `fit`, or by the first query after an update. A subclass stores each
    argument of its `__init__` under the same name, and then calls this one. As scikit-learn asks,
    the arguments are checked only on first use, by `_start_model`.
    """

    metric: str
    _table: PointTable
    _shard: ShardModel[Any]

    def __init__(self) -> None:
        self._next_id = 0
        self._columns: list[str] = []  # The column names of the first DataFrame.
        # The slots of the last insert, for `labels_`. Only the next insert can reuse one.
        self._last_batch: Array | None = None
        self._cached: Answer | None = None

    if not TYPE_CHECKING:  # mypy would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            """The first use of the table or the model makes both."""
            if name in ("_table", "_shard"):
                self._start(Metric(self.metric))
            return super().__getattribute__(name)

    def insert(self, ids: Iterable[Id], points: Any) -> None:
        """Add points, or replace those whose ids are live. A ValueError changes nothing."""
        self._insert(ordered_ids(ids), points)

    def delete(self, ids: Iterable[Id]) -> None:
        """Remove points. Ids that are not live are ignored."""
        self._apply(self._table.delete(_given_ids(ids)))

    @abstractmethod
    def clusters(self) -> list[Any]:
        """The clusters of the live points."""

    def predict(self, points: Any) -> Array:
        """The label that each point would get, or -1. The points are not inserted."""
        return self._predict(*self._checked(points))

    def cluster_of(self, id: Id) -> Any:
        """The label of a live point. Raises KeyError for any other id."""
        return int(self._labels(self._slot_of(id))[0])

    @abstractmethod
    def members(self, cluster: Any, /) -> list[str]:
        """The ids in a cluster, named as `cluster_of` names it. Raises KeyError if none is."""

    def __len__(self) -> int:
        return len(self._table) if self.__sklearn_is_fitted__() else 0

    def __bool__(self) -> bool:
        """True even when empty, because callers such as BERTopic write `model or default`."""
        return True

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        count = f" with {len(self):,} point{'s' * (len(self) > 1)}" if len(self) else ""
        return f"{type(self).__name__}({arguments}){count}"

    def fit(self, X: Any, y: Any = None, **arguments: Any) -> Self:
        """Drop all points, insert the rows of X as `partial_fit` does, and compute the answer."""
        fitted = type(self)(**self.get_params()).partial_fit(X, **arguments)
        if not len(fitted):
            raise ValueError("fit needs at least one point: partial_fit takes an empty batch")
        fitted._answer()
        vars(self).update(vars(fitted))
        return self

    def partial_fit(
        self, X: Any, y: Any = None, *, ids: Iterable[Id] | None = None, **arguments: Any
    ) -> Self:
        """Insert the rows of X. Without `ids` they are numbered on from 0, skipping live ids."""
        numbers = self._unused_numbers(len(unwrapped(X))) if ids is None else []
        self.insert(numbers if ids is None else ids, X, **arguments)
        self._next_id = numbers[-1] + 1 if numbers else self._next_id
        return self

    def fit_predict(self, X: Any, y: Any = None, **arguments: Any) -> Array:
        return self.fit(X, **arguments).labels_

    @property
    def labels_(self) -> Array:
        """The current label of each point of the last batch, or -1 if it is no longer live."""
        if self._last_batch is None:
            raise AttributeError("labels_ needs a batch: call fit, partial_fit or insert first")
        labels = np.full(len(self._last_batch), NO_LABEL)
        is_live = self._is_live(self._last_batch)
        if is_live.any():
            labels[is_live] = self._labels(self._last_batch[is_live])
        return labels

    @property
    def n_features_in_(self) -> int:
        """The dimensions of the points."""
        if not self.__sklearn_is_fitted__():
            raise AttributeError("n_features_in_ needs a batch: call fit, partial_fit or insert")
        return self._table.metric.dimensions

    @property
    def feature_names_in_(self) -> Array:
        """The column names of the first DataFrame."""
        if not self._columns:
            raise AttributeError("feature_names_in_ needs a DataFrame with named columns")
        return np.array(self._columns, object)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _parameters(self.__class__)}

    def set_params(self, **params: Any) -> Self:
        """Change settings, and cluster the live points anew in the order of their times.

        Once the model has had a batch, a wrong setting raises ValueError here and changes nothing.
        """
        known = self.get_params()
        if unknown := params.keys() - known.keys():
            raise ValueError(f"{min(unknown)} is not one of the parameters: {', '.join(known)}")
        changed = type(self)(**known | params)
        if not self.__sklearn_is_fitted__():
            self.__dict__ = vars(changed)
            return self
        changed._start(Metric(changed.metric))
        table = self._table
        if len(slots := table.live_slots()):
            slots = slots[np.lexsort((table.ranks[slots], table.times_us[slots]))]
            values, offsets = table.store.read(slots)
            if (
                has_latitude_first(self._columns)
                and changed._table.metric.is_geo != table.metric.is_geo
            ):
                values = values[:, ::-1]  # Only geo points are stored with longitude first.
            points = np.split(values, offsets[1:-1]) if table.metric.has_paths else values
            changed._insert(table.ids(slots), points, table.times_us[slots])
        changed._next_id = self._next_id
        changed._columns = self._columns
        changed._last_batch = self._last_batch_among(slots)
        vars(self).update(vars(changed))
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        """Assigning to a parameter has the effect of `set_params`."""
        if name in _parameters(self.__class__) and "_columns" in vars(self):
            self.set_params(**{name: value})
        else:
            super().__setattr__(name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return self._last_batch is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags  # Only scikit-learn calls this method.

        # A stream starts empty, so a model answers before its first batch: all points get -1.
        return Tags("clusterer", TargetTags(required=False), requires_fit=False)

    def __getstate__(self) -> dict[str, Any]:
        """The state holds only live points. The table's free slots may still have deleted ones."""
        if "_table" not in vars(self):
            return {"params": self.get_params()}
        table = self._table
        slots = table.live_slots()
        return {
            "params": self.get_params(),
            "dimensions": table.metric.dimensions,
            "ids": table.ids(slots),
            "points": table.store.dump(slots),
            "times_us": table.times_us[slots],
            "model": self._dump(slots),
            "next_id": self._next_id,
            "columns": self._columns,
            "last_batch": self._last_batch_among(slots),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **state["params"])
        if "ids" not in state:
            return
        self._start(Metric(self.metric, state["dimensions"]))
        slots = self._table.claim(state["ids"], len(state["points"][0]))
        self._table.store.load(slots, state["points"])
        self._table.times_us[slots] = state["times_us"]
        self._restore(slots, state["model"])
        self._next_id = state["next_id"]
        self._columns = state["columns"]
        self._last_batch = state["last_batch"]

    def _start(self, metric: Metric) -> None:
        """Begin with an empty table. A wrong parameter raises ValueError, and changes nothing."""
        before = vars(self).copy()
        try:
            self._table = PointTable(metric, getattr(self, "seed", 0))
            self._cached = None
            self._start_model()
        except Exception:
            self.__dict__ = before
            raise

    @abstractmethod
    def _start_model(self) -> None:
        """Set `_shard` to a new model of `_table`. Raises ValueError for a wrong parameter."""

    @abstractmethod
    def _solve(self) -> Answer:
        """Compute the answer for the live points."""

    @abstractmethod
    def _labels(self, slots: Array) -> Array:
        """The label of each live slot, or -1."""

    @abstractmethod
    def _predict(self, metric: Metric, points: Ragged) -> Array:
        """The label of each valid point, or -1."""

    def _dump(self, slots: Array) -> Any:
        """What a pickle needs besides the live points, which are in `slots`."""
        return None

    def _restore(self, slots: Array, dumped: Any) -> None:
        """Give the new model the points of a pickle, with what `_dump` returned."""
        self._shard.apply(slots)

    def _answer(self) -> Answer:
        if self._cached is None:
            self._cached = self._solve()
        return self._cached

    def _insert(self, ids: Ragged, points: Any, times_us: Array | int = 0) -> None:
        metric, rows = self._checked(points)
        if ids.size != rows.size:
            raise ValueError(f"got {ids.size} ids for {rows.size} points")
        if metric is not self._table.metric and metric != self._table.metric:
            self._start(metric)
        fields = vars(self)  # It spares each update the cost of `__setattr__`.
        if not self._columns and len(rows.values):
            fields["_columns"] = column_names(unwrapped(points)[0] if metric.has_paths else points)
        journal = self._table.insert(ids, rows, times_us)
        fields["_last_batch"] = self._table.inserted
        self._apply(journal)

    def _apply(self, journal: Array) -> None:
        if len(journal):
            self._shard.apply(journal)
            vars(self)["_cached"] = None

    def _checked(self, points: Any) -> tuple[Metric, Ragged]:
        """Valid points, and their metric. The first point ever inserted sets the dimensions."""
        metric = self._table.metric
        if self._columns and metric.has_paths:
            points = [self._aligned(path) for path in unwrapped(points)]
        elif self._columns:
            points = self._aligned(points)
        rows = unwrapped(points)
        is_first = not self._table.extent
        if len(rows) and not metric.has_paths:
            self._check_shape(rows, None if is_first else metric.dimensions)
        if is_first and len(rows):
            metric = Metric.fitting(metric.name, rows)
        return metric, metric.checked(points)

    def _check_shape(self, rows: Any, dimensions: int | None) -> None:
        """Refuse rows of the wrong length, in the words that scikit-learn's users know."""
        is_array = isinstance(rows, np.ndarray)
        shape = rows.shape if is_array else (len(rows), *checked_numbers(rows[0]).shape)
        if len(shape) != 2:
            raise ValueError(
                "each point must be a list of numbers. Reshape your data to one row for each "
                "point, such as [[0, 1], [2, 3]]"
            )
        if not shape[1]:
            raise ValueError(
                f"the points have 0 feature(s) (shape={shape}) while a minimum of 1 is required."
            )
        if dimensions and shape[1] != dimensions:
            raise ValueError(
                f"each point must be a list of {dimensions} numbers: X has {shape[1]} features, "
                f"but {type(self).__name__} is expecting {dimensions} features as input"
            )

    def _aligned(self, rows: Any) -> Any:
        """Rows whose columns mean what the first DataFrame's did. Raises ValueError if in doubt."""
        columns = column_names(rows)
        is_geo = self._table.metric.is_geo
        if is_geo and (has_latitude_first(columns) or has_latitude_first(columns[::-1])):
            return rows
        if sorted(columns) == sorted(self._columns):
            return rows if columns == self._columns else rows[self._columns]
        if columns:
            raise ValueError(f"the columns must be those of the first DataFrame: {self._columns}")
        if is_geo and has_latitude_first(self._columns) and len(unwrapped(rows)):
            raise ValueError(
                "the first DataFrame had latitude first, so points without column names could be "
                "in either order: pass a DataFrame, or begin with one that has longitude first"
            )
        return rows

    def _slot_of(self, id: Id) -> Array:
        """A live point's slot, as an array of one. Raises KeyError for any other id."""
        slots = self._table.slots(_given_ids([id]))
        if slots[0] == NO_SLOT:
            raise KeyError("no live point has this id")
        return slots

    def _unused_numbers(self, count: int) -> list[int]:
        """The next `count` numbers that are not the ids of live points."""
        numbers: list[int] = []
        start = self._next_id
        while missing := count - len(numbers):
            tried = np.arange(start, start + max(missing, start - self._next_id))
            is_free = self._table.slots(checked_ids(tried.tolist())) == NO_SLOT
            numbers += tried[is_free][:missing].tolist()
            start += len(tried)
        return numbers

    def _is_live(self, slots: Array) -> Array:
        is_live = slots != NO_SLOT
        is_live[is_live] = self._table.live[slots[is_live]]
        return is_live

    def _last_batch_among(self, slots: Array) -> Array | None:
        """The last batch's slots in a new table that is given the points of `slots`, in order."""
        if self._last_batch is None:
            return None
        moved_to = np.full(self._table.capacity + 1, NO_SLOT)
        moved_to[slots] = np.arange(len(slots))
        return moved_to[self._last_batch]


def run_kernels(estimator: Estimator[Any], dimensions: int) -> None:
    """Compile what a model runs on vectors once it has too many to list, by giving it some."""
    points = np.random.default_rng(0).uniform(1, 80, (400, min(dimensions, 256)))
    estimator.fit(points).delete(range(100))
    estimator._answer()


def ordered_ids(ids: Iterable[Id]) -> Ragged:
    """The ids that a caller gives for the rows of a batch."""
    if isinstance(ids, (set, frozenset)):
        raise ValueError(f"{_NOT_IDS}: a set has no order to match the points by")
    return _given_ids(ids)


def _given_ids(ids: Any) -> Ragged:
    """A caller's ids as texts. Raises ValueError for floats, masks and tables.

    The text of a float, a mask's entry or a row would name another point.
    """
    if type(ids) is list and len(ids) == 1 and type(ids[0]) in (str, int):
        return checked_ids(ids)
    if hasattr(ids, "__array__"):
        array = np.asanyarray(ids)
        if array.ndim != 1 or array.dtype.kind in "mM":
            raise ValueError(f"{_NOT_IDS}, not an array of {array.dtype} with shape {array.shape}")
        ids = array.tolist()
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise ValueError(f"{_NOT_IDS}, not one {type(ids).__name__}")
    listed = list(ids)
    for kind in set(map(type, listed)):
        if kind is bool or not issubclass(kind, _ID_TYPES):
            raise ValueError(f"{_NOT_IDS}, but one is of the type {kind.__name__}")
    return checked_ids(listed)


def checked_length(name: str, value: Length, metric: Metric) -> float:
    """A length in the metric's units, from a number or from a text such as "500m"."""
    if isinstance(value, Real):
        return float(value)
    try:
        parsed = length(str(value).strip())
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if parsed.has_unit and not metric.is_geo:
        raise ValueError(f"{name} takes no unit with the metric {metric.name}")
    return parsed.value


def checked_duration(name: str, value: Duration) -> float:
    """Seconds, from a number, a timedelta or a text such as "30m". "none" is infinity."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):  # It would count as a number.
        if np.datetime_data(value.dtype)[0] in ("Y", "M", "generic"):
            raise ValueError(f"{name}: a timedelta64 must be in weeks or a shorter unit")
        return float(value / np.timedelta64(1, "s"))
    try:
        return float(value) if isinstance(value, Real) else duration_or_none(str(value).strip())
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def checked_times_us(times: Any, count: int) -> Array:
    """A caller's times in microseconds: one for each point, or one for all.

    They may be seconds, durations or dates. A date without a zone is in UTC.
    """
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


@cache
def _parameters(estimator: type) -> tuple[str, ...]:
    return tuple(inspect.signature(estimator).parameters)
