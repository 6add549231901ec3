"""The catalogue of settings."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from worker import values
from worker.errors import UsageError
from worker.mapping import Mapping

MODELS = ("kcenter", "denstream", "kmeans")
MAPPING_KEYS = tuple(entry.name for entry in dataclasses.fields(Mapping))


def _setting(group: str, parse: Callable[[str], Any], default: str | None, about: str) -> Any:
    metadata = {"group": group, "parse": parse, "default": default, "about": about}
    return field(default=default and parse(default), metadata=metadata)


def _path(about: str) -> Any:
    return _setting("mapping", str, None, f"Dotted path of {about}.")


@dataclass(frozen=True)
class Settings:
    """Durations are in seconds, and `none` is infinity. None means that a setting is not given."""

    bootstrap: str = _setting("kafka", str, "localhost:9092", "Brokers, comma-separated.")
    name: str = _setting("kafka", values.kafka_name, "shoal", "Prefix of groups and topics.")
    topics: tuple[str, ...] | None = _setting(
        "input", values.several(values.kafka_name), None, "Input topics, comma-separated."
    )
    schema_registry: str | None = _setting("worker", str, None, "URL of a Schema Registry.")

    metric: str | None = _setting(
        "space", str, None, "geo, euclidean, cosine, hausdorff or geo-hausdorff."
    )
    dimensions: int | None = _setting(
        "space", values.whole(1, 1 << 31), None, "How many numbers a point has."
    )
    models: tuple[str, ...] | None = _setting(
        "model",
        values.several(values.one_of(*MODELS)),
        None,
        "Any of kcenter,denstream,kmeans. Without it, all that suit the metric.",
    )
    k: int = _setting("model", values.whole(1, 1000), "20", "Clusters for k-center and k-means.")
    epsilon: float = _setting("model", values.number(0.001, 10), "0.1", "Slack of k-center.")
    shards: int = _setting("model", values.whole(1, 1024), "1", "State shards.")
    seed: int | None = _setting(
        "model", values.whole(0, (1 << 63) - 1), None, "Keys ranks, routing and random choices."
    )
    window: float = _setting(
        "model", values.duration_or_none, "none", "Points older than this in event time leave."
    )
    radius: values.Length | None = _setting(
        "model", values.length, None, "Greatest radius of a DenStream micro-cluster."
    )
    half_life: float | None = _setting(
        "model", values.duration_or_none, None, "DenStream's fading in event time, or none."
    )
    min_weight: float | None = _setting(
        "model", values.number(0, 1e15), None, "Weight of a core micro-cluster.  [default: 10]"
    )
    beta: float = _setting(
        "model", values.number(0, 1), "0.2", "Share of min-weight that ends being an outlier."
    )
    reach: float | None = _setting(
        "model", values.number(0, 10), None, "Radii that a link may span.  [default: 3]"
    )
    max_points: int = _setting(
        "model", values.whole(1, 500_000_000), "50000000", "Most live points in one shard."
    )

    format: str = _setting("mapping", str, "json", "json or debezium.")
    id_field: str | None = _path("the id")
    subject_field: str | None = _path("the subject")
    time_field: str | None = _path("the event time")
    point_field: str | None = _path("the point")
    lon_field: str | None = _path("the longitude")
    lat_field: str | None = _path("the latitude")
    deleted_field: str | None = _path("a soft-delete flag")
    holds: str = _setting("mapping", str, "events", "events, or only deletes, or only forgets.")

    snapshot_interval: float = _setting(
        "worker", values.duration, "1s", "Least time between snapshots."
    )
    erase_within: float = _setting(
        "worker", values.duration, "24h", "Deadline for a removed point to leave Shoal's topics."
    )
    clock_skew: float = _setting(
        "input", values.duration, "1s", "A delete also beats inserts stamped this much later."
    )
    delete_memory: float = _setting(
        "worker", values.duration, "1h", "How long a delete waits for its insert."
    )
    replication: int | None = _setting(
        "worker", values.whole(1, 32), None, "Copies of new topics. Without it, up to 3."
    )
    skip_lost_input: bool = _setting(
        "worker", values.boolean, "false", "Go on when retention has dropped unread input."
    )
    http: tuple[str, int] = _setting(
        "worker", values.address, "127.0.0.1:9464", "Address of /metrics, /healthz and /readyz."
    )
    log_format: str = _setting("worker", values.one_of("text", "json"), "text", "text or json.")
    listen: tuple[str, int] = _setting(
        "web", values.address, "127.0.0.1:8080", "Address of the map."
    )
    token: str | None = _setting(
        "web", str, None, "Secret that the map asks for. Better given as SHOAL_TOKEN."
    )

    kafka: dict[str, str] = field(default_factory=dict)
    registry: dict[str, str] = field(default_factory=dict)
    by_topic: dict[str, dict[str, str]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Settings(name={self.name!r})"  # The rest holds secrets.

    def mapping(self, topic: str | None = None) -> Mapping:
        shared = {key: getattr(self, key) for key in MAPPING_KEYS}
        own = self.by_topic.get(topic or "", {})
        if own.keys() & {"point_field", "lon_field", "lat_field"}:
            shared |= {"point_field": None, "lon_field": None, "lat_field": None}
        return Mapping(**shared | own)

    def input_topics(self) -> tuple[str, ...]:
        if self.topics is None:
            raise UsageError("topics is required: name the input topics, as in --topics posts")
        if strays := self.by_topic.keys() - set(self.topics):
            raise UsageError(f"the table [topic.{min(strays)}] names a topic that is not in topics")
        return self.topics

    @property
    def window_us(self) -> int | None:
        return None if self.window == math.inf else round(self.window * 1e6)


CATALOGUE = {entry.name: entry.metadata for entry in dataclasses.fields(Settings) if entry.metadata}


def flag_name(key: str) -> str:
    return key.replace("_", "-")
