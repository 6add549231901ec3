import numpy as np
import pytest

from algorithms.core.metric import Metric
from algorithms.denstream import Density
from algorithms.denstream.density import max_micro_clusters, max_summarized
from tests.algorithms.denstream.harness import Shard, bits, merged

PLANE = Metric("euclidean")
WIDE = Metric("euclidean", 64)


def spread_over(shards, rng, points, times_s=0):
    """Insert each point in a random shard, and bring all of them to the one clock."""
    owners = rng.integers(len(shards), size=len(points))
    times_s = np.resize(times_s, len(points))
    for index, shard in enumerate(shards):
        own = owners == index
        shard.insert(rng.integers(2**62, size=own.sum()).tolist(), points[own], times_s[own])
        shard.model.advance(round(times_s.max() * 1e6))


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("min_weight", [10, 100])
@pytest.mark.parametrize("half_life", [None, 60])
@pytest.mark.parametrize("metric", [PLANE, WIDE], ids=["plane", "wide"])
def test_a_hotspot_of_twice_the_least_weight_is_found(metric, half_life, min_weight, count):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        shards = [Shard(metric, Density(1, half_life, min_weight), count) for _ in range(count)]
        size = 2 * min_weight
        span_s = 0
        if half_life:  # The steady rate at which the weight settles at 2μ.
            size = round(10 * size * np.log(2))
            span_s = 10 * half_life
        hot = rng.normal(size=(size, metric.width)) * 0.7 / np.sqrt(metric.width)
        points = rng.permutation([*hot, *rng.uniform(100, 1e4, (size, metric.width))])
        spread_over(shards, rng, points, np.linspace(0, span_s, 2 * size))
        (hotspot,) = merged(shards).clusters
        assert np.linalg.norm(hotspot.center) < 0.6
        assert hotspot.weight == pytest.approx(2 * min_weight, rel=0.35 if half_life else 0.1)


@pytest.mark.parametrize("metric", [WIDE, Metric("cosine", 64)], ids=str)
def test_shards_fuse_no_groups_that_the_reach_keeps_apart(metric):
    """Each group is a ring about one axis. Together they would fit one radius."""
    axes = np.eye(64)
    groups = [np.vstack([axis + 0.6 * axes[2:], axis - 0.6 * axes[2:]]) for axis in axes[:2]]
    density = Density(0.93 if metric is WIDE else 0.85, None, reach=1.5)
    shards = [Shard(metric, density, 2) for _ in groups]
    for shard, points in zip(shards, groups, strict=True):
        shard.insert(range(len(points)), points)
    assert [hotspot.weight for hotspot in merged(shards).clusters] == [124, 124]


def test_what_is_too_light_in_sum_is_noise_in_twelve_shards():
    shards = [Shard(PLANE, Density(1, None), 12) for _ in range(12)]
    spread_over(shards, np.random.default_rng(0), np.zeros((9, 2)))
    assert merged(shards).clusters == []


def test_a_shard_whose_clock_is_behind_is_faded_to_the_newest():
    behind, ahead = (Shard(PLANE, Density(1, 60), 2) for _ in range(2))
    behind.insert(range(40), np.zeros((40, 2)), 0)
    ahead.insert(range(40, 45), np.zeros((5, 2)), 120)
    assert merged([behind, ahead]).clusters[0].weight == pytest.approx(15)


def test_labels_outlive_growth_and_a_restore_of_every_shard():
    rng = np.random.default_rng(0)
    sites = np.array([[0, 0], [30, 0], [60, 0]])
    shards = [Shard(PLANE, Density(1, 60), 4) for _ in range(4)]
    memory = None
    seen = set()
    for step in range(12):
        sizes = np.roll([40, 80, 400], step)  # The order by weight keeps changing.
        points = sites.repeat(sizes, axis=0) + 0.5 * rng.normal(size=(sizes.sum(), 2))
        spread_over(shards, rng, points, 60 * step)
        shards = [shard.restored(rng) for shard in shards]
        answer = merged(shards, memory)
        memory = answer.memory
        seen |= {(round(hotspot.center[0] / 30), hotspot.label) for hotspot in answer.clusters}
    assert seen == {(2, 0), (1, 1), (0, 2)}


