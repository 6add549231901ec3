import pickle

import numpy as np
import pytest
from scipy.spatial.distance import directed_hausdorff

from algorithms import KCenter
from algorithms.core.metric import MAX_VERTICES, Metric
from tests.algorithms.kcenter.oracle import check_certificate, fingerprint
from tests.algorithms.kcenter.streams import Sharded, random_trips


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("name", ["hausdorff", "geo-hausdorff"])
def test_trips_grow_are_replaced_and_are_deleted(name, shards):
    rng = np.random.default_rng(0)
    metric = Metric(name)
    trips = random_trips(rng, 90)
    lengths = np.zeros(90, int)
    system = Sharded(metric, k=4, shards=shards)
    for _ in range(40):
        moving = rng.permutation(90)[:30]
        lengths[moving] += 1
        system.insert(moving.astype(str).tolist(), [trips[n][: lengths[n]] for n in moving])
        answer = system.answer()
        check_certificate(system, answer)
        replaced, deleted = map(int, rng.choice(answer.center_ids, 2, replace=False))
        trips[replaced] = random_trips(rng, 1)[0]
        lengths[deleted] = 0
        system.delete([str(deleted)])
    fresh = Sharded(metric, k=4, shards=shards)
    fresh.insert(list(system.live), list(system.live.values()))
    assert fingerprint(system.answer()) == fingerprint(fresh.answer())


@pytest.mark.parametrize("dimensions", [1, 2, 5, 40])
def test_the_distance_is_scipys(dimensions):
    rng = np.random.default_rng(dimensions)
    for _ in range(30):
        first, second = (rng.normal(size=(n, dimensions)).cumsum(0) for n in rng.integers(1, 60, 2))
        model = KCenter(k=1, metric="hausdorff")
        model.insert(["a", "b"], [first, second])
        expected = max(directed_hausdorff(first, second)[0], directed_hausdorff(second, first)[0])
        assert model.solution().radius == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("dimensions", [1, 2, 4])
def test_the_distance_of_long_trips_is_scipys(dimensions):
    rng = np.random.default_rng(dimensions)
    for length in (64, 65, 129, 1025, 3000):
        walk, other, cloud = rng.normal(size=(3, length, dimensions))
        walk = walk.cumsum(0)
        for second in (other.cumsum(0), walk[::-1] + other, rng.permutation(walk) + other, cloud):
            model = KCenter(k=1, metric="hausdorff").fit([walk, second])
            expected = max(directed_hausdorff(walk, second)[0], directed_hausdorff(second, walk)[0])
            assert model.solution().radius == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("shards", [1, 3])
def test_no_distance_between_unchanged_trips_is_computed_twice(shards):
    rng = np.random.default_rng(2)
    system = Sharded(Metric("geo-hausdorff"), k=5, shards=shards)
    system.insert([str(number) for number in range(40)], random_trips(rng, 40))
    for step in range(30):
        system.insert([str(step)], random_trips(rng, 1))
        system.answer()
    assert system.work.distance_evaluations <= 40 * 39 // 2 + 30 * 39


def test_the_cache_keeps_nothing_of_a_removed_trip():
    trips = random_trips(np.random.default_rng(3), 4)
    system = Sharded(Metric("hausdorff"), k=3)
    system.insert(list("0123"), trips)
    system.answer()
    gap = max(directed_hausdorff(*trips[:2])[0], directed_hausdorff(*trips[1::-1])[0])

    def traces():
        arrays = []
        rest = pickle.dumps(system.cache, protocol=5, buffer_callback=arrays.append)
        held = b"".join([*arrays, rest])
        numbers = np.frombuffer(b"".join(arrays))
        has_gap = np.isclose(numbers, gap**2, rtol=1e-9, atol=0).any()
        return [has_gap] + [trip.tobytes() in held for trip in trips[:2]]

    assert traces() == [True, True, True]
    for id_, expected in (("0", [False, False, True]), ("123", [False, False, False])):
        system.delete(list(id_))
        system.answer()
        assert traces() == expected


def test_a_trip_and_its_reverse_are_one_position():
    trip = random_trips(np.random.default_rng(1), 1)[0]
    model = KCenter(k=1, metric="geo-hausdorff")
    model.insert(["there", "back"], [trip, trip[::-1]])
    assert (model.solution().radius, model.solution().sizes.tolist()) == (0, [2])


def test_the_longest_trips_are_taken_and_longer_or_empty_ones_are_refused():
    road = np.column_stack([np.arange(MAX_VERTICES + 1.0), np.zeros(MAX_VERTICES + 1)])
    model = KCenter(k=1, metric="hausdorff")
    model.insert(["there", "back"], [road[:-1], road[-2::-1] + np.array([0, 0.25])])
    for trip in (road, []):
        with pytest.raises(ValueError, match=f"from 1 to {MAX_VERTICES} points"):
            model.insert(["there"], [trip])
    assert model.solution().radius == pytest.approx(0.25)
