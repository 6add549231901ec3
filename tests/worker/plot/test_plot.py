import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from algorithms.core.arrays import Ragged
from tests.worker.web import snapshots
from worker.errors import UsageError
from worker.plot import plot_snapshot, require_plottable
from worker.plot.picture import figure_of

RANDOM = np.random.default_rng(0)
LINE = snapshots.snapshot("euclidean", 1, kmeans=snapshots.kmeans([[0.0]]))
PATHS_3D = snapshots.snapshot("hausdorff", 3, kcenter=snapshots.kcenter({"a": [[0.0, 1, 2]]}, 2))


def in_threes(vertices):
    return Ragged.of_lengths(vertices, np.full(len(vertices) // 3, 3))


@pytest.mark.parametrize(
    ("snapshot", "points"),
    [
        (snapshots.world(), Ragged.of_rows(RANDOM.uniform((-180, -90), (180, 90), (900, 2)))),
        (snapshots.plane(1e-6), Ragged.of_rows(RANDOM.normal(size=(900, 2)) * 1e-5)),
        (snapshots.embeddings(), Ragged.of_rows(RANDOM.normal(size=(900, 8)).astype(np.float32))),
        (snapshots.trips(), in_threes(RANDOM.uniform((170, 0), (180, 10), (900, 2)))),
        (PATHS_3D, in_threes(RANDOM.normal(size=(900, 3)))),
        (LINE, Ragged.of_rows(RANDOM.normal(size=(900, 1)))),
    ],
    ids=["geo", "euclidean", "cosine", "geo-hausdorff", "hausdorff", "line"],
)
def test_each_cluster_shows_in_its_own_colour(snapshot, points, tmp_path):
    plot_snapshot(tmp_path / "out.png", snapshot, points, np.arange(points.size) % 4 - 1)
    red, green, blue = imread(tmp_path / "out.png")[..., :3].reshape(-1, 3).T
    for strong, weak in ((blue, red), (red, blue), (green, np.maximum(red, blue))):
        assert (strong - weak > 0.25).sum() > 100


def test_centres_may_be_base64_or_missing():
    def legend(snapshot):
        figure = figure_of(snapshot, Ragged.of_rows(np.eye(8)), np.arange(8) - 1)
        return [text.get_text() for text in figure.legends[0].get_texts()]

    snapshot = snapshots.embeddings()
    snapshot["denstream"]["clusters"][0]["micro_clusters"] = []
    everything = ["Noise", "Representatives", "Hotspot micro-clusters", "k-means centres"]
    assert legend(snapshots.in_base64(snapshot)) == everything
    assert legend(snapshots.without_centers(snapshot)) == ["Noise"]


def test_the_title_counts_uncovered_points():
    snapshot = snapshots.plane()
    snapshot["kcenter"]["outliers"] = 12
    figure = figure_of(snapshot, Ragged.of_rows(np.eye(2)), np.zeros(2, int))
    assert "All but 12 are within 3" in figure.get_suptitle()


def test_no_points_make_an_empty_map():
    figure = figure_of(snapshots.empty(), Ragged.of_rows(np.zeros((0, 2))), np.zeros(0, int))
    assert figure.get_suptitle().startswith("0 points")
    assert figure.axes[0].get_xlim() == (-180, 180)


def test_points_around_the_antimeridian_are_shown_together():
    snapshot = snapshots.snapshot(kcenter=snapshots.kcenter({"a": [180, 0]}, 222_400.0))
    points = Ragged.of_rows(np.array([[178.0, 0], [-178, 0], [180, 1]]))
    figure = figure_of(snapshot, points, np.zeros(3, int))
    assert np.ptp(figure.axes[0].get_xlim()) < 6
    assert "within 223 km of a representative: at most 1.77×" in figure.get_suptitle()


def test_a_map_of_the_world_is_cut_down_an_ocean():
    longitudes = np.concatenate([np.arange(-180.0, 180), np.full(50, 120)])
    points = Ragged.of_rows(np.column_stack([longitudes, np.zeros(410)]))
    assert figure_of(snapshots.world(), points, np.zeros(410, int)).axes[0].get_xlim() == (-30, 330)


def test_far_points_bring_a_close_up_of_the_rest():
    points = np.vstack([RANDOM.normal(size=(500, 2)), [1000, 0]])
    whole, close = figure_of(snapshots.plane(), Ragged.of_rows(points), np.zeros(501, int)).axes
    assert whole.get_xlim()[1] > 1000
    assert close.get_xlim()[1] < 5


def test_a_format_that_cannot_be_drawn_is_refused_beforehand():
    require_plottable(Path("out.SVG"))
    with pytest.raises(UsageError, match=r"a \.csv file: name it \.png"):
        require_plottable(Path("out.csv"))


def test_a_file_that_cannot_be_written_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="can't write"):
        plot_snapshot(
            tmp_path / "no/out.png", LINE, Ragged.of_rows(np.ones((1, 1))), np.zeros(1, int)
        )


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(UsageError, match="`plot` extra"):
        require_plottable(Path("out.png"))
