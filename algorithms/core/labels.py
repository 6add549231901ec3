"""Stable labels: a cluster inherits the label of the old cluster that it overlaps most."""

import itertools
from collections.abc import Iterator

import numpy as np

from algorithms.core.arrays import Array
from algorithms.core.compiled import loop

NO_LABEL = -1


def overlap_weights(
    clusters: Array, old_labels: Array, weights: Array
) -> Iterator[tuple[int, int, float]]:
    """Each pair of a cluster (or -1) and an old label, with the weight it shares, heaviest first.

    Piece i has the weight `weights[i]`, is now in `clusters[i]` and was under `old_labels[i]`;
    either may be -1.
    """
    order = np.lexsort((clusters, old_labels))
    shared = np.zeros(len(order))
    count = _sum_pairs(
        clusters.astype(np.int64), old_labels.astype(np.int64), weights, order, shared
    )
    heaviest = (-shared[:count]).argsort(kind="stable")
    pieces = order[heaviest]
    columns = clusters[pieces].tolist(), old_labels[pieces].tolist(), shared[heaviest].tolist()
    return zip(*columns, strict=True)


@loop
def _sum_pairs(clusters: Array, labels: Array, weights: Array, order: Array, shared: Array) -> int:
    """Sum the weight of each pair, and leave one piece of each in `order`. Returns their number."""
    count = 0
    for piece in order:
        last = order[max(count - 1, 0)]
        if labels[piece] >= 0:
            count += not count or clusters[piece] != clusters[last] or labels[piece] != labels[last]
            order[count - 1] = piece
            shared[count - 1] += weights[piece]
    return count


def inherit_labels(
    clusters: Array,
    old_labels: Array,
    weights: Array,
    cluster_count: int,
    next_label: int,
    only_mutual: bool = False,
) -> tuple[Array, int]:
    """Label each cluster, and return the labels with the next one that was never used.

    The heaviest overlaps are served first, so in a split or a merge the heaviest part keeps its
    label. With `only_mutual`, a label passes only if each is the other's heaviest overlap.
    """
    labels = [NO_LABEL] * cluster_count
    served = {-1}
    taken = set()
    for cluster, label, _ in overlap_weights(clusters, old_labels, weights):
        is_heir = cluster not in served and label not in taken
        if is_heir:
            labels[cluster] = label
        if is_heir or only_mutual:
            served.add(cluster)
            taken.add(label)
    unused = itertools.count(next_label)
    labels = [next(unused) if label == NO_LABEL else label for label in labels]
    return np.array(labels, np.int64), next(unused)
