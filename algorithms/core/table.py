"""The live points of one shard, which all its models share by slot.

A `PointTable` gives each live id a slot, by a hash table that kernels reach through `Index`. Its
store holds each slot's point: as vectors for kernels, and in the user's coordinates for answers.

A batch of edits leaves a journal: in order, `slot` for each point added and `~slot` for each one
removed. A replacement is a removal and an addition. No slot is used twice in a batch, so whatever
the journal names can be read until the next batch begins.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array, Ragged, copy_runs, gather, grown, lazy_zeros
from algorithms.core.compiled import loop, prefetch, step, unchecked
from algorithms.core.hashing import hash_all, keyed_hashes, rank_key
from algorithms.core.lists import unchain
from algorithms.core.metric import Metric

MAX_ID_BYTES = 1024
NO_SLOT = -1
SIZE, EXTENT, FIRST_FREE, JOURNAL_LENGTH = range(4)
_LOOKAHEAD = 8  # Entries of a journal.
_MAPPED_BYTES = 32 << 20  # From this size on, glibc gives an array pages of its own.


class Arena:
    """Rows of unequal length, stored by slot in one buffer.

    Slot s holds `values[starts[s] : starts[s] + lengths[s]]`. Rows are appended. When the buffer is
    full, those of the live slots move to a new one.
    """

    def __init__(self, empty: Array) -> None:
        self.values = empty
        self.starts = np.zeros(0, np.int64)
        self.lengths = np.zeros(0, np.uint16)
        self._used = 0

    def reserve(self, extra: int, live: Array) -> None:
        """Ensure space for `extra` more values, and for as many slots as the mask `live` has."""
        if len(live) > len(self.starts):
            self.starts = grown(self.starts, len(live))
            self.lengths = grown(self.lengths, len(live))
        if self._used + extra > len(self.values):
            self._compact(extra, live)

    def append(self, values: Array) -> int:
        """Copy values into reserved space, and return where they start."""
        start = self._used
        self._used += len(values)
        self.values[start : self._used] = values
        return start

    def read(self, slots: Array) -> Ragged:
        return gather(self.values, self.starts[slots], self.lengths[slots].astype(np.int64))

    def _compact(self, extra: int, live: Array) -> None:
        self.lengths *= live
        self._used = int(self.lengths.sum())
        # The slack also pays for the pass over the slots, however few of them are live.
        length = (self._used + extra) * 3 // 2 + len(live) // 8
        values = lazy_zeros((length, *self.values.shape[1:]), self.values.dtype)
        packed = Ragged.of_lengths(values, self.lengths)
        copy_runs(self.values, self.starts, packed)
        self.values = values
        self.starts = packed.offsets[:-1]


class VectorStore:
    """Points that are single vectors. Slot s has `vectors[s]`.

    That array is resized in place, so keep no view of it from one batch to the next.
    """

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.vectors = np.zeros((0, metric.width), metric.dtype)
        self._keeps_norm = metric.dtype is np.float32
        # What `read` needs besides the vector. An embedding is too large to keep twice.
        spare = 1 if self._keeps_norm else metric.dimensions if metric.is_spherical else 0
        self._given = np.zeros((0, spare))

    def reserve(self, vertices: int, live: Array) -> None:
        self._given = grown(self._given, len(live))

    def write(self, slots: Array, points: Ragged) -> None:
        self._fit(slots)
        vectors = self.metric.vectors(points.values)
        self.vectors[slots] = vectors
        if self._keeps_norm:
            self._given[slots, 0] = np.einsum("ij,ij->i", points.values, vectors, dtype=np.float64)
        elif self.metric.is_spherical:
            self._given[slots] = points.values

    def read(self, slots: Array) -> Ragged:
        if self._keeps_norm:
            return Ragged.of_rows((self.vectors[slots] * self._given[slots]).astype(np.float32))
        return Ragged.of_rows((self._given if self.metric.is_spherical else self.vectors)[slots])

    def share(self, slot: int, origin: int) -> None:
        """Give `slot` the point that `origin` has."""
        self.load(np.array([slot]), self.dump(np.array([origin])))

    def dump(self, slots: Array) -> list[Array]:
        """Arrays from which `load` makes the same vectors, to the bit."""
        if self._keeps_norm:
            return [self.vectors[slots], self._given[slots]]
        return [self.read(slots).values]

    def load(self, slots: Array, dumped: list[Array]) -> None:
        if self._keeps_norm:
            self._fit(slots)
            self.vectors[slots], self._given[slots] = dumped
        else:
            self.write(slots, Ragged.of_rows(dumped[0]))

    def _fit(self, slots: Array) -> None:
        if len(slots) and (needed := slots.item(slots.argmax()) + 1) > len(self.vectors):
            if not self.vectors.flags.owndata:  # As after unpickling.
                self.vectors = self.vectors.copy()
            # In place, because a copy would briefly double the memory that embeddings take.
            # Spare rows take memory too, so a large array, which grows without a copy, gets few.
            spare = needed // (512 if self.vectors.nbytes > _MAPPED_BYTES else 8)
            self.vectors.resize((needed + spare, self.metric.width), refcheck=False)


class PathStore:
    """Points that are trajectories. Slot s has a run of vertices in `paths`.

    A vertex's first `metric.width` columns are its vector, and its last `metric.dimensions` are as
    it was given.
    """

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.paths = Arena(np.zeros((0, metric.width + (2 if metric.is_geo else 0))))

    def reserve(self, vertices: int, live: Array) -> None:
        self.paths.reserve(vertices, live)

    def write(self, slots: Array, points: Ragged) -> None:
        vertices = self.metric.vectors(points.values)
        if self.metric.is_geo:
            vertices = np.hstack([vertices, points.values])
        self.paths.starts[slots] = self.paths.append(vertices) + points.offsets[:-1]
        self.paths.lengths[slots] = points.lengths

    def read(self, slots: Array) -> Ragged:
        vertices, offsets = self.paths.read(slots)
        return Ragged(vertices[:, -self.metric.dimensions :].copy(), offsets)

    def share(self, slot: int, origin: int) -> None:
        self.paths.starts[slot] = self.paths.starts[origin]
        self.paths.lengths[slot] = self.paths.lengths[origin]

    def dump(self, slots: Array) -> list[Array]:
        return list(self.read(slots))

    def load(self, slots: Array, dumped: list[Array]) -> None:
        self.write(slots, Ragged(*dumped))


Store = VectorStore | PathStore


def store_for(metric: Metric) -> Store:
    return PathStore(metric) if metric.has_paths else VectorStore(metric)


class Index(NamedTuple):
    """The table as kernels see it: a chained hash table from id to slot."""

    buckets: Array
    chain: Array  # The next slot in the bucket, or the next free slot.
    ranks: Array
    live: Array
    id_bytes: Array
    id_starts: Array
    id_lengths: Array
    journal: Array
    counts: Array


class HashedIds(NamedTuple):
    """A batch's ids, their ranks, and the offset at which the table stored their bytes."""

    ids: Ragged
    ranks: Array
    copied_to: int


