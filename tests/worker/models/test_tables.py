import re

import pytest

from tests.worker.models.crowds import PLANE, START_S, crowd
from tests.worker.pipeline.rig import Rig
from tests.worker.web import snapshots
from worker.cli.tables import print_snapshot


def labels(capsys):
    return re.findall(r"^ +(\d+)  ", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize(
    ("sort", "order"), [("weight", "012"), ("first-seen", "210"), ("growth", "120")]
)
def test_hotspots_are_sorted(capsys, sort, order):
    rig = Rig(**PLANE, models="denstream")
    for number, (place, count) in enumerate([(0, 300), (20, 12), (40, 11), (20, 100)]):
        rig.read(*crowd(f"{number}-", (place, 0), count, ts=START_S + number / 2))
        snapshot = rig.snapshot()
    print_snapshot(snapshot, sort=sort)
    assert labels(capsys) == [*order]


def test_examples_and_the_group_cannot_steer_the_terminal(capsys):
    rig = Rig(**PLANE, models="denstream,kmeans", k=1, examples=1)
    rig.read(*crowd("\x1b[2J", (0, 0), 20))
    print_snapshot(rig.snapshot() | {"group": "Oslo\x1b[2J"})
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert shown.count(r"\x1b[2J") == 3


def test_hotspots_without_a_clock_can_be_sorted_and_outliers_are_told(capsys):
    snapshot = snapshots.world()
    del snapshot["denstream"]["clusters"][0]["first_seen"]
    snapshot["kcenter"]["outliers"] = 1200
    print_snapshot(snapshot, sort="first-seen")
    assert "every point but 1,200 is within" in capsys.readouterr().out
