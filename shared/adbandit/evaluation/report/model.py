"""The report, as `/status` and `adbandit report --json` give it."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, Field

from adbandit.core.wire.schema import MissingFeature, Trained
from adbandit.evaluation.report.figures import Point, RandomQuality

Standing: TypeAlias = Literal["control", "better", "worse", "undecided"]
Outcome: TypeAlias = Literal["one_arm", "not_enough_data", "decided", "behind", "mismatch"]


class Lift(BaseModel):
    """The change relative to the control: 0.1 is 10% more. Valid however often one looks."""

    estimate: float | None = Field(description="Null where the control's figure is 0.")
    low: float
    high: float | None = Field(description="Null while there is no upper bound.")


class ModelVersion(BaseModel):
    """A version in the registry."""

    version: int
    created: float = Field(description="Seconds since 1970.")
    trained: Trained
    held: str | None = Field(description="Why it is held back.")


class ArmReport(BaseModel):
    """An arm's traffic in the period of the report, and the state of its model."""

    model: str
    policy: str
    share: float = Field(description="Of users, from 0 to 1.")
    users: int = Field(description="Estimated from a sample once there are many.")
    requests: int
    impressions: int
    clicks: int
    ctr: float | None
    revenue_per_thousand: float | None = Field(description="Prices paid in 1,000 requests.")
    conversions: int = 0
    value_per_thousand: float | None = Field(default=None, description="Theirs, in 1,000 requests.")
    dismissal_rate: float | None
    new_ad_share: float | None = Field(description="The share of ranked ads that were new.")
    found: float | None = Field(
        default=None, description="The share of `good_new_ads` that it found; null if too few."
    )
    found_after: float | None = Field(
        default=None, description="The median seconds to that; null unless it found most."
    )
    lift: dict[str, Lift] = Field(
        default={},
        description="For ctr, revenue, dismissals, conversions and value, given enough data.",
    )
    standing: Standing = "undecided"
    quality: RandomQuality
    timeline: list[Point]

    serving: int | None = Field(description="The version that rankers are pointed at.")
    pinned: bool
    versions: list[ModelVersion] = Field(description="Oldest first.")
    silent_since: float | None = Field(description="When clicks fell or stopped, if they have.")
    conversions_silent_since: float | None = Field(default=None, description="Likewise.")
    set_aside: int = Field(description="Impressions left unlearnt because no feedback came.")
    rolled_back: int = Field(description="Impressions whose lessons a rollback undid.")
    missing_features: list[MissingFeature] = []
    updated: float | None = Field(description="When the arm's trainer last reported.")


class SampleRatio(BaseModel):
    """Whether users fell into the arms as the shares say they should."""

    p_value: float | None = Field(default=None, description="Null with too few users.")
    mismatch: bool = False


class Report(BaseModel):
    """The A/B test since the arms or their shares last changed."""

    verdict: str = Field(description="In plain words.")
    outcome: Outcome
    control: str
    metric: str = Field(description="What the verdict is on.")
    confidence: float = Field(description="That all arms' intervals on one metric hold, always.")
    since: float | None = Field(description="The first request, in seconds since 1970.")
    until: float | None = Field(description="The last request that every arm has counted.")
    sample_ratio: SampleRatio
    left_out: list[str] = Field(default=[], description="Traffic that no lift uses, and why.")
    retracted: int = Field(default=0, description="Impressions of all arms.")
    unmatched: dict[str, int] = Field(
        default={}, description="`conversion` and `retract` events that were unknown or too late."
    )
    good_new_ads: int = Field(
        default=0, description="Those that some arm found. Any that none found cannot be known."
    )
    warnings: list[str]
    arms: dict[str, ArmReport]
