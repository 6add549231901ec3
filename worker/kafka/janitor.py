"""A thread that surveys the topics and trims them, so that the worker's loop never waits."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from confluent_kafka import KafkaException

from worker.errors import ShoalError
from worker.kafka.admin import Admin, TopicIds
from worker.kafka.faults import endure, patiently
from worker.kafka.names import Names, Place

_SURVEY_EVERY_S = 1.0


class Outlook(NamedTuple):
    taken_s: float  # No offset below is older than this.
    input_ids: TopicIds
    input_ends: dict[Place, int]
    routed_ends: dict[Place, int]
    backlog: int  # Routed records that the slowest shard has yet to commit.


class Janitor:
    def __init__(
        self, admin: Admin, names: Names, inputs: Sequence[str], shards: int, sweep_s: float
    ) -> None:
        self._admin, self._names, self._inputs, self._sweep_s = admin, names, inputs, sweep_s
        self._routed = [Place(names.routed, shard) for shard in range(shards)]
        self._lock = threading.Lock()
        self._wanted: dict[Place, tuple[int, float]] = {}
        self._sweeping: dict[Place, deque[tuple[float, float]]] = defaultdict(deque)
        self._erased_before_s: dict[Place, float] = {}
        self._stop = threading.Event()
        self.failure: ShoalError | None = None
        self.outlook = patiently(self._survey)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def trim(self, place: Place, start: int, erases_before_s: float) -> None:
        """Have a log trimmed soon, which erases all that was removed before `erases_before_s`."""
        with self._lock:
            self._wanted[place] = (start, erases_before_s)

    def erased_before_s(self, *places: Place) -> float:
        """What was removed before this time has left the brokers' disks, in all of `places`."""
        return min(self._erased_before_s.get(place, -math.inf) for place in places)

    def close(self) -> None:
        self._stop.set()
        self._thread.join(timeout=2)

    def _run(self) -> None:
        try:
            while not self._stop.wait(_SURVEY_EVERY_S / 4):
                self._endure(self._trim, "trimming a log")
                if time.time() - self.outlook.taken_s >= _SURVEY_EVERY_S:
                    self._endure(self._refresh, "reading the topics' ends")
        except ShoalError as error:
            self.failure = error

    def _endure(self, action: Callable[[], None], doing: str) -> None:
        try:
            action()
        except KafkaException as error:
            endure(error, doing)

    def _refresh(self) -> None:
        self.outlook = self._survey()

    def _survey(self) -> Outlook:
        taken_s, admin = time.time(), self._admin
        ids = admin.ids(self._inputs)
        input_ends, routed_ends = admin.ends(admin.places(self._inputs)), admin.ends(self._routed)
        committed = admin.committed(self._names.shard_group, self._routed, settled=False)
        backlog = max(end - committed.get(place, 0) for place, end in routed_ends.items())
        return Outlook(taken_s, ids, input_ends, routed_ends, backlog)

    def _trim(self) -> None:
        for place, sweeping in self._sweeping.items():
            while sweeping and sweeping[0][0] <= time.time():
                self._erased_before_s[place] = sweeping.popleft()[1]
        with self._lock:
            wanted = dict(self._wanted)
        if not wanted:
            return
        self._admin.trim({place: start for place, (start, _) in wanted.items()})
        with self._lock:
            for place, trim in wanted.items():
                self._sweeping[place].append((time.time() + self._sweep_s, trim[1]))
                if self._wanted[place] == trim:
                    del self._wanted[place]
