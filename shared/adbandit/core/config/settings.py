"""The whole configuration."""

from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from adbandit.core.config.arm import ArmSettings
from adbandit.core.config.base import Listed, Section, Share
from adbandit.core.config.experiment import ExperimentSettings
from adbandit.core.config.service import Limits, ServiceSettings, TrainerSettings

# An arm's name becomes a folder, a Redis key and a metric label.
ArmName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:-]{0,63}$")]


def _zone(name: str) -> str:
    known = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() not in known:
        raise ValueError("should be a zone of the IANA database, such as UTC or Europe/Berlin")
    return known[name.lower()]


class FeatureSettings(Section):
    categorical: Annotated[list[str], Listed] = Field(
        default=[], description="Features whose numbers are codes, not quantities."
    )
    text: Annotated[list[str], Listed] = Field(
        default=[], description="Features whose strings are split into words."
    )


class Settings(ServiceSettings):
    random_share: Share = Field(
        default=0.01,
        description="The share of requests that get a uniformly random slate, for evaluation.",
    )
    reserve_price: float = Field(
        default=0.0, ge=0, description="The minimum bid, and the minimum price, per click."
    )
    auction: Literal["second", "first"] = Field(
        default="second",
        description="Whether an ad pays the least bid that would keep its slot, or its own bid.",
    )
    impressions: Literal["ranked", "confirmed"] = Field(
        default="ranked",
        description="Whether an ad counts as shown when it is ranked, or when feedback confirms "
        "it.",
    )
    candidate_sample: Share = Field(
        default=0.01, description="The share of requests logged with all their candidates."
    )
    timezone: Annotated[str, AfterValidator(_zone)] = Field(
        default="UTC", description="Where a campaign's days begin and end, as in `Europe/Berlin`."
    )

    features: FeatureSettings = FeatureSettings()
    limits: Limits = Limits()
    trainer: TrainerSettings = TrainerSettings()
    experiment: ExperimentSettings = ExperimentSettings()
    arms: dict[ArmName, ArmSettings] = Field(default={"default": ArmSettings()}, min_length=1)

    def sources(self, arm: str) -> list[str]:
        """The arms whose traffic `arm` learns from."""
        return self.arms[arm].learn_from or [arm]

    @model_validator(mode="after")
    def _arms_agree(self) -> Self:
        if not any(arm.share for arm in self.arms.values()):
            raise ValueError("every arm has share = 0, so no arm would get traffic")
        for name in self.arms:
            for source in self.sources(name):
                if source not in self.arms:
                    raise ValueError(
                        f"arms.{name}.learn_from names {source!r}, which is no arm; "
                        f"the arms are {', '.join(self.arms)}"
                    )
        return self
