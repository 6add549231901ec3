"""The route, shard and merge tasks together, without a broker."""

import random
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tests.events import delete, forget, insert, scattered
from tests.worker.runtime.memory import INPUT, START_S, MemoryWorker
from worker.erasure import trimming
from worker.erasure.deadline import SegmentTimes
from worker.kafka.names import Partition
from worker.kafka.transactions import Transaction
from worker.pipeline import shard
from worker.pipeline.blocks import Block, source_of
from worker.pipeline.merge import MergerState
from worker.runtime import shard_task
from worker.runtime.task_manager import SummaryTimer
from worker.storage.codec import pack

DENSE = {"models": "denstream", "radius": "300km"}


def event_time_s(worker):
    return datetime.fromisoformat(worker.snapshot()["event_time"]).timestamp()


@pytest.mark.parametrize(
    ("stamped_s", "claimed_s", "counted_s"), [(-600, 3000, -599), (-600, -700, -700), (900, 900, 1)]
)
def test_event_time_is_held_to_the_record_and_the_wall_clock(stamped_s, claimed_s, counted_s):
    worker = MemoryWorker(idle_clock=False)
    worker.send(insert("a", at=START_S + stamped_s, ts=START_S + claimed_s))
    worker.run(3)

    assert event_time_s(worker) == START_S + counted_s


def test_dropped_inserts_do_not_move_the_clock():
    worker = MemoryWorker(idle_clock=False, shards=3, window="1h", bounds="0,0,9,9")
    worker.send(forget(subject="u"), forget("barred"), insert("a", ts=10**9), insert("a", ts=10**9))
    late = {"ts": 10**9 + 7200}
    worker.send(
        insert("b", subject="u", **late), insert("barred", **late), insert("c", (50, 50), **late)
    )
    worker.run(5)

    assert (event_time_s(worker), worker.snapshot()["points"]) == (10**9, 1)


def test_a_lone_first_point_expires_too():
    worker = MemoryWorker(window="40s", deadline_s=100)
    worker.send(insert("a"))
    worker.run(10)
    assert (worker.snapshot()["points"], worker.snapshot()["event_time"]) == (1, None)

    worker.run(70)
    assert worker.snapshot()["points"] == 0


def test_after_a_pause_one_insert_moves_the_clock_by_as_much():
    worker = MemoryWorker(idle_clock=False, window="1h")
    worker.send(insert("a"), insert("b"))
    worker.run(3)
    worker.cluster.now_s += 86400
    worker.send(insert("c"))
    worker.run(3)

    assert worker.snapshot()["points"] == 1


def test_offsets_are_published_only_once_every_shard_has_expired_its_points():
    worker = MemoryWorker(idle_clock=False, shards=4, window="1h")
    worker.send(*(insert(n, ts=10**9) for n in range(40)))
    worker.run(3)
    worker.send(*[insert("new", ts=10**9 + 7200)] * 2)
    worker.run(5)

    points = [
        at["points"] for at in worker.published("snapshots") if at["offsets"]["in"]["0"] == 42
    ]
    assert set(points) == {1}


@pytest.mark.parametrize("idle_clock", [True, False])
def test_an_idle_clock_runs_on_from_where_it_stands_also_through_a_restart(idle_clock):
    worker = MemoryWorker(idle_clock=idle_clock, shards=2, half_life="100s", min_weight=6, **DENSE)
    worker.send(*(insert(n, ts=10**9) for n in range(100)))
    worker.run(20)
    worker.cluster.now_s += 160
    worker.restart()
    worker.run(20)
    passed_s = event_time_s(worker) - 10**9

    assert passed_s == (pytest.approx(195, abs=5) if idle_clock else 0)
    (hotspot,) = worker.snapshot()["denstream"]["clusters"]
    assert hotspot["weight"] == pytest.approx(100 * 0.5 ** (passed_s / 100), rel=0.01)


def test_the_clock_stands_while_input_is_unread_and_never_passes_the_wall_clock():
    worker = MemoryWorker()
    worker.send(insert("a"), delete("b"))
    worker.readable = 1
    worker.run(30)
    assert event_time_s(worker) == START_S

    worker.readable = None
    worker.send(insert("now"))
    worker.run(30)
    assert 0 <= worker.cluster.now_s - event_time_s(worker) <= 13


