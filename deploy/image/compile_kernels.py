"""Fills numba's cache with the kernels that a worker needs, whatever its settings."""

from itertools import product

from worker.configuration import load_settings
from worker.pipeline.plan import plan_of, shape_of, stream_metric
from worker.pipeline.rehearsal import rehearse

# Few and many dimensions take different code, and embeddings are kept in single precision.
SPACES = [
    ("geo", 2),
    ("euclidean", 2),
    ("euclidean", 64),
    ("cosine", 3),
    ("cosine", 64),
    ("hausdorff", 2),
    ("geo-hausdorff", 2),
]
LAYOUTS = [
    {"shards": "1", "window": "none", "half_life": "none", "radius": "0.01"},
    {"shards": "2", "window": "1h", "half_life": "1h", "radius": "1000000"},
]

for (metric, dimensions), layout in product(SPACES, LAYOUTS):
    settings = load_settings({"metric": metric, "dimensions": str(dimensions), **layout}, {}, None)
    shape = shape_of(settings, stream_metric(settings), seed=0)
    rehearse(plan_of(settings, shape, secret=bytes(32)))
