import numpy as np
import pytest

from algorithms.core.metric import Metric
from algorithms.core.table import NO_SLOT, PointTable, checked_ids

METRICS = [
    Metric("geo"),
    Metric("euclidean", 3),
    Metric("cosine", 3),
    Metric("cosine", 40),
    Metric("hausdorff", 3),
    Metric("geo-hausdorff"),
]


def random_point(rng, metric):
    vertices = rng.uniform(-90, 90, (rng.integers(1, 5), metric.dimensions))
    return vertices if metric.has_paths else vertices[0]


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_table_and_journal_follow_a_dict(metric):
    rng = np.random.default_rng(1)
    table = PointTable(metric, seed=3)
    expected = {}
    followed = set()
    for _ in range(200):
        ids = [f"é{n}" * (n % 7 + 1) for n in rng.integers(0, 150, rng.integers(0, 30))]
        if rng.random() < 0.6:
            points = [random_point(rng, metric) for _ in ids]
            journal = table.insert(checked_ids(ids), metric.checked(points))
            expected.update(zip(ids, points, strict=True))
        else:
            journal = table.delete(checked_ids(ids))
            expected = {id_: point for id_, point in expected.items() if id_ not in ids}
            assert (table.slots(checked_ids(ids)) == NO_SLOT).all()
        for entry in journal.tolist():
            assert entry not in followed
            followed.add(entry) if entry >= 0 else followed.remove(~entry)
        slots = table.slots(checked_ids(expected))
        assert sorted(followed) == sorted(slots) == table.live_slots().tolist()
        assert table.ids(slots).texts() == list(expected)
        stored = table.store.read(slots)
        for row, point in enumerate(expected.values()):
            np.testing.assert_allclose(stored.row(row), np.atleast_2d(point), rtol=3e-7)
    assert table.extent < 200, "slots are reused"