@pytest.mark.parametrize(
    ("flags", "most_s"),
    [({}, 12), ({"window": "40s"}, 3), (DENSE | {"half_life": "40s"}, 3)],
)
def test_an_idle_clock_moves_rarely_unless_points_age_fast(flags, most_s):
    worker = MemoryWorker(**flags)
    worker.send(insert("a"), insert("b"))
    worker.run(60)
    times = [datetime.fromisoformat(at["event_time"]) for at in worker.published("snapshots")]
    steps_s = [(later - earlier).total_seconds() for earlier, later in pairwise(times[2:])]

    assert most_s / 2 <= max(steps_s) <= most_s


@pytest.mark.parametrize(("unread", "is_backlog"), [(100, False), (6000, True)])
def test_input_on_the_brokers_is_a_backlog_only_while_some_of_it_arrives(unread, is_backlog):
    worker = MemoryWorker()
    worker.send(*scattered(10 + unread, seed=1))
    worker.readable = 10
    worker.run(1)
    assert (worker.router.is_busy, worker.router.has_backlog) == (False, is_backlog)

    worker.run(1)
    assert not worker.router.has_backlog


@pytest.mark.parametrize(
    ("round_s", "has_quota", "has_backlog", "every_s"),
    [
        (0.25, False, False, 1),
        (0.25, True, False, 1),
        (0.25, False, True, 2.75),
        (2, False, True, 7),
        (8, True, False, 16),
        (8, True, True, 16),
    ],
)
def test_summaries_rest_only_under_a_quota_or_in_a_backlog(
    round_s, has_quota, has_backlog, every_s
):
    schedule = SimpleNamespace(interval_s=1, heartbeat_s=12)
    timer = SummaryTimer()
    began_s = [-100]
    for now_s in (step / 8 for step in range(400)):
        # A shard says that it is summarising until the turn in which its round ends.
        is_summarizing = now_s < began_s[-1] + round_s
        if timer.begin_if_due(now_s, schedule, is_summarizing, has_quota, has_backlog):
            began_s.append(now_s)

    assert {later - earlier for earlier, later in pairwise(began_s[1:])} == {every_s}


def test_nothing_is_published_after_a_reset_until_the_input_is_read_as_far_as_before():
    reached = {source_of(*INPUT): 3}
    worker = MemoryWorker(
        first_state=MergerState(9, publish_from=reached, assign_from=reached), assignments=True
    )
    worker.send(insert("deleted"), insert("kept"), delete("deleted"), insert("new"))
    worker.readable = 2
    worker.run(20)
    assert worker.published("snapshots") == []

    worker.readable = None
    worker.run(3)
    first = worker.published("snapshots")[0]
    assert (first["sequence"], first["points"]) == (10, 2)
    assert [each["id"] for each in worker.published("assignments")] == ["new"]


@pytest.mark.parametrize("seed", range(5))
def test_receipts_and_assignments_come_once_through_aborts_and_restarts(seed):
    rng = random.Random(seed)
    worker = MemoryWorker(deadline_s=60, shards=2, assignments=True, group_field="city")
    worker.cluster.fails = lambda _: rng.random() < 0.2
    for step in range(40):
        worker.send(insert(step, city=step % 3), delete(step - 5, request=f"r{step}"))
        worker.run(1)
        if rng.random() < 0.1:
            worker.restart()
    worker.cluster.fails = lambda _: False
    worker.run(8)
    assignments = worker.published("assignments")
    snapshots = worker.published("snapshots")

    assert sorted(at["request"] for at in worker.published("receipts")) == sorted(
        f"r{n}" for n in range(40)
    )
    assert sorted(int(each["id"]) for each in assignments if each) == list(range(40))
    assert assignments.count(None) == 35
    assert [each["sequence"] for each in snapshots] == list(range(1, len(snapshots) + 1))
    assert {each["group"]: each["points"] for each in snapshots if each["group"]} == {
        "0": 2,
        "1": 1,
        "2": 2,
    }


