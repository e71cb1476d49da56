"""A campaign as rankers and the biller need it, and the directory of all of them."""

import math
from collections.abc import Iterable
from itertools import zip_longest

import msgspec
import numpy as np

from adbandit.core.arrays import Ints
from adbandit.core.outcomes import UNITS

NO_LIMIT = 4 * 10**18
"""In millionths. It keeps the spend of a campaign with no budget within 64 bits, too."""
GRACE_SECONDS = 5.0
"""A change has reached all rankers by then."""

BID, UNIT, TARGET, START, END, ADVERTISER, CAPPED, BUDGETED = range(8)


class Period(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The fields that decide a charge, from one change of them to the next."""

    since: float
    advertiser: str
    start: float
    """Infinite while the campaign is paused."""
    end: float
    daily_budget: int


class Campaign(msgspec.Struct, array_like=True, gc=False):
    id: str
    number: int
    """Counts from 0 in the order of creation. It is the campaign's row in every array."""
    bid: float
    """Infinite where only a target return bounds the bids."""
    bid_per: str
    target_roas: float
    """0 for none."""
    total_budget: int
    cap: tuple[int, float] | None
    """Impressions, and seconds."""
    periods: list[Period]
    """Oldest first, and as far back as an auction can still be charged."""
    lowered: int
    """The revision that last lowered a budget. Earlier plans allow too much."""

    def period_at(self, time: float) -> Period:
        for one in reversed(self.periods):
            if one.since <= time:
                return one
        return self.periods[0]

    def ran_at(self, time: float) -> bool:
        """Whether a ranker that was up to date could have entered it in an auction then."""
        early, late = time - GRACE_SECONDS, time + GRACE_SECONDS
        return any(
            one.since <= late
            and (after is None or early <= after.since)
            and one.start <= late
            and early <= one.end
            for one, after in zip_longest(self.periods, self.periods[1:])
        )


class Directory:
    """All campaigns, up to one revision. Other threads may read it while one thread updates it."""

    def __init__(self) -> None:
        self.revision: tuple[int, float] = (0, 0.0)
        """Its number, and when it was made."""
        self.campaigns: list[Campaign] = []
        self.numbers: dict[str, int] = {}
        self.advertisers: dict[str, int] = {}
        self.table = np.zeros((0, 8))
        """What a request reads of a campaign, in one cache line. The last rows are spare."""
        self.limits = np.zeros((0, 3), np.int64)
        """Each campaign's daily budget, total budget and `lowered`."""
        self.index = np.zeros((1, 2), np.int64)
        """An open hash table of each id's `hash` and number + 1. It misses the processor's cache
        once for a look-up, where `numbers` does so four times."""

    def __len__(self) -> int:
        return len(self.campaigns)

    def update(self, campaigns: Iterable[Campaign], revision: tuple[int, float]) -> None:
        """New campaigns come in the order of their numbers."""
        for one in campaigns:
            if one.number >= len(self.table):
                spare = (0, len(self.table) + 16), (0, 0)
                self.table, self.limits = np.pad(self.table, spare), np.pad(self.limits, spare)
                index = np.zeros((1 << (2 * len(self.table)).bit_length(), 2), np.int64)
                for known in self.campaigns:
                    _insert(index, known)
                self.index = index
            now = one.periods[-1]
            self.limits[one.number] = now.daily_budget, one.total_budget, one.lowered
            self.table[one.number] = (
                one.bid,
                UNITS.index(None if one.bid_per == "click" else one.bid_per),
                one.target_roas,
                now.start,
                now.end,
                self.advertisers.setdefault(now.advertiser, len(self.advertisers)),
                one.cap is not None,
                min(now.daily_budget, one.total_budget) < NO_LIMIT,
            )
            self.campaigns[one.number : one.number + 1] = [one]
            self.numbers[one.id] = one.number
            _insert(self.index, one)
        self.revision = revision


def _insert(index: Ints, campaign: Campaign) -> None:
    place = (key := hash(campaign.id)) % len(index)
    while index.item(place, 1) and index.item(place, 0) != key:
        place = (place + 1) % len(index)
    index[place] = key, campaign.number + 1


def with_period(periods: list[Period], new: Period, oldest: float) -> list[Period]:
    """Adds the new one if it differs from the last, and drops those that ended before `oldest`."""
    if not periods:
        return [msgspec.structs.replace(new, since=-math.inf)]
    if msgspec.structs.replace(periods[-1], since=new.since) != new:
        periods = [*periods, new]
    ends = [one.since for one in periods[1:]]
    return periods[sum(end < oldest for end in ends) :]
