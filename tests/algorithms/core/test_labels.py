import numpy as np

from algorithms.core.labels import inherit_labels


def test_the_heaviest_part_keeps_a_label():
    weights = np.array([1.0, 5.0])
    split, _ = inherit_labels(np.array([0, 1]), np.array([4, 4]), weights, 2, next_label=9)
    merged, unused = inherit_labels(np.array([0, 0]), np.array([3, 4]), weights, 1, next_label=9)
    assert (split.tolist(), merged.tolist(), unused) == ([9, 4], [4], 9)
