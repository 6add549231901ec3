"""Clients that a broker's shutdown leaves with no broker to ask."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial

from confluent_kafka import KafkaException

from scripts.fleet import centres
from scripts.worker_process import wait_for
from tests.events import delete, insert
from worker import logs
from worker.config.settings import Settings
from worker.kafka.admin import Admin
from worker.kafka.clients import Clients
from worker.kafka.group import GroupMember
from worker.kafka.names import Partition
from worker.kafka.reader import LogReader

# With these a client hears the empty list of brokers in most shutdowns, and never starts over.
PRONE = {"metadata.recovery.strategy": "none", "topic.metadata.refresh.interval.ms": "5"}
RESTARTS = 10
REPLACED = "lost all its brokers"


def test_readers_and_members_carry_on(new_fleet, new_broker, monkeypatch):
    broker = new_broker()
    warnings = []
    monkeypatch.setattr(logs, "warn", lambda message, **_: warnings.append(message))
    fleet = new_fleet(broker)
    place = Partition(fleet.create_input(1))
    properties = PRONE | {"session.timeout.ms": "3000", "max.poll.interval.ms": "20000"}
    clients = Clients(Settings(bootstrap=broker.bootstrap, kafka=properties))
    with ExitStack() as stack:
        readers = [stack.enter_context(closing(LogReader(clients))) for _ in range(3)]
        cursors = {reader.open(place, 0): [] for reader in readers}
        members = [
            stack.enter_context(closing(GroupMember(clients, f"{fleet.name}.{n}", [place.topic])))
            for n in range(3)
        ]

        def turn():
            for each in (*readers, *members):
                each.poll()
            for cursor, offsets in cursors.items():
                offsets += [entry.offset for entry in cursor.records()]

        def all_work(sent):
            turn()
            has_read = all(offsets == list(range(sent)) for offsets in cursors.values())
            return has_read and all(each.assignment for each in members)

        for sent in range(1, RESTARTS + 2):
            fleet.send([insert(sent)])
            wait_for(lambda sent=sent: all_work(sent), "all clients to work", patience_s=120)
            if sum(REPLACED in warning for warning in warnings) >= 3:
                break
            broker.stop()
            for _ in range(50):  # Longer than a session, so that each member must join anew.
                turn()
                time.sleep(0.1)
            broker.start()
    assert sum(REPLACED in warning for warning in warnings) >= 3


def test_admins_carry_on(new_fleet, new_broker):
    broker = new_broker()
    place = Partition(new_fleet(broker).create_input(1))
    clients = Clients(Settings(bootstrap=broker.bootstrap, kafka=PRONE))

    def ask(admin):
        with suppress(KafkaException):
            return admin.partitions([place.topic])

    def ask_through(restart, admin):
        while not restart.done():
            ask(admin)
        return wait_for(lambda: ask(admin), "an answer", patience_s=60)

    with ThreadPoolExecutor(9) as pool:
        admins = [Admin(clients) for _ in range(8)]
        for _ in range(2):
            restart = pool.submit(lambda: (time.sleep(1), broker.stop(), broker.start()))
            assert list(pool.map(partial(ask_through, restart), admins)) == [[place]] * 8
            restart.result()


def test_a_worker_carries_on(new_fleet, new_broker):
    broker = new_broker()
    fleet = new_fleet(broker, **{f"kafka_{key.replace('.', '_')}": PRONE[key] for key in PRONE})
    fleet.create_input(1)
    fleet.send([insert(0)])
    worker = fleet.start()
    fleet.caught_up()
    for number in range(1, RESTARTS + 1):
        broker.stop()
        broker.start()
        fleet.input_ends()
        fleet.send([delete(number - 1), insert(number)])
        assert centres(fleet.caught_up()) == [str(number)]
        if REPLACED in worker.log:
            break
    assert REPLACED in worker.log
