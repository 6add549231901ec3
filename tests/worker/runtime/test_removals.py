"""A removal holds whatever the producers' clocks, the order of reading and the resets."""

import time

from scripts.fleet import centres
from tests.events import delete, forget, insert, scattered, write_events
from tests.worker.expect import exported
from worker.kafka.names import Partition

DAY_MS = 86_400_000


def stamped(events, from_now_ms):
    stamp_ms = round(time.time() * 1000) + from_now_ms
    return [event | {"stamp_ms": stamp_ms} for event in events]


def with_two_topics(new_fleet, **settings):
    fleet = new_fleet(**settings)
    fleet.create_input(1)
    return fleet, fleet.create_input(1, "-moderation")


def live_ids(fleet):
    fleet.caught_up()
    return {point["id"] for point in exported(fleet)}


def reset(fleet, *arguments):
    fleet.stop_all()
    done = fleet.command("reset", "--yes", *arguments)
    assert done.returncode == 0, done.stderr


def test_day_old_deletes_that_are_read_first_remove_their_points(new_fleet):
    fleet, moderation = with_two_topics(new_fleet, shards=2)
    fleet.start()
    fleet.send([insert("kept")])
    fleet.caught_up()
    time.sleep(2)  # The worker sees that both topics are read to their ends.
    fleet.send(stamped([delete(n, request=n) for n in range(1000)], 5000 - DAY_MS), moderation)
    fleet.caught_up()
    fleet.send(stamped([insert(n) for n in range(1000)], -DAY_MS))

    assert live_ids(fleet) == {"kept"}
    assert len(fleet.records(fleet.names.receipts)) == 1000


def test_wrong_stamps_keep_no_point_also_through_a_reset(new_fleet):
    fleet, moderation = with_two_topics(new_fleet)
    fleet.start()
    # Kafka refuses a record that is stamped more than an hour ahead.
    fleet.send([insert("asked"), *stamped([insert("moved"), insert("deleted")], 3_000_000)])
    fleet.caught_up()
    fleet.send(stamped([delete("asked", request="r")], -600_000), moderation)
    fleet.send([delete("deleted"), insert("moved", (5, 5))], moderation)

    for _ in range(2):
        fleet.caught_up()
        assert [(at["id"], at["point"]) for at in exported(fleet)] == [("moved", [5, 5])]
        reset(fleet)
        fleet.start()
    assert fleet.records(fleet.names.receipts)[0]["removed"] == 1


def test_a_reset_brings_back_nothing_whose_delete_the_input_has_lost(new_fleet):
    fleet, moderation = with_two_topics(new_fleet, shards=2)
    events = scattered(300, seed=0)
    fleet.send(events)
    fleet.start()
    first = centres(fleet.caught_up())
    fleet.send([*map(delete, first), delete("unread")], moderation)
    listed = write_events(fleet.directory / "listed.jsonl", [{"id": "p7"}, {"id": "p8"}])
    assert fleet.command("send", listed, "--holds", "deletes").returncode == 0
    expected = {each["id"] for each in events} - {*first, "p7", "p8"}
    fleet.wait_for(lambda: fleet.caught_up()["points"] == len(expected), "the listed deletes")
    before = fleet.caught_up()
    fleet.stop_all()
    fleet.send(stamped([insert("unread")], -60_000))
    fleet.admin.trim(fleet.admin.ends([Partition(moderation), Partition(fleet.names.requests)]))

    reset(fleet)
    reset(fleet)  # It must not lose what the first one has handed on.
    fleet.start()
    assert live_ids(fleet) == expected
    reset(fleet)
    fleet.start(seed=8, shards=3)
    assert live_ids(fleet) == expected
    snapshots = fleet.records(fleet.names.snapshots)
    assert {each["points"] for each in snapshots} == {before["points"]}


def test_a_reset_keeps_the_clock_and_what_had_expired(new_fleet):
    fleet = new_fleet(window="4s")
    fleet.create_input(1)
    fleet.send([insert(n, ts=10**9) for n in range(20)])
    fleet.start()
    fleet.wait_for(lambda: fleet.caught_up()["points"] == 0, "the points to expire")
    before = fleet.snapshot()

    reset(fleet)
    fleet.start(window="1d")
    after = fleet.caught_up()

    assert after["points"] == 0
    assert after["event_time"] >= before["event_time"]


def test_a_reset_of_a_whole_input_admits_what_was_rejected_and_not_deleted(new_fleet):
    fleet, moderation = with_two_topics(new_fleet, metric="euclidean", dimensions=2, radius=1)
    fleet.send([insert("flat"), insert("a", (1, 2, 3)), insert("b", (1, 2, 3))])
    fleet.send([delete("b")], moderation)
    fleet.start()
    assert live_ids(fleet) == {"flat"}

    reset(fleet)
    fleet.start(dimensions=3)
    assert live_ids(fleet) == {"a"}


def test_a_forgotten_subjects_points_stay_gone_when_they_are_sent_without_it(fleet):
    fleet.send([insert("theirs", subject="u"), insert("other", subject="v")])
    fleet.start()
    fleet.caught_up()
    saved = fleet.directory / "saved.jsonl"
    assert fleet.command("export", saved).returncode == 0
    fleet.send([forget(subject="u"), insert("theirs", subject=None)])
    assert live_ids(fleet) == {"other"}

    fleet.admin.trim(fleet.input_ends())
    reset(fleet, "--lose-points")
    assert fleet.command("send", saved).returncode == 0
    fleet.start()
    assert live_ids(fleet) == {"other"}


def test_a_late_delete_of_a_subject_removes_the_earlier_vertices(new_fleet):
    settings = {"metric": "geo-hausdorff", "append": True, "models": "kcenter"}
    fleet, moderation = with_two_topics(new_fleet, **settings)
    for n in range(4):
        fleet.send(stamped([insert("trip", (n, 0), subject="u")], (n - 9) * 60_000))
    fleet.start()
    fleet.caught_up()
    fleet.send(stamped([delete(subject="u")], -450_000), moderation)

    for _ in range(2):
        fleet.caught_up()
        assert [each["point"] for each in exported(fleet)] == [[[2, 0], [3, 0]]]
        reset(fleet)
        fleet.start()


def test_an_input_that_is_made_again_after_a_reset_is_read_as_new(fleet):
    fleet.send([insert("a"), insert("b"), insert("c")])
    fleet.start()
    fleet.caught_up()
    reset(fleet)
    fleet.admin.delete(fleet.input)
    fleet.create_input(1)
    fleet.send([insert("x"), delete("x"), insert("y")])
    fleet.start()

    assert live_ids(fleet) == {"y"}


def test_the_deletes_of_a_topic_that_is_dropped_after_a_reset_still_hold(new_fleet):
    fleet, moderation = with_two_topics(new_fleet)
    fleet.send([insert("kept"), insert("spam")])
    fleet.send([delete("spam")], moderation)
    fleet.start()
    fleet.caught_up()
    reset(fleet)
    fleet.inputs = [fleet.input]
    fleet.start()

    assert live_ids(fleet) == {"kept"}
