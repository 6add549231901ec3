"""Stable labels: a cluster inherits the label of the old cluster that it overlaps most."""

from collections.abc import Iterator

import numpy as np

from algorithms.core.arrays import Array

NO_LABEL = -1


def overlap_weights(
    clusters: Array, old_labels: Array, weights: Array
) -> Iterator[tuple[int, int, float]]:
    """Each pair of a cluster (or -1) and an old label, with the weight it shares, heaviest first.

    Piece i has the weight `weights[i]`, is now in `clusters[i]` and was under `old_labels[i]`;
    either may be -1.
    """
    known = old_labels >= 0
    span = int(clusters.max(initial=0)) + 2
    keys = old_labels[known].astype(np.int64) * span + clusters[known] + 1
    pairs, pair_of_piece = np.unique(keys, return_inverse=True)
    shared = np.bincount(pair_of_piece, weights[known], len(pairs))
    order = (-shared).argsort(kind="stable")
    for pair, weight in zip(pairs[order].tolist(), shared[order].tolist(), strict=True):
        yield pair % span - 1, pair // span, weight


def inherit_labels(
    clusters: Array, old_labels: Array, weights: Array, cluster_count: int, next_label: int
) -> tuple[Array, int]:
    """Label each cluster, and return the labels with the next one that was never used.

    The heaviest overlaps are served first, so in a split or a merge the heaviest part keeps its
    label.
    """
    labels = [NO_LABEL] * cluster_count
    taken = set()
    for cluster, label, _ in overlap_weights(clusters, old_labels, weights):
        if cluster >= 0 and label not in taken and labels[cluster] == NO_LABEL:
            labels[cluster] = label
            taken.add(label)
    for cluster in range(cluster_count):
        if labels[cluster] == NO_LABEL:
            labels[cluster] = next_label
            next_label = next_label + 1
    return np.array(labels, np.int64), next_label
