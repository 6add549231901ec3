"""Each group is clustered alone."""

import random

import numpy as np
import orjson
import pytest

from tests.events import delete, forget, insert, scattered
from tests.worker.pipeline.rig import ALL_MODELS, Rig
from worker.pipeline import group_models, merge
from worker.pipeline.store.indexes import MAX_GROUPS


def in_city(city, events):
    return [event | {"city": city} for event in events]


def grouped(**flags):
    return Rig(group_field="city", **flags)


def kcenter_alone(events, shards):
    rig = Rig(shards=shards)
    rig.read(*events)
    return orjson.dumps(rig.snapshot()["kcenter"])


@pytest.mark.parametrize("shards", [1, 4])
def test_a_group_has_the_kcenter_section_of_its_points_alone_as_it_grows_and_shrinks(shards):
    rig = grouped(shards=shards)
    town = scattered(3, seed=1, prefix="t")
    city = scattered(4500 * shards, seed=2, prefix="c")
    rig.read(*in_city("town", town))
    size = 0
    were_large = []
    for new_size in (100, len(city) - 200, len(city), 2000 * shards, 50):
        rig.read(
            *in_city("city", city[size:new_size]), *(delete(e["id"]) for e in city[new_size:size])
        )
        size = new_size
        if size == len(city):
            rig.restart()
        snapshots = rig.snapshots()
        were_large.append("city" in rig.shards[0].groups.large)
        as_shards = shards if any(shard.groups.large for shard in rig.shards) else 1

        assert orjson.dumps(snapshots["city"]["kcenter"]) == kcenter_alone(city[:size], as_shards)
        assert orjson.dumps(snapshots["town"]["kcenter"]) == kcenter_alone(town, 1)
    assert were_large == [False, True, True, True, False]


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        (ALL_MODELS | {"examples": 2}, (2,)),
        (ALL_MODELS | {"models": "denstream,kmeans", "min_subjects": 3}, (2,)),
        ({"metric": "cosine", "dimensions": 32, "models": "kcenter,kmeans"}, (32,)),
        ({"metric": "hausdorff"}, (3, 2)),
    ],
)
def test_small_groups_have_the_sections_and_labels_of_one_shard(flags, shape):
    points = np.random.default_rng(0).normal(10, 2, (45, *shape)).tolist()
    events = [insert(n, at, subject=n % 11, city=n % 3, ts=10**9) for n, at in enumerate(points)]
    found = []
    for shards in (1, 4):
        rig = grouped(shards=shards, **flags)
        rig.read(*sorted(events, key=lambda event: event["city"]), delete(7))
        snapshots = rig.snapshots()
        # Groups share the labels, and get theirs in the order of their turns.
        sections = {
            (name, model): [each | {"label": None} for each in snapshot[model]["clusters"]]
            for name, snapshot in snapshots.items()
            for model in rig.config.models
        }
        clusters = {
            model: {
                frozenset(at for at in labels if labels[at] == label) for label in labels.values()
            }
            for model in rig.config.models
            if (labels := rig.labels(model))
        }
        found.append((sections, clusters))

    assert all(found[0][0].values())
    assert found[0] == found[1]


def test_groups_have_the_same_snapshots_whether_they_are_solved_together_or_in_turn(monkeypatch):
    def published(batch_bytes):
        monkeypatch.setattr(merge, "_BATCH_BYTES", batch_bytes)
        rig = grouped(shards=2, **ALL_MODELS)
        rounds = []
        for step in range(3):
            for city in range(5):
                rig.read(
                    *in_city(city, scattered(40, seed=5 * step + city, prefix=f"{city}-{step}-"))
                )
            rig.read(delete("0-0-0"), delete(f"3-{step}-1"))
            rounds.append(rig.snapshots())
        return rounds, rig.changes

    together = published(batch_bytes=10**9)

    assert [len(snapshots) for snapshots in together[0]] == [5, 5, 5]
    assert together == published(batch_bytes=1)


