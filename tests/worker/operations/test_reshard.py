"""Changing settings and shards, exporting and resetting, with the input trimmed away."""

import csv
import random
import subprocess
import time
from unittest import mock

import orjson
import pyarrow.parquet

from scripts.fleet import centres
from scripts.worker_process import ROOT, SHOAL
from tests.events import delete, forget, insert, scattered
from tests.worker.expect import clustered, exported, files_with, refusal, trim_input
from worker.kafka.names import Partition
from worker.storage.config_log import ConfigRecord, append, read_config


def labels_of(snapshot):
    return {hotspot["label"] for hotspot in snapshot["denstream"]["clusters"]}


def kill_reshard(fleet, shards, once, delay_s):
    """`kill -9` a reshard a moment after the config log shows the stage `once`."""
    flags = [f"--{key}={fleet.settings[key]}" for key in ("bootstrap", "name")]
    with subprocess.Popen(
        [*SHOAL, "reshard", "--yes", f"--shards={shards}", *flags], cwd=ROOT
    ) as run:
        while run.poll() is None and not once(read_config(fleet.clients, fleet.admin).reshard):
            pass
        time.sleep(delay_s)
        run.kill()


def test_from_one_shard_to_four_to_three_with_a_new_radius_and_kills(new_fleet, local_broker):
    fleet = new_fleet(local_broker, erase_within="20s")
    rng = random.Random(0)
    posts = fleet.create_input(2)
    moderation = fleet.create_input(1, "-moderation")
    now_ms = time.time_ns() // 1_000_000
    events = [*scattered(3000, seed=2), insert("post-5f3a9c", (170, -80), subject="person")]
    fleet.send(events, posts)
    fleet.send([delete("comes late", stamp_ms=now_ms)], moderation)
    fleet.start()
    first = fleet.caught_up()
    fleet.send([forget(subject="person")], moderation)
    fleet.caught_up()
    events.pop()
    assert "still run" in refusal(fleet.command("reshard", "--yes", shards=4), 1)
    fleet.stop_all()
    trim_input(fleet)

    kill_reshard(fleet, 4, once=lambda reshard: reshard, delay_s=rng.uniform(0, 0.05))
    assert "run `shoal reshard --shards 4` again" in refusal(fleet.command("run"), 2)
    kill_reshard(fleet, 4, once=lambda it: it and it.is_staged, delay_s=rng.uniform(0, 0.3))
    kill_reshard(fleet, 4, once=lambda it: it and it.is_installed, delay_s=0)
    assert fleet.command("reshard", "--yes", shards=4).returncode == 0
    assert "shoal reshard --shards 1" in refusal(fleet.command("run"), 2)
    fleet.settings |= {"shards": 4, "radius": "250km"}
    fleet.start()
    fleet.send([delete("p5")], moderation)
    events.append(delete("p5"))
    second = fleet.caught_up()
    assert (second["shards"], second["denstream"]["radius"]) == (4, 250_000)
    assert second["kcenter"] == clustered(fleet, events)["kcenter"]
    fleet.stop_all()
    trim_input(fleet)

    fleet.settings["shards"] = 3
    assert fleet.command("reshard", "--yes").returncode == 0
    fleet.start()
    fleet.send(
        [insert("comes late", stamp_ms=now_ms - 5000), insert("again", subject="person")], posts
    )
    third = fleet.caught_up()

    assert third["kcenter"] == clustered(fleet, events)["kcenter"]
    assert first["sequence"] < second["sequence"] < third["sequence"]
    assert len(labels_of(third) & labels_of(first)) >= 0.8 * len(labels_of(third))
    assert fleet.admin.partitions([fleet.names.reshard]) == []

    def is_erased():
        folders = local_broker.data.glob(f"{fleet.name}.*")
        return not files_with([b"post-5f3a9c"], folders)[b"post-5f3a9c"]

    running_since = time.monotonic()
    fleet.wait_for(is_erased, "the old copies to go")
    assert time.monotonic() - running_since < 20


def test_export_lists_what_is_held_and_takes_a_hotspot_down(new_fleet, tmp_path):
    fleet = new_fleet(shards=2)
    fleet.create_input(1)
    events = [*scattered(500, seed=4), insert("=1+1", subject="u"), insert("gone", subject="u")]
    fleet.send([*events, delete("gone")])
    fleet.start()
    snapshot = fleet.caught_up()
    trim_input(fleet)
    hotspot = snapshot["denstream"]["clusters"][0]

    assert fleet.command("export", tmp_path / "u.csv", "--subject", "u").returncode == 0
    (row,) = csv.DictReader((tmp_path / "u.csv").read_text().splitlines())
    assert (row["id"], row["lon"], row["lat"]) == ("'=1+1", "1", "2")
    assert row["kcenter"].lstrip("'") in centres(snapshot)
    members = fleet.command("export", "-", "--hotspot", hotspot["label"]).stdout
    assert hotspot["weight"] <= len(members.splitlines()) <= 1.2 * hotspot["weight"]
    (tmp_path / "members.jsonl").write_text(members)
    assert fleet.command("send", tmp_path / "members.jsonl", "--holds", "deletes").returncode == 0
    after = fleet.caught_up()
    assert labels_of(after) == labels_of(snapshot) - {hotspot["label"]}
    fleet.stop_all()

    assert exported(fleet, "--id", orjson.loads(members.splitlines()[0])["id"]) == []
    assert fleet.command("export", tmp_path / "all.parquet").returncode == 0
    assert pyarrow.parquet.read_table(tmp_path / "all.parquet").num_rows == after["points"]
    again = orjson.loads(fleet.command("cluster", tmp_path / "all.parquet", "--json").stdout)
    assert again["kcenter"] == after["kcenter"]


def test_reset_loses_no_point_unasked_and_reuses_no_label(fleet):
    events = scattered(200, seed=5)
    fleet.send([*events, delete("p0"), delete("p199")])
    fleet.start()
    before = fleet.caught_up()
    fleet.stop_all()
    fleet.admin.trim({Partition(fleet.input): 50})

    assert "would lose 49 of 198 points" in refusal(fleet.command("reset", "--yes"), 2)
    fleet.send([{"damaged": True}], fleet.names.merges)
    assert fleet.command("reset", "--yes", "--lose-points").returncode == 0
    fleet.start()
    after = fleet.caught_up()

    assert {each["points"] for each in fleet.records(fleet.names.snapshots)} == {149}
    assert after["sequence"] > before["sequence"]
    assert min(labels_of(after)) > max(labels_of(before))


def test_a_command_that_dies_while_it_stores_settings_holds_up_no_other(fleet):
    fleet.admin.create(fleet.names.settings, 1, 1, {})
    make_producer = fleet.clients.producer

    def make_one_that_never_commits(properties):
        producer = mock.Mock(wraps=make_producer(properties))
        producer.commit_transaction = producer.flush
        return producer

    with mock.patch.object(fleet.clients, "producer", make_one_that_never_commits):
        append(fleet.clients, ConfigRecord(inputs={"posts": "an id"}))

    assert read_config(fleet.clients, fleet.admin).inputs is None
