"""What an arm's trainer leaves in the registry, for rankers and `adbandit report` to read."""

from typing import Any

from pydantic import BaseModel, Field

from adbandit.core.wire.schema import MissingFeature

FEWEST_GOOD_ADS = 10
"""For a share of them to be reported."""


class Rate(BaseModel):
    """A ratio of two sums, with a variance that takes users as the unit."""

    total: float = 0.0
    base: float = 0.0
    variance: float = 0.0

    @property
    def value(self) -> float | None:
        return self.total / self.base if self.base else None


class Point(BaseModel):
    """An arm's traffic in one step of time."""

    time: float = Field(description="The step's middle, in seconds since 1970.")
    requests: int
    impressions: int
    clicks: int
    revenue: float


class Traffic(BaseModel):
    """Some of an arm's traffic."""

    requests: int = 0
    units: int = 0
    """The buckets of users that are not empty."""
    ctr: Rate = Rate()
    revenue: Rate = Rate()
    dismissals: Rate = Rate()
    conversions: Rate = Rate()
    value: Rate = Rate()
    """Those two are for each request, as revenue is."""


class Finds(BaseModel):
    """What an arm made of the new ads that turned out good."""

    good: int
    found: int
    wait: float | None
    """The median seconds; an ad that it did not find counts at its last age."""


class Period(Traffic):
    """One arm's traffic under one split. Times and `dealt` cover all arms, at one log position."""

    since: float = 0.0
    until: float = 0.0
    dealt: dict[str, int] = {}
    """For each arm, the users that the hash sent there, in one uniform sample of users."""
    users: int = 0
    assigned: int = 0
    """Requests whose caller named the arm."""
    priced: int = 0
    """Clicks whose price is the caller's."""
    limited: int = 0
    """Impressions past the contribution cap."""
    outliers: dict[str, int] = {}
    """How many of each of `price` and `value` are set aside, as far above the usual."""
    retracted: int = 0
    """Impressions of all arms."""
    new_ads: Rate = Rate()
    finds: dict[str, Finds] = {}
    """For all arms, so that they are judged on the same ads."""
    timeline: list[Point] = []
    hashed: Traffic | None = None
    """The part that the hash sent here."""
    named: dict[str, Traffic] = {}
    """The part that the caller sent here, weighted for a comparison with each other arm."""
    mixed: int = 0
    """Requests of which a checkpoint did not say which part they were."""


class RandomQuality(BaseModel):
    """The served models' predictions on recent random traffic of all arms, with final labels."""

    impressions: int = 0
    clicks: int = 0
    rce: float | None = Field(default=None, description="Percent of log loss saved on the mean.")
    auc: float | None = None
    pr_auc: float | None = None
    calibration: float | None = Field(default=None, description="Predicted over observed clicks.")
    calibration_low: float | None = Field(default=None, description="Its 95% interval.")
    calibration_high: float | None = None


class Figures(BaseModel):
    time: float | None = None
    setup: dict[str, Any] = {}
    """The trainer's settings for the test, for a reader who was given none."""
    periods: dict[str, Period] = {}
    """By split."""
    quality: RandomQuality = RandomQuality()
    silent_since: float | None = None
    click_share: float = 0.0
    """Of the usual clicks, those that have come since then."""
    unconfirmed: bool = False
    """Clicks arrive, and `impression` events do not."""
    skews: dict[str, float] = {}
    """The seconds by which the times of a `ranker`, or of `feedback`, have lately been ahead."""
    set_aside: int = 0
    rolled_back: int = 0
    conversions_silent_since: float | None = None
    strays: dict[str, dict[str, int]] = {}
    """By split: the `conversion` and `retract` events that matched nothing."""
    retracted_versions: list[list[int]] = []
    """As `Lineage.retracted`."""
    log_lost: tuple[float, int] | None = None
    """As `Watermark.lost`."""
    odd_vectors: dict[str, int] = {}
    """By name, about how many have lately come with an unusual length."""
    missing: list[MissingFeature] = []

    def has_retracted(self, version: int | None) -> bool:
        """Whether this version has learnt traffic that was retracted later."""
        return any(first <= (version or 0) <= last for first, last in self.retracted_versions)
