"""Event time on a real broker."""

import time

from tests.events import insert
from tests.worker.expect import clustered, files_with


def rides(prefix, count):
    return [insert(f"{prefix}{n}", (n % 90, 0), ts=time.time()) for n in range(count)]


def test_one_ride_from_the_future_expires_nothing(new_fleet):
    fleet = new_fleet(window="30m", shards=2)
    fleet.create_input(2)
    worker = fleet.start()
    fleet.send(
        [*rides("early", 2120), insert("ahead", ts=time.time() + 3000), *rides("late", 1000)]
    )

    assert fleet.caught_up()["points"] == 3121
    assert worker.metric("shoal_clamped_times_total") == 1
    assert "times in the future" in worker.log


def test_one_event_of_2062_in_a_backfill_expires_nothing(new_fleet):
    fleet = new_fleet(window="1h", shards=2, half_life="30m", idle_clock="false")
    fleet.create_input(2)
    events = [insert(n, (n % 9, 0), ts=1_400_000_000 + n) for n in range(1777)]
    events.insert(1000, insert("wrong", ts="2062-01-01T00:00:00Z"))
    fleet.send(events)
    fleet.start()

    for snapshot in (fleet.caught_up(), clustered(fleet, events[:1000] + events[1001:])):
        assert snapshot["event_time"] == "2014-05-13T17:22:56Z"
        assert sum(each["weight"] for each in snapshot["denstream"]["clusters"]) > 1200
    assert fleet.snapshot()["points"] == 1778
    events[1000]["ts"] = "2020-01-01T00:00:00Z"  # A file rejects the future.
    assert clustered(fleet, events)["points"] == 1778


def test_a_quiet_stream_expires_and_leaves_the_brokers_disk(new_fleet, local_broker):
    fleet = new_fleet(local_broker, window="5s", shards=2, erase_within="15s")
    fleet.create_input(1)
    fleet.start()
    fleet.balanced()
    fleet.send(rides("ride-7c41", 50))
    assert fleet.caught_up()["points"] == 50

    def topics_with_rides():
        return files_with([b"ride-7c41"], local_broker.data.glob(f"{fleet.name}.*"))[b"ride-7c41"]

    assert topics_with_rides()
    fleet.wait_for(lambda: fleet.snapshot()["points"] == 0, "the rides to expire")
    time.sleep(15)
    assert not topics_with_rides()
