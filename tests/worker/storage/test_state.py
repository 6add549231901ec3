"""Checkpoints, restores and rebalances."""

import pytest

from scripts.fleet import flush
from tests.events import delete, forget, scattered
from tests.worker.expect import clustered, refusal
from worker.kafka.names import Partition
from worker.kafka.reader import read_range
from worker.storage.codec import FORMAT

EVENTS = [*scattered(1000, seed=5), delete("p1")]


@pytest.fixture
def stopped(new_fleet, local_broker):
    """A Shoal whose state is only in a checkpoint, and the last snapshot that it published."""
    fleet = new_fleet(on=local_broker, erase_within="15s", idle_clock="false")
    fleet.create_input(1)
    fleet.send(EVENTS)
    fleet.start()
    snapshot = fleet.caught_up()
    routed = Partition(fleet.names.routed)
    fleet.wait_for(lambda: fleet.admin.watermarks([routed])[routed].start > 0, "a trimmed log")
    fleet.stop_all()
    fleet.admin.trim(fleet.admin.ends([Partition(fleet.input)]))
    return fleet, snapshot


def checkpoint_records(fleet):
    place = Partition(fleet.names.checkpoints)
    records = read_range(fleet.clients, place, fleet.admin.watermarks([place])[place])
    return [entry.value for entry in records]


def append_to_checkpoints(fleet, records):
    producer = fleet.producer()
    for record in records:
        producer.produce(fleet.names.checkpoints, record)
    flush(producer)


def test_a_shard_comes_back_from_its_checkpoint_and_passes_over_a_torn_one(stopped):
    fleet, before = stopped
    head, *_ = checkpoint_records(fleet)
    append_to_checkpoints(fleet, [head])  # Were it used, the shard would be empty.
    worker = fleet.start()
    fleet.wait_for(lambda: worker.metric("shoal_snapshots_total"), "a new snapshot")
    after = fleet.snapshot()

    for part in ("points", "offsets", "event_time", "kcenter", "denstream"):
        assert after[part] == before[part]
    assert [each["label"] for each in after["kmeans"]["clusters"]] == [
        each["label"] for each in before["kmeans"]["clusters"]
    ]
    assert worker.metric("shoal_events_total") == 0


def test_state_that_cannot_be_read_stops_the_worker_and_a_reset_clears_it(stopped):
    fleet, _ = stopped
    place = Partition(fleet.names.checkpoints)
    head, points, *rest = checkpoint_records(fleet)
    for records, cause in [
        ([head, points[:-1] + bytes([points[-1] ^ 1]), *rest], "checksum is wrong"),
        ([head[:5] + bytes([FORMAT + 1]) + head[6:]], "newer format"),
        ([head, points], "has lost state"),
        ([], "has lost state"),
    ]:
        fleet.admin.trim(fleet.admin.ends([place]))
        append_to_checkpoints(fleet, records)
        assert cause in refusal(fleet.command("run"), 1)

    fleet.admin.delete(place.topic)
    assert f"{place.topic} is gone" in refusal(fleet.command("run"), 1)

    assert fleet.command("reset", "--yes", "--lose-points").returncode == 0
    fleet.send(EVENTS[:10])
    fleet.start()
    assert fleet.caught_up()["points"] == 10


def test_a_shard_that_is_handed_back_is_not_reloaded(new_fleet):
    fleet = new_fleet(shards=2)
    fleet.create_input(2)
    fleet.send(EVENTS[:400])
    first = fleet.start()
    fleet.caught_up()
    second = fleet.start()
    fleet.balanced()
    fleet.send(EVENTS[400:800])
    fleet.caught_up()
    fleet.workers.remove(second)
    assert second.stop() == 0
    fleet.send(EVENTS[800:])

    assert fleet.caught_up()["kcenter"] == clustered(fleet, EVENTS)["kcenter"]
    assert first.metric("shoal_restores_total") == 2
    assert second.log.count("reloaded=true") == first.log.count("reloaded=false") == 1


def test_intake_waits_for_a_shard_that_is_stuck(new_fleet):
    fleet = new_fleet()
    fleet.create_input(1)
    worker = fleet.start()
    fleet.send(EVENTS[:500])
    fleet.caught_up()
    blocker = fleet.producer(transactional_id=f"{fleet.name}.stuck", transaction_timeout_ms=90_000)
    blocker.init_transactions(60)
    blocker.begin_transaction()
    for _ in range(1000):
        blocker.produce(fleet.names.routed, b"holds the shard up")
    flush(blocker)
    fleet.wait_for(lambda: worker.metric("shoal_intake_paused"), "intake to pause")

    fleet.send(EVENTS[500:])
    fleet.wait_for(lambda: worker.metric("shoal_input_lag_records") == 501, "input to wait")
    blocker.abort_transaction(60)

    assert fleet.caught_up()["points"] == 999
    assert worker.metric("shoal_intake_paused") == 0


def test_the_loss_of_the_settings_or_the_forgets_stops_the_worker(fleet):
    fleet.send([forget("a")])
    fleet.start()
    fleet.caught_up()
    fleet.stop_all()

    fleet.admin.trim(fleet.admin.ends([Partition(fleet.names.forgets)]))
    assert f"{fleet.names.forgets} has lost records" in refusal(fleet.command("run"), 1)
    fleet.admin.delete(fleet.names.settings)
    assert "has no settings for them" in refusal(fleet.command("run"), 1)
