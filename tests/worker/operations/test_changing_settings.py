"""A start never drops points or reveals more. `shoal configure` may, also while workers run."""

from tests.events import insert, scattered
from tests.worker.expect import clustered, refusal, trim_input


def configured(fleet, **changes):
    done = fleet.command("configure", "--yes", **changes)
    assert done.returncode == 0, done.stderr
    return done.stdout


def snapshot_with(fleet, is_wanted):
    return fleet.wait_for(lambda: is_wanted(it := fleet.snapshot()) and it, "the new settings")


def test_only_configure_shortens_the_window_and_running_workers_take_it_up(new_fleet):
    fleet = new_fleet(shards=2, models="kcenter", idle_clock="false")
    fleet.create_input(2)
    events = scattered(1000, seed=3)
    fleet.send(events)
    assert "nothing is stored" in refusal(fleet.command("configure", "--yes"), 2)
    old = fleet.start()
    fleet.caught_up()
    trim_input(fleet)

    message = refusal(fleet.command("run", window="100s", confirm_window="100s"), 2)
    assert "window is 100s here, but none" in message
    assert "`shoal configure`, which replaces confirm-window" in message
    assert "seed is 1 here" in refusal(fleet.command("configure", "--yes", seed=1), 2)
    changes = {"window": "100s", "models": "kcenter,denstream", "k": 3}
    asked = fleet.command("configure", **changes)
    assert "window: none -> 100s. This drops 899 of 1,000 live points" in asked.stdout
    assert (asked.returncode, fleet.snapshot()["points"]) == (2, 1000)

    configured(fleet, **changes)
    snapshot = snapshot_with(fleet, lambda it: it["points"] == 101)

    assert snapshot["kcenter"] == clustered(fleet, events, **changes)["kcenter"]
    assert "denstream" in snapshot
    assert 'a stored setting changed setting="window" old="none" new="100s"' in old.log
    assert old.metric("shoal_restores_total") == 2, "the shards stayed in memory"
    assert "already" in configured(fleet, **changes)

    new = fleet.start(**changes | {"k": 4}, confirm_window="100s")
    snapshot_with(fleet, lambda it: len(it["kcenter"]["clusters"]) == 4)
    assert "confirm-window has no effect" in new.log
    fleet.wait_for(lambda: all('"k" old="3" new="4"' in at.log for at in (old, new)), "both logs")


def test_an_old_file_reveals_no_more_at_a_restart_or_after_a_reset(new_fleet):
    fleet = new_fleet(idle_clock="false")
    fleet.create_input(1)
    fleet.send(scattered(300, seed=3))
    private = {"min_subjects": 5, "vectors": "none", "erase_within": "1h"}
    fleet.start(**private)
    fleet.caught_up()
    fleet.stop_all()

    stale = fleet.start(assignments="true")
    fleet.send([insert("later")])
    assert fleet.caught_up()["points"] == 301
    assert "min-subjects is 1 here, but 5 in the stored state" in stale.log
    assert stale.metric("shoal_erase_within_seconds") == 3600
    assert fleet.admin.partitions([fleet.names.assignments]) == []
    for snapshot in fleet.records(fleet.names.snapshots):
        assert "kcenter" not in snapshot
        assert not any(cluster.get("center") for cluster in snapshot["kmeans"]["clusters"])
    doctor = fleet.command("doctor")
    assert (doctor.returncode, "vectors is json here" in doctor.stdout) == (1, True)

    said = configured(fleet, min_subjects=5, erase_within="2h", bounds="-90,-80,90,80")
    assert "vectors: none -> json. This publishes the coordinates" in said
    snapshot_with(fleet, lambda it: any(at.get("center") for at in it["kmeans"]["clusters"]))
    fleet.send([insert("outside", (120, 0))])
    assert fleet.caught_up()["points"] == 301
    assert stale.metric("shoal_erase_within_seconds") == 7200
    fleet.stop_all()

    assert fleet.command("reset", "--yes").returncode == 0
    assert "min-subjects is 1 here, but 5" in refusal(fleet.command("run"), 2)
    assert "min-subjects: 5 -> 1. This publishes" in configured(fleet)
    fleet.start(shards=2)
    snapshot = fleet.caught_up()
    assert (snapshot["points"], "kcenter" in snapshot) == (302, True)
