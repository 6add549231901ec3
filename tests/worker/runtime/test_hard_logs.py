"""Logs and groups in the states that have broken other stream processors."""

import orjson
from confluent_kafka.admin import AdminClient, NewPartitions

from scripts.fleet import centres, flush
from tests.events import delete, insert
from tests.worker.expect import refusal
from worker.kafka.names import Partition

A = insert("a", (1, 1))
B = insert("b", (2, 2))
C = insert("c", (3, 3))


def open_transaction(fleet, name, topic, values, timeout_ms=60_000):
    producer = fleet.producer(transactional_id=name, transaction_timeout_ms=timeout_ms)
    producer.init_transactions(60)
    producer.begin_transaction()
    for value in values:
        producer.produce(topic, value, partition=0)
    flush(producer)
    return producer


def test_input_that_ends_in_a_marker_and_aborted_records(fleet):
    open_transaction(fleet, fleet.input, fleet.input, [orjson.dumps(A)]).commit_transaction(60)
    open_transaction(fleet, fleet.input, fleet.input, [orjson.dumps(B)]).abort_transaction(60)
    worker = fleet.start()
    fleet.wait_for(
        lambda: fleet.admin.ends([Partition(fleet.input)])[Partition(fleet.input)] == 4, "ends"
    )
    snapshot = fleet.caught_up()

    assert (centres(snapshot), snapshot["offsets"]) == (["a"], {fleet.input: {"0": 4}})
    fleet.wait_for(lambda: worker.samples("shoal_input_lag_records") == [0], "no lag")


def test_an_empty_input_that_starts_above_zero(fleet):
    fleet.send([A, B])
    fleet.admin.trim({Partition(fleet.input): 2})
    fleet.start()
    assert fleet.caught_up()["points"] == 0

    fleet.send([C])
    assert centres(fleet.caught_up()) == ["c"]


def test_a_dead_workers_open_transaction_ahead_of_a_committed_delete(fleet):
    fleet.send([A, B])
    worker = fleet.start()
    fleet.caught_up()
    # While this is open, no reader of the shard's log sees the delete that is routed behind it.
    dead = open_transaction(fleet, f"{fleet.name}.dead", fleet.names.routed, [b"never committed"])
    fleet.send([delete("a")])
    source = Partition(fleet.input)
    group = fleet.names.route_group
    fleet.wait_for(lambda: fleet.admin.committed(group, [source], True) == {source: 3}, "routing")
    fleet.kill(worker)
    successor = fleet.start()
    fleet.wait_for(lambda: successor.get("/readyz") == (503, "restoring shard 0\n"), "a restore")
    stalled = fleet.snapshot()["sequence"]

    dead.abort_transaction(60)

    assert centres(fleet.caught_up()) == ["b"]
    later = [each for each in fleet.records(fleet.names.snapshots) if each["sequence"] > stalled]
    assert {tuple(centres(snapshot)) for snapshot in later} == {("b",)}


def test_input_that_retention_has_passed_stops_the_worker_until_it_is_told_to_go_on(fleet):
    fleet.send([A])
    fleet.start()
    fleet.caught_up()
    fleet.stop_all()
    fleet.send([delete("a"), B, C])
    fleet.admin.trim({Partition(fleet.input): 3})

    message = refusal(fleet.command("run"), 1)
    assert "offsets 1 to 2" in message
    assert "removals may be missing" in message
    assert "--skip-lost-input" in message

    fleet.start(skip_lost_input="true")
    assert centres(fleet.caught_up()) == ["a", "c"]


def test_expired_group_offsets_lose_nothing_and_repeat_nothing(fleet):
    fleet.send([A, B, delete("b", request="one")])
    fleet.start()
    fleet.caught_up()
    fleet.stop_all()
    for group in fleet.names.groups:
        fleet.admin.delete_group(group)
    fleet.admin.trim({Partition(fleet.input): 1})
    fleet.send([C])
    fleet.start()

    assert centres(fleet.caught_up()) == ["a", "c"]
    assert len(fleet.records(fleet.names.receipts)) == 1


def test_expired_group_offsets_do_not_hide_lost_input(fleet):
    fleet.send([A])
    fleet.start()
    fleet.caught_up()
    fleet.stop_all()
    fleet.admin.delete_group(fleet.names.route_group)
    fleet.send([delete("a"), B])
    fleet.admin.trim({Partition(fleet.input): 2})

    assert "removals may be missing" in refusal(fleet.command("run"), 1)


def test_an_input_that_comes_late_and_then_gains_partitions(new_fleet):
    fleet = new_fleet()
    worker = fleet.start()
    fleet.wait_for(lambda: "does not exist yet" in worker.log and worker.is_ready(), "the start")
    fleet.create_input(1)
    fleet.send([A, B])
    assert centres(fleet.caught_up()) == ["a", "b"]

    admin = AdminClient({"bootstrap.servers": fleet.clients.bootstrap})
    admin.create_partitions([NewPartitions(fleet.input, 3)])[fleet.input].result(60)
    fleet.wait_for(lambda: len(fleet.admin.partitions([fleet.input])) == 3, "the partitions")
    producer = fleet.producer()
    producer.produce(fleet.input, orjson.dumps(C), partition=1)
    producer.produce(fleet.input, orjson.dumps(delete("a")), partition=2)
    flush(producer)

    assert centres(fleet.caught_up()) == ["b", "c"]


def test_an_input_that_is_made_again_stops_the_worker_and_its_restart(new_fleet):
    fleet = new_fleet()
    worker = fleet.start()
    fleet.balanced()
    fleet.create_input(1)
    fleet.send([A])
    fleet.caught_up()
    fleet.admin.delete(fleet.input)
    fleet.create_input(1)
    fleet.send([delete("a"), B])

    assert worker.wait() != 0
    assert "made again" in worker.log
    assert "made again" in refusal(fleet.command("run"), 2)


def test_a_compacted_input_that_may_have_dropped_tombstones_counts_as_lost(fleet):
    for key, value in {"cleanup.policy": "compact", "delete.retention.ms": "100"}.items():
        fleet.admin.alter(fleet.input, {key: value})
    fleet.send([A])
    fleet.start()
    fleet.caught_up()
    fleet.stop_all()
    fleet.send([B])

    assert "longer than its delete.retention.ms" in refusal(fleet.command("run"), 1)
    fleet.start(skip_lost_input="true")
    assert centres(fleet.caught_up()) == ["a", "b"]
