"""What KCenter, DenStream and KMeans share: updates by id, scikit-learn's methods, and pickling."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cache
from typing import Any, Generic, Self, TypeVar
from uuid import UUID

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.labels import NO_LABEL
from algorithms.core.metric import Metric, column_names, has_latitude_first, unwrapped
from algorithms.core.table import NO_SLOT, PointTable, checked_ids
from algorithms.model import ShardModel

Id = str | int
Answer = TypeVar("Answer")
_ID_TYPES = (str, int, np.integer, UUID)
_NOT_IDS = "ids must be a list of texts or integers"


class Estimator(ABC, Generic[Answer]):
    """The base of the library's classes: one model on one table of points.

    The answer is computed by the first query after an update. A subclass stores each argument of
    its `__init__` under the same name, and then calls this one.
    """

    metric: str
    _shard: ShardModel[Any]

    def __init__(self) -> None:
        self._next_id = 0
        self._columns: list[str] = []  # The column names of the first DataFrame.
        # The slots of the last insert, for `labels_`. Only the next insert can reuse one.
        self._last_batch: Array | None = None
        self._start(Metric(self.metric))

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
        return len(self._table)

    def __bool__(self) -> bool:
        """True even when empty, because callers such as BERTopic write `model or default`."""
        return True

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        count = f" with {len(self):,} point{'s' * (len(self) > 1)}" if len(self) else ""
        return f"{type(self).__name__}({arguments}){count}"

    def fit(self, X: Any, y: Any = None, **arguments: Any) -> Self:
        """Drop all points, and insert the rows of X as `partial_fit` does."""
        fitted = type(self)(**self.get_params()).partial_fit(X, **arguments)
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

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _parameters(self.__class__)}

    def set_params(self, **params: Any) -> Self:
        """Change settings, and cluster the live points anew in the order of their times."""
        known = self.get_params()
        if unknown := params.keys() - known.keys():
            raise ValueError(f"{min(unknown)} is not one of the parameters: {', '.join(known)}")
        changed = type(self)(**known | params)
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
        if name in _parameters(self.__class__) and "_table" in vars(self):
            self.set_params(**{name: value})
        else:
            super().__setattr__(name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return self._last_batch is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags  # Only scikit-learn calls this method.

        return Tags(estimator_type="clusterer", target_tags=TargetTags(required=False))

    def __getstate__(self) -> dict[str, Any]:
        """The state holds only live points. The table's free slots may still have deleted ones."""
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
        self._start(Metric(self.metric, state["dimensions"]))
        slots = self._table.claim(state["ids"], len(state["points"][0]))
        self._table.store.load(slots, state["points"])
        self._table.times_us[slots] = state["times_us"]
        self._restore(slots, state["model"])
        self._next_id = state["next_id"]
        self._columns = state["columns"]
        self._last_batch = state["last_batch"]

    def _start(self, metric: Metric) -> None:
        """Begin with an empty table."""
        self._table = PointTable(metric, getattr(self, "seed", 0))
        self._cached: Answer | None = None
        self._start_model()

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
        if metric != self._table.metric:
            self._start(metric)
        if rows.size and not self._columns:
            self._columns = column_names(unwrapped(points)[0] if metric.has_paths else points)
        journal = self._table.insert(ids, rows, times_us)
        self._last_batch = journal[journal >= 0]
        self._apply(journal)

    def _apply(self, journal: Array) -> None:
        if len(journal):
            self._shard.apply(journal)
            self._cached = None

    def _checked(self, points: Any) -> tuple[Metric, Ragged]:
        """Valid points, and their metric. The first point ever inserted sets the dimensions."""
        metric = self._table.metric
        if self._columns and metric.has_paths:
            points = [self._aligned(path) for path in unwrapped(points)]
        elif self._columns:
            points = self._aligned(points)
        if not self._table.extent and len(rows := unwrapped(points)):
            metric = Metric.fitting(metric.name, rows)
        return metric, metric.checked(points)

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


def ordered_ids(ids: Iterable[Id]) -> Ragged:
    """The ids that a caller gives for the rows of a batch."""
    if isinstance(ids, set | frozenset):
        raise ValueError(f"{_NOT_IDS}: a set has no order to match the points by")
    return _given_ids(ids)


def _given_ids(ids: Any) -> Ragged:
    """A caller's ids as texts. Raises ValueError for floats, masks and tables.

    The text of a float, a mask's entry or a row would name another point.
    """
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


@cache
def _parameters(estimator: type) -> tuple[str, ...]:
    return tuple(inspect.signature(estimator).parameters)
