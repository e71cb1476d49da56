"""How users are split between arms, and how the arms are compared."""

from typing import Literal

from pydantic import Field

from adbandit.core.config.base import Section


class ExperimentSettings(Section):
    salt: str = Field(
        default="adbandit",
        description="The salt of the hash that assigns users to arms. Changing it reassigns them, "
        "and starts a new test.",
    )
    control: str | None = Field(
        default=None,
        description="The arm that the others are compared with. By default it is the arm named "
        "`control`, or else a `passthrough` arm, or else the first with a share.",
    )
    metric: Literal["ctr", "revenue", "conversions", "value"] = Field(
        default="ctr", description="The metric that decides the test."
    )
    alpha: float = Field(
        default=0.05,
        gt=0,
        lt=0.5,
        description="The accepted probability of a false verdict, for all arms together.",
    )
    planned_requests: int = Field(
        default=50_000,
        ge=100,
        description="The expected number of requests in two arms together. Intervals are tightest "
        "near it. Set it before the test starts.",
    )
    new_ad_impressions: int = Field(
        default=100, ge=1, description="An ad is new until all arms have ranked it this often."
    )