def test_a_group_that_is_large_on_one_shard_alone_labels_the_points_of_all(monkeypatch):
    events = scattered(61, seed=1)
    alone = Rig(shards=2)
    alone.read(*events)
    most = max(len(shard.store.table) for shard in alone.shards)
    monkeypatch.setattr(group_models, "large_group_points", lambda metric: most)
    rig = grouped(shards=2)
    rig.read(*events)

    assert sum(shard.groups.is_large("") for shard in rig.shards) == 1
    assert rig.snapshot()["kcenter"] == alone.snapshot()["kcenter"]
    assert rig.labels("kcenter") == alone.labels("kcenter")


def test_a_snapshot_that_is_not_kept_is_repeated_and_shows_progress(monkeypatch):
    monkeypatch.setattr(merge, "_MOST_KEPT_BYTES", 0)
    rig = grouped(shards=2, **ALL_MODELS)
    rig.read(*in_city("lima", scattered(50, seed=1)))
    first = rig.snapshots()["lima"]
    assert not rig.merger.published["lima"].sections.size_bytes
    assert rig.snapshots()["lima"] == first | {"sequence": 2}

    rig.read(delete("absent"))
    rig.summarize()
    last = orjson.loads(rig.merger.merge(0).snapshots["lima"])
    assert (last["points"], last["offsets"]) == (50, {"in": {"0": 51}})


def test_a_group_that_ends_during_a_round_holds_back_its_receipt_until_it_is_announced():
    rig = grouped()
    rig.read(*(insert(city, city=city) for city in "abc"))
    rig.publish()
    rig.read(*(insert(city, (5, 5), city=city) for city in "abc"))
    rig.summarize(has_room=lambda used_bytes: False)
    rig.read(delete("b", request="r"))
    during = rig.publish()
    after = rig.publish()

    assert during.replies.receipts() == []
    assert [each.request for each in after.replies.receipts()] == ["r"]
    assert orjson.loads(after.snapshots["b"])["points"] == 0


def test_groups_can_be_turned_off_during_a_round():
    rig = grouped()
    rig.read(*(insert(city, city=city) for city in "abc"))
    rig.summarize(has_room=lambda used_bytes: False)
    del rig.flags["group_field"]
    rig.configure()

    assert {name: each["points"] for name, each in rig.snapshots().items()} == {"": 3}


@pytest.mark.parametrize("seed", range(5))
def test_moves_deletes_and_forgets_reach_the_right_groups(seed):
    rng = random.Random(seed)
    rig = grouped(shards=2, k=50, **ALL_MODELS)
    cities = {}
    subject_of = {}
    forgotten = set()
    for _ in range(12):
        events = []
        for _ in range(rng.randrange(1, 15)):
            id_ = f"p{rng.randrange(30)}"
            subject = rng.randrange(20)
            city = rng.choice(["", *"abcd"])
            cities.pop(id_, None)
            if rng.random() < 0.3:
                events.append(delete(id_))
                continue
            events.append(
                insert(id_, (int(id_[1:]), 0), subject=subject, city=city or None, ts=10**9)
            )
            if subject not in forgotten:
                cities[id_] = city
                subject_of[id_] = subject
        forgotten.add(gone := rng.randrange(40))
        cities = {id_: city for id_, city in cities.items() if subject_of[id_] != gone}
        rig.read(*events, forget(subject=gone))
        rng.choice([rig.restart, lambda: rig.reshard(rng.randint(1, 3)), rig.send_clock])()

        published = {
            centre["id"]: snapshot["group"]
            for snapshot in rig.snapshots().values()
            for centre in snapshot["kcenter"]["clusters"]
        }
        assert published == cities


def test_only_changed_groups_are_solved_and_an_emptied_one_is_announced_once():
    rig = grouped(shards=2, **ALL_MODELS)
    rig.read(insert("a", city="lima", ts=10**9), insert("b", city="vanishing", ts=10**9))
    rig.publish()
    rig.read(delete("b"))
    emptied = rig.publish()
    rig.send_clock()
    after = rig.publish()

    assert list(emptied.solutions) == ["vanishing"]
    assert orjson.loads(emptied.snapshots["vanishing"])["points"] == 0
    assert (after.solutions, list(after.snapshots)) == ({}, ["lima"])
    assert b"vanishing" not in b"".join([*rig.checkpoint(0), *rig.checkpoint(1)])
    assert list(rig.merger.state.groups) == ["lima"]


