"""The rules that turn what a reader found into events and rejects, a column at a time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from algorithms.arrays import Array, Ragged
from algorithms.metric import Metric
from worker.events import DELETE, FORGET, INSERT, Decoded, Events, Reject
from worker.formats import causes
from worker.formats.causes import Unreadable
from worker.formats.columns import Faults, mask_of, nulls_of, numbers_of, places_of
from worker.formats.names import name_of, read_names
from worker.formats.ops import DELETED, UNKNOWN, read_flags, read_ops
from worker.formats.points import Points
from worker.formats.times import read_times

MAX_AHEAD_US = 3600 * 10**6
_HELD_OPS = {"deletes": DELETE, "forgets": FORGET}


@dataclass
class Drafts:
    """The parts of a batch of records, as they were written. None is a column that is absent."""

    rows: Array
    points: Points
    ops: Sequence[Any] | None = None
    ids: Sequence[Any] | None = None
    subjects: Sequence[Any] | None = None
    times: Sequence[Any] | None = None
    flags: Sequence[Any] | None = None  # Whether the row with this id has been deleted.
    requests: Sequence[Any] | None = None
    unreadable: Faults = field(default_factory=dict)


@dataclass(frozen=True)
class Defaults:
    """What records take for the parts that they leave out."""

    times_us: Array | int
    id_at: Callable[[int], Any] | None  # By place in the batch. It may raise Unreadable.


class _Verdicts:
    """The first cause found against each record."""

    def __init__(self, size: int) -> None:
        self.accepted = np.ones(size, np.bool_)
        self.causes: Faults = {}

    def reject(self, mask: Array, cause: str) -> None:
        if np.count_nonzero(mask):
            self.causes.update(dict.fromkeys(places_of(mask & self.accepted), cause))
            self.accepted &= ~mask

    def reject_each(self, faults: Faults, among: Array | bool = True) -> None:
        if faults:
            mask = mask_of(faults, len(self.accepted)) & among & self.accepted
            self.causes.update({place: faults[place] for place in places_of(mask)})
            self.accepted &= ~mask


def judge(drafts: Drafts, metric: Metric, holds: str, defaults: Defaults, now_us: int) -> Decoded:
    verdicts = _Verdicts(len(drafts.rows))
    verdicts.reject_each(drafts.unreadable)
    ops, by_id_alone = _judge_ops(drafts, holds, verdicts)
    inserts = (ops == INSERT) & verdicts.accepted
    ids, subjects = _judge_names(drafts, inserts, by_id_alone, defaults, verdicts)
    _judge_points(drafts.points, metric, inserts, verdicts)
    times_us = _judge_times(drafts, inserts, defaults, now_us, verdicts)

    accepted = verdicts.accepted
    chosen = accepted if verdicts.causes else slice(None)
    events = Events(
        rows=drafts.rows[chosen],
        ops=ops[chosen],
        ids=_selected(ids, accepted),
        subjects=_selected(subjects, accepted),
        points=_selected(drafts.points.vertices.emptied(~inserts), accepted),
        times_us=times_us[chosen],
        requests=_requests(drafts.requests, ~inserts & ~by_id_alone, accepted),
    )
    rejected = places_of(~accepted)
    found = map(verdicts.causes.__getitem__, rejected)
    rejects = map(Reject, drafts.rows[rejected].tolist(), found, (~inserts[rejected]).tolist())
    return Decoded(events, list(rejects))


def _judge_ops(drafts: Drafts, holds: str, verdicts: _Verdicts) -> tuple[Array, Array]:
    """The ops, and a mask of the deleted rows: their other fields are data, not orders."""
    size = len(drafts.rows)
    ops = read_ops(drafts.ops, size)
    if holds in _HELD_OPS:
        held = np.where(ops == FORGET, FORGET, _HELD_OPS[holds]).astype(np.uint8)
        return held, np.zeros(size, np.bool_)
    flags = read_flags(drafts.flags, size)
    deleted_rows = (flags == DELETED) & (ops != DELETE) & (ops != FORGET)
    np.putmask(ops, deleted_rows, DELETE)
    verdicts.reject(ops == UNKNOWN, causes.BAD_OP)
    verdicts.reject((flags == UNKNOWN) & (ops == INSERT), causes.BAD_FLAG)
    return ops, deleted_rows


def _judge_names(
    drafts: Drafts, inserts: Array, by_id_alone: Array, defaults: Defaults, verdicts: _Verdicts
) -> tuple[Ragged, Ragged]:
    size = len(drafts.rows)
    ids, bad_ids = read_names(drafts.ids, size)
    subjects, bad_subjects = read_names(drafts.subjects, size)
    subjects, bad_subjects = subjects.emptied(by_id_alone), bad_subjects & ~by_id_alone
    has_subject = subjects.lengths > 0
    by_subject = ~inserts & (has_subject | bad_subjects)
    lacking = (ids.lengths == 0) & ~bad_ids & ~by_subject & verdicts.accepted
    if defaults.id_at and lacking.any():
        values = [None] * size if drafts.ids is None else list(drafts.ids)
        faults: Faults = {}
        for place in places_of(lacking):
            try:
                values[place] = defaults.id_at(place)
            except Unreadable as fault:
                faults[place] = fault.cause
        verdicts.reject_each(faults)
        ids, bad_ids = read_names(values, size)

    has_id = ids.lengths > 0
    aimless = ~inserts & ~has_id & ~has_subject
    verdicts.reject(bad_ids & (inserts | aimless), causes.BAD_ID)
    verdicts.reject(bad_subjects & (inserts | aimless), causes.BAD_SUBJECT)
    verdicts.reject(aimless, causes.NO_TARGET)
    verdicts.reject(inserts & ~has_id, causes.NO_ID)
    return ids, subjects


def _judge_points(points: Points, metric: Metric, inserts: Array, verdicts: _Verdicts) -> None:
    size, vertices = len(inserts), points.vertices
    verdicts.reject_each(points.faults, inserts)
    missing = (vertices.lengths == 0) & ~mask_of(points.kept, size)
    verdicts.reject(inserts & missing, causes.NO_POINT)
    for cause, invalid in metric.faults(vertices.values).items():
        owners = np.searchsorted(vertices.offsets, np.flatnonzero(invalid), side="right") - 1
        verdicts.reject(inserts & mask_of(owners, size), cause)


def _judge_times(
    drafts: Drafts, inserts: Array, defaults: Defaults, now_us: int, verdicts: _Verdicts
) -> Array:
    times_us = np.broadcast_to(np.int64(0) + defaults.times_us, len(inserts))
    if drafts.times is not None:
        given, faults = read_times(drafts.times)
        verdicts.reject_each(faults, inserts)
        times_us = np.where(nulls_of(given), times_us, numbers_of(given))
    ahead = times_us > now_us + MAX_AHEAD_US
    verdicts.reject(inserts & ahead, causes.FUTURE)
    return np.where(ahead, now_us, times_us)


def _requests(values: Sequence[Any] | None, removals: Array, accepted: Array) -> dict[int, str]:
    requests: dict[int, str] = {}
    if values is None:
        return requests
    event_places = np.cumsum(accepted) - 1
    for place in places_of(removals & accepted):
        # A request that can't be read costs its receipt, not its removal.
        with suppress(Unreadable):
            if values[place] is not None and (request := name_of(values[place])):
                requests[int(event_places[place])] = request
    return requests


def _selected(rows: Ragged, mask: Array) -> Ragged:
    if mask.all():
        return rows
    return Ragged.of_lengths(rows.emptied(~mask).values, rows.lengths[mask])
