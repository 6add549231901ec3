"""A worker refuses new points before its memory runs out."""

import re
import resource
from pathlib import Path

import numpy as np
import pytest

from tests.events import delete, insert

MEMORY = 700 << 20


@pytest.fixture
def little_memory():
    """Child processes inherit `ulimit -m`. Linux does not enforce it, so the test must."""
    before = resource.getrlimit(resource.RLIMIT_RSS)
    resource.setrlimit(resource.RLIMIT_RSS, (MEMORY, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_RSS, before)


def peak_bytes(worker):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1]) << 10
    )


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads Linux's /proc")
def test_a_full_worker_goes_on_removing_and_replacing_and_can_restore(new_fleet, little_memory):
    fleet = new_fleet(metric="geo-hausdorff", shards=2)
    fleet.create_input(1)
    path = np.linspace((0, 0), (0.4, 0.4), 500).round(3).tolist()
    fleet.send([insert("first", path)])
    fleet.start()
    fleet.caught_up()
    fleet.stop_all()  # It may have compiled, which the next need not.

    worker = fleet.start()
    fleet.send(insert(number, path) for number in range(4000))
    held = fleet.caught_up()["points"]
    assert 2000 < held < 4000
    assert worker.metric("shoal_events_total", outcome="over_limit") == 4001 - held
    fleet.wait_for(lambda: min(worker.samples("shoal_shard_fullness")) > 0.99, "full shards")

    fleet.send([*(insert(number, path[::-1]) for number in range(1000)), delete("first")])
    assert fleet.caught_up()["points"] == held - 1
    assert worker.metric("shoal_events_total", outcome="replaced") == 1000
    assert peak_bytes(worker) < MEMORY

    fleet.kill(worker)
    worker = fleet.start(max_points=100_000)
    fleet.balanced()
    fleet.send(insert(f"more-{number}", path) for number in range(10))
    assert fleet.caught_up()["points"] == held + 9
    assert peak_bytes(worker) < MEMORY
