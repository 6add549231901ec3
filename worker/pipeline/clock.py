"""The stream's clock, which drives the window and the fading of weights.

It is the greatest event time of any insert that was accepted, with two exceptions. An insert moves
it by more than a step only as far as the inserts just before it agree, so a lone wrong time expires
nothing. And while all input is read, it runs on with the brokers' time.

A router works out where the recent inserts agree (`RecentTimes`). Each shard follows the inserts
that it accepts (`store/ordering.py`). The merger sends the greatest of the shards' clocks back to
all of them (`Merger.advance_clock`).
"""

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.compiled import loop
from worker.pipeline.config import DynamicConfig, StaticConfig, models_of
from worker.pipeline.store.tombstones import NEVER

_MOST_AGREEING = 8


def shortest_span_us(static: StaticConfig, dynamic: DynamicConfig) -> int:
    """The shortest of the window and the half-lives, or 0 if points do not age."""
    half_lives_us = (
        model.half_life_us
        for group in (None, *dynamic.group_models)
        for model in models_of(static, dynamic, group).values()
    )
    return min(filter(None, (dynamic.window_us, *half_lives_us)), default=0)


def clock_step_us(static: StaticConfig, dynamic: DynamicConfig) -> int:
    """How far one insert may move the clock on its own, or 0 for any distance."""
    return shortest_span_us(static, dynamic) // 2


class RecentTimes:
    """The event times of the last inserts that one router has read."""

    def __init__(self, step_us: int) -> None:
        self._step_us = step_us
        self._ring = np.full(_MOST_AGREEING, NEVER)
        self._count = np.zeros(1, np.int64)

    def add(self, times_us: Array, is_insert: Array) -> Array:
        """For each of the next edits, the time that the stream has surely reached with it."""
        reached_us = times_us.copy()
        if self._step_us:
            _agree(self._ring, self._count, self._step_us, is_insert, reached_us)
        return reached_us


@loop
def _agree(ring: Array, count: Array, step_us: int, is_insert: Array, times_us: Array) -> None:
    """Replace each insert's time by the latest recent one within a step of the earliest.

    As many inserts count as recent as their number so far has digits, and at least two. A longer
    stream has more to lose, and more chances for wrong times to come in a row.
    """
    for row in range(len(times_us)):
        if not is_insert[row]:
            continue
        ring[count[0] % _MOST_AGREEING] = times_us[row]
        count[0] += 1
        recent = 2
        bound = 100
        while count[0] >= bound and recent < _MOST_AGREEING:
            recent += 1
            bound *= 10
        earliest_us = times_us[row]
        for back in range(2, recent + 1):
            earliest_us = min(earliest_us, ring[(count[0] - back) % _MOST_AGREEING])
        times_us[row] = earliest_us
        for back in range(1, recent + 1):
            time_us = ring[(count[0] - back) % _MOST_AGREEING]
            if time_us - step_us <= earliest_us:
                times_us[row] = max(times_us[row], time_us)
