"""The tasks under a small budget of bytes, and how the budget and the clock are set."""

import time
from collections import Counter

import pytest

from tests.events import forget, scattered
from tests.worker.runtime.memory import MemoryWorker
from worker.kafka.names import Partition
from worker.kafka.reader import Record
from worker.kafka.transactions import BrokerClock, ByteBudget

SMALL = 32_000


def test_no_transaction_is_much_larger_than_the_budget():
    worker = MemoryWorker(deadline_s=200, assignments=True, group_field="city")
    worker.context.budget.bytes = SMALL
    sizes = []
    worker.cluster.fails = lambda transaction: sizes.append(transaction.bytes)
    events = scattered(6000, seed=1)
    worker.send(*(event | {"city": n % 200} for n, event in enumerate(events)), forget("nobody"))
    worker.run(300, step_s=0.25)

    assert worker.cluster.starts[Partition(worker.names.routed)] > 0
    assert len({snapshot["group"] for snapshot in worker.published("snapshots")}) == 200
    assigned = Counter(each["id"] for each in worker.published("assignments"))
    assert assigned == Counter(event["id"] for event in events)
    assert max(sizes) < 4 * SMALL


@pytest.mark.parametrize("is_committed", [False, True], ids=["aborted", "outcome unknown"])
def test_a_long_checkpoint_gets_through_though_every_third_transaction_fails(is_committed):
    worker = MemoryWorker(deadline_s=200)
    cluster = worker.cluster
    checkpoints = Partition(worker.names.checkpoints)
    worker.send(*scattered(5000, seed=1))
    worker.run(3)
    worker.context.budget.bytes = SMALL
    attempts = []

    def fails(transaction):
        if all(partition != checkpoints for partition, _, _ in transaction.records):
            return False
        attempts.append(transaction)
        if len(attempts) % 3:
            return False
        if is_committed:
            for partition, _, value in transaction.records:
                log = cluster.logs[partition]
                log.append(Record(len(log), cluster.now_s, value))
        return True

    cluster.fails = fails
    worker.send(forget("p0"))
    worker.run(200)
    assert len(attempts) > 9
    assert cluster.starts[Partition(worker.names.routed)] > 0

    worker.restart()
    worker.run(1)
    assert len(worker.shards[0].state.shard.store.table) == 4999


def test_a_checkpoint_starts_over_with_smaller_parts_if_the_budget_falls_below_them():
    worker = MemoryWorker(deadline_s=200)
    worker.send(*scattered(5000, seed=1))
    worker.run(3)
    budget = worker.context.budget
    failures = []

    def fails(transaction):
        parts = [value for at, _, value in transaction.records if at.topic.endswith("checkpoints")]
        if is_too_large := sum(map(len, parts)) > 3 * SMALL:
            failures.append(transaction)
            budget.bytes = SMALL
        return is_too_large

    worker.cluster.fails = fails
    worker.send(forget("p0"))
    worker.run(200)

    assert len(failures) == 1
    assert worker.cluster.starts[Partition(worker.names.routed)] > 0


def test_the_budget_shrinks_when_throttled_and_grows_back_once_that_has_ended(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    budget = ByteBudget()
    most_bytes = budget.bytes
    budget.adjust(800_000, is_committed=True, took_s=0.1, throttle_s=3)
    budget.adjust(100_000, is_committed=True, took_s=0.1, throttle_s=0)
    assert budget.bytes == 100_000
    budget.adjust(100_000, is_committed=False, took_s=4, throttle_s=0)
    assert budget.bytes == SMALL

    monkeypatch.setattr(time, "monotonic", lambda: 60)
    for _ in range(10):
        budget.adjust(budget.bytes, is_committed=True, took_s=0.1, throttle_s=0)
    assert budget.bytes == most_bytes


@pytest.mark.parametrize(("local_s", "learned_s"), [(90_000, 5001), (0, 5000), (5000.5, 5000.5)])
def test_the_clock_moves_only_as_far_as_an_append_time_proves(monkeypatch, local_s, learned_s):
    monkeypatch.setattr(time, "monotonic", lambda: 11)
    monkeypatch.setattr(time, "time", lambda: local_s)
    clock = BrokerClock()
    clock.observe(5_000_000, sent_at=10, delivered_at=11)

    assert clock.time() == pytest.approx(learned_s, abs=0.002)
