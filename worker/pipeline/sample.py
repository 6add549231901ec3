"""A bounded, even sample of a stream's inserts."""

import math
from collections.abc import Iterable

import numpy as np

from algorithms.arrays import Array
from algorithms.metric import Metric
from worker.events import INSERT, Events

_MOST_POINTS = 50_000
_MOST_NUMBERS = 4_000_000


class Sample:
    def __init__(self, metric: Metric, seed: int) -> None:
        self.metric = metric
        self.inserts = self.removals = 0
        # How many events each one that is added stands for.
        self.scale = 1.0
        self.seed, self._random = seed, np.random.default_rng(seed)
        self._size = min(_MOST_POINTS, _MOST_NUMBERS // metric.dimensions)
        self._lots = np.zeros(0)
        self.points = np.zeros((0, metric.dimensions), metric.dtype)
        self.times_s = np.zeros(0)

    def add_all(self, batches: Iterable[Events]) -> None:
        for events in batches:
            self.add(events)

    def add(self, events: Events) -> None:
        rows = np.flatnonzero((events.ops == INSERT) & (events.points.lengths > 0))
        self.inserts += len(rows)
        self.removals += int(np.count_nonzero(events.ops != INSERT))
        lots = np.concatenate([self._lots, self._random.random(len(rows))])
        kept = np.argsort(lots)[: self._size]
        first_vertices = events.points.values[events.points.offsets[rows]]
        self._lots = lots[kept]
        self.points = np.concatenate([self.points, first_vertices])[kept]
        self.times_s = np.concatenate([self.times_s, events.times_us[rows] / 1e6])[kept]

    def shares(self, window_s: float, half_life_s: float) -> Array:
        """What each sampled point weighs at the end of the stream."""
        ages_s = self.times_s.max(initial=-math.inf) - self.times_s
        return np.exp2(-ages_s / half_life_s) * (ages_s <= window_s)

    def live(self, shares: Array) -> int:
        """About what the whole stream weighs, if the sampled points weigh `shares`."""
        surviving = max(self.inserts - self.removals, self.inserts / 10) * self.scale
        return round(surviving * shares.sum() / max(1, len(shares)))
