"""Cells for more than three dimensions: the Voronoi cells of a sample of points, the sites.

Sites are sampled in rounds, as in k-means|| (Bahmani et al., VLDB 2012). The first round is
uniform, and later ones favour points far from all sites so far. A round's sites are the points of
lowest key, where a key is a hash of the point's rank divided by its weight. So they depend on the
live points alone, and change less often the more points there are.

A site's index in `_VoronoiDiagram.sites` is its *place*. `_Moments` sums the points around each.
"""

from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array, grown
from algorithms.core.compiled import loop, step
from algorithms.core.metric import NO_CENTER, nearest_vectors, wide_square
from algorithms.core.table import PointTable, VectorStore
from algorithms.k_means.clustering import KMeansSummary
from algorithms.model import Work

_VACANT = -1
# A point weighs its squared distance from earlier rounds to this power. Among embeddings, a cluster
# without a site is only a little farther than noise: hence the 4.
_POWERS = (0, 1, 4)
ROUNDS = len(_POWERS)

# Limits on the sites in each round.
_MIN_SITES = 48
_MAX_SITES = 1280
_MAX_SITES_PER_CLUSTER = 8
_MAX_NUMBERS = 1 << 20
# Short vectors get up to this many sites whatever k is, as long as they hold few numbers.
_CHEAP_SITES = 256
_FEW_NUMBERS = 1 << 14

_NO_BIN = -1
_UNITS = 2.0**30  # So that one offset fits 32 bits, to which vector units can round.
_BAND_BITS = 6
_LOWEST_BITS = -490  # Puts an edge between bands at 4, above any distance between unit vectors.
_BANDS = 102
_COUNT, _SQUARES, _FINE_SQUARES = range(3)


class _VoronoiDiagram(NamedTuple):
    """The sites, and for each round and slot the nearest site of that round or an earlier one."""

    sites: Array  # The slot in each place. Each round has an equal run of places.
    places: Array
    squares: Array
    touched: Array  # By slot, as are the rest: its nearest site of all may have changed.
    ranks: Array
    vectors: Array


