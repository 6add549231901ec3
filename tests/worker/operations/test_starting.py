"""What a worker checks before it starts, and what `shoal doctor` says of it."""

import re

from scripts.fleet import centres
from tests.events import scattered
from tests.worker.expect import clustered, refusal


def test_settings_that_shape_state_must_agree_and_k_may_change(fleet):
    del fleet.settings["seed"]
    fleet.send(scattered(200, seed=6))
    fleet.start()
    first = fleet.caught_up()
    fleet.stop_all()
    for change, setting in [
        ({"shards": 2}, "shards is 2 here, but 1"),
        ({"shards": 2, "metric": "cosine", "dimensions": 3, "radius": 1}, "3 here, but 2"),
        ({"window": "1h"}, "window is 1h here, but none"),
        ({"seed": 1}, "seed is 1 here"),
        ({"topics": "elsewhere"}, "topics shares none"),
    ]:
        assert setting in refusal(fleet.command("run", **change), 2)

    doctor = fleet.command("doctor")
    assert doctor.returncode == 0, doctor.stdout
    assert "keeps records for ever" in doctor.stdout
    assert "shards is 2 here" in fleet.command("doctor", shards=2).stdout
    seed = re.search(r"seed (\d+)", doctor.stdout)[1]
    assert clustered(fleet, scattered(200, seed=6), seed=seed)["kcenter"] == first["kcenter"]

    fleet.start(k=9)
    fleet.wait_for(lambda: len(centres(fleet.snapshot())) == 9, "nine centres")


def test_a_broker_that_cannot_keep_the_deadline_is_refused_with_one_that_it_can(
    new_fleet, new_broker
):
    fleet = new_fleet(on=new_broker({"log.retention.check.interval.ms": "300000"}))
    fleet.create_input(1)

    message = refusal(fleet.command("run", erase_within="20s"), 2)
    doctor = fleet.command("doctor", erase_within="20s")

    assert "erase-within = 20s cannot be kept" in message
    assert (doctor.returncode, "cannot be kept" in doctor.stdout) == (1, True)
    assert fleet.admin.partitions(fleet.names.topics) == []
    fleet.start(erase_within=re.search(r"it could keep (\w+)", message)[1])
    assert fleet.caught_up()["points"] == 0


def test_topic_settings_that_drifted_are_reported_and_put_right(fleet):
    fleet.start()
    fleet.caught_up()
    fleet.stop_all()
    fleet.admin.alter(fleet.names.routed, {"retention.ms": "86400000"})

    doctor = fleet.command("doctor")
    assert doctor.returncode == 1
    assert f"{fleet.names.routed} needs retention.ms=-1" in doctor.stdout

    fleet.start()
    fleet.balanced()
    assert fleet.command("doctor").returncode == 0


def test_a_taken_port_is_one_clear_line(fleet):
    worker = fleet.start()
    fleet.balanced()

    assert "cannot listen on" in refusal(fleet.command("run", http=worker.address), 2)


def test_topics_that_a_reader_had_made_are_taken_over(fleet):
    for topic in (fleet.names.snapshots, fleet.names.receipts):
        fleet.admin.create(topic, 3, 1, {"retention.ms": "604800000"})
    fleet.start()

    assert fleet.command("forget", "--id", "a", "--wait").returncode == 0
    assert fleet.admin.topic_config(fleet.names.receipts)["retention.ms"] == "-1"


def test_a_strangers_topic_is_neither_trimmed_nor_reset(fleet):
    fleet.admin.create(fleet.names.summaries, 1, 1, {})
    fleet.send([{"weekly": "report"}], fleet.names.summaries)

    assert f"{fleet.names.summaries} has records" in refusal(fleet.command("run"), 1)
    assert "nothing is stored" in refusal(fleet.command("reset", "--yes"), 2)
    assert fleet.records(fleet.names.summaries) == [{"weekly": "report"}]


def test_sigterm_does_not_wait_for_the_compiler(fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "empty"))
    worker = fleet.start()
    fleet.wait_for(lambda: "compiling" in worker.log, "the word that it compiles")

    assert fleet.stop_all() == [0]
    assert "started" not in worker.log


def test_workers_that_start_together_agree_on_one_state(new_fleet):
    fleet = new_fleet(shards=12)
    del fleet.settings["seed"]
    fleet.create_input(3)
    fleet.send(scattered(300, seed=7))
    for _ in range(4):
        fleet.start()
    fleet.balanced()

    assert fleet.caught_up()["points"] == 300
