"""The limit that memory sets to a shard's points."""

from dataclasses import replace

import pytest

from tests.events import delete, insert
from tests.worker.pipeline.rig import Rig
from worker.pipeline.store.capacity import memory_limit


def rig_with(max_bytes, **flags):
    rig = Rig(**flags)
    rig.config = replace(rig.config, max_bytes=max_bytes)
    return rig


def held(rig, events):
    for start in range(0, len(events), 50):
        rig.read(*events[start : start + 50])
    return len(rig.live())


def test_long_ids_groups_and_vertices_take_room():
    def points(prefix="", point=(1, 2), **flags):
        events = [insert(f"{prefix}{n}", point, city=str(n)) for n in range(1000)]
        return held(rig_with(200_000, **flags), events)

    assert 0 < points("x" * 500) < points() / 3
    assert 0 < points(group_field="city") < points() / 3
    short, long = (points(point=[(1, 2)] * n, metric="geo-hausdorff") for n in (2, 50))
    assert 0 < long < short / 3
    assert points(max_points=900) == 900


def test_a_full_shard_replaces_and_removes_and_a_restored_one_decides_alike():
    rigs = [rig_with(50_000, metric="geo-hausdorff", append=True) for _ in range(2)]
    for rig in rigs:
        count = held(rig, [insert(f"p{n}") for n in range(500)])
        rig.read(*(insert("p0", (n, n)) for n in range(20)), insert("refused"))
        assert len(rig.live()) == count < 500
        assert rig.shards[0].store.usage.fullness(rig.config) > 1
        rig.read(*(delete(f"p{n}") for n in range(1, 31)))
    rigs[0].restart()

    first, second = (held(rig, [insert(f"new{n}") for n in range(100)]) for rig in rigs)
    assert count - 30 < first == second < count


def test_a_flood_of_refused_inserts_is_published_in_slices_and_each_once():
    rig = Rig(partitions=2, shards=2, max_points=1)
    rig.merger.most_assignments = 20
    for partition in range(2):
        rig.read(*(insert(f"{partition}-{n}") for n in range(50)), partition=partition)
    rig.read(delete("absent", request="dsr-1"))
    slices = [rig.publish().replies]
    while rig.merger.is_mid_round:
        slices.append(rig.publish().replies)

    refused = [each for replies in slices for each in replies.refused()]
    assert len(refused) == len(set(refused)) == 98
    assert max(len(replies.refused()) for replies in slices) == 20
    assert [each.request for replies in slices for each in replies.receipts()] == ["dsr-1"]
    assert rig.snapshot()["offsets"] == {"in": {"0": 51, "1": 50}}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "3000"}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "3000"}),
        # In a container, v1 names the host's path, and mounts the container's cgroup as the root.
        ("4:memory:/docker/1f\n1:cpu,cpuacct:/\n0::/", {"memory/memory.limit_in_bytes": "3000"}),
    ],
)
def test_a_cgroup_limits_the_memory(tmp_path, membership, files):
    assert memory_limit(tmp_path) > 100_000_000
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")

    assert memory_limit(tmp_path) == 3000
