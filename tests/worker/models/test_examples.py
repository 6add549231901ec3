import numpy as np
import pytest

from algorithms.core.arrays import smallest_by_group
from tests.events import delete
from tests.worker.models.crowds import PLANE, START_S, crowd
from tests.worker.pipeline.rig import Rig
from worker.models.kmeans import adapter
from worker.storage.codec import pack

MODELS = ("denstream", "kmeans")


def rig_of(**flags):
    return Rig(**PLANE | {"models": ",".join(MODELS), "k": 3, "examples": 4} | flags)


def listed(snapshot):
    return [cluster["examples"] for model in MODELS for cluster in snapshot[model]["clusters"]]


def test_the_smallest_of_each_group_are_those_of_a_sort():
    random = np.random.default_rng(0)
    groups = random.integers(-1, 30, 300)
    keys = random.integers(0, 9, 300)
    ties = random.permutation(300)
    chosen = smallest_by_group(groups, 31, keys, ties, 8)
    for group in range(31):
        expected = sorted(np.flatnonzero(groups == group), key=lambda at: (keys[at], ties[at]))
        assert chosen.row(group).tolist() == expected[:8]


@pytest.mark.parametrize(("shards", "dimensions"), [(1, 2), (8, 2), (3, 8)])
def test_examples_are_central_live_members(shards, dimensions):
    rig = rig_of(shards=shards, dimensions=dimensions)
    for number, name in enumerate("abc"):
        rig.read(*crowd(name, [30 * number] * dimensions, 200))
    for _ in range(3):
        snapshot = rig.snapshot()
        live = rig.live()
        for model in MODELS:
            labels = rig.labels(model)
            assert len(snapshot[model]["clusters"]) == 3
            for cluster in snapshot[model]["clusters"]:
                members = [id_ for id_ in live if labels[id_] == cluster["label"]]
                members.sort(
                    key=lambda at: np.linalg.norm(np.subtract(live[at], cluster["center"]))
                )
                assert len(set(cluster["examples"])) == 4
                assert set(cluster["examples"]) <= set(members[:100])
        rig.read(*(delete(id_) for ids in listed(snapshot) for id_ in ids))


def test_examples_depend_on_the_live_points_alone_and_are_not_stored():
    plain = rig_of(shards=2)
    eventful = rig_of(shards=2)
    kept = crowd("kept-id-", (0, 0), 300, 1.5)
    extra = crowd("x", (1, 1), 100)
    plain.read(*kept)
    eventful.read(*extra, *kept[::-1])
    eventful.publish()
    eventful.read(*(delete(each["id"]) for each in extra))
    for rig in (plain, eventful):
        rig.wait_for_rebuild()
    assert sorted(listed(plain.snapshot())) == sorted(listed(eventful.snapshot()))
    assert b"kept-id-" not in b"".join(pack(plain.merger.state))


@pytest.mark.parametrize("dimensions", [2, 8])
def test_a_sample_of_a_large_shard_misses_no_small_cluster(monkeypatch, dimensions):
    monkeypatch.setattr(adapter, "SAMPLED_POINTS", 20)
    rig = rig_of(models="kmeans", k=2, dimensions=dimensions)
    rig.read(*crowd("a", [0] * dimensions, 4000), *crowd("b", [900] * dimensions, 3))
    small, large = sorted(rig.snapshot()["kmeans"]["clusters"], key=lambda each: each["size"])
    assert sorted(small["examples"]) == ["b0", "b1", "b2"]
    assert [id_[0] for id_ in large["examples"]] == ["a"] * 4


def test_a_fading_hotspot_lists_its_recent_members():
    rig = rig_of(models="denstream", half_life="1m")
    rig.read(*crowd("old", (0, 0), 300))
    for minute in range(1, 16):
        rig.read(*crowd(f"m{minute:02}-", (0, 0), 20, ts=START_S + 60 * minute))
    (hotspot,) = rig.snapshot()["denstream"]["clusters"]
    assert all("m07" < id_ < "m16" for id_ in hotspot["examples"])


def test_long_ids_give_way_to_the_size_limit():
    rig = rig_of(examples=50, k=10, snapshot_bytes=400_000)
    for number in range(10):
        rig.read(*crowd(f"{number}" * 1000, (30 * number, 0), 50))
    examples = listed(rig.snapshot())
    assert len(rig.publish().snapshots[""]) < 400_000
    assert {len(ids) for ids in examples} == {0, 50}


def test_examples_are_off_by_default_and_need_no_points():
    assert listed(rig_of().snapshot()) == []
    rig = rig_of(examples=0)
    rig.read(*crowd("a", (0, 0), 20))
    assert b"examples" not in rig.publish().snapshots[""]
