"""Reading a snapshot."""

from typing import Any, TypeAlias

import orjson

from algorithms.metric import Metric
from worker.errors import ShoalError
from worker.pipeline.snapshot import SCHEMA

Json: TypeAlias = dict[str, Any]


def parse(record: bytes) -> Json:
    try:
        snapshot = orjson.loads(record)
    except orjson.JSONDecodeError:
        snapshot = None
    if not isinstance(snapshot, dict) or snapshot.get("schema") != SCHEMA:
        raise ShoalError(
            f"the newest record is not a snapshot of schema {SCHEMA}: "
            "serve it with the version of Shoal that the workers run"
        )
    return snapshot


def metric_of(snapshot: Json) -> Metric:
    return Metric(snapshot["metric"], snapshot["dimensions"])


def clusters_of(snapshot: Json, model: str) -> list[Json]:
    """A model's clusters, which are none if it is off."""
    return snapshot[model]["clusters"] if model in snapshot else []
