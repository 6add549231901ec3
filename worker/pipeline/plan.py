"""The settings that the steps run on, complete and checked."""

import math
from dataclasses import dataclass

from algorithms.denstream import Density
from algorithms.metric import Metric
from worker.errors import UsageError, as_usage_error
from worker.settings import MODELS, Settings
from worker.values import spell_duration

_MOST_PATH_DIMENSIONS = 8  # The longest trajectory must fit one record.


@dataclass(frozen=True)
class Shape:
    """The settings that shape state, and are stored with it."""

    metric: Metric
    shards: int
    seed: int
    window_us: int | None
    density: Density | None

    def described(self) -> dict[str, object]:
        """Each value under the name of its setting."""
        described: dict[str, object] = {
            "metric": self.metric.name,
            "dimensions": self.metric.dimensions,
            "shards": self.shards,
            "seed": self.seed,
            "window": spell_duration(self.window_us / 1e6) if self.window_us else "none",
            "models": "with denstream" if self.density else "without denstream",
        }
        if self.density:
            described |= {
                "radius": self.density.radius,
                "half-life": spell_duration(self.density.half_life_s or math.inf),
                "min-weight": self.density.min_weight,
                "beta": self.density.beta,
                "reach": self.density.reach,
            }
        return described


@dataclass(frozen=True)
class Question:
    """The settings that shape answers only, and so may change at a restart."""

    models: tuple[str, ...]
    k: int
    epsilon: float


@dataclass(frozen=True)
class Plan:
    shape: Shape
    question: Question
    secret: bytes  # Keys the hashes of subjects and of forgotten ids.

    def __repr__(self) -> str:
        return f"Plan({self.question})"


def stream_metric(settings: Settings) -> Metric:
    """The metric of a stream, which has no first point to take the dimensions from."""
    if settings.metric is None:
        raise UsageError("metric is required: geo, euclidean, cosine, hausdorff or geo-hausdorff")
    if settings.dimensions is None and settings.metric in ("euclidean", "cosine"):
        raise UsageError(f"dimensions is required with the metric {settings.metric}")
    if settings.metric == "hausdorff" and (settings.dimensions or 2) > _MOST_PATH_DIMENSIONS:
        raise UsageError(f"dimensions must be at most {_MOST_PATH_DIMENSIONS} for trajectories")
    with as_usage_error():
        return Metric(settings.metric, settings.dimensions or 2)


def question_of(settings: Settings, metric: Metric) -> Question:
    suitable = ("kcenter",) if metric.has_paths else MODELS
    chosen = settings.models or suitable
    if unsuitable := [model for model in chosen if model not in suitable]:
        raise UsageError(f"models: {unsuitable[0]} needs vectors, not the metric {metric.name}")
    return Question(tuple(sorted(chosen, key=MODELS.index)), settings.k, settings.epsilon)


def shape_of(settings: Settings, metric: Metric, seed: int) -> Shape:
    if settings.radius and settings.radius.has_unit and not metric.is_geo:
        raise UsageError(f"radius takes no unit with the metric {metric.name}")
    has_denstream = "denstream" in question_of(settings, metric).models
    density = _density(settings) if has_denstream else None
    return Shape(metric, settings.shards, seed, settings.window_us, density)


def plan_of(settings: Settings, shape: Shape, secret: bytes) -> Plan:
    return Plan(shape, question_of(settings, shape.metric), secret)


def _density(settings: Settings) -> Density:
    if settings.radius is None or settings.half_life is None:
        raise UsageError(
            f"{'half-life' if settings.radius else 'radius'} is required for DenStream: "
            "`shoal suggest` proposes one, or leave denstream out of models"
        )
    half_life_s = None if settings.half_life == math.inf else settings.half_life
    min_weight = Density.min_weight if settings.min_weight is None else settings.min_weight
    reach = Density.reach if settings.reach is None else settings.reach
    with as_usage_error():
        return Density(settings.radius.value, half_life_s, min_weight, settings.beta, reach)
