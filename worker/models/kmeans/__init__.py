"""The settings of k-means."""

from dataclasses import dataclass

from worker.models.settings import KSetting, MemberSettings


@dataclass(frozen=True)
class KMeansSettings(MemberSettings, KSetting):
    pass


SETTINGS = KMeansSettings
