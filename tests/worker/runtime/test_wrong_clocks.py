"""Real workers whose wall clock is wrong.

The clock is shifted in Python, because a worker hangs under libfaketime.
"""

import time
from datetime import datetime

import pytest

from tests.events import delete, insert

SITECUSTOMIZE = """
import time

true_time_ns = time.time_ns
time.time_ns = lambda: true_time_ns() + {shift_s} * 10**9
time.time = lambda: time.time_ns() / 1e9
"""


def rides(prefix, count):
    return [insert(f"{prefix}{n}", (n % 90, 0), ts=time.time()) for n in range(count)]


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize("shift_s", [86400, -3 * 3600], ids=["ahead", "behind"])
def test_a_wrong_clock_decides_nothing(new_fleet, tmp_path, monkeypatch, shift_s):
    fleet = new_fleet(window="2h", shards=2, erase_within="1h")
    fleet.create_input(1)
    fleet.start()
    fleet.send(rides("early", 1000))
    assert fleet.caught_up()["points"] == 1000
    # The idle clock has run, so the next merger goes on from the lag that this one has stored.
    first = fleet.snapshot()["event_time"]
    fleet.wait_for(lambda: fleet.snapshot()["event_time"] > first, "the idle clock to move")
    fleet.stop_all()

    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE.format(shift_s=shift_s))
    began_s = time.time()
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        worker = fleet.start()
    fleet.wait_for(lambda: worker.metric("shoal_snapshots_total") >= 2, "its snapshots")
    assert abs(seconds(worker.log.split()[0]) - began_s - shift_s) < 600, "its clock is wrong"
    fleet.send([*rides("fresh", 100), delete("early0", request="dsr-1")])
    snapshot = fleet.caught_up()
    (receipt,) = fleet.records(fleet.names.receipts)
    age_s = worker.metric("shoal_shard_staleness_seconds", shard="0")
    ended_s = time.time()

    assert snapshot["points"] == 1099
    # The worker knows the brokers' time to within the delivery of a record.
    for moment in (receipt["at"], snapshot["published_at"], snapshot["event_time"]):
        assert began_s - 1 < seconds(moment) < ended_s + 1
    assert seconds(receipt["erased_by"]) - seconds(receipt["at"]) == pytest.approx(3600, abs=1)
    assert 0 < age_s < ended_s - began_s
    for topic in ("receipts", "changes", "rejects", "forgets", "settings"):
        config = fleet.admin.topic_config(getattr(fleet.names, topic))
        assert config["message.timestamp.type"] == "LogAppendTime"
