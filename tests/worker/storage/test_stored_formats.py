"""Records that any release wrote open, whole, in this one."""

from functools import reduce

import msgspec
import numpy as np
import orjson
import pytest

from tests.events import delete, insert
from tests.worker.pipeline.rig import Rig
from tests.worker.storage.samples.write import DENSE, FOLDER, SPACES, rig_for
from worker.pipeline.blocks import Block
from worker.pipeline.merge import MergerState
from worker.pipeline.summary import Summarizer, Summary
from worker.storage.codec import FORMAT, Unpacker
from worker.storage.config_log import ConfigRecord, StoredConfig
from worker.storage.removals import Forgets, joined_forgets


@pytest.fixture(params=[(v, m) for v in range(1, FORMAT + 1) for m in SPACES], ids=str)
def stored(request):
    """A new rig, its way to make a point, and the sample's records by topic."""
    version, metric = request.param
    records = msgspec.msgpack.decode((FOLDER / f"v{version}.{metric}.msgpack").read_bytes())
    return rig_for(metric), SPACES[metric][1], records


def values(records, kind):
    return list(map(Unpacker(kind).feed, records))


def config_of(records):
    return reduce(StoredConfig.after, values(records["settings"], ConfigRecord), StoredConfig())


def test_a_checkpoint_and_the_log_after_it(stored):
    rig, point, records = stored
    rig.first_config = config_of(records).state.first_config
    rig.load(records["checkpoints"])
    rig.shards[0].metadata.changed_at_ms = None  # Or the sample's age would call for a rebuild.
    rig.apply(*values(records["routed"], Block))
    rig.start_merger(*values(records["merges"], MergerState))
    rig.offsets.update({0: 6, 1: 2})
    rig.configure()
    output = rig.publish()
    snapshot = orjson.loads(output.snapshots[""])
    replies = output.replies

    numbers = {"a": 1, "b": 2, "c": 3, "far": 90, "d": 4}
    assert rig.live() == {id_: pytest.approx(np.ravel(point(n))) for id_, n in numbers.items()}
    assert (snapshot["sequence"], snapshot["offsets"]) == (2, {"in": {"0": 6, "1": 2}})
    assert [receipt[:2] for receipt in replies.receipts()] == [("dsr-1", 0)]
    assert sorted(each["size"] for each in snapshot["kcenter"]["clusters"]) == [1, 4]
    if "denstream" in snapshot:
        hotspots = snapshot["denstream"]["clusters"]
        assert [(each["label"], each["weight"]) for each in hotspots] == [(0, pytest.approx(4))]
        assert {each["label"] for each in snapshot["kmeans"]["clusters"]} == {0, 1}
    assert rig.merger.state.groups[""].build_epochs == [0], "no model was rebuilt"

    barred = [insert("early", point(1)), insert("barred", point(1))]
    barred.append(insert("new", point(1), subject="gone"))
    rig.read(*(event | {"ts": 10**9} for event in barred), delete(subject="of-b"))
    assert set(rig.live()) == {"a", "c", "far", "d"}
    rig.read(*[insert("next day", point(1), ts=10**9 + 86401)] * 2)
    assert set(rig.live()) == {"next day"}


def test_a_summary_is_merged_or_else_passed_over(stored):
    rig, _, records = stored
    (summary,) = values(records["summaries"], Summary)
    if records["summaries"][0][5] == 1:
        assert summary is None
        return
    rig.merger.add(0, summary)
    snapshot = orjson.loads(rig.merger.merge(0).snapshots[""])

    assert sorted(each["size"] for each in snapshot["kcenter"]["clusters"]) == [1, 3]
    if "kmeans" in snapshot:
        assert sorted(each["size"] for each in snapshot["kmeans"]["clusters"]) == [1, 3]
        assert [each["weight"] for each in snapshot["denstream"]["clusters"]] == pytest.approx([3])


@pytest.mark.parametrize("upgraded", [[], [0], [1], [0, 1]], ids=str)
def test_small_groups_are_merged_while_some_summaries_are_of_format_2(upgraded):
    """The sample has the summaries that 0.2 made of these events. They hold models, not points."""
    rig = Rig(k=2, shards=2, group_field="group", radius="300km", **DENSE)
    points = [*([n % 4, 50] for n in range(12)), [90, 50]]
    rig.read(
        *(insert(n, at, group="many" if n else "one", ts=10**9) for n, at in enumerate(points))
    )
    sample = msgspec.msgpack.decode((FOLDER / "v2.groups.msgpack").read_bytes())
    for shard, records in enumerate(sample):
        rig.merger.add(shard, *values(records, Summary))
    for shard in upgraded:
        rig.merger.add(shard, Summarizer(rig.shards[shard]).summarize())
    snapshots = rig.merger.merge(0).snapshots

    def amounts(group, model, field):
        return sorted(each[field] for each in orjson.loads(snapshots[group])[model]["clusters"])

    for model in ("kcenter", "kmeans"):
        assert (amounts("many", model, "size"), amounts("one", model, "size")) == ([1, 11], [1])
    assert amounts("many", "denstream", "weight") == pytest.approx([11])


def test_the_settings_and_the_forgets(stored):
    rig, point, records = stored
    config = config_of(records)
    (forgets,) = values(records["forgets"], Forgets)
    rig.shards[0].store.add_forgets(joined_forgets([forgets]))
    rig.read(insert("barred", point(1)), insert("free", point(1)))

    assert (config.state.token, config.state.static) == ("new", rig.static)
    assert config.dynamic.window_us == rig.config.window_us
    assert config.dynamic.models.get("denstream") == rig.config.models.get("denstream")
    assert (config.secret, config.first_merger_state.sequence) == (rig.static.secret, 1)
    assert config.inputs == {"in": "its-id", "later": None}
    assert list(rig.live()) == ["free"]
