"""Small versions of the quality table's rows on texts, and the rules for many dimensions."""

import numpy as np
import pytest

from algorithms import DenStream
from algorithms.core.metric import Metric
from algorithms.denstream import Density, suggest_density
from scripts.quality import text
from scripts.quality.denstream import shuffled_labels, suggested_density
from tests.algorithms.denstream.harness import Shard, merged

WIDTH = 96
COSINE = Metric("cosine", WIDTH)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def texts(seed, count=1200):
    """Like embedded texts: 30 topics in 6 families, each varying in a few directions, unevenly."""
    rng = np.random.default_rng(seed)

    def directions(*shape):
        return unit(rng.normal(size=(*shape, WIDTH)))

    topics = directions(6).repeat(5, axis=0) + 0.7 * directions(30)
    truth = rng.integers(30, size=count)
    wording = np.einsum("ij,ijk->ik", rng.normal(size=(count, 6)), directions(30, 6)[truth])
    spread = rng.lognormal(0, 0.3, (count, 1))
    return unit(topics[truth] + spread * (0.35 * wording + 0.7 * directions(count))), truth


@pytest.mark.parametrize("seed", range(2))
def test_topics_are_found_with_any_number_of_shards(seed):
    points, truth = texts(seed)
    one, many = text.topic_scores(points, truth, seed)
    assert one >= text.hdbscan_score(points, truth)
    assert many >= 0.9 * one


@pytest.mark.parametrize("seed", range(2))
def test_a_few_more_texts_hardly_move_the_suggestion(seed):
    points = texts(seed)[0]
    before, after = (suggested_density(COSINE, points[:count], count) for count in (1188, 1200))
    assert after.radius == pytest.approx(before.radius, rel=0.02)
    assert after.min_weight == pytest.approx(before.min_weight, abs=1)


def test_the_radius_follows_a_model_that_finds_all_texts_alike():
    points, truth = texts(0)
    crowded = unit(points + 2 * unit(np.ones(WIDTH)))
    assert (crowded @ crowded.T).min() > 0.5
    assert min(text.topic_scores(crowded, truth, 0)) >= 0.9 * text.topic_scores(points, truth, 0)[0]


def test_predict_accepts_new_texts_on_known_topics_and_no_others():
    known, unknown = text.accepted(*texts(0), strangers=texts(1, 300)[0], seed=0)
    assert known >= 0.7
    assert unknown <= 0.1


def test_each_campaign_is_a_hotspot_of_its_own():
    assert np.min(text.campaigns(texts(0)[0], seed=0)) >= 0.9


def test_noise_gets_no_hotspots_even_where_it_is_most_of_the_stream():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2, -1], [60, 60, 60, 620])
    points = rng.normal(size=(800, 384))
    points[:180] += 3 * rng.normal(size=(3, 384))[truth[:180]]
    metric = Metric("cosine", 384)
    labels = shuffled_labels(metric, suggested_density(metric, points, 0), points, 1, 0)
    assert text.score(truth, labels) == 1
    assert (labels[truth < 0] == -1).all()


@pytest.mark.parametrize("name", ["cosine", "euclidean"])
def test_each_of_a_few_repeated_vectors_is_a_hotspot(name):
    metric = Metric(name, WIDTH)
    truth = np.arange(200) % 4
    points = np.random.default_rng(0).normal(size=(4, WIDTH))[truth]
    labels = shuffled_labels(metric, suggested_density(metric, points, 0), points, 1, 0)
    assert text.score(truth, labels) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [[], [0], [0, 0], [0, 1], [0, 0, 1], [0, 1, 2], range(20)])
def test_a_few_equally_far_vectors_get_settings_that_work_with_fading(rows):
    found = suggest_density(COSINE, np.eye(WIDTH, dtype=np.float32)[list(rows)], len(rows), 0)
    assert 0.01 < Density(found.radius, 60, found.min_weight, reach=found.reach).radius < 2


def pair(similarity):
    points = np.zeros((2, WIDTH))
    points[:, :2] = [[1, 0], [similarity, np.sqrt(1 - similarity**2)]]
    return points


@pytest.mark.parametrize(("offset", "hotspots"), [(0.01, 1), (-0.01, 2)])
def test_radius_stands_for_the_documented_similarity_in_a_shard_and_across_shards(offset, hotspots):
    density = Density(0.6, None, 5, reach=0.1)
    points = pair(2 * np.cos(0.6) - 1 + offset)
    whole = Shard(COSINE, density)
    halves = [Shard(COSINE, density, 2) for _ in points]
    whole.insert(range(10), points.repeat(5, axis=0))
    for half, point in zip(halves, points, strict=True):
        half.insert(range(5), [point] * 5)
    assert len(merged([whole]).clusters) == len(merged(halves).clusters) == hotspots


@pytest.mark.parametrize(("radii", "label"), [(1.3, 0), (1.36, -1)])
def test_predict_reaches_four_thirds_of_the_radius(radii, label):
    center, point = pair(np.cos(0.6 * radii))
    assert DenStream(0.6, metric="cosine").fit([center] * 10).predict([point]).tolist() == [label]
