"""The keys of a synthetic world's file. Effects are standard deviations of the log odds."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from adbandit.core.config.base import Duration, Share
from adbandit.simulation.world import WorldSpec
from adbandit.simulation.worlds.traits import Side

Effect = Annotated[float, Field(ge=0, le=5)]


class SyntheticKeys(WorldSpec):
    ctr: float = Field(default=0.03, gt=0, lt=1, description="Of a random ad in position 0.")
    ads: PositiveInt = Field(default=60, description="Ads that are live at any time.")
    candidates: PositiveInt = Field(default=20, description="Live ads offered in each request.")
    long_tail: float = Field(default=0.0, ge=0, le=3, description="The exponent of ads' offers.")
    users: NonNegativeInt = Field(default=20_000, description="Returning users; 0: no user ids.")
    context: Side = Side(categories=[3, 6, 12], numbers=1, irrelevant=2)
    ad: Side = Side(categories=[4, 10], numbers=1, irrelevant=1)

    quality: Effect = Field(default=0.6, description="How much ads differ.")
    explained: Share = Field(default=0.5, description="The part of an ad that its features tell.")
    context_effect: Effect = Field(default=0.4, description="How much contexts differ.")
    user_effect: Effect = Field(default=0.2, description="How much users differ besides.")
    interaction: Effect = Field(default=0.5, description="Context feature x ad.")
    nonlinear: Effect = Field(default=0.0, description="Context feature x context feature x ad.")

    ad_lifetime: Duration | None = Field(default=None, description="Mean; default: no turnover.")
    drift: Effect = Field(default=0.0, description="How far an ad's quality wanders.")
    drift_time: Duration = Field(default=7200.0, description="How long a wander lasts.")
    season: Effect = Field(default=0.0, description="A cycle of all ads, and one of each ad.")
    season_period: Duration = Field(default=86_400.0, description="The length of that cycle.")

    late_share: Share = Field(default=0.0, description="The share of clicks that arrive late.")
    click_delay: Duration = Field(default=600.0, description="Their mean delay; exponential.")
    slots: list[Annotated[float, Field(gt=0, le=1)]] = Field(
        default=[1.0], min_length=1, description="Each slot's factor on the click probability."
    )
    bid_spread: Effect = Field(default=0.0, description="Of the log of bids; 0: every bid is 1.")
    dismiss_rate: float = Field(
        default=0.0, ge=0, lt=1, description="Of a random ad; an ad that fits gets fewer."
    )
    holdout: NonNegativeInt = Field(
        default=0, description="Further requests, on all of whose ads the final model is scored."
    )

    @model_validator(mode="after")
    def _can_be_played(self) -> Self:
        if self.candidates > self.ads:
            raise ValueError(f"candidates ({self.candidates}) cannot exceed ads ({self.ads})")
        if self.slots[0] != 1 or self.slots != sorted(self.slots, reverse=True):
            raise ValueError("slots should start at 1 and never rise, as in [1.0, 0.6, 0.4]")
        if min([*self.context.categories, *self.ad.categories], default=2) < 2:
            raise ValueError("each of categories is a number of values, so at least 2")
        if self.nonlinear and self.context.relevant < 2:
            raise ValueError("nonlinear needs at least two context features that matter")
        return self
