"""Removed points, order and restarts leave no mark."""

import random
import struct

import orjson
import pytest

from tests.events import delete, forget, insert, scattered
from tests.worker.pipeline.rig import ALL_MODELS, Rig
from worker.pipeline.summary import Summarizer
from worker.serialization import decode
from worker.storage.codec import pack


def kcenter_bytes(rig):
    return orjson.dumps(rig.snapshot()["kcenter"])


def read_in_batches(rig, events, rng, between=lambda: None):
    while events:
        size = rng.choice([1, 20, 400])
        rig.read(*events[:size])
        events = events[size:]
        between()


@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_the_kcenter_section_depends_only_on_the_live_points(seed, shards):
    rng = random.Random(seed)
    kept = scattered(1500, seed)
    extra = scattered(700, seed + 50, "x")
    plain = Rig(shards=shards)
    eventful = Rig(shards=shards)
    plain.read(*kept)

    moved = [event | {"point": [100, 80]} for event in rng.sample(kept, 100)]
    removals = [delete(subject="x-owner-0"), forget(subject="x-owner-1")]
    removals += [delete(event["id"]) for event in extra]
    events = moved + rng.sample(kept + extra, len(kept + extra)) + removals
    steps = [eventful.publish, eventful.restart, lambda: None, lambda: None]
    read_in_batches(eventful, events, rng, lambda: rng.choice(steps)())

    assert kcenter_bytes(eventful) == kcenter_bytes(plain)


@pytest.mark.parametrize("shards", [1, 3])
def test_restarts_change_no_model(shards):
    inserts = scattered(2000, seed=1)
    events = [*inserts[:1500], *(delete(each["id"]) for each in inserts[::4]), *inserts[1500:]]
    steady, restarted = (Rig(shards=shards, window="1500s", **ALL_MODELS) for _ in range(2))
    for start in range(0, len(events), 500):
        for rig in (steady, restarted):
            rig.read(*events[start : start + 500])
        restarted.restart()
        expected = steady.snapshot()
        got = restarted.snapshot()

        assert expected["denstream"]["clusters"]
        assert got["kmeans"].pop("cost") == pytest.approx(expected["kmeans"].pop("cost"))
        for ours, theirs in zip(
            got["kmeans"]["clusters"], expected["kmeans"]["clusters"], strict=True
        ):
            assert ours.pop("center") == pytest.approx(theirs.pop("center"))
        assert got == expected


def test_k_may_change_at_a_restart():
    changed = Rig(k=5)
    fresh = Rig(k=9)
    for rig in (changed, fresh):
        rig.read(*scattered(500, seed=2))
    changed.publish()
    changed.restart(k=9)

    assert kcenter_bytes(changed) == kcenter_bytes(fresh)


@pytest.mark.parametrize(
    "removal",
    [
        delete("secret-id"),
        forget("secret-id"),
        delete(subject="secret-subject"),
        forget(subject="secret-subject"),
        insert("other", ts=1_800_000_000),  # It moves the window on.
    ],
)
def test_nothing_that_is_stored_holds_a_removed_point(removal):
    rig = Rig(k=13, window="1d", **ALL_MODELS)
    point = (171.1234567, -83.7654321)

    def traces():
        records = [*rig.checkpoint(), *pack(Summarizer(rig.shards[0]).summarize())]
        rig.start_merger(rig.merger.state)
        stored = b"".join([*records, rig.publish().snapshots[""], *pack(rig.merger.state)])
        vector = rig.static.metric.vectors([point])[0]
        needles = [b"secret-id", b"secret-subject", b"171.12345"]
        needles += [struct.pack("<d", number) for number in (*point, *vector)]
        return [needle for needle in needles if needle in stored]

    rig.read(*scattered(300, seed=3))
    rig.read(insert("secret-id", point, subject="secret-subject", ts=1_700_000_300))
    assert {b"secret-id", b"171.12345", struct.pack("<d", point[0])} <= set(traces())
    assert b"secret-subject" not in traces()

    rig.read(*[removal] * 3)

    assert traces() == []


def test_a_model_that_is_turned_off_keeps_no_centres_and_reuses_no_label():
    rig = Rig(models="kcenter,kmeans")
    rig.read(insert("a", (1, 1)), insert("b", (50, 50)))
    rig.publish()
    rig.restart(models="kcenter")
    rig.publish()
    assert decode(rig.merger.state.groups[""].models) == {"kcenter": None}

    rig.restart(models="kmeans")
    assert {each["label"] for each in rig.snapshot()["kmeans"]["clusters"]} == {2, 3}
