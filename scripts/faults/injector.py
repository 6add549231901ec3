"""The faults. They know nothing of what is checked."""

import random
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle

from confluent_kafka import ElectionType, KafkaException
from confluent_kafka.admin import PartitionMetadata

from scripts.fleet import Fleet
from scripts.local_broker import LocalBroker, LocalCluster
from scripts.worker_process import WorkerProcess

# A little more than a worker's session, and than a broker's.
_FREEZE_S = 11, 14
_TIMEOUT_S = 5

KINDS = (
    "worker killed",
    "worker stopped",
    "worker frozen",
    "worker killed, and one joins in the restore",
    "leader killed",
    "coordinator killed",
    "broker frozen",
    "broker restarted",
)


def shuffled_kinds(seed: int) -> Iterator[str]:
    """Each kind once in every round, but three restarts in a row: a rolling restart."""
    shuffler = random.Random(seed)
    while True:
        for kind in shuffler.sample(KINDS, len(KINDS)):
            yield from [kind] * (3 if kind == "broker restarted" else 1)


class FaultInjector:
    def __init__(self, fleet: Fleet, cluster: LocalCluster, seed: int) -> None:
        self._fleet = fleet
        self._cluster = cluster
        self._random = random.Random(seed)
        self._restart_order = cycle(cluster.brokers)
        faults = (
            self._kill_worker,
            self._stop_worker,
            self._freeze_worker,
            self._join_in_a_restore,
            self._kill_leader,
            self._kill_coordinator,
            self._freeze_broker,
            self._restart_broker,
        )
        self._faults = dict(zip(KINDS, faults, strict=True))

    def inject(self, kind: str) -> None:
        """Block until the processes run again. A new worker may still be joining by then."""
        self._faults[kind]()
        self._fleet.wait_for(
            lambda: all(" started " in worker.log for worker in self._fleet.workers), "the start"
        )

    def _any_worker(self) -> WorkerProcess:
        return self._random.choice(self._fleet.workers)

    def _kill_worker(self) -> None:
        self._fleet.kill(self._any_worker())
        self._fleet.start()

    def _stop_worker(self) -> None:
        worker = self._any_worker()
        if status := self._fleet.stop(worker):
            raise RuntimeError(f"a worker ended with {status} on SIGTERM:\n{worker.log}")
        self._fleet.start()

    def _freeze_worker(self) -> None:
        worker = self._any_worker()
        worker.freeze()
        time.sleep(self._random.uniform(*_FREEZE_S))
        worker.thaw()

    def _join_in_a_restore(self) -> None:
        """A start outlasts a restore, so the newcomer waits, frozen, just before it would join."""
        fleet = self._fleet
        fleet.kill(self._any_worker())
        (survivor,) = list(fleet.workers)
        newcomer = fleet.start()
        while " started " not in newcomer.log and newcomer.exit_status is None:
            time.sleep(0.002)
        newcomer.freeze()
        fleet.wait_for(
            lambda: len(survivor.samples("shoal_shard_restoring")) == fleet.settings["shards"],
            "a restore to begin",
        )
        newcomer.thaw()

    def _kill_leader(self) -> None:
        names = self._fleet.names
        topic = self._random.choice([self._fleet.input, names.snapshots, *names.state])
        leader = self._random.choice(self._partitions(topic)).leader
        self._kill(self._cluster.brokers[leader - 1])

    def _kill_coordinator(self) -> None:
        group = self._random.choice(self._fleet.names.groups)

        def coordinator() -> int:
            client = self._fleet.clients.admin()
            found = client.describe_consumer_groups([group], request_timeout=_TIMEOUT_S)
            return found[group].result().coordinator.id

        self._kill(self._cluster.brokers[self._fleet.wait_for(coordinator, "a coordinator") - 1])

    def _kill(self, broker: LocalBroker) -> None:
        broker.kill()
        self._bring_back(broker)

    def _freeze_broker(self) -> None:
        broker = self._random.choice(self._cluster.brokers)
        broker.send_signal(signal.SIGSTOP)
        time.sleep(self._random.uniform(*_FREEZE_S))
        broker.send_signal(signal.SIGCONT)
        self._bring_back(broker)

    def _restart_broker(self) -> None:
        broker = next(self._restart_order)
        broker.stop()
        self._bring_back(broker)

    def _bring_back(self, broker: LocalBroker) -> None:
        """As an operator would: wait for the replicas to catch up, and spread the leaders again."""
        broker.start()
        self._fleet.wait_for(
            lambda: all(len(each.isrs) == len(each.replicas) for each in self._partitions()),
            "all replicas to be in sync",
        )
        with suppress(KafkaException):
            client = self._fleet.clients.admin()
            client.elect_leaders(ElectionType.PREFERRED).result()  # The client takes no timeout.

    def _partitions(self, topic: str | None = None) -> list[PartitionMetadata]:
        def look() -> list[PartitionMetadata] | None:
            topics = self._fleet.clients.admin().list_topics(topic, _TIMEOUT_S).topics.values()
            found = [partition for each in topics for partition in each.partitions.values()]
            return found if all(each.leader > 0 for each in found) else None

        return self._fleet.wait_for(look, "leaders")
