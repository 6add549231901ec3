"""What is published keeps to its JSON Schema and fits a record."""

import jsonschema
import numpy as np
import orjson
import pytest

from algorithms.metric import Metric
from tests.events import delete, insert, scattered
from tests.pipeline.rig import ALL_MODELS, Rig
from tests.schemas import validate
from worker.errors import UsageError
from worker.kafka.intake import Rejected
from worker.pipeline.plan import Question
from worker.pipeline.room import record_bytes


def test_empty_full_and_emptied_snapshots():
    rig, events = Rig(shards=2, **ALL_MODELS), scattered(600, seed=0)
    empty = rig.snapshot()
    rig.read(*events)
    full = rig.snapshot()
    rig.read(*(delete(event["id"]) for event in events))
    emptied = rig.snapshot()

    for snapshot in (empty, full, emptied):
        validate("snapshot", snapshot)
    assert all(full[model]["clusters"] for model in ("kcenter", "denstream", "kmeans"))
    assert (full["event_time"], full["offsets"]) == ("2023-11-14T22:23:19Z", {"in": {"0": 600}})
    for model in ("kcenter", "denstream", "kmeans"):
        assert emptied[model] == empty[model]
    nothing = {"radius": 0, "lower_bound": 0, "ratio": 1, "witnesses": [], "clusters": []}
    assert empty["kcenter"] == nothing


def test_trajectories_have_only_a_kcenter_section():
    rig = Rig(metric="geo-hausdorff", k=1)
    rig.read(insert("a", [[1, 2], [3, 4]], ts="2026-01-05T10:00:00Z"), insert("b", [[1, 2]]))
    snapshot = rig.snapshot()

    validate("snapshot", snapshot)
    assert snapshot["event_time"] == "2026-01-05T10:00:00Z"
    assert not snapshot.keys() & {"denstream", "kmeans"}


def test_receipts_and_rejects():
    rig = Rig()
    rig.read(delete("a", request="dsr-1"))

    validate("receipt", rig.publish().receipts[0])
    validate("reject", orjson.loads(Rejected("posts", 0, 7, "a cause").json()))
    with pytest.raises(jsonschema.ValidationError):
        validate("receipt", {"request": "dsr-1", "removed": 0, "sequence": 1, "id": "a"})


def test_the_lightest_micro_clusters_are_left_out_of_a_full_record():
    rig = Rig(models="denstream", radius="10m", half_life="none", min_weight=2, beta=0.75)
    places = np.random.default_rng(0).uniform(-80, 80, (9000, 2)).tolist()
    rig.read(*(insert(f"{n}-{copy}", place) for n, place in enumerate(places) for copy in range(3)))
    rig.read(*(insert(f"heavy-{copy}", places[-1]) for copy in range(5)))
    record = rig.publish().snapshot
    section = orjson.loads(record)["denstream"]
    weights = [micro["weight"] for each in section["clusters"] for micro in each["micro_clusters"]]

    assert len(record) <= record_bytes(rig.plan.shape.metric, rig.plan.question) == 1_000_000
    assert section["omitted"] == 9000 - len(weights) > 0
    assert max(weights) == 8


def test_a_k_that_cannot_fit_is_refused():
    question = Question(("kcenter", "kmeans"), k=500, epsilon=0.1)

    with pytest.raises(UsageError, match="k = 500 with dimensions = 1536"):
        record_bytes(Metric("cosine", 1536), question)
