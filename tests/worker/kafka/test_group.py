"""No member keeps a group waiting, whatever becomes of its worker's loop."""

import time
from contextlib import closing, suppress
from secrets import token_hex

import pytest
from confluent_kafka import KafkaException

from scripts.worker_process import wait_for
from worker.config.settings import Settings
from worker.kafka.admin import Admin
from worker.kafka.clients import Clients
from worker.kafka.group import GroupMember

PATIENCE_S = 50  # Far less than any client's default `max.poll.interval.ms`.


@pytest.fixture
def join(new_fleet):
    fleet = new_fleet()
    topic = fleet.create_input(2)
    properties = {"session.timeout.ms": "3000", "heartbeat.interval.ms": "200"}
    clients = Clients(Settings(bootstrap=fleet.clients.bootstrap, kafka=properties))
    return lambda **more: closing(GroupMember(clients, fleet.names.route_group, [topic], **more))


def await_partitions(member, count):
    wait_for(lambda: member.poll() or len(member.assignment) == count, "partitions", PATIENCE_S)


def test_a_blocked_loop_holds_up_no_rebalance_and_cannot_commit_what_it_lost(join):
    with join() as blocked:
        await_partitions(blocked, 2)
        with join() as newcomer:
            await_partitions(newcomer, 1)

            assert len(blocked.assignment) == 2
            assert blocked.metadata is None
            blocked.poll()
            assert len(blocked.assignment) == 1
            assert blocked.assignment.keys().isdisjoint(newcomer.assignment)
            assert blocked.metadata is not None


def test_a_loop_that_computes_for_long_keeps_its_share(join, monkeypatch):
    monkeypatch.setattr(time, "process_time", time.monotonic)  # As with a whole core in use.
    with join(stuck_after_s=1) as busy:
        await_partitions(busy, 2)
        time.sleep(2)
        with join() as newcomer:
            await_partitions(newcomer, 1)


def test_a_stuck_loop_loses_its_partitions_and_joins_again(join):
    """Its client goes on sending heartbeats, so the session alone would never end."""
    with join(stuck_after_s=1) as stuck:
        await_partitions(stuck, 2)
        with join() as other:
            await_partitions(other, 2)
        wait_for(lambda: stuck.poll() or stuck.epoch > 1, "a new assignment", PATIENCE_S)
        await_partitions(stuck, 2)


def member_of(bootstrap, properties):
    clients = Clients(Settings(bootstrap=bootstrap, name=f"m{token_hex(4)}", kafka=properties))
    admin = Admin(clients)
    admin.create(clients.names.routed, 2, 1, {})
    return admin, lambda: closing(
        GroupMember(clients, clients.names.shard_group, [clients.names.routed])
    )


def test_a_member_whose_session_ended_with_its_broker_down_leaves_no_ghost(new_broker):
    broker = new_broker()
    counts = set()
    admin, join = member_of(broker.bootstrap, {})

    def is_back():
        with suppress(KafkaException):
            counts.add(admin.workers())
        return member.poll() or len(member.assignment) == 2

    with join() as member:
        await_partitions(member, 2)
        broker.kill()
        await_partitions(member, 0)
        broker.start()
        wait_for(is_back, "the partitions", PATIENCE_S)

    assert max(counts) == 1


def test_a_member_that_closes_is_out_of_the_group(bootstrap):
    admin, join = member_of(bootstrap, {"session.timeout.ms": "60000"})
    with join() as member:
        await_partitions(member, 2)
        assert admin.workers() == 1

    assert admin.workers() == 0


def test_a_fenced_member_joins_again(bootstrap):
    _, join = member_of(bootstrap, {"group.instance.id": "same"})
    with join() as fenced:
        await_partitions(fenced, 2)
        with join():
            wait_for(lambda: fenced.poll() or fenced.epoch > 1, "a new assignment", PATIENCE_S)
        await_partitions(fenced, 2)
