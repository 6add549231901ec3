"""The (6+ε) sliding-window k-center of Cohen-Addad, Schwiegelshohn and Sohler (ICALP 2016).

For each guess γ it keeps up to k + 1 attraction points more than 2γ apart, the newest point near
each of them as its representative, and the orphans: representatives whose attraction point has
gone. Points are three-dimensional vectors, and are named by their place in the stream.
"""

from collections.abc import Iterable

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.compiled import kernel
from scripts.baselines.chords import square_between


def sliding_centers(
    stream: Array, window: int, k: int, reaches: Iterable[float], ends: Array
) -> list[Array]:
    """Centres for the window that stops before each of `ends`, from the lowest guess that holds.

    `reaches` are the straight lines for 2γ, rising. The first must be too short for any window.
    """
    found: dict[int, Array] = {}
    for number, reach in enumerate(reaches):
        for query, centers in enumerate(_follow(stream, window, k, reach**2, ends)):
            if centers[0] >= 0:
                found.setdefault(query, centers[centers >= 0])
        if found and number == 0:
            raise ValueError("the lowest guess is too high")
        if len(found) == len(ends):
            return [found[query] for query in range(len(ends))]
    raise ValueError("the highest guess is too low")


@kernel
def _follow(stream: Array, window: int, k: int, limit: float, ends: Array) -> Array:
    """One guess over the whole stream. A row of centres for each end, all -1 where it fails."""
    answers = np.full((len(ends), k), -1)
    attractors = [0]
    representatives = [0]
    orphans = [0][:0]
    query = 0
    for point in range(1, ends[-1]):
        if attractors[0] <= point - window:
            attractors.pop(0)
            orphans.append(representatives.pop(0))
        is_attracted = False
        for number in range(len(attractors)):
            if square_between(stream, point, attractors[number]) <= limit:
                representatives[number] = point
                is_attracted = True
        if not is_attracted:
            attractors.append(point)
            representatives.append(point)
            if len(attractors) > k + 1:
                attractors.pop(0)
                orphans.append(representatives.pop(0))
            # The guess fails for as long as k + 1 attractors live, so older orphans are of no use.
            oldest = attractors[0] if len(attractors) > k else point - window + 1
            orphans = [orphan for orphan in orphans if orphan >= oldest]
        if point + 1 == ends[query]:
            living = [orphan for orphan in orphans if orphan > point - window]
            _cover(stream, attractors + representatives + living, limit, answers[query])
            query += 1
    return answers


@kernel
def _cover(stream: Array, kept: list[int], limit: float, centers: Array) -> None:
    count = 0
    for point in kept:
        is_covered = False
        for center in centers[:count]:
            is_covered |= square_between(stream, point, center) <= limit
        if not is_covered:
            if count == len(centers):
                centers[:] = -1
                return
            centers[count] = point
            count += 1
