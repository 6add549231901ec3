"""Everything that a shard holds carries over to another number of shards."""

import orjson
import pytest

from tests.events import delete, forget, insert, scattered
from tests.worker.pipeline.rig import ALL_MODELS, Rig


@pytest.mark.parametrize(("before", "after"), [(1, 4), (4, 3), (3, 1)])
def test_points_subjects_removals_and_receipts_carry_over(before, after):
    rig = Rig(2, shards=before, window="1d")
    fresh = Rig(shards=after)
    events = scattered(500, seed=0)
    now = {"ts": 1_700_000_499}
    rig.read(*events)
    rig.publish()
    removals = [forget(subject="p-owner-1", request="r"), forget("p0"), delete(subject="p-owner-2")]
    rig.read(*(each | {"at": 9000} for each in [*removals, *map(delete, range(20))]), partition=1)
    rig.reshard(after)
    assert [each[:3] for each in rig.receipts()] == [("r", 72, 0)]

    late = [insert(n, at=8000, **now) for n in range(20)]
    late += [insert(f"s{n}", subject=f"p-owner-{1 + n % 2}", at=8000, **now) for n in range(20)]
    late += [insert(f"p{n}", at=10**6, **now) for n in range(1, 500, 7)]  # They were p-owner-1's.
    rig.read(*late, insert("p0", at=10**6, **now), delete(subject="p-owner-3", at=10**6))
    fresh.read(*events, *removals, delete(subject="p-owner-3"))
    snapshot = rig.snapshot()

    assert orjson.dumps(snapshot["kcenter"]) == orjson.dumps(fresh.snapshot()["kcenter"])
    assert (snapshot["sequence"], rig.receipts()) == (3, [])
    rig.read(*[insert("next day", ts=now["ts"] + 86401, at=10**6)] * 3)
    assert list(rig.live()) == ["next day"]


@pytest.mark.parametrize("model", ["denstream", "kmeans"])
def test_labels_carry_on_through_reshards_and_a_new_radius(model):
    rig = Rig(k=12, **ALL_MODELS)
    rig.read(*scattered(3000, seed=1))
    before = rig.labels(model)
    for change in (
        lambda: rig.reshard(4),
        lambda: rig.restart(radius="250km"),
        lambda: rig.reshard(3),
    ):
        change()
        after = rig.labels(model)

        assert sum(after[id_] == label for id_, label in before.items()) > 0.9 * len(before)


def test_a_window_can_be_set_changed_and_lifted_and_an_older_worker_cannot_undo_it():
    rig = Rig(shards=2)
    rig.read(*scattered(100, seed=0))
    older = rig.config
    rig.configure(window="49s")
    assert len(rig.live()) == 50

    rig.configure(window="none")
    newer = rig.config
    rig.config = older
    rig.read(insert("much later", ts=1_700_000_120))
    assert (len(rig.live()), rig.shards[0].config) == (51, newer)

    rig.config = newer
    rig.restart(window="30s")
    assert len(rig.live()) == 11
