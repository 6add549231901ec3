import pytest

from algorithms.core.metric import Metric


@pytest.mark.parametrize(
    ("metric", "spellings"),
    [
        (Metric("geo"), [[180, 10], [-180, 10]]),
        (Metric("geo"), [[12, 90], [-77, 90]]),
        (Metric("cosine", 3), [[1, 2, 3], [7, 14, 21]]),
        (Metric("euclidean", 1), [[0.0], [-0.0]]),
    ],
)
def test_one_position_spelled_two_ways_has_one_vector(metric, spellings):
    first, second = metric.vectors(metric.checked(spellings).values)
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize(
    ("metric", "point", "cause"),
    [
        (Metric("geo"), [10, 91], "swapped"),
        (Metric("geo"), [91, 91], "latitude is beyond ±90$"),
        (Metric("geo"), [10, 181], "latitude is beyond ±90$"),
        (Metric("geo"), [181, 0], "longitude"),
        (Metric("geo"), [float("nan"), 0], "not finite"),
        (Metric("euclidean"), [1e31, 0], "beyond"),
        (Metric("euclidean"), [1, 2, 3], "2 numbers"),
        (Metric("cosine"), [0, 0], "zero vector"),
        (Metric("hausdorff"), [], "trajectory"),
    ],
)
def test_invalid_points_are_refused(metric, point, cause):
    with pytest.raises(ValueError, match=cause):
        metric.checked([point])
