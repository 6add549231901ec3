"""DenStream as its paper states it, with every quantity worked out anew from the members.

The departures that docs/denstream.md lists are marked.
"""

import math
from dataclasses import dataclass, field

import numpy as np


@dataclass(eq=False)
class Micro:
    born: float
    potential: bool = False
    members: dict = field(default_factory=dict)  # id: (point, time)


class Oracle:
    def __init__(self, epsilon, half_life, mu, beta, average_linkage):
        self.epsilon = epsilon
        self.mu = mu
        self.beta = beta
        self.rate = 1 / half_life if half_life else 0
        self.period = half_life and round(half_life * math.log2(beta * mu / (beta * mu - 1)), 6)
        self.average_linkage = average_linkage
        self.now = None
        self.micros = []

    def features(self, members, now=None):
        """Weight, centre and radius."""
        points, times = map(np.array, zip(*members.values(), strict=True))
        weights = 2.0 ** (-self.rate * ((self.now if now is None else now) - times))
        center = weights @ points / weights.sum()
        squares = ((points - center) ** 2).sum(axis=1)
        return weights.sum(), center, math.sqrt(weights @ squares / weights.sum())

    def insert(self, id_, point, time):
        self.delete(id_)
        self.advance(time)
        added = {id_: (point, time)}
        micro = self.taker(added, point, True) or self.taker(added, point, False)
        if micro is None:
            micro = Micro(self.now)
            self.micros.append(micro)
        micro.members |= added
        micro.potential |= self.features(micro.members)[0] > self.beta * self.mu + 1e-9

    def taker(self, added, point, potential):
        def distance(micro):
            if self.average_linkage:  # Departure: the root-mean-square distance to the members.
                points, times = map(np.array, zip(*micro.members.values(), strict=True))
                squares = ((points - point) ** 2).sum(axis=1)
                return math.sqrt(np.average(squares, weights=2.0 ** (self.rate * times)))
            return np.linalg.norm(self.features(micro.members)[1] - point)

        micro = min(
            (m for m in self.micros if m.potential == potential), key=distance, default=None
        )
        radii = math.sqrt(2) if self.average_linkage else 2  # Departure: a limit on distance.
        if micro is None or distance(micro) > radii * self.epsilon:
            return None
        limit = max(self.epsilon, self.features(micro.members)[2])  # Departure: after removals.
        return micro if self.features(micro.members | added)[2] <= limit else None

    def delete(self, id_):
        for micro in self.micros:
            micro.members.pop(id_, None)
        self.micros = [micro for micro in self.micros if micro.members]

    def advance(self, time):
        if self.period and self.now is not None:
            for tick in range(int(self.now // self.period) + 1, int(time // self.period) + 1):
                self.micros = [m for m in self.micros if self.survives(m, tick * self.period)]
        self.now = time if self.now is None else max(self.now, time)

    def survives(self, micro, time):
        xi = (2 ** (-self.rate * (time - micro.born + self.period)) - 1) / (
            2 ** (-self.rate * self.period) - 1
        )
        least = self.beta * self.mu if micro.potential else xi
        return self.features(micro.members, time)[0] >= least

    def clusters(self, reach, near, on_sphere):
        """Sets of ids. `reach` and `near` are straight-line distances."""
        found = [(*self.features(micro.members)[:2], micro) for micro in self.micros]
        centers = {m: c / np.linalg.norm(c) if on_sphere else c for _, c, m in found}
        weights = {m: weight for weight, _, m in found if weight >= self.beta * self.mu}

        def distance(place, micro):
            return np.linalg.norm(place - centers[micro])

        def is_dense(place):  # Departure: neighbours add to the weight that makes a core.
            return self.mu * (1 - 1e-9) <= sum(
                min(weight, self.mu) * max(0, 1 - distance(place, other) / reach)
                for other, weight in weights.items()
            )

        def are_linked(a, b):  # Departure: it must be dense between them too.
            return distance(centers[a], b) <= reach and is_dense((centers[a] + centers[b]) / 2)

        cores = [micro for micro in weights if is_dense(centers[micro])]
        groups = []
        for core in cores:
            linked = [g for g in groups if any(are_linked(core, other) for other in g)]
            groups = [g for g in groups if g not in linked] + [{core}.union(*linked)]

        def with_borders(group, cores):
            members = set(group)
            for micro in set(centers) - set(cores):
                core = min(cores, key=lambda core: distance(centers[micro], core))
                # Departure: an outlier near a core counts too.
                limit = reach if micro in weights else near
                if core in group and distance(centers[micro], core) <= limit:
                    members.add(micro)
            return members

        def weight_of(group):
            return sum(weights.get(micro, 0) for micro in with_borders(group, cores))

        groups = [group for group in groups if weight_of(group) >= self.mu * (1 - 1e-9)]
        cores = [core for core in cores if any(core in group for group in groups)]
        return {
            frozenset(id_ for micro in with_borders(group, cores) for id_ in micro.members)
            for group in groups
        }
