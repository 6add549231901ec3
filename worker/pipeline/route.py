"""The first step: decoded events become one series of blocks for each shard.

An edit goes to the shard that a hash of its id picks, and a removal by subject goes to all.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.hashing import keyed_hashes, rank_key
from worker.events import FORGET, INSERT, Events
from worker.pipeline.blocks import NEW, NO_SUBJECT, Block, Edits, id_hashes, subject_hashes
from worker.pipeline.clock import RecentTimes, clock_step_us
from worker.pipeline.config import DynamicConfig, StaticConfig
from worker.pipeline.reread import Fates, Reread
from worker.pipeline.store.tombstones import shards_of

# The bytes of an edit besides its id, point, request and group.
_FIXED_EDIT_BYTES = 80
# A block must fit one record, because the blocks of several routers interleave in a log.
_BLOCK_BYTES = 700_000


def edits_of(
    config: StaticConfig, events: Events, sources: Array, offsets: Array, timestamps_ms: Array
) -> Edits:
    """Add each event's source, offset and record timestamp, and hash its subject.

    The edits are all new, and each is trusted with the clock, until a `Router` has seen them.
    """
    with_request = sorted(events.requests)
    texts = Ragged.of_texts([events.requests[row] for row in with_request])
    lengths = np.zeros(len(events), np.int64)
    lengths[with_request] = texts.lengths
    return Edits(
        ops=events.ops,
        ids=events.ids,
        subjects=subject_hashes(config.secret, events.subjects),
        points=events.points,
        times_us=events.times_us,
        requests=Ragged.of_lengths(texts.values, lengths),
        groups=events.groups or Ragged.of_lengths(texts.values[:0], np.zeros_like(lengths)),
        sources=sources,
        offsets=offsets,
        timestamps_ms=timestamps_ms,
        stream_times_us=events.times_us,
        fates=np.full(len(events), NEW, np.uint8),
    )


class Router:
    """Gathers the edits of some sources, and sends them on in blocks.

    It assumes that its blocks are committed. After they fail to be, make a new router.
    """

    def __init__(
        self,
        static: StaticConfig,
        dynamic: DynamicConfig,
        offsets: dict[int, int],
        token: str = "",
        fates: Fates | None = None,
    ) -> None:
        """`offsets` are those at which reading begins. After a reset, it needs `fates`."""
        self._static = static
        self._dynamic = dynamic
        self._token = token
        self._fates = fates
        self._recent = RecentTimes(clock_step_us(static, dynamic))
        self._edits: list[Edits] = []
        self._sent_offsets = dict(offsets)
        self._read_to_ms: dict[int, int] = {}
        # By source, an end offset that has yet to be reached, and when it was the end.
        self._next_ends: dict[int, tuple[int, int]] = {}

    def add(self, edits: Edits, now_ms: int) -> int:
        """Take edits that were just read. Returns how many inserts claim a time far too late.

        An event time is held to its record's timestamp plus the skew, and to the present.
        """
        skew_ms = self._dynamic.clock_skew_ms
        ceilings_us = np.minimum(edits.timestamps_ms + skew_ms, now_ms) * 1000
        is_far_ahead = (edits.times_us > ceilings_us + skew_ms * 1000) & ~edits.is_removal
        times_us = np.minimum(edits.times_us, ceilings_us)
        stream_times_us = self._recent.add(times_us, edits.ops == INSERT)
        edits = replace(edits, times_us=times_us, stream_times_us=stream_times_us)
        self._edits.append(self._fates.marked(edits, now_ms) if self._fates else edits)
        return int(np.count_nonzero(is_far_ahead))

    def note_ends(self, ends: dict[int, int], taken_ms: int) -> None:
        """Learn that the sources ended at these offsets at some time after `taken_ms`."""
        for source, sent in self._sent_offsets.items():
            if source in ends:
                newest = (ends[source], taken_ms)
                # A busy source is never at its newest end, so an older one is kept to aim for.
                for end, end_ms in (self._next_ends.setdefault(source, newest), newest):
                    if sent >= end:
                        self._read_to_ms[source] = end_ms
                        self._next_ends[source] = newest

    def take_edits(self) -> Edits | None:
        """Take the edits that were added since the last call, for `blocks`."""
        edits = Edits.joined(self._edits) if self._edits else None
        self._edits = []
        return edits

    def blocks(
        self,
        edits: Edits | None,
        offsets: dict[int, int],
        sources: list[int],
        now_ms: int,
        assign_from: dict[int, int] | None = None,
    ) -> list[tuple[int, Block]]:
        """Each block with its shard. `offsets` are those reached, and `sources` all of the input.

        Edits below `assign_from` got their assignments before a reset.
        """
        reread = self._fates.reread if self._fates else Reread()
        template = Block(
            now_ms,
            self._dynamic,
            sources=sources,
            offsets=offsets,
            read_to_ms=dict(self._read_to_ms),
            reread_below={at: reread.below[at] for at in sources if at in reread.below},
            reread_points=reread.live_points,
            clock_us=reread.clock_us,
            token=self._token,
        )
        self._sent_offsets = dict(offsets)
        blocks: list[tuple[int, Block]] = []
        if edits and (is_reread := edits.are_below(assign_from or {})).any():
            first = replace(template, offsets={}, is_reread=True)
            blocks += route(self._static, edits.take(np.flatnonzero(is_reread)), first)
            edits = edits.take(np.flatnonzero(~is_reread))
        return [*blocks, *route(self._static, edits, template)]


def forgotten_hashes(config: StaticConfig, edits: Edits) -> Array:
    """The hashes of all that `edits` forget."""
    forgets = np.flatnonzero(edits.ops == FORGET)
    ids = edits.ids.take(forgets)
    subjects = edits.subjects[forgets]
    of_ids = id_hashes(config, ids)[ids.lengths > 0]
    return np.concatenate([of_ids, subjects[subjects != NO_SUBJECT]])


def route(
    config: StaticConfig, edits: Edits | None, template: Block
) -> Iterator[tuple[int, Block]]:
    """Yield each shard's edits in order, in blocks. Only the last has the template's offsets.

    Every shard gets that one, with edits or not.
    """
    for shard, own in enumerate(_by_shard(config, edits)):
        *pieces, last = _pieces(config, own) if own else [None]
        for piece in pieces:
            yield shard, replace(template, edits=piece, offsets={})
        yield shard, replace(template, edits=last)


def _by_shard(config: StaticConfig, edits: Edits | None) -> Iterable[Edits | None]:
    """Each shard's share of the edits."""
    if edits is None or config.shards == 1:
        return [edits] * config.shards
    shards = shards_of(keyed_hashes(edits.ids, rank_key(config.seed)), config.shards)
    for_all = edits.is_removal & (edits.subjects != NO_SUBJECT)
    return (
        edits.take(np.flatnonzero((shards == shard) | for_all)) for shard in range(config.shards)
    )


def _pieces(config: StaticConfig, edits: Edits) -> Iterator[Edits]:
    """Cut the edits into runs that each fit a block."""
    vertex_bytes = edits.points.values.itemsize * config.metric.dimensions
    bytes_before = edits.points.offsets * vertex_bytes + edits.ids.offsets + edits.requests.offsets
    bytes_before += edits.groups.offsets + np.arange(len(edits) + 1) * _FIXED_EDIT_BYTES
    start = 0
    while start < len(edits):
        fitting = int(np.searchsorted(bytes_before, bytes_before[start] + _BLOCK_BYTES)) - 1
        end = max(start + 1, fitting)
        yield edits.take(slice(start, end))
        start = end
