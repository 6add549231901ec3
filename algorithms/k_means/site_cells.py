"""Cells for more than three dimensions: the Voronoi cells of a sample of points, the sites."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array, grown
from algorithms.core.compiled import loop, step
from algorithms.core.metric import rough_square
from algorithms.core.table import PointTable, VectorStore
from algorithms.k_means.clustering import KMeansSummary, gather, rounding_margins, wide_square
from algorithms.model import Work

# Samples sites in rounds, as k-means|| does (Bahmani et al., VLDB 2012), but by rank.
#
# The first round is uniform, and later ones favour points far from all sites so far. A round's
# sites are the points of lowest key, where a key is a hash of the point's rank divided by its
# weight. A site's index in `VoronoiDiagram.sites` is its place.


VACANT = -1
# A point weighs its squared distance from earlier rounds to this power. Among embeddings, a cluster
# without a site is only a little farther than noise: hence the 4.
POWERS = (0, 1, 4)
ROUNDS = len(POWERS)


class VoronoiDiagram(NamedTuple):
    """The sites, and for each round and slot the nearest site of that round or an earlier one."""

    sites: Array  # The slot in each place. Each round has an equal run of places.
    places: Array
    squares: Array
    touched: Array  # By slot, as are the rest: its nearest site of all may have changed.
    ranks: Array
    vectors: Array


class SiteSample(NamedTuple):
    """The lowest keys so far in one round, and their slots."""

    number: int
    slots: Array
    keys: Array


@loop
def sample_sites(
    diagram: VoronoiDiagram, sample: SiteSample, slots: Array, unmeasured: Array
) -> None:
    """Add `slots` as candidates. `unmeasured` are the places of sites not yet in the diagram."""
    power = POWERS[sample.number]
    earlier = diagram.squares[max(sample.number - 1, 0)]
    worst = _worst(sample.keys)
    threshold = sample.keys[worst]
    for slot in slots:
        chance = _uniform(diagram.ranks[slot], sample.number)
        square = earlier[slot]
        if chance / _weight(square, power) >= threshold:
            continue
        # More sites can only lower a weight, so few points get this far.
        for place in unmeasured:
            site = diagram.vectors[diagram.sites[place]]
            square = min(square, wide_square(diagram.vectors[slot], site))
            if chance / _weight(square, power) >= threshold:
                break
        key = chance / _weight(square, power)
        if key < threshold:
            index = _index_of_position(diagram.vectors, sample.slots, slot, worst)
            if key < sample.keys[index]:
                sample.slots[index] = slot
                sample.keys[index] = key
                worst = _worst(sample.keys)
                threshold = sample.keys[worst]


@step
def _weight(square: float, power: int) -> float:
    weight = 1.0
    for _ in range(power):
        weight *= min(square, 1e70)
    return weight


@step
def _uniform(rank: np.uint64, salt: int) -> float:
    """A number in (0, 1] for each rank and salt, by the finalizer of SplitMix64."""
    bits = rank + np.uint64(salt) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(bits >> np.uint64(11)) + 1) / 2.0**53


@loop
def _worst(keys: Array) -> int:
    worst = 0
    highest = 0.0
    for index, key in enumerate(keys):
        if key > highest:
            worst = index
            highest = key
    return worst


@loop
def _index_of_position(vectors: Array, sites: Array, slot: int, otherwise: int) -> int:
    """A position gets one place, however many points share it."""
    vector = vectors[slot]
    for index, site in enumerate(sites):
        if site != VACANT:
            axis = 0
            while axis < len(vector) and vector[axis] == vectors[site, axis]:
                axis += 1
            if axis == len(vector):
                return index
    return otherwise


# Assigns each point to its nearest site. Ties go to the site of lower rank.


_BLOCK_VALUES = 1 << 16
# With fewer sites, a matrix product spends its time on copying the points.
_MIN_PRODUCT_SITES = 20


class DistanceBlock(NamedTuple):
    """Sites of one round, and a block of points. Lengths are squared, from a common origin, and
    lowered by more than any rounding, so that an estimate from them is never too high."""

    number: int
    places: Array
    site_lengths: Array
    point_lengths: Array
    products: Array  # By site and point.


def assign_nearer(diagram: VoronoiDiagram, slots: Array, places: Array) -> int:
    """Move points to the sites at the sorted `places` where nearer. Return the pairs compared.

    A fast estimate rules out most pairs. Its rounding may depend on the batch, so the remaining
    pairs are measured exactly.
    """
    if not len(places) or not len(slots):
        return 0
    vectors = diagram.vectors
    width = vectors.shape[1]
    origin = vectors[diagram.sites[places[0]]].copy()
    shrink, underflow = rounding_margins(vectors)
    if len(places) < _MIN_PRODUCT_SITES:
        _scan(diagram, slots, places, float(shrink), float(underflow))
        return len(slots) * len(places)
    sites = vectors[diagram.sites[places]] - origin
    lengths = np.einsum("ij,ij->i", sites, sites) * shrink - underflow
    edges = np.searchsorted(places, np.arange(ROUNDS + 1) * (len(diagram.sites) // ROUNDS))
    runs = [slice(start, end) for start, end in pairwise(edges)]
    rows = max(128, _BLOCK_VALUES // max(width, len(places)))
    block = np.empty((rows, width), vectors.dtype)
    scratch = np.zeros((4, rows), vectors.dtype)
    for start in range(0, len(slots), rows):
        some = slots[start : start + rows]
        gather(vectors, some, origin, block, scratch[3])
        products = sites @ block[: len(some)].T
        own = scratch[3] * shrink
        for number, run in enumerate(runs):
            if run.start < run.stop:
                pairs = DistanceBlock(number, places[run], lengths[run], own, products[run])
                _assign_block(diagram, pairs, some, scratch)
    return len(slots) * len(places)


def unassign(diagram: VoronoiDiagram, slots: Array) -> None:
    """Clear the nearest sites of slots."""
    diagram.places[:, slots] = VACANT
    diagram.squares[:, slots] = np.inf
    diagram.touched[slots] = True


@loop
def unassign_lost(diagram: VoronoiDiagram, slots: Array, lost: Array, orphans: Array) -> None:
    """Mark, by round, the slots whose site is in the mask `lost`.

    They fall back on the previous round's site, so only one round's sites must be compared again.
    """
    for index, slot in enumerate(slots):
        place = VACANT
        square = np.inf
        for number in range(ROUNDS):
            holder = diagram.places[number, slot]
            if holder == VACANT or lost[holder]:
                diagram.places[number, slot] = place
                diagram.squares[number, slot] = square
                orphans[number, index] = True
            place = diagram.places[number, slot]
            square = diagram.squares[number, slot]
        diagram.touched[slot] |= orphans[ROUNDS - 1, index]


@loop
def _scan(
    diagram: VoronoiDiagram, slots: Array, places: Array, shrink: float, underflow: float
) -> None:
    vectors = diagram.vectors
    round_size = len(diagram.sites) // ROUNDS
    for slot in slots:
        for place in places:
            estimate = rough_square(vectors[slot], vectors[diagram.sites[place]])
            if estimate * shrink - underflow <= diagram.squares[place // round_size, slot]:
                _measure(diagram, slot, place, place // round_size)


@loop
def _assign_block(
    diagram: VoronoiDiagram, block: DistanceBlock, slots: Array, scratch: Array
) -> None:
    # The index is kept as a float, so that the search runs on vector units.
    lowest = scratch[0]
    runner_up = scratch[1]
    likeliest = scratch[2]
    for row in range(len(slots)):
        lowest[row] = runner_up[row] = np.inf
    for index, length in enumerate(block.site_lengths):
        products = block.products[index]
        mark = scratch.dtype.type(index)
        for row in range(len(slots)):
            estimate = length - (products[row] + products[row])
            best = lowest[row]
            second = runner_up[row]
            leader = likeliest[row]
            beaten = best if estimate < best else estimate
            runner_up[row] = beaten if beaten < second else second
            likeliest[row] = mark if estimate < best else leader
            lowest[row] = estimate if estimate < best else best
    squares = diagram.squares[block.number]
    for row, slot in enumerate(slots):
        own = np.float64(block.point_lengths[row])
        if own + lowest[row] <= squares[slot]:
            _measure(diagram, slot, block.places[int(likeliest[row])], block.number)
        if own + runner_up[row] <= squares[slot]:
            for index, length in enumerate(block.site_lengths):
                if own + length - 2 * block.products[index, row] <= squares[slot]:
                    _measure(diagram, slot, block.places[index], block.number)


@step
def _measure(diagram: VoronoiDiagram, slot: int, place: int, first_round: int) -> None:
    site = diagram.sites[place]
    ranks = diagram.ranks
    distance = wide_square(diagram.vectors[slot], diagram.vectors[site])
    for number in range(first_round, ROUNDS):
        least = diagram.squares[number, slot]
        holder = diagram.places[number, slot]
        if distance > least or (distance == least and ranks[site] >= ranks[diagram.sites[holder]]):
            return
        diagram.places[number, slot] = place
        diagram.squares[number, slot] = distance
    diagram.touched[slot] = True


# Exact sums of the points around each site, from which a point can be subtracted exactly.
#
# Offsets from the site are summed as integers. No single unit suits all scales, so a site has a
# bin, with its own unit, for each band of distances that occurs.


NO_BIN = -1
UNITS = 2.0**30  # So that one offset fits 32 bits, to which vector units can round.
_BAND_BITS = 6
_LOWEST_BITS = -490  # Puts an edge between bands at 4, above any distance between unit vectors.
_BANDS = 102
COUNT, SQUARES, FINE_SQUARES = range(3)


class MomentBins(NamedTuple):
    sites: Array
    reaches: Array  # No offset in the bin is longer.
    totals: Array
    offsets: Array


class Moments:
    def __init__(self, sites: int, width: int, dtype: type[np.floating]) -> None:
        # An anchor may change only while its site has no points.
        self.anchors = np.zeros((sites, width), dtype)
        totals = np.zeros((0, 3), np.int64)
        offsets = np.zeros((0, width), np.int64)
        self._bins = MomentBins(np.zeros(0, np.int64), np.zeros(0), totals, offsets)
        self._bin_of_slot = np.zeros(0, np.int32)

    def sites_of(self, slots: Array) -> Array:
        """The sites of slots that are counted."""
        return self._bins.sites[self._bin_of_slot[slots]]

    def reserve(self, capacity: int) -> None:
        self._bin_of_slot = grown(self._bin_of_slot, capacity, NO_BIN)

    def remove(self, vectors: Array, slots: Array) -> None:
        """Take out those of `slots` that are counted."""
        _accumulate(self._bins, self.anchors, vectors, slots, self._bin_of_slot, -1)
        self._bin_of_slot[slots] = NO_BIN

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
        used = np.flatnonzero(bins.totals[:, COUNT])
        # Floats are added in an order that does not depend on where the bins happen to be.
        used = used[np.lexsort((bins.reaches[used], cell_of_site[bins.sites[used]]))]
        starts = np.searchsorted(cell_of_site[bins.sites[used]], np.arange(len(sites)))
        totals = bins.totals[used]
        reaches = bins.reaches[used]
        counts = np.add.reduceat(totals[:, COUNT], starts)
        squares = (totals[:, SQUARES] + totals[:, FINE_SQUARES] / UNITS) / UNITS * reaches**2
        means = np.zeros((len(sites), self.anchors.shape[1]))
        _add_offsets(bins, used, cell_of_site, means)
        means /= counts[:, None]
        spreads = np.add.reduceat(squares, starts) - counts * np.einsum("ij,ij->i", means, means)
        centroids = (self.anchors[sites] + means).astype(self.anchors.dtype)
        return KMeansSummary(counts, centroids, np.maximum(spreads, 0))

    def _bins_for(self, keys: Array) -> Array:
        bins = self._bins
        used = np.flatnonzero(bins.totals[:, COUNT])
        bands = (np.frexp(bins.reaches[used])[1] - 1 - _LOWEST_BITS) // _BAND_BITS
        bin_of_key = np.full(len(self.anchors) * _BANDS, NO_BIN)
        bin_of_key[bins.sites[used] * _BANDS + bands] = used
        missing = np.flatnonzero(np.bincount(keys[bin_of_key[keys] == NO_BIN]))
        self._bins = bins = MomentBins(
            *(grown(column, len(used) + len(missing)) for column in bins)
        )
        bin_of_key[missing] = free = np.flatnonzero(bins.totals[:, COUNT] == 0)[: len(missing)]
        bins.sites[free] = missing // _BANDS
        bins.reaches[free] = 2.0 ** (_LOWEST_BITS + missing % _BANDS * _BAND_BITS)
        return bin_of_key[keys]


@loop
def _accumulate(
    bins: MomentBins, anchors: Array, vectors: Array, slots: Array, bin_of_slot: Array, sign: int
) -> None:
    for slot in slots:
        row = bin_of_slot[slot]
        if row == NO_BIN:
            continue
        vector = vectors[slot]
        anchor = anchors[bins.sites[row]]
        offsets = bins.offsets[row]
        scale = sign * UNITS / bins.reaches[row]
        for axis in range(len(vector)):
            offset = np.float64(vector[axis]) - np.float64(anchor[axis])
            offsets[axis] += np.int32(np.rint(offset * scale))
        square = wide_square(vector, anchor) / bins.reaches[row] ** 2 * UNITS
        bins.totals[row, COUNT] += sign
        bins.totals[row, SQUARES] += sign * np.int64(square)
        bins.totals[row, FINE_SQUARES] += sign * np.int64((square - np.int64(square)) * UNITS)


@loop
def _add_offsets(bins: MomentBins, used: Array, cell_of_site: Array, sums: Array) -> None:
    for row in used:
        total = sums[cell_of_site[bins.sites[row]]]
        unit = bins.reaches[row] / UNITS
        for axis in range(len(total)):
            total[axis] += bins.offsets[row, axis] * unit


# For each round.
MIN_SITES = 48
MAX_SITES = 1280
_MAX_SITES_PER_CLUSTER = 8
_MAX_NUMBERS = 1 << 20
# Short vectors get up to this many sites whatever k is, as long as they hold few numbers.
_CHEAP_SITES = 256
_FEW_NUMBERS = 1 << 14
# Up to this many new sites wait for those of later rounds, to share one pass over the vectors.
_MAX_UNMEASURED = 64


def round_size(k: int, width: int) -> int:
    """The sites in each round. An update's work and a summary's size are in proportion to it.

    With many clusters most points are near a border, so each cluster gets more cells.
    """
    wanted = k * min(max(k // 7, 2), _MAX_SITES_PER_CLUSTER)
    cheap = min(_FEW_NUMBERS // width, _CHEAP_SITES)
    return max(min(wanted, MAX_SITES, _MAX_NUMBERS // width), k, cheap, MIN_SITES)


class SiteCells:
    def __init__(self, table: PointTable, store: VectorStore, k: int, work: Work) -> None:
        self._table = table
        self._store = store
        self._work = work
        metric = table.metric
        self._round_size = round_size(k, metric.width)
        places = ROUNDS * self._round_size
        self._diagram = VoronoiDiagram(
            sites=np.full(places, VACANT),
            places=np.zeros((ROUNDS, 0), np.int32),
            squares=np.zeros((ROUNDS, 0)),
            touched=np.zeros(0, np.bool_),
            ranks=table.ranks,
            vectors=store.vectors,
        )
        self._keys = np.full(places, np.inf)
        self._moments = Moments(places, metric.width, metric.dtype)
        self._cell_of_place = np.full(places, VACANT)
        # What has happened since the last summary.
        self._lost = np.zeros(places, np.bool_)
        self._added: list[Array] = []
        self._added_count = 0

    def apply(self, journal: Array) -> None:
        """Take removed points out at once. Added ones wait, so that they share matrix products."""
        self._moments.reserve(self._table.capacity)
        removed = ~journal[journal < 0].astype(np.int64)
        if len(removed):
            self._moments.remove(self._store.vectors, removed)
            sites = self._diagram.sites
            self._lost |= (sites != VACANT) & ~self._table.live[sites]
            sites[self._lost] = VACANT
        if len(removed) < len(journal):
            self._added.append(journal[journal >= 0])
            self._added_count += len(self._added[-1])
        if self._added_count > 2 * self._table.capacity:
            self._added = [self._added_slots()]
            self._added_count = len(self._added[0])

    def summarize(self) -> KMeansSummary:
        self._fit_table()
        self._recount(self._catch_up())
        occupied = self._occupied()
        occupied = occupied[
            np.argsort(self._table.ranks[self._diagram.sites[occupied]], kind="stable")
        ]
        occupied = occupied[self._moments.sites_of(self._diagram.sites[occupied]) == occupied]
        self._cell_of_place[occupied] = np.arange(len(occupied))
        return self._moments.summary(occupied)

    def parts(self, slots: Array) -> Array:
        return self._cell_of_place[self._moments.sites_of(slots)]

    def members(self, cells: Array) -> Array:
        slots = self._table.live_slots()
        return slots[np.isin(self.parts(slots), cells)]

    def _fit_table(self) -> None:
        diagram = self._diagram
        capacity = self._table.capacity
        self._diagram = diagram._replace(
            places=_lengthened(diagram.places, capacity),
            squares=_lengthened(diagram.squares, capacity),
            touched=grown(diagram.touched, capacity),
            ranks=self._table.ranks,
            vectors=self._store.vectors,
        )

    def _added_slots(self) -> Array:
        """The live slots that were added since the last summary."""
        slots = np.sort(np.concatenate([np.zeros(0, np.int64), *self._added]))
        return slots[self._table.live[slots] & (np.diff(slots, prepend=-1) > 0)]

    def _occupied(self) -> Array:
        return np.flatnonzero(self._diagram.sites != VACANT)

    def _catch_up(self) -> Array:
        """Update the diagram, and return the slots that were visited.

        Those are the added ones if no site changed, and otherwise all live ones.
        """
        slots = added = self._added_slots()
        self._added = []
        self._added_count = 0
        unassign(self._diagram, added)
        self._assign_nearer(added, self._occupied())
        if self._lost.any():
            slots = self._table.live_slots()
            self._reassign_lost(slots, self._lost)
        self._lost[:] = False
        unmeasured = np.zeros(0, np.int64)
        for number in range(ROUNDS):
            changed = self._resample(number, slots, slots is not added, unmeasured)
            if changed.any():
                slots = self._table.live_slots() if slots is added else slots
                self._reassign_lost(slots, changed)
                taken = np.flatnonzero(changed & (self._diagram.sites != VACANT))
                unmeasured = np.concatenate([unmeasured, taken])
            if len(unmeasured) > _MAX_UNMEASURED or number == ROUNDS - 1:
                self._assign_nearer(slots, unmeasured)
                unmeasured = unmeasured[:0]
        return slots

    def _resample(self, number: int, slots: Array, from_scratch: bool, unmeasured: Array) -> Array:
        """Sample a round's sites again from `slots`. Return a mask of the changed places."""
        run = slice(number * self._round_size, (number + 1) * self._round_size)
        sites = self._diagram.sites[run]
        keys = self._keys[run]
        sample = SiteSample(number, sites.copy(), keys.copy())
        if from_scratch:
            # Keys may have changed. The old sites go first, so that few others need measuring.
            sample.slots[:] = VACANT
            sample.keys[:] = np.inf
            sample_sites(self._diagram, sample, sites[sites != VACANT], unmeasured)
        sample_sites(self._diagram, sample, slots, unmeasured)
        # Sites that stay keep their places.
        place_of = {slot: place for place, slot in enumerate(sites.tolist()) if slot != VACANT}
        places = np.array([place_of.get(slot, VACANT) for slot in sample.slots.tolist()])
        is_free = np.ones(len(places), np.bool_)
        is_free[places[places != VACANT]] = False
        places[places == VACANT] = np.flatnonzero(is_free)
        changed = np.zeros(len(self._keys), np.bool_)
        changed[run][places] = sites[places] != sample.slots
        sites[places] = sample.slots
        keys[places] = sample.keys
        return changed

    def _reassign_lost(self, slots: Array, lost: Array) -> None:
        """Find new sites for the points that had none, or had one in the mask `lost`."""
        orphans = np.zeros((ROUNDS, len(slots)), np.bool_)
        unassign_lost(self._diagram, slots, lost, orphans)
        staying = np.flatnonzero((self._diagram.sites != VACANT) & ~lost)
        for number in range(ROUNDS):
            self._assign_nearer(
                slots[orphans[number]], staying[staying // self._round_size == number]
            )
        self._work.reclusterings += int(lost.sum())

    def _assign_nearer(self, slots: Array, places: Array) -> None:
        self._work.distance_evaluations += assign_nearer(self._diagram, slots, places)

    def _recount(self, slots: Array) -> None:
        diagram = self._diagram
        moments = self._moments
        occupied = self._occupied()
        moved = slots[diagram.touched[slots]]
        diagram.touched[moved] = False
        moments.remove(diagram.vectors, moved)
        moments.anchors[:] = 0
        moments.anchors[occupied] = diagram.vectors[diagram.sites[occupied]]
        places = diagram.places[-1, moved].astype(np.int64)
        moments.add(diagram.vectors, moved, places, diagram.squares[-1, moved])


def _lengthened(rows: Array, length: int) -> Array:
    if rows.shape[1] >= length:
        return rows
    longer = np.zeros((len(rows), length), rows.dtype)
    longer[:, : rows.shape[1]] = rows
    return longer