class PointTable:
    """The live points by id and by slot.

    Its columns by slot are `live`, `ranks` (a keyed hash of the id), `times_us`, and the `store`.
    """

    def __init__(self, metric: Metric, seed: int) -> None:
        self.metric = metric
        self.store = store_for(metric)
        self.live = np.zeros(0, np.bool_)
        self.ranks = np.zeros(0, np.uint64)
        self.times_us = np.zeros(0, np.int64)
        self._rank_key = rank_key(seed)
        self._key_words = np.frombuffer(self._rank_key, "<u8").copy()
        self._ids = Arena(np.zeros(0, np.uint8))
        self._buckets = np.full(1, NO_SLOT, np.int32)
        self._chain = np.zeros(0, np.int32)
        self._journal = np.zeros(0, np.int32)
        self._counts = np.array([0, 0, NO_SLOT, 0])
        self.inserted = np.zeros(0, np.int64)  # The slots of the last `insert`.
        self.index = self._new_index()  # It is replaced only when a batch begins.

    def __len__(self) -> int:
        return self._counts.item(SIZE)

    @property
    def capacity(self) -> int:
        """How long a column by slot must be. It changes only when a batch begins."""
        return len(self.live)

    @property
    def extent(self) -> int:
        """The first slot that was never used."""
        return self._counts.item(EXTENT)

    @property
    def journal(self) -> Array:
        return self._journal[: self._counts.item(JOURNAL_LENGTH)]

    def live_slots(self) -> Array:
        return self.live[: self.extent].nonzero()[0]

    def ids(self, slots: Array) -> Ragged:
        return self._ids.read(slots)

    def slots(self, ids: Ragged) -> Array:
        """The slot of each id, or NO_SLOT."""
        slots = np.empty(ids.size, np.int32)
        _find_all(self.index, HashedIds(ids, keyed_hashes(ids, self._rank_key), 0), slots)
        return slots

    def insert(self, ids: Ragged, points: Ragged, times_us: Array | int = 0) -> Array:
        """Add or replace points in one batch, and return its journal."""
        slots = self.claim(ids, len(points.values)).astype(np.int64)  # They index faster.
        self.inserted = slots
        self.store.write(slots, points)
        self.times_us[slots] = times_us
        return self.journal

    def delete(self, ids: Ragged) -> Array:
        """Remove those of `ids` that are live in one batch, and return its journal."""
        _remove(None, self.index, *ids, self._key_words, np.empty(ids.size, np.uint64))
        return self.journal

    def claim(self, ids: Ragged, vertices: int) -> Array:
        """Begin a batch that gives each id a new slot, for the caller to fill."""
        count = ids.size
        copied_to = self._reserve(ids, count, vertices)
        slots = np.empty(count, np.int32)
        _put(None, self.index, *ids, self._key_words, np.empty(count, np.uint64), copied_to, slots)
        return slots

    def begin(self, ids: Ragged, additions: int, vertices: int) -> HashedIds:
        """Begin a batch in which a kernel calls `find`, `add` and `remove` on `self.index`."""
        _recycle(self.index)
        copied_to = self._reserve(ids, additions, vertices)
        return HashedIds(ids, keyed_hashes(ids, self._rank_key), copied_to)

    def _reserve(self, ids: Ragged, additions: int, vertices: int) -> int:
        """Make room for a batch, store the bytes of its ids, and return where they start."""
        if (needed := len(self) + additions) > len(self.live):
            self._grow(needed + needed // 2)
        self._ids.reserve(len(ids.values), self.live)
        self.store.reserve(vertices, self.live)
        if self.index.id_starts is not self._ids.starts:  # It has grown, or was compacted.
            self.index = self._new_index()
        return self._ids.append(ids.values)

    def _new_index(self) -> Index:
        ids = (self._ids.values, self._ids.starts, self._ids.lengths)
        slots = (self._buckets, self._chain, self.ranks, self.live)
        return Index(*slots, *ids, self._journal, self._counts)

    def _grow(self, capacity: int) -> None:
        _recycle(self.index)
        self.live = grown(self.live, capacity)
        self.ranks = grown(self.ranks, capacity)
        self.times_us = grown(self.times_us, capacity)
        self._chain = grown(self._chain, capacity)
        self._journal = lazy_zeros((2 * capacity,), self._journal.dtype)
        if capacity > len(self._buckets):
            self._buckets = np.full(1 << capacity.bit_length(), NO_SLOT, np.int32)
            _rehash(self._new_index())


def checked_ids(ids: Iterable[str | int]) -> Ragged:
    """A caller's ids as texts, so that 42 and "42" are the same."""
    texts = Ragged.of_texts(listed := list(map(str, ids)))
    if not all(listed) or (len(texts.values) > MAX_ID_BYTES and texts.lengths.max() > MAX_ID_BYTES):
        raise ValueError(f"an id must have from 1 to {MAX_ID_BYTES} bytes")
    return texts


@step
def find(index: Index, hashed: HashedIds, row: int) -> int:
    """The slot of the batch's id `row`, or NO_SLOT."""
    rank = hashed.ranks[row]
    slot = index.buckets[bucket_of(index, rank)]
    while slot != NO_SLOT and not (index.ranks[slot] == rank and _has_id(index, slot, hashed, row)):
        slot = index.chain[slot]
    return slot


@step
def add(index: Index, hashed: HashedIds, row: int) -> int:
    """Give a slot to the batch's id `row`, which must not be live."""
    slot = index.counts[FIRST_FREE]
    if slot == NO_SLOT:
        slot = index.counts[EXTENT]
        index.counts[EXTENT] += 1
    else:
        index.counts[FIRST_FREE] = index.chain[slot]
    index.ranks[slot] = hashed.ranks[row]
    index.id_starts[slot] = hashed.copied_to + hashed.ids.offsets[row]
    index.id_lengths[slot] = hashed.ids.offsets[row + 1] - hashed.ids.offsets[row]
    index.live[slot] = True
    index.counts[SIZE] += 1
    _link(index, slot)
    _record(index, slot)
    return slot


@step
def remove(index: Index, slot: int) -> None:
    unchain(index.buckets, index.chain, bucket_of(index, index.ranks[slot]), slot)
    index.live[slot] = False
    index.counts[SIZE] -= 1
    _record(index, ~slot)


@step
def bucket_of(index: Index, rank: np.uint64) -> np.int64:
    # The lowest bits choose the shard, so they are alike within one.
    return np.int64(rank >> np.uint64(20)) & (len(index.buckets) - 1)


@step
def prefetch_ahead(journal: Array, done: int, vectors: Array, first: Array, second: Array) -> None:
    """Start to load a later entry's rows of three columns. A removed point is rarely in a cache."""
    entry = journal[min(done + _LOOKAHEAD, len(journal) - 1)]
    prefetch(vectors, max(entry, ~entry))
    prefetch(first, max(entry, ~entry))
    prefetch(second, max(entry, ~entry))


@step
def _has_id(index: Index, slot: int, hashed: HashedIds, row: int) -> bool:
    start = hashed.ids.offsets[row]
    length = index.id_lengths[slot]
    if hashed.ids.offsets[row + 1] - start != length:
        return False
    stored = index.id_bytes[index.id_starts[slot] :]
    sought = hashed.ids.values[start:]
    difference = 0
    for position in range(length):
        difference |= stored[position] ^ sought[position]
    return difference == 0


@step
def _link(index: Index, slot: int) -> None:
    bucket = bucket_of(index, index.ranks[slot])
    index.chain[slot] = index.buckets[bucket]
    index.buckets[bucket] = slot


@step
def _record(index: Index, entry: int) -> None:
    index.journal[index.counts[JOURNAL_LENGTH]] = entry
    index.counts[JOURNAL_LENGTH] += 1


@loop
def _recycle(index: Index) -> None:
    for entry in index.journal[: index.counts[JOURNAL_LENGTH]]:
        if entry < 0:
            index.chain[~entry] = index.counts[FIRST_FREE]
            index.counts[FIRST_FREE] = ~entry
    index.counts[JOURNAL_LENGTH] = 0


@loop
def _rehash(index: Index) -> None:
    for slot in range(index.counts[EXTENT]):
        if index.live[slot]:
            _link(index, slot)


@loop
def _find_all(index: Index, hashed: HashedIds, slots: Array) -> None:
    for row in range(len(slots)):
        slots[row] = find(index, hashed, row)


@step
def _begun(index: Index, ids: Ragged, key: Array, ranks: Array, copied_to: int) -> HashedIds:
    """`PointTable.begin` within a kernel, since each call from Python costs more than one edit."""
    _recycle(index)
    hash_all(ids, key, ranks)
    return HashedIds(ids, ranks, copied_to)


@loop
def _put_all(
    index: Index, ids: Array, offsets: Array, key: Array, ranks: Array, copied_to: int, slots: Array
) -> None:
    hashed = _begun(index, Ragged(ids, offsets), key, ranks, copied_to)
    for row in range(len(slots)):
        replaced = find(index, hashed, row)
        if replaced != NO_SLOT:
            remove(index, replaced)
        slots[row] = add(index, hashed, row)


@loop
def _remove_all(index: Index, ids: Array, offsets: Array, key: Array, ranks: Array) -> None:
    hashed = _begun(index, Ragged(ids, offsets), key, ranks, 0)
    for row in range(len(hashed.ranks)):
        slot = find(index, hashed, row)
        if slot != NO_SLOT:
            remove(index, slot)


_put = unchecked(_put_all)
_remove = unchecked(_remove_all)
