import numpy as np
import pytest

from algorithms.core.metric import Metric
from algorithms.denstream import Density
from tests.algorithms.denstream.harness import Shard, bits, merged, mixed_batches
from tests.algorithms.denstream.oracle import Oracle

# A metric, the middle of the data, the spread of a blob in coordinates, and a radius to match.
SPACES = [
    (Metric("euclidean", 1), 0, 1, 0.4),
    (Metric("euclidean", 2), 0, 1e-6, 1e-6),
    (Metric("euclidean", 2), 1e6, 1, 1),
    (Metric("euclidean", 3), -5e9, 1e9, 1.5e9),
    (Metric("euclidean", 7), 3, 1, 2.5),
    (Metric("euclidean", 32), 3, 1, 5.5),
    (Metric("geo"), 40, 0.01, 1000),
    (Metric("cosine", 3), 1, 0.02, 0.012),
    (Metric("cosine", 200), 1, 0.1, 0.095),
]
every_space = pytest.mark.parametrize("space", SPACES, ids=lambda space: f"{space[0]}-{space[3]}")
every_fading = pytest.mark.parametrize("half_life", [None, 1.5, 20])


def scenario(space, half_life, seed):
    metric, middle, spread, radius = space
    rng = np.random.default_rng(seed)
    sites = middle + 4 * spread * rng.normal(size=(3, metric.dimensions))
    density = Density(radius, half_life, min_weight=3.7, beta=0.4)
    return metric, density, list(mixed_batches(rng, sites, spread, 50))


@every_space
@every_fading
def test_micro_clusters_and_clusters_equal_the_oracle(space, half_life):
    metric, density, batches = scenario(space, half_life, seed=1)
    average_linkage = metric.dimensions >= 32
    radii = np.array([1, 4 / 3 if average_linkage else 2, density.reach])
    epsilon, near, reach = metric.chord(density.radius * radii)
    shard = Shard(metric, density)
    oracle = Oracle(epsilon, half_life, density.min_weight, density.beta, average_linkage)
    precision = 1e-6 if metric.dtype is np.float32 else 1e-8
    clusters_seen = 0
    for ids, points, times_s in batches:
        shard.run((ids, points, times_s))
        if points is None:
            for id_ in ids:
                oracle.delete(id_)
        else:
            vectors = metric.vectors(metric.checked(points).values).astype(np.float64)
            for id_, vector, time_s in zip(ids, vectors, times_s, strict=True):
                oracle.insert(id_, vector, time_s)

        state = shard.model.dump()
        assert shard.micro_clusters() == [set(micro.members) for micro in oracle.micros]
        assert state.is_potential.tolist() == [micro.potential for micro in oracle.micros]

        summary = shard.model.summarize()
        for part, index in enumerate(np.searchsorted(state.serials, summary.serials)):
            weight, center, radius = oracle.features(oracle.micros[index].members)
            assert summary.weights[part] == pytest.approx(weight, rel=1e-12)
            assert np.abs(summary.centers[part] - center).max() <= precision * epsilon
            assert summary.variances[part] == pytest.approx(radius**2, abs=precision * epsilon**2)

        answer = merged([shard])
        slots = shard.table.live_slots()
        labels = shard.labels(slots, answer, 0)
        found = {
            frozenset(shard.table.ids(slots[labels == cluster.label]).texts())
            for cluster in answer.clusters
        }
        assert found == oracle.clusters(reach, near, metric.is_spherical)
        clusters_seen += len(found)
    assert clusters_seen


@every_space
@every_fading
@pytest.mark.parametrize("shards", [1, 12])
def test_a_restored_model_goes_on_to_the_bit(space, half_life, shards):
    """A restore sums the live members afresh, so this also shows that removals leave no residue."""
    metric, density, batches = scenario(space, half_life, seed=2)
    rng = np.random.default_rng(0)
    steady = Shard(metric, density, shards)
    stopped = Shard(metric, density, shards)
    for batch in batches:
        stopped = stopped.restored(rng)
        for shard in (steady, stopped):
            shard.run(batch)
        assert bits(stopped.model.summarize()) == bits(steady.model.summarize())
        assert bits(stopped.model.dump()) == bits(steady.model.dump())


@every_fading
def test_batching_summaries_and_clock_steps_change_nothing(half_life):
    metric, density, batches = scenario(SPACES[2], half_life, seed=3)
    quiet = Shard(metric, density)
    busy = Shard(metric, density)
    for ids, points, times_s in batches:
        quiet.run((ids, points, times_s))
        if points is None:
            busy.delete(ids)
            continue
        for id_, point, time_s in zip(ids, points, times_s, strict=True):
            busy.delete([id_])
            busy.model.advance(round((time_s - 0.1) * 1e6))
            busy.insert([id_], [point], time_s)
            busy.model.summarize()
    assert len(quiet.model.summarize().serials)
    assert bits(busy.model.summarize()) == bits(quiet.model.summarize())
    assert busy.micro_clusters() == quiet.micro_clusters()
