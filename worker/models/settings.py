"""The settings that several models share."""

from dataclasses import dataclass

from worker.config.values import Integer, setting


@dataclass(frozen=True)
class KSetting:
    """The setting that k-center and k-means share."""

    k: int = setting("Models", Integer(1, 1000), "20", "How many centres and means to find.")


@dataclass(frozen=True)
class MemberSettings:
    """The settings that say how much a snapshot tells of a cluster's members."""

    examples: int = setting(
        "Models", Integer(0, 50), "0", "How many typical members each hotspot and mean lists."
    )
    min_subjects: int = setting(
        "Models",
        Integer(1, 1000),
        "1",
        "Above 1, snapshots hold no id, and no position that rests on fewer subjects.",
    )

    def member_parameters(self) -> dict[str, int]:
        """The parameters to store. Examples are ids, so `min_subjects` turns them off."""
        if self.min_subjects > 1:
            return {"min_subjects": self.min_subjects}
        return {"examples": self.examples} if self.examples else {}
