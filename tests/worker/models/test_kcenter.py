"""`outliers` through the worker's pipeline."""

import numpy as np
import orjson
import pytest

from tests.events import insert
from tests.schemas import validate
from tests.worker.pipeline.rig import Rig
from worker.errors import UsageError
from worker.web.assign import assign


@pytest.mark.parametrize(("shards", "outliers"), [(1, "2"), (3, "1%")])
def test_glitches_are_counted_and_have_no_label(shards, outliers):
    places = np.random.default_rng(0).normal([-74, 40.7], 0.03, (198, 2)).tolist()
    rig = Rig(shards=shards, outliers=outliers)
    rig.read(*map(insert, map(str, range(200)), [*places, [0, 0], [90, -40]]))
    snapshot = rig.snapshot()
    section = snapshot["kcenter"]

    validate("snapshot", snapshot)
    assert (section["outliers"], sum(each["size"] for each in section["clusters"])) == (2, 198)
    assert {id_ for id_, label in rig.labels("kcenter").items() if label is None} == {"198", "199"}
    [found] = assign(snapshot, orjson.dumps({"points": [[0, 0]]}))["assignments"]
    assert found["kcenter"]["id"] is None
    assert found["kcenter"]["distance"] > 8_000_000


@pytest.mark.parametrize("outliers", ["-1", "0.5", "100%", "many"])
def test_a_bad_setting_is_named(outliers):
    with pytest.raises(UsageError, match=r"outliers: .* is not a count"):
        Rig(outliers=outliers)
