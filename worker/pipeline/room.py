"""How large a snapshot may get."""

import numpy as np

from algorithms.metric import MAX_VERTICES, Metric
from algorithms.table import MAX_ID_BYTES
from worker.errors import UsageError
from worker.pipeline.plan import Question

_USUAL_RECORD_BYTES = 1_000_000
_MOST_RECORD_BYTES = 8_000_000
# The longest trajectories are rare, but k of them must fit.
_MOST_PATH_RECORD_BYTES = 64_000_000
_HEAD_BYTES = 100_000
_ENTRY_BYTES = 100
_ESCAPED_ID_BYTES = 6 * MAX_ID_BYTES


def record_bytes(metric: Metric, question: Question) -> int:
    """The size that no snapshot exceeds. Raises UsageError if that is too much for a record."""
    centre_bytes = _vector_bytes(metric) * (MAX_VERTICES if metric.has_paths else 1) + _ENTRY_BYTES
    needs = {
        "kcenter": (question.k + 1) * (centre_bytes + 2 * _ESCAPED_ID_BYTES),
        "denstream": _hotspot_bytes(metric),
        "kmeans": question.k * centre_bytes,
    }
    total = _HEAD_BYTES + sum(needs[model] for model in question.models)
    most = _MOST_PATH_RECORD_BYTES if metric.has_paths else _MOST_RECORD_BYTES
    if total > most:
        raise UsageError(
            f"k = {question.k} with dimensions = {metric.dimensions} can need a snapshot of "
            f"{total / 1e6:.1f} MB, and the limit is {most / 1e6:g} MB: lower k"
        )
    return max(total, _USUAL_RECORD_BYTES)


def denstream_entries(metric: Metric) -> int:
    """How many hotspots and micro-clusters fit their section."""
    return _hotspot_bytes(metric) // (_vector_bytes(metric) + _ENTRY_BYTES)


def _vector_bytes(metric: Metric) -> int:
    """The longest JSON of one vector."""
    return 3 + metric.dimensions * (17 if metric.dtype is np.float32 else 25)


def _hotspot_bytes(metric: Metric) -> int:
    """The room for DenStream's section. Embeddings need more for a useful number of hotspots."""
    return min(max(750_000, 100 * _vector_bytes(metric)), 3_000_000)