def numbers_held(model):
    """Every array of the pool that a position goes into, whether its rows are in use or not."""
    grid, sums, headers, *_ = model.pool
    arrays = grid.centers, grid.partials, sums.digits, sums.anchors
    arrays += headers["weight"], headers["variance"], grid.buckets.first, grid.bucket_of_row
    return [array.tobytes() for array in arrays]


@pytest.mark.parametrize("half_life", [None, 7])
@pytest.mark.parametrize("metric", [PLANE, Metric("geo"), Metric("cosine", 200)], ids=str)
def test_a_deleted_point_leaves_no_bit_in_memory(metric, half_life):
    """One secret founds a micro-cluster that outlives it, one joins it, and one stays alone."""
    radius = 5000 if metric.is_geo else 0.05
    states = []
    public = 1 + 0.01 * np.random.default_rng(0).random((20, metric.dimensions))
    for seed in (1, 2):
        secrets = 1 + 0.01 * np.random.default_rng(seed).random((3, metric.dimensions))
        secrets[2, 0] = -20 * seed
        shard = Shard(metric, Density(radius, half_life))
        shard.insert(["founder"], secrets[:1], 0.1 * seed)
        shard.insert(range(20), public, 1)
        shard.insert(["joiner", "loner"], secrets[1:], 0.3 * seed)
        assert sorted(map(len, shard.micro_clusters())) == [1, 22]
        shard.delete(["founder", "joiner", "loner"])
        model = shard.model
        states.append((numbers_held(model), bits(model.dump()), bits(model.summarize())))
    assert states[0] == states[1]
    shard.delete(range(20))
    assert numbers_held(shard.model) == numbers_held(Shard(metric, Density(radius, None)).model)


def test_a_full_shard_drops_its_lightest_alike_in_any_batching_and_after_a_restore():
    rng = np.random.default_rng(0)
    most = max_micro_clusters(WIDE)
    points = np.vstack([np.zeros((12, 64)), rng.normal(size=(2 * most, 64))])
    whole, pieced = (Shard(WIDE, Density(0.01, None)) for _ in range(2))
    whole.insert(range(len(points)), points)
    for rows in np.array_split(np.arange(len(points)), 5):
        pieced = pieced.restored(rng)
        pieced.insert(rows.tolist(), points[rows])
    assert whole.micro_clusters() == pieced.micro_clusters()
    assert most // 2 < len(whole.micro_clusters()) <= most
    assert [hotspot.weight for hotspot in merged([whole]).clusters] == [12]


def test_what_finds_no_room_in_a_summary_or_the_merge_is_counted():
    rng = np.random.default_rng(0)
    count = 12
    shards = [Shard(WIDE, Density(0.01, None), count) for _ in range(count)]
    lone = rng.normal(size=(count * max_summarized(WIDE, count) * 5 // 4, 64))
    spread_over(shards, rng, np.vstack([np.zeros((60, 64)), lone]))
    answer = merged(shards)
    assert [hotspot.weight for hotspot in answer.clusters] == [60]
    assert answer.omitted == len(lone) + 1 - max_micro_clusters(WIDE)


@pytest.mark.parametrize("metric", [PLANE, Metric("geo")], ids=str)
def test_a_radius_that_leaves_every_point_alone_costs_few_distances(metric):
    shard = Shard(metric, Density(1e-4, None))
    shard.insert(range(20_000), np.random.default_rng(0).uniform(-80, 80, (20_000, 2)))
    assert len(shard.model.dump().serials) == 20_000
    assert shard.model.work.distance_evaluations < 3 * 20_000
