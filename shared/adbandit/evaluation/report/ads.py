"""What is known of one ad and of the features, as `adbandit inspect` and the live page give it."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

from adbandit.core.wire.schema import MissingFeature
from adbandit.evaluation.report.wording import moment, number

Reason: TypeAlias = Literal["bid", "rate", "boost", "group", "not offered"]


class RatePoint(BaseModel):
    """Means of what the ranker made of the ad, shown or not."""

    time: float
    ctr: float
    uncertainty: float


class AuctionStanding(BaseModel):
    """How an ad does in its auctions, from the rankers' counts."""

    offers: int = 0
    wins: int = 0
    lost: dict[str, int] = {}
    """The other offers, by their cause."""
    last_offered: float | None = None
    bid: float | None = None
    bid_per: str = "click"
    win_share: float | None = None
    cause: str | None = None
    """The commonest of `lost`, or "not offered". This and all below are of its recent offers."""
    loses_on: Reason | None = None
    """What it would have to change."""
    suggested_bid: float | None = None
    why: str = ""


class AdReport(AuctionStanding):
    id: str
    arm: str
    warnings: list[str] = []
    since: float | None = None
    """From when its counts are."""
    last_shown: float | None = None
    impressions: int = 0
    clicks: int = 0
    conversions: int = 0
    revenue: float = 0.0
    mean_price: float | None = None
    ctr: float | None = None
    ctr_low: float | None = None
    ctr_high: float | None = None
    """The model's rate, with its 90% interval in one typical request."""
    cvr: float | None = None
    learnt_impressions: int | None = None
    learnt_clicks: int | None = None
    """By the serving model, from files and from traffic."""
    history: list[RatePoint] = []

    def rate(self) -> str:
        if self.ctr_low is None or self.ctr_high is None:
            return number(self.ctr, ".2%")
        return f"{self.ctr:.2%} ({self.ctr_low:.2%} to {self.ctr_high:.2%})"

    def rows(self) -> dict[str, str]:
        learnt = f"{self.learnt_impressions or 0:,} impressions, {self.learnt_clicks or 0:,} clicks"
        return {
            "Offers": f"{self.offers:,}",
            "Won": f"{self.wins:,}",
            **{f"Lost on {name}": f"{count:,}" for name, count in self.lost.items() if count},
            "Impressions": f"{self.impressions:,}",
            "Clicks": f"{self.clicks:,}",
            "Conversions": f"{self.conversions:,}",
            "Predicted CTR (90% interval)": self.rate(),
            **({"Predicted conversions a click": f"{self.cvr:.2%}"} if self.cvr else {}),
            f"Last bid per {self.bid_per}": number(self.bid, ",.4g"),
            **({"Suggested bid": f"{self.suggested_bid:,g}"} if self.suggested_bid else {}),
            "Mean price": number(self.mean_price, ",.4g"),
            "Revenue": f"{self.revenue:,.2f}",
            "Last offered": moment(self.last_offered) if self.last_offered else "-",
            "Last shown": moment(self.last_shown) if self.last_shown else "-",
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
    elsewhere: list[str] = []
    """Where none matches: the arms in which some do."""
    warnings: list[str] = []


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
