"""Reading the input again after a reset, so that the same points are live as before it.

A plain replay would not do. The input may have lost a delete and kept its insert, and a delete with
a request depends on the order of reading. So a reset notes the record of each live point, and
routers give each edit from before the reset one of the fates in `blocks.py`:

- The insert of a live point is admitted, and no old removal touches it.
- Any other insert is dropped if it had expired, or if the input may have lost its delete.
- What is left may never have been accepted, as under other settings. It is admitted, unless any
  old removal names it.

An insert that was still unread at the reset is new, but is dropped if a tombstone waited for it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.hashing import keyed_hashes, rank_key
from worker.pipeline.blocks import HAD_TOMBSTONE, NEW, STAYS_GONE, WAS_LIVE, WAS_READ, Edits, id_key
from worker.pipeline.checkpoint import TOMBSTONES_IN_PART
from worker.pipeline.config import StaticConfig
from worker.pipeline.progress import raise_each
from worker.pipeline.shard import Shard
from worker.pipeline.store.groups import rows_by_value
from worker.pipeline.store.point_store import BY_SECRET
from worker.pipeline.store.tombstones import (
    FOREVER,
    HASH,
    LIMIT,
    NEVER,
    SOURCE,
    Tombstones,
    add_deletes,
    find_limits,
)


@dataclass(frozen=True)
class Reread:
    """What a reset knows of the state that it dropped. The bulk of it is in a `Survey`."""

    below: dict[int, int] = field(default_factory=dict)  # The offsets that had been applied.
    ends: dict[int, int] = field(default_factory=dict)  # Where the input ended.
    seed: int = 0
    clock_us: int | None = None
    expired_before_us: int = NEVER
    read_until_ms: int = FOREVER  # No record was read later than this.
    # The input may have lost the deletes of inserts that are stamped before this time.
    complete_from_ms: int = NEVER
    # Where `NAME.forgets` has the survey. None if the state could not be read.
    survey_range: tuple[int, int] | None = None


@dataclass(frozen=True)
class Survey:
    """What a reset takes from the shards, or one piece of that. It holds no id and no point."""

    # By source, the sorted offsets of the live points' records.
    live: dict[int, Array] = field(default_factory=dict)
    # The tombstones of deletes, all by hashes that are keyed with the secret.
    deletes: list[Array] = field(default_factory=list)


def survey_shards(shards: Iterable[Shard]) -> tuple[Reread, Survey, Array]:
    """Also returns the hashes of the bars. Every shard must have read its whole log."""
    reread = Reread(read_until_ms=0)
    live: dict[int, list[Array]] = {}
    deletes = []
    bars = np.zeros(0, np.uint64)
    for shard in shards:
        store = shard.store
        slots = store.table.live_slots()
        for source, rows in rows_by_value(store.sources[slots]):
            live.setdefault(source, []).append(store.offsets[slots[rows]])
        for kind, tombstones in store.dump_tombstones(TOMBSTONES_IN_PART):
            hashes = tombstones[:, HASH].view(np.uint64)
            bars = np.union1d(bars, hashes[tombstones[:, SOURCE] < 0])
            if kind != BY_SECRET:
                hashes[:] = _keyed(shard.static, hashes)
            deletes.append(tombstones[tombstones[:, LIMIT] != FOREVER])
        raise_each(reread.below, shard.metadata.input.offsets)
        clocks_us = (each for each in (reread.clock_us, store.clock_us) if each is not None)
        reread = replace(
            reread,
            seed=shard.static.seed,
            clock_us=max(clocks_us, default=None),
            expired_before_us=max(reread.expired_before_us, shard.metadata.expired_before_us),
            read_until_ms=max(reread.read_until_ms, shard.metadata.log_time_ms or FOREVER),
        )
        del shard, store  # Only one is held at a time.
    offsets = {source: np.sort(np.concatenate(each)) for source, each in live.items()}
    return reread, Survey(offsets, deletes), bars


class Fates:
    """Tells a router what became of the records that were written before the last reset."""

    def __init__(self, static: StaticConfig, reread: Reread, survey: Survey) -> None:
        self.reread = reread
        self._static = static
        self._live = survey.live
        self._deletes = Tombstones.empty(sum(map(len, survey.deletes)))
        for rows in survey.deletes:
            add_deletes(self._deletes, rows, NEVER)

    def marked(self, edits: Edits, now_ms: int) -> Edits:
        """The edits with their fates. An old removal from the future counts as read back then."""
        reread = self.reread
        is_old = edits.are_below(reread.below)
        is_unread = edits.are_below(reread.ends) & ~is_old & ~edits.is_removal
        if not (is_old | is_unread).any():
            return edits
        fates = np.full(len(edits), NEW, np.uint8)
        if reread.survey_range:
            fates[is_old] = WAS_READ
            is_doubtful = np.full(len(edits), reread.complete_from_ms > NEVER)
        else:
            is_doubtful = edits.timestamps_ms < reread.complete_from_ms
        is_old_insert = is_old & ~edits.is_removal
        has_expired = edits.times_us < reread.expired_before_us
        fates[is_old_insert & (is_doubtful | has_expired)] = STAYS_GONE
        fates[is_old_insert & self._were_live(edits)] = WAS_LIVE
        fates[is_unread & self._are_deleted(edits, now_ms)] = HAD_TOMBSTONE
        latest_ms = np.where(is_old & edits.is_removal, reread.read_until_ms, FOREVER)
        return replace(edits, fates=fates, timestamps_ms=np.minimum(edits.timestamps_ms, latest_ms))

    def _were_live(self, edits: Edits) -> Array:
        were_live = np.zeros(len(edits), np.bool_)
        for source, rows in rows_by_value(edits.sources):
            if source in self._live:
                live = self._live[source]
                nearest = live.take(np.searchsorted(live, edits.offsets[rows]), mode="clip")
                were_live[rows] = nearest == edits.offsets[rows]
        return were_live

    def _are_deleted(self, edits: Edits, now_ms: int) -> Array:
        ranks = keyed_hashes(edits.ids, rank_key(self.reread.seed))
        limits_ms = np.full(len(edits), NEVER)
        for hashes in (_keyed(self._static, ranks), edits.subjects):
            find_limits(self._deletes, hashes, edits.sources, limits_ms)
        return np.where(edits.timestamps_ms > now_ms, 0, edits.timestamps_ms) <= limits_ms


def _keyed(static: StaticConfig, ranks: Array) -> Array:
    """Ranks, hashed again with the secret. Whoever knows the seed could test a guess of an id."""
    texts = Ragged(np.array(ranks).view(np.uint8), np.arange(len(ranks) + 1) * ranks.itemsize)
    return keyed_hashes(texts, id_key(static))