def test_short_of_time_groups_take_turns_and_a_receipt_waits_for_its_group():
    rig = grouped()

    def no_room(used_bytes):
        return False

    rig.read(*(insert(f"{city}{n}", (n, 0), city=city) for city in "abc" for n in range(3)))
    rig.publish()
    rig.read(*(delete(f"{city}0") for city in "ab"), delete("c0", request="r"))
    solved = []
    receipts = []
    for turn in range(6):
        rig.read(insert("a1", (9, turn), city="a"))  # One group never rests.
        rig.summarize(has_room=no_room)
        output = rig.merger.merge(0, no_room)
        solved += output.solutions
        receipts += [(len(solved), each.request) for each in output.replies.receipts()]

    assert solved[:4] == ["a", "b", "c", "a"]
    assert receipts == [(3, "r")]


def test_a_quiet_group_fades():
    rig = grouped(**ALL_MODELS)
    rig.read(*(insert(n, city="quiet", ts=10**9) for n in range(100)))
    rig.publish()
    rig.read(*[insert("later", city="busy", ts=10**9 + 3600)] * 3)

    (hotspot,) = rig.snapshots()["quiet"]["denstream"]["clusters"]
    assert hotspot["weight"] == pytest.approx(50)


def test_a_table_overrides_settings_for_its_group(tmp_path):
    (tmp_path / "shoal.toml").write_text('[group."St. Louis"]\nk = 2\nmin_weight = 1000')
    rig = grouped(config=tmp_path / "shoal.toml", **ALL_MODELS)
    rig.read(
        *in_city("St. Louis", scattered(300, 0, "s")), *in_city("Lima", scattered(300, 0, "l"))
    )
    snapshots = rig.snapshots()

    def counts(city):
        return [
            len(snapshots[city][model]["clusters"]) for model in ("kcenter", "kmeans", "denstream")
        ]

    assert counts("St. Louis") == [2, 2, 0]
    assert counts("Lima")[:2] == [5, 5]
    assert counts("Lima")[2] > 0


def test_a_new_group_past_the_limit_is_refused_until_one_ends():
    rig = grouped()
    rig.read(*(insert(n, city=n) for n in range(MAX_GROUPS + 1)), insert("more", city=0))
    ((_, offset, cause),) = rig.shards[0].metadata.pending.refused()
    rig.read(delete(5))
    rig.read(insert("new", city="new"))

    assert (offset, cause) == (MAX_GROUPS, f"the shard already holds {MAX_GROUPS} groups")
    assert {"more", "new"} <= rig.live().keys()


def test_groups_can_be_turned_off_and_on():
    rig = grouped(shards=2)
    rig.read(insert("a", (1, 1), city="x"), insert("b", (2, 2), city="y"))
    rig.publish()
    del rig.flags["group_field"]
    rig.configure()
    assert {name: each["points"] for name, each in rig.snapshots().items()} == {"": 2}

    rig.restart(group_field="city")
    assert {name: each["points"] for name, each in rig.snapshots().items()} == {
        "": 0,
        "x": 1,
        "y": 1,
    }


@pytest.mark.parametrize("change", [{"models": "kcenter"}, {"group_field": None}])
def test_hotspots_end_when_their_model_or_their_group_is_turned_off(change):
    rig = grouped(**ALL_MODELS)
    rig.read(*(insert(n, city="x", ts=10**9) for n in range(100)))
    rig.publish()
    rig.flags = {key: value for key, value in (rig.flags | change).items() if value}
    rig.configure()
    rig.publish()

    assert [each["change"] for each in rig.changes if each["group"] == "x"] == ["appeared", "ended"]


def test_a_large_group_of_growing_trajectories_is_clustered_as_if_alone():
    flags = {"metric": "hausdorff", "append": True}
    rigs = [grouped(**flags), Rig(**flags)]
    rng = random.Random(0)
    for _ in range(6):
        events = [insert(rng.randrange(30), (rng.random(), rng.random())) for _ in range(60)]
        events.insert(30, delete(rng.randrange(30)))
        for rig in rigs:
            rig.read(*events)

        assert rigs[0].snapshot()["kcenter"] == rigs[1].snapshot()["kcenter"]
    assert "" in rigs[0].shards[0].groups.large
