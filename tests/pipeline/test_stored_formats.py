"""Records that any release wrote open, whole, in this one."""

from functools import reduce

import msgspec
import numpy as np
import orjson
import pytest

from tests.events import delete, insert
from tests.pipeline.stored.write import FOLDER, SPACES, rig_for
from worker.kafka.charter import Amendment, Stored
from worker.kafka.forgets import Forgets
from worker.pipeline.blocks import Block
from worker.pipeline.codec import VERSION, Unpacker
from worker.pipeline.merge import Memory
from worker.pipeline.summary import Summary


@pytest.fixture(params=[(v, m) for v in range(1, VERSION + 1) for m in SPACES], ids=str)
def stored(request):
    """A new rig, its way to make a point, and the sample's records by topic."""
    version, metric = request.param
    records = msgspec.msgpack.decode((FOLDER / f"v{version}.{metric}.msgpack").read_bytes())
    return rig_for(metric), SPACES[metric][1], records


def values(records, kind):
    return list(map(Unpacker(kind).feed, records))


def test_a_checkpoint_and_the_log_after_it(stored):
    rig, point, records = stored
    rig.load(records["checkpoints"])
    rig.shards[0].apply(*values(records["routed"], Block))
    (rig.merger.memory,) = values(records["merges"], Memory)
    rig.offsets.update({0: 6, 1: 2})
    publication = rig.publish()
    snapshot = orjson.loads(publication.snapshot)

    numbers = {"a": 1, "b": 2, "c": 3, "far": 90, "d": 4}
    assert rig.live() == {id_: pytest.approx(np.ravel(point(n))) for id_, n in numbers.items()}
    assert (snapshot["sequence"], snapshot["offsets"]) == (2, {"in": {"0": 6, "1": 2}})
    assert publication.receipts == [{"request": "dsr-1", "removed": 0, "sequence": 2}]
    if "denstream" in snapshot:
        hotspots = snapshot["denstream"]["clusters"]
        assert [(each["label"], each["weight"]) for each in hotspots] == [(0, pytest.approx(4))]

    barred = [insert("early", point(1)), insert("barred", point(1))]
    barred.append(insert("new", point(1), subject="gone"))
    rig.read(*(event | {"ts": 10**9} for event in barred), delete(subject="of-b"))
    assert set(rig.live()) == {"a", "c", "far", "d"}
    rig.read(insert("next day", point(1), ts=10**9 + 86401))
    assert set(rig.live()) == {"next day"}


def test_a_summary(stored):
    rig, _, records = stored
    snapshot = orjson.loads(rig.merger.merge(values(records["summaries"], Summary), 0).snapshot)

    assert sorted(each["size"] for each in snapshot["kcenter"]["clusters"]) == [1, 3]
    if "kmeans" in snapshot:
        assert sorted(each["size"] for each in snapshot["kmeans"]["clusters"]) == [1, 3]
        assert [each["weight"] for each in snapshot["denstream"]["clusters"]] == pytest.approx([3])


def test_the_settings_and_the_forgets(stored):
    rig, point, records = stored
    settings = reduce(Stored.amended, values(records["settings"], Amendment), Stored())
    (forgets,) = values(records["forgets"], Forgets)
    rig.shards[0].ledger.bar_for_good(forgets.hashes)
    rig.read(insert("barred", point(1)), insert("free", point(1)))

    assert (settings.charter.token, settings.charter.shape) == ("new", rig.plan.shape)
    assert (settings.secret, settings.first_memory.sequence) == (rig.plan.secret, 1)
    assert settings.inputs == {"in": "its-id", "later": None}
    assert list(rig.live()) == ["free"]
