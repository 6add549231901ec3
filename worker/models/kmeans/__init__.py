"""The settings of k-means."""

from dataclasses import dataclass

from worker.models.settings import KSetting, MemberSettings


@dataclass(frozen=True)
class KMeansSettings(MemberSettings, KSetting):
    """k-means has only the settings that it shares with other models."""


SETTINGS = KMeansSettings
