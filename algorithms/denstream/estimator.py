"""DenStream for use in one process."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from algorithms.core.arrays import Array, Ragged, grown
from algorithms.core.compiled import loop
from algorithms.core.labels import NO_LABEL
from algorithms.core.metric import Metric
from algorithms.core.table import PointTable
from algorithms.denstream.density import Density, max_micro_clusters
from algorithms.denstream.grid import NONE
from algorithms.denstream.merge import (
    DenStreamAnswer,
    DenStreamLabels,
    Hotspot,
    label_members,
    merge_denstream,
    predict_denstream,
)
from algorithms.denstream.online import MicroClusterPool, row_of
from algorithms.denstream.shard import DenStreamShard, DenStreamState
from algorithms.estimator import Estimator, Id, ordered_ids

# A caller's times as microseconds.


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


# The members of each micro-cluster, so that listing them takes no pass over all points.


class MemberIndex(NamedTuple):
    """A doubly linked list of slots for each row. A dropped micro-cluster's list is abandoned."""

    firsts: Array  # By row.
    handles: Array  # By row: the handle of the micro-cluster that the list belongs to.
    nexts: Array  # By slot.
    previous: Array  # By slot: the one before it, or `~row` if it is first, or itself if unlisted.

    @classmethod
    def empty(cls) -> "MemberIndex":
        return cls(*(np.zeros(0, kind) for kind in (np.int32, np.int64, np.int32, np.int32)))

    def with_capacity(self, rows: int, slots: int) -> "MemberIndex":
        return MemberIndex(*map(grown, self, (rows, rows, slots, slots)))

    def members(self, rows: Array) -> Array:
        slots = np.empty(_list(self, rows, self.nexts[:0]), np.int32)
        _list(self, rows, slots)
        return slots


@loop
def index_members(
    index: MemberIndex, pool: MicroClusterPool, handles: Array, journal: Array
) -> None:
    """Apply a batch that was just applied to the pool."""
    for entry in journal:
        if entry < 0:
            before = index.previous[~entry]
            after = index.nexts[~entry]
            if after != NONE:
                index.previous[after] = before
            if before >= 0:
                index.nexts[before] = after
            elif index.firsts[~before] == ~entry:
                index.firsts[~before] = after
            continue
        row = row_of(pool, handles[entry])
        index.previous[entry] = entry
        index.nexts[entry] = NONE
        if row != NONE:
            after = index.firsts[row] if index.handles[row] == handles[entry] else NONE
            if after != NONE:
                index.previous[after] = entry
            index.previous[entry] = ~row
            index.nexts[entry] = after
            index.firsts[row] = entry
            index.handles[row] = handles[entry]


@loop
def _list(index: MemberIndex, rows: Array, slots: Array) -> int:
    """Count the members of the rows, and write as many of them as fit to `slots`."""
    count = 0
    for row in rows:
        slot = index.firsts[row]
        while slot != NONE:
            if count < len(slots):
                slots[count] = slot
            count += 1
            slot = index.nexts[slot]
    return count


_Dumped = tuple[DenStreamState, Array, DenStreamLabels]


