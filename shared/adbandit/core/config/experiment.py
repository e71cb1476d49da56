"""How users are split between arms, and how the arms are compared."""

from typing import Literal

from pydantic import Field

from adbandit.core.config.base import Section


class ExperimentSettings(Section):
    salt: str = Field(
        default="adbandit", description="A new one deals the users afresh, and starts a new test."
    )
    control: str | None = Field(
        default=None,
        description="The arm to beat; default: one named control, a passthrough arm, or the first.",
    )
    metric: Literal["ctr", "revenue", "conversions", "value"] = Field(
        default="ctr", description="What the verdict is on."
    )
    alpha: float = Field(
        default=0.05, gt=0, lt=0.5, description="The chance of a false verdict, over all arms."
    )
    planned_requests: int = Field(
        default=50_000,
        ge=100,
        description="Intervals are tightest near this many requests in two arms. Fix it first.",
    )
    new_ad_impressions: int = Field(
        default=100, ge=1, description="An ad is new until all arms have ranked it this often."
    )
