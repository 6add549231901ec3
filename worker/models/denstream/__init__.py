"""The settings of DenStream."""

from dataclasses import dataclass

from worker.config import values
from worker.config.values import Length, Number, setting
from worker.models.settings import MemberSettings


@dataclass(frozen=True)
class DenStreamSettings(MemberSettings):
    """What users may set for DenStream."""

    radius: Length | None = setting(
        "Models", values.length, None, "The greatest radius of a DenStream micro-cluster."
    )
    half_life: float | None = setting(
        "Models", values.duration_or_none, None, "A point's weight halves in this much event time."
    )
    min_weight: float | None = setting(
        "Models", Number(0, 1e15), None, "The least weight of a hotspot. Without it, 10."
    )
    beta: float = setting(
        "Models", Number(0, 1), "0.2", "Micro-clusters lighter than beta × min-weight are outliers."
    )
    reach: float | None = setting(
        "Models", Number(0, 10), None, "Micro-clusters link within this many radii. Without it, 3."
    )


SETTINGS = DenStreamSettings
