"""The cost of turning records into checked columns, beside that of only parsing their JSON."""

import base64
import gc
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from algorithms.core.metric import Metric
from scripts.benchmark._streams import DELETE_EVERY
from scripts.datasets import earthquakes
from scripts.report import Row
from scripts.stopwatch import cpu_seconds
from worker.config.mapping import Mapping
from worker.decode.records import RecordDecoder

BATCH = 10_000
ROUNDS = 40
GEO = Metric("geo")
POSTS = Mapping(
    id_field="post_id",
    subject_field="user.id",
    time_field="created_at",
    lon_field="place.lon",
    lat_field="place.lat",
    deleted_field="removed",
)
TABLE = Mapping(
    format="debezium",
    subject_field="user_id",
    time_field="created_at",
    lon_field="lon",
    lat_field="lat",
)

Values = list[bytes | None]
Shape = Callable[[int, list[float], float, bool], dict[str, Any]]


def rows(data: Path) -> Iterator[Row]:
    _, points, times_s = earthquakes(data)

    def batch(shape: Shape, points: Any = points[:BATCH]) -> Values:
        return [
            orjson.dumps(shape(row, point, float(times_s[row]), row % DELETE_EVERY == 1))
            for row, point in enumerate(points.tolist())
        ]

    clean = batch(_event)
    yield _against_parsing("geo events", clean, GEO, Mapping())
    yield _against_parsing("geo posts with mapped fields", batch(_post), GEO, POSTS)
    yield _against_parsing("GeoJSON Features", batch(_feature), GEO, Mapping())
    yield _against_parsing("Debezium changes", batch(_change), GEO, TABLE)
    for dimensions in (384, 1536):
        vectors = np.random.default_rng(0).normal(0, 0.05, (400_000 // dimensions, dimensions))
        vectors = vectors.round(9)  # As many digits as embedding services send.
        metric = Metric("cosine", dimensions)
        what = f"{dimensions:,}-dimensional vectors"
        yield _against_parsing(what, batch(_event, vectors), metric, Mapping())
        texts = np.array([base64.b64encode(vector).decode() for vector in vectors.astype("<f4")])
        yield _against_lists(what, batch(_event, texts), batch(_event, vectors), metric)
    yield _with_one_bad_record(clean)


def _event(row: int, point: list[float], time_s: float, is_delete: bool) -> dict[str, Any]:
    if is_delete:
        return {"op": "delete", "id": f"p{row - 1:015}"}
    fields = {"id": f"p{row:015}", "point": point, "ts": _iso(time_s), "subject": f"u{row % 997}"}
    return {"op": "insert", **fields}


def _post(row: int, point: list[float], time_s: float, is_delete: bool) -> dict[str, Any]:
    return {
        "post_id": 10**15 + row,
        "user": {"id": row % 997, "name": "a name"},
        "text": "some words that are of no use to the clusters",
        "created_at": round(time_s * 1000),
        "place": {"lon": point[0], "lat": point[1]},
        "removed": is_delete,
    }


def _feature(row: int, point: list[float], time_s: float, is_delete: bool) -> dict[str, Any]:
    if is_delete:
        return _event(row, point, time_s, is_delete)
    geometry = {"type": "Point", "coordinates": [*point, 10.0]}
    properties = {"ts": _iso(time_s), "subject": f"u{row % 997}"}
    return {"type": "Feature", "id": f"p{row:015}", "geometry": geometry, "properties": properties}


def _change(row: int, point: list[float], time_s: float, is_delete: bool) -> dict[str, Any]:
    time_ms = round(time_s * 1000)
    after = {"id": row, "user_id": row % 997, "lon": point[0], "lat": point[1]}
    source = {"version": "3.0.8.Final", "connector": "postgresql", "name": "app", "ts_ms": time_ms}
    return {
        "before": {"id": row - 1} if is_delete else None,
        "after": None if is_delete else {**after, "created_at": time_ms * 1000},
        "source": {**source, "db": "app", "schema": "public", "table": "posts", "lsn": row},
        "op": "d" if is_delete else "c",
        "ts_ms": time_ms,
    }


def _iso(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _against_parsing(what: str, values: Values, metric: Metric, mapping: Mapping) -> Row:
    def parse() -> None:
        for value in values:
            orjson.loads(value or b"")

    decoding_s, parsing_s = _least_seconds(_decoding(values, metric, mapping, rejects=0), parse)
    ratio = decoding_s / parsing_s
    each_us = decoding_s / len(values) * 1e6
    measured = f"{ratio:.2f}× the time of `orjson.loads` ({each_us:.2f} µs a record)"
    return Row(f"Decoding {what}", measured)


def _against_lists(what: str, texts: Values, lists: Values, metric: Metric) -> Row:
    texts_s, lists_s = _least_seconds(
        *(_decoding(values, metric, Mapping(), rejects=0) for values in (texts, lists))
    )
    each_us = texts_s / len(texts) * 1e6
    measured = f"{texts_s / lists_s:.2f}× the time of JSON lists ({each_us:.2f} µs a record)"
    return Row(f"Decoding {what} in base64", measured)


def _with_one_bad_record(clean: Values) -> Row:
    flaws = [
        b'{"id":"p","point":[1,',
        b'{"id":"p","point":[1,2],"ts":"noon"}',
        b'{"id":1.5,"point":[1,2]}',
        b'{"id":"p","point":[1,200]}',
    ]
    middle = len(clean) // 2
    flawed = ([*clean[:middle], flaw, *clean[middle + 1 :]] for flaw in flaws)
    clean_s, *flawed_s = _least_seconds(
        _decoding(clean, GEO, Mapping(), rejects=0),
        *(_decoding(values, GEO, Mapping(), rejects=1) for values in flawed),
    )
    ratio = max(flawed_s) / clean_s
    what = f"Decoding {len(clean):,} geo events of which one is bad, at worst"
    return Row(what, f"{ratio:.2f}× the time of a clean batch")


def _decoding(values: Values, metric: Metric, mapping: Mapping, rejects: int) -> Callable[[], None]:
    decoder = RecordDecoder(metric, mapping)
    keys: Values = [None] * len(values)
    stamps_ms = np.full(len(values), time.time_ns() // 10**6)

    def decode() -> None:
        assert len(decoder.decode(values, keys, stamps_ms).rejects) == rejects

    return decode


def _least_seconds(*jobs: Callable[[], None]) -> list[float]:
    """The best CPU time of each job. They take turns, so that all meet the same noise."""
    seconds = np.empty((ROUNDS, len(jobs)))
    gc.disable()  # As in the worker.
    try:
        for round_, job in np.ndindex(seconds.shape):
            seconds[round_, job] = cpu_seconds(jobs[job])
    finally:
        gc.enable()
    return seconds.min(axis=0).tolist()
