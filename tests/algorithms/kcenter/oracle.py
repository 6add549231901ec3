"""Literal definitions to test against."""

import numpy as np

from algorithms.core.metric import EARTH_RADIUS_M


def greedy_centers(order, gaps, limit):
    """In order of rank, each point that no centre covers becomes one."""
    centers = []
    for point in order:
        if (gaps[point, centers] > limit).all():
            centers.append(point)
    return centers


def vertex_distances(name, first, second):
    """Distances in the metric's units between all rows of two arrays, as the user gave them."""
    if name.startswith("geo"):
        return EARTH_RADIUS_M * vertex_distances("cosine", *map(directions, (first, second)))
    if name != "cosine":
        return np.linalg.norm(first[:, None] - second, axis=-1)
    first, second = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (first, second))
    apart, together = (np.linalg.norm(first[:, None] + s * second, axis=-1) for s in (-1, 1))
    return 2 * np.arctan2(apart, together)


def directions(places):
    longitude, latitude = np.radians(places).T
    ring = np.cos(latitude)
    return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])


def distances(metric, first, second):
    if not metric.has_paths:
        return vertex_distances(metric.name, np.array(first, float), np.array(second, float))
    table = vertex_distances(metric.name, np.concatenate(first), np.concatenate(second))
    rows, columns = (np.cumsum([0, *map(len, paths)])[:-1] for paths in (first, second))
    there = np.maximum.reduceat(np.minimum.reduceat(table, columns, axis=1), rows, axis=0)
    back = np.maximum.reduceat(np.minimum.reduceat(table, rows, axis=0), columns, axis=1)
    return np.maximum(there, back)


def check_certificate(system, answer):
    """All that an answer promises, by brute force on the points as they were given."""
    metric = system.metric
    live = system.live
    k = system.k
    assert answer.center_ids == sorted(set(answer.center_ids))
    assert answer.sizes.sum() + answer.outliers == len(live)
    if not live:
        assert (answer.center_ids, answer.radius, answer.ratio) == ([], 0, 1)
        return
    centers = [live[id_] for id_ in answer.center_ids]
    for published, given in zip(answer.centers, centers, strict=True):
        np.testing.assert_allclose(published, given, rtol=1e-6)
    of_id = system.clusters(answer)
    live = {id_: point for id_, point in live.items() if of_id[id_] >= 0}
    clusters = np.array([of_id[id_] for id_ in live])
    assert np.bincount(clusters).tolist() == answer.sizes.tolist()
    assert [of_id[id_] for id_ in answer.center_ids] == list(range(len(centers)))
    to_center = distances(metric, list(live.values()), centers)[np.arange(len(live)), clusters]
    # This oracle's own rounding, which makes two spellings of a pole differ.
    noise = 1e-15 * metric.scale if metric.is_spherical else 0
    assert (to_center <= answer.radii[clusters] * (1 + 1e-12) + noise).all()
    assert answer.radius == answer.radii.max()
    if answer.radius == 0:
        assert len(centers) <= k
        assert (answer.lower_bound, answer.ratio, answer.witness_ids) == (0, 1, [])
        return
    assert len(centers) == k
    assert len(set(answer.witness_ids)) == k + 1
    witnesses = [live[id_] for id_ in answer.witness_ids]
    proven = distances(metric, witnesses, witnesses)[np.triu_indices(k + 1, 1)].min() / 2
    assert answer.lower_bound <= proven * (1 + 1e-12) + noise
    assert system.outliers or answer.lower_bound >= proven * 0.99
    assert answer.ratio == answer.radius / answer.lower_bound
    assert answer.ratio <= (2 if len(system.models) == 1 else 4) + system.epsilon


def fingerprint(answer):
    arrays = [*answer.centers, answer.sizes, answer.radii, *answer.cluster_of_part]
    figures = (answer.radius, answer.lower_bound, answer.ratio, answer.outliers)
    return answer.center_ids, answer.witness_ids, figures, [array.tobytes() for array in arrays]