def round_size(k: int, width: int) -> int:
    """The sites in each round. An update's work and a summary's size are in proportion to it.

    With many clusters most points are near a border, so each cluster gets more cells.
    """
    wanted = k * min(max(k // 7, 2), _MAX_SITES_PER_CLUSTER)
    cheap = min(_FEW_NUMBERS // width, _CHEAP_SITES)
    return max(min(wanted, _MAX_SITES, _MAX_NUMBERS // width), k, cheap, _MIN_SITES)


class SiteCells:
    """The k-means model of a shard with long vectors: a cell of the points nearest each site."""

    def __init__(self, table: PointTable, store: VectorStore, k: int, work: Work) -> None:
        self._table = table
        self._store = store
        self.work = work
        metric = table.metric
        self._round_size = round_size(k, metric.width)
        places = ROUNDS * self._round_size
        self._diagram = _VoronoiDiagram(
            sites=np.full(places, _VACANT),
            places=np.zeros((0, ROUNDS), np.int32),
            squares=np.zeros((0, ROUNDS)),
            touched=np.zeros(0, np.bool_),
            ranks=table.ranks,
            vectors=store.vectors,
        )
        self._keys = np.full(places, np.inf)
        self._moments = _Moments(places, metric.width, metric.dtype)
        self._cell_of_place = np.full(places, _VACANT)
        # What has happened since the last summary.
        self._lost = np.zeros(places, np.bool_)
        self._is_added = np.zeros(0, np.bool_)

    def apply(self, journal: Array) -> None:
        """Take removed points out at once. Added ones wait, so that they share matrix products."""
        self._moments.reserve(self._table.capacity)
        self._is_added = grown(self._is_added, self._table.capacity)
        self._is_added[journal[journal >= 0]] = True
        removed = ~journal[journal < 0].astype(np.int64)
        if len(removed):
            self._is_added[removed] = False
            self._moments.remove(self._store.vectors, removed)
            sites = self._diagram.sites
            self._lost |= (sites != _VACANT) & ~self._table.live[sites]
            sites[self._lost] = _VACANT

    def summarize(self) -> KMeansSummary:
        self._fit_table()
        self._recount(self._catch_up())
        occupied = self._places_by_rank()
        # A site whose own point is with another site has an empty cell.
        occupied = occupied[self._moments.sites_of(self._diagram.sites[occupied]) == occupied]
        self._cell_of_place[:] = _VACANT
        self._cell_of_place[occupied] = np.arange(len(occupied))
        return self._moments.summary(occupied)

    def parts(self, slots: Array) -> Array:
        return self._cell_of_place[self._moments.sites_of(slots)]

    def members(self, cells: Array) -> Array:
        slots = self._moments.members(np.isin(self._cell_of_place, cells))
        return slots[self.parts(slots).argsort(kind="stable")]

    def _fit_table(self) -> None:
        diagram = self._diagram
        capacity = self._table.capacity
        self._diagram = diagram._replace(
            places=grown(diagram.places, capacity),
            squares=grown(diagram.squares, capacity),
            touched=grown(diagram.touched, capacity),
            ranks=self._table.ranks,
            vectors=self._store.vectors,
        )

    def _places_by_rank(self) -> Array:
        """The places that have a site, in an order that does not depend on the history."""
        places = np.flatnonzero(self._diagram.sites != _VACANT)
        return places[np.argsort(self._table.ranks[self._diagram.sites[places]], kind="stable")]

    def _catch_up(self) -> Array:
        """Update the diagram, and return the slots that were visited.

        Those are the added ones if no site changed, and otherwise all live ones. A round's sites
        are settled before any point is compared with them.
        """
        slots = added = np.flatnonzero(self._is_added)
        self._is_added[added] = False
        self._diagram.places[added] = _VACANT
        rounds = np.arange(len(self._lost)) // self._round_size
        changed = np.zeros_like(self._lost)
        for number in range(ROUNDS):
            in_round = rounds == number
            changed |= self._lost & in_round
            if slots is added and changed.any():
                slots = self._table.live_slots()
            changed |= self._resample(number, slots, from_scratch=slots is not added)
            if slots is added and changed.any():
                slots = self._table.live_slots()
            is_orphan = np.empty(len(slots), np.bool_)
            _fall_back(self._diagram, number, slots, changed, is_orphan)
            self._assign_nearer(number, slots[is_orphan], in_round)
            self._assign_nearer(number, slots[~is_orphan], in_round & changed)
        self._lost[:] = False
        self.work.reclusterings += int(changed.sum())
        return slots

    def _resample(self, number: int, slots: Array, from_scratch: bool) -> Array:
        """Sample a round's sites again from `slots`. Return a mask of the changed places."""
        run = slice(number * self._round_size, (number + 1) * self._round_size)
        sites = self._diagram.sites[run]
        chosen = sites.copy()
        keys = self._keys[run].copy()
        if from_scratch:
            # Keys may have changed. The old sites go first, so that few others need measuring.
            chosen[:] = _VACANT
            keys[:] = np.inf
            _sample_sites(self._diagram, number, sites[sites != _VACANT], chosen, keys)
        _sample_sites(self._diagram, number, slots, chosen, keys)
        # Sites that stay keep their places.
        place_of = {slot: place for place, slot in enumerate(sites.tolist()) if slot != _VACANT}
        places = np.array([place_of.get(slot, _VACANT) for slot in chosen.tolist()])
        is_free = np.ones(len(places), np.bool_)
        is_free[places[places != _VACANT]] = False
        places[places == _VACANT] = np.flatnonzero(is_free)
        changed = np.zeros(len(self._keys), np.bool_)
        changed[run][places] = sites[places] != chosen
        sites[places] = chosen
        self._keys[run][places] = keys
        return changed

    def _assign_nearer(self, number: int, slots: Array, offered: Array) -> None:
        """Move points to those sites of a round that are in the mask `offered`, where nearer."""
        diagram = self._diagram
        if not (len(slots) and offered.any()):
            return
        places = self._places_by_rank()
        places = places[offered[places]]
        sites = diagram.vectors[diagram.sites[places]]
        limits = diagram.squares[slots, number]
        found, squares = nearest_vectors(diagram.vectors, slots, sites, limits)
        _move_to_nearer(diagram, number, slots, places, found, squares)
        self.work.distance_evaluations += len(slots) * len(places)

    def _recount(self, slots: Array) -> None:
        """Move those of `slots` whose site may have changed to the sums of their present one."""
        diagram = self._diagram
        moments = self._moments
        occupied = self._places_by_rank()
        moved = slots[diagram.touched[slots]]
        diagram.touched[moved] = False
        moments.remove(diagram.vectors, moved)
        moments.anchors[:] = 0  # A vacant place must not keep the vector of a deleted point.
        moments.anchors[occupied] = diagram.vectors[diagram.sites[occupied]]
        places = diagram.places[moved, -1].astype(np.int64)
        moments.add(diagram.vectors, moved, places, diagram.squares[moved, -1])


@loop
def _sample_sites(
    diagram: _VoronoiDiagram, number: int, slots: Array, chosen: Array, keys: Array
) -> None:
    """Offer `slots` as sites of one round. `chosen` has the slots of the lowest `keys` so far."""
    earlier = diagram.squares[:, max(number - 1, 0)]
    worst = int(keys.argmax())
    for slot in slots:
        square = min(earlier[slot], 1e70)  # The cap keeps a weight from overflowing.
        key = _uniform(diagram.ranks[slot], number) / square ** _POWERS[number]
        if key < keys[worst]:
            index = _index_of_position(diagram.vectors, chosen, slot, worst)
            if key < keys[index]:
                chosen[index] = slot
                keys[index] = key
                worst = int(keys.argmax())


@step
def _uniform(rank: np.uint64, salt: int) -> float:
    """A number in (0, 1] for each rank and salt, by the finalizer of SplitMix64."""
    bits = rank + np.uint64(salt) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(bits >> np.uint64(11)) + 1) / 2.0**53


@loop
def _index_of_position(vectors: Array, sites: Array, slot: int, otherwise: int) -> int:
    """The index of the site at the slot's position, so that equal points get only one place."""
    vector = vectors[slot]
    for index, site in enumerate(sites):
        if site != _VACANT:
            axis = 0
            while axis < len(vector) and vector[axis] == vectors[site, axis]:
                axis += 1
            if axis == len(vector):
                return index
    return otherwise


@loop
def _fall_back(
    diagram: _VoronoiDiagram, number: int, slots: Array, changed: Array, is_orphan: Array
) -> None:
    """Offer each slot its site of the previous round, and mark those whose own site has changed.

    Only these orphans must be compared with all sites of this round, and none with earlier ones.
    """
    for index, slot in enumerate(slots):
        holder = diagram.places[slot, number]
        is_orphan[index] = holder == _VACANT or changed[holder]
        if is_orphan[index]:
            diagram.places[slot, number] = _VACANT
            diagram.squares[slot, number] = np.inf
        if number:
            place = diagram.places[slot, number - 1]
            _offer_site(diagram, number, slot, place, diagram.squares[slot, number - 1])


@loop
def _move_to_nearer(
    diagram: _VoronoiDiagram, number: int, slots: Array, places: Array, found: Array, squares: Array
) -> None:
    for index, slot in enumerate(slots):
        if found[index] != NO_CENTER:
            _offer_site(diagram, number, slot, places[found[index]], squares[index])


@step
def _offer_site(
    diagram: _VoronoiDiagram, number: int, slot: int, place: int, square: float
) -> None:
    """Give a slot to a site in one round, if it is nearer than its own. A lower rank wins ties."""
    holder = diagram.sites[diagram.places[slot, number]]
    held = diagram.squares[slot, number], diagram.ranks[holder]
    if (square, diagram.ranks[diagram.sites[place]]) < held:
        diagram.places[slot, number] = place
        diagram.squares[slot, number] = square
        diagram.touched[slot] |= number == ROUNDS - 1


class _MomentBins(NamedTuple):
    """Each bin sums the points of one site within one band of distances."""

    sites: Array
    reaches: Array  # No offset in the bin is longer.
    totals: Array
    offsets: Array


class _Moments:
    """Exact sums of the points around each site, from which a point can be subtracted exactly.

    Offsets from the site are summed as integers. No single unit suits all scales, so a site has a
    bin, with its own unit, for each band of distances that occurs.
    """

    def __init__(self, sites: int, width: int, dtype: type[np.floating]) -> None:
        # An anchor may change only while its site has no points.
        self.anchors = np.zeros((sites, width), dtype)
        totals = np.zeros((0, 3), np.int64)
        offsets = np.zeros((0, width), np.int64)
        self._bins = _MomentBins(np.zeros(0, np.int64), np.zeros(0), totals, offsets)
        self._bin_of_slot = np.zeros(0, np.int32)

    def sites_of(self, slots: Array) -> Array:
        """The sites of slots that are counted."""
        return self._bins.sites[self._bin_of_slot[slots]]

    def members(self, sites: Array) -> Array:
        """The slots that are counted with the sites in a mask."""
        return np.flatnonzero(np.append(sites[self._bins.sites], False)[self._bin_of_slot])

    def reserve(self, capacity: int) -> None:
        self._bin_of_slot = grown(self._bin_of_slot, capacity, _NO_BIN)

    def remove(self, vectors: Array, slots: Array) -> None:
        """Take out those of `slots` that are counted."""
        _accumulate(self._bins, self.anchors, vectors, slots, self._bin_of_slot, -1)
        self._bin_of_slot[slots] = _NO_BIN

    def add(self, vectors: Array, slots: Array, sites: Array, squares: Array) -> None:
        bits = (np.frexp(np.maximum(squares, 4.0**_LOWEST_BITS))[1] + 1) // 2
        keys = sites * _BANDS - (_LOWEST_BITS - bits) // _BAND_BITS
        self._bin_of_slot[slots] = self._bins_for(keys)
        _accumulate(self._bins, self.anchors, vectors, slots, self._bin_of_slot, 1)

    def summary(self, sites: Array) -> KMeansSummary:
        """One cell for each of `sites`, which must be all that have points."""
        cell_of_site = np.zeros(len(self.anchors), np.int64)
        cell_of_site[sites] = np.arange(len(sites))
        bins = self._bins
        used = np.flatnonzero(bins.totals[:, _COUNT])
        # Floats are added in an order that does not depend on where the bins happen to be.
        used = used[np.lexsort((bins.reaches[used], cell_of_site[bins.sites[used]]))]
        starts = np.searchsorted(cell_of_site[bins.sites[used]], np.arange(len(sites)))
        totals = bins.totals[used]
        reaches = bins.reaches[used]
        counts = np.add.reduceat(totals[:, _COUNT], starts)
        squares = (totals[:, _SQUARES] + totals[:, _FINE_SQUARES] / _UNITS) / _UNITS * reaches**2
        means = np.zeros((len(sites), self.anchors.shape[1]))
        _add_offsets(bins, used, cell_of_site, means)
        means /= counts[:, None]
        spreads = np.add.reduceat(squares, starts) - counts * np.einsum("ij,ij->i", means, means)
        centroids = (self.anchors[sites] + means).astype(self.anchors.dtype)
        return KMeansSummary(counts, centroids, np.maximum(spreads, 0))

    def _bins_for(self, keys: Array) -> Array:
        """The bin of each key, which names a site and a band. Missing bins are made."""
        bins = self._bins
        used = np.flatnonzero(bins.totals[:, _COUNT])
        bands = (np.frexp(bins.reaches[used])[1] - 1 - _LOWEST_BITS) // _BAND_BITS
        bin_of_key = np.full(len(self.anchors) * _BANDS, _NO_BIN)
        bin_of_key[bins.sites[used] * _BANDS + bands] = used
        missing = np.flatnonzero(np.bincount(keys[bin_of_key[keys] == _NO_BIN]))
        self._bins = bins = _MomentBins(
            *(grown(column, len(used) + len(missing)) for column in bins)
        )
        bin_of_key[missing] = free = np.flatnonzero(bins.totals[:, _COUNT] == 0)[: len(missing)]
        bins.sites[free] = missing // _BANDS
        bins.reaches[free] = 2.0 ** (_LOWEST_BITS + missing % _BANDS * _BAND_BITS)
        return bin_of_key[keys]


@loop
def _accumulate(
    bins: _MomentBins, anchors: Array, vectors: Array, slots: Array, bin_of_slot: Array, sign: int
) -> None:
    for slot in slots:
        row = bin_of_slot[slot]
        if row == _NO_BIN:
            continue
        vector = vectors[slot]
        anchor = anchors[bins.sites[row]]
        offsets = bins.offsets[row]
        scale = sign * _UNITS / bins.reaches[row]
        for axis in range(len(vector)):
            offset = np.float64(vector[axis]) - np.float64(anchor[axis])
            offsets[axis] += np.int32(np.rint(offset * scale))
        square = wide_square(vector, anchor) / bins.reaches[row] ** 2 * _UNITS
        bins.totals[row, _COUNT] += sign
        bins.totals[row, _SQUARES] += sign * np.int64(square)
        bins.totals[row, _FINE_SQUARES] += sign * np.int64((square - np.int64(square)) * _UNITS)


@loop
def _add_offsets(bins: _MomentBins, used: Array, cell_of_site: Array, sums: Array) -> None:
    for row in used:
        total = sums[cell_of_site[bins.sites[row]]]
        unit = bins.reaches[row] / _UNITS
        for axis in range(len(total)):
            total[axis] += bins.offsets[row, axis] * unit
