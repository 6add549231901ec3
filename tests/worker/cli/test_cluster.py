import csv
import subprocess
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import orjson
import pytest
from scipy.spatial.distance import cdist

from algorithms.core.metric import Metric
from scripts.worker_process import ROOT, SHOAL
from tests.events import delete, forget, insert, scattered, write_events
from worker.cli.tour import EARTHQUAKES


def test_the_usgs_export_gives_tables_and_says_what_it_used(shoal):
    done = shoal("cluster", EARTHQUAKES)

    assert done.status == 0
    assert "metric geo; longitude from 'longitude'; latitude from 'latitude'" in done.err
    assert "--radius" in done.err
    for heading in ("3,884 live points", "Representatives", "Hotspots", "Means"):
        assert heading in done.out


@pytest.mark.parametrize("shards", [1, 5])
def test_labels_are_the_nearest_centres_and_the_hotspots_members(shoal, shards):
    done = shoal("cluster", EARTHQUAKES, "--json", "--labels", "out.csv", "--shards", shards)
    snapshot = orjson.loads(done.out)
    rows = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))

    def sizes(model, name, amount):
        return {str(each[name]): round(each[amount]) for each in snapshot[model]["clusters"]}

    assert len({row["id"] for row in rows}) == snapshot["points"] == 3884
    quakes = csv.DictReader(EARTHQUAKES.read_text("utf-8").splitlines())
    places = {each["id"]: [float(each["longitude"]), float(each["latitude"])] for each in quakes}
    vectors = Metric("geo").vectors(np.array([places[row["id"]] for row in rows]))
    for model, name in (("kcenter", "id"), ("kmeans", "label")):
        clusters = snapshot[model]["clusters"]
        centres = Metric("geo").vectors(np.array([each["center"] for each in clusters]))
        nearest = cdist(vectors, centres).argmin(axis=1)
        assert [row[model] for row in rows] == [str(clusters[at][name]) for at in nearest]
    hot = Counter(row["denstream"] for row in rows)
    assert hot.pop("-1") > 0
    # Outliers beside a core have its label, and add nothing to its hotspot's weight.
    weights = sizes("denstream", "label", "weight")
    assert hot.keys() == weights.keys()
    assert all(weight <= hot[label] <= 1.2 * weight for label, weight in weights.items())


def test_a_pipe_reads_like_a_file(shoal, tmp_path):
    file = write_events(tmp_path / "in.jsonl", [*scattered(800, seed=0), delete("p3")])
    from_file = orjson.loads(shoal("cluster", file, "--metric", "geo", "--json").out)
    piped = shoal("cluster", "-", "--metric", "geo", "--json", stdin=file.read_bytes())

    assert from_file["points"] == 799
    assert orjson.loads(piped.out) | {"published_at": 0} == from_file | {"published_at": 0}


def test_line_order_decides(shoal, tmp_path):
    events = [delete("a"), insert("a"), insert("b", subject="u"), delete(subject="u")]
    events += [insert("c", (5, 5), subject="u"), forget("d"), insert("d", (7, 7))]
    done = shoal("cluster", write_events(tmp_path / "in.jsonl", events), "--json")

    assert [each["id"] for each in orjson.loads(done.out)["kcenter"]["clusters"]] == ["a", "c"]


def test_rejected_rows_are_named_and_the_rest_is_used(shoal):
    Path("in.csv").write_text("lat,lon\n1,2\n95,2\n3,4\n5,6\n")
    done = shoal("cluster", "in.csv", "--json", "--max-points", 2)

    assert (done.status, orjson.loads(done.out)["points"]) == (1, 2)
    assert "row 3: latitude is beyond ±90" in done.err
    assert "row 5: the shard already holds max-points" in done.err


def test_labels_never_overwrite_the_input(shoal):
    Path("in.csv").write_text("x,y\n1,2\n")

    assert shoal("cluster", "in.csv", "--labels", "./in.csv").status == 2
    assert Path("in.csv").read_text() == "x,y\n1,2\n"


def test_an_id_cannot_steer_the_terminal(shoal, tmp_path):
    events = [insert("\x1b[2J"), insert("[bold]:smile:", (3, 4))]
    done = shoal("cluster", write_events(tmp_path / "in.jsonl", events))

    assert "\x1b" not in done.out
    assert "[bold]:smile:" in done.out


def test_printed_bounds_are_rounded_up(shoal):
    Path("in.csv").write_text("x,y\n0,0\n1000.4,0\n")
    done = shoal("cluster", "in.csv", "--k", 1, "--models", "kcenter")
    assert "within 1,010 of one" in done.out
    assert "at most 2.01 times" in done.out  # The allowance for rounding puts it a hair over 2.


def test_send_wants_a_prefix_for_rows_without_ids(shoal):
    Path("in.csv").write_text("x,y\n1,2\n")
    done = shoal("send", "in.csv", "--topics", "posts")

    assert (done.status, "--id-prefix" in done.err) == (2, True)


def test_suggest_prints_a_config_with_a_reason_for_each_value(shoal):
    text = shoal("suggest", EARTHQUAKES).out
    Path("shoal.toml").write_text(text)
    done = shoal("cluster", EARTHQUAKES, "--config", "shoal.toml", "--json")

    assert tomllib.loads(text).keys() >= {"metric", "radius", "min_weight", "half_life"}
    assert all(line.startswith("# ") for line in text.splitlines()[::2])
    assert 4 <= len(orjson.loads(done.out)["denstream"]["clusters"]) <= 100


def test_labels_are_written_although_the_reader_closes_the_pipe(tmp_path):
    command = [*SHOAL, "cluster", EARTHQUAKES, "--labels", tmp_path / "out.csv"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        process.stdout.close()

    assert len((tmp_path / "out.csv").read_text().splitlines()) == 3885
