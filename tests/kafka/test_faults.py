from copy import deepcopy

import pytest

from scripts.faults.checks import violations
from scripts.faults.run import run
from scripts.fleet import centres


@pytest.fixture(scope="module")
def record(tmp_path_factory, local_broker):
    """`local_broker` is asked for only to skip where no broker can be started."""
    record, dealt = run(tmp_path_factory.mktemp("faults"), faults=8, seed=1)
    assert list(dealt.values()) == [2, 2, 2, 2]
    return record


def test_a_short_fault_run(record):
    assert len(record.receipts) > 10
    assert list(violations(record)) == []


def test_the_checks_notice_each_kind_of_harm(record):
    def harm(change):
        last = deepcopy(record.snapshots[-1])
        change(last)
        return " ".join(violations(record._replace(snapshots=[*record.snapshots[:-1], last])))

    def add_one(model, amount):
        return lambda last: (first := last[model]["clusters"][0]).update(
            {amount: first[amount] + 1}
        )

    removed = min(record.traffic.removed_by[record.receipts[0]["request"]])
    assert removed not in centres(record.snapshots[-1])
    assert "denstream has lost" in harm(add_one("denstream", "weight"))
    assert "kmeans has lost" in harm(add_one("kmeans", "size"))
    assert "differs from the clean run" in harm(add_one("kcenter", "radius"))
    assert "sequence went" in harm(lambda last: last.update(sequence=1))
    assert "holds what it removed" in harm(
        lambda last: last["kcenter"]["witnesses"].append(removed)
    )
    assert "came twice" in " ".join(violations(record._replace(receipts=record.receipts * 2)))