def test_a_receipt_has_its_deadline_and_every_log_is_erased_by_then():
    worker = MemoryWorker(deadline_s=200, half_life="none", **DENSE)
    worker.send(*scattered(50, seed=0))
    worker.run(10)
    worker.send(forget("p1", request="r"))
    worker.run(2)
    (receipt,) = worker.published("receipts")
    at_s, erased_by_s = (
        datetime.fromisoformat(receipt[at]).timestamp() for at in ("at", "erased_by")
    )
    worker.run(200 - worker.context.deployment.schedule.deletion_s, step_s=2)

    assert erased_by_s == at_s + 200
    logs = [Partition(topic) for topic in (*worker.names.state, worker.names.snapshots)]
    assert worker.cluster.erased_before_s(*logs) > at_s
    assert worker.context.metrics.registry.get_sample_value("shoal_rebuilds_total") == 1


def test_with_long_segments_the_log_stays_short_and_no_erasure_is_claimed_early(monkeypatch):
    monkeypatch.setattr(trimming, "LEAST_LOG_BYTES", 40_000)  # Some ten blocks.
    worker = MemoryWorker(deadline_s=86400, segments=SegmentTimes(10800, 10800, 60))
    routed = Partition(worker.names.routed)
    checkpoints = Partition(worker.names.checkpoints)
    worker.send(insert("a"), delete("a"))
    worker.run(20_000, step_s=200)
    cluster = worker.cluster

    assert len(cluster.logs[routed]) - cluster.starts[routed] <= 12
    assert cluster.trims[checkpoints][-1][1] > START_S
    for asked_s, erases_before_s in cluster.trims[checkpoints]:
        assert erases_before_s <= asked_s - 10800


@pytest.mark.parametrize("traffic", ["one busy group", "ever new groups"])
def test_a_forgotten_point_leaves_the_summaries_although_time_is_short(traffic, monkeypatch):
    monkeypatch.setattr(shard_task, "SLICE_S", 0)
    worker = MemoryWorker(deadline_s=60, group_field="city")
    worker.send(
        insert("secret-id", city="busy"), insert("a", city="quiet"), insert("b", city="calm")
    )
    worker.run(5)
    worker.send(forget("secret-id"))
    for step in range(100):
        city = "busy" if traffic == "one busy group" else step // 2
        worker.send(insert("moving", (step % 80, 0), city=city))
        worker.run(0.5, step_s=0.5)

    assert not worker.holds(b"secret-id", "summaries")


def test_a_worker_that_missed_a_reset_changes_nothing():
    worker = MemoryWorker()
    worker.send(insert("old", ts=10**9), insert("new"))
    config = replace(worker.context.deployment.dynamic, version=3, window_us=10**6)
    transaction = Transaction()
    transaction.put(
        Partition(worker.names.routed), pack(Block(0, config, token="of the old state"))
    )
    worker.cluster.commit(transaction)
    worker.run(5)

    assert worker.snapshot()["points"] == 2


def test_what_expires_while_the_input_is_read_again_gets_no_null():
    events = [insert("a", ts=10**9), *(insert(n, ts=10**9 + 9999) for n in range(9))]
    reached = {source_of(*INPUT): 11}
    state = MergerState(publish_from=reached, assign_from=reached)
    worker = MemoryWorker(first_state=state, assignments=True, window="1h", shards=16)
    worker.send(*events, insert("a", ts=10**9 + 9999))
    worker.readable = 10
    worker.run(5)
    worker.readable = None
    worker.run(5)

    assert (worker.snapshot()["points"], worker.published("assignments")) == (10, [])


def test_a_shards_offset_stands_still_while_its_assignments_pile_up(monkeypatch):
    monkeypatch.setattr(shard, "MOST_PENDING_ASSIGNMENTS", 2)
    worker = MemoryWorker(assignments=True)
    routed = Partition(worker.names.routed)
    merges = Partition(worker.names.merges)
    worker.send(insert("first"))
    worker.run(3)
    worker.cluster.fails = lambda transaction: merges in transaction.offsets
    worker.send(*map(insert, range(5)))
    committed = worker.cluster.offsets[routed]
    worker.run(10)
    assert worker.cluster.offsets[routed] == committed

    worker.cluster.fails = lambda _: False
    worker.run(10)
    assert worker.cluster.offsets[routed] > committed
    assert len(worker.published("assignments")) == 6