class DenStream(Estimator[DenStreamAnswer]):
    """Density-based clusters of a stream that fades, and from which any point can be deleted.

    Cao, Ester, Qian and Zhou, "Density-Based Clustering over an Evolving Data Stream with Noise",
    SDM 2006. `half_life` is in seconds, and None turns fading off.
    """

    _shard: "_SingleShard"

    def __init__(
        self,
        radius: float,
        half_life: float | None = None,
        min_weight: float = Density.min_weight,
        metric: str = "euclidean",
        *,
        beta: float = Density.beta,
        reach: float = Density.reach,
    ) -> None:
        self.radius = radius
        self.half_life = half_life
        self.min_weight = min_weight
        self.metric = metric
        self.beta = beta
        self.reach = reach
        self.density = Density(radius, half_life, min_weight, beta, reach)
        super().__init__()

    def insert(self, ids: Iterable[Id], points: Any, times: Any = None) -> None:
        """Add points in order, or replace those whose ids are live. A ValueError changes nothing.

        `times` are seconds or dates: one for each point, or one for all.
        """
        names = ordered_ids(ids)
        if times is None and self.half_life is not None and names.size:
            raise ValueError("with a half-life, points need times")
        self._insert(names, points, 0 if times is None else checked_times_us(times, names.size))

    def clusters(self) -> list[Hotspot]:
        """The hotspots as of the newest time, heaviest first."""
        return list(self._answer().clusters)

    def members(self, label: int) -> list[str]:
        """The ids in a hotspot, in no set order. Raises KeyError if no hotspot has the label."""
        return self._table.ids(self._shard.members(label, self._answer())).texts()

    def _start_model(self) -> None:
        self._shard = _SingleShard(self._table, self.density)
        self._memory = DenStreamLabels()

    def _solve(self) -> DenStreamAnswer:
        summaries = [self._shard.summarize()]
        metric = self._table.metric
        answer = merge_denstream(summaries, metric, self.density, self._memory, self._shard.work)
        self._memory = answer.memory
        return answer

    def _labels(self, slots: Array) -> Array:
        return self._shard.labels(slots, self._answer())

    def _predict(self, metric: Metric, points: Ragged) -> Array:
        hotspots = self._answer().clusters
        if not hotspots:
            return np.full(points.size, NO_LABEL)
        runs = [hotspot.micro_centers for hotspot in hotspots]
        labels = np.repeat([hotspot.label for hotspot in hotspots], list(map(len, runs)))
        centers = Ragged.of_rows(np.concatenate(runs))
        return predict_denstream(centers, labels, metric, self.radius, points)[0]

    def _dump(self, slots: Array) -> _Dumped:
        # The last answer's positions are left out: they may be those of points deleted since.
        last = self._memory
        memory = DenStreamLabels(last.next_label, last.labels, last.sizes, last.parts)
        return self._shard.dump(), self._shard.memberships(slots), memory

    def _restore(self, slots: Array, dumped: _Dumped) -> None:
        state, memberships, self._memory = dumped
        self._shard.restore(state)
        self._shard.adopt(slots, memberships)


class _SingleShard(DenStreamShard):
    """A shard that sees the whole stream. Its summary is never cut, and it can list members."""

    def __init__(self, table: PointTable, density: Density) -> None:
        super().__init__(table, density, shards=1)
        self._max_summarized = max_micro_clusters(table.metric)
        self._members = MemberIndex.empty()
        self._label_of_row: Array | None = None
        self._rows_of_label: dict[int, Array] = {}

    def apply(self, journal: Array) -> None:
        super().apply(journal)
        self._index(journal)

    def adopt(self, slots: Array, memberships: Array) -> None:
        super().adopt(slots, memberships)
        self._index(slots)

    def labels(self, slots: Array, answer: DenStreamAnswer, shard: int = 0) -> Array:
        return self._label_rows(answer)[self._rows(slots)]

    def members(self, label: int, answer: DenStreamAnswer) -> Array:
        self._label_rows(answer)
        return self._members.members(self._rows_of_label[label])

    def _index(self, journal: Array) -> None:
        self._members = self._members.with_capacity(len(self._pool.rows), self._table.capacity)
        index_members(self._members, self._pool, self._handles, journal)
        self._label_of_row = None

    def _label_rows(self, answer: DenStreamAnswer) -> Array:
        """The label of each row, and a last entry for NONE. Cached until the next update."""
        if self._label_of_row is None:
            used = self._pool.used_rows
            metric = self._table.metric
            of_row = self._label_of_row = np.full(len(self._pool.rows) + 1, NO_LABEL)
            of_row[used] = label_members(
                answer, metric, self._density, 0, self._members_of_rows(used)
            )
            rows = np.flatnonzero(of_row != NO_LABEL)
            rows = rows[np.argsort(of_row[rows])]
            labels, starts = np.unique(of_row[rows], return_index=True)
            self._rows_of_label = dict(
                zip(labels.tolist(), np.split(rows, starts)[1:], strict=True)
            )
        return self._label_of_row
