"""Events in the default format."""

import numpy as np
import orjson


def insert(id_, point=(1, 2), **more):
    return {"id": id_, "point": list(point), **more}


def delete(id_=None, **more):
    return {"op": "delete", "id": id_, **more}


def forget(id_=None, **more):
    return {"op": "forget", "id": id_, **more}


def scattered(count, seed, prefix="p"):
    """Inserts around a dozen places, by seven subjects, a second apart."""
    random = np.random.default_rng(seed)
    places = random.uniform(-70, 70, (12, 2))
    points = places[random.integers(0, 12, count)] + random.normal(0, 1.5, (count, 2))
    return [
        insert(f"{prefix}{n}", point, subject=f"{prefix}-owner-{n % 7}", ts=1_700_000_000 + n)
        for n, point in enumerate(points.round(7).tolist())
    ]


def write_events(path, events):
    path.write_bytes(b"".join(orjson.dumps(event) + b"\n" for event in events))
    return path
