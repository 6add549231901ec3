import numpy as np
import pytest

from worker.tuning.suggest import propose_bounds


def city(lon, lat, size=1000):
    points = np.random.default_rng(0).normal((lon, lat), 0.1, (size, 2))
    points[:, 0] = (points[:, 0] + 180) % 360 - 180
    return points


WORLD = np.random.default_rng(0).uniform((-180, -70), (180, 70), (1000, 2))
TWO_CITIES = np.concatenate([city(13, 52), city(-74, 41, 50)])


@pytest.mark.parametrize("points", [city(13, 52), city(180, -17), city(0, 0), WORLD, TWO_CITIES])
def test_clean_points_need_none(points):
    assert propose_bounds(points) is None


@pytest.mark.parametrize(
    ("points", "glitches"),
    [
        (city(13, 52), [[52, 13], [13, 55]]),
        (city(13, 52), [[0, 0]] * 2000),
        (city(13, 52, 3), [[0, 0]] * 2),
        (city(180, -17), [[170, -17]]),
        (city(0.1, 0.1), [[0, 0]] * 9),
        (WORLD, [[0, 0]] * 9),
    ],
)
def test_only_the_glitches_are_left_out(points, glitches):
    _, inside = propose_bounds(np.concatenate([points, glitches]))

    assert inside.tolist() == [True] * len(points) + [False] * len(glitches)
