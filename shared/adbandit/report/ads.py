"""What is known of one ad and of the features, as `adbandit inspect` and the live page give it."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

from adbandit.report.wording import moment, number
from adbandit.schema import MissingFeature

Reason: TypeAlias = Literal["bid", "rate", "boost", "not offered"]


class RatePoint(BaseModel):
    """Means of what the ranker made of the ad, shown or not."""

    time: float
    ctr: float
    uncertainty: float


class AdReport(BaseModel):
    id: str
    arm: str
    since: float | None = None
    """From when its counts are."""
    last_shown: float | None = None
    offers: int = 0
    """Estimated from the requests that were logged with their candidates."""
    impressions: int = 0
    clicks: int = 0
    conversions: int = 0
    revenue: float = 0.0
    bid: float | None = None
    bid_per: str = "click"
    mean_price: float | None = None
    ctr: float | None = None
    ctr_low: float | None = None
    ctr_high: float | None = None
    """The model's rate, with its 90% interval in one typical request."""
    cvr: float | None = None
    learnt_impressions: int | None = None
    learnt_clicks: int | None = None
    """By the serving model, from files and from traffic."""
    loses_on: Reason | None = None
    why: str = ""
    history: list[RatePoint] = []

    def rate(self) -> str:
        if self.ctr_low is None or self.ctr_high is None:
            return number(self.ctr, ".2%")
        return f"{self.ctr:.2%} ({self.ctr_low:.2%} to {self.ctr_high:.2%})"

    def rows(self) -> dict[str, str]:
        learnt = f"{self.learnt_impressions or 0:,} impressions, {self.learnt_clicks or 0:,} clicks"
        return {
            "Offers (estimated)": f"{self.offers:,}",
            "Impressions": f"{self.impressions:,}",
            "Clicks": f"{self.clicks:,}",
            "Conversions": f"{self.conversions:,}",
            "Predicted CTR (90% interval)": self.rate(),
            **({"Predicted conversions a click": f"{self.cvr:.2%}"} if self.cvr else {}),
            f"Last bid per {self.bid_per}": number(self.bid, ",.4g"),
            "Mean price": number(self.mean_price, ",.4g"),
            "Revenue": f"{self.revenue:,.2f}",
            "Last shown": moment(self.last_shown) if self.last_shown else "never",
            "Counted since": moment(self.since) if self.since else "-",
            **({} if self.learnt_impressions is None else {"The model has learnt": learnt}),
        }


class AdTable(BaseModel):
    """A page of the ads whose ids contain `query`, the most shown first."""

    arm: str
    arms: list[str]
    query: str
    page: int
    ads: list[AdReport]
    matching: int
    more: bool
    forgotten: int


class Importance(BaseModel):
    feature: str
    logit: float
    """The standard deviation of its part of the logit, over recent rows."""


class FeatureReport(BaseModel):
    arm: str
    model_version: int
    rows: int
    """The sample that the figures rest on."""
    features: list[Importance]
    """Each with its crosses."""
    crosses: list[Importance]
    unused: list[str]
    missing: list[MissingFeature]
