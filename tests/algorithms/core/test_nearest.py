import numpy as np
import pytest

from algorithms.core.metric import NO_CENTER, Metric, nearest, nearest_vectors

METRICS = [Metric("geo"), Metric("hausdorff"), Metric("geo-hausdorff")]
METRICS += [Metric(name, width) for name in ("euclidean", "cosine") for width in (2, 7, 40)]


def hausdorff(metric, first, second):
    first, second = (metric.vectors(each).astype(float) for each in (first, second))
    gaps = np.linalg.norm(first[:, None] - second, axis=2)
    return metric.distance(max(gaps.min(axis=0).max(), gaps.min(axis=1).max()))


@pytest.mark.parametrize("metric", METRICS, ids=str)
@pytest.mark.parametrize("count", [1, 12])
def test_each_point_gets_the_first_of_its_nearest_centres(metric, count):
    rng = np.random.default_rng(0)
    shape = (40, 3, 2) if metric.has_paths else (40, metric.dimensions)
    # Whole numbers make ties, and the offset defeats a plain matrix product.
    given = rng.integers(1, 4, shape) + (0 if metric.is_spherical else 1e9)
    given[::5] += 0 if metric.is_spherical else 1e9
    if metric.is_spherical:
        given = given + rng.random(shape)
    centers = metric.checked([*given[:count]] * 2)
    points = metric.checked(given)
    table = np.array(
        [
            [hausdorff(metric, points.row(p), centers.row(c)) for c in range(count)]
            for p in range(40)
        ]
    )
    rows, distances = nearest(metric, centers, points)
    assert rows.tolist() == table.argmin(axis=1).tolist()
    assert distances == pytest.approx(table.min(axis=1), rel=1e-12)


@pytest.mark.parametrize("metric", METRICS[:2], ids=str)
def test_no_centres_or_no_points(metric):
    none = metric.checked([])
    one = metric.checked([[[1, 2]] if metric.has_paths else [1, 2]])
    assert [each.tolist() for each in nearest(metric, none, one)] == [[-1], [np.inf]]
    assert [each.tolist() for each in nearest(metric, one, none)] == [[], []]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [3, 30])
def test_each_row_gets_its_first_nearest_centre_within_its_limit(dtype, count):
    rng = np.random.default_rng(1)
    vectors = rng.integers(0, 3, (300, 6)).astype(dtype)  # Many distances are equal.
    centers = rng.integers(0, 3, (count, 6)).astype(dtype)
    rows = np.arange(0, 300, 2)
    limits = rng.choice([0, 2, 4, np.inf], len(rows))
    found, squares = nearest_vectors(vectors, rows, centers, limits)
    table = ((vectors[rows, None] - centers) ** 2).sum(axis=2)
    is_within = table.min(axis=1) <= limits
    assert np.array_equal(found, np.where(is_within, table.argmin(axis=1), NO_CENTER))
    assert np.array_equal(squares[is_within], table.min(axis=1)[is_within])
